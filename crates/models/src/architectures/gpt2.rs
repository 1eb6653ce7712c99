//! GPT-2.

use ir::{Activation, AttentionOptions, Value};

use crate::{Architecture, Config, Head, Network, Outline, Result};

pub(super) struct Gpt2 {
    outline: Outline,
    layers: usize,
    heads: usize,
    inner: usize,
    activation: Activation,
    epsilon: f64,
    /// Whether scores are divided by the root of a head's size, and by the number of the layer.
    scales: [bool; 2],
    is_tied: bool,
    /// Of the embeddings, and of each term that is added to them.
    dropouts: [f64; 2],
}

impl Gpt2 {
    pub(super) fn new(config: &Config) -> Result<Self> {
        let (width, context) = (config.size("n_embd")?, config.size_or("n_positions", 1024)?);
        Ok(Self {
            outline: Outline::decoder("transformer", width, config.size("vocab_size")?, context),
            layers: config.layers("n_layer")?,
            heads: config.size("n_head")?,
            inner: config.size_or("n_inner", 4 * width)?,
            activation: config.activation_or("activation_function", Activation::GeluTanh)?,
            epsilon: config.number_or("layer_norm_epsilon", 1e-5)?,
            scales: [
                config.flag_or("scale_attn_weights", true)?,
                config.flag_or("scale_attn_by_inverse_layer_idx", false)?,
            ],
            is_tied: config.flag_or("tie_word_embeddings", true)?,
            dropouts: [config.number_or("embd_pdrop", 0.1)?, config.number_or("resid_pdrop", 0.1)?],
        })
    }

    fn layer(&self, net: &mut Network<'_>, number: usize, x: Value) -> Result<Value> {
        let width = self.outline.width;
        let normed = net.layer_norm("ln_1", x, self.epsilon)?;
        let joint = net.plain_linear("attn.c_attn", normed, 3 * width)?;
        let [q, k, v] = [0, 1, 2].map(|part| {
            let part = net.slice(joint, 1, part * width..(part + 1) * width)?;
            net.split_heads(part, self.heads)
        });
        let divisors = [((width / self.heads) as f64).sqrt(), number as f64 + 1.0];
        let divisor: f64 =
            divisors.into_iter().zip(self.scales).filter(|it| it.1).map(|it| it.0).product();
        let attended = net.attention(
            [q?, k?, v?],
            AttentionOptions::new().causal(true).scale(divisor.recip()),
            None,
        )?;
        let attended = net.plain_linear("attn.c_proj", attended, width)?;
        let attended = net.dropout(attended, self.dropouts[1])?;
        let x = net.add(x, attended)?;
        let normed = net.layer_norm("ln_2", x, self.epsilon)?;
        let inner = net.plain_linear("mlp.c_fc", normed, self.inner)?;
        let inner = net.activation(self.activation, inner)?;
        let outer = net.plain_linear("mlp.c_proj", inner, width)?;
        let outer = net.dropout(outer, self.dropouts[1])?;
        Ok(net.add(x, outer)?)
    }
}

impl Architecture for Gpt2 {
    fn outline(&self) -> Outline {
        self.outline
    }

    fn states(&self, net: &mut Network<'_>) -> Result<Value> {
        let Outline { width, vocabulary, context, .. } = self.outline;
        let words = net.embedding("wte", [vocabulary, width], net.ids()?)?;
        let places = net.embedding("wpe", [context, width], net.positions()?)?;
        let x = net.add(words, places)?;
        let mut x = net.dropout(x, self.dropouts[0])?;
        for number in 0..self.layers {
            x = net.module(&format!("h.{number}"), |net| self.layer(net, number, x))?;
        }
        net.layer_norm("ln_f", x, self.epsilon)
    }

    fn head(&self, net: &mut Network<'_>, head: Head, x: Value) -> Result<Value> {
        match head {
            Head::Language => {
                net.vocabulary_scores(["lm_head", "wte"], self.is_tied, x, self.outline.vocabulary)
            }
            Head::Sequence(classes) => net.linear("score", x, classes, false),
            Head::Token(classes) => net.linear("classifier", x, classes, true),
        }
    }
}
