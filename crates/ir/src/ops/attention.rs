//! Scaled softmax attention over sequences of tokens, and its gradient.

use std::fmt;

use ops_nn::{NanRows, ScoreRules};
use tilegraph::{DType, Program, Tensor};

use crate::error::require;
use crate::graph::info::{broadcast_sizes, sizes_agree};
use crate::{Backward, Builder, Error, Lowering, Op, Result, Value, ValueInfo};

/// The options of [`Builder::attention_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    scale: Option<f64>,
    causal: bool,
    from_end: bool,
    window: Option<usize>,
    mask: Option<Value>,
    max_length: Option<usize>,
    max_queries: Option<usize>,
    key_sequences: Option<[Value; 2]>,
    /// Floats shaped like a mask. Where one is not zero, the score is zero before the mask is added.
    pub(crate) erased: Option<Value>,
    fits_masks: bool,
    is_aligned: bool,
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

    /// Whether a [causal](Self::causal) sequence's last query goes with its last key, in place of
    /// its first with its first. That suits keys which are a cache followed by the new tokens.
    pub fn causal_from_end(self, from_end: bool) -> Self {
        Self { from_end, ..self }
    }

    /// Lets each [causal](Self::causal) query see only this many keys, of which its own is the last.
    pub fn window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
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

    /// A promise that no sequence has more queries. For up to four, and keys with
    /// [sequences of their own](Self::key_sequences), the work is shared out along the keys.
    pub fn max_queries(self, queries: usize) -> Self {
        Self { max_queries: Some(queries), ..self }
    }

    /// Where each sequence's keys and values lie, if not where its queries do.
    pub fn key_sequences(self, offsets: Value, lengths: Value) -> Self {
        Self { key_sequences: Some([offsets, lengths]), ..self }
    }
}

/// Takes `q`, `k`, `v`, the offsets and the lengths, then those of the keys if it is `cross`, then
/// the mask if it is `masked`, which scores it `erases`, the strides of each of those two if it
/// `has_strides`, and where each sequence is in them if it `has_starts`. Gives the result, and the
/// log-sum-exp that its gradient needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attention {
    pub(crate) scale: f64,
    pub(crate) causal: bool,
    pub(crate) from_end: bool,
    pub(crate) window: Option<usize>,
    pub(crate) cross: bool,
    pub(crate) masked: bool,
    pub(crate) erases: bool,
    /// Whether the masks are vectors, whose shape only the run knows.
    pub(crate) has_strides: bool,
    pub(crate) has_starts: bool,
    /// Whether no sequence can be longer than the masks. Strides would not show if one were.
    pub(crate) fits_masks: bool,
    /// Whether every sequence starts at a multiple of `max_length`, as in a padded batch.
    pub(crate) is_aligned: bool,
    pub(crate) rules: ScoreRules,
    pub(crate) max_length: Option<usize>,
    pub(crate) max_queries: Option<usize>,
}

impl Attention {
    fn arity(&self) -> usize {
        let masks = self.mask_inputs();
        masks.end + usize::from(self.has_strides) * masks.len() + usize::from(self.has_starts)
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

    fn options(&self, cx: &Lowering<'_>, inputs: &[Tensor]) -> ops_nn::AttentionOptions {
        let mut options = ops_nn::AttentionOptions::new().scale(self.scale).causal(self.causal);
        options = options.rules(self.rules).causal_from_end(self.from_end);
        options = options.partials_type(cx.partials(inputs[0].dtype())).aligned(self.is_aligned);
        options = options.memory_proportion(cx.memory_proportion());
        let masks = self.mask_inputs();
        if self.erases {
            options = options.erase(&inputs[masks.end - 1]);
        }
        if self.has_strides {
            let strides = &inputs[masks.end..][..masks.len()];
            let (added, erased) = (strides.first(), strides.last());
            options =
                options.mask_strides(added.filter(|_| self.masked), erased.filter(|_| self.erases));
        }
        if self.has_starts {
            options = options.mask_starts(&inputs[self.arity() - 1]);
        }
        if let Some(keys) = self.window {
            options = options.window(keys);
        }
        if let Some(queries) = self.max_queries {
            options = options.max_queries(queries);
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
        if cx.graph.target().follows_cpu()
            && !x.is_empty()
            && x.without_extents().strides().is_none()
        {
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
        let sizes = [q, k, v].map(ValueInfo::sizes);
        let [[tokens, heads, size], [keys, key_heads, key_size], [values, value_heads, value_size]] =
            sizes.each_ref().map(Vec::as_slice)
        else {
            return Err(Error::invalid("q, k and v must each be [tokens, heads, size]"));
        };
        let dtype = q.dtype();
        let is_narrower = dtype == DType::F32 && matches!(k.dtype(), DType::F16 | DType::BF16);
        require!(
            dtype.is_float() && k.dtype() == v.dtype() && (k.dtype() == dtype || is_narrower),
            "q, k and v must be floats of one type, but that k and v may have 16 bits where q is f32"
        );
        require!(size.equals(key_size), "queries and keys must have one size");
        require!(
            keys.equals(values) && key_heads.equals(value_heads),
            "keys and values differ in tokens or heads"
        );
        require!(
            heads.pin().is_multiple_of(key_heads.pin()),
            "the keys' heads must divide the queries'"
        );
        require!(self.cross || tokens.equals(keys), "keys with other tokens need `key_sequences`");
        require!(self.scale.is_finite(), "the scale must be finite, not {}", self.scale);
        require!(
            self.window.is_none_or(|keys| self.causal && keys > 0),
            "a window needs causal attention, and at least one key"
        );
        let sequences = inputs[3].elements();
        for info in &inputs[3..self.mask_inputs().start] {
            require!(
                info.dtype().is_integer() && info.rank() == 1 && info.elements().equals(&sequences),
                "offsets and lengths must be integers of shape [{sequences}], not {info}"
            );
        }
        let wide = |dtype| if dtype == DType::F64 { dtype } else { DType::F32 };
        let each_head = [sequences.clone(), heads.clone(), 1.into(), 1.into()];
        for &mask in &inputs[self.mask_inputs()] {
            require!(
                mask.dtype().is_float() && wide(mask.dtype()) == wide(dtype),
                "the mask is {mask}; cast it to {dtype}"
            );
            let sizes = broadcast_sizes(&[&mask.with_sizes(&each_head), mask])?;
            require!(
                sizes.len() == 4 && sizes_agree(&sizes[..2], &each_head[..2]),
                "the mask {mask} does not broadcast to [{sequences}, {heads}, queries, keys]"
            );
        }
        let output = q.with_size(2, value_size);
        Ok(vec![output, q.with_size(2, 2).with_dtype(wide(dtype))])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let x = strided_inputs(cx)?;
        let ([q, k, v, offsets, lengths], options) =
            (std::array::from_fn(|i| &x[i]), self.options(cx, &x));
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
            ("from_end", self.from_end),
            ("cross", self.cross),
            ("aligned", self.is_aligned),
            ("masked", self.masked),
            ("erases", self.erases),
            ("strides", self.has_strides),
            ("starts", self.has_starts),
            ("keeps_nan", nan_rows == NanRows::Kept),
            ("zeroes_nan", nan_rows == NanRows::Zeroed),
        ];
        flags.iter().filter(|flag| flag.1).try_for_each(|flag| write!(f, " {}", flag.0))?;
        if let Some(future) = future {
            write!(f, " future{}={:e}", if future.erased { "" } else { "+" }, future.added)?;
        }
        floor.map_or(Ok(()), |floor| write!(f, " floor={floor:e}"))?;
        let limits = [
            ("window", self.window),
            ("max_length", self.max_length),
            ("max_queries", self.max_queries),
        ];
        limits
            .iter()
            .try_for_each(|(name, limit)| limit.map_or(Ok(()), |it| write!(f, " {name}={it}")))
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
        let (options, graph, name) = (self.0.options(cx, &x), &mut *cx.graph, cx.name);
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
        let &AttentionOptions { mask, key_sequences, erased, .. } = options;
        let size = self.sizes(q)?.last().map_or(1, |size| size.pin().max(1));
        let op = Attention {
            scale: options.scale.unwrap_or((size as f64).sqrt().recip()),
            causal: options.causal,
            from_end: options.from_end && options.causal && key_sequences.is_some(),
            window: options.window,
            cross: key_sequences.is_some(),
            masked: mask.is_some(),
            erases: erased.is_some(),
            fits_masks: options.fits_masks,
            is_aligned: options.is_aligned,
            rules: options.rules,
            max_length: options.max_length,
            max_queries: options.max_queries,
            ..Attention::default()
        };
        let mut inputs = vec![q, k, v, offsets, lengths];
        inputs.extend(key_sequences.into_iter().flatten().chain(mask).chain(erased));
        self.apply_one(op, &inputs)
    }

    /// [`attention`](Self::attention) for `q`, `k`, `v` and a result that are each
    /// `[batch, heads, length, size]`. The keys may have another length than the queries. A runner
    /// can [pack](crate::RunnerOptions::pack_sequences) this form.
    pub fn padded_attention(
        &mut self,
        mut operands: [Value; 3],
        options: &AttentionOptions,
    ) -> Result<Value> {
        let mut sizes = Vec::new();
        for operand in &mut operands {
            let info = self.info(*operand)?;
            require!(info.rank() == 4, "{info} is not [batch, heads, length, size]");
            sizes.push([info.size(0)?, info.size(2)?]);
            let by_token = self.permute(*operand, [0, 2, 1, 3])?;
            *operand = self.flatten_dims(by_token, 0..2)?;
        }
        let ([batch, queries], [key_batch, keys]) = (&sizes[0], &sizes[1]);
        require!(
            batch.equals(key_batch) && sizes_agree(&sizes[1], &sizes[2]),
            "the batches and lengths {sizes:?} of queries, keys and values do not agree"
        );
        let mut options = options.clone();
        options.max_length = queries.fixed().zip(keys.fixed()).map(|(a, b)| a.max(b));
        options.key_sequences = None;
        (options.fits_masks, options.is_aligned) =
            (true, keys == queries && queries.fixed().is_some());
        for mask in options.mask.into_iter().chain(options.erased) {
            let mut own = self.sizes(mask)?.into_iter().rev().zip([keys, queries]);
            options.fits_masks &= own.all(|(size, length)| size == 1 || length.is_at_most(size));
        }
        if keys != queries {
            options.key_sequences = Some(self.equal_sequences(batch, keys)?);
            options.max_queries = queries.fixed();
        }
        let [offsets, lengths] = self.equal_sequences(batch, queries)?;
        let [q, k, v] = operands;
        let y = self.attention_with(q, k, v, offsets, lengths, &options)?;
        let y = self.reshape_to(y, [&sizes[0], &self.sizes(y)?[1..]].concat())?;
        self.permute(y, [0, 2, 1, 3])
    }
}
