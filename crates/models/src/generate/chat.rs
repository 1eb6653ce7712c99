//! A conversation that keeps its cache between turns.

use super::sequence::Sequence;
use super::{Completion, Generator, Sampling, SequenceId};
use crate::{Message, Result};

/// The turns of a conversation. Each new one reads only the tokens that the cache lacks.
///
/// Several may take turns on one [`Generator`]. The example `chat` is a whole program.
#[derive(Debug, Default)]
pub struct Chat {
    messages: Vec<Message>,
    sequence: Option<SequenceId>,
    reused: usize,
}

impl Chat {
    /// One that goes on from these messages, such as a [system](Message::system) message or none.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self { messages: messages.into_iter().collect(), ..Self::default() }
    }

    /// All that has been said.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// How many tokens of the last turn's prompt were in the cache already.
    pub fn reused_tokens(&self) -> usize {
        self.reused
    }

    /// Adds the user's turn and the model's answer, of which `on_text` gets each piece as it comes. After an
    /// error, neither is added.
    pub fn say(
        &mut self,
        generator: &mut Generator,
        text: &str,
        sampling: &Sampling,
        on_text: impl FnMut(&str),
    ) -> Result<Completion> {
        let (asked, model) =
            ([&self.messages[..], &[Message::user(text)]].concat(), generator.model.clone());
        let prompt = model.tokenizer()?.encode_chat(&asked)?;
        generator.check_idle().and_then(|()| generator.check_prompt(&prompt))?;
        let mut sequence =
            Sequence::new(SequenceId(generator.started), &prompt, sampling, model.tokenizer()?)?;
        generator.started += 1;
        // A template may rewrite earlier turns, so only the tokens that are the same are kept.
        let place = generator.resting.iter().position(|it| Some(it.0) == self.sequence);
        if let Some((id, cached)) = place.and_then(|it| generator.resting.remove(it)) {
            let same = cached
                .iter()
                .zip(&prompt[..prompt.len() - 1])
                .take_while(|it| it.0 == it.1)
                .count();
            (sequence.id, sequence.read) = (id, generator.decoder.rewind(id, same));
        }
        (sequence.keeps_cache, self.sequence, self.reused) =
            (true, Some(sequence.id), sequence.read);
        generator.waiting.push_back(sequence);
        let answer = generator.complete(prompt.len(), on_text)?;
        self.messages = [asked, vec![Message::assistant(answer.text.trim_start())]].concat();
        Ok(answer)
    }
}
