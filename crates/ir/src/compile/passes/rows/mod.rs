//! Tensors as lists of rows, which is how packing and capacities both see them.
//!
//! Some of a tensor's dimensions, or factors of them, number its rows. It is then kept as
//! `[rows, ..]`, where the rest is its own shape with those at size 1. So all that varies lies along
//! one first dimension, and views of the other dimensions stay free:
//!
//! ```text
//! value                          rows             kept as
//! [batch, length, 384]           batch * length   [rows, 1, 1, 384]
//! [batch * length, 12, 32]       the same         [rows, 1, 12, 32]
//! [batch, 12, length, 32]        the same         [rows, 1, 12, 1, 32]
//! ```

pub(super) mod rules;

use super::strides::{Factor, Factors, by_dimension, merged};
use crate::Size;
use crate::graph::info::Shape;

/// The row of each row-major position of a tensor, as a walk. A factor of stride 0 stays within one
/// row, and has a fixed count. A reshape changes none of this.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RowLayout(Factors);

impl RowLayout {
    /// With a row for each position of the dimensions that vary.
    pub(super) fn of_varying(sizes: &[Size]) -> Self {
        Self::with_rows_along(sizes, |dim| sizes[dim].varies())
    }

    /// With as few rows as leave the elements in row-major order.
    pub(super) fn in_order(sizes: &[Size]) -> Self {
        Self::leading(sizes, sizes.iter().rposition(Size::varies).map_or(0, |last| last + 1))
    }

    /// With a row for each position of the first `dims` dimensions.
    pub(super) fn leading(sizes: &[Size], dims: usize) -> Self {
        Self::with_rows_along(sizes, |dim| dim < dims)
    }

    pub(super) fn rows(&self) -> Size {
        Size::product(self.0.iter().filter(|it| it.stride != 0).map(|it| &it.count))
    }

    /// The factors of each dimension. There are none if a dimension ends in the middle of a round.
    pub(super) fn dims(&self, sizes: &[Size]) -> Option<Vec<Factors>> {
        by_dimension(&self.0, sizes)
    }

    /// The shape of one row, with the rank of `sizes`.
    pub(super) fn row_shape(&self, sizes: &[Size]) -> Option<Shape> {
        let within = |dim: Factors| {
            Size::product(dim.iter().filter(|it| it.stride == 0).map(|it| &it.count))
        };
        self.dims(sizes)?.into_iter().map(|dim| within(dim).fixed()).collect()
    }

    /// Where each row-major position lies, in elements from the start of the first row.
    pub(super) fn element_walk(&self) -> Factors {
        let width = Size::product(self.0.iter().filter(|it| it.stride == 0).map(|it| &it.count));
        let (mut walk, mut within) = (self.0.clone(), Size::from(1));
        for Factor { count, stride } in walk.iter_mut().rev() {
            *stride = if *stride == 0 {
                let outer = &within * &*count;
                std::mem::replace(&mut within, outer)
            } else {
                &*stride * &width
            };
        }
        merged(walk)
    }

    /// The layout in `to`, where `target` names the dimension that each one of `from` becomes. A
    /// dimension that holds rows must have one, and keep its size. No other may vary.
    fn carry(
        &self,
        from: &[Size],
        to: &[Size],
        target: impl Fn(usize) -> Option<usize>,
    ) -> Option<Self> {
        let mut dims = vec![None; to.len()];
        for (dim, factors) in
            self.dims(from)?.into_iter().enumerate().filter(|dim| holds_rows(&dim.1))
        {
            dims[target(dim).filter(|&new| to[new] == from[dim])?] = Some(factors);
        }
        let factors = dims.into_iter().zip(to).map(|(factors, size)| {
            let within = || Factors::from_iter([Factor { count: size.clone(), stride: 0.into() }]);
            factors.or_else(|| (!size.varies()).then(within))
        });
        Some(Self(merged(factors.collect::<Option<Vec<_>>>()?.into_iter().flatten())))
    }

    fn with_rows_along(sizes: &[Size], is_row: impl Fn(usize) -> bool) -> Self {
        let (mut factors, mut rows) = (Vec::new(), Size::from(1));
        for (dim, count) in sizes.iter().enumerate().rev() {
            let stride = if is_row(dim) { rows.clone() } else { 0.into() };
            rows = if is_row(dim) { rows * count } else { rows };
            factors.push(Factor { count: count.clone(), stride });
        }
        Self(merged(factors.into_iter().rev()))
    }
}

pub(super) fn holds_rows(dim: &Factors) -> bool {
    dim.iter().any(|factor| factor.stride != 0)
}
