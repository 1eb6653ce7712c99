//! From a graph and its programs to an executable.
//!
//! [`schedule`] expands calls and gives every event a time, making a [`step`] of each compute set
//! and [`copy`]. Each step's [`effects`] are found once, and [`race`] proves them disjoint.
//! [`liveness`] turns effects into lifetimes, [`storage`] gives each variable an address, and
//! [`placement`] packs the temporaries into the arena.

mod copy;
mod effects;
mod executable;
mod footprint;
mod listing;
mod liveness;
mod placement;
mod race;
mod schedule;
mod step;
mod storage;
pub(crate) mod threads;

use std::sync::{Arc, OnceLock};

pub(crate) use copy::is_copy;
pub use executable::Executable;
pub(crate) use executable::{Compiled, Entry};
pub(crate) use footprint::Tiles;
pub(crate) use liveness::Lifetime;
pub(crate) use schedule::{Node, Op, Probe, Time};
pub(crate) use step::Step;
pub(crate) use storage::{Home, MemoryMap, Use};

use crate::{Error, Graph, Program, Result};

/// Choices for [`Graph::compile_with`]. None changes the result of a correct program.
#[derive(Clone, Debug)]
#[must_use]
pub struct CompileOptions {
    reuse_memory: bool,
    poison: bool,
    allow_out_of_memory: bool,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self { reuse_memory: true, poison: false, allow_out_of_memory: false }
    }
}

impl CompileOptions {
    /// The defaults: temporaries share memory, nothing is poisoned, and every tile must fit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether temporaries that are never live together share memory. If not, every variable has
    /// its own and keeps its value between runs.
    pub fn reuse_memory(self, reuse_memory: bool) -> Self {
        Self { reuse_memory, ..self }
    }

    /// Whether to fill each dead temporary with ones, which is NaN in every float type. It is slow,
    /// and shows up a codelet that reads an output field or leaves part of one unwritten.
    pub fn poison(self, poison: bool) -> Self {
        Self { poison, ..self }
    }

    /// Whether to go on although a tile of the target needs more memory than it has. The program
    /// still runs on this CPU, and its [profile](Executable::profile) shows the overflow.
    pub fn allow_out_of_memory(self, allow_out_of_memory: bool) -> Self {
        Self { allow_out_of_memory, ..self }
    }
}

impl Graph {
    /// Checks `program`, proves that its vertices do not race, and plans its memory. It is an
    /// error if a tile of the target [overflows](crate::profile::Overflow).
    ///
    /// The graph can go on changing and be compiled again; the executable stays as it is.
    pub fn compile(&self, program: impl Into<Program>) -> Result<Executable> {
        self.compile_with(program, &CompileOptions::new())
    }

    /// Like [`compile`](Self::compile), with options.
    pub fn compile_with(
        &self,
        program: impl Into<Program>,
        options: &CompileOptions,
    ) -> Result<Executable> {
        self.compile_many([program.into()], options)
    }

    /// Compiles several programs over the same variables, for
    /// [`Engine::run_program`](crate::Engine::run_program) to choose from by number.
    pub fn compile_many(
        &self,
        programs: impl IntoIterator<Item = Program>,
        options: &CompileOptions,
    ) -> Result<Executable> {
        let programs: Vec<Program> = programs.into_iter().collect();
        let schedule = schedule::build(self, &programs)?;
        let lifetimes = liveness::analyse(self, &schedule);
        let memory = storage::assign(self, &lifetimes, options)?;
        let entries =
            schedule.roots.into_iter().map(|root| Entry::new(root, &schedule.steps, &memory));
        let executable = Executable(Arc::new(Compiled {
            graph: self.identity().clone(),
            target: self.shared_target().clone(),
            variables: self.variables().to_vec(),
            initial_values: self.initial_values().to_vec(),
            ports: self.ports(),
            streams: self.streams().to_vec(),
            entries: entries.collect(),
            scratch_bytes: schedule.steps.iter().map(|step| step.scratch_bytes).max().unwrap_or(0),
            steps: schedule.steps,
            labels: schedule.labels.into_iter().collect(),
            replicas: self.replicas(),
            lifetimes,
            memory,
            analysis: OnceLock::new(),
            is_used_whole: OnceLock::new(),
        }));
        if !options.allow_out_of_memory
            && self.target().bytes_per_tile().is_some()
            && let Some(overflow) = executable.profile().overflow()
        {
            return Err(Error::TileOverflow(Box::new(overflow)));
        }
        Ok(executable)
    }
}
