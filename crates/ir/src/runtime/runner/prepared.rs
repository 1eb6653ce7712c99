//! One run whose program is compiled.

use std::fmt;
use std::sync::Arc;

use formats::ArrayView;
use tilegraph::{Executable, Profile};

use super::packed::PackedBatch;
use super::program::Program;
use super::source::Inputs;
use super::{Form, Runner, ShapeEntry};
use crate::{Graph, NamedArrays, Result};

/// A [`Runner`]'s inputs, with the program that will run them.
///
/// Where [shapes share a program](Runner#shapes), that is the one that this describes, at its full
/// capacity. The little work before and after it is left out.
pub struct PreparedRun<'a> {
    runner: &'a Runner,
    inputs: Inputs<'a>,
    entry: Arc<ShapeEntry>,
    program: Arc<Program>,
    batch: Option<PackedBatch>,
}

impl<'a> PreparedRun<'a> {
    pub(super) fn new(runner: &'a Runner, inputs: Inputs<'a>) -> Result<Self> {
        let entry = runner.entry_for(&inputs)?;
        let (program, batch) = match &entry.form {
            Form::Whole { program, .. } => (program.clone(), None),
            Form::Split(parts) => {
                let batch = parts.start(runner, &arrays(&inputs));
                let batch = batch.map_err(|error| entry.lookups.explain(error))?;
                (runner.core_program(&parts.core, &batch.mask_shapes)?, Some(batch))
            }
        };
        Ok(Self { runner, inputs, entry, program, batch })
    }

    /// Runs the model.
    pub fn run(&self) -> Result<NamedArrays> {
        self.run_until(|| false)
    }

    /// Runs the model, and asks `is_cancelled` before each round of a loop. If that says so, the
    /// run fails with [`Error::Cancelled`](crate::Error::Cancelled).
    pub fn run_until(
        &self,
        is_cancelled: impl FnMut() -> bool + Send + 'static,
    ) -> Result<NamedArrays> {
        self.run_with(None, Box::new(is_cancelled))
    }

    /// Runs the model, and also returns its profile with the time of each step on this CPU.
    pub fn run_timed(&self) -> Result<(NamedArrays, Profile)> {
        let mut profile = None;
        let outputs = self.run_with(Some(&mut profile), Box::new(|| false))?;
        Ok((outputs, profile.expect("a run that succeeds has used its program")))
    }

    /// Why the padding runs too, although [`pack_sequences`](crate::RunnerOptions::pack_sequences)
    /// is on.
    pub fn why_padded(&self) -> Option<&str> {
        match &self.entry.form {
            Form::Whole { why_padded, .. } => why_padded.as_deref(),
            Form::Split(_) => self.batch.as_ref()?.why_padded.as_deref(),
        }
    }

    /// The program's graph, after every pass.
    pub fn graph(&self) -> &Graph {
        &self.program.compiled.graph
    }

    /// The compiled program.
    pub fn executable(&self) -> &Executable {
        &self.program.compiled.executable
    }

    /// The program's memory, exchange and cycles on the target.
    pub fn profile(&self) -> &Profile {
        self.executable().profile()
    }

    fn run_with(
        &self,
        profile: Option<&mut Option<Profile>>,
        is_cancelled: Box<dyn FnMut() -> bool + Send>,
    ) -> Result<NamedArrays> {
        let (runner, program, inputs) = (self.runner, &self.program, arrays(&self.inputs));
        let outputs = match (&self.entry.form, &self.batch) {
            (Form::Split(parts), Some(batch)) => {
                parts.finish(runner, program, &inputs, batch, profile)
            }
            // A graph with a loop is never split.
            _ => program.with_engine(runner, profile, |ports, engine| {
                engine.cancel_when(is_cancelled);
                let outputs = ports.run(engine, &inputs);
                engine.cancel_when(|| false);
                outputs
            }),
        };
        let outputs = outputs.map_err(|error| self.entry.lookups.explain(error))?;
        Ok(NamedArrays::new(&self.entry.output_names, outputs))
    }
}

fn arrays<'a>(inputs: &'a Inputs<'_>) -> Vec<ArrayView<'a>> {
    inputs.iter().map(|input| input.1.view()).collect()
}

impl fmt::Debug for PreparedRun<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PreparedRun({:?})", self.graph())
    }
}
