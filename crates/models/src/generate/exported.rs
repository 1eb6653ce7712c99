//! Generating with a decoder that was exported to ONNX. Its sequences take turns.

use std::collections::HashMap;

use ir::onnx::Port;
use ir::{Array, DType, Runner, RunnerOptions, State};

use super::decoder::{Decoder, Feed};
use super::{GeneratorOptions, SequenceId};
use crate::error::require;
use crate::{Error, Result};

const INPUTS: [&str; 5] =
    ["input_ids", "attention_mask", "position_ids", "cache_position", "use_cache_branch"];

pub(super) struct Exported {
    runner: Runner,
    /// Those of [`INPUTS`] that it takes.
    inputs: Vec<String>,
    /// A sequence's cache before its first token. Without one, each run reads all the tokens again.
    empty: Option<State>,
    /// Each sequence's cache, and the tokens in it.
    caches: HashMap<SequenceId, (State, usize)>,
    /// For each feed of the last read, its logits and its number of tokens.
    logits: Vec<(Array, usize)>,
}

impl Exported {
    pub(super) fn new(model: &ir::Model, options: &GeneratorOptions) -> Result<Self> {
        let pairs = model.cache_pairs();
        let inputs = model
            .inputs()
            .iter()
            .map(Port::name)
            .filter(|name| pairs.iter().all(|it| it.0 != *name));
        let inputs = Vec::from_iter(inputs.map(String::from));
        if let Some(name) = inputs.iter().find(|it| !INPUTS.contains(&it.as_str())) {
            return Err(Error::invalid(format_args!(
                "the decoder takes `{name}`, but generating can give only a cache and `{}`",
                INPUTS.join("`, `")
            )));
        }
        require!(
            model.outputs().iter().any(|it| it.name() == "logits"),
            "the model has no output `logits`, so it cannot generate; export it with its language head"
        );
        let runner =
            Runner::new(model, &RunnerOptions::new().session_options(options.session.clone()))?;
        let empty = (!pairs.is_empty()).then(|| runner.state(&pairs)).transpose()?;
        Ok(Self { runner, inputs, empty, caches: HashMap::new(), logits: Vec::new() })
    }

    fn run(&mut self, Feed { sequence, tokens, new }: &Feed<'_>) -> Result<Array> {
        let read = if self.empty.is_some() { new.clone() } else { 0..new.end };
        let input = |name: &str| match name {
            "input_ids" => Array::from_vec(
                &[1, read.len()],
                tokens[read.clone()].iter().map(|&it| i64::from(it)).collect(),
            ),
            "attention_mask" => Array::from_vec(&[1, read.end], vec![1i64; read.end]),
            "use_cache_branch" => Array::from_vec(&[1], vec![formats::Bool::from(read.start > 0)]),
            _ => {
                let shape = &[1, read.len()][usize::from(name == "cache_position")..];
                Array::from_vec(shape, read.clone().map(|it| it as i64).collect())
            }
        };
        let arrays = self.inputs.iter().map(|name| input(name)).collect::<Result<Vec<_>, _>>()?;
        let inputs = Vec::from_iter(self.inputs.iter().map(String::as_str).zip(&arrays));
        let outputs = match &self.empty {
            None => self.runner.run(&inputs)?,
            Some(empty) => {
                let (state, len) =
                    self.caches.entry(*sequence).or_insert_with(|| (empty.clone(), 0));
                self.runner.run_with_state(state, &inputs).inspect(|_| *len = read.end)?
            }
        };
        let logits = outputs.get("logits")?;
        require!(
            matches!(logits.shape(), [1, _, _]) && !logits.is_empty(),
            "the logits are {:?}, but a decoder's are [batch, sequence, vocabulary]",
            logits.shape()
        );
        Ok(logits.convert(DType::F32)?)
    }
}

impl Decoder for Exported {
    fn read(&mut self, feeds: &[Feed<'_>], _: bool) -> Result<()> {
        self.logits.clear();
        for feed in feeds {
            let logits = self.run(feed)?;
            self.logits.push((logits, feed.new.len()));
        }
        Ok(())
    }

    fn score(
        &mut self,
        rows: &[usize],
        visit: &mut dyn FnMut(usize, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let mut end = 0;
        for (logits, count) in &mut self.logits {
            let (start, [given, words]) = (end, [1, 2].map(|dim| logits.shape()[dim]));
            end += *count;
            for (place, row) in rows.iter().enumerate().filter(|it| (start..end).contains(it.1)) {
                let row = given
                    .checked_sub(end - row)
                    .ok_or_else(|| Error::invalid("the decoder scores only its last token"))?;
                visit(place, &mut logits.as_mut_slice()?[row * words..][..words])?;
            }
        }
        Ok(())
    }

    fn rewind(&mut self, sequence: SequenceId, len: usize) -> usize {
        // An exported cache can only grow.
        if self.empty.is_none() || self.caches.get(&sequence).is_some_and(|it| it.1 == len) {
            return len;
        }
        self.caches.remove(&sequence);
        0
    }
}
