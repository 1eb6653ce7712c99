//! One run whose program is compiled.

use std::fmt;
use std::sync::Arc;

use formats::Array;
use tilegraph::{Executable, Profile};

use super::Runner;
use super::program::{Program, Watch};
use super::source::{Inputs, Views};
use super::state::Pairs;
use super::trace::Packing;
use crate::runtime::padding::Tokens;
use crate::{Error, Graph, NamedArrays, Result};

/// A [`Runner`]'s inputs, with the program that will run them.
///
/// Where [shapes share a program](Runner#shapes), this describes it at its full capacity.
pub struct PreparedRun<'a> {
    runner: &'a Runner,
    inputs: Inputs<'a>,
    launch: Launch,
}

/// A program, with all that it must be told of one run's sizes.
pub(super) struct Launch {
    pub(super) program: Arc<Program>,
    /// The value of each symbol.
    pub(super) values: Vec<i64>,
    tokens: Option<Tokens>,
}

impl Launch {
    pub(super) fn new(
        runner: &Runner,
        inputs: &Views<'_>,
        (program, values): (Arc<Program>, Vec<i64>),
    ) -> Result<Self> {
        let mut launch = Self { program, values, tokens: None };
        if let Packing::On(packed) = &launch.program.trace.packing {
            let (probe, values) = (&launch.program.parts[1], &launch.values);
            let probed = probe.run(
                runner,
                &packed.probe,
                values,
                &bytes_of(inputs),
                Vec::new(),
                Watch::default(),
            );
            let probed = probed.map_err(|error| launch.explain(runner, inputs, error))?;
            launch.tokens = Some(Tokens::new(&packed.marks, &probed, values)?);
        }
        Ok(launch)
    }

    /// Runs on the bytes of each input that is no state, and on those of each state.
    pub(super) fn run(
        &self,
        runner: &Runner,
        inputs: &[&[u8]],
        states: Vec<&mut [u8]>,
        watch: Watch<'_>,
    ) -> Result<Vec<Array>> {
        let tables = self.tokens.iter().flat_map(|tokens| &tokens.tables);
        let inputs =
            Vec::from_iter(inputs.iter().copied().chain(tables.map(|it| bytemuck::cast_slice(it))));
        let Program { trace, parts, .. } = &*self.program;
        parts[0].run(runner, &trace.model, &self.values, &inputs, states, watch)
    }

    pub(super) fn why_padded(&self) -> Option<&str> {
        match &self.program.trace.packing {
            Packing::Impossible(why) => Some(why),
            _ => self.tokens.as_ref()?.why_padded.as_deref(),
        }
    }

    /// The failure of a run in the model's own terms. A program with capacities knows neither the
    /// true size of a table nor that an input is too long, so one with fixed sizes is asked.
    pub(super) fn explain(&self, runner: &Runner, inputs: &Views<'_>, error: Error) -> Error {
        let trace = &self.program.trace;
        let is_of_index = crate::runtime::session::is_of_index(&error);
        let error = trace.lookups.explain(error);
        if !trace.varies
            || !is_of_index
            || matches!(error, Error::IndexOutOfRange { input: Some(_), .. })
        {
            return error;
        }
        let again = runner.compile_fixed(inputs, &Pairs::default()).and_then(|fixed| {
            let launch = Self::new(runner, inputs, fixed)?;
            let outputs = launch.run(runner, &bytes_of(inputs), Vec::new(), Watch::default());
            outputs.map_err(|error| launch.program.trace.lookups.explain(error))
        });
        again.err().unwrap_or(error)
    }
}

fn bytes_of<'a>(inputs: &Views<'a>) -> Vec<&'a [u8]> {
    inputs.iter().map(|input| input.1.as_bytes()).collect()
}

impl<'a> PreparedRun<'a> {
    pub(super) fn new(runner: &'a Runner, inputs: Inputs<'a>) -> Result<Self> {
        let views = views_of(&inputs);
        let launch = Launch::new(runner, &views, runner.program_for(&views, &Pairs::default())?)?;
        Ok(Self { runner, inputs, launch })
    }

    /// Runs the model.
    pub fn run(&self) -> Result<NamedArrays> {
        self.run_with(Watch::default())
    }

    /// Runs the model, and asks `is_cancelled` before each step and each round of a loop. If that says so, the
    /// run fails with [`Error::Cancelled`].
    pub fn run_until(
        &self,
        is_cancelled: impl FnMut() -> bool + Send + 'static,
    ) -> Result<NamedArrays> {
        self.run_with(Watch { is_cancelled: Some(Box::new(is_cancelled)), profile: None })
    }

    /// Runs the model, and also returns its profile with the time of each step on this CPU.
    pub fn run_timed(&self) -> Result<(NamedArrays, Profile)> {
        let mut profile = None;
        let outputs = self.run_with(Watch { profile: Some(&mut profile), is_cancelled: None })?;
        Ok((outputs, profile.expect("a run that succeeds has used its program")))
    }

    /// Why the padding runs too, although [`pack_sequences`](crate::RunnerOptions::pack_sequences)
    /// is on.
    pub fn why_padded(&self) -> Option<&str> {
        self.launch.why_padded()
    }

    /// The program's graph, after every pass.
    pub fn graph(&self) -> &Graph {
        &self.launch.program.parts[0].compiled.graph
    }

    /// The compiled program.
    pub fn executable(&self) -> &Executable {
        &self.launch.program.parts[0].compiled.executable
    }

    /// The program's memory, exchange and cycles on the target.
    pub fn profile(&self) -> &Profile {
        self.executable().profile()
    }

    fn run_with(&self, watch: Watch<'_>) -> Result<NamedArrays> {
        let (launch, views) = (&self.launch, views_of(&self.inputs));
        let outputs = launch.run(self.runner, &bytes_of(&views), Vec::new(), watch);
        let outputs = outputs.map_err(|error| launch.explain(self.runner, &views, error))?;
        Ok(NamedArrays::new(&launch.program.trace.model.names, outputs))
    }
}

fn views_of<'a>(inputs: &'a Inputs<'_>) -> Vec<(&'a str, formats::ArrayView<'a>)> {
    inputs.iter().filter_map(|(name, values)| Some((*name, values.as_ref()?.view()))).collect()
}

impl fmt::Debug for PreparedRun<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PreparedRun({:?})", self.graph())
    }
}
