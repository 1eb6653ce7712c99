//! Softmax attention for one head of one sequence, a block of scores at a time.
//!
//! The tokens whose results are written lie along the lanes of vectors, and the other side's tokens
//! along rows. So a softmax needs no sums across lanes, and the other side is never staged: it is
//! the left operand of each product, which [`Gemm`](crate::Gemm) reads where it lies.
//!
//! A few queries cannot fill the lanes, so `few_queries`, with the products of `streamed` or
//! `in_place`, and `merge` are a second forward pass.

mod backward;
mod band;
mod blocks;
mod few_queries;
mod forward;
mod in_place;
mod merge;
mod rules;
mod streamed;

use backward::{Backward, Wanted};
pub use band::Band;
use blocks::Sizes;
pub use few_queries::FewQueries;
use forward::Forward;
pub use merge::MergeParts;
pub use rules::{FutureKeys, NanRows, ScoreRules};

use super::arithmetic::{Job, check_computed_in, computed_in};
use crate::gemm::microkernel::Rows;
use crate::magnitude::largest_magnitude;
use crate::{DType, Error, Result, SimdLevel, View, ViewMut};

const KERNEL: &str = "attention";
/// Registers across a vector of tokens. More would pad short sequences further.
const REGISTERS: usize = 2;

/// `softmax(scale * q·kᵀ + mask)·v` and its gradients, without storing the scores.
///
/// Arithmetic is in `f32` for any mix of `f32`, `f16` and `bf16`, or else all in `f64`. A query
/// that sees no key gives zeros. The log-sum-exp of a query's scores is kept as `[queries, 2]`: the
/// maximum and the rest, since a large mask would absorb the rest.
///
/// ```
/// use kernels::internal::{Attention, Band};
/// use kernels::{DType, SimdLevel, View, ViewMut};
///
/// let (level, qk, v) = (SimdLevel::detect(), [1.0f32, 1.0], [2.0f32, 4.0]);
/// let (qk, v) = (View::new(&qk, &[2, 1])?, View::new(&v, &[2, 1])?);
/// let (mut out, mut log_sum_exp) = ([0.0f32; 2], [0.0f32; 4]);
/// let mut scratch = vec![0; Attention::scratch_bytes(level, DType::F32, [2, 2], [1, 1])];
/// Attention::new(level, qk, qk, v, 1.0)?.causal(Some(Band::new(0, None))).forward(
///     ViewMut::new(&mut out, &[2, 1])?,
///     ViewMut::new(&mut log_sum_exp, &[2, 2])?,
///     &mut scratch,
/// )?;
/// assert_eq!(out, [2.0, 3.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Attention<'a> {
    level: SimdLevel,
    /// The type of the arithmetic.
    dtype: DType,
    q: View<'a>,
    k: View<'a>,
    v: View<'a>,
    mask: Option<View<'a>>,
    erased: Option<View<'a>>,
    scale: f64,
    band: Option<Band>,
    rules: ScoreRules,
    accumulate: bool,
    is_last: bool,
}

impl<'a> Attention<'a> {
    /// Attention of `q`, of shape `[queries, size]`, to `k`, `[keys, size]`, and `v`,
    /// `[keys, value_size]`.
    pub fn new(
        level: SimdLevel,
        q: View<'a>,
        k: View<'a>,
        v: View<'a>,
        scale: f64,
    ) -> Result<Self> {
        let dtype = computed_in(KERNEL, q.dtype())?;
        let (&[_, size], &[keys, value_size]) = (q.shape(), v.shape()) else {
            let (left, right) = (q.shape().into(), v.shape().into());
            return Err(Error::ShapeMismatch { kernel: KERNEL, left, right });
        };
        let attention = Self {
            level,
            dtype,
            q,
            k,
            v,
            mask: None,
            erased: None,
            scale,
            band: None,
            rules: ScoreRules::default(),
            accumulate: false,
            is_last: true,
        };
        attention.check(&k, [keys, size])?;
        attention.check(&v, [keys, value_size])?;
        Ok(attention)
    }

    /// Adds `mask`, of shape `[queries, keys]`, to the scaled scores.
    pub fn mask(self, mask: View<'a>) -> Result<Self> {
        self.check(&mask, [self.queries(), self.keys()])?;
        Ok(Self { mask: unless_zero(self.level, mask)?, ..self })
    }

    /// Sets scores to zero, before the mask is added, where `erased` is not zero. They pass no
    /// gradient on. It has the shape `[queries, keys]`.
    pub fn erase(self, erased: View<'a>) -> Result<Self> {
        self.check(&erased, [self.queries(), self.keys()])?;
        Ok(Self { erased: unless_zero(self.level, erased)?, ..self })
    }

    /// What to do with extreme scores.
    pub fn rules(self, rules: ScoreRules) -> Self {
        Self { rules, ..self }
    }

    /// Lets each query see only the keys in `band`, if there is one. Blocks outside it cost nothing.
    pub fn causal(self, band: Option<Band>) -> Self {
        Self { band, ..self }
    }

    /// Whether the written views hold the results for other tokens of the opposite side, which
    /// this call is to extend. That is how a long sequence is done in parts.
    pub fn accumulate(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }

    /// Whether no later call will [accumulate](Self::accumulate) more keys, which is the default.
    pub fn is_last(self, is_last: bool) -> Self {
        Self { is_last, ..self }
    }

    /// Bytes of scratch that serve any call with at most these `[written, opposite]` tokens and
    /// this `[size, value_size]`. It stops growing at about a hundred tokens.
    pub fn scratch_bytes(
        level: SimdLevel,
        dtype: DType,
        tokens: [usize; 2],
        sizes: [usize; 2],
    ) -> usize {
        Sizes::new(level, tokens, sizes).scratch_bytes(dtype)
    }

    /// Writes `output`, `[queries, value_size]`, and `log_sum_exp`, `[queries, 2]`.
    pub fn forward(&self, output: ViewMut, log_sum_exp: ViewMut, scratch: &mut [u8]) -> Result<()> {
        self.check(&output.as_view(), [self.queries(), self.value_size()])?;
        self.check(&log_sum_exp.as_view(), [self.queries(), 2])?;
        Forward { attention: self, output, log_sum_exp, scratch }
            .dispatch::<REGISTERS>(self.level, self.dtype)
    }

    /// Writes the gradient of `q`, and in `alignment`, `[queries, 1]`, the product of each row of
    /// `output` with its gradient, which [`key_grads`](Self::key_grads) needs.
    pub fn query_grad(
        &self,
        [output, output_grad, log_sum_exp]: [View; 3],
        [q_grad, alignment]: [ViewMut; 2],
        scratch: &mut [u8],
    ) -> Result<()> {
        self.check(&output, [self.queries(), self.value_size()])?;
        self.check(&q_grad.as_view(), [self.queries(), self.size()])?;
        self.check(&alignment.as_view(), [self.queries(), 1])?;
        let written = [q_grad, alignment];
        self.backward(Wanted::Queries { output }, output_grad, log_sum_exp, written, scratch)
    }

    /// Writes the gradients of `k` and `v`.
    pub fn key_grads(
        &self,
        [alignment, output_grad, log_sum_exp]: [View; 3],
        [k_grad, v_grad]: [ViewMut; 2],
        scratch: &mut [u8],
    ) -> Result<()> {
        self.check(&alignment, [self.queries(), 1])?;
        self.check(&k_grad.as_view(), [self.keys(), self.size()])?;
        self.check(&v_grad.as_view(), [self.keys(), self.value_size()])?;
        let written = [k_grad, v_grad];
        self.backward(Wanted::Keys { alignment }, output_grad, log_sum_exp, written, scratch)
    }

    fn backward(
        &self,
        wanted: Wanted,
        output_grad: View,
        log_sum_exp: View,
        written: [ViewMut; 2],
        scratch: &mut [u8],
    ) -> Result<()> {
        self.check(&output_grad, [self.queries(), self.value_size()])?;
        self.check(&log_sum_exp, [self.queries(), 2])?;
        Backward { attention: self, wanted, output_grad, log_sum_exp, written, scratch }
            .dispatch::<REGISTERS>(self.level, self.dtype)
    }

    fn check(&self, view: &View, shape: [usize; 2]) -> Result<()> {
        check_operand(self.dtype, view, &shape)
    }

    /// Addresses to prefetch: `bytes` into the value of each key from `first` on, or its last element.
    fn values_at(&self, first: usize, bytes: usize) -> Rows {
        let size = self.v.dtype().size();
        let stride = self.v.strides()[0].wrapping_mul(size as isize);
        let within = bytes.min(self.value_size().saturating_sub(1) * size);
        Rows { first: self.v.as_ptr().cast_mut().wrapping_add(within), stride }.skip(first)
    }

    fn queries(&self) -> usize {
        self.q.shape()[0]
    }

    fn keys(&self) -> usize {
        self.v.shape()[0]
    }

    fn size(&self) -> usize {
        self.q.shape()[1]
    }

    fn value_size(&self) -> usize {
        self.v.shape()[1]
    }
}

/// An error unless `view` has this shape, and arithmetic on it is done in `dtype`.
fn check_operand(dtype: DType, view: &View, shape: &[usize]) -> Result<()> {
    if view.shape() != shape {
        let (left, right) = (view.shape().into(), shape.into());
        return Err(Error::ShapeMismatch { kernel: KERNEL, left, right });
    }
    check_computed_in(KERNEL, dtype, view.dtype())
}

/// `mask`, unless it is all zeros, as a padding mask is among real tokens. Reading it costs far less
/// than applying it.
fn unless_zero(level: SimdLevel, mask: View) -> Result<Option<View>> {
    let mut distinct = mask;
    for dim in (0..2).filter(|&dim| mask.strides()[dim] == 0) {
        distinct = distinct.slice(dim, 0..mask.shape()[dim].min(1))?;
    }
    // Most other masks show in their first row that they matter.
    let (rows, first) = (distinct.shape()[0], distinct.shape()[0].min(1));
    for rows in [0..first, first..rows] {
        if largest_magnitude(level, distinct.slice(0, rows)?)? != 0.0 {
            return Ok(Some(mask));
        }
    }
    Ok(None)
}
