//! A compiled graph that several threads run at once.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use tilegraph::{Engine, Profile};

use super::Runner;
use crate::compile::lower::{Ports, WeightStore};
use crate::compile::passes;
use crate::runtime::session::{Compiled, lock};
use crate::{Graph, Result, SessionOptions};

pub(super) struct Program {
    pub(super) compiled: Compiled,
    /// There are as many engines as runs have ever overlapped.
    idle: Mutex<Vec<Engine>>,
    /// Once it has, its runs no longer wait for the weight store, which compiling holds.
    has_weights: AtomicBool,
}

impl Program {
    /// Compiles a simplified graph.
    pub(super) fn new(
        mut graph: Graph,
        options: &SessionOptions,
        weights: &mut WeightStore,
    ) -> Result<Self> {
        passes::finish(&mut graph, options)?;
        let compiled = Compiled::new(graph, options, weights)?;
        Ok(Self { compiled, idle: Mutex::default(), has_weights: AtomicBool::new(false) })
    }

    /// Lends `run` an engine. With a place for a `profile`, its steps are timed.
    pub(super) fn with_engine<T>(
        &self,
        runner: &Runner,
        profile: Option<&mut Option<Profile>>,
        run: impl FnOnce(&Ports, &mut Engine) -> Result<T>,
    ) -> Result<T> {
        if !self.has_weights.load(Ordering::Acquire) {
            lock(&runner.weights).load()?;
            self.has_weights.store(true, Ordering::Release);
        }
        let idle = lock(&self.idle).pop();
        let mut engine = idle.map_or_else(|| self.compiled.engine(&runner.options.session), Ok)?;
        engine.set_timing(profile.is_some());
        let result = run(&self.compiled.ports, &mut engine);
        if let Some(profile) = profile {
            *profile = Some(engine.profile());
        }
        lock(&self.idle).push(engine);
        result
    }
}
