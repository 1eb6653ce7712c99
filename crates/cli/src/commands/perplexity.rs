//! `tilegraph perplexity`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::ValueHint;
use ir::DType;
use models::{Generator, GeneratorOptions};

use crate::flags::{TextModelFlags, float_type};
use crate::job::Job;
use crate::texts::bar;

#[derive(Debug, clap::Args)]
pub(crate) struct Perplexity {
    /// A text file, which is taken whole and with no special tokens
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    input: PathBuf,
    /// The tokens in each window. A short last one is dropped, and all but the first token of each is scored
    #[arg(long, value_name = "N", default_value = "512")]
    context: usize,
    /// The type of the cached keys and values [default: half with quantised weights, else float]
    #[arg(long, value_name = "TYPE", value_parser = float_type)]
    cache_type: Option<DType>,
    #[command(flatten)]
    pub(super) model: TextModelFlags,
}

impl Perplexity {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let options = GeneratorOptions::new().session_options(self.model.session_options()?);
        let options = self.cache_type.into_iter().fold(options, GeneratorOptions::cache_type);
        let mut job = Job::untimed(&self.model.job, out);
        let (text, model) = (formats::texts::read_whole(&self.input)?, self.model.source.load()?);
        let tokens = model.tokenizer()?.encode_plain(&text)?;
        let mut generator =
            Generator::new(&model, &options.max_sequences(1).context(self.context))?;
        let (started, windows) = (Instant::now(), tokens.len() / self.context);
        let progress = bar(windows, "windows");
        let perplexity = generator.perplexity(&tokens, self.context, move || progress.inc(1))?;
        let scored = windows * (self.context - 1);
        job.say(format_args!(
            "perplexity {perplexity:.4}, over {scored} tokens in {windows} windows"
        ))?;
        job.record("perplexity", perplexity);
        job.record("scored_tokens", scored);
        job.record("run_seconds", started.elapsed().as_secs_f64());
        job.finish()
    }
}
