//! Attention within each sequence, however the sequences lie.

use ir::{AttentionOptions, DType, Size, Value};

use super::{Network, Sequences};
use crate::Result;

/// Where the keys and values of earlier tokens are kept. Each attention layer has a state for each.
#[derive(Clone, Copy)]
pub(crate) struct Cache {
    pub(crate) dtype: DType,
    /// The most rows that a state can have, and how many a run is lent.
    pub(crate) capacity: usize,
    pub(crate) lent: Value,
    /// The row of each new token.
    pub(crate) rows: Value,
    /// The offset and the length of each sequence's rows, with the new ones. Without them, all its tokens are new.
    pub(crate) spans: Option<[Value; 2]>,
    pub(crate) is_step: bool,
}

impl Network<'_> {
    /// Attention of `q` to `k` and `v`, which are each `[tokens, heads, size]`. It gives `[tokens, heads × size]`.
    ///
    /// The options may be causal, and have a window and a scale. A `bias` is added to the scores. It is
    /// `[1, heads, n, n]`, where `n` is the [longest](Self::longest) length. It gets no gradient.
    pub fn attention(
        &mut self,
        [q, k, v]: [Value; 3],
        mut options: AttentionOptions,
        bias: Option<Value>,
    ) -> Result<Value> {
        let (tokens, layer) = (self.tokens()?.clone(), self.shared.attentions);
        self.shared.attentions += 1;
        let bias = bias.map(|it| self.detach(it)).transpose()?;
        let rows = self.info(q)?.size(0)?;
        let width = self.info(q)?.dim(1)? * self.width(v)?;
        let y = match tokens.sequences {
            Sequences::Padded { sizes, mask } => {
                let mask = match mask.zip(bias) {
                    Some((mask, bias)) => Some(self.add(mask, bias)?),
                    None => mask.or(bias),
                };
                let [q, k, v] = [q, k, v].map(|x| self.by_head(x, &sizes));
                let y = self.padded_attention(
                    [q?, k?, v?],
                    &mask.into_iter().fold(options, AttentionOptions::mask),
                )?;
                self.permute(y, [0, 2, 1, 3])?
            }
            Sequences::Packed { offsets, lengths, cache } => {
                options = bias
                    .into_iter()
                    .fold(options, AttentionOptions::mask)
                    .max_length(tokens.longest.pin());
                let mut seen = [k, v];
                if let Some(cache) = cache {
                    let kept = [
                        self.keep(&format!("cache.{layer}.key"), k, &cache)?,
                        self.keep(&format!("cache.{layer}.value"), v, &cache)?,
                    ];
                    if let Some([offsets, lengths]) = cache.spans {
                        (seen, options) =
                            (kept, options.key_sequences(offsets, lengths).causal_from_end(true));
                    }
                    if cache.is_step {
                        options = options.max_queries(1);
                    }
                }
                self.attention_with(q, seen[0], seen[1], offsets, lengths, &options)?
            }
        };
        Ok(self.reshape_to(y, [rows, width.into()])?)
    }

    fn by_head(&mut self, x: Value, batch: &[Size; 2]) -> ir::Result<Value> {
        let sizes = [batch, &self.info(x)?.sizes()[1..]].concat();
        self.reshape_to(x, sizes).and_then(|x| self.permute(x, [0, 2, 1, 3]))
    }

    /// Writes the new rows of a state, and gives it whole.
    fn keep(&mut self, name: &str, new: Value, cache: &Cache) -> Result<Value> {
        let shape = [&[cache.capacity], &self.info(new)?.shape()[1..]].concat();
        let (state, new) = (self.state(name, cache.dtype, shape)?, self.cast(new, cache.dtype)?);
        Ok(self.write_rows(state, cache.lent, cache.rows, new)?)
    }
}
