//! Reductions.

use formats::Array;
use ops_elementwise::{BinaryOp, Expr, UnaryOp};
use ops_reduce::{ReduceOp, ReduceOptions};
use tilegraph::DType;

use super::integers;
use crate::error::require;
use crate::graph::info::Shape;
use crate::graph::op::exactly;
use crate::{Backward, Builder, Error, Lowering, Op, Result, Size, Value, ValueInfo};

/// Combines the elements along `dims`, which ascend, and removes those dimensions.
#[derive(Debug)]
pub(crate) struct Reduce {
    pub(crate) op: ReduceOp,
    pub(crate) dims: Shape,
}

impl Op for Reduce {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        require!(
            self.dims.is_sorted_by(|a, b| a < b) && self.dims.iter().all(|&dim| dim < x.rank()),
            "{:?} must be different dimensions of {x}",
            self.dims
        );
        let (suits, wanted) = match self.op {
            ReduceOp::And | ReduceOp::Or => (x.dtype() == DType::Bool, "bools"),
            ReduceOp::LogAdd => (x.dtype().is_float(), "floats"),
            _ => (x.dtype() != DType::Bool, "numbers"),
        };
        require!(suits, "a {} takes {wanted}; cast the input", self.op);
        let kept = (0..x.rank()).filter(|dim| !self.dims.contains(dim));
        Ok(vec![x.with_sizes(kept.map(|dim| x.size(dim)).collect::<Result<Vec<_>>>()?)])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        lower(cx, self.op, &self.dims, &ReduceOptions::new())
    }

    fn evaluate(&self, x: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        let (Some(terms), Some(identity)) =
            (integers::read(x[0])?, self.op.identity(y.dtype()).to_integer())
        else {
            return Ok(None);
        };
        let combine: fn(i128, i128) -> i128 = match self.op {
            ReduceOp::Add => i128::wrapping_add,
            ReduceOp::Mul => i128::wrapping_mul,
            ReduceOp::Max | ReduceOp::Or => i128::max,
            ReduceOp::Min | ReduceOp::And => i128::min,
            _ => return Ok(None),
        };
        let mut results = vec![identity; y.len()];
        for (mut position, term) in terms.into_iter().enumerate() {
            let (mut at, mut stride) = (0, 1);
            for (dim, &size) in x[0].shape().iter().enumerate().rev() {
                if !self.dims.contains(&dim) {
                    (at, stride) = (at + position % size * stride, stride * size);
                }
                position /= size;
            }
            results[at] = combine(results[at], term);
        }
        integers::write(y, &results).map(Some)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let (x, dims) = (cx.input(0)?, &self.dims);
        let info = b.info(x)?.clone();
        let kept = |b: &mut Builder, y| b.reshape_to(y, kept_shape(&info, dims));
        let (y, grad) = (kept(b, cx.output(0)?)?, kept(b, cx.grad()?)?);
        let over_dims = |b: &mut Builder, op, x| b.reduce(op, x, dims).and_then(|y| kept(b, y));
        let x_grad = match self.op {
            ReduceOp::Add => b.broadcast_to(grad, info.shape())?,
            ReduceOp::SquareAdd => b.scale(grad, 2.0).and_then(|twice| b.mul(x, twice))?,
            ReduceOp::LogAdd => {
                let share = b.sub(x, y).and_then(|log| b.unary(UnaryOp::Exp, log))?;
                b.mul(share, grad)?
            }
            // The elements that equal the extreme share its gradient.
            ReduceOp::Max | ReduceOp::Min => {
                let hit = b.binary(BinaryOp::Equal, x, y).and_then(|x| b.cast(x, info.dtype()))?;
                let share = over_dims(b, ReduceOp::Add, hit).and_then(|n| b.div(grad, n))?;
                b.mul(hit, share)?
            }
            ReduceOp::Mul => {
                let [nonzero, zeros] = b.zeros_apart(x)?;
                let product = over_dims(b, ReduceOp::Mul, nonzero).and_then(|y| b.mul(y, grad))?;
                let count = over_dims(b, ReduceOp::Add, zeros)?;
                b.product_grad(x, product, count)?
            }
            _ => return Err(Error::NoGradient),
        };
        cx.set(0, x_grad)
    }
}

/// The mean of floats along `dims`, which ascend and are removed. The sum is never rounded to a
/// 16-bit type, so it cannot overflow one.
#[derive(Debug)]
pub(crate) struct Mean {
    pub(crate) dims: Shape,
}

/// One over the number of elements in a mean.
fn share_of_one(x: &ValueInfo, dims: &[usize]) -> f64 {
    (dims.iter().map(|&dim| x.shape()[dim]).product::<usize>() as f64).recip()
}

fn mean_options(cx: &mut Lowering<'_>, dims: &[usize]) -> Result<ReduceOptions> {
    let x = cx.input(0)?;
    let fixed = dims.iter().all(|&dim| !x.has_extent_along(dim));
    require!(fixed, "the number of elements in a mean cannot vary from run to run");
    Ok(ReduceOptions::new().scale(share_of_one(cx.input_info(0)?, dims)))
}

impl Op for Mean {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        require!(inputs.iter().all(|x| x.dtype().is_float()), "it takes floats; cast the input");
        Reduce { op: ReduceOp::Add, dims: self.dims.clone() }.infer(inputs)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let options = mean_options(cx, &self.dims)?;
        lower(cx, ReduceOp::Add, &self.dims, &options)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let x = b.info(cx.input(0)?)?.clone();
        let share = b.scale(cx.grad()?, share_of_one(&x, &self.dims))?;
        let share = b.reshape_to(share, kept_shape(&x, &self.dims))?;
        cx.set(0, b.broadcast_to(share, x.shape())?)
    }
}

/// A sum or a mean, in `f32`, of 16-bit elements or of their squares.
#[derive(Debug)]
pub(crate) struct WideSum {
    pub(crate) op: ReduceOp,
    pub(crate) dims: Shape,
    pub(crate) is_mean: bool,
}

impl Op for WideSum {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let narrow = Reduce { op: self.op, dims: self.dims.clone() }.infer(inputs)?;
        Ok(vec![narrow[0].with_dtype(DType::F32)])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let options =
            if self.is_mean { mean_options(cx, &self.dims)? } else { ReduceOptions::new() };
        lower(cx, self.op, &self.dims, &options.output_type(DType::F32))
    }
}

fn lower(
    cx: &mut Lowering<'_>,
    op: ReduceOp,
    dims: &[usize],
    options: &ReduceOptions,
) -> Result<()> {
    let x = cx.input(0)?;
    let (x, dims) = super::channels::arranged_for_reducing(cx, x, dims)?;
    // Only a new result is told which of its rows are live.
    let y = match cx.destination(0).filter(|_| !x.has_extents()) {
        Some(y) => {
            ops_reduce::reduce_into_with(cx.graph, op, &x, dims, &y, options, cx.program, cx.name)?;
            y
        }
        None => ops_reduce::reduce_with(cx.graph, op, &x, dims, options, cx.program, cx.name)?,
    };
    cx.set_output(0, y)
}

/// The shape of `x`, with each of `dims` at size 1.
pub(crate) fn kept_shape(x: &ValueInfo, dims: &[usize]) -> Vec<Size> {
    let mut sizes = x.sizes();
    dims.iter().for_each(|&dim| sizes[dim] = 1.into());
    sizes
}

/// See [`Builder::product_grad`].
#[derive(Debug)]
struct ProductGrad;

impl Op for ProductGrad {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let [x, product, zeros] = x else { return None };
        let at_zero = zeros.eq(1.0).select(product, 0.0);
        Some(x.eq(0.0).select(at_zero, zeros.eq(0.0).select(product / x, 0.0)))
    }
}

impl Builder {
    /// Combines the elements of `x` along `dims`, and removes those dimensions.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, dims: impl AsRef<[usize]>) -> Result<Value> {
        let mut dims = Shape::from(dims.as_ref());
        dims.sort_unstable();
        self.apply_one(Reduce { op, dims }, &[x])
    }

    /// The mean of the floats in `x` along `dims`, which are removed.
    pub fn mean(&mut self, x: Value, dims: impl AsRef<[usize]>) -> Result<Value> {
        let mut dims = Shape::from(dims.as_ref());
        dims.sort_unstable();
        self.apply_one(Mean { dims }, &[x])
    }

    /// `x` with ones in place of its zeros, and a tensor that is one at those and zero elsewhere.
    pub(crate) fn zeros_apart(&mut self, x: Value) -> Result<[Value; 2]> {
        let dtype = self.info(x)?.dtype();
        let zero = self.scalar(dtype, 0)?;
        let zeros = self.binary(BinaryOp::Equal, x, zero).and_then(|is| self.cast(is, dtype))?;
        Ok([self.add(x, zeros)?, zeros])
    }

    /// The gradient of the factors `x`. `product` is that of the factors other than zero, times the
    /// result's gradient, and `zeros` counts the rest.
    pub(super) fn product_grad(&mut self, x: Value, product: Value, zeros: Value) -> Result<Value> {
        self.apply_one(ProductGrad, &[x, product, zeros])
    }

    /// Undoes a broadcast from `shape` by summing over the dimensions that it added or stretched.
    pub(crate) fn sum_to(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let full = self.info(x)?.clone();
        require!(full.rank() >= shape.len(), "{full} is not a broadcast of {shape:?}");
        let added = full.rank() - shape.len();
        let size = |dim: usize| dim.checked_sub(added).map_or(1, |dim| shape[dim]);
        let dims = Shape::from_iter((0..full.rank()).filter(|&dim| size(dim) != full.shape()[dim]));
        let sum = if dims.is_empty() { x } else { self.reduce(ReduceOp::Add, x, dims)? };
        self.reshape(sum, shape)
    }
}

pub(crate) fn mean(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let info = b.info(x)?;
    if !info.dtype().is_integer() {
        return b.mean(x, dims);
    }
    let sizes = info.sizes();
    let count = Size::product(dims.iter().map(|&dim| &sizes[dim]));
    let wide = if info.dtype().is_signed_integer() { DType::I64 } else { DType::U64 };
    b.computed_as(wide, x, |b, x| {
        b.reduce(ReduceOp::Add, x, dims).and_then(|sum| b.with_size(BinaryOp::Div, sum, &count))
    })
}
