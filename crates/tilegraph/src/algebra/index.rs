//! Finding which of many strided sets another may meet.
//!
//! The column blocks of a matrix all overlap as intervals, so intervals alone would make every
//! search linear. Modulo the row length they are disjoint. Each set therefore gets a box, with
//! one side for its values and one for their remainders by each of the commonest strides, and
//! the boxes go in a bounding-volume tree.

use std::cmp::Reverse;

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::{Meter, Set, intersects};

const MAX_MODULI: usize = 4;
const LEAF_SIZE: usize = 4;

/// An inclusive interval on each side. Unused sides are `(0, 0)`.
type Bounds = [(i64, i64); MAX_MODULI + 1];

/// A fixed collection of canonical sets, indexed by where they lie.
#[derive(Clone, Debug)]
pub(crate) struct Index {
    moduli: SmallVec<[i64; MAX_MODULI]>,
    /// Each set's box and number, in tree order.
    items: Vec<(Bounds, usize)>,
    /// The boxes of a binary tree over `items`, in heap order. A node's children halve its range.
    nodes: Vec<Bounds>,
}

impl Index {
    pub(crate) fn new<'a>(sets: impl Iterator<Item = &'a Set> + Clone) -> Self {
        let mut uses = IndexMap::<i64, usize>::new();
        for axis in sets.clone().flat_map(|set| &set.axes).filter(|axis| axis.step[0] > 1) {
            *uses.entry(axis.step[0]).or_default() += 1;
        }
        uses.sort_by_cached_key(|_, &count| Reverse(count));
        let moduli: SmallVec<_> = uses.keys().copied().take(MAX_MODULI).collect();
        let mut items: Vec<_> = sets.map(|set| bounds(set, &moduli)).zip(0..).collect();
        let leaves = items.len().div_ceil(LEAF_SIZE).next_power_of_two();
        let mut nodes = vec![Bounds::default(); 2 * leaves];
        if !items.is_empty() {
            build(&mut items, &mut nodes, 1, moduli.len() + 1);
        }
        Self { moduli, items, nodes }
    }

    /// The numbers of the sets that a canonical set may meet: all that it does, and few others.
    pub(crate) fn candidates(&self, query: &Set) -> SmallVec<[usize; 8]> {
        let mut found = SmallVec::new();
        self.any_candidate(query, |number| {
            found.push(number);
            false
        });
        found
    }

    /// Whether one of the candidates passes `test`. The search stops at the first that does.
    pub(crate) fn any_candidate(&self, query: &Set, mut test: impl FnMut(usize) -> bool) -> bool {
        let wanted = bounds(query, &self.moduli);
        let separated = query.first_collision().is_none();
        let meets = |other: &Bounds| {
            wanted.iter().zip(other).all(|(a, b)| a.0 <= b.1 && b.0 <= a.1)
                && (!separated || has_member_within(query, other[0]))
        };
        let mut pending: SmallVec<[_; 32]> = SmallVec::from_elem((1, &self.items[..]), 1);
        while let Some((node, items)) = pending.pop() {
            if items.len() <= LEAF_SIZE {
                if items.iter().any(|item| meets(&item.0) && test(item.1)) {
                    return true;
                }
            } else if meets(&self.nodes[node]) {
                let (left, right) = items.split_at(items.len() / 2);
                pending.extend([(2 * node + 1, right), (2 * node, left)]);
            }
        }
        false
    }
}

/// The numbers of two of these canonical, separated sets that share a member, if any do.
pub(crate) fn first_overlap(sets: &[Set], index: &Index, meter: &Meter) -> Option<(usize, usize)> {
    sets.iter().enumerate().find_map(|(later, set)| {
        let earlier = index.candidates(set).into_iter().filter(|&other| other < later);
        earlier.filter(|&other| intersects(set, &sets[other], meter)).min().map(|at| (at, later))
    })
}

fn bounds(set: &Set, moduli: &[i64]) -> Bounds {
    let mut sides = Bounds::default();
    sides[0] = set.bounds(0);
    for (side, &modulus) in sides[1..].iter_mut().zip(moduli) {
        let low = set.base[0] % modulus;
        let reach: i64 = set.axes.iter().map(|a| (a.count - 1) * (a.step[0] % modulus)).sum();
        *side = if low + reach < modulus { (low, low + reach) } else { (0, modulus - 1) };
    }
    sides
}

fn build(items: &mut [(Bounds, usize)], nodes: &mut [Bounds], node: usize, sides: usize) {
    if items.len() <= LEAF_SIZE {
        return;
    }
    let mut hull = items[0].0;
    let mut widths = [0.0; MAX_MODULI + 1];
    for (item, _) in items.iter() {
        for side in 0..sides {
            hull[side] = (hull[side].0.min(item[side].0), hull[side].1.max(item[side].1));
            widths[side] += (item[side].1 - item[side].0 + 1) as f64;
        }
    }
    nodes[node] = hull;
    // Split on the side where the boxes are thinnest for their hull, so overlap least.
    let depth = |side: usize| widths[side] / (hull[side].1 - hull[side].0 + 1) as f64;
    let side = (0..sides).min_by(|&a, &b| depth(a).total_cmp(&depth(b))).unwrap_or(0);
    let middle = items.len() / 2;
    items.select_nth_unstable_by_key(middle, |(item, _)| item[side].0 + item[side].1);
    let (left, right) = items.split_at_mut(middle);
    build(left, nodes, 2 * node, sides);
    build(right, nodes, 2 * node + 1, sides);
}

/// Whether a separated set has a member in `low..=high`.
fn has_member_within(set: &Set, (low, high): (i64, i64)) -> bool {
    // Greedy digits give the greatest member that does not exceed `high`.
    let mut member = set.base[0];
    if member > high {
        return false;
    }
    for axis in &set.axes {
        member += ((high - member) / axis.step[0]).min(axis.count - 1) * axis.step[0];
    }
    member >= low
}
