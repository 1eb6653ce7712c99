//! One run whose program is compiled.

use std::fmt;
use std::sync::Arc;

use formats::Array;
use tilegraph::{Executable, Profile};

use super::packed::Batch;
use super::program::Program;
use super::source::Inputs;
use super::{Form, Runner, Shaped};
use crate::{Graph, NamedArrays, Result};

/// A [`Runner`]'s inputs, with the program that will run them.
///
/// Where [shapes share a program](Runner#shapes), that is the one that this describes, at its full
/// capacity. The little work before and after it is left out.
pub struct PreparedRun<'a> {
    runner: &'a Runner,
    inputs: Inputs<'a>,
    shaped: Arc<Shaped>,
    program: Arc<Program>,
    batch: Option<Batch>,
}

impl<'a> PreparedRun<'a> {
    pub(super) fn new(runner: &'a Runner, inputs: Inputs<'a>) -> Result<Self> {
        let shaped = runner.shaped(&inputs)?;
        let (program, batch) = match &shaped.form {
            Form::Whole { program, .. } => (program.clone(), None),
            Form::Split(parts) => {
                let batch = parts.start(runner, &arrays(&inputs));
                let batch = batch.map_err(|error| shaped.lookups.explain(error))?;
                (runner.core_program(&parts.core, &batch.mask_shapes)?, Some(batch))
            }
        };
        Ok(Self { runner, inputs, shaped, program, batch })
    }

    /// Runs the model.
    pub fn run(&self) -> Result<NamedArrays> {
        self.run_with(None)
    }

    /// Runs the model, and also returns its profile with the time of each step on this CPU.
    pub fn run_timed(&self) -> Result<(NamedArrays, Profile)> {
        let mut profile = None;
        let outputs = self.run_with(Some(&mut profile))?;
        Ok((outputs, profile.expect("a run that succeeds has used its program")))
    }

    /// Why the padding runs too, although [`pack_sequences`](crate::RunnerOptions::pack_sequences)
    /// is on.
    pub fn why_padded(&self) -> Option<&str> {
        match &self.shaped.form {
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

    fn run_with(&self, profile: Option<&mut Option<Profile>>) -> Result<NamedArrays> {
        let (runner, program, inputs) = (self.runner, &self.program, arrays(&self.inputs));
        let outputs = match (&self.shaped.form, &self.batch) {
            (Form::Split(parts), Some(batch)) => {
                parts.finish(runner, program, &inputs, batch, profile)
            }
            _ => program.with_engine(runner, profile, |ports, engine| ports.run(engine, &inputs)),
        };
        let outputs = outputs.map_err(|error| self.shaped.lookups.explain(error))?;
        Ok(NamedArrays::new(&self.shaped.output_names, outputs))
    }
}

fn arrays<'a>(inputs: &'a Inputs<'_>) -> Vec<&'a Array> {
    inputs.iter().map(|input| &*input.1).collect()
}

impl fmt::Debug for PreparedRun<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PreparedRun({:?})", self.graph())
    }
}
