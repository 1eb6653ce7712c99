//! A graph that has been through every pass, lowered and compiled.

use tilegraph::{Engine, Executable};

use crate::compile::alias::Record;
use crate::compile::lower::{Lowered, Ports, WeightStore, lower};
use crate::{Graph, Result, SessionOptions};

/// What any number of engines can share.
pub(crate) struct Compiled {
    pub(crate) graph: Graph,
    pub(crate) executable: Executable,
    pub(crate) ports: Ports,
    pub(crate) aliases: Record,
}

impl Compiled {
    /// Compiles a graph that the passes have readied. The weights that it is the first to use are
    /// added to `weights`.
    pub(crate) fn new(
        ir: Graph,
        options: &SessionOptions,
        weights: &mut WeightStore,
    ) -> Result<Self> {
        let Lowered { graph, program, ports, aliases } =
            tracing::debug_span!("lower").in_scope(|| lower(&ir, options, weights))?;
        let executable = tracing::debug_span!("compile")
            .in_scope(|| graph.compile_with(program, &options.compile))?;
        Ok(Self { graph: ir, executable, ports, aliases })
    }

    pub(crate) fn engine(&self, options: &SessionOptions) -> Result<Engine> {
        Ok(match options.threads {
            Some(threads) => Engine::with_threads(&self.executable, threads)?,
            None => Engine::new(&self.executable)?,
        })
    }
}
