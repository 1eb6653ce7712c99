//! Operations that sum over each row and then rewrite it.

mod formulas;
mod walk;

use super::arithmetic::{Job, check_computed_in, computed_in};
use super::staging::ALIGNMENT;
use crate::{DType, Error, Result, SimdLevel, View, ViewMut};

const KERNEL: &str = "a row operation";

/// An operation that takes a few sums over each row, and then computes the row's results from them.
///
/// Each variant names its [operands](RowOperands) in order. Arithmetic is in `f32` for any mix of
/// `f32`, `f16` and `bf16`, or else all in `f64`. Bits never depend on strides or on other rows.
///
/// ```
/// use kernels::internal::{RowFn, RowOperands};
/// use kernels::{DType, SimdLevel, View, ViewMut};
///
/// let (x, mut y) = ([7.0f32, 7.0, 0.0, f32::NEG_INFINITY], [0.0f32; 4]);
/// let mut operands = RowOperands::default();
/// operands.inputs[0] = Some(View::new(&x, &[2, 2])?);
/// operands.output = Some(ViewMut::new(&mut y, &[2, 2])?);
/// let mut scratch = vec![0; RowFn::scratch_bytes(DType::F32, 2, 2)];
/// RowFn::Softmax.run(SimdLevel::detect(), operands, &mut scratch)?;
/// assert_eq!(y, [0.5, 0.5, 1.0, 0.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum RowFn {
    /// From the input `x` to `exp(x) / sum(exp(x))`.
    Softmax,
    /// From the input `x` to `x - log(sum(exp(x)))`.
    LogSoftmax,
    /// From the inputs `y`, a softmax, and its gradient, to the gradient of `x`.
    SoftmaxGrad,
    /// From the inputs `y`, a log-softmax, and its gradient, to the gradient of `x`.
    LogSoftmaxGrad,
    /// From the input `x` and the value `class` to the result `-log_softmax(x)[class]`, or 0 for a
    /// negative class. It has no output.
    CrossEntropy,
    /// From the input `x`, and the values `class` and the loss's gradient, to the gradient of `x`.
    CrossEntropyGrad,
    /// From the inputs `x` and optional `scale` and `bias` to `(x - mean) * inv_std_dev * scale +
    /// bias`. The results are `mean` and `inv_std_dev`.
    Norm {
        /// If not, the mean is taken to be zero.
        centred: bool,
        /// Whether the variance divides by one less than the length.
        unbiased: bool,
        /// What is added to the variance.
        epsilon: f64,
    },
    /// From the inputs `x`, the output's gradient and optional `scale`, and the values `mean` and
    /// `inv_std_dev`, to the gradient of `x`.
    NormGrad {
        /// As in [`RowFn::Norm`].
        centred: bool,
        /// As in [`RowFn::Norm`].
        unbiased: bool,
    },
}

/// The operands of a [`RowFn`], all of one rank, with rows along the last dimension.
///
/// The rows that are computed are those of the written operands, and the others may have more. A
/// row too long for one call is done in parts: write each part's `new_sums`, and then give all of
/// them, side by side, as the `sums` of calls that write the rest.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct RowOperands<'a> {
    /// Rows of floats.
    pub inputs: [Option<View<'a>>; 3],
    /// One float or `i32` for each row. An absent one is zero.
    pub values: [Option<View<'a>>; 2],
    /// [`RowFn::SUMS`] floats for each part of each row, used in place of summing the inputs.
    pub sums: Option<View<'a>>,
    /// The new rows.
    pub output: Option<ViewMut<'a>>,
    /// One float for each row.
    pub results: [Option<ViewMut<'a>>; 2],
    /// [`RowFn::SUMS`] floats for each row.
    pub new_sums: Option<ViewMut<'a>>,
    /// Whether the output is also the first input.
    pub in_place: bool,
    /// Where in the whole row the inputs start.
    pub first_column: usize,
    /// Whether a norm may write its output past the caches.
    pub streams: bool,
}

impl RowFn {
    /// How many numbers sum up a row, or a part of one.
    pub const SUMS: usize = 3;

    /// Bytes of scratch that hold `elements` of each of `operands` inputs and outputs. A call needs
    /// room for one row. Room for a few thousand elements speeds up short or strided rows.
    pub fn scratch_bytes(dtype: DType, operands: usize, elements: usize) -> usize {
        let each = operands.saturating_mul(dtype.size().max(size_of::<f32>()));
        let buffers = elements.saturating_mul(each.saturating_add(size_of::<u16>()));
        buffers.saturating_add(5 * ALIGNMENT)
    }

    /// Computes each written operand that is present.
    ///
    /// # Errors
    /// A missing input, types or shapes that do not agree, or too little scratch.
    pub fn run(self, level: SimdLevel, operands: RowOperands, scratch: &mut [u8]) -> Result<()> {
        let RowOperands { inputs, values, sums, output, results, new_sums, in_place, .. } =
            &operands;
        let written = || [output, new_sums, &results[0], &results[1]].into_iter().flatten();
        let Some(first) = written().next().filter(|first| !first.is_empty()) else {
            return Ok(());
        };
        let (rows, dtype) = (*first.layout(), computed_in(KERNEL, first.dtype())?);

        let in_place = *in_place && output.is_some();
        let expected = match self {
            _ if output.is_none() && sums.is_some() => 0,
            Self::SoftmaxGrad | Self::LogSoftmaxGrad | Self::NormGrad { .. } => 2,
            _ => 1,
        };
        let found = (0..3).take_while(|&i| inputs[i].is_some() || (i == 0 && in_place)).count();
        if found < expected {
            let (kernel, what) = (KERNEL, ["its first input", "its second input"][found]);
            return Err(Error::MissingOperand { kernel, what });
        }

        let width = |shape: &[usize]| shape.last().copied().unwrap_or(0);
        let lengths = inputs.iter().flatten().map(|x| x.len().min(width(x.shape())));
        let len = output.as_ref().map_or(lengths.min().unwrap_or(0), |y| width(y.shape()));
        let check_shape = |view: &View, least_width: usize| {
            let (shape, rows) = (view.shape(), rows.shape());
            let holds = shape.len() == rows.len()
                && width(shape) >= least_width
                && shape.iter().zip(rows).rev().skip(1).all(|(size, rows)| size >= rows);
            let refuse =
                || Error::ShapeMismatch { kernel: KERNEL, left: rows.into(), right: shape.into() };
            holds.then_some(()).ok_or_else(refuse)
        };
        let check = |view: &View, least_width: usize| {
            check_computed_in(KERNEL, dtype, view.dtype())?;
            check_shape(view, least_width)
        };
        inputs.iter().flatten().filter(|_| len > 0).try_for_each(|x| check(x, len))?;
        values.iter().flatten().try_for_each(|value| match value.dtype() {
            DType::I32 => check_shape(value, 1),
            _ => check(value, 1),
        })?;
        sums.iter().try_for_each(|sums| check(sums, Self::SUMS))?;
        new_sums.iter().try_for_each(|sums| check(&sums.as_view(), Self::SUMS))?;
        written().try_for_each(|view| check(&view.as_view(), 1))?;

        let walk = walk::Walk { op: self, level, operands, in_place, rows, len, scratch };
        walk.dispatch::<4>(level, dtype)
    }
}
