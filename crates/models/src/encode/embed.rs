//! A vector for each text.

use std::borrow::Cow;
use std::sync::atomic::Ordering;

use ir::Array;

use super::exported::Exported;
use super::{Encoder, EncoderOptions, Modules};
use crate::{Error, Model, Result};

/// Turns texts into vectors, truncated, pooled and normalised as the model's sentence-transformers files say.
/// Without those it takes the mean of the tokens, or the last for a language model other than GPT-2. Any threads can share one.
///
/// ```no_run
/// use models::{Embedder, EncoderOptions, Model};
///
/// let embedder = Embedder::new(&Model::load("sentence-transformers/all-MiniLM-L6-v2")?, &EncoderOptions::new())?;
/// let vectors = embedder.embed(&["A cat sleeps.", "Rates rose again."])?;
/// assert_eq!(vectors.shape(), [2, 384]);
/// # Ok::<(), models::Error>(())
/// ```
#[derive(Debug)]
pub struct Embedder {
    encoder: Encoder,
    exported: Option<Exported>,
    modules: Modules,
}

impl Embedder {
    /// Checks the model. Its weights are read, and its programs compiled, as texts first need them.
    pub fn new(model: &Model, options: &EncoderOptions) -> Result<Self> {
        let modules = model.modules()?.clone();
        // sentence-transformers goes by the class, which a GGUF file does not name. GPT-2's has another ending.
        let is_causal = model.outline().is_some_and(|it| it.is_decoder)
            && model.config().text("model_type")? != Some("gpt2");
        let generates = model
            .config()
            .texts("architectures")?
            .first()
            .map_or(is_causal, |it| it.ends_with("ForCausalLM"));
        let (own, limit) = (modules.clone(), modules.tokenising.index("max_seq_length")?);
        let encoder = Encoder::new(model, options, limit, move |b, batch, states| {
            own.apply(b, batch, states, generates)
        })?;
        let exported = model
            .onnx()
            .map(|it| Exported::new(it, options, &["last_hidden_state", "token_embeddings"]));
        Ok(Self { encoder, exported: exported.transpose()?, modules })
    }

    /// A row of `f32` for each text, which follows the model's default prompt if it has one.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Array> {
        let default = self.modules.general.text("default_prompt_name")?;
        self.embed_after(default.map_or(Ok(""), |name| self.prompt(name))?, texts)
    }

    /// The same, with `prompt` before each text. Some models want `query: ` or an instruction there.
    pub fn embed_after(&self, prompt: &str, texts: &[impl AsRef<str>]) -> Result<Array> {
        self.rows(prompt, &mut texts.iter().map(AsRef::as_ref))
    }

    /// The prompt that the model's files give under a name, such as `query`.
    pub fn prompt(&self, name: &str) -> Result<&str> {
        let prompts = &self.modules.general.values()["prompts"];
        prompts[name].as_str().ok_or_else(|| {
            Error::invalid(format_args!(
                "the model has no prompt `{name}`; its prompts are {prompts}"
            ))
        })
    }

    /// How many texts have been cut short so far.
    pub fn truncated(&self) -> u64 {
        self.encoder.truncated.load(Ordering::Relaxed)
    }

    /// The most tokens of a text that count.
    pub fn max_tokens(&self) -> usize {
        self.encoder.max_tokens
    }

    fn rows(&self, prompt: &str, texts: &mut dyn ExactSizeIterator<Item = &str>) -> Result<Array> {
        let count = texts.len();
        if count == 0 {
            let width = self.rows("", &mut ["a"].into_iter())?.len();
            return Ok(Array::zeros(ir::DType::F32, &[0, width])?);
        }
        let (tokenizer, lowers) = (
            self.encoder.model.tokenizer()?,
            self.modules.tokenising.flag_or("do_lower_case", false)?,
        );
        let unpooled = match self.modules.leaves_out_prompt && !prompt.is_empty() {
            // The special token after a text is not the prompt's.
            true => tokenizer
                .encode(prompt)?
                .split_last()
                .map_or(0, |(&last, rest)| rest.len() + usize::from(!tokenizer.is_special(last))),
            false => 0,
        };
        let texts = texts.map(|text| {
            let text =
                if prompt.is_empty() { Cow::from(text) } else { format!("{prompt}{text}").into() };
            (if lowers { text.to_lowercase().into() } else { text }, None)
        });
        let mut rows = Vec::new();
        self.encoder.in_batches(texts, |batch| {
            let states = self.exported.as_ref().map(|it| it.run(batch, true)).transpose()?;
            rows.extend(self.encoder.run(batch, unpooled, states.as_ref())?.as_slice::<f32>()?);
            Ok(())
        })?;
        Ok(Array::from_vec::<f32>(&[count, rows.len() / count], rows)?)
    }
}
