//! A vector for each text.

use std::sync::atomic::Ordering;

use ir::Array;

use super::exported::Exported;
use super::{Encoder, EncoderOptions, Modules};
use crate::{Model, Result};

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
        let (own, whose) = (modules.clone(), model.clone());
        let pool = move |b: &mut _, batch: &_, states| own.apply(b, batch, states, &whose);
        let encoder = Encoder::new(model, options, modules.max_tokens()?, pool)?;
        let exported = model
            .onnx()
            .map(|it| Exported::new(it, options, &["last_hidden_state", "token_embeddings"]));
        Ok(Self { encoder, exported: exported.transpose()?, modules })
    }

    /// A row of `f32` for each text, which follows the model's default prompt if it has one.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Array> {
        self.embed_after(self.modules.default_prompt()?, texts)
    }

    /// The same, with `prompt` before each text. Some models want `query: ` or an instruction there.
    pub fn embed_after(&self, prompt: &str, texts: &[impl AsRef<str>]) -> Result<Array> {
        self.rows(prompt, &mut texts.iter().map(AsRef::as_ref))
    }

    /// The prompt that the model's files give under a name, such as `query`.
    pub fn prompt(&self, name: &str) -> Result<&str> {
        self.modules.prompt(name)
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
        let unpooled = self.modules.unpooled(self.encoder.model.tokenizer()?, prompt)?;
        let texts = texts.map(|text| (self.modules.prepare(prompt, text), None));
        let mut rows = Vec::new();
        self.encoder.in_batches(texts, |batch| {
            let states = self.exported.as_ref().map(|it| it.run(batch, true)).transpose()?;
            rows.extend(self.encoder.run(batch, unpooled, states.as_ref())?.as_slice::<f32>()?);
            Ok(())
        })?;
        Ok(Array::from_vec::<f32>(&[count, rows.len() / count], rows)?)
    }
}
