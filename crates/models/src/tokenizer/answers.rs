//! Which tokens of a conversation a model is to learn.

use super::{Message, Tokenizer, failed, template};
use crate::error::require;
use crate::{Error, Result};

impl Tokenizer {
    /// The tokens of a whole conversation, and the places of those that its answers are made of.
    pub(crate) fn encode_answers(&self, messages: &[Message]) -> Result<(Vec<u32>, Vec<u32>)> {
        let missing = || {
            Error::invalid(
                "it is a chat, but the model has no chat template; use a model that has, or plain texts",
            )
        };
        let source = self.template.as_deref().ok_or_else(missing)?;
        let render = |count: usize, opens_answer| {
            template::render(source, &messages[..count], &self.special_tokens, opens_answer)
        };
        let (whole, mut spans) =
            (render(messages.len(), false)?, Vec::<std::ops::Range<usize>>::new());
        for (place, answer) in
            messages.iter().enumerate().skip(1).filter(|it| it.1.role == "assistant")
        {
            let (before, after) = (render(place, true)?, render(place + 1, false)?);
            if whole.starts_with(&after) && after.starts_with(&before) {
                spans.push(before.len()..after.len());
                continue;
            }
            // The template writes a last turn differently. So take the answer's text, and the token that ends it.
            let (same, text) = (
                whole.bytes().zip(before.bytes()).take_while(|it| it.0 == it.1).count(),
                answer.content.trim(),
            );
            let from = whole.floor_char_boundary(same.max(spans.last().map_or(0, |it| it.end)));
            spans.extend(whole[from..].find(text).map(|at| from + at..from + at + text.len() + 1));
        }
        require!(
            !spans.is_empty(),
            "the chat has no answer to learn; add a message whose role is `assistant`"
        );
        let tokens = super::guarded(|| self.inner.encode(whole, false)).map_err(failed)?;
        let is_answer = |&(start, end): &(usize, usize)| {
            spans.iter().any(|it| it.start < end.max(start + 1) && start < it.end)
        };
        let places = (0..).zip(tokens.get_offsets()).skip(1).filter(|it| is_answer(it.1));
        Ok((tokens.get_ids().into(), places.map(|it| it.0).collect()))
    }
}
