//! DistilBERT: BERT under other names, with no types of token.

use ir::{Activation, Value};

use super::encoder::{Encoder, LayerNames};
use crate::{Architecture, Config, Head, Network, Outline, Result};

const NAMES: LayerNames = LayerNames {
    layer: "transformer.layer",
    projections: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    rest: ["attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"],
};

pub(super) struct DistilBert(Encoder);

impl DistilBert {
    pub(super) fn new(config: &Config) -> Result<Self> {
        Ok(Self(Encoder {
            width: config.size("dim")?,
            vocabulary: config.size("vocab_size")?,
            positions: config.size_or("max_position_embeddings", 512)?,
            layers: config.layers("n_layers")?,
            heads: config.size("n_heads")?,
            inner: config.size_or("hidden_dim", 3072)?,
            activation: config.activation_or("activation", Activation::GeluErf)?,
            epsilon: 1e-12,
            is_tied: config.flag_or("tie_word_embeddings", true)?,
            dropouts: [
                config.number_or("dropout", 0.1)?,
                0.0,
                config.number_or("seq_classif_dropout", 0.2)?,
            ],
        }))
    }
}

impl Architecture for DistilBert {
    fn outline(&self) -> Outline {
        self.0.outline("distilbert", 0)
    }

    fn states(&self, net: &mut Network<'_>) -> Result<Value> {
        let x = self.0.embed(net, net.positions()?, 0)?;
        self.0.layers(net, &NAMES, x, None)
    }

    fn head(&self, net: &mut Network<'_>, head: Head, x: Value) -> Result<Value> {
        match head {
            Head::Sequence(classes) => {
                self.0.classify(net, ["pre_classifier", "classifier"], Activation::Relu, x, classes)
            }
            Head::Token(classes) => net.linear("classifier", x, classes, true),
            Head::Language => {
                let names =
                    ["vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector"];
                self.0.predict(net, names, self.0.activation, x)
            }
        }
    }
}
