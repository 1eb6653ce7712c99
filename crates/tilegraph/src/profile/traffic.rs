//! Counting an exchange from what each tile uses of other tiles' elements.
//!
//! No set is ever followed to its owners on behalf of one user, which would cost users times
//! owners. A tile receives what it uses less what it owns of that, and so looks only at its own
//! regions. The sets of all the users are united and followed to their owners once; a tile sends
//! its share of that union, less the part that it alone uses.

use indexmap::IndexMap;

use super::owners::{Directory, Owners};
use super::sets::{disjoint, intersection, members};
use super::{Cycles, Exchange, Tally};
use crate::Target;
use crate::algebra::{Index, Set};

/// Which way the elements go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToUsers,
    ToOwners,
}

/// The uses of one exchange that are not wholly local.
#[derive(Default)]
pub(super) struct Demands(IndexMap<usize, Uses>);

/// The uses of one variable.
#[derive(Default)]
struct Uses {
    /// Each distinct set, with its tile if only one uses it.
    sets: IndexMap<Set, Option<usize>>,
    /// A tile, and the number of a set that it uses.
    users: Vec<(usize, usize)>,
}

/// Bytes at the two ends of an exchange, by tile or by chip.
#[derive(Default)]
struct Ends {
    users: Vec<(usize, u64)>,
    owners: Vec<(usize, u64)>,
}

impl Demands {
    /// Notes that `tile` uses these canonical sets of variables' elements. Returns the bytes of
    /// the distinct ones that are on other tiles.
    pub(super) fn add(
        &mut self,
        directory: &mut Directory<'_>,
        tile: usize,
        sets: impl IntoIterator<Item = (usize, Set)>,
    ) -> u64 {
        let mut foreign = Vec::new();
        for (variable, set) in sets {
            for set in set.separated() {
                let remote = directory.owners(variable).remote(tile, &set);
                if remote > 0 {
                    let Uses { sets, users } = self.0.entry(variable).or_default();
                    let entry = sets.entry(set);
                    users.push((tile, entry.index()));
                    foreign.push((variable, entry.index(), remote));
                    entry.or_insert(Some(tile)).take_if(|only| *only != tile);
                }
            }
        }
        foreign.sort_unstable();
        let bytes = foreign.chunk_by(|a, b| a.0 == b.0).map(|parts| {
            let (variable, _, mut remote) = parts[0];
            if parts.len() > 1 {
                let owners = directory.owners(variable);
                let union = self.0[&variable].union(parts.iter().map(|part| part.1), owners);
                remote = union.iter().map(|set| owners.remote(tile, set)).sum();
            }
            remote as u64 * directory.element_bytes(variable)
        });
        super::sum(bytes)
    }

    pub(super) fn exchange(
        self,
        directory: &mut Directory<'_>,
        target: &Target,
        direction: Direction,
    ) -> Exchange {
        let (mut tiles, mut chips) = (Ends::default(), Ends::default());
        for (variable, mut uses) in self.0 {
            let (size, owners) = (directory.element_bytes(variable), directory.owners(variable));
            uses.users.sort_unstable();
            uses.users.dedup();
            uses.between_tiles(owners, size, &mut tiles);
            uses.between_chips(owners, size, target.tiles_per_chip(), &mut chips);
        }
        let orient = |ends: Ends| match direction {
            Direction::ToUsers => (Tally::of(ends.owners), Tally::of(ends.users)),
            Direction::ToOwners => (Tally::of(ends.users), Tally::of(ends.owners)),
        };
        let ((sent, received), (link_sent, link_received)) = (orient(tiles), orient(chips));
        let mut exchange =
            Exchange { sent, received, link_sent, link_received, ..Exchange::default() };
        exchange.count_cycles(target);
        exchange
    }
}

impl Exchange {
    pub(super) fn count_cycles(&mut self, target: &Target) {
        let (sync, exchange) = target.sync_and_transfer(
            self.sent.max().max(self.received.max()),
            self.link_sent.max().max(self.link_received.max()),
        );
        self.cycles = Cycles { sync, exchange, ..Cycles::default() };
    }
}

impl Uses {
    fn set(&self, number: usize) -> (&Set, Option<usize>) {
        let (set, only) =
            self.sets.get_index(number).expect("users name only sets that were added");
        (set, *only)
    }

    fn union(&self, numbers: impl Iterator<Item = usize>, owners: &Owners<'_>) -> Vec<Set> {
        disjoint(numbers.map(|number| self.set(number).0.clone()).collect(), owners.meter)
    }

    fn between_tiles(&self, owners: &Owners<'_>, size: u64, ends: &mut Ends) {
        let mut sent = owners.shares(self.union(0..self.sets.len(), owners));
        let mut index = None;
        for uses in self.users.chunk_by(|a, b| a.0 == b.0) {
            let (tile, union) = (uses[0].0, self.union(uses.iter().map(|user| user.1), owners));
            let mut received = members(&union);
            for set in &union {
                owners.local_parts(tile, set, |local| {
                    let index = index.get_or_insert_with(|| Index::new(self.sets.keys()));
                    received -= local.len();
                    sent.push((
                        tile,
                        self.used_by_others(tile, local, index, owners) - local.len(),
                    ));
                });
            }
            ends.users.push((tile, received as u64 * size));
        }
        sent.sort_by_key(|share| share.0);
        ends.owners.extend(sent.chunk_by(|a, b| a.0 == b.0).map(|shares| {
            (shares[0].0, shares.iter().map(|share| share.1).sum::<i64>() as u64 * size)
        }));
    }

    /// How many members of `local` some other tile than `tile` uses.
    fn used_by_others(&self, tile: usize, local: &Set, index: &Index, owners: &Owners<'_>) -> i64 {
        let mut shared = Vec::new();
        let all = index.any_candidate(local, |number| {
            let ((set, only), before) = (self.set(number), shared.len());
            if only != Some(tile) {
                intersection(local, set, owners.meter, |part| shared.push(part.clone()));
            }
            members(&shared[before..]) == local.len()
        });
        if all { local.len() } else { members(&disjoint(shared, owners.meter)) }
    }

    fn between_chips(&self, owners: &Owners<'_>, size: u64, chip_tiles: usize, ends: &mut Ends) {
        let span = owners.tile_span().map(|(low, high)| (low / chip_tiles, high / chip_tiles));
        for uses in self.users.chunk_by(|a, b| a.0 / chip_tiles == b.0 / chip_tiles) {
            let chip = uses[0].0 / chip_tiles;
            if span == Some((chip, chip)) {
                continue;
            }
            let mut numbers: Vec<usize> = uses.iter().map(|user| user.1).collect();
            numbers.sort_unstable();
            numbers.dedup();
            let shares = owners.shares(self.union(numbers.into_iter(), owners));
            let by_chip =
                shares.into_iter().map(|(tile, len)| (tile / chip_tiles, len as u64 * size));
            let foreign = Tally::of(by_chip.filter(|share| share.0 != chip));
            ends.users.push((chip, foreign.total()));
            ends.owners.extend(foreign.iter());
        }
    }
}
