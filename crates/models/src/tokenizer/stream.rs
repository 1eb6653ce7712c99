//! The text of tokens that come one at a time.

use super::Tokenizer;
use crate::Result;

/// Gives out text as soon as it is certain: no part of a character, and nothing that may begin a stop string.
#[derive(Debug)]
pub(crate) struct TextStream {
    /// The latest tokens. How one is spelt may depend on those before it.
    window: Vec<u32>,
    /// How many of them have been turned into text, and what they give alone.
    settled: (usize, String),
    held: String,
    stops: Vec<String>,
}

impl TextStream {
    /// For tokens that follow `prompt`.
    pub(crate) fn new(tokenizer: &Tokenizer, prompt: &[u32], stops: &[String]) -> Result<Self> {
        /// A character may take four tokens.
        const CONTEXT: usize = 4;
        let last = &prompt[prompt.len().saturating_sub(CONTEXT)..];
        let mut stream = Self {
            window: Vec::new(),
            settled: (0, String::new()),
            held: String::new(),
            stops: stops.into(),
        };
        for window in (0..last.len()).rev().map(|first| &last[first..]) {
            let text = tokenizer.decode(window)?;
            if !text.contains(char::REPLACEMENT_CHARACTER) {
                (stream.window, stream.settled) = (window.into(), (window.len(), text));
                break;
            }
        }
        Ok(stream)
    }

    /// The text that is now certain, and whether a stop string has ended it. After the `last` token all is.
    pub(crate) fn push(
        &mut self,
        tokenizer: &Tokenizer,
        token: Option<u32>,
        is_last: bool,
    ) -> Result<(String, bool)> {
        /// After so many tokens, bytes that make no character are not going to.
        const PATIENCE: usize = 32;
        self.window.extend(token);
        let text = tokenizer.decode(&self.window)?;
        let is_whole = !text.ends_with(char::REPLACEMENT_CHARACTER) || is_last;
        let same = text.chars().zip(self.settled.1.chars()).take_while(|it| it.0 == it.1);
        let new = &text[same.map(|it| it.0.len_utf8()).sum::<usize>()..];
        if !new.is_empty() && (is_whole || self.window.len() > self.settled.0 + PATIENCE) {
            self.held.push_str(new);
            self.window.drain(..self.settled.0);
            self.settled = (self.window.len(), tokenizer.decode(&self.window)?);
        }
        if let Some(end) = self.stops.iter().filter_map(|stop| self.held.find(stop)).min() {
            return Ok((self.held[..end].into(), true));
        }
        let may_begin = |at: &usize| {
            !is_last && self.stops.iter().any(|stop| stop.starts_with(&self.held[*at..]))
        };
        let certain =
            self.held.char_indices().map(|it| it.0).find(may_begin).unwrap_or(self.held.len());
        Ok((self.held.drain(..certain).collect(), false))
    }
}
