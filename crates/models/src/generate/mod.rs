//! Generating text, for several sequences at once.

mod cache;
mod chat;
mod decoder;
mod exported;
mod options;
mod perplexity;
mod sampling;
mod sequence;

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

pub use chat::Chat;
use decoder::{Decoder, Defined, Feed};
pub use options::GeneratorOptions;
pub use sampling::Sampling;
use sequence::Sequence;
pub use sequence::{Completion, Finish, SequenceId, Update};

use crate::error::require;
use crate::{Error, Model, Result};

/// While other sequences wait for their next token, a step reads about this many tokens of prompts.
const PROMPT_TOKENS_IN_A_STEP: usize = 512;
/// What ends a turn in the common templates. A GGUF file may name only the end of a whole text.
const ENDS_OF_TURNS: [&str; 4] = ["<|im_end|>", "<|eot_id|>", "<|end_of_text|>", "<|endoftext|>"];

/// A decoder with its weights and its cache. Sequences join and leave between [steps](Self::step), and no
/// sequence's tokens depend on the others.
///
/// ```no_run
/// use models::{Generator, GeneratorOptions, Model, Sampling};
///
/// let model = Model::load("distilbert/distilgpt2")?;
/// let mut generator = Generator::new(&model, &GeneratorOptions::new())?;
/// for prompt in ["The tide", "A good compiler"] {
///     generator.start(&model.tokenizer()?.encode(prompt)?, &Sampling::new().top_p(0.9).max_tokens(20))?;
/// }
/// while !generator.is_idle() {
///     for update in generator.step()? {
///         println!("{:?}: {:?}", update.sequence, update.text);
///     }
/// }
/// # Ok::<(), models::Error>(())
/// ```
pub struct Generator {
    model: Model,
    decoder: Box<dyn Decoder>,
    options: GeneratorOptions,
    context: usize,
    end_tokens: Vec<u32>,
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
    /// The conversations between their turns, oldest first, with the tokens that are in the cache.
    resting: VecDeque<(SequenceId, Vec<u32>)>,
    started: u64,
    /// The time spent on prompts, and on the tokens after each first.
    times: [Duration; 2],
}

impl Generator {
    /// Compiles all that generating needs, and reads the weights. An ONNX decoder does both as it first runs.
    pub fn new(model: &Model, options: &GeneratorOptions) -> Result<Self> {
        model.check_generates()?;
        let (config, sequences, chunk) = (model.config(), options.max_sequences, options.chunk);
        require!(
            (1..=1024).contains(&sequences),
            "{sequences} sequences cannot share a step; give 1 to 1024"
        );
        require!(
            (8..=1 << 14).contains(&chunk),
            "a chunk cannot have {chunk} tokens; give 8 to 16384"
        );
        let stated =
            || config.size_or("max_position_embeddings", config.size_or("n_positions", 1 << 24)?);
        let limit = model.outline().map_or_else(stated, |it| Ok(it.context))?;
        let context = options.context.unwrap_or(limit);
        require!(
            (1..=limit).contains(&context),
            "the context cannot be {context} tokens; the model allows 1 to {limit}"
        );
        let decoder = std::thread::scope(|scope| -> Result<Box<dyn Decoder>> {
            // Compiling uses one thread. Any error in the tokenizer shows again below.
            _ = std::thread::Builder::new().spawn_scoped(scope, || drop(model.tokenizer()));
            Ok(match model.onnx() {
                Some(exported) => Box::new(exported::Exported::new(exported, options)?),
                None => Box::new(Defined::new(model, options, context)?),
            })
        })?;
        Ok(Self {
            model: model.clone(),
            decoder,
            options: options.clone(),
            context,
            end_tokens: end_tokens(model)?,
            waiting: VecDeque::new(),
            running: Vec::new(),
            resting: VecDeque::new(),
            started: 0,
            times: Default::default(),
        })
    }

    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.context
    }

    /// Adds a sequence, which joins the next step that has room for it.
    pub fn start(&mut self, prompt: &[u32], sampling: &Sampling) -> Result<SequenceId> {
        self.check_prompt(prompt)?;
        let id = SequenceId(self.started);
        self.waiting.push_back(Sequence::new(id, prompt, sampling, self.model.tokenizer()?)?);
        self.started += 1;
        Ok(id)
    }

    /// An error unless a sequence could [start](Self::start) with these tokens.
    pub fn check_prompt(&self, prompt: &[u32]) -> Result<()> {
        require!(!prompt.is_empty(), "the prompt has no tokens; give some text");
        if prompt.len() > self.context {
            return Err(Error::TooLong {
                what: "prompt",
                tokens: prompt.len(),
                context: self.context,
            });
        }
        self.model.check_tokens(prompt)
    }

    /// Ends a sequence now, unless it has ended.
    pub fn cancel(&mut self, sequence: SequenceId) {
        self.waiting.retain(|it| it.id != sequence);
        self.running.retain(|it| it.id != sequence);
        self.resting.retain(|it| it.0 != sequence);
        self.decoder.rewind(sequence, 0);
    }

    /// Whether every sequence has ended.
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Gives each running sequence its next token, and reads on in the prompts of new ones. If that fails, the
    /// sequences that were running are cancelled.
    pub fn step(&mut self) -> Result<Vec<Update>> {
        self.admit();
        let mut updates = Vec::new();
        if let Err(error) = self.advance(&mut updates) {
            Vec::from_iter(self.running.iter().map(|it| it.id))
                .into_iter()
                .for_each(|it| self.cancel(it));
            return Err(error);
        }
        for ended in self.running.extract_if(.., |it| it.has_ended) {
            match ended.keeps_cache {
                true => self.resting.push_back((ended.id, ended.tokens[..ended.read].into())),
                false => _ = self.decoder.rewind(ended.id, 0),
            }
        }
        Ok(updates)
    }

    /// Generates one sequence to its end, and gives `on_text` each piece as it comes. No other may be running.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        sampling: &Sampling,
        on_text: impl FnMut(&str),
    ) -> Result<Completion> {
        self.check_idle()?;
        self.start(prompt, sampling)?;
        self.complete(prompt.len(), on_text)
    }

    /// The time so far on prompts, each up to its first new token.
    pub fn prompt_time(&self) -> Duration {
        self.times[0]
    }

    /// The time so far on all later tokens.
    pub fn generate_time(&self) -> Duration {
        self.times[1]
    }

    fn check_idle(&self) -> Result<()> {
        require!(
            self.is_idle(),
            "other sequences are running, whose tokens would be lost; use `start` and `step`"
        );
        Ok(())
    }

    /// Runs the only sequence to its end.
    fn complete(
        &mut self,
        prompt_tokens: usize,
        mut on_text: impl FnMut(&str),
    ) -> Result<Completion> {
        let mut completion = Completion::new(prompt_tokens);
        while !self.is_idle() {
            for update in self.step()? {
                on_text(&update.text);
                completion.add(&update);
            }
        }
        Ok(completion)
    }

    fn admit(&mut self) {
        while self.running.len() < self.options.max_sequences
            && let Some(sequence) = self.waiting.pop_front()
        {
            self.make_room();
            self.running.push(sequence);
        }
    }

    /// Leaves the cache room for one more sequence. A conversation that loses its place reads its tokens again.
    fn make_room(&mut self) {
        if self.running.len() + self.resting.len() >= self.options.max_sequences
            && let Some((oldest, _)) = self.resting.pop_front()
        {
            self.decoder.rewind(oldest, 0);
        }
    }

    fn advance(&mut self, updates: &mut Vec<Update>) -> Result<()> {
        let stepping = self.running.iter().enumerate().filter(|it| it.1.is_generating());
        self.read(&Vec::from_iter(stepping.map(|it| (it.0, 1))), true, updates)?;
        for _ in 0..PROMPT_TOKENS_IN_A_STEP.div_ceil(self.options.chunk) {
            let (mut room, mut shares) = (self.options.chunk, Vec::new());
            for (place, sequence) in
                self.running.iter().enumerate().filter(|it| !it.1.is_generating())
            {
                let unread = sequence.tokens.len() - sequence.read;
                // An export's arithmetic may depend on its shapes, so its prompts are cut the same way always.
                let share = if self.model.onnx().is_some() && room < self.options.chunk {
                    0
                } else {
                    unread.min(room)
                };
                shares.extend((share > 0).then_some((place, share)));
                room -= share;
            }
            self.read(&shares, false, updates)?;
        }
        Ok(())
    }

    /// Reads so many tokens of each of some running sequences. Those that have no more get a new one.
    fn read(
        &mut self,
        shares: &[(usize, usize)],
        is_step: bool,
        updates: &mut Vec<Update>,
    ) -> Result<()> {
        if shares.is_empty() {
            return Ok(());
        }
        let started = Instant::now();
        let feeds = Vec::from_iter(shares.iter().map(|&(place, count)| {
            let Sequence { id, tokens, read, .. } = &self.running[place];
            Feed { sequence: *id, tokens, new: *read..read + count }
        }));
        self.decoder.read(&feeds, is_step)?;
        let (mut rows, mut places, mut end) = (Vec::new(), Vec::new(), 0);
        for &(place, count) in shares {
            let sequence = &mut self.running[place];
            (sequence.read, end) = (sequence.read + count, end + count);
            if sequence.read == sequence.tokens.len() {
                rows.push(end - 1);
                places.push(place);
            }
        }
        let tokenizer = self.model.tokenizer()?;
        self.decoder.score(&rows, &mut |row, scores| {
            updates.push(self.running[places[row]].extend(
                scores,
                tokenizer,
                &self.end_tokens,
                self.context,
            )?);
            Ok(())
        })?;
        self.times[usize::from(is_step)] += started.elapsed();
        Ok(())
    }
}

/// The tokens that end a text: those that the generation settings name, or else the model's or the tokenizer's.
pub(crate) fn end_tokens(model: &Model) -> Result<Vec<u32>> {
    let (tokenizer, mut ends) =
        (model.tokenizer()?, model.generation_config()?.numbers("eos_token_id")?);
    if ends.is_empty() {
        ends = model.config().numbers("eos_token_id")?;
    }
    let mut ends = Vec::from_iter(ends.into_iter().map(|it| it as u32));
    if ends.is_empty() {
        ends.extend(tokenizer.special("eos_token"));
    }
    ends.extend(
        ENDS_OF_TURNS.iter().filter(|_| model.is_gguf()).filter_map(|it| tokenizer.token(it)),
    );
    Ok(ends)
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Generator({:?}, {} running)", self.model, self.running.len())
    }
}
