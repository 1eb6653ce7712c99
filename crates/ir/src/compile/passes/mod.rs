//! The passes, in order.

pub(crate) mod append;
pub(crate) mod capacity;
pub(crate) mod confine;
mod duplicates;
pub(crate) mod fetch;
mod fixed;
mod fold;
mod fuse;
mod in_place;
mod live_rows;
pub(crate) mod narrow;
mod outline;
pub(crate) mod pack;
mod pattern;
pub(crate) mod precompute;
mod prune;
mod quantise;
mod recognise;
mod recompute;
mod rows;
mod schedule;
mod shard;
mod simplify;
mod slices;
mod sparsify;
mod strides;
#[cfg(test)]
mod testing;
pub(crate) mod views;
pub(crate) mod widen;

use std::time::{Duration, Instant};

use crate::error::require;
use crate::{Graph, Result, SessionOptions};

struct Pass {
    name: &'static str,
    run: fn(&mut Graph, &SessionOptions) -> Result<()>,
}

/// These leave the plainest graph of the same function. Tokens are packed after them.
const SIMPLIFY: &[Pass] = &[
    Pass {
        name: "remove idle dropout",
        run: |graph, _| graph.switch_dropout(None).and_then(|()| graph.unmark_batch_norms()),
    },
    Pass { name: "prune", run: prune::run },
    Pass { name: "fold constants", run: fold::all_but_tables },
    Pass { name: "merge duplicates", run: duplicates::run },
    Pass { name: "prune", run: prune::run },
    Pass { name: "recognise", run: recognise::run },
    Pass { name: "fold tables", run: fold::tables },
];

const BEFORE_GRADIENTS: &[Pass] =
    &[Pass { name: "move slices up", run: slices::run }, Pass { name: "prune", run: prune::run }];

/// A graph for training was simplified before its gradients were added, and needs only these.
const TIDY: &[Pass] = &[
    Pass { name: "merge duplicates", run: duplicates::run },
    Pass { name: "prune", run: prune::run },
];

/// These decide how the graph runs.
const FINISH: &[Pass] = &[
    Pass { name: "fetch", run: fetch::add_outputs },
    Pass { name: "sparsify", run: sparsify::run },
    Pass { name: "quantise", run: quantise::run },
    Pass { name: "narrow", run: narrow::run },
    Pass { name: "widen", run: widen::run },
    Pass { name: "place", run: shard::place },
    Pass { name: "recompute", run: recompute::run },
    Pass { name: "shard", run: shard::run },
    Pass { name: "schedule", run: schedule::run },
    Pass { name: "outline", run: outline::run },
    Pass { name: "fuse", run: fuse::run },
    Pass { name: "in-place", run: in_place::run },
];

/// Gets the name of each pass, the graph that it left and the time that it took.
pub(crate) type Observer<'a> = dyn FnMut(&str, &Graph, Duration) + 'a;

/// Readies `graph` for differentiation.
pub(crate) fn simplify(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    start(graph, options)?;
    run_all(SIMPLIFY, graph, options, &mut |_, _, _| {})?;
    run_all(BEFORE_GRADIENTS, graph, options, &mut |_, _, _| {})?;
    shard::number_positions(graph);
    Ok(())
}

/// Readies `graph` for lowering.
pub(crate) fn run(
    graph: &mut Graph,
    options: &SessionOptions,
    observer: &mut Observer<'_>,
) -> Result<()> {
    start(graph, options)?;
    run_all(if options.is_training { TIDY } else { SIMPLIFY }, graph, options, observer)?;
    run_all(FINISH, graph, options, observer)?;
    graph.is_finished = true;
    Ok(())
}

/// Readies a simplified graph for lowering.
pub(crate) fn finish(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    // Other graphs share its weights, and might want them on other chips.
    let options = options.clone().shard(false);
    options.check()?;
    run_all(FINISH, graph, &options, &mut |_, _, _| {})?;
    graph.is_finished = true;
    Ok(())
}

fn start(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    require!(
        !graph.is_finished,
        "this graph has been compiled already; use the one that the builder or the model made"
    );
    options.check()?;
    live_rows::check(graph)?;
    fetch::add_known_outputs(graph, options)
}

fn run_all(
    passes: &[Pass],
    graph: &mut Graph,
    options: &SessionOptions,
    observer: &mut Observer<'_>,
) -> Result<()> {
    for &Pass { name, run } in passes {
        let start = Instant::now();
        tracing::debug_span!("pass", name).in_scope(|| run(graph, options))?;
        let time = start.elapsed();
        tracing::debug!(pass = name, nodes = graph.node_count(), ?time);
        if cfg!(debug_assertions) {
            graph.verify(name)?;
        }
        observer(name, graph, time);
    }
    Ok(())
}
