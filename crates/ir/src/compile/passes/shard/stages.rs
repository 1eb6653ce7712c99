//! The stage of each node of a pipeline.
//!
//! The forward pass starts a new stage whenever it moves to another chip. The backward pass goes through
//! those again in reverse, and the last forward stage holds its own. So four chips train in seven stages:
//!
//! ```text
//! chip      0 1 2 3
//! forward   0 1 2 3
//! backward  6 5 4 3
//! ```

use std::collections::HashMap;

use crate::compile::passes::views::memory_under;
use crate::error::require;
use crate::graph::{BodyId, NodeId, Phase};
use crate::{Error, Graph, Result, SessionOptions, Value};

/// Gives each node that has a position the stage of its forward node.
pub(super) fn number_forward(graph: &mut Graph, steps: &[NodeId], positions: usize) {
    let (mut of_position, mut latest, mut count) = (vec![None; positions], HashMap::new(), 0);
    for &id in steps {
        let tags = &graph[id].tags;
        let (Some(position), Some(chip)) = (tags.position, tags.chip) else { continue };
        if tags.phase == Phase::Forward {
            let read = memory_under(graph, graph[id].inputs.iter().copied());
            let made = read.into_iter().filter_map(|value| graph.producer(value)?.tags.section());
            let earliest =
                made.map(|(stage, from)| stage + u32::from(from != chip)).max().unwrap_or(0);
            let stage =
                latest.get(&chip).copied().filter(|&stage| stage >= earliest).unwrap_or(count);
            (of_position[position as usize], count) = (Some((stage, chip)), count.max(stage + 1));
            latest.insert(chip, stage);
            graph[id].tags.stage = Some(stage);
        }
    }
    for &id in steps {
        let tags = &mut graph[id].tags;
        let Some(position) = tags.position else { continue };
        // A position whose forward node is gone, as a cast may be, goes with its neighbours on that chip.
        let (before, after) = of_position.split_at(position as usize + 1);
        let near = [before.iter().rev().flatten().next(), after.iter().flatten().next()];
        let own = near.into_iter().flatten().min_by_key(|it| Some(it.1) != tags.chip);
        tags.stage = Some(own.map_or(0, |it| it.0));
    }
}

/// Gives every node its own stage, and puts the nodes in that order. `homes` has the chip of each buffer.
pub(super) fn number_all(
    graph: &mut Graph,
    homes: &HashMap<Value, usize>,
    options: &SessionOptions,
) -> Result<()> {
    let mut nodes = graph.main().nodes.clone();
    let turn = nodes.iter().filter_map(|&id| graph[id].tags.stage).max().unwrap_or(0);
    for &id in &nodes {
        let (node, chip) = (&graph[id], graph[id].tags.chip);
        let usual = match node.tags.stage.filter(|_| !node.is_view()) {
            Some(stage) if node.tags.phase != Phase::Forward => 2 * turn - stage,
            stage => stage.unwrap_or(0),
        };
        // What another chip has arrives a stage after it is made, or after the first if it is a weight.
        let arrival = |value: Value| {
            let hop = !node.is_view() && homes.get(&value).is_some_and(|&home| Some(home) != chip);
            graph.producer(value).and_then(|maker| maker.tags.stage).unwrap_or(0) + u32::from(hop)
        };
        let read = memory_under(graph, node.inputs.iter().copied());
        graph[id].tags.stage = Some(read.into_iter().map(arrival).fold(usual, u32::max));
    }
    nodes.sort_by_key(|&id| graph[id].tags.stage);
    let stages =
        nodes.last().and_then(|&id| graph[id].tags.stage).map_or(1, |last| last as usize + 1);
    let batches = options.batches.unwrap_or(1);
    if batches < stages {
        return Err(Error::TooFewMicroBatches { stages, batches });
    }
    graph[BodyId::MAIN].nodes = nodes;
    check_changes(graph)
}

/// Stages work on different batches at once, so none may read what a run changes in another.
fn check_changes(graph: &Graph) -> Result<()> {
    let steps =
        || graph.main().nodes.iter().map(|&id| (id, &graph[id])).filter(|it| !it.1.is_view());
    let mut changed_in = HashMap::new();
    for (_, node) in steps() {
        for it in &node.overwrites {
            let ends = memory_under(graph, [node.inputs[it.input], node.outputs[it.output]]);
            changed_in.extend(ends.into_iter().map(|value| (value, node.tags.section())));
        }
    }
    for (id, node) in steps() {
        let read =
            (0..node.inputs.len()).filter(|&at| node.overwrites.iter().all(|it| it.input != at));
        for value in memory_under(graph, read.map(|at| node.inputs[at])) {
            require!(
                changed_in.get(&value).is_none_or(|&section| section == node.tags.section()),
                "{} reads {}, which another stage of the pipeline changes; place both on one chip",
                graph.describe_node(id),
                graph.describe_value(value)
            );
        }
    }
    Ok(())
}
