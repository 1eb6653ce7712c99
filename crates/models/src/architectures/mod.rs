//! Each kind of model, as the layers that it is made of.

mod bert;
mod distilbert;
mod encoder;
mod gpt2;
mod llama;
mod mpnet;
mod qwen;
mod roberta;

use std::sync::Arc;

use ir::Value;

use crate::{Config, Error, Network, Result};

/// A kind of model. Give your own to [`LoadOptions::architecture`](crate::LoadOptions::architecture), and it
/// generates, embeds and profiles as the built-in ones do. The example `own_architecture` is one.
///
/// Its constructor should [refuse](Config::only) each setting that would change the result and that it does
/// not implement.
pub trait Architecture: Send + Sync + 'static {
    /// Its main sizes.
    fn outline(&self) -> Outline;

    /// Adds its layers, and gives each token's last hidden state: `[tokens, width]`.
    fn states(&self, net: &mut Network<'_>) -> Result<Value>;

    /// Adds a head on some rows of those states, and gives its logits for each.
    fn head(&self, net: &mut Network<'_>, head: Head, states: Value) -> Result<Value>;
}

/// What a model has on top of its layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Head {
    /// A score for each word: the next one for a decoder, and the token's own for an encoder.
    Language,
    /// This many scores for a sequence, from an encoder's first token or a decoder's last.
    Sequence(usize),
    /// This many scores for each token.
    Token(usize),
}

/// What is known of a model without its layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outline {
    /// What the names of its tensors start with, but for a head's, such as `bert` or `model`.
    pub prefix: &'static str,
    /// Whether each token sees only those before it, so that it can generate.
    pub is_decoder: bool,
    /// The features of a hidden state.
    pub width: usize,
    /// The tokens that it knows.
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// Whether it is told which text of a pair each token is from.
    pub has_token_types: bool,
}

impl Outline {
    /// That of a model whose tokens all see each other.
    pub fn encoder(prefix: &'static str, width: usize, vocabulary: usize, context: usize) -> Self {
        Self { prefix, is_decoder: false, width, vocabulary, context, has_token_types: false }
    }

    /// That of a model whose attention is causal.
    pub fn decoder(prefix: &'static str, width: usize, vocabulary: usize, context: usize) -> Self {
        Self { is_decoder: true, ..Self::encoder(prefix, width, vocabulary, context) }
    }
}

pub(crate) type Constructor = dyn Fn(&Config) -> Result<Box<dyn Architecture>> + Send + Sync;

const BUILT_IN: &str =
    "bert, distilbert, gpt2, llama, mistral, mpnet, qwen2, qwen3, roberta, xlm-roberta";

/// The architecture that `config` names. The last of the user's `own` comes first.
pub(crate) fn find(
    config: &Config,
    own: &[(String, Arc<Constructor>)],
) -> Result<Box<dyn Architecture>> {
    let name = config
        .text("model_type")?
        .ok_or_else(|| config.refuse("model_type", "but must name the architecture"))?;
    config.only("quantization_config", "null").map_err(|_| {
        config.refuse(
            "quantization_config",
            "which is not implemented; use the model's floats, or a GGUF file",
        )
    })?;
    if let Some((_, new)) = own.iter().rfind(|it| it.0 == name) {
        return new(config);
    }
    let architecture: Box<dyn Architecture> = match name {
        "bert" => Box::new(bert::Bert::new(config)?),
        "roberta" | "xlm-roberta" => Box::new(roberta::Roberta::new(config)?),
        "distilbert" => Box::new(distilbert::DistilBert::new(config)?),
        "mpnet" => Box::new(mpnet::MpNet::new(config)?),
        "gpt2" => Box::new(gpt2::Gpt2::new(config)?),
        "llama" => Box::new(llama::llama(config)?),
        "mistral" => Box::new(llama::mistral(config)?),
        "qwen2" => Box::new(qwen::qwen2(config)?),
        "qwen3" => Box::new(qwen::qwen3(config)?),
        _ => {
            let known = Vec::from_iter([BUILT_IN].into_iter().chain(own.iter().map(|it| &*it.0)))
                .join(", ");
            return Err(Error::UnknownArchitecture {
                name: name.escape_debug().to_string(),
                known,
            });
        }
    };
    let classes = config.section("auto_map");
    if classes
        .values()
        .as_object()
        .is_some_and(|it| it.keys().any(|class| class.starts_with("AutoModel")))
    {
        return Err(
            config.refuse("auto_map", "so the model has Python code of its own, which is not run")
        );
    }
    config.only("is_causal", &architecture.outline().is_decoder.to_string())?;
    [("pruned_heads", "{}"), ("add_cross_attention", "false"), ("per_layer_config", "{}")]
        .iter()
        .try_for_each(|(key, implemented)| config.only(key, implemented))?;
    Ok(architecture)
}
