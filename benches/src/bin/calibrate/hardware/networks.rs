//! BERT and ResNet-50, with weights that are never loaded.

use ir::{
    Activation, AttentionOptions, Builder, DType, Data, Graph, Pooling, Result, Value, Window,
};

const VOCABULARY: usize = 30522;
const HEAD_SIZE: usize = 64;
const DROPOUT: f64 = 0.1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Head {
    /// Predicts 15% of the tokens through the table of embeddings, on that table's chip.
    MaskedTokens,
    /// Scores each token as the start and the end of an answer.
    Answer,
}

pub(super) struct Bert {
    pub(super) layers: usize,
    pub(super) width: usize,
    pub(super) batch: usize,
    pub(super) length: usize,
    pub(super) head: Head,
    /// The chip of each layer, or none if the compiler is to choose.
    pub(super) chips: Vec<usize>,
}

fn weight(b: &mut Builder, shape: &[usize]) -> Result<Value> {
    let number = b.graph().weights().count();
    b.weight(
        &format!("weight {number}"),
        Data::uniform(DType::F32, shape, -0.1..0.1, number as u64)?,
    )
}

fn linear(b: &mut Builder, name: &str, x: Value, outputs: usize) -> Result<Value> {
    b.scope(name, |b| {
        let inputs = b.info(x)?.dim(b.info(x)?.rank() - 1)?;
        let (matrix, bias) = (weight(b, &[inputs, outputs])?, weight(b, &[outputs])?);
        b.matmul(x, matrix).and_then(|y| b.add(y, bias))
    })
}

impl Bert {
    pub(super) fn graph(&self, is_training: bool) -> Result<Graph> {
        let (mut b, &Self { batch, length, width, .. }) = (Builder::new(), self);
        let dropout = if is_training { DROPOUT } else { 0.0 };
        let [ids, types] = ["ids", "types"].map(|name| b.input(name, DType::I32, [batch, length]));
        let (mask, table) = (
            b.input("mask", DType::F32, [batch, 1, 1, length])?,
            weight(&mut b, &[VOCABULARY, width])?,
        );
        let mut x = self.placed(&mut b, "embeddings", self.chips.first().map(|_| 0), |b| {
            let (kinds, places) = (weight(b, &[2, width])?, weight(b, &[length, width])?);
            let (words, kinds) = (b.gather(table, ids?, 0)?, b.gather(kinds, types?, 0)?);
            let sum = b.add(words, kinds).and_then(|sum| b.add(sum, places))?;
            self.norm(b, sum).and_then(|x| b.dropout(x, dropout))
        })?;
        for layer in 0..self.layers {
            x = self.placed(
                &mut b,
                &format!("layer.{layer}"),
                self.chips.get(layer).copied(),
                |b| self.layer(b, x, mask, dropout),
            )?;
        }
        let chip = if self.head == Head::MaskedTokens {
            self.chips.first().map(|_| 0)
        } else {
            self.chips.last().copied()
        };
        let logits = self.placed(&mut b, "head", chip, |b| {
            if self.head == Head::Answer {
                return linear(b, "scores", x, 2).and_then(|it| b.transpose(it));
            }
            let masked = b.slice(x, 1, 0..(length * 3).div_ceil(20))?;
            let x = linear(b, "transform", masked, width)
                .and_then(|it| b.activation(Activation::GeluErf, it))?;
            let (x, matrix) = (self.norm(b, x)?, b.transpose(table)?);
            b.matmul(x, matrix)
        })?;
        b.output("logits", logits)?;
        b.finish()
    }

    fn placed(
        &self,
        b: &mut Builder,
        name: &str,
        chip: Option<usize>,
        build: impl FnOnce(&mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        b.scope(name, |b| match chip {
            Some(chip) => b.on_chip(chip, build),
            None => build(b),
        })
    }

    fn layer(&self, b: &mut Builder, x: Value, mask: Value, dropout: f64) -> Result<Value> {
        let (&Self { batch, length, width, .. }, options) =
            (self, AttentionOptions::new().mask(mask));
        let [q, k, v] = ["query", "key", "value"].map(|name| {
            let heads = linear(b, name, x, width)
                .and_then(|it| b.reshape(it, [batch, length, width / HEAD_SIZE, HEAD_SIZE]))?;
            b.permute(heads, [0, 2, 1, 3])
        });
        let attended = b.scope("attention", |b| b.padded_attention([q?, k?, v?], &options))?;
        let attended = b
            .permute(attended, [0, 2, 1, 3])
            .and_then(|it| b.reshape(it, [batch, length, width]))?;
        let add = |b: &mut Builder, name, inner, x| {
            let y = linear(b, name, inner, width)?;
            let sum = b.dropout(y, dropout).and_then(|y| b.add(y, x))?;
            self.norm(b, sum)
        };
        let x = add(b, "output", attended, x)?;
        let inner =
            linear(b, "up", x, 4 * width).and_then(|it| b.activation(Activation::GeluErf, it))?;
        add(b, "down", inner, x)
    }

    fn norm(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (scale, bias) = (weight(b, &[self.width])?, weight(b, &[self.width])?);
        b.scope("norm", |b| b.layer_norm(x, scale, bias, 1e-12))
    }
}

/// Version 1.5. For inference its batch norms are folded into biases.
pub(super) fn resnet_50(batch: usize, size: usize, is_training: bool) -> Result<Graph> {
    let window = |size: usize, stride| {
        Window::new([size; 2])
            .strides([stride; 2])
            .padding([size as i64 / 2; 2], [size as i64 / 2; 2])
    };
    let conv = |b: &mut Builder, x, outputs, size, stride| {
        let (inputs, bias) = (b.info(x)?.dim(1)?, weight(b, &[outputs])?);
        let weights = weight(b, &[outputs, inputs, size, size])?;
        let y =
            b.convolution(x, weights, (!is_training).then_some(bias), &window(size, stride), 1)?;
        if is_training { batch_norm(b, y, bias) } else { Ok(y) }
    };
    let mut b = Builder::new();
    let image = b.input("image", DType::F32, [batch, 3, size, size])?;
    let mut x = b.scope("stem", |b| {
        let x = conv(b, image, 64, 7, 2).and_then(|x| b.relu(x))?;
        b.pool(Pooling::Max, x, &window(3, 2))
    })?;
    for (stage, blocks) in [3, 4, 6, 3].into_iter().enumerate() {
        for block in 0..blocks {
            let (width, stride) = (64 << stage, if block == 0 && stage > 0 { 2 } else { 1 });
            x = b.scope(&format!("layer{}.{block}", stage + 1), |b| {
                let y = conv(b, x, width, 1, 1).and_then(|y| b.relu(y))?;
                let y = conv(b, y, width, 3, stride).and_then(|y| b.relu(y))?;
                let skip = if block == 0 { conv(b, x, 4 * width, 1, stride)? } else { x };
                conv(b, y, 4 * width, 1, 1).and_then(|y| b.add(y, skip)).and_then(|sum| b.relu(sum))
            })?;
        }
    }
    let logits = b.mean(x, [2, 3]).and_then(|pooled| linear(&mut b, "classifier", pooled, 1000))?;
    b.output("logits", logits)?;
    b.finish()
}

/// By the batch's own statistics, in the operators that ONNX's is read as.
fn batch_norm(b: &mut Builder, x: Value, bias: Value) -> Result<Value> {
    let channels = b.info(bias)?.len();
    let aligned = |b: &mut Builder, x| b.reshape(x, [channels, 1, 1]);
    let mean = b.mean(x, [0, 2, 3]).and_then(|it| aligned(b, it))?;
    let deviation = b.sub(x, mean)?;
    let variance = b.unary(ir::UnaryOp::Square, deviation).and_then(|it| b.mean(it, [0, 2, 3]))?;
    let (scale, epsilon) = (weight(b, &[channels])?, b.scalar(DType::F32, 1e-5)?);
    let spread = b.add(variance, epsilon).and_then(|it| b.unary(ir::UnaryOp::Sqrt, it))?;
    let (factor, bias) = (b.div(scale, spread).and_then(|it| aligned(b, it))?, aligned(b, bias)?);
    b.mul(deviation, factor).and_then(|y| b.add(y, bias))
}
