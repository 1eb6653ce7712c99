//! One text that is being generated, and what its caller is told of it.

use super::Sampling;
use super::sampling::Sampler;
use crate::tokenizer::TextStream;
use crate::{Result, Tokenizer};

/// Names one of a [`Generator`](crate::Generator)'s sequences. A later one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SequenceId(pub(super) u64);

/// Why a sequence ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended its text.
    End,
    /// A [stop string](Sampling::stop) came.
    Stop,
    /// It has [as many tokens](Sampling::max_tokens) as it may.
    MaxTokens,
    /// The context is full.
    Context,
}

/// A sequence's next token.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Update {
    /// Whose it is.
    pub sequence: SequenceId,
    /// The token, which may be the one that ends a text.
    pub token: u32,
    /// The text that is now certain. Part of a character, or what may begin a stop string, waits for a later update.
    pub text: String,
    /// Set on a sequence's last update.
    pub finish: Option<Finish>,
}

/// The updates of one sequence, added up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The new text.
    pub text: String,
    /// The new tokens.
    pub tokens: Vec<u32>,
    /// How many the prompt had.
    pub prompt_tokens: usize,
    /// Why it ended, once it has.
    pub finish: Option<Finish>,
}

impl Completion {
    /// One that has nothing yet.
    pub fn new(prompt_tokens: usize) -> Self {
        Self { text: String::new(), tokens: Vec::new(), prompt_tokens, finish: None }
    }

    /// Adds the next update.
    pub fn add(&mut self, update: &Update) {
        self.text.push_str(&update.text);
        self.tokens.push(update.token);
        self.finish = update.finish;
    }
}

pub(super) struct Sequence {
    pub(super) id: SequenceId,
    /// The prompt, and then the new tokens.
    pub(super) tokens: Vec<u32>,
    /// How many of them are in the cache.
    pub(super) read: usize,
    pub(super) keeps_cache: bool,
    pub(super) has_ended: bool,
    prompt_tokens: usize,
    sampling: Sampling,
    sampler: Sampler,
    text: TextStream,
}

impl Sequence {
    pub(super) fn new(
        id: SequenceId,
        prompt: &[u32],
        sampling: &Sampling,
        tokenizer: &Tokenizer,
    ) -> Result<Self> {
        sampling.check()?;
        Ok(Self {
            id,
            tokens: prompt.into(),
            read: 0,
            keeps_cache: false,
            has_ended: false,
            prompt_tokens: prompt.len(),
            sampling: sampling.clone(),
            sampler: Sampler::new(sampling, prompt),
            text: TextStream::new(tokenizer, prompt, &sampling.stops)?,
        })
    }

    /// Whether it is past its prompt.
    pub(super) fn is_generating(&self) -> bool {
        self.tokens.len() > self.prompt_tokens
    }

    /// Chooses its next token.
    pub(super) fn extend(
        &mut self,
        scores: &mut [f32],
        tokenizer: &Tokenizer,
        ends: &[u32],
        context: usize,
    ) -> Result<Update> {
        let token = self.sampler.choose(&self.sampling, scores)?;
        self.tokens.push(token);
        let reasons = [
            (Finish::End, !self.sampling.ignores_end && ends.contains(&token)),
            (Finish::MaxTokens, self.tokens.len() - self.prompt_tokens >= self.sampling.max_tokens),
            (Finish::Context, self.tokens.len() > context),
        ];
        let finish = reasons.into_iter().find(|it| it.1).map(|it| it.0);
        let (text, is_stopped) = self.text.push(
            tokenizer,
            (finish != Some(Finish::End)).then_some(token),
            finish.is_some(),
        )?;
        let finish = if is_stopped { Some(Finish::Stop) } else { finish };
        self.has_ended = finish.is_some();
        Ok(Update { sequence: self.id, token, text, finish })
    }
}
