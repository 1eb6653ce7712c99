//! The passes, in order.

mod duplicates;
mod fold;
mod outline;
mod prune;
mod schedule;
#[cfg(test)]
mod testing;
mod views;

use crate::{Graph, Result, SessionOptions};

struct Pass {
    name: &'static str,
    run: fn(&mut Graph, &SessionOptions) -> Result<()>,
}

const PASSES: &[Pass] = &[
    Pass { name: "remove idle dropout", run: |graph, _| graph.switch_dropout(None) },
    Pass { name: "prune", run: prune::run },
    Pass { name: "fold constants", run: fold::run },
    Pass { name: "merge duplicates", run: duplicates::run },
    Pass { name: "prune", run: prune::run },
    Pass { name: "schedule", run: schedule::run },
    Pass { name: "outline", run: outline::run },
];

/// Readies `graph` for lowering.
pub(crate) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    for pass in PASSES {
        (pass.run)(graph, options)?;
        if cfg!(debug_assertions) {
            graph.verify(pass.name)?;
        }
    }
    Ok(())
}
