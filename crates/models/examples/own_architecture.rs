//! Adds an architecture from outside the crate: IBM's Granite, which is a Llama with four more factors.
//!
//! `cargo run --release --example own_architecture -- FOLDER "Once upon a time"`

use models::ir::{Activation, AttentionOptions, DType, Value};
use models::{
    Architecture, Config, Error, Generator, GeneratorOptions, Head, LoadOptions, Model, Network,
    Outline, Result, Rotary, Sampling,
};

struct Granite {
    outline: Outline,
    layers: usize,
    /// Of the queries, and of the keys and values.
    heads: [usize; 2],
    inner: usize,
    epsilon: f64,
    rotary: Rotary,
    is_tied: bool,
    embedding_factor: f64,
    attention_factor: f64,
    residual_factor: f64,
    logits_divisor: f64,
}

impl Granite {
    fn new(config: &Config) -> Result<Self> {
        // What would change the result, and is not implemented here, must be refused.
        config.only("hidden_act", r#""silu""#)?;
        config.only("attention_bias", "false")?;
        config.only("mlp_bias", "false")?;
        let (width, heads) = (config.size("hidden_size")?, config.size("num_attention_heads")?);
        let (words, context) =
            (config.size("vocab_size")?, config.size("max_position_embeddings")?);
        Ok(Self {
            outline: Outline::decoder("model", width, words, context),
            layers: config.layers("num_hidden_layers")?,
            heads: [heads, config.size_or("num_key_value_heads", heads)?],
            inner: config.size("intermediate_size")?,
            epsilon: config.number_or("rms_norm_eps", 1e-6)?,
            rotary: Rotary::new(config, width / heads)?,
            is_tied: config.flag_or("tie_word_embeddings", false)?,
            embedding_factor: config.number_or("embedding_multiplier", 1.0)?,
            attention_factor: config.number_or("attention_multiplier", 1.0)?,
            residual_factor: config.number_or("residual_multiplier", 1.0)?,
            logits_divisor: config.number_or("logits_scaling", 1.0)?,
        })
    }
}

/// A [`Network`] has every method of `ir`'s builder too.
fn times(net: &mut Network<'_>, x: Value, factor: f64) -> Result<Value> {
    let factor = net.scalar(DType::F32, factor)?;
    Ok(net.mul(x, factor)?)
}

impl Architecture for Granite {
    fn outline(&self) -> Outline {
        self.outline
    }

    fn states(&self, net: &mut Network<'_>) -> Result<Value> {
        let (width, rotation) = (self.outline.width, self.rotary.rotation(net)?);
        let words = net.embedding("embed_tokens", [self.outline.vocabulary, width], net.ids()?)?;
        let mut x = times(net, words, self.embedding_factor)?;
        for number in 0..self.layers {
            x = net.module(&format!("layers.{number}"), |net| {
                let normed = net.rms_norm("input_layernorm", x, self.epsilon)?;
                let [q, k, v] = [("q", 0), ("k", 1), ("v", 1)].map(|(name, side)| {
                    let features = width / self.heads[0] * self.heads[side];
                    let y =
                        net.linear(&format!("self_attn.{name}_proj"), normed, features, false)?;
                    net.split_heads(y, self.heads[side])
                });
                let operands = [rotation.apply(net, q?)?, rotation.apply(net, k?)?, v?];
                let options = AttentionOptions::new().causal(true).scale(self.attention_factor);
                let y = net.attention(operands, options, None)?;
                let y = net.linear("self_attn.o_proj", y, width, false)?;
                let y = times(net, y, self.residual_factor)?;
                let x = net.add(x, y)?;

                let normed = net.rms_norm("post_attention_layernorm", x, self.epsilon)?;
                let gate = net.linear("mlp.gate_proj", normed, self.inner, false)?;
                let up = net.linear("mlp.up_proj", normed, self.inner, false)?;
                let y =
                    net.activation(Activation::Swish, gate).and_then(|gate| net.mul(gate, up))?;
                let y = net.linear("mlp.down_proj", y, width, false)?;
                let y = times(net, y, self.residual_factor)?;
                Ok(net.add(x, y)?)
            })?;
        }
        net.rms_norm("norm", x, self.epsilon)
    }

    fn head(&self, net: &mut Network<'_>, head: Head, x: Value) -> Result<Value> {
        if head != Head::Language {
            return Err(Error::invalid("this definition of Granite only generates"));
        }
        let scores = net.vocabulary_scores(
            ["lm_head", "embed_tokens"],
            self.is_tied,
            x,
            self.outline.vocabulary,
        )?;
        times(net, scores, self.logits_divisor.recip())
    }
}

/// The options with which a Granite model loads.
pub(crate) fn options() -> LoadOptions {
    LoadOptions::new().architecture("granite", Granite::new)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, name, prompt] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a Granite model's folder or name, and a prompt".into());
    };
    let model = Model::load_with(name, &options())?;
    let (prompt, sampling) = (model.tokenizer()?.encode(prompt)?, Sampling::new().max_tokens(64));
    let mut generator = Generator::new(&model, &GeneratorOptions::new())?;
    println!("{}", generator.generate(&prompt, &sampling, |_| {})?.text);
    Ok(())
}
