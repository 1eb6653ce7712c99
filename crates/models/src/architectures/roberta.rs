//! RoBERTa and XLM-RoBERTa: BERT with other positions and other heads.

use ir::{Activation, Value};

use super::encoder::{BERT_NAMES, Encoder};
use crate::{Architecture, Config, Head, Network, Outline, Result};

pub(super) struct Roberta {
    encoder: Encoder,
    types: usize,
    padding: usize,
}

impl Roberta {
    pub(super) fn new(config: &Config) -> Result<Self> {
        let (types, padding) =
            (config.size_or("type_vocab_size", 2)?, config.index("pad_token_id")?.unwrap_or(1));
        Ok(Self { encoder: Encoder::new(config)?, types, padding })
    }
}

impl Architecture for Roberta {
    fn outline(&self) -> Outline {
        self.encoder.outline("roberta", self.padding + 1)
    }

    fn states(&self, net: &mut Network<'_>) -> Result<Value> {
        let positions = net.positions_after(self.padding)?;
        let x = self.encoder.embed(net, positions, self.types)?;
        self.encoder.layers(net, &BERT_NAMES, x, None)
    }

    fn head(&self, net: &mut Network<'_>, head: Head, x: Value) -> Result<Value> {
        self::head(&self.encoder, net, head, x)
    }
}

pub(super) fn head(
    encoder: &Encoder,
    net: &mut Network<'_>,
    head: Head,
    x: Value,
) -> Result<Value> {
    match head {
        Head::Sequence(classes) => encoder.classify(
            net,
            ["classifier.dense", "classifier.out_proj"],
            Activation::Tanh,
            x,
            classes,
        ),
        Head::Token(classes) => net.linear("classifier", x, classes, true),
        Head::Language => {
            let names = ["lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head"];
            encoder.predict(net, names, Activation::GeluErf, x)
        }
    }
}
