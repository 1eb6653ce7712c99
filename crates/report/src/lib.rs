//! A [`Profile`](tilegraph::Profile) for people to explore: as one [`html`] page, and as a
//! [`trace`] for Perfetto.
//!
//! ```
//! use tilegraph::{DType, Graph, Program, Target};
//!
//! let mut graph = Graph::new(Target::mk2());
//! let x = graph.add_mapped_variable(DType::F32, [64, 64], "x")?;
//! let y = graph.clone_tensor(&x, "y")?;
//! let executable = graph.compile(Program::copy(&x.transpose()?, &y)?)?;
//!
//! let page = report::html(executable.profile());
//! let trace = report::trace(executable.profile());
//! assert!(page.contains("copy x to y") && trace.contains("copy x to y"));
//! # Ok::<(), tilegraph::Error>(())
//! ```
//!
//! For times measured on this CPU as well, pass [`Engine::profile`](tilegraph::Engine::profile)
//! after a timed run, as `examples/write_report.rs` does.

#![forbid(unsafe_code)]

mod page;
mod trace;
mod walk;

pub use page::html;
pub use tilegraph;
pub use trace::trace;

use tilegraph::profile::Step;

/// The kind and the cycles of each phase of a step that takes any, in the order of running.
fn phases(step: &Step) -> impl Iterator<Item = (&'static str, u64)> + use<> {
    let (all, last) = (step.cycles, step.outputs.cycles);
    let phases = [
        ("sync", all.sync.saturating_sub(last.sync)),
        ("exchange", all.exchange.saturating_sub(last.exchange)),
        ("copy", all.copy),
        ("compute", all.compute),
        ("host", all.host),
        ("dram", all.dram),
        ("sync", last.sync),
        ("exchange", last.exchange),
    ];
    phases.into_iter().filter(|&(_, cycles)| cycles > 0)
}
