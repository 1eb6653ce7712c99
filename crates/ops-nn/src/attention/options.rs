//! The options of attention.

use kernels::internal::ScoreRules;
use tilegraph::{DType, Tensor};

/// The options of [`attention_with`](crate::attention_with), which its gradient must be given too.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    pub(super) scale: Option<f64>,
    pub(super) causal: bool,
    pub(super) causal_from_end: bool,
    pub(super) window: Option<usize>,
    pub(super) mask: Option<Tensor>,
    pub(super) erased: Option<Tensor>,
    /// Of the mask, and of the erased scores.
    pub(super) mask_strides: [Option<Tensor>; 2],
    pub(super) mask_starts: Option<Tensor>,
    pub(super) rules: ScoreRules,
    pub(super) max_length: Option<usize>,
    pub(super) is_aligned: bool,
    pub(super) partials_type: Option<DType>,
    pub(super) memory_proportion: Option<f64>,
    pub(super) max_queries: Option<usize>,
    pub(super) key_sequences: Option<[Tensor; 2]>,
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

    /// Whether [causal](Self::causal) queries stand at the end of their sequence's
    /// [keys](Self::key_sequences), as when those are a cache followed by the new tokens. Query `i`
    /// of `Q` then sees the keys up to `i + K - Q` of `K`.
    pub fn causal_from_end(self, causal_from_end: bool) -> Self {
        Self { causal_from_end, ..self }
    }

    /// Lets a query see only the last `keys` keys, up to and including its own. It needs
    /// [`causal`](Self::causal), and at least one key. Keys outside the window cost no time.
    pub fn window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
    }

    /// Floats to add to the scaled scores, which broadcast to `[sequences, heads, queries, keys]`.
    ///
    /// The last two dimensions count from the start of each sequence, and unless they have size 1,
    /// a longer sequence fails the run. The mask gets no gradient. On a tile machine each vertex
    /// takes all of its head's mask, so leave dimensions that do not vary at size 1.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Floats that are shaped like a [mask](Self::mask). Where one is not zero, the score is set to
    /// zero before the mask is added, and passes no gradient on.
    #[doc(hidden)]
    pub fn erase(self, erased: &Tensor) -> Self {
        Self { erased: Some(erased.clone()), ..self }
    }

    /// Strides for a [mask](Self::mask) and for [erased](Self::erase) scores whose shape is known
    /// only at run time. Each is `i64` of shape `[4]`, and is read in each run.
    ///
    /// A tensor with strides is a contiguous vector, which may have an extent. Its element for
    /// `(sequence, head, query, key)` is at the dot product with the strides, so 0 broadcasts. It
    /// sets no limit on lengths, but a sequence that reaches outside the live vector fails the run.
    #[doc(hidden)]
    pub fn mask_strides(self, mask: Option<&Tensor>, erased: Option<&Tensor>) -> Self {
        Self { mask_strides: [mask.cloned(), erased.cloned()], ..self }
    }

    /// Where each sequence's queries and keys begin in the masks, along the dimensions that are not
    /// broadcast. It is `i64` of shape `[sequences]`, and may have an extent. A start that is
    /// negative or dead, or that takes a sequence outside a mask, fails the run.
    #[doc(hidden)]
    pub fn mask_starts(self, starts: &Tensor) -> Self {
        Self { mask_starts: Some(starts.clone()), ..self }
    }

    /// What to do with extreme scores, for attention that stands for a model's own operators.
    #[doc(hidden)]
    pub fn rules(self, rules: ScoreRules) -> Self {
        Self { rules, ..self }
    }

    /// A promise that no sequence is longer; one that is fails the run. On a tile machine it bounds
    /// the keys that each tile must be sent.
    pub fn max_length(self, tokens: usize) -> Self {
        Self { max_length: Some(tokens), ..self }
    }

    /// A promise that each sequence starts at a multiple of [`max_length`](Self::max_length), as in a padded
    /// batch. A tile is then sent the keys of one sequence alone, and one that starts elsewhere fails the run.
    /// It does nothing on the host, or with [`key_sequences`](Self::key_sequences).
    pub fn aligned(self, is_aligned: bool) -> Self {
        Self { is_aligned, ..self }
    }

    /// The type of the partial sums that a tile's matrix unit is costed with, in place of `f32`.
    pub fn partials_type(self, dtype: DType) -> Self {
        Self { partials_type: Some(dtype), ..self }
    }

    /// The share of a tile that the tokens sent to it at once may take. It is never more than a quarter.
    pub fn memory_proportion(self, proportion: f64) -> Self {
        Self { memory_proportion: Some(proportion), ..self }
    }

    /// A promise that no sequence has more queries; one that does fails the run.
    ///
    /// With [`key_sequences`](Self::key_sequences) and at most 4 queries in a sequence, as in
    /// decoding from a cache, the forward pass shares out the keys instead of the queries, and
    /// reads each key and value once for all the heads that use it.
    pub fn max_queries(self, queries: usize) -> Self {
        Self { max_queries: Some(queries), ..self }
    }

    /// Where each sequence's keys and values lie, for cross-attention. By default they have the
    /// tokens, offsets and lengths of the queries.
    pub fn key_sequences(self, offsets: &Tensor, lengths: &Tensor) -> Self {
        Self { key_sequences: Some([offsets.clone(), lengths.clone()]), ..self }
    }
}
