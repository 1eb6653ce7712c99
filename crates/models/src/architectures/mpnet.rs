//! MPNet: RoBERTa with a bias on each score, by how far apart its two tokens are.

use ir::{Array, DType, Value};

use super::encoder::{BERT_NAMES, Encoder, LayerNames};
use super::roberta;
use crate::{Architecture, Config, Head, Network, Outline, Result};

const NAMES: LayerNames = LayerNames {
    projections: ["attention.attn.q", "attention.attn.k", "attention.attn.v"],
    rest: [
        "attention.attn.o",
        "attention.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ],
    ..BERT_NAMES
};
/// transformers fixes these, whatever the settings say.
const PADDING: usize = 1;
const BUCKETS: usize = 32;

pub(super) struct MpNet(Encoder);

impl MpNet {
    pub(super) fn new(config: &Config) -> Result<Self> {
        config.only("relative_attention_num_buckets", &BUCKETS.to_string())?;
        Encoder::new(config).map(Self)
    }

    /// `[1, heads, queries, keys]`.
    fn bias(&self, net: &mut Network<'_>) -> Result<Value> {
        let (longest, heads) = (net.longest()?, self.0.heads);
        let reach = longest.saturating_sub(1) as i64;
        let buckets = Vec::from_iter((-reach..=reach).map(bucket));
        let buckets = net.constant(Array::from_vec(&[buckets.len()], buckets)?)?;
        let by_distance =
            net.embedding("encoder.relative_attention_bias", [BUCKETS, heads], buckets)?;
        let (keys, queries) =
            (net.iota(DType::I64, [longest])?, net.iota(DType::I64, [longest, 1])?);
        let reach = net.scalar(DType::I64, reach)?;
        let distances = net.add(keys, reach).and_then(|it| net.sub(it, queries))?;
        let bias = net.transpose(by_distance).and_then(|table| net.gather(table, distances, 1))?;
        Ok(net.reshape(bias, [1, heads, longest, longest])?)
    }
}

/// Each direction has sixteen. Distances up to 7 have their own, and then each doubling has two.
fn bucket(ahead: i64) -> i64 {
    let distance = ahead.abs();
    let within =
        if distance < 8 { distance } else { i64::from(2 + (distance * distance).ilog2()).min(15) };
    within + if ahead > 0 { 16 } else { 0 }
}

impl Architecture for MpNet {
    fn outline(&self) -> Outline {
        self.0.outline("mpnet", PADDING + 1)
    }

    fn states(&self, net: &mut Network<'_>) -> Result<Value> {
        let (positions, bias) = (net.positions_after(PADDING)?, self.bias(net)?);
        let x = self.0.embed(net, positions, 0)?;
        self.0.layers(net, &NAMES, x, Some(bias))
    }

    fn head(&self, net: &mut Network<'_>, head: Head, x: Value) -> Result<Value> {
        roberta::head(&self.0, net, head, x)
    }
}
