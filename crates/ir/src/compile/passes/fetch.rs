//! Makes outputs of the tensors that a session fetches.

use crate::error::require;
use crate::graph::{BodyId, Origin};
use crate::{Graph, Result, SessionOptions};

/// Makes an output of each tensor that the options fetch.
pub(crate) fn add_outputs(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    options.fetches.keys().try_for_each(|name| add_output(graph, name))
}

/// Does so before any pass can remove one. Gradients do not exist yet, and are left for later.
pub(super) fn add_known_outputs(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    for name in options.fetches.keys() {
        if graph.names.contains_key(&**name) {
            add_output(graph, name)?;
        }
    }
    Ok(())
}

fn add_output(graph: &mut Graph, name: &str) -> Result<()> {
    if graph.outputs().any(|output| output.0 == name) {
        return Ok(());
    }
    let value = graph.value(name)?;
    require!(
        !matches!(graph[value].origin, Origin::Weight(_)),
        "`{name}` is a weight; get it with `Session::read_weight`"
    );
    require!(
        graph[value].body.is_none_or(|body| body == BodyId::MAIN),
        "`{name}` is made inside a subgraph; return it from there, and fetch that"
    );
    graph.edit(BodyId::MAIN, |b| b.output(name, value))
}
