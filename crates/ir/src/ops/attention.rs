//! Scaled softmax attention over sequences of tokens, and its gradient.

use std::fmt;

use formats::Array;
use ops_nn::{NanRows, ScoreRules};
use tilegraph::{DType, Program, Tensor};

use crate::error::require;
use crate::graph::info::broadcast_shape;
use crate::{Backward, Builder, Error, Lowering, Op, Result, Value, ValueInfo};

/// The options of [`Builder::attention_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    scale: Option<f64>,
    causal: bool,
    mask: Option<Value>,
    max_length: Option<usize>,
    key_sequences: Option<[Value; 2]>,
    /// Floats shaped like a mask. Where one is not zero, the score is zero before the mask is added.
    pub(crate) erased: Option<Value>,
    pub(crate) rules: ScoreRules,
}

impl AttentionOptions {
    /// The defaults: each token attends to all of its own sequence, with scale `1 / sqrt(size)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The factor on each product of a query and a key.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Whether query `i` of a sequence sees only its keys up to `i`.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Floats to add to the scaled scores, which broadcast to `[sequences, heads, queries, keys]`.
    /// Positions count from the start of each sequence. The mask cannot be given a gradient.
    pub fn mask(self, mask: Value) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// A promise that no sequence is longer, which spares a tile machine much exchange.
    pub fn max_length(self, tokens: usize) -> Self {
        Self { max_length: Some(tokens), ..self }
    }

    /// Where each sequence's keys and values lie, if not where its queries do.
    pub fn key_sequences(self, offsets: Value, lengths: Value) -> Self {
        Self { key_sequences: Some([offsets, lengths]), ..self }
    }
}

/// Takes `q`, `k`, `v`, the offsets and the lengths, then those of the keys if it is `cross`, then
/// the mask if it is `masked`, and last which scores it `erases`. Gives the result, and the
/// log-sum-exp that its gradient needs.
#[derive(Clone, Copy)]
pub(crate) struct Attention {
    pub(crate) scale: f64,
    pub(crate) causal: bool,
    pub(crate) cross: bool,
    pub(crate) masked: bool,
    pub(crate) erases: bool,
    pub(crate) rules: ScoreRules,
    pub(crate) max_length: Option<usize>,
}

impl Attention {
    fn arity(&self) -> usize {
        self.mask_inputs().end
    }

    /// The places of the mask and of the erased scores among the inputs.
    pub(crate) fn mask_inputs(&self) -> std::ops::Range<usize> {
        let first = 5 + 2 * usize::from(self.cross);
        first..first + usize::from(self.masked) + usize::from(self.erases)
    }

    /// The place of the mask among the inputs.
    pub(crate) fn mask_input(&self) -> Option<usize> {
        self.masked.then(|| self.mask_inputs().start)
    }

    fn options(&self, inputs: &[Tensor]) -> ops_nn::AttentionOptions {
        let mut options = ops_nn::AttentionOptions::new().scale(self.scale).causal(self.causal);
        options = options.rules(self.rules);
        if self.erases {
            options = options.erase(&inputs[self.arity() - 1]);
        }
        if self.cross {
            options = options.key_sequences(&inputs[5], &inputs[6]);
        }
        if let Some(mask) = self.mask_input() {
            options = options.mask(&inputs[mask]);
        }
        if let Some(tokens) = self.max_length {
            options = options.max_length(tokens);
        }
        options
    }
}

/// The node's inputs. On the host, `q`, `k` or `v` is copied once if its tokens are not evenly
/// spaced, since every vertex would gather its own copy.
fn strided_inputs(cx: &mut Lowering<'_>) -> Result<Vec<Tensor>> {
    let mut inputs = cx.inputs()?;
    for x in &mut inputs[..3] {
        if cx.graph.target().is_host() && !x.is_empty() && x.without_extents().strides().is_none() {
            let copy =
                cx.graph.add_mapped_variable(x.dtype(), x.shape(), cx.name)?.with_extents_of(x)?;
            cx.program.add(Program::copy(x, &copy)?);
            *x = copy;
        }
    }
    Ok(inputs)
}

impl Op for Attention {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let (arity, given) = (self.arity(), inputs.len());
        require!(given == arity, "it takes {arity} inputs, not {given}");
        let [q, k, v] = [inputs[0], inputs[1], inputs[2]];
        let (&[tokens, heads, size], &[keys, key_heads, key_size], &[_, _, value_size]) =
            (q.shape(), k.shape(), v.shape())
        else {
            return Err(Error::invalid("q, k and v must each be [tokens, heads, size]"));
        };
        let dtype = q.dtype();
        require!(
            dtype.is_float() && [k.dtype(), v.dtype()] == [dtype; 2],
            "q, k and v must be floats of one type"
        );
        require!(size == key_size, "queries and keys must have one size");
        require!(k.shape()[..2] == v.shape()[..2], "keys and values differ in tokens or heads");
        require!(heads.is_multiple_of(key_heads), "the keys' heads must divide the queries'");
        require!(self.cross || tokens == keys, "keys with other tokens need `key_sequences`");
        require!(self.scale.is_finite(), "the scale must be finite, not {}", self.scale);

        let sequences = inputs[3].len();
        for info in &inputs[3..self.mask_inputs().start] {
            require!(
                info.dtype().is_integer() && info.shape() == [sequences],
                "offsets and lengths must be integers of shape [{sequences}], not {info}"
            );
        }
        let wide = |dtype| if dtype == DType::F64 { dtype } else { DType::F32 };
        for &mask in &inputs[self.mask_inputs()] {
            require!(
                mask.dtype().is_float() && wide(mask.dtype()) == wide(dtype),
                "the mask is {mask}; cast it to {dtype}"
            );
            let shape = broadcast_shape(&[mask, &mask.with_shape([sequences, heads, 1, 1])])?;
            require!(
                shape.len() == 4 && shape[..2] == [sequences, heads],
                "the mask {mask} does not broadcast to [{sequences}, {heads}, queries, keys]"
            );
        }
        Ok(vec![
            q.with_shape([tokens, heads, value_size]),
            ValueInfo::new(wide(dtype), [tokens, heads, 2]),
        ])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let x = strided_inputs(cx)?;
        let ([q, k, v, offsets, lengths], options) =
            (std::array::from_fn(|i| &x[i]), self.options(&x));
        let attended = ops_nn::attention_with(
            cx.graph, q, k, v, offsets, lengths, &options, cx.program, cx.name,
        )?;
        cx.set_output(0, attended.output)?;
        cx.set_output(1, attended.log_sum_exp)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        require!(
            !self.mask_input().is_some_and(|mask| cx.wants(mask)),
            "its mask depends on a trained weight, but gets no gradient; freeze that weight, or \
             spell the attention out"
        );
        let inputs = [cx.inputs(), &[cx.output(0)?, cx.output(1)?, cx.grad()?]].concat();
        let grads = b.apply(AttentionGrad(*self), &inputs)?;
        grads.into_iter().enumerate().try_for_each(|(input, grad)| cx.set(input, grad))
    }
}

impl fmt::Debug for Attention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Attention scale={}", self.scale)?;
        let ScoreRules { nan_rows, floor, future } = self.rules;
        let flags = [
            ("causal", self.causal),
            ("cross", self.cross),
            ("masked", self.masked),
            ("erases", self.erases),
            ("keeps_nan", nan_rows == NanRows::Kept),
            ("zeroes_nan", nan_rows == NanRows::Zeroed),
        ];
        flags.iter().filter(|flag| flag.1).try_for_each(|flag| write!(f, " {}", flag.0))?;
        if let Some(future) = future {
            write!(f, " future{}={:e}", if future.erased { "" } else { "+" }, future.added)?;
        }
        floor.map_or(Ok(()), |floor| write!(f, " floor={floor:e}"))?;
        self.max_length.map_or(Ok(()), |tokens| write!(f, " max_length={tokens}"))
    }
}

/// Takes the attention's inputs, its two outputs and the gradient of the first.
#[derive(Debug)]
struct AttentionGrad(Attention);

impl Op for AttentionGrad {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(inputs[..3].iter().copied().cloned().collect())
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let x = strided_inputs(cx)?;
        let [q, k, v, offsets, lengths] = std::array::from_fn(|i| &x[i]);
        let [y, log_sum_exp, y_grad] = std::array::from_fn(|i| &x[self.0.arity() + i]);
        let (options, graph, name) = (self.0.options(&x), &mut *cx.graph, cx.name);
        let grads = ops_nn::attention_grad_with(
            graph,
            q,
            k,
            v,
            offsets,
            lengths,
            y,
            log_sum_exp,
            y_grad,
            &options,
            cx.program,
            name,
        )?;
        let mut grads = [grads.q, grads.k, grads.v].into_iter().enumerate();
        grads.try_for_each(|(output, grad)| cx.set_output(output, grad))
    }
}

impl Builder {
    /// `softmax(scale * q·kᵀ + mask)·v` for each head of each sequence, without storing the scores.
    ///
    /// `q` is `[tokens, heads, size]`, `k` is `[tokens, key_heads, size]` and `v` is
    /// `[tokens, key_heads, value_size]`. Each run of `heads / key_heads` heads shares a key head.
    /// Sequence `i` is `lengths[i]` tokens from `offsets[i]`. Tokens in no sequence get zeros, and
    /// so does a query for which the mask is minus infinity throughout.
    pub fn attention(
        &mut self,
        q: Value,
        k: Value,
        v: Value,
        offsets: Value,
        lengths: Value,
    ) -> Result<Value> {
        self.attention_with(q, k, v, offsets, lengths, &AttentionOptions::new())
    }

    /// Like [`attention`](Self::attention), with a scale, a mask or other options.
    pub fn attention_with(
        &mut self,
        q: Value,
        k: Value,
        v: Value,
        offsets: Value,
        lengths: Value,
        options: &AttentionOptions,
    ) -> Result<Value> {
        let &AttentionOptions { scale, causal, mask, max_length, key_sequences, erased, rules } =
            options;
        let size = self.info(q)?.shape().last().map_or(1, |&size| size.max(1));
        let scale = scale.unwrap_or((size as f64).sqrt().recip());
        let (cross, masked, erases) = (key_sequences.is_some(), mask.is_some(), erased.is_some());
        let mut inputs = vec![q, k, v, offsets, lengths];
        inputs.extend(key_sequences.into_iter().flatten().chain(mask).chain(erased));
        self.apply_one(
            Attention { scale, causal, cross, masked, erases, rules, max_length },
            &inputs,
        )
    }

    /// [`attention`](Self::attention) for operands and a result that are
    /// `[batch, heads, length, size]`. The keys may have another length than the queries.
    pub(crate) fn padded_attention(
        &mut self,
        mut operands: [Value; 3],
        options: &AttentionOptions,
    ) -> Result<Value> {
        let mut sizes = [[0; 2]; 3];
        for (operand, sizes) in operands.iter_mut().zip(&mut sizes) {
            let info = self.info(*operand)?;
            let &[batch, heads, length, size] = info.shape() else {
                let problem = format_args!("{info} is not [batch, heads, length, size]");
                return Err(Error::invalid(problem));
            };
            let by_token = self.permute(*operand, [0, 2, 1, 3])?;
            *operand = self.reshape(by_token, [batch * length, heads, size])?;
            *sizes = [batch, length];
        }
        let [[batch, queries], [key_batch, keys], values] = sizes;
        require!(
            batch == key_batch && values == [batch, keys],
            "the batches and lengths {sizes:?} of queries, keys and values do not agree"
        );
        let mut options = options.clone().max_length(queries.max(keys));
        if keys != queries {
            options.key_sequences = Some(self.equal_sequences(batch, keys)?);
        }
        let [offsets, lengths] = self.equal_sequences(batch, queries)?;
        let [q, k, v] = operands;
        let y = self.attention_with(q, k, v, offsets, lengths, &options)?;
        let shape = [&[batch, queries], &self.info(y)?.shape()[1..]].concat();
        let y = self.reshape(y, shape)?;
        self.permute(y, [0, 2, 1, 3])
    }

    /// The offsets and lengths of sequences that follow each other.
    fn equal_sequences(&mut self, count: usize, length: usize) -> Result<[Value; 2]> {
        let mut table = |entry: &dyn Fn(usize) -> usize| {
            let mut array = Array::zeros(DType::I64, &[count])?;
            for (sequence, slot) in array.as_mut_slice::<i64>()?.iter_mut().enumerate() {
                *slot = entry(sequence) as i64;
            }
            self.constant(array)
        };
        Ok([table(&|sequence| sequence * length)?, table(&|_| length)?])
    }
}
