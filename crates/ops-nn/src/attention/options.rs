//! The options of attention.

use kernels::internal::ScoreRules;
use tilegraph::Tensor;

/// The options of [`attention_with`](crate::attention_with), which its gradient must be given too.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    pub(super) scale: Option<f64>,
    pub(super) causal: bool,
    pub(super) mask: Option<Tensor>,
    pub(super) erased: Option<Tensor>,
    pub(super) rules: ScoreRules,
    pub(super) max_length: Option<usize>,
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

    /// Where each sequence's keys and values lie, for cross-attention. By default they have the
    /// tokens, offsets and lengths of the queries.
    pub fn key_sequences(self, offsets: &Tensor, lengths: &Tensor) -> Self {
        Self { key_sequences: Some([offsets.clone(), lengths.clone()]), ..self }
    }
}
