//! What it costs to move tensors off the machine: to the host, to DRAM, and to other replicas.

use indexmap::IndexMap;

use super::sets::disjoint;
use super::steps::{Accountant, elements};
use super::{Cycles, Exchange, Step, StepKind, Tally};
use crate::Collective;
use crate::algebra::Set;
use crate::graph::{Place, Transfer};
use crate::vertex::VertexSet;

impl Accountant<'_> {
    /// A transfer over the host's link, which the busiest tile may slow down.
    pub(super) fn host(&mut self, name: String, transfer: &Transfer) -> Step {
        let (tiles, host_bytes) =
            (self.bytes_of(transfer.places().copied()), transfer.bytes() as u64);
        let host =
            self.cycles_through(&tiles, host_bytes, self.target.figures.host_bytes_per_second);
        let cycles = Cycles { sync: self.target.global_sync_cycles(), host, ..Cycles::default() };
        Step {
            cycles,
            host_bytes,
            tiles: self.chips_of([&tiles]),
            ..Step::new(name, StepKind::Host)
        }
    }

    /// One of so many `parts` of a copy to or from DRAM. Each chip has its own.
    pub(super) fn off_chip(&mut self, copy: &VertexSet, parts: u64) -> Step {
        let (target, variables) = (self.target, self.directory.variables);
        let end = |field: usize| {
            copy.vertices.iter().flat_map(move |it| copy.places(&copy.connections(it)[field]))
        };
        let loads = end(0).any(|place| variables[place.variable.index()].is_off_chip);
        let tiles = self.bytes_of(end(usize::from(loads))).divided(parts);
        let busiest = tiles.by_chip(target.tiles_per_chip()).max();
        let dram = self.cycles_through(&tiles, busiest, target.figures.dram_bytes_per_second);
        let cycles = Cycles { sync: target.global_sync_cycles(), dram, ..Cycles::default() };
        Step {
            cycles,
            tiles: self.chips_of([&tiles]),
            ..Step::new(copy.name.to_string(), StepKind::OffChip)
        }
    }

    /// In each round of a ring, every chip passes one replica's share to its twin in the next replica.
    pub(super) fn collective(
        &mut self,
        kind: Collective,
        tensors: &[Transfer],
        replicas: usize,
    ) -> Step {
        let (name, sums, gathers) = match kind {
            Collective::ReduceScatter => ("reduce-scatter", 1, 0),
            Collective::AllGather => ("all-gather", 0, 1),
            Collective::AllReduce => ("all-reduce", 1, 1),
        };
        let (target, others) = (self.target, replicas as u64 - 1);
        let share =
            self.bytes_of(tensors.iter().flat_map(Transfer::places).copied()).divided(others + 1);
        let (links, rounds) = (share.by_chip(target.tiles_per_chip()), others * (sums + gathers));
        let (sync, exchange) = target.sync_and_transfer(share.max(), links.max());
        let cycles = Cycles { sync, exchange, ..Cycles::default() }.times(rounds);
        let [moved, linked] = [&share, &links]
            .map(|it| Tally::of(it.iter().map(|(at, bytes)| (at, bytes.saturating_mul(rounds)))));
        // A sum reads two operands for each that a copy reads.
        let adding = |(tile, bytes)| (tile, others * sums * target.copy_cycles(2 * bytes, bytes));
        let compute = Tally::of(share.iter().map(adding));
        Step {
            cycles: Cycles { compute: compute.max(), ..cycles },
            inputs: Exchange {
                sent: moved.clone(),
                received: moved,
                link_sent: linked.clone(),
                link_received: linked,
                cycles,
            },
            compute,
            tiles: self.chips_of([&share]),
            ..Step::new(name.into(), StepKind::Collective)
        }
    }

    fn cycles_through(&self, tiles: &Tally, bytes: u64, bytes_per_second: u64) -> u64 {
        let busiest = tiles.max().div_ceil(self.target.exchange_bytes_per_cycle() as u64);
        self.target.cycles_at(bytes, bytes_per_second).max(busiest)
    }

    /// The bytes of these places on each tile, which gets the code to move them.
    fn bytes_of(&mut self, places: impl Iterator<Item = Place>) -> Tally {
        let mut by_variable = IndexMap::<usize, Vec<Set>>::new();
        for (variable, set) in places.map(|place| elements(&place)) {
            by_variable.entry(variable).or_default().extend(set.separated());
        }
        let mut shares = Vec::new();
        for (variable, sets) in by_variable {
            let (size, owners) =
                (self.directory.element_bytes(variable), self.directory.owners(variable));
            let own = owners.shares(disjoint(sets, owners.meter)).into_iter();
            shares.extend(own.map(|(tile, len)| (tile, len as u64 * size)));
        }
        let tiles = Tally::of(shares);
        self.add_exchange_code(tiles.iter().map(|(tile, _)| tile).collect());
        tiles
    }
}
