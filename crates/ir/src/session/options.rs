//! Choices about how a graph is compiled and run.

use tilegraph::{CompileOptions, Target};

/// Options for a [`Session`](crate::Session). The defaults suit the target.
#[derive(Clone, Debug)]
pub struct SessionOptions {
    pub(crate) target: Target,
    pub(crate) threads: Option<usize>,
    pub(crate) compile: CompileOptions,
}

impl SessionOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self { target: Target::host(), threads: None, compile: CompileOptions::new() }
    }

    /// The machine to plan for, in place of the host. Results are always computed on the host.
    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// The number of threads, in place of one for each core that this process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The options for compiling the lowered graph.
    pub fn compile_options(self, compile: CompileOptions) -> Self {
        Self { compile, ..self }
    }
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self::new()
    }
}
