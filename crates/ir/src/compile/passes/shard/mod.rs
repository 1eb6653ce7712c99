//! Gives each node one chip of the target, and copies what it reads to that chip.
//!
//! The nodes of the forward pass are numbered as *stages*, which their gradients and recomputed
//! copies inherit. The user or `balance` gives each stage a chip. A weight lies with its first
//! reader, and so do its update and its optimiser's state.

mod balance;
mod copies;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::views::memory_under;
use crate::error::require;
use crate::graph::{NodeId, Origin};
use crate::{Error, Graph, Result, SessionOptions, Value};

/// Numbers the forward nodes, before any gradients are added.
pub(super) fn number_stages(graph: &mut Graph) {
    for (stage, node) in (0..).zip(graph.main().nodes.clone()) {
        graph[node].tags.stage = Some(stage);
    }
}

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    let (chips, all) = (options.target.chips(), graph.bodies());
    let all = Vec::from_iter(all.into_iter().flat_map(|body| graph[body].nodes.clone()));
    if !options.shard || options.target.is_host() {
        all.iter().for_each(|&node| graph[node].tags.chip = None);
        return Ok(());
    }
    let mut steps = graph.main().nodes.clone();
    steps.retain(|&node| !graph[node].is_view());
    let is_placed = place_as_asked(graph, &steps, options)?;
    if chips == 1 {
        return Ok(());
    }
    if !options.is_training {
        number_stages(graph);
    }
    let stages = steps.iter().filter_map(|&node| graph[node].tags.stage).max().map_or(0, |n| n + 1);
    let chip_of_stage = match is_placed {
        true => fill_gaps(graph, &steps, stages as usize),
        false => balance::split(graph, &steps, stages as usize, chips),
    };
    let places = settle(graph, &steps, &chip_of_stage);
    copies::insert(graph, places)?;
    super::prune::run(graph, options)
}

/// Applies the options' placements, and says whether the user has placed anything.
fn place_as_asked(graph: &mut Graph, steps: &[NodeId], options: &SessionOptions) -> Result<bool> {
    for (prefix, chip) in &options.placements {
        let mut found = false;
        for &node in steps {
            let tags = &mut graph[node].tags;
            if tags.stage.is_some() == options.is_training && tags.label.starts_with(&**prefix) {
                (tags.chip, found) = (Some(*chip), true);
            }
        }
        if !found {
            let labels = steps.iter().map(|&node| &*graph[node].tags.label);
            return Err(Error::unknown_name("node whose name starts with", prefix, labels));
        }
    }
    let chips = options.target.chips();
    for &node in steps {
        let chip = graph[node].tags.chip.unwrap_or(0);
        require!(
            chip < chips,
            "{} is placed on chip {chip}, but the target has {chips}; give it more chips",
            graph.describe_node(node)
        );
    }
    Ok(steps.iter().any(|&node| graph[node].tags.chip.is_some()))
}

/// A stage that the user has not placed goes with the one before it.
fn fill_gaps(graph: &Graph, steps: &[NodeId], stages: usize) -> Vec<usize> {
    let mut asked = vec![None; stages];
    for tags in steps.iter().map(|&node| &graph[node].tags) {
        if let Some(stage) = tags.stage {
            asked[stage as usize] = asked[stage as usize].or(tags.chip);
        }
    }
    let mut last = asked.iter().flatten().next().copied().unwrap_or(0);
    let follow = |chip: Option<usize>| {
        last = chip.unwrap_or(last);
        last
    };
    asked.into_iter().map(follow).collect()
}

/// Gives every step, and every node in its subgraphs, a chip. Returns that of each buffer.
fn settle(graph: &mut Graph, steps: &[NodeId], chip_of_stage: &[usize]) -> HashMap<Value, usize> {
    let (mut places, mut chip_of_body) = (HashMap::new(), HashMap::new());
    for &id in steps {
        let node = &graph[id];
        let read = memory_under(graph, node.inputs.iter().copied());
        let known = |value: &Value| places.get(value).copied();
        let written = node.overwrites.iter().find_map(|it| known(&node.inputs[it.input]));
        // A subgraph's code exists once, and so on one chip.
        let shared = node.bodies().iter().find_map(|body| chip_of_body.get(body).copied());
        let staged = node.tags.stage.map(|stage| chip_of_stage[stage as usize]);
        let placed = read.iter().filter(|&value| places.contains_key(value));
        let largest = placed.max_by_key(|&&value| graph[value].info.bytes()).and_then(known);
        let chip = written.or(shared).or(staged).or(largest).unwrap_or(0);

        for value in read.into_iter().filter(|&it| matches!(graph[it].origin, Origin::Weight(_))) {
            places.entry(value).or_insert(chip);
        }
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            graph[id].tags.chip = Some(chip);
            if !graph[id].is_view() {
                places.extend(graph[id].outputs.iter().map(|&output| (output, chip)));
            }
            for &body in graph[id].bodies() {
                if let Entry::Vacant(entry) = chip_of_body.entry(body) {
                    entry.insert(chip);
                    places.extend(graph[body].inputs.iter().map(|&input| (input, chip)));
                    pending.extend(&graph[body].nodes);
                }
            }
        }
    }
    places
}
