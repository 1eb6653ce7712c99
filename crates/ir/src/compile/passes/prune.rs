//! Removes the nodes that no output and no update needs.

use crate::ops::narrow::FirstRows;
use crate::{Graph, Result, SessionOptions};

pub(crate) fn run(graph: &mut Graph, _: &SessionOptions) -> Result<()> {
    let mut needed = vec![false; graph.values().len()];
    for body in graph.bodies() {
        graph[body].outputs.iter().for_each(|output| needed[output.index()] = true);
        let mut nodes = std::mem::take(&mut graph[body].nodes);
        nodes.reverse();
        nodes.retain(|&id| {
            let node = &graph[id];
            // Any size may use the count that a node binds, without reading its rows.
            let has_effect = !node.overwrites.is_empty() || node.op_as::<FirstRows>().is_some();
            let keep = has_effect || node.outputs.iter().any(|v| needed[v.index()]);
            if keep {
                node.inputs.iter().for_each(|input| needed[input.index()] = true);
            }
            keep
        });
        nodes.reverse();
        graph[body].nodes = nodes;
    }
    Ok(())
}
