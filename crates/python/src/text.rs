//! Text models.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Mutex;

use models::{EncoderOptions, GeneratorOptions, Message, Model, Sampling, SequenceId};
use pyo3::prelude::*;

use crate::arrays::to_numpy;
use crate::call::{detached, lock};
use crate::errors::{Error, Result};
use crate::options::Options;

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct TextModel(Model);

#[pymethods]
impl TextModel {
    #[new]
    fn new(py: Python<'_>, name: PathBuf) -> Result<Self> {
        detached(py, || Ok(Self(Model::load(name)?)))
    }

    fn encode(&self, py: Python<'_>, text: &str, is_raw: bool) -> Result<Vec<u32>> {
        detached(py, || {
            let tokenizer = self.0.tokenizer()?;
            Ok(match is_raw || !tokenizer.has_chat_template() {
                true => tokenizer.encode(text)?,
                false => tokenizer.encode_chat(&[Message::user(text)])?,
            })
        })
    }

    fn encode_chat(&self, py: Python<'_>, messages: Vec<(String, String)>) -> Result<Vec<u32>> {
        let messages = Vec::from_iter(
            messages.into_iter().map(|(role, content)| Message::new(&role, content)),
        );
        detached(py, || Ok(self.0.tokenizer()?.encode_chat(&messages)?))
    }
}

fn encoder_options(options: &Options, max_tokens: Option<usize>) -> EncoderOptions {
    max_tokens
        .into_iter()
        .fold(EncoderOptions::new().session_options(options.0.clone()), EncoderOptions::max_tokens)
}

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct Embedder(models::Embedder);

#[pymethods]
impl Embedder {
    #[new]
    fn new(
        py: Python<'_>,
        model: &TextModel,
        options: &Options,
        max_tokens: Option<usize>,
    ) -> Result<Self> {
        detached(py, || {
            Ok(Self(models::Embedder::new(&model.0, &encoder_options(options, max_tokens))?))
        })
    }

    fn embed<'py>(
        &self,
        py: Python<'py>,
        texts: Vec<String>,
        prompt: Option<&str>,
    ) -> Result<Bound<'py, PyAny>> {
        let embed = || {
            prompt.map_or_else(|| self.0.embed(&texts), |prompt| self.0.embed_after(prompt, &texts))
        };
        to_numpy(py, detached(py, || Ok(embed()?))?)
    }

    fn truncated(&self) -> u64 {
        self.0.truncated()
    }
}

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct Classifier(models::Classifier);

#[pymethods]
impl Classifier {
    #[new]
    fn new(
        py: Python<'_>,
        model: &TextModel,
        options: &Options,
        max_tokens: Option<usize>,
    ) -> Result<Self> {
        detached(py, || {
            Ok(Self(models::Classifier::new(&model.0, &encoder_options(options, max_tokens))?))
        })
    }

    fn labels(&self) -> Vec<String> {
        self.0.labels().into()
    }

    /// The logits and the probabilities of each text, or of each with its pair.
    fn classify(
        &self,
        py: Python<'_>,
        texts: Vec<String>,
        pairs: Option<Vec<String>>,
    ) -> Result<Vec<(Vec<f32>, Vec<f32>)>> {
        detached(py, || {
            let all = match pairs {
                Some(pairs) => self.0.classify_pairs(&Vec::from_iter(texts.iter().zip(&pairs)))?,
                None => self.0.classify(&texts)?,
            };
            Ok(all.into_iter().map(|it| (it.logits, it.probabilities)).collect())
        })
    }

    fn truncated(&self) -> u64 {
        self.0.truncated()
    }
}

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct Generator {
    model: Model,
    /// With the sequences that are open, each under the number that its caller gave it.
    state: Mutex<(models::Generator, HashMap<u64, Open>)>,
    /// Apart, since Python's collector may add to it while a step runs.
    abandoned: Mutex<Vec<u64>>,
}

/// The pieces wait here, so that an exception in one iterator loses none of another's.
struct Open {
    sequence: SequenceId,
    pieces: VecDeque<String>,
    has_ended: bool,
}

#[pymethods]
impl Generator {
    #[new]
    fn new(
        py: Python<'_>,
        model: &TextModel,
        options: &Options,
        context: Option<usize>,
    ) -> Result<Self> {
        let options = context.into_iter().fold(
            GeneratorOptions::new().session_options(options.0.clone()),
            GeneratorOptions::context,
        );
        detached(py, || {
            let generator = models::Generator::new(&model.0, &options)?;
            Ok(Self {
                model: model.0.clone(),
                state: Mutex::new((generator, HashMap::new())),
                abandoned: Mutex::default(),
            })
        })
    }

    #[allow(clippy::too_many_arguments, reason = "Python gives them by name")]
    fn start(
        &self,
        py: Python<'_>,
        number: u64,
        prompt: Vec<u32>,
        max_tokens: Option<usize>,
        temperature: Option<f64>,
        top_k: Option<usize>,
        top_p: Option<f64>,
        seed: u64,
        stop: Vec<String>,
    ) -> Result<()> {
        detached(py, || {
            let sampling = max_tokens
                .into_iter()
                .fold(self.model.sampling()?.seed(seed), Sampling::max_tokens);
            let sampling = temperature.into_iter().fold(sampling, Sampling::temperature);
            let sampling = top_k.into_iter().fold(sampling, Sampling::top_k);
            let sampling = top_p.into_iter().fold(sampling, Sampling::top_p);
            let (generator, open) = &mut *lock(&self.state);
            let sequence = generator
                .start(&prompt, &stop.iter().fold(sampling, |all, text| all.stop(text)))?;
            open.insert(number, Open { sequence, pieces: VecDeque::new(), has_ended: false });
            Ok(())
        })
    }

    fn abandon(&self, number: u64) {
        lock(&self.abandoned).push(number);
    }

    /// A sequence's next piece, unless it has ended. It takes at most one step, so the piece may be empty.
    fn next_piece(&self, py: Python<'_>, number: u64) -> Result<Option<String>> {
        detached(py, || {
            let (generator, open) = &mut *lock(&self.state);
            let abandoned = std::mem::take(&mut *lock(&self.abandoned));
            abandoned
                .iter()
                .filter_map(|it| open.remove(it))
                .for_each(|it| generator.cancel(it.sequence));
            if open.get(&number).is_some_and(|own| own.pieces.is_empty() && !own.has_ended) {
                if generator.is_idle() {
                    return Err(Error::new_err(
                        "this sequence was cancelled, since a step that it shared failed",
                    )
                    .into());
                }
                for update in generator.step()? {
                    if let Some(it) = open.values_mut().find(|it| it.sequence == update.sequence) {
                        it.pieces.push_back(update.text);
                        it.has_ended = update.finish.is_some();
                    }
                }
            }
            Ok(open
                .get_mut(&number)
                .and_then(|own| own.pieces.pop_front().or((!own.has_ended).then(String::new))))
        })
    }
}
