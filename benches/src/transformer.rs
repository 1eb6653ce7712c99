//! A BERT-style encoder of any size, made with the [`Builder`].

use ir::{Activation, Array, Builder, DType, Data, Graph, Result, Value};

use crate::data;

/// The sizes of the model. Its graph takes `tokens`, which are `i64[batch, length]`, and an
/// additive `mask` of `f32[batch, length]`. It gives `logits` of `f32[batch, length, vocabulary]`.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Transformer {
    /// The number of encoder layers
    #[arg(long, default_value_t = 12)]
    pub layers: usize,
    /// The features of a token. The feed-forward layers have four times as many
    #[arg(long, default_value_t = 256)]
    pub features: usize,
    /// The number of attention heads, which must divide the features
    #[arg(long, default_value_t = 4)]
    pub heads: usize,
    /// The number of different tokens
    #[arg(long, default_value_t = 8192)]
    pub vocabulary: usize,
    /// The number of sequences
    #[arg(long, default_value_t = 2)]
    pub batch: usize,
    /// The tokens in a sequence
    #[arg(long, default_value_t = 128)]
    pub length: usize,
}

impl Transformer {
    /// A model whose tensors are as small as can be, for when only its structure matters.
    pub fn tiny(layers: usize) -> Self {
        Self { layers, features: 16, heads: 2, vocabulary: 32, batch: 2, length: 4 }
    }

    /// The graph. Its weights are made only when it runs.
    pub fn graph(&self) -> Result<Graph> {
        let mut model = Model { sizes: *self, b: Builder::new(), weights: 0 };
        let tokens = model.b.input("tokens", DType::I64, [self.batch, self.length])?;
        let mask = model.b.input("mask", DType::F32, [self.batch, self.length])?;
        let mask = model.b.reshape(mask, [self.batch, 1, 1, self.length])?;
        let mut x = model.embed(tokens)?;
        for layer in 0..self.layers {
            x = model.attend(x, mask, &format!("layer{layer}/attention"))?;
            x = model.feed_forward(x, &format!("layer{layer}/feed_forward"))?;
        }
        let logits = model.linear(x, self.vocabulary, "head")?;
        model.b.output("logits", logits)?;
        model.b.finish()
    }
}

struct Model {
    sizes: Transformer,
    b: Builder,
    weights: u32,
}

impl Model {
    fn embed(&mut self, tokens: Value) -> Result<Value> {
        let Transformer { vocabulary, length, features, .. } = self.sizes;
        let words = self.weight("words", &[vocabulary, features], 0.0)?;
        let positions = self.weight("positions", &[length, features], 0.0)?;
        let words = self.b.gather(words, tokens, 0)?;
        self.add_and_norm(words, positions, "embedding")
    }

    fn attend(&mut self, x: Value, mask: Value, name: &str) -> Result<Value> {
        let Transformer { batch, length, features, heads, .. } = self.sizes;
        let size = features / heads.max(1);
        let mut project = |part: &str, order: [usize; 4]| {
            let projected = self.linear(x, features, &format!("{name}/{part}"))?;
            let split = self.b.reshape(projected, [batch, length, heads, size])?;
            self.b.permute(split, order)
        };
        let (queries, keys) = (project("query", [0, 2, 1, 3])?, project("key", [0, 2, 3, 1])?);
        let values = project("value", [0, 2, 1, 3])?;
        let mixed = self.b.scope(name, |b| {
            let scores = b.matmul(queries, keys)?;
            let scores = b.scale(scores, (size as f64).sqrt().recip())?;
            let scores = b.add(scores, mask)?;
            let shares = b.softmax(scores, 3)?;
            let mixed = b.matmul(shares, values)?;
            let mixed = b.permute(mixed, [0, 2, 1, 3])?;
            b.reshape(mixed, [batch, length, features])
        })?;
        let output = self.linear(mixed, features, &format!("{name}/output"))?;
        self.add_and_norm(output, x, name)
    }

    fn feed_forward(&mut self, x: Value, name: &str) -> Result<Value> {
        let wide = self.linear(x, self.sizes.features.saturating_mul(4), &format!("{name}/in"))?;
        let wide = self.b.scope(name, |b| b.activation(Activation::GeluErf, wide))?;
        let output = self.linear(wide, self.sizes.features, &format!("{name}/out"))?;
        self.add_and_norm(output, x, name)
    }

    fn linear(&mut self, x: Value, outputs: usize, name: &str) -> Result<Value> {
        let inputs = self.b.info(x)?.dim(2)?;
        let matrix = self.weight(&format!("{name}/matrix"), &[inputs, outputs], 0.0)?;
        let bias = self.weight(&format!("{name}/bias"), &[outputs], 0.0)?;
        self.b.scope(name, |b| {
            let product = b.matmul(x, matrix)?;
            b.add(product, bias)
        })
    }

    fn add_and_norm(&mut self, x: Value, y: Value, name: &str) -> Result<Value> {
        let scale = self.weight(&format!("{name}/norm/scale"), &[self.sizes.features], 1.0)?;
        let bias = self.weight(&format!("{name}/norm/bias"), &[self.sizes.features], 0.0)?;
        self.b.scope(name, |b| {
            let sum = b.add(x, y)?;
            b.layer_norm(sum, scale, bias, 1e-12)
        })
    }

    fn weight(&mut self, name: &str, shape: &[usize], mean: f64) -> Result<Value> {
        self.weights += 1;
        let (stream, sizes, len) = (self.weights, shape.to_vec(), shape.iter().product());
        let load = move || {
            let values = data::uniform_in(stream, len, mean - 0.05, mean + 0.05);
            Ok(Array::from_vec(&sizes, values.to_vec())?)
        };
        self.b.weight(name, Data::deferred(DType::F32, shape, load))
    }
}
