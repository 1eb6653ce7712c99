//! Replaces work on constants by its result.

use crate::graph::Values;
use crate::{Graph, Result, SessionOptions};

/// A larger result is computed in each run, rather than kept for ever.
const MAX_FOLDED_BYTES: usize = 16 << 20;

pub(super) fn run(graph: &mut Graph, _: &SessionOptions) -> Result<()> {
    // Views of constants stay views, since a broadcast would grow, but their readers are folded.
    let mut constant_view = vec![false; graph.values().len()];
    graph.rewrite(|b, id| {
        let (graph, node) = (b.graph(), &b.graph()[id]);
        let constant = |&v| graph.constant(v).is_some() || constant_view[crate::Value::index(v)];
        if !node.inputs.iter().all(constant)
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
