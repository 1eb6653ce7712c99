//! Running whole texts through a model, packed and never padded, for one row of results each.

mod classify;
mod embed;
mod exported;
mod modules;
mod nearest;

use std::sync::atomic::{AtomicU64, Ordering};

pub use classify::{Classified, Classifier};
pub use embed::Embedder;
use ir::{Array, Builder, Runner, RunnerOptions, SessionOptions, Size, Value, ValueInfo};
pub(crate) use modules::{Modules, normalise};
pub use nearest::Nearest;

use crate::error::require;
use crate::network::{Sequences, Tokens};
use crate::tokenizer::Encoded;
use crate::{Model, Result};

/// A run takes up to this many tokens, or one longer text. More would leave the caches.
const BATCH_TOKENS: usize = 1024;
/// A run of no more tokens than this is compiled for sequences no longer.
const SHORT: usize = 64;

/// Options for an [`Embedder`] or a [`Classifier`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EncoderOptions {
    session: SessionOptions,
    max_tokens: Option<usize>,
}

impl EncoderOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self::default()
    }

    /// The threads, any quantising, and all else about its programs.
    pub fn session_options(self, session: SessionOptions) -> Self {
        Self { session, ..self }
    }

    /// Cuts each text or pair to this many tokens, in place of the number that the model's files give.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }

    fn runner_options(&self) -> RunnerOptions {
        RunnerOptions::new().session_options(self.session.clone())
    }
}

/// A packed batch in a graph. Each is a vector of `i64`.
pub(crate) struct Batch {
    /// For each token: its place in its text, the number of that text, and 1 if it is pooled or else 0.
    pub(crate) positions: Value,
    pub(crate) owners: Value,
    pub(crate) pooled: Value,
    /// For each text: the row of its first pooled token, and that of its last.
    pub(crate) firsts: Value,
    pub(crate) lasts: Value,
    pub(crate) texts: Size,
}

/// What an embedder and a classifier share.
#[derive(Debug)]
struct Encoder {
    model: Model,
    runner: Runner,
    max_tokens: usize,
    truncated: AtomicU64,
}

impl Encoder {
    /// `finish` makes the result of the tokens' hidden states. Those of an export are an input.
    fn new(
        model: &Model,
        options: &EncoderOptions,
        stated_limit: Option<usize>,
        finish: impl Fn(&mut Builder, &Batch, Value) -> Result<Value> + Send + Sync + 'static,
    ) -> Result<Self> {
        let max_tokens = max_tokens(model, options, stated_limit)?;
        // This fails if the limit leaves no room for a text.
        model.tokenizer()?.encode_within("", None, max_tokens)?;
        let own = model.clone();
        let build = move |inputs: &[(&str, ValueInfo)]| -> Result<ir::Graph> {
            let mut b = Builder::new();
            let (tokens, batch) = packed(&mut b, &own, inputs, max_tokens)?;
            let states = match inputs.iter().find(|it| it.0 == "states") {
                Some((name, info)) => b.input_like(name, info)?,
                None => own.build(&mut b, Some(tokens), false, |it, net| it.states(net))?,
            };
            let result = finish(&mut b, &batch, states)?;
            b.output("result", result)?;
            Ok(b.finish()?)
        };
        if model.onnx().is_none() {
            // A missing tensor should show now.
            build(&[
                ("sequences", ValueInfo::new(ir::DType::I64, [1, 4])),
                ("tokens", ValueInfo::new(ir::DType::I64, [1, 5])),
            ])?;
        }
        let runner = Runner::from_fn(
            move |inputs| build(inputs).map_err(ir::Error::other),
            &options.runner_options(),
        )?;
        Ok(Self { model: model.clone(), runner, max_tokens, truncated: AtomicU64::new(0) })
    }

    /// Tokenises the texts, and gives `run` as many at a time as suit it.
    fn in_batches<'a>(
        &self,
        texts: impl Iterator<Item = (std::borrow::Cow<'a, str>, Option<&'a str>)>,
        mut run: impl FnMut(&[Encoded]) -> Result<()>,
    ) -> Result<()> {
        let (tokenizer, mut batch, mut tokens) = (self.model.tokenizer()?, Vec::new(), 0);
        for (text, pair) in texts {
            let encoded = tokenizer.encode_within(&text, pair, self.max_tokens)?;
            require!(
                !encoded.ids.is_empty(),
                "the text {text:?} has no tokens, so this model has no result for it"
            );
            self.model.check_tokens(&encoded.ids)?;
            self.truncated.fetch_add(encoded.is_truncated.into(), Ordering::Relaxed);
            if tokens + encoded.ids.len() > BATCH_TOKENS && !batch.is_empty() {
                run(&std::mem::take(&mut batch))?;
                tokens = 0;
            }
            tokens += encoded.ids.len();
            batch.push(encoded);
        }
        if batch.is_empty() { Ok(()) } else { run(&batch) }
    }

    /// The rows for a batch, in which the first `unpooled` tokens of each text are a prompt's.
    fn run(&self, batch: &[Encoded], unpooled: usize, states: Option<&Array>) -> Result<Array> {
        let (mut tokens, mut sequences) = (Vec::new(), Vec::new());
        for (owner, Encoded { ids, types, .. }) in batch.iter().enumerate() {
            let (start, unpooled) = (tokens.len(), unpooled.min(ids.len() - 1));
            sequences.push(
                [start, ids.len(), start + unpooled, start + ids.len() - 1].map(|it| it as i64),
            );
            tokens.extend(ids.iter().zip(types).enumerate().map(|(position, (&id, &kind))| {
                [
                    id.into(),
                    position as i64,
                    kind.into(),
                    owner as i64,
                    i64::from(position >= unpooled),
                ]
            }));
        }
        let tokens = Array::from_slice(&[tokens.len(), 5], tokens.as_flattened())?;
        let sequences = Array::from_slice(&[sequences.len(), 4], sequences.as_flattened())?;
        let inputs = [("tokens", &tokens), ("sequences", &sequences)]
            .into_iter()
            .chain(states.map(|it| ("states", it)));
        Ok(self.runner.run(&Vec::from_iter(inputs))?.get("result")?.clone())
    }
}

/// The user's limit; or the one that is `stated`, or the tokenizer's, as far as the model's context allows.
fn max_tokens(model: &Model, options: &EncoderOptions, stated: Option<usize>) -> Result<usize> {
    let exported = || model.config().size_or("max_position_embeddings", usize::MAX);
    let context = model.outline().map_or_else(exported, |it| Ok(it.context))?;
    let limit = options
        .max_tokens
        .unwrap_or(stated.or(model.tokenizer()?.max_tokens).unwrap_or(context).min(context));
    require!(
        limit <= context,
        "texts cannot have {limit} tokens, since the model's context holds {context}"
    );
    Ok(limit)
}

/// Adds the inputs that [`Encoder::run`] fills.
fn packed(
    b: &mut Builder,
    model: &Model,
    inputs: &[(&str, ValueInfo)],
    max_tokens: usize,
) -> Result<(Tokens, Batch)> {
    let mut columns = |name: &str| -> ir::Result<(Size, Vec<Value>)> {
        let info = &inputs.iter().find(|it| it.0 == name).expect("each run gives both").1;
        let (table, rows) = (b.input_like(name, info)?, info.size(0)?);
        let column = |it: usize| {
            b.slice(table, 1, it..it + 1).and_then(|it| b.reshape_to(it, [rows.clone()]))
        };
        Ok((rows.clone(), (0..info.dim(1)?).map(column).collect::<ir::Result<_>>()?))
    };
    let ((count, tokens), (texts, sequences)) = (columns("tokens")?, columns("sequences")?);
    let longest = if count.is_at_most(SHORT) { SHORT.min(max_tokens) } else { max_tokens };
    let types = model.outline().is_some_and(|it| it.has_token_types).then_some(tokens[2]);
    let layout = Sequences::Packed { offsets: sequences[0], lengths: sequences[1], cache: None };
    Ok((
        Tokens {
            ids: tokens[0],
            positions: tokens[1],
            types,
            sequences: layout,
            longest: longest.into(),
        },
        Batch {
            positions: tokens[1],
            owners: tokens[3],
            pooled: tokens[4],
            firsts: sequences[2],
            lasts: sequences[3],
            texts,
        },
    ))
}
