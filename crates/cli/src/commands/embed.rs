//! `tilegraph embed`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use formats::{Array, npy};
use models::{Embedder, EncoderOptions, Nearest};
use serde_json::{Value, json};

use crate::files::Files;
use crate::flags::{TextModelFlags, ensure_usage};
use crate::job::Job;
use crate::output::note;
use crate::texts::{TextFlags, cell, report_truncated};

/// The least cosine of two vectors of one text, even if one is from 4-bit weights.
const SAME_TEXT: f32 = 0.9;

#[derive(Debug, clap::Args)]
#[command(mut_arg("input", |flag| flag.required(true)))]
pub(crate) struct Embed {
    #[command(flatten)]
    texts: TextFlags,
    /// Write a row of f32 for each text to this .npy file
    #[arg(long, value_name = "FILE", required_unless_present = "query")]
    output: Option<PathBuf>,
    /// Print the texts that are most like this one, as a .tsv file that `classify --query` can rerank
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    query: Option<String>,
    /// How many of them
    #[arg(long, value_name = "N", default_value = "10", requires = "query")]
    top: NonZeroUsize,
    /// Search the rows that an earlier --output wrote for these texts, in place of embedding them again
    #[arg(long, value_name = "FILE", requires = "query", conflicts_with = "output")]
    embeddings: Option<PathBuf>,
    /// What to put before each text, such as "passage: " [default: the model's default prompt]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// What to put before the query [default: the model's prompt for queries, or its default one]
    #[arg(long, value_name = "TEXT", requires = "query", allow_hyphen_values = true)]
    query_prompt: Option<String>,
    /// Cut each text to this many tokens [default: the model's own limit]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    #[command(flatten)]
    pub(super) model: TextModelFlags,
}

impl Embed {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let options = EncoderOptions::new().session_options(self.model.session_options()?);
        let options = self.max_length.into_iter().fold(options, EncoderOptions::max_tokens);
        let kind = self.output.as_ref().and_then(|it| it.extension()?.to_str());
        ensure_usage!(
            !matches!(kind, Some("csv" | "tsv" | "txt" | "json" | "jsonl" | "npz")),
            "--output writes NumPy's format; give it a .npy file"
        );
        let (mut job, started) = (Job::untimed(&self.model.job, out), Instant::now());
        let input = self.texts.input.as_ref().context("give the texts with --input")?;
        let mut batches = self.texts.open(input, None)?;
        let model = self.model.source.load()?;
        Files::new(&self.model.job)
            .reads(model.files())
            .reads([input])
            .check(self.output.as_ref())?;
        let embedder = Embedder::new(&model, &options)?;
        let embed = |prompt: Option<&str>, texts: &[&str]| {
            prompt.map_or_else(|| embedder.embed(texts), |it| embedder.embed_after(it, texts))
        };
        let query_prompt = self
            .query_prompt
            .as_deref()
            .or(embedder.prompt("query").ok().filter(|it| !it.is_empty()));
        let query = embed(query_prompt, &[self.query.as_deref().unwrap_or("a")])?;
        let (shape, mut nearest) =
            ([batches.count, query.len()], Nearest::new(query.as_slice()?, self.top.get()));
        let stored = self.embeddings.as_ref().map(|path| read_rows(path, shape)).transpose()?;
        job.record("load_seconds", started.elapsed().as_secs_f64());

        let (started, mut done) = (Instant::now(), 0);
        let mut next = || -> Result<Option<Vec<f32>>> {
            let Some(batch) = batches.next().transpose()? else { return Ok(None) };
            let rows = match &stored {
                Some(stored) => stored
                    .as_slice::<f32>()?
                    .get(done * shape[1]..(done + batch.len()) * shape[1])
                    .context("the texts have changed")?
                    .to_vec(),
                None => embed(
                    self.prompt.as_deref(),
                    &Vec::from_iter(batch.iter().map(|it| &*it.text)),
                )?
                .as_slice()?
                .to_vec(),
            };
            if let (Some(path), 0) = (&self.embeddings, done) {
                let mut again =
                    Nearest::new(embed(self.prompt.as_deref(), &[&batch[0].text])?.as_slice()?, 1);
                again.offer(&rows[..shape[1]], || ())?;
                ensure!(
                    again.into_best().first().is_some_and(|it| it.1 > SAME_TEXT),
                    "`{}` was made with another model, prompt or file of texts; embed them again with --output",
                    path.display()
                );
            }
            for (row, vector) in batch.into_iter().zip(rows.chunks(shape[1].max(1))) {
                if self.query.is_some() {
                    nearest.offer(vector, || (done, row.text))?;
                }
                done += 1;
            }
            Ok(Some(rows))
        };
        match &self.output {
            Some(path) => npy::write_rows(path, shape, next)?,
            None => while next()?.is_some() {},
        }
        let time = started.elapsed();
        job.record("run_seconds", time.as_secs_f64());
        job.record("shape", shape.as_slice());
        job.record("truncated", embedder.truncated());
        report_truncated(embedder.truncated(), embedder.max_tokens());
        if let Some(path) = self.output.as_ref().filter(|_| !self.model.job.json) {
            let report = format!(
                "wrote {} rows of {} to {} in {time:.1?}",
                shape[0],
                shape[1],
                path.display()
            );
            if self.query.is_some() { note(report) } else { job.say(report)? }
        }
        if self.query.is_some() {
            let best = nearest.into_best();
            job.say("row\tscore\ttext")?;
            best.iter().try_for_each(|((row, text), score)| {
                job.say(format_args!("{row}\t{score:.4}\t{}", cell(text)))
            })?;
            job.record(
                "nearest",
                Value::from_iter(
                    best.iter().map(
                        |((row, text), score)| json!({"row": row, "score": score, "text": text}),
                    ),
                ),
            );
        }
        job.finish()
    }
}

fn read_rows(path: &std::path::Path, shape: [usize; 2]) -> Result<Array> {
    let rows = npy::read(path)?;
    ensure!(
        rows.shape() == shape && rows.dtype() == formats::DType::F32,
        "`{}` holds {} {:?}, but this model makes f32 {shape:?} of these texts; embed them again with --output",
        path.display(),
        rows.dtype(),
        rows.shape()
    );
    Ok(rows)
}
