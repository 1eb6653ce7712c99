//! Every query about a view, against the same question put to the oracle.

use std::ops::Range;

use crate::array::{Array, Ops, indices};
use crate::random::cases;
use crate::world::{Cell, View, World};

pub(crate) fn follows(before: &Cell, after: &Cell) -> bool {
    (before.0, before.1 + 1) == *after
}

/// The longest runs of positions that are neighbours in memory.
pub(crate) fn runs(cells: &[Cell]) -> Vec<Range<usize>> {
    let mut end = 0;
    let run = |run: &[Cell]| {
        end += run.len();
        end - run.len()..end
    };
    cells.chunk_by(follows).map(run).collect()
}

/// The strides that describe the array, if it is not empty and any do.
pub(crate) fn strides(array: &Array<Cell>) -> Option<Vec<isize>> {
    let (variable, first) = *array.items.first()?;
    let stride = |dim: usize| {
        let mut index = vec![0; array.shape.len()];
        index[dim] = usize::from(array.shape[dim] > 1);
        array.get(&index).1 as isize - first as isize
    };
    let strides: Vec<isize> = (0..array.shape.len()).map(stride).collect();
    let fits = |(index, cell): (Vec<usize>, &Cell)| {
        let offset: isize =
            index.iter().zip(&strides).map(|(&at, stride)| at as isize * stride).sum();
        cell.0 == variable && cell.1 as isize == first as isize + offset
    };
    indices(&array.shape).zip(&array.items).all(fits).then_some(strides)
}

#[test]
fn aliases_constants_and_contiguity() {
    let mut seen = [0; 3];
    let total = cases(1000, |rng| {
        let mut world = World::new()?;
        let view = world.view(rng, Ops::All)?;
        let (tensor, runs) = (&view.tensor, runs(view.cells()));
        let facts = [view.has_aliases(), world.has_constant(&view), runs.len() <= 1];
        assert_eq!(
            [tensor.contains_aliases(), tensor.contains_constant(), tensor.is_contiguous()],
            facts
        );
        assert_eq!(tensor.is_writable(), world.is_writable(&view));
        assert_eq!(tensor.contiguous_regions(), runs);
        for _ in 0..view.len().min(4) {
            let at = rng.below(view.len());
            let first = view.cells().iter().position(|cell| *cell == view.cells()[at]);
            assert_eq!(Some(tensor.first_alias(at)?), first);
        }
        seen.iter_mut().zip(facts).for_each(|(seen, fact)| *seen += usize::from(fact));
        Ok(())
    });
    assert!(seen.iter().all(|&seen| total / 10 < seen && seen < total * 9 / 10), "{seen:?}");
}

#[test]
fn intersection_and_sameness() {
    let mut seen = [0; 2];
    let total = cases(1000, |rng| {
        let mut world = World::new()?;
        let base = world.view(rng, Ops::All)?;
        let mut part = |ops| -> tilegraph::Result<View> {
            let part = base.chain(rng, ops, 3)?;
            let len = rng.within(0..=part.len().min(12));
            if ops == Ops::All && rng.one_in(2) { part.window(rng, len) } else { Ok(part) }
        };
        let views =
            [part(Ops::All)?, part(Ops::All)?, part(Ops::Rearranging)?, part(Ops::Rearranging)?];
        for [a, b] in [[&views[0], &views[1]], [&views[2], &views[3]]] {
            let facts = [a.meets(b), a.cells() == b.cells()];
            for (a, b) in [(&a.tensor, &b.tensor), (&b.tensor, &a.tensor)] {
                assert_eq!([a.intersects(b), a.is_same_view(b)], facts);
            }
            seen.iter_mut().zip(facts).for_each(|(seen, fact)| *seen += usize::from(fact));
        }
        Ok(())
    });
    assert!(seen.iter().all(|&seen| total / 5 < seen && seen < total * 9 / 5), "{seen:?}");
}

#[test]
fn strides_are_found_whenever_they_exist_and_factors_are_the_coarsest() {
    cases(2000, |rng| {
        let view = World::new()?.view(rng, Ops::All)?;
        let expected = strides(&view.array);
        assert_eq!(view.tensor.strides(), expected, "{view:?}");
        let Some(factors) = view.tensor.dim_factors() else {
            assert_eq!(expected, None);
            return Ok(());
        };
        assert!(
            factors.iter().map(|dim| dim.iter().product::<usize>()).eq(view.array.shape.clone())
        );
        let split = factors.concat();
        let strides = strides(&view.array.reshape(&split)).expect("the factors have strides");
        let mut inner = split.iter().zip(strides);
        for dim in factors {
            let dim: Vec<_> = inner.by_ref().take(dim.len()).collect();
            let mergeable = dim.windows(2).any(|pair| pair[0].1 == *pair[1].0 as isize * pair[1].1);
            assert!(
                !mergeable && dim.iter().all(|factor| *factor.0 > 1),
                "{dim:?} is not the coarsest"
            );
        }
        Ok(())
    });
}

#[test]
fn sorted_regions_cover_runs_of_memory() {
    cases(600, |rng| {
        let view = World::new()?.view(rng, Ops::All)?;
        let cuts = rng.cuts(view.len(), 4);
        let intervals: Vec<_> =
            cuts.windows(2).rev().map(|c| c[0]..c[1]).filter(|_| !rng.one_in(4)).collect();
        let mut given: Vec<usize> = intervals.iter().cloned().flatten().collect();
        given.sort_unstable();
        let cells =
            |positions: &[usize]| positions.iter().map(|&at| view.cells()[at]).collect::<Vec<_>>();
        let mut elements = cells(&given);
        elements.sort_unstable();
        elements.dedup();
        for drop_aliases in [false, true] {
            let lists = view.tensor.sorted_contiguous_regions(&intervals, drop_aliases)?;
            let lists: Vec<Vec<usize>> =
                lists.into_iter().map(|l| l.into_iter().flatten().collect()).collect();
            assert!(lists.iter().all(|list| runs(&cells(list)).len() == 1));
            let mut listed = lists.concat();
            if drop_aliases || elements.len() == given.len() {
                assert_eq!(cells(&listed), elements);
                assert_eq!(lists.len(), runs(&elements).len());
            }
            listed.sort_unstable();
            assert!(if drop_aliases {
                listed.iter().all(|at| given.contains(at))
            } else {
                listed == given
            });
        }
        Ok(())
    });
}

#[test]
fn reordering_applies_one_permutation_to_every_tensor() {
    cases(400, |rng| {
        let mut world = World::new()?;
        let view = world.view(rng, Ops::All)?;
        let other = world.view_of_shape(rng, &[view.len()], Ops::All)?;
        let reordered = view.tensor.reorder_to_simplify(&[&other.tensor])?;
        assert!(reordered.iter().all(|tensor| tensor.shape() == [view.len()]));
        let sorted_pairs = |a: Vec<i32>, b: Vec<i32>| {
            let mut pairs: Vec<_> = a.into_iter().zip(b).collect();
            pairs.sort_unstable();
            pairs
        };
        let (first, second) = (world.values(&reordered[0])?, world.values(&reordered[1])?);
        if view.tensor.strides().is_some() && !view.has_aliases() {
            assert!(reordered[0].contiguous_regions().len() <= runs(view.cells()).len());
        }
        assert_eq!(sorted_pairs(first, second), sorted_pairs(view.labels(), other.labels()));
        Ok(())
    });
}

#[test]
fn reordering_a_factored_view_of_a_whole_variable_makes_it_contiguous() {
    cases(600, |rng| {
        let shape = rng.shape();
        let view = World::new()?.add(rng, &shape, false)?.chain(rng, Ops::Rearranging, 6)?;
        let reordered = view.tensor.reorder_to_simplify(&[])?;
        assert!(reordered[0].is_contiguous() || view.tensor.dim_factors().is_none(), "{view:?}");
        Ok(())
    });
}
