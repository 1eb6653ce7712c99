//! Gives each node one chip of the target, and in a pipeline one stage, and brings it what it reads.
//!
//! The nodes of the forward pass are numbered by *position*, which their gradients and recomputed
//! copies inherit. The user or `split` gives each position a chip. A weight lies with its first
//! reader, and so do its update and its optimiser's state.

mod copies;
mod loads;
mod split;
mod stages;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use super::views::memory_under;
use crate::error::require;
use crate::graph::{NodeId, Origin};
use crate::{Error, Graph, Result, SessionOptions, Value};

/// Numbers the forward nodes, before any gradients are added.
pub(super) fn number_positions(graph: &mut Graph) {
    for (position, node) in (0..).zip(graph.main().nodes.clone()) {
        graph[node].tags.position = Some(position);
    }
}

fn is_sharded(options: &SessionOptions) -> bool {
    options.shard && options.target.has_exchange()
}

fn steps_of(graph: &Graph) -> Vec<NodeId> {
    Vec::from_iter(graph.main().nodes.iter().copied().filter(|&node| !graph[node].is_view()))
}

/// Gives the model's own nodes their chips and forward stages, which recomputation must know.
pub(super) fn place(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    if !is_sharded(options) {
        let all = Vec::from_iter(graph.bodies().into_iter().flat_map(|it| graph[it].nodes.clone()));
        all.iter().for_each(|&node| graph[node].tags.chip = None);
        return Ok(());
    }
    let steps = steps_of(graph);
    let is_placed = place_as_asked(graph, &steps, options)?;
    if options.target.chips() == 1 {
        return Ok(());
    }
    if !options.is_training {
        number_positions(graph);
    }
    let last = steps.iter().filter_map(|&node| graph[node].tags.position).max();
    let positions = last.map_or(0, |last| last as usize + 1);
    let chips = match is_placed || positions == 0 {
        true => fill_gaps(graph, &steps, positions),
        false => split::chips(&loads::of(graph, positions, options)?, options),
    };
    for &node in &steps {
        let tags = &mut graph[node].tags;
        tags.chip = tags.position.map(|position| chips[position as usize]).or(tags.chip);
    }
    if options.pipeline {
        stages::number_forward(graph, &steps, positions);
    }
    Ok(())
}

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    if !is_sharded(options) || options.target.chips() == 1 && !options.streams_batches() {
        return Ok(());
    }
    let homes = settle(graph, &steps_of(graph), options);
    if options.pipeline {
        stages::number_all(graph, &homes, options)?;
    }
    copies::insert(graph, homes, options)?;
    super::prune::run(graph, options)
}

/// Applies the options' placements, and says whether the user has placed anything.
fn place_as_asked(graph: &mut Graph, steps: &[NodeId], options: &SessionOptions) -> Result<bool> {
    let chips = options.target.chips();
    let absent = |what: String, chip: usize| {
        let count = if chips == 1 {
            "only chip 0".into()
        } else {
            format!("{chips}, from 0 to {}", chips - 1)
        };
        format!("{what} is placed on chip {chip}, but the target has {count}; give it more chips")
    };
    for (prefix, chip) in &options.placements {
        require!(*chip < chips, "{}", absent(format!("`{prefix}`"), *chip));
        let mut found = false;
        for &node in steps {
            let tags = &mut graph[node].tags;
            if tags.position.is_some() == options.is_training && has_prefix(&tags.label, prefix) {
                (tags.chip, found) = (Some(*chip), true);
            }
        }
        if !found {
            let labels = steps.iter().map(|&node| &*graph[node].tags.label);
            return Err(Error::unknown_name("node whose name starts with", prefix, labels));
        }
    }
    for &node in steps {
        let chip = graph[node].tags.chip.unwrap_or(0);
        require!(chip < chips, "{}", absent(graph.describe_node(node), chip));
    }
    Ok(steps.iter().any(|&node| graph[node].tags.chip.is_some()))
}

/// A leading slash is ignored, a slash matches a dot, and a number must be whole: `layer.1` is not `layer.10`.
fn has_prefix(label: &str, prefix: &str) -> bool {
    let [label, prefix] = [label, prefix].map(|it| it.trim_start_matches('/').replace('/', "."));
    let is_digit = |c: char| c.is_ascii_digit();
    label
        .strip_prefix(&prefix)
        .is_some_and(|rest| !(prefix.ends_with(is_digit) && rest.starts_with(is_digit)))
}

/// A position that the user has not placed goes with the one before it. Those at the start go on chip 0 if
/// nothing else does, or else with the first that is placed.
fn fill_gaps(graph: &Graph, steps: &[NodeId], positions: usize) -> Vec<usize> {
    let mut asked = vec![None; positions];
    for tags in steps.iter().map(|&node| &graph[node].tags) {
        if let Some(position) = tags.position {
            asked[position as usize] = asked[position as usize].or(tags.chip);
        }
    }
    let first = asked.iter().flatten().next().copied();
    let mut last = first.filter(|_| asked.contains(&Some(0))).unwrap_or(0);
    let follow = |chip: Option<usize>| {
        last = chip.unwrap_or(last);
        last
    };
    asked.into_iter().map(follow).collect()
}

/// Gives every step, and every node in its subgraphs, a chip. Returns that of each buffer.
fn settle(graph: &mut Graph, steps: &[NodeId], options: &SessionOptions) -> HashMap<Value, usize> {
    let laid_out = options.update.iter().flat_map(|layout| &layout.chips);
    let mut homes: HashMap<_, _> =
        laid_out.filter_map(|(name, chip)| Some((*graph.names.get(name)?, *chip))).collect();
    let mut chip_of_body = HashMap::new();
    for &id in steps {
        let node = &graph[id];
        let read = memory_under(graph, node.inputs.iter().copied());
        let known = |value: &Value| homes.get(value).copied();
        let written = node.overwrites.iter().find_map(|it| known(&node.inputs[it.input]));
        // A subgraph's code exists once, and so on one chip.
        let shared = node.bodies().iter().find_map(|body| chip_of_body.get(body).copied());
        let mut bytes = BTreeMap::new();
        for value in read.iter().filter(|&value| homes.contains_key(value)) {
            *bytes.entry(homes[value]).or_insert(0) += graph[*value].info.bytes();
        }
        let largest = bytes.into_iter().max_by_key(|it| it.1).map(|it| it.0);
        let chip = written.or(shared).or(node.tags.chip).or(largest).unwrap_or(0);

        let stays = |&value: &Value| match graph[value].origin {
            Origin::Weight(_) | Origin::State => true,
            Origin::Input => !options.streams_batches(),
            _ => false,
        };
        read.into_iter().filter(stays).for_each(|value| _ = homes.entry(value).or_insert(chip));
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            graph[id].tags.chip = Some(chip);
            if !graph[id].is_view() {
                homes.extend(graph[id].outputs.iter().map(|&output| (output, chip)));
            }
            for &body in graph[id].bodies() {
                if let Entry::Vacant(entry) = chip_of_body.entry(body) {
                    entry.insert(chip);
                    homes.extend(graph[body].inputs.iter().map(|&input| (input, chip)));
                    pending.extend(&graph[body].nodes);
                }
            }
        }
    }
    homes
}
