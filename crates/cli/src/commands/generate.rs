//! `tilegraph generate`.

use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result};
use ir::DType;
use models::{
    Chat, Completion, Finish, Generator, GeneratorOptions, Message, Model, Sampling, SequenceId,
};
use serde_json::json;

use crate::flags::{TextModelFlags, ensure_usage, float_type};
use crate::job::Job;
use crate::output::{self, note, warn};
use crate::texts::TextFlags;

/// How many prompts of a file may be under way, or done and waiting for an earlier one to be printed.
const AHEAD: usize = 256;

#[derive(Debug, clap::Args)]
pub(crate) struct Generate {
    /// A prompt. Several run together. With none and no --input, a terminal is a chat, and a pipe is the prompt
    #[arg(
        long = "prompt",
        value_name = "TEXT",
        conflicts_with = "input",
        allow_hyphen_values = true
    )]
    prompts: Vec<String>,
    #[command(flatten)]
    texts: TextFlags,
    /// Continue each prompt as it is, with no chat template
    #[arg(long)]
    raw: bool,
    /// Instructions that come before each prompt, in place of the template's own
    #[arg(long, value_name = "TEXT", conflicts_with = "raw", allow_hyphen_values = true)]
    system: Option<String>,
    #[command(flatten)]
    sampling: SamplingFlags,
    /// The most sequences that share a step
    #[arg(long, value_name = "N", default_value = "12")]
    batch_size: usize,
    /// The most tokens in a sequence [default: the model's own limit]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// The type of the cached keys and values [default: half with quantised weights, else float]
    #[arg(long, value_name = "TYPE", value_parser = float_type)]
    cache_type: Option<DType>,
    #[command(flatten)]
    pub(super) model: TextModelFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Sampling, by default as in the model's generation_config.json")]
struct SamplingFlags {
    /// The most new tokens for each prompt [default: 512]
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroUsize>,
    /// What the scores are divided by. With 0, each token is the likeliest
    #[arg(long, value_name = "X")]
    temperature: Option<f64>,
    /// Draw from this many of the likeliest tokens, or with 0 from all
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Draw from the fewest tokens that have this probability together
    #[arg(long, value_name = "X")]
    top_p: Option<f64>,
    /// Draw from the tokens that have at least this fraction of the greatest probability
    #[arg(long, value_name = "X")]
    min_p: Option<f64>,
    /// Lower the score of each token that has come already by this factor. 1 is none
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f64>,
    /// The seed of each sequence's draws
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// End a text before this string. It may be given more than once
    #[arg(long = "stop", value_name = "TEXT", allow_hyphen_values = true)]
    stops: Vec<String>,
    /// Go on past the token that ends a text
    #[arg(long)]
    ignore_eos: bool,
}

impl SamplingFlags {
    fn apply(&self, mut all: Sampling) -> Sampling {
        all = self.max_tokens.into_iter().fold(all, |all, it| all.max_tokens(it.get()));
        all = self.temperature.into_iter().fold(all, Sampling::temperature);
        all = self.top_k.into_iter().fold(all, Sampling::top_k);
        all = self.top_p.into_iter().fold(all, Sampling::top_p);
        all = self.min_p.into_iter().fold(all, Sampling::min_p);
        all = self.repetition_penalty.into_iter().fold(all, Sampling::repetition_penalty);
        self.stops
            .iter()
            .fold(all, |all, it| all.stop(it))
            .seed(self.seed)
            .ignore_end(self.ignore_eos)
    }
}

impl Generate {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let (started, is_json) = (Instant::now(), self.model.job.json);
        let is_chat =
            self.prompts.is_empty() && self.texts.input.is_none() && io::stdin().is_terminal();
        ensure_usage!(
            !is_chat || !is_json && !self.raw,
            "give a --prompt, or a file of them with --input"
        );
        let prompts = if is_chat { Vec::new() } else { self.read_prompts()? };
        let options = GeneratorOptions::new().session_options(self.model.session_options()?);
        let options = self.context.into_iter().fold(options, GeneratorOptions::context);
        let options = self.cache_type.into_iter().fold(options, GeneratorOptions::cache_type);
        let model = self.model.source.load()?;
        let sampling = self.sampling.apply(model.sampling()?);
        let mut generator = Generator::new(
            &model,
            &options.max_sequences(self.batch_size.min(prompts.len().max(1))),
        )?;
        let load_time = started.elapsed();
        if is_chat {
            return self.chat(&model, &mut generator, &sampling, out);
        }
        let encode = |(place, text): (String, String)| {
            let tokens =
                self.encode(&model, &text).and_then(|it| generator.check_prompt(&it).map(|()| it));
            if place.is_empty() { Ok(tokens?) } else { tokens.context(place) }
        };
        let prompts = prompts.into_iter().map(encode).collect::<Result<Vec<_>>>()?;
        let mut results = Vec::new();
        let cut_short = generate_all(
            &mut generator,
            &prompts,
            &sampling,
            (!is_json).then_some(&mut *out),
            |it| {
                let finish = it
                    .finish
                    .map(|it| format!("{it:?}").replace("Tokens", "_tokens").to_lowercase());
                results.extend(is_json.then(|| json!({"text": it.text, "tokens": it.tokens, "prompt_tokens": it.prompt_tokens, "finish": finish})));
            },
        )?;
        self.report_cuts(cut_short);
        let mut job = Job::untimed(&self.model.job, out);
        job.record("results", results);
        job.record("load_seconds", load_time.as_secs_f64());
        job.record("prompt_seconds", generator.prompt_time().as_secs_f64());
        job.record("generate_seconds", generator.generate_time().as_secs_f64());
        job.finish()
    }

    /// Each prompt, after where it is from.
    fn read_prompts(&self) -> Result<Vec<(String, String)>> {
        if let Some(path) = &self.texts.input {
            let rows =
                self.texts.open(path, None)?.collect::<Result<Vec<_>>>()?.into_iter().flatten();
            return Ok(rows
                .map(|row| (format!("`{}`, line {}", path.display(), row.line), row.text))
                .collect());
        } else if self.prompts.is_empty() {
            let text = io::read_to_string(io::stdin())
                .context("cannot read the prompt from standard input")?;
            ensure_usage!(
                !text.trim().is_empty(),
                "give a --prompt, or a file of them with --input"
            );
            return Ok(vec![(
                String::new(),
                text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into(),
            )]);
        }
        let place = |number: usize| {
            if self.prompts.len() > 1 { format!("prompt {number}") } else { String::new() }
        };
        Ok((1..).map(place).zip(self.prompts.iter().cloned()).collect())
    }

    fn encode(&self, model: &Model, text: &str) -> models::Result<Vec<u32>> {
        let tokenizer = model.tokenizer()?;
        match self.raw || !tokenizer.has_chat_template() && self.system.is_none() {
            true => tokenizer.encode(text),
            false => tokenizer.encode_chat(&Vec::from_iter(
                self.system.iter().map(Message::system).chain([Message::user(text)]),
            )),
        }
    }

    fn chat(
        &self,
        model: &Model,
        generator: &mut Generator,
        sampling: &Sampling,
        out: &mut dyn Write,
    ) -> Result<()> {
        anyhow::ensure!(
            model.tokenizer()?.has_chat_template(),
            "the model has no chat template; give it a --prompt to continue"
        );
        let new_chat = || Chat::new(self.system.iter().map(Message::system));
        let (mut chat, mut lines) = (new_chat(), io::stdin().lock().split(b'\n'));
        note("Type a message. /new starts again, and /quit or Ctrl-D ends.");
        loop {
            write!(out, "> ").and_then(|()| out.flush())?;
            let Some(line) = lines.next().transpose()? else { return Ok(writeln!(out)?) };
            match String::from_utf8_lossy(&line).trim() {
                "" => {}
                "/quit" => return Ok(()),
                "/new" => chat = new_chat(),
                text => match chat.say(generator, text, sampling, |it| {
                    _ = write!(out, "{it}").and_then(|()| out.flush())
                }) {
                    Ok(answer) => {
                        writeln!(out, "\n")?;
                        self.report_cuts(
                            [Finish::MaxTokens, Finish::Context]
                                .map(|it| usize::from(answer.finish == Some(it))),
                        );
                    }
                    Err(models::Error::TooLong { .. }) => {
                        warn("that would pass the context; say less, or start again with /new")
                    }
                    Err(error) => output::error(&error.into()),
                },
            }
        }
    }

    /// Nothing is said of a limit that the user chose.
    fn report_cuts(&self, [at_limit, at_context]: [usize; 2]) {
        if at_limit > 0 && self.sampling.max_tokens.is_none() {
            warn(format_args!(
                "{at_limit} of the answers were cut short; allow more with --max-tokens"
            ));
        }
        if at_context > 0 {
            warn(format_args!(
                "{at_context} of the answers were cut short, because the context was full"
            ));
        }
    }
}

/// Gives `on_end` each completion in the prompts' order, and streams the earliest that is not done to `out`.
/// Says how many reached their limit, and how many the end of the context.
fn generate_all(
    generator: &mut Generator,
    prompts: &[Vec<u32>],
    sampling: &Sampling,
    mut out: Option<&mut dyn Write>,
    mut on_end: impl FnMut(Completion),
) -> Result<[usize; 2]> {
    let (mut open, mut unstarted) = (VecDeque::<(SequenceId, Completion)>::new(), prompts.iter());
    let (mut ended, mut shown, mut cuts) = (0, None, [0; 2]);
    while ended < prompts.len() {
        for prompt in unstarted.by_ref().take(AHEAD - open.len()) {
            open.push_back((generator.start(prompt, sampling)?, Completion::new(prompt.len())));
        }
        for update in generator.step()? {
            open.iter_mut().filter(|it| it.0 == update.sequence).for_each(|it| it.1.add(&update));
        }
        while let Some((_, first)) = open.front() {
            if let Some(out) = &mut out {
                if shown.is_none() && prompts.len() > 1 {
                    writeln!(out, "{}[{}]", if ended > 0 { "\n" } else { "" }, ended + 1)?;
                }
                let end = if first.finish.is_some() { "\n" } else { "" };
                write!(
                    out,
                    "{}{end}",
                    &first.text[shown.replace(first.text.len()).unwrap_or(0)..]
                )?;
                out.flush()?;
            }
            let Some((_, done)) = open.pop_front_if(|it| it.1.finish.is_some()) else { break };
            cuts[0] += usize::from(done.finish == Some(Finish::MaxTokens));
            cuts[1] += usize::from(done.finish == Some(Finish::Context));
            (ended, shown) = (ended + 1, None);
            on_end(done);
        }
    }
    Ok(cuts)
}
