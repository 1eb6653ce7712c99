//! Measuring each step's time on this CPU.

use super::Engine;
use crate::Profile;
use crate::profile::Measured;

impl Engine {
    /// Whether runs measure the time of each step, for [`profile`](Self::profile). Either value
    /// forgets the measurements so far. A timed run reads the clock twice a step, and still
    /// allocates nothing.
    ///
    /// ```
    /// # use tilegraph::{DType, Engine, Graph, Program, Target};
    /// let mut graph = Graph::new(Target::host());
    /// let x = graph.add_mapped_variable(DType::F32, [1000], "x")?;
    /// let y = graph.clone_tensor(&x, "y")?;
    /// let mut engine = Engine::new(&graph.compile(Program::repeat(5, Program::copy(&x, &y)?))?)?;
    /// engine.set_timing(true);
    /// engine.run()?;
    /// assert_eq!(engine.profile().steps()[0].measured.map(|time| time.executions), Some(5));
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn set_timing(&mut self, timing: bool) {
        let last = self.executable.0.entries.last().filter(|_| timing);
        let times = last.map_or(0, |entry| *entry.root.times.end() as usize + 1);
        self.clocks = vec![Measured::default(); times];
    }

    /// The [executable's profile](crate::Executable::profile), with what runs have measured since
    /// [timing](Self::set_timing) was switched on.
    pub fn profile(&self) -> Profile {
        self.executable.analysis().measured(&self.clocks)
    }
}
