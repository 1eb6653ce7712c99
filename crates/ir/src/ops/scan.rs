//! Loops that keep a result of every round.

use crate::error::require;
use crate::{Builder, Function, Result, Update, Value};

impl Builder {
    /// Calls `step` `count` times, with the round's number and the carried values. It returns their
    /// next values, and then any others. Each of those is stacked along a new first dimension.
    pub(crate) fn scan(
        &mut self,
        count: usize,
        initial: &[Value],
        step: &Function,
    ) -> Result<Vec<Value>> {
        let (results, mut start) = (self.results_of(step), initial.to_vec());
        require!(
            results.len() >= initial.len(),
            "it carries {} values, but its body returns {}",
            initial.len(),
            results.len()
        );
        for info in &results[initial.len()..] {
            start.push(self.filled(&info.with_shape([&[count], info.shape()].concat()), 0)?);
        }
        if count == 0 {
            return Ok(start);
        }
        self.repeat(count, &start, |b, round, carried| {
            let mut next = b.call(step, &[&[round], &carried[..initial.len()]].concat())?;
            for (next, &stack) in next.iter_mut().zip(carried).skip(initial.len()) {
                *next = b.scatter(Update::Replace, stack, round, *next, 0)?;
            }
            Ok(next)
        })
    }
}
