//! What BERT and its descendants share: layers with a norm after each sum.

use ir::{Activation, AttentionOptions, Value};

use crate::{Config, Network, Outline, Result};

/// The modules of one layer, in the order in which it uses them.
pub(super) struct LayerNames {
    /// The layer's own, before its number.
    pub(super) layer: &'static str,
    pub(super) projections: [&'static str; 3],
    /// The attention's output and its norm; the two linear layers and theirs.
    pub(super) rest: [&'static str; 5],
}

pub(super) const BERT_NAMES: LayerNames = LayerNames {
    layer: "encoder.layer",
    projections: ["attention.self.query", "attention.self.key", "attention.self.value"],
    rest: [
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ],
};

pub(super) struct Encoder {
    pub(super) width: usize,
    pub(super) vocabulary: usize,
    pub(super) positions: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) inner: usize,
    pub(super) activation: Activation,
    pub(super) epsilon: f64,
    pub(super) is_tied: bool,
    /// Of the embeddings and the feed-forward layers; of the attention's output; and in a classifier.
    pub(super) dropouts: [f64; 3],
}

impl Encoder {
    /// From the settings as BERT names them.
    pub(super) fn new(config: &Config) -> Result<Self> {
        config.only("position_embedding_type", r#""absolute""#)?;
        config.only("is_decoder", "false")?;
        let dropout = config.number_or("hidden_dropout_prob", 0.1)?;
        Ok(Self {
            width: config.size("hidden_size")?,
            vocabulary: config.size("vocab_size")?,
            positions: config.size_or("max_position_embeddings", 512)?,
            layers: config.layers("num_hidden_layers")?,
            heads: config.size("num_attention_heads")?,
            inner: config.size_or("intermediate_size", 3072)?,
            activation: config.activation_or("hidden_act", Activation::GeluErf)?,
            epsilon: config.number_or("layer_norm_eps", 1e-12)?,
            is_tied: config.flag_or("tie_word_embeddings", true)?,
            dropouts: [dropout, dropout, config.number_or("classifier_dropout", dropout)?],
        })
    }

    /// For a model whose positions start at `first`.
    pub(super) fn outline(&self, prefix: &'static str, first: usize) -> Outline {
        Outline::encoder(prefix, self.width, self.vocabulary, self.positions.saturating_sub(first))
    }

    /// The sum of the embeddings of each word, of its type if there are any `types`, and of its position.
    pub(super) fn embed(
        &self,
        net: &mut Network<'_>,
        positions: Value,
        types: usize,
    ) -> Result<Value> {
        net.module("embeddings", |net| {
            let mut x =
                net.embedding("word_embeddings", [self.vocabulary, self.width], net.ids()?)?;
            let kinds = match types {
                0 => None,
                1 => Some(net.parameter("token_type_embeddings.weight", [1, self.width])?),
                _ => Some(net.types().and_then(|it| {
                    net.embedding("token_type_embeddings", [types, self.width], it)
                })?),
            };
            let places =
                net.embedding("position_embeddings", [self.positions, self.width], positions)?;
            for term in kinds.into_iter().chain([places]) {
                x = net.add(x, term)?;
            }
            let x = net.layer_norm("LayerNorm", x, self.epsilon)?;
            net.dropout(x, self.dropouts[0])
        })
    }

    pub(super) fn layers(
        &self,
        net: &mut Network<'_>,
        names: &LayerNames,
        x: Value,
        bias: Option<Value>,
    ) -> Result<Value> {
        let [output, first_norm, up, down, second_norm] = names.rest;
        (0..self.layers).try_fold(x, |x, layer| {
            net.module(&format!("{}.{layer}", names.layer), |net| {
                let [q, k, v] = names.projections.map(|name| {
                    net.linear(name, x, self.width, true)
                        .and_then(|it| net.split_heads(it, self.heads))
                });
                let attended = net.attention([q?, k?, v?], AttentionOptions::new(), bias)?;
                let attended = net.linear(output, attended, self.width, true)?;
                let attended = net.dropout(attended, self.dropouts[1])?;
                let sum = net.add(attended, x)?;
                let x = net.layer_norm(first_norm, sum, self.epsilon)?;
                let inner = net.linear(up, x, self.inner, true)?;
                let inner = net.activation(self.activation, inner)?;
                let outer = net.linear(down, inner, self.width, true)?;
                let outer = net.dropout(outer, self.dropouts[0])?;
                let sum = net.add(outer, x)?;
                net.layer_norm(second_norm, sum, self.epsilon)
            })
        })
    }

    /// A linear layer and an activation, and then the linear layer that gives the `classes`.
    pub(super) fn classify(
        &self,
        net: &mut Network<'_>,
        names: [&str; 2],
        activation: Activation,
        x: Value,
        classes: usize,
    ) -> Result<Value> {
        let pooled = net.linear(names[0], x, self.width, true)?;
        let pooled = net.activation(activation, pooled)?;
        let pooled = net.dropout(pooled, self.dropouts[2])?;
        net.linear(names[1], pooled, classes, true)
    }

    /// The head that fills in masked words: a linear layer, a norm, the scores, and the module with their bias.
    pub(super) fn predict(
        &self,
        net: &mut Network<'_>,
        names: [&str; 4],
        activation: Activation,
        x: Value,
    ) -> Result<Value> {
        let x = net.linear(names[0], x, self.width, true)?;
        let x = net.activation(activation, x)?;
        let x = net.layer_norm(names[1], x, self.epsilon)?;
        let scores = net.vocabulary_scores(
            [names[2], "embeddings.word_embeddings"],
            self.is_tied,
            x,
            self.vocabulary,
        )?;
        net.module(names[if self.is_tied { 3 } else { 2 }], |net| net.add_bias(scores))
    }
}
