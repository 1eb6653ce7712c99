//! How much room the sizes that vary are given.
//!
//! Each product of symbols, such as `batch * length`, gets a capacity of its own, which depends only
//! on its value. A size has the capacity that its terms add up to.

use indexmap::IndexMap;

use crate::graph::size::{Assumptions, Monomial};
use crate::ops::attention::Attention;
use crate::ops::matmul::MatMul;
use crate::{Graph, Size};

/// The least capacity makes no tensor larger than this.
const SMALL_BYTES: usize = 4 << 20;

/// The least capacity of rows that products are planned for.
const LEAST_PLANNED: usize = 32;

/// The least capacity of other rows, such as those of a cache. Their unused room costs no time.
const LEAST_SPARE: usize = 1024;

/// The products of symbols in one graph's sizes.
pub(crate) struct Demands(IndexMap<Monomial, Demand>);

#[derive(Clone, Copy, Default)]
struct Demand {
    /// The most that any tensor grows when the product grows by one.
    bytes: usize,
    /// Whether plans are made for it, which suit a run less well the more room it leaves.
    is_planned: bool,
}

impl Demands {
    pub(crate) fn of(graph: &Graph, assumptions: &Assumptions) -> Self {
        let mut demands = IndexMap::<Monomial, Demand>::new();
        let inputs = graph.main().inputs.iter().map(|&input| (input, false));
        let nodes = graph.main().nodes.iter().map(|&id| &graph[id]).flat_map(|node| {
            let sequences = node.op_as::<Attention>().map(|_| node.inputs[3]);
            let is_planned = sequences.is_some() || node.op_as::<MatMul>().is_some();
            node.outputs.iter().copied().chain(sequences).map(move |value| (value, is_planned))
        });
        for (value, is_planned) in inputs.chain(nodes).filter(|it| graph[it.0].info.varies()) {
            let info = &graph[value].info;
            for (atoms, factor) in assumptions.upper_bound(&info.elements().polynomial()).terms() {
                let demand = demands.entry(atoms.clone()).or_default();
                demand.bytes =
                    demand.bytes.max((*factor as usize).saturating_mul(info.dtype().size()));
                demand.is_planned |= is_planned;
            }
        }
        demands.shift_remove(&Monomial::new());
        Self(demands)
    }

    /// The capacity of each product, where the atoms have these values.
    pub(crate) fn capacities(&self, values: &[i64]) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(atoms, demand)| {
            demand.capacity(
                atoms
                    .iter()
                    .fold(1, |product, &atom| (values[atom] as usize).saturating_mul(product)),
            )
        })
    }

    pub(super) fn capacity_of(
        &self,
        size: &Size,
        assumptions: &Assumptions,
        capacities: &[usize],
    ) -> Option<usize> {
        let bound = assumptions.upper_bound(&size.polynomial());
        bound.terms().iter().try_fold(0usize, |sum, (atoms, factor)| {
            let capacity =
                if atoms.is_empty() { 1 } else { capacities[self.0.get_index_of(atoms)?] };
            sum.checked_add(capacity.checked_mul(*factor as usize)?)
        })
    }
}

impl Demand {
    fn capacity(self, needed: usize) -> usize {
        let small = 1 << (SMALL_BYTES / self.bytes.max(1)).max(1).ilog2();
        if self.is_planned {
            return rounded_up(needed).max(LEAST_PLANNED.min(small));
        }
        let steps = [1, 4, 16].map(|step| LEAST_SPARE.min(small) * step);
        let spare = steps.into_iter().find(|&room| room >= needed && room <= 4 * small);
        spare.unwrap_or_else(|| rounded_up(needed))
    }
}

/// A power of two up to 1,024, and one of four steps in each doubling after that.
pub(in crate::compile::passes) fn rounded_up(size: usize) -> usize {
    match size.checked_next_power_of_two() {
        Some(power @ ..=1024) => power,
        Some(power) => size.next_multiple_of(power / 8),
        None => size,
    }
}
