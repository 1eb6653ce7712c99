//! How well a decoder predicts a text.

use super::decoder::Feed;
use super::sampling::greatest;
use super::{Generator, SequenceId};
use crate::error::require;
use crate::{Error, Result};

impl Generator {
    /// The natural logarithm of the probability of each token but the first, given those before it.
    pub fn log_probabilities(&mut self, tokens: &[u32]) -> Result<Vec<f64>> {
        self.check_idle().and_then(|()| self.check_prompt(tokens))?;
        let (sequence, mut all) = (SequenceId(self.started), Vec::new());
        self.started += 1;
        self.make_room();
        let outcome = (0..tokens.len() - 1).step_by(self.options.chunk).try_for_each(|first| {
            let new = first..(first + self.options.chunk).min(tokens.len() - 1);
            let rows = Vec::from_iter(0..new.len());
            self.decoder.read(&[Feed { sequence, tokens, new }], false)?;
            self.decoder.score(&rows, &mut |row, scores| {
                let (best, next) = (greatest(scores)?, tokens[first + row + 1]);
                let own = scores
                    .get(next as usize)
                    .ok_or_else(|| Error::invalid(format_args!("the token {next} has no score")))?;
                let total: f64 = scores.iter().map(|it| f64::from((it - best).exp())).sum();
                all.push(f64::from(own - best) - total.ln());
                Ok(())
            })
        });
        self.decoder.rewind(sequence, 0);
        outcome.map(|()| all)
    }

    /// The perplexity of `tokens` in consecutive windows of this many. A short last one is dropped, and all but
    /// the first token of each is scored. `on_window` is called after each.
    pub fn perplexity(
        &mut self,
        tokens: &[u32],
        window: usize,
        mut on_window: impl FnMut(),
    ) -> Result<f64> {
        require!(window > 1, "a window of {window} has no token to score; give at least 2");
        if window > self.context {
            return Err(Error::TooLong { what: "window", tokens: window, context: self.context });
        }
        require!(
            tokens.len() >= window,
            "the text has {} tokens, which is less than a window of {window}; give a smaller window",
            tokens.len()
        );
        let mut sum = 0.0;
        for window in tokens.chunks_exact(window) {
            sum += self.log_probabilities(window)?.iter().sum::<f64>();
            on_window();
        }
        Ok((-sum / (tokens.len() / window * (window - 1)) as f64).exp())
    }
}
