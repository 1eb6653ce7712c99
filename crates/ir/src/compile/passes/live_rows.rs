//! Refuses a node that would mix rows which a run does not use into those that it does.

use super::rows::RowLayout;
use super::rows::rules::{Operand, Rule};
use crate::ops::attention::Attention;
use crate::ops::live::Live;
use crate::ops::write_rows::WriteRows;
use crate::{Error, Graph, Result};

/// Follows the values that come from [`Builder::first_rows`](crate::Builder::first_rows).
pub(super) fn check(graph: &Graph) -> Result<()> {
    let mut is_partial = vec![false; graph.values().len()];
    for (id, node) in graph.main().nodes.iter().map(|&id| (id, &graph[id])) {
        let partial = |input: usize| is_partial[node.inputs[input].index()];
        let inputs = || 0..node.inputs.len();
        let starts = node.op_as::<Live>().is_some() || node.op_as::<WriteRows>().is_some();
        let (suits, result) = match inputs().find(|&it| partial(it)) {
            _ if starts => (true, true),
            None => continue,
            Some(_) if node.op_as::<Attention>().is_some() => {
                (!inputs().skip(3).any(partial), partial(0))
            }
            Some(lead) => {
                let by_rows = |value| RowLayout::leading(&graph.sizes_of(value), 1);
                let rule = Rule::find(graph, node, lead, &by_rows(node.inputs[lead]));
                let keeps_rows = |rule: Rule| {
                    inputs().all(|it| !partial(it) || rule.inputs[it] != Operand::Shared)
                        && rule.outputs[0] == by_rows(node.outputs[0])
                };
                // A single row may be shared by all, and is then always in use or never.
                (
                    graph.shape_of(node.inputs[lead]).first() == Some(&1)
                        || rule.is_some_and(keeps_rows),
                    true,
                )
            }
        };
        if !suits {
            let problem = "it reads the first rows of a tensor, but does not treat each row alone; give it whole tensors";
            return Err(Error::invalid(problem).in_node(graph.describe_node(id)));
        }
        node.outputs.iter().for_each(|output| is_partial[output.index()] = result);
    }
    Ok(())
}
