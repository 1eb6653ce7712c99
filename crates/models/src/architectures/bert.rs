//! BERT.

use ir::{Activation, Value};

use super::encoder::{BERT_NAMES, Encoder};
use crate::{Architecture, Config, Head, Network, Outline, Result};

pub(super) struct Bert {
    encoder: Encoder,
    types: usize,
}

impl Bert {
    pub(super) fn new(config: &Config) -> Result<Self> {
        Ok(Self { encoder: Encoder::new(config)?, types: config.size_or("type_vocab_size", 2)? })
    }
}

impl Architecture for Bert {
    fn outline(&self) -> Outline {
        Outline { has_token_types: self.types > 1, ..self.encoder.outline("bert", 0) }
    }

    fn states(&self, net: &mut Network<'_>) -> Result<Value> {
        let x = self.encoder.embed(net, net.positions()?, self.types)?;
        self.encoder.layers(net, &BERT_NAMES, x, None)
    }

    fn head(&self, net: &mut Network<'_>, head: Head, x: Value) -> Result<Value> {
        match head {
            Head::Sequence(classes) => self.encoder.classify(
                net,
                ["pooler.dense", "classifier"],
                Activation::Tanh,
                x,
                classes,
            ),
            Head::Token(classes) => net.linear("classifier", x, classes, true),
            Head::Language => {
                let names = [
                    "cls.predictions.transform.dense",
                    "cls.predictions.transform.LayerNorm",
                    "cls.predictions.decoder",
                    "cls.predictions",
                ];
                self.encoder.predict(net, names, self.encoder.activation, x)
            }
        }
    }
}
