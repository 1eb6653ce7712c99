//! The weights and biases of recurrent layers.
//!
//! Both exporters put a layer's gates in ONNX's order and stack its directions. Where they fold that,
//! the initialiser holds each element of the parameters once, so training it trains them.

use std::collections::HashMap;

use super::module_and_leaf;
use crate::graph::provenance::{Provenance, Role};
use crate::onnx::file::proto::GraphFields;

/// Marks as parameters the initialisers that are only rearranged from those of a recurrent layer.
pub(super) fn restore(graph: &GraphFields, provenance: &mut Provenance) {
    let layers = graph.node.iter().filter(|it| matches!(&*it.op_type, "LSTM" | "GRU" | "RNN"));
    let mut pending = Vec::from_iter(layers.flat_map(|node| node.input.iter().take(4).skip(1)));
    if pending.is_empty() {
        return;
    }
    let stacks = graph.node.iter().filter(|it| matches!(&*it.op_type, "Concat" | "Unsqueeze"));
    let mut stacks: HashMap<_, _> =
        stacks.filter_map(|node| Some((node.output.first()?, &node.input))).collect();
    // A parameter that was folded twice has copies, which training would move apart.
    let mut folds = HashMap::<String, usize>::new();
    for facts in provenance.weights.values() {
        if let Role::ComputedFrom(sources) = &facts.role {
            sources.iter().for_each(|source| *folds.entry(source.clone()).or_default() += 1);
        }
    }
    while let Some(name) = pending.pop() {
        pending.extend(stacks.remove(name).into_iter().flatten());
        if let Some(facts) = provenance.weights.get_mut(&**name)
            && let Role::ComputedFrom(sources) = &facts.role
            && sources.iter().all(|source| is_layer_parameter(source) && folds[source] == 1)
        {
            facts.role = Role::Parameter;
        }
    }
}

/// Whether a name ends like `weight_ih_l0` or `bias_hh_l2_reverse`.
fn is_layer_parameter(name: &str) -> bool {
    let leaf = module_and_leaf(name).1;
    let leaf = leaf.strip_suffix("_reverse").unwrap_or(leaf);
    ["weight_ih_l", "weight_hh_l", "bias_ih_l", "bias_hh_l"]
        .iter()
        .any(|prefix| leaf.strip_prefix(prefix).is_some_and(|layer| layer.parse::<u32>().is_ok()))
}
