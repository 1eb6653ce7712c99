//! Unions and intersections of canonical, separated sets.

use std::cmp::Reverse;

use indexmap::IndexMap;

use crate::algebra::{Axis, Index, Join, Meter, RegionMap, Set, first_overlap, intersects};

/// So few sets are compared in pairs, without an index.
pub(super) const FEW: usize = 8;
/// Merging is tried along this many of the commonest strides.
const MERGE_STRIDES: usize = 4;

/// Calls `found` with disjoint sets that make up the intersection.
pub(super) fn intersection(a: &Set, b: &Set, meter: &Meter, mut found: impl FnMut(&Set)) {
    let (a_span, b_span) = (a.bounds(0), b.bounds(0));
    let holds = |outer: &Set, (low, high): (i64, i64), inner: (i64, i64)| {
        outer.len() == high - low + 1 && low <= inner.0 && inner.1 <= high
    };
    if a_span.1 < b_span.0 || b_span.1 < a_span.0 {
        return;
    }
    if a == b || holds(b, b_span, a_span) {
        return found(a);
    }
    if holds(a, a_span, b_span) {
        return found(b);
    }
    // A join cuts its first set to suit the loops of its second, so the simpler goes second.
    let (first, second) = if a.axes.len() < b.axes.len() { (b, a) } else { (a, b) };
    for part in Join::new(&first.identity(), &second.identity(), meter).inside() {
        found(&part.image(0));
    }
}

/// The members of disjoint sets.
pub(super) fn members(sets: &[Set]) -> i64 {
    sets.iter().map(Set::len).sum()
}

/// The same members, in sets that share none.
pub(super) fn disjoint(mut sets: Vec<Set>, meter: &Meter) -> Vec<Set> {
    if sets.len() < 2 {
        return sets;
    }
    sets.sort_by_key(|set| (set.base, set.len()));
    sets.dedup();
    // Runs unite in one pass, however many of them overlap.
    let is_run = |set: &Set| matches!(set.axes[..], [] | [Axis { step: [1], .. }]);
    sets.dedup_by(|next, last| {
        let touches = is_run(next) && is_run(last) && next.base[0] <= last.base[0] + last.len();
        if touches {
            *last =
                Set::run(last.base[0], last.len().max(next.base[0] + next.len() - last.base[0]));
        }
        touches
    });
    let overlap = if sets.is_sorted_by(|a, b| a.bounds(0).1 < b.base[0]) {
        false
    } else if sets.len() <= FEW {
        (1..sets.len()).any(|at| sets[..at].iter().any(|set| intersects(set, &sets[at], meter)))
    } else {
        first_overlap(&sets, &Index::new(sets.iter()), meter).is_some()
    };
    if !overlap {
        return sets;
    }
    // A later set replaces what it covers, so the large ones go last and stay whole.
    sets.sort_by_key(Set::len);
    let mut union = RegionMap::default();
    sets.into_iter().for_each(|set| union.assign(set, (), meter));
    union.iter().map(|(set, ())| set.clone()).collect()
}

/// Disjoint sets, with those that continue each other merged. A thousand columns that each cross a
/// thousand tiles then become one block, which meets each tile once.
pub(super) fn merged(mut sets: Vec<Set>) -> Vec<Set> {
    while sets.len() > FEW {
        let mut uses = IndexMap::from([(1, usize::MAX)]);
        for axis in sets.iter().flat_map(|set| &set.axes).filter(|axis| axis.step != [1]) {
            *uses.entry(axis.step[0]).or_default() += 1;
        }
        uses.sort_by_cached_key(|_, &count| Reverse(count));
        uses.truncate(MERGE_STRIDES);
        uses.sort_by_cached_key(|&stride, _| Reverse(stride));
        let before = sets.len();
        uses.keys().for_each(|&stride| merge_along(&mut sets, stride));
        if sets.len() > before / 2 {
            break;
        }
    }
    sets
}

fn merge_along(sets: &mut Vec<Set>, stride: i64) {
    fn across(set: &Set, stride: i64) -> impl Iterator<Item = (i64, [i64; 1])> {
        set.axes.iter().filter(move |a| a.step != [stride]).map(|a| (a.count, a.step))
    }
    let along = |set: &Set| set.axes.iter().find(|a| a.step == [stride]).map_or(1, |a| a.count);
    let place = |set: &Set| (set.base[0] % stride, set.base[0]);
    sets.sort_by(|a, b| across(a, stride).cmp(across(b, stride)).then(place(a).cmp(&place(b))));
    sets.dedup_by(|next, last| {
        if last.base[0] + along(last) * stride != next.base[0]
            || across(last, stride).ne(across(next, stride))
        {
            return false;
        }
        let longer = (along(last) + along(next), [stride]);
        let union = Set::new(last.base, across(last, stride).chain([longer])).simplified();
        union.first_collision().is_none().then(|| *last = union).is_some()
    });
}
