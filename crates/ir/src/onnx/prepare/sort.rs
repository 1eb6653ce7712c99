//! Puts nodes after those whose outputs they use, and otherwise keeps the file's order.

use super::{Node, Slot};
use crate::onnx::OnnxError;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    OnPath,
    Placed,
}

/// Sorts the nodes of a graph whose own slots lie in `slots`.
pub(super) fn sort(nodes: Vec<Node>, slots: std::ops::Range<Slot>) -> Result<Vec<Node>, OnnxError> {
    let mut producers = vec![None; slots.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.outputs.iter().flatten().for_each(|slot| producers[slot - slots.start] = Some(index));
    }
    let producer = |slot: Slot| producers[slot.checked_sub(slots.start)?];

    let mut states = vec![State::Waiting; nodes.len()];
    let mut order = Vec::with_capacity(nodes.len());
    let mut path = Vec::new();
    for root in 0..nodes.len() {
        if states[root] == State::Waiting {
            states[root] = State::OnPath;
            path.push((root, nodes[root].uses()));
        }
        while let Some((index, uses)) = path.last_mut() {
            match uses.find_map(|slot| producer(slot).filter(|&at| states[at] != State::Placed)) {
                None => {
                    states[*index] = State::Placed;
                    order.push(*index);
                    path.pop();
                }
                Some(next) if states[next] == State::OnPath => {
                    let cycle = path.iter().map(|step| step.0).skip_while(|&at| at != next);
                    return Err(cycle_error(cycle.map(|at| &nodes[at]).collect()));
                }
                Some(next) => {
                    states[next] = State::OnPath;
                    path.push((next, nodes[next].uses()));
                }
            }
        }
    }
    drop(path);
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|index| nodes[index].take()).collect())
}

fn cycle_error(cycle: Vec<&Node>) -> OnnxError {
    const SHOWN: usize = 6;
    let mut steps: Vec<_> = cycle.iter().take(SHOWN).map(|node| node.to_string()).collect();
    if cycle.len() > SHOWN {
        steps.push(format!("{} more", cycle.len() - SHOWN));
    }
    steps.push(cycle[0].to_string());
    OnnxError::Cycle { nodes: steps.join(" needs ") }
}
