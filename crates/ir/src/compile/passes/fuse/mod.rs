//! Runs element-wise nodes as one chain, or as the epilogue of the product that feeds them.
//!
//! No bit changes, and nothing is computed twice. `groups` decides, and `emit` makes the nodes.

mod emit;
mod groups;

use std::collections::HashMap;

use super::prune;
use crate::graph::Values;
use crate::{Graph, Result, SessionOptions};

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    if !options.fusion {
        return Ok(());
    }
    let groups = groups::find(graph, !options.target.has_exchange());
    if groups.is_empty() {
        return Ok(());
    }
    let by_root = HashMap::<_, _>::from_iter(groups.iter().map(|group| (group.root(), group)));
    graph.rewrite(|b, id| {
        let Some(group) = by_root.get(&id) else { return Ok(None) };
        Ok(emit::fused(b, group)?.map(|value| Values::from_slice(&[value])))
    })?;
    prune::run(graph, options)
}
