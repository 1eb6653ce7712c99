//! A chain of reshapes, permutations and broadcasts, as one strided walk over what lies under it.

use smallvec::SmallVec;

use crate::compile::passes::pattern::MAX_VIEWS;
use crate::ops::view::{Broadcast, Permute};
use crate::{Graph, Value};

/// One loop of the walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::compile::passes) struct Factor {
    pub count: usize,
    /// In the row-major positions of the source. It is 0 for a broadcast.
    pub stride: usize,
}

/// Outermost first. None has a count of 1, and no two neighbours could be one.
pub(in crate::compile::passes) type Factors = SmallVec<[Factor; 4]>;

pub(in crate::compile::passes) struct Walk {
    pub source: Value,
    /// The number of nodes between the source and the value.
    pub views: usize,
    pub factors: Factors,
}

impl Walk {
    /// The walk for `value`, which is not empty, from as far back as strides can describe it.
    pub(in crate::compile::passes) fn of(
        graph: &Graph,
        value: Value,
        through_broadcasts: bool,
    ) -> Self {
        let under = |&value: &Value| {
            let allowed = through_broadcasts || graph.made_by::<Broadcast>(value).is_none();
            graph.rearranged_from(value).filter(|_| allowed)
        };
        let chain: SmallVec<[Value; 8]> =
            std::iter::successors(Some(value), under).take(MAX_VIEWS).collect();
        let mut walk = Self::start(graph, chain[chain.len() - 1]);
        for pair in chain.windows(2).rev() {
            let (output, input) = (pair[0], pair[1]);
            if walk.step(graph, input, output).is_none() {
                walk = Self::start(graph, input);
                walk.step(graph, input, output);
            }
        }
        walk
    }

    /// The factors of each dimension of `shape`, if no dimension ends in the middle of a round.
    pub(in crate::compile::passes) fn by_dimension(&self, shape: &[usize]) -> Option<Vec<Factors>> {
        let (mut left, mut dims) = (self.factors.clone(), vec![Factors::new(); shape.len()]);
        for (dim, &size) in dims.iter_mut().zip(shape).rev() {
            let mut wanted = size;
            while wanted > 1 {
                let Factor { count, stride } = left.pop()?;
                let taken = count.min(wanted);
                if count % taken != 0 || wanted % taken != 0 {
                    return None;
                }
                dim.insert(0, Factor { count: taken, stride });
                if taken < count {
                    left.push(Factor { count: count / taken, stride: stride * taken });
                }
                wanted /= taken;
            }
        }
        Some(dims)
    }

    fn start(graph: &Graph, source: Value) -> Self {
        let whole = Factor { count: graph[source].info.len(), stride: 1 };
        Self { source, views: 0, factors: merged([whole]) }
    }

    fn step(&mut self, graph: &Graph, input: Value, output: Value) -> Option<()> {
        let (from, to) = (graph.shape_of(input), graph.shape_of(output));
        if let Some((Permute(order), _)) = graph.made_by(output) {
            let dims = self.by_dimension(from)?;
            self.factors = merged(order.iter().flat_map(|&dim| dims[dim].clone()));
        } else if graph.made_by::<Broadcast>(output).is_some() {
            let mut dims = vec![Factors::new(); to.len() - from.len()];
            dims.extend(self.by_dimension(from)?);
            for (dim, &count) in dims.iter_mut().zip(to).filter(|dim| dim.0.is_empty()) {
                dim.push(Factor { count, stride: 0 });
            }
            self.factors = merged(dims.into_iter().flatten());
        }
        self.views += 1;
        Some(())
    }
}

fn merged(factors: impl IntoIterator<Item = Factor>) -> Factors {
    let mut merged = Factors::new();
    for inner in factors.into_iter().filter(|factor| factor.count != 1) {
        match merged.last_mut() {
            Some(outer) if outer.stride == inner.stride * inner.count => {
                *outer = Factor { count: outer.count * inner.count, stride: inner.stride };
            }
            _ => merged.push(inner),
        }
    }
    merged
}
