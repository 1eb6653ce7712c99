//! Operators that only rearrange, and so cost nothing.

use std::ops::Range;

use formats::Array;
use tilegraph::{Graph, Tensor};

use crate::error::require;
use crate::graph::info::{Shape, broadcast_sizes, sizes_agree};
use crate::graph::op::exactly;
use crate::{Aliasing, Backward, Builder, Op, Result, Size, Value, ValueInfo};

#[derive(Debug)]
pub(crate) struct Reshape(pub(crate) Vec<Size>);

impl Op for Reshape {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        let (y, len) = (x.with_sizes(&self.0), x.elements());
        require!(y.elements().equals(&len), "{len} elements do not fill the shape {:?}", self.0);
        Ok(vec![y])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, _: &mut Graph, x: &[Tensor]) -> Result<Tensor> {
        Ok(x[0].reshape(pinned(&self.0))?)
    }

    fn invert_view(&self, y: &Tensor, x: &[&ValueInfo]) -> Result<Option<Vec<Tensor>>> {
        Ok(Some(vec![y.reshape(x[0].shape())?]))
    }

    fn evaluate(&self, x: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        let mut array = Array::zeros(y.dtype(), y.shape())?;
        array.as_mut_bytes().copy_from_slice(x[0].as_bytes());
        Ok(Some(array))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let x = b.info(cx.input(0)?)?.clone();
        cx.set(0, b.reshape(cx.grad()?, x.shape())?)
    }
}

/// Dimension `i` of the output is dimension `self.0[i]` of the input.
#[derive(Debug)]
pub(crate) struct Permute(pub(crate) Shape);

impl Permute {
    fn inverse(&self) -> Shape {
        let mut inverse = self.0.clone();
        self.0.iter().enumerate().for_each(|(place, &dim)| inverse[dim] = place);
        inverse
    }
}

impl Op for Permute {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        require!(
            self.0.len() == x.rank() && (0..x.rank()).all(|dim| self.0.contains(&dim)),
            "{:?} must list each of the {} dimensions once",
            self.0,
            x.rank()
        );
        Ok(vec![x.with_sizes(self.0.iter().map(|&dim| x.size(dim)).collect::<Result<Vec<_>>>()?)])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, _: &mut Graph, x: &[Tensor]) -> Result<Tensor> {
        Ok(x[0].permute(&self.0)?)
    }

    fn invert_view(&self, y: &Tensor, _: &[&ValueInfo]) -> Result<Option<Vec<Tensor>>> {
        Ok(Some(vec![y.permute(self.inverse())?]))
    }

    fn evaluate(&self, x: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        let strides = row_major(x[0].shape());
        copy_strided(x[0], 0, &Vec::from_iter(self.0.iter().map(|&dim| strides[dim])), y)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        cx.set(0, b.permute(cx.grad()?, self.inverse())?)
    }
}

/// Keeps `len` positions of a dimension: `start`, `start + step` and so on.
#[derive(Debug)]
pub(crate) struct Slice {
    pub(crate) dim: usize,
    pub(crate) start: usize,
    pub(crate) step: isize,
    pub(crate) len: usize,
}

impl Slice {
    /// From the lowest position kept to just past the highest.
    pub(crate) fn span(&self) -> Range<usize> {
        let Some(steps) = self.len.checked_sub(1) else { return 0..0 };
        let reach = steps * self.step.unsigned_abs();
        let low = if self.step < 0 { self.start - reach } else { self.start };
        low..low + reach + 1
    }
}

impl Op for Slice {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let ([x], &Self { dim, start, step, len }) = (exactly(inputs)?, self);
        let size = x.size(dim)?;
        let last = start as i128 + (len as i128 - 1) * step as i128;
        let has = |position: i128| usize::try_from(position).is_ok_and(|it| !size.is_at_most(it));
        require!(
            step != 0 && (len == 0 || has(start as i128) && has(last)),
            "{len} positions from {start} in steps of {step} leave dimension {dim} of size {size}"
        );
        Ok(vec![x.with_size(dim, len)])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, _: &mut Graph, x: &[Tensor]) -> Result<Tensor> {
        let mut y = x[0].slice(self.dim, self.span())?;
        if self.len > 1 && self.step < 0 {
            y = y.reverse(self.dim)?;
        }
        if self.len > 1 && self.step.unsigned_abs() > 1 {
            y = y.subsample(self.dim, self.step.unsigned_abs())?;
        }
        Ok(y)
    }

    fn evaluate(&self, x: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        let mut strides = row_major(x[0].shape());
        let first = (self.start as isize).wrapping_mul(strides[self.dim]);
        strides[self.dim] = strides[self.dim].wrapping_mul(self.step);
        copy_strided(x[0], first, &strides, y)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let (dim, len, span) = (self.dim, self.len, self.span());
        let (size, mut grad) = (b.info(cx.input(0)?)?.dim(dim)?, cx.grad()?);
        if len > 1 && self.step < 0 {
            grad = b.apply_one(Slice { dim, start: len - 1, step: -1, len }, &[grad])?;
        }
        if len > 1 && self.step.unsigned_abs() > 1 {
            let mut shape = Shape::from(b.info(grad)?.shape());
            shape.insert(dim + 1, 1);
            grad = b.reshape(grad, &shape)?;
            grad = b.pad_with_zeros(grad, dim + 1, 0, self.step.unsigned_abs() - 1)?;
            shape.remove(dim + 1);
            shape[dim] *= self.step.unsigned_abs();
            grad = b.reshape(grad, shape)?;
            grad = b.slice(grad, dim, 0..span.len())?;
        }
        cx.set(0, b.pad_with_zeros(grad, dim, span.start, size - span.end)?)
    }
}

#[derive(Debug)]
pub(crate) struct Broadcast(pub(crate) Vec<Size>);

impl Op for Broadcast {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        let y = x.with_sizes(&self.0);
        let fits = sizes_agree(&broadcast_sizes(&[&y, x])?, &self.0);
        require!(fits, "it does not broadcast to {:?}", self.0);
        Ok(vec![y])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, _: &mut Graph, x: &[Tensor]) -> Result<Tensor> {
        Ok(x[0].broadcast_to(pinned(&self.0))?)
    }

    fn evaluate(&self, x: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        let mut strides = vec![0; y.rank() - x[0].shape().len()];
        let own = row_major(x[0].shape()).into_iter().zip(x[0].shape());
        strides.extend(own.map(|(stride, &size)| if size == 1 { 0 } else { stride }));
        copy_strided(x[0], 0, &strides, y)
    }

    fn grad(&self, _: &mut Builder, cx: &mut Backward) -> Result<()> {
        cx.set(0, cx.grad()?)
    }
}

#[derive(Debug)]
pub(crate) struct Concat {
    pub(crate) dim: usize,
}

impl Op for Concat {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        require!(!inputs.is_empty(), "it needs something to join");
        let mut total = Size::from(0);
        inputs[0].size(self.dim)?;
        for part in inputs {
            let size = part.size(self.dim)?;
            require!(
                **part == inputs[0].with_size(self.dim, &size),
                "its parts may differ only along dimension {}",
                self.dim
            );
            total = total + size;
        }
        Ok(vec![inputs[0].with_size(self.dim, total)])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, _: &mut Graph, parts: &[Tensor]) -> Result<Tensor> {
        let joined = Tensor::concat(parts, self.dim);
        let unpaired = matches!(joined, Err(tilegraph::Error::ConcatExtents { .. }));
        if !unpaired || parts.iter().any(|part| part.has_extent_along(self.dim)) {
            return Ok(joined?);
        }
        // Parts that came by different routes state the same live rows in different ways.
        let whole = Vec::from_iter(parts.iter().map(Tensor::without_extents));
        let mut joined = Tensor::concat(&whole, self.dim)?;
        for part in parts.iter().filter(|part| !part.is_empty()) {
            joined = joined.with_extents_of(&part.slice(self.dim, 0..1)?)?;
        }
        Ok(joined)
    }

    fn invert_view(&self, y: &Tensor, parts: &[&ValueInfo]) -> Result<Option<Vec<Tensor>>> {
        Ok(Some(y.slices(self.dim, &self.ranges(parts))?))
    }

    fn evaluate(&self, parts: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        let mut array = Array::zeros(y.dtype(), y.shape())?;
        let rows = if y.is_empty() { 0 } else { y.shape()[..self.dim].iter().product() };
        let mut filled = 0;
        for row in 0..rows {
            for part in parts.iter().map(|part| part.as_bytes()) {
                let run = part.len() / rows;
                array.as_mut_bytes()[filled..][..run].copy_from_slice(&part[row * run..][..run]);
                filled += run;
            }
        }
        Ok(Some(array))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        for (part, range) in self.ranges(&b.graph().infos(cx.inputs())).into_iter().enumerate() {
            cx.set(part, b.slice(cx.grad()?, self.dim, range)?)?;
        }
        Ok(())
    }
}

impl Concat {
    fn ranges(&self, parts: &[&ValueInfo]) -> Vec<Range<usize>> {
        let mut end = 0;
        let range = |part: &&ValueInfo| {
            let start = end;
            end += part.shape()[self.dim];
            start..end
        };
        parts.iter().map(range).collect()
    }
}

fn pinned(sizes: &[Size]) -> Shape {
    sizes.iter().map(Size::pin).collect()
}

fn row_major(shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![1; shape.len()];
    (1..shape.len()).rev().for_each(|dim| strides[dim - 1] = strides[dim] * shape[dim] as isize);
    strides
}

/// The elements of `x` from `first` on, with a stride for each dimension of `y`.
fn copy_strided(
    x: &Array,
    first: isize,
    strides: &[isize],
    y: &ValueInfo,
) -> Result<Option<Array>> {
    let (mut array, size) = (Array::zeros(y.dtype(), y.shape())?, y.dtype().size());
    let source = x.as_bytes();
    for (mut position, element) in array.as_mut_bytes().chunks_exact_mut(size).enumerate() {
        let mut offset = first;
        for (&count, &stride) in y.shape().iter().zip(strides).rev() {
            offset += (position % count) as isize * stride;
            position /= count;
        }
        element.copy_from_slice(&source[offset as usize * size..][..size]);
    }
    Ok(Some(array))
}

/// Views, which copy nothing.
impl Builder {
    /// The same row-major sequence in another shape.
    pub fn reshape(&mut self, x: Value, shape: impl AsRef<[usize]>) -> Result<Value> {
        self.reshape_to(x, Size::list(shape.as_ref()))
    }

    /// Like [`reshape`](Self::reshape), with sizes that may vary.
    pub fn reshape_to(&mut self, x: Value, sizes: impl Into<Vec<Size>>) -> Result<Value> {
        let sizes = sizes.into();
        require!(!sizes.iter().any(Size::is_negative), "the shape {sizes:?} has a negative size");
        if self.sizes(x)? == sizes { Ok(x) } else { self.apply_one(Reshape(sizes), &[x]) }
    }

    /// Reorders the dimensions: dimension `i` of the result is dimension `order[i]` of `x`.
    pub fn permute(&mut self, x: Value, order: impl AsRef<[usize]>) -> Result<Value> {
        let order = order.as_ref();
        if order.iter().copied().eq(0..self.info(x)?.rank()) {
            return Ok(x);
        }
        self.apply_one(Permute(order.into()), &[x])
    }

    /// Exchanges the last two dimensions.
    pub fn transpose(&mut self, x: Value) -> Result<Value> {
        let rank = self.info(x)?.rank().max(2);
        self.permute(x, Shape::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
    }

    /// Keeps `range` of dimension `dim`.
    pub fn slice(&mut self, x: Value, dim: usize, range: Range<usize>) -> Result<Value> {
        require!(range.start <= range.end, "the slice {range:?} ends before it starts");
        if range.start == 0 && self.info(x)?.size(dim).is_ok_and(|size| size == range.end) {
            return Ok(x);
        }
        self.apply_one(Slice { dim, start: range.start, step: 1, len: range.len() }, &[x])
    }

    /// Adds leading dimensions and stretches those of size 1, as NumPy does, to reach `shape`.
    pub fn broadcast_to(&mut self, x: Value, shape: impl AsRef<[usize]>) -> Result<Value> {
        self.expand(x, Size::list(shape.as_ref()))
    }

    /// Like [`broadcast_to`](Self::broadcast_to), with sizes that may vary.
    pub fn expand(&mut self, x: Value, sizes: impl Into<Vec<Size>>) -> Result<Value> {
        let sizes = sizes.into();
        require!(!sizes.iter().any(Size::is_negative), "the shape {sizes:?} has a negative size");
        if self.sizes(x)? == sizes { Ok(x) } else { self.apply_one(Broadcast(sizes), &[x]) }
    }

    /// Joins `parts` along `dim`. Their other dimensions agree.
    pub fn concat(&mut self, parts: &[Value], dim: usize) -> Result<Value> {
        match parts {
            &[only] if dim < self.info(only)?.rank() => Ok(only),
            _ => self.apply_one(Concat { dim }, parts),
        }
    }

    fn pad_with_zeros(
        &mut self,
        x: Value,
        dim: usize,
        before: usize,
        after: usize,
    ) -> Result<Value> {
        let (info, mut parts) = (self.info(x)?.clone(), vec![x]);
        for (len, place) in [(after, 1), (before, 0)].into_iter().filter(|&(len, _)| len > 0) {
            let mut shape = Shape::from(info.shape());
            shape[dim] = len;
            parts.insert(place, self.filled(&info.with_shape(shape), 0)?);
        }
        self.concat(&parts, dim)
    }
}
