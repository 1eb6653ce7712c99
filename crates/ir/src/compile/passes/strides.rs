//! A chain of reshapes, permutations and broadcasts, as one strided walk over what lies under it.

use smallvec::SmallVec;

use super::pattern::MAX_VIEWS;
use crate::ops::view::{Broadcast, Permute};
use crate::{Builder, Graph, Result, Size, Value};

/// One loop of a walk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Factor {
    pub count: Size,
    /// It is 0 for a broadcast.
    pub stride: Size,
}

/// Outermost first. None has a count of 1, and no two neighbours could be one.
pub(super) type Factors = SmallVec<[Factor; 3]>;

pub(super) struct Walk {
    pub source: Value,
    /// The number of nodes between the source and the value.
    pub views: usize,
    /// Their strides are in the row-major positions of the source.
    pub factors: Factors,
}

impl Walk {
    /// The walk for `value`, which is not empty, from as far back as strides can describe it.
    pub(super) fn of(graph: &Graph, value: Value, through_broadcasts: bool) -> Self {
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
                if walk.step(graph, input, output).is_none() {
                    walk = Self::start(graph, output);
                }
            }
        }
        walk
    }

    /// The view that takes this walk, but for its broadcasts, with these sizes.
    pub(super) fn without_repeats(&self, b: &mut Builder, sizes: Vec<Size>) -> Result<Value> {
        let factors = merged(self.factors.iter().filter(|it| it.stride != 0).cloned());
        let order = by_stride(&factors);
        let split = b.reshape_to(self.source, counts(&factors, &order))?;
        let permuted = b.permute(split, inverse(&order))?;
        b.reshape_to(permuted, sizes)
    }

    fn start(graph: &Graph, source: Value) -> Self {
        let whole = Factor { count: graph[source].info.elements(), stride: 1.into() };
        Self { source, views: 0, factors: merged([whole]) }
    }

    fn step(&mut self, graph: &Graph, input: Value, output: Value) -> Option<()> {
        if let Some((Permute(order), _)) = graph.made_by(output) {
            let dims = by_dimension(&self.factors, &graph.sizes_of(input))?;
            self.factors = merged(order.iter().flat_map(|&dim| dims[dim].clone()));
        } else if let Some((Broadcast(to), _)) = graph.made_by(output) {
            let from = graph.sizes_of(input);
            let mut dims = vec![Factors::new(); to.len() - from.len()];
            dims.extend(by_dimension(&self.factors, &from)?);
            for (dim, count) in dims.iter_mut().zip(to) {
                match Size::product(dim.iter().map(|factor| &factor.count)) {
                    own if own == *count => {}
                    own if own == 1 => dim.push(Factor { count: count.clone(), stride: 0.into() }),
                    _ => return None,
                }
            }
            self.factors = merged(dims.into_iter().flatten());
        }
        self.views += 1;
        Some(())
    }
}

/// The factors of each dimension of `sizes`, if no dimension ends in the middle of a round.
pub(super) fn by_dimension(factors: &[Factor], sizes: &[Size]) -> Option<Vec<Factors>> {
    let (mut left, mut dims) = (factors.to_vec(), vec![Factors::new(); sizes.len()]);
    for (dim, size) in dims.iter_mut().zip(sizes).rev() {
        let mut wanted = size.clone();
        while wanted != 1 {
            let Factor { count, stride } = left.pop()?;
            if let Some(rest) = wanted.exactly_divided_by(&count) {
                dim.insert(0, Factor { count, stride });
                wanted = rest;
            } else {
                left.push(Factor {
                    count: count.exactly_divided_by(&wanted)?,
                    stride: &stride * &wanted,
                });
                dim.insert(0, Factor { count: std::mem::replace(&mut wanted, 1.into()), stride });
            }
        }
    }
    left.is_empty().then_some(dims)
}

pub(super) fn merged(factors: impl IntoIterator<Item = Factor>) -> Factors {
    let mut merged = Factors::new();
    for inner in factors.into_iter().filter(|factor| factor.count != 1) {
        match merged.last_mut() {
            Some(outer) if outer.stride == &inner.stride * &inner.count => {
                *outer = Factor { count: &outer.count * inner.count, stride: inner.stride };
            }
            _ => merged.push(inner),
        }
    }
    merged
}

/// The places of the factors that between them visit each position once, by descending stride,
/// and then those of the factors whose stride is 0.
pub(super) fn by_stride(factors: &[Factor]) -> Vec<usize> {
    let (mut order, mut stride) = (Vec::new(), Size::from(1));
    while let Some(next) =
        (0..factors.len()).find(|it| factors[*it].stride == stride && !order.contains(it))
    {
        order.insert(0, next);
        stride = stride * &factors[next].count;
    }
    order.extend((0..factors.len()).filter(|&place| factors[place].stride == 0));
    order
}

pub(super) fn counts(factors: &[Factor], places: &[usize]) -> Vec<Size> {
    places.iter().map(|&place| factors[place].count.clone()).collect()
}

/// The permutation that undoes `order`.
pub(super) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = Vec::from_iter(0..order.len());
    inverse.sort_by_key(|&place| order[place]);
    inverse
}
