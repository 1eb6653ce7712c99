//! Replaces work on constants by its result.

use crate::graph::{Node, Values};
use crate::{Graph, Result, SessionOptions};

/// A larger result is computed in each run, rather than kept for ever.
const MAX_FOLDED_BYTES: usize = 16 << 20;

/// Leaves each table that is made from smaller operands, so that a mask can be recognised by its
/// structure and need never exist.
pub(super) fn all_but_tables(graph: &mut Graph, _: &SessionOptions) -> Result<()> {
    fold(graph, is_table)
}

/// Folds the tables that are still read after recognition.
pub(super) fn tables(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    let mut is_constant = Vec::from_iter(graph.values().map(|it| graph.constant(it).is_some()));
    for id in graph.bodies().into_iter().flat_map(|body| &graph[body].nodes) {
        let node = &graph[*id];
        if node.inputs.iter().all(|input| is_constant[input.index()])
            && !node.varies(graph)
            && !graph.is_quantised_matrix(node.outputs[0])
        {
            if !node.is_view() {
                fold(graph, |_, _| false)?;
                return super::prune::run(graph, options);
            }
            is_constant[node.outputs[0].index()] = true;
        }
    }
    Ok(())
}

fn is_table(graph: &Graph, node: &Node) -> bool {
    let stored_len = |mut value| {
        while let Some(view) =
            graph.producer(value).filter(|it| it.is_view() && it.inputs.len() == 1)
        {
            value = view.inputs[0];
        }
        graph[value].info.current().len()
    };
    node.inputs.len() > 1
        && node
            .inputs
            .iter()
            .all(|&input| stored_len(input) < graph[node.outputs[0]].info.current().len())
        && node.is_elementwise(graph)
}

fn fold(graph: &mut Graph, is_left: fn(&Graph, &Node) -> bool) -> Result<()> {
    // Views of constants stay views, since a broadcast would grow, but their readers are folded.
    let mut constant_view = vec![false; graph.values().len()];
    graph.rewrite(|b, id| {
        let (graph, node) = (b.graph(), &b.graph()[id]);
        let constant = |&v| graph.constant(v).is_some() || constant_view[crate::Value::index(v)];
        if !node.inputs.iter().all(constant)
            || node.varies(graph)
            || is_left(graph, node)
            || graph.is_quantised_matrix(node.outputs[0])
            || node.outputs.iter().any(|&output| graph[output].info.bytes() > MAX_FOLDED_BYTES)
        {
            return Ok(None);
        }
        if node.is_view() {
            constant_view[node.outputs[0].index()] = true;
            return Ok(None);
        }
        let mut constants = Values::new();
        for output in node.outputs.clone() {
            let Some(data) = b.known(output)? else { return Ok(None) };
            constants.push(b.constant(data)?);
        }
        Ok(Some(constants))
    })
}
