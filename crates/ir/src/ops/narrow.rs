//! Slices whose bounds vary from run to run.

use formats::Array;
use tilegraph::{Graph, Tensor};

use super::view::Slice;
use crate::error::require;
use crate::graph::Node;
use crate::graph::op::exactly;
use crate::{Aliasing, Backward, Builder, Op, Result, Size, Value, ValueInfo};

/// A [`Slice`] whose start or length varies.
#[derive(Debug)]
pub(crate) struct Narrow {
    pub(crate) dim: usize,
    pub(crate) step: isize,
    pub(crate) start_and_len: [Size; 2],
}

impl Narrow {
    pub(crate) fn pinned(&self) -> Slice {
        let [start, len] = self.start_and_len.each_ref().map(Size::pin);
        Slice { dim: self.dim, start, step: self.step, len }
    }
}

impl Op for Narrow {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let ([x], Self { dim, step, start_and_len: [start, len] }) = (exactly(inputs)?, self);
        let (size, last) = (x.size(*dim)?, start + (len - 1) * Size::signed(*step as i64));
        let [low, high] = if *step < 0 { [&last, start] } else { [start, &last] };
        require!(
            !len.is_negative() && !low.is_negative() && (high + 1).is_at_most(&size),
            "{len} positions from {start} in steps of {step} leave dimension {dim} of size {size}"
        );
        Ok(vec![x.with_size(*dim, len)])
    }

    fn sizes(&self) -> &[Size] {
        &self.start_and_len
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, graph: &mut Graph, x: &[Tensor]) -> Result<Tensor> {
        self.pinned().view(graph, x)
    }

    fn evaluate(&self, x: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        self.pinned().evaluate(x, y)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        self.pinned().grad(b, cx)
    }
}

impl Node {
    /// For a slice, its dimension, its step, and its start and length.
    pub(crate) fn as_slice(&self) -> Option<(usize, isize, [Size; 2])> {
        match (self.op_as(), self.op_as()) {
            (Some(&Slice { dim, start, step, len }), _) => {
                Some((dim, step, [start, len].map(Size::from)))
            }
            (_, Some(Narrow { dim, step, start_and_len })) => {
                Some((*dim, *step, start_and_len.clone()))
            }
            _ => None,
        }
    }

    /// For a slice of neighbouring positions, its dimension, and its start and length.
    pub(crate) fn run_of_positions(&self) -> Option<(usize, [Size; 2])> {
        self.as_slice().filter(|slice| slice.1 == 1).map(|slice| (slice.0, slice.2))
    }
}

/// Takes a tensor and an integer, and shows that many of its first rows. The size is the
/// [count](crate::graph::size::Symbols::count) that this binds. Only a runner can compile it.
#[derive(Debug)]
pub(crate) struct FirstRows(pub(crate) Size);

impl Op for FirstRows {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x, _] = exactly(inputs)?;
        Ok(vec![x.with_size(0, &self.0)])
    }
}

impl Builder {
    /// Keeps `len` positions of dimension `dim` from `start`, which may both vary.
    pub fn narrow(
        &mut self,
        x: Value,
        dim: usize,
        start: impl Into<Size>,
        len: impl Into<Size>,
    ) -> Result<Value> {
        self.narrow_in_steps(x, dim, start.into(), 1, len.into())
    }

    /// Keeps `len` positions of dimension `dim`: `start`, `start + step` and so on.
    pub(crate) fn narrow_in_steps(
        &mut self,
        x: Value,
        dim: usize,
        start: Size,
        step: isize,
        len: Size,
    ) -> Result<Value> {
        match (start.fixed(), len.fixed()) {
            (Some(start), Some(len)) if step == 1 || len <= 1 => {
                self.slice(x, dim, start..start + len)
            }
            (Some(start), Some(len)) => self.apply_one(Slice { dim, start, step, len }, &[x]),
            (Some(0), _) if step == 1 && self.info(x)?.size(dim)? == len => Ok(x),
            _ => self.apply_one(Narrow { dim, step, start_and_len: [start, len] }, &[x]),
        }
    }
}
