//! The tokens that a network is given, and how they make sequences.

use ir::{BinaryOp, DType, Size, Value};

use super::{Cache, Network};
use crate::{Error, Result};

/// Vectors of `i64`, with an element for each token.
#[derive(Clone)]
pub(crate) struct Tokens {
    pub(crate) ids: Value,
    pub(crate) positions: Value,
    pub(crate) types: Option<Value>,
    pub(crate) sequences: Sequences,
    /// No sequence is longer.
    pub(crate) longest: Size,
}

#[derive(Clone)]
pub(crate) enum Sequences {
    /// `[batch, length]` in row-major order, and what to add to the score of each key: `[batch, 1, 1, length]`.
    Padded { sizes: [Size; 2], mask: Option<Value> },
    /// Each has an offset and a length. With a cache, those are of its new tokens.
    Packed { offsets: Value, lengths: Value, cache: Option<Cache> },
}

impl Network<'_> {
    /// Each token's number in the vocabulary, as `i64`.
    pub fn ids(&self) -> Result<Value> {
        Ok(self.tokens()?.ids)
    }

    /// Each token's place in its sequence, from 0.
    pub fn positions(&self) -> Result<Value> {
        Ok(self.tokens()?.positions)
    }

    /// For each token, 1 if it is of the second text of a pair and otherwise 0.
    pub fn types(&mut self) -> Result<Value> {
        let Tokens { ids, types, .. } = *self.tokens()?;
        let zero = self.scalar(DType::I64, 0)?;
        Ok(types.map_or_else(|| self.mul(ids, zero), Ok)?)
    }

    /// RoBERTa's positions: they count on from the number of the `padding` token, and pass over that token.
    pub fn positions_after(&mut self, padding: usize) -> Result<Value> {
        let Tokens { ids, positions, .. } = *self.tokens()?;
        let (padding, tokens) =
            (self.scalar(DType::I64, padding as i64)?, self.info(ids)?.size(0)?);
        let counted = self
            .binary(BinaryOp::NotEqual, ids, padding)
            .and_then(|it| self.cast(it, DType::I64))?;
        let so_far = self.cumsum(counted, 0)?;
        let starts = self.range(tokens).and_then(|places| self.sub(places, positions))?;
        let earlier =
            self.sub(so_far, counted).and_then(|before| self.gather(before, starts, 0))?;
        let own = self.sub(so_far, earlier).and_then(|own| self.mul(own, counted))?;
        Ok(self.add(own, padding)?)
    }

    /// A length that no sequence passes, for a bias on the scores of [attention](Self::attention).
    pub fn longest(&self) -> Result<usize> {
        Ok(self.tokens()?.longest.pin())
    }

    pub(super) fn tokens(&self) -> Result<&Tokens> {
        self.shared
            .tokens
            .as_ref()
            .ok_or_else(|| Error::invalid("a head is given rows, and no tokens"))
    }
}
