//! Choices about how a decoder is compiled.

use ir::{DType, SessionOptions};

use crate::Model;

/// Options for a [`Generator`](crate::Generator).
#[derive(Clone, Debug)]
#[must_use]
pub struct GeneratorOptions {
    pub(super) session: SessionOptions,
    pub(super) max_sequences: usize,
    pub(super) context: Option<usize>,
    pub(super) chunk: usize,
    cache_type: Option<DType>,
}

impl GeneratorOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self {
            session: SessionOptions::new(),
            max_sequences: 12,
            context: None,
            chunk: 192,
            cache_type: None,
        }
    }

    /// The threads, any quantising, and all else about its programs.
    pub fn session_options(self, session: SessionOptions) -> Self {
        Self { session, ..self }
    }

    /// How many sequences may share a step, 12 by default and at most 1,024. Others wait for their turn.
    pub fn max_sequences(self, max_sequences: usize) -> Self {
        Self { max_sequences, ..self }
    }

    /// The most tokens in a sequence, if that is to be fewer than the model allows. On the host the cache
    /// takes only the memory that its tokens need. On a tile machine it has room for all.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// How many tokens of prompts are read at once, 192 by default and from 8 to 16,384.
    pub fn chunk(self, tokens: usize) -> Self {
        Self { chunk: tokens, ..self }
    }

    /// The type of the cached keys and values. It is `f16` if the weights are quantised or the session's options
    /// ask for fewer bits, and otherwise `f32`.
    pub fn cache_type(self, dtype: DType) -> Self {
        Self { cache_type: Some(dtype), ..self }
    }

    /// The type that the cache of `model` will have.
    #[doc(hidden)] // For the command line.
    pub fn cache_type_of(&self, model: &Model) -> DType {
        let is_rounded = model.is_quantised() || self.session.asks_for_fewer_bits();
        self.cache_type.unwrap_or(if is_rounded { DType::F16 } else { DType::F32 })
    }
}

impl Default for GeneratorOptions {
    fn default() -> Self {
        Self::new()
    }
}
