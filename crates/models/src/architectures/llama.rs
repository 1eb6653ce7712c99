//! Llama, with SmolLM2 and Mistral. Qwen is built on it too.

use ir::{Activation, AttentionOptions, Value};

use crate::{Architecture, Config, Head, Network, Outline, Result, Rotary, Rotation};

pub(super) struct Llama {
    outline: Outline,
    /// For each layer, how many keys a query sees if not all.
    pub(super) windows: Vec<Option<usize>>,
    heads: usize,
    key_heads: usize,
    head_size: usize,
    inner: usize,
    activation: Activation,
    epsilon: f64,
    rotary: Rotary,
    pub(super) biases: Biases,
    /// Whether each head's queries and keys have an RMS norm.
    pub(super) norms_heads: bool,
    is_tied: bool,
}

#[derive(Default)]
pub(super) struct Biases {
    pub(super) projections: bool,
    pub(super) output: bool,
    pub(super) feed_forward: bool,
}

pub(super) fn llama(config: &Config) -> Result<Llama> {
    config.only("rope_interleaved", "false")?;
    let (attention, feed_forward) =
        (config.flag_or("attention_bias", false)?, config.flag_or("mlp_bias", false)?);
    let biases = Biases { projections: attention, output: attention, feed_forward };
    Ok(Llama { biases, ..Llama::new(config, None)? })
}

pub(super) fn mistral(config: &Config) -> Result<Llama> {
    config.only("layer_types", "null")?;
    // Here `null` means no window, and silence the usual one.
    let is_off = config.values().get("sliding_window").is_some_and(|it| it.is_null());
    let (mut model, window) = (Llama::new(config, None)?, config.size_or("sliding_window", 4096)?);
    model.windows.fill((!is_off).then_some(window));
    Ok(model)
}

impl Llama {
    /// With no biases and no windows. Unless the settings give a head's size, it is `head_size`, or else
    /// the heads share out the width.
    pub(super) fn new(config: &Config, head_size: Option<usize>) -> Result<Self> {
        let (width, heads) = (config.size("hidden_size")?, config.size("num_attention_heads")?);
        let head_size = config.size_or("head_dim", head_size.unwrap_or(width / heads))?;
        Ok(Self {
            outline: Outline::decoder(
                "model",
                width,
                config.size("vocab_size")?,
                config.size("max_position_embeddings")?,
            ),
            windows: vec![None; config.layers("num_hidden_layers")?],
            heads,
            key_heads: config.size_or("num_key_value_heads", heads)?,
            head_size,
            inner: config.size("intermediate_size")?,
            activation: config.activation_or("hidden_act", Activation::Swish)?,
            epsilon: config.number_or("rms_norm_eps", 1e-6)?,
            rotary: Rotary::new(config, head_size)?,
            biases: Biases::default(),
            norms_heads: false,
            is_tied: config.flag_or("tie_word_embeddings", false)?,
        })
    }

    fn attend(
        &self,
        net: &mut Network<'_>,
        x: Value,
        rotation: Rotation,
        window: Option<usize>,
    ) -> Result<Value> {
        let [q, k, v] = [("q", self.heads), ("k", self.key_heads), ("v", self.key_heads)].map(
            |(name, heads)| {
                let y = net.linear(
                    &format!("{name}_proj"),
                    x,
                    heads * self.head_size,
                    self.biases.projections,
                )?;
                let mut y = net.split_heads(y, heads)?;
                if self.norms_heads && name != "v" {
                    y = net.rms_norm(&format!("{name}_norm"), y, self.epsilon)?;
                }
                if name == "v" { Ok(y) } else { rotation.apply(net, y) }
            },
        );
        let options =
            window.into_iter().fold(AttentionOptions::new().causal(true), AttentionOptions::window);
        let attended = net.attention([q?, k?, v?], options, None)?;
        net.linear("o_proj", attended, self.outline.width, self.biases.output)
    }

    fn feed_forward(&self, net: &mut Network<'_>, x: Value) -> Result<Value> {
        let has_bias = self.biases.feed_forward;
        let (gate, up) = (
            net.linear("gate_proj", x, self.inner, has_bias)?,
            net.linear("up_proj", x, self.inner, has_bias)?,
        );
        let inner = net.activation(self.activation, gate).and_then(|gate| net.mul(gate, up))?;
        net.linear("down_proj", inner, self.outline.width, has_bias)
    }
}

impl Architecture for Llama {
    fn outline(&self) -> Outline {
        self.outline
    }

    fn states(&self, net: &mut Network<'_>) -> Result<Value> {
        let mut x = net.embedding(
            "embed_tokens",
            [self.outline.vocabulary, self.outline.width],
            net.ids()?,
        )?;
        let rotation = self.rotary.rotation(net)?;
        for (number, &window) in self.windows.iter().enumerate() {
            x = net.module(&format!("layers.{number}"), |net| {
                let normed = net.rms_norm("input_layernorm", x, self.epsilon)?;
                let attended =
                    net.module("self_attn", |net| self.attend(net, normed, rotation, window))?;
                let x = net.add(x, attended)?;
                let normed = net.rms_norm("post_attention_layernorm", x, self.epsilon)?;
                let outer = net.module("mlp", |net| self.feed_forward(net, normed))?;
                Ok(net.add(x, outer)?)
            })?;
        }
        net.rms_norm("norm", x, self.epsilon)
    }

    fn head(&self, net: &mut Network<'_>, head: Head, x: Value) -> Result<Value> {
        match head {
            Head::Language => net.vocabulary_scores(
                ["lm_head", "embed_tokens"],
                self.is_tied,
                x,
                self.outline.vocabulary,
            ),
            Head::Sequence(classes) => net.linear("score", x, classes, false),
            Head::Token(classes) => net.linear("score", x, classes, true),
        }
    }
}
