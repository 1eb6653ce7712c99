//! What replicas and DRAM add to the program that applies the sums of gradients.

use std::sync::Arc;

use tilegraph::profile::{Label, Phase};
use tilegraph::{Collective, Graph, Program, Sequence, Tensor};

use super::WeightStore;
use crate::Result;
use crate::compile::options::UpdateLayout;

/// Has the replicas sum their gradients, share out `update`, and gather its results.
pub(super) fn share_out(
    graph: &mut Graph,
    update: Sequence,
    layout: &UpdateLayout,
    store: &WeightStore,
) -> Result<Sequence> {
    let mut tensors = |names: &[Arc<str>]| -> Result<Vec<Tensor>> {
        names.iter().filter_map(|name| store.tensor(name)).map(|it| Ok(graph.import(it)?)).collect()
    };
    let [sums, gathered, state] =
        [tensors(&layout.sums)?, tensors(&layout.gathered)?, tensors(&layout.state)?];
    for tensor in &state {
        graph.shard_over_replicas(tensor)?;
        if layout.is_state_off_chip {
            graph.keep_off_chip(tensor)?;
        }
    }
    let ring = |kind, tensors: &[Tensor]| {
        Program::labelled(
            Label::new("replicas", format!("{kind:?}"), Phase::Update),
            Program::collective(kind, tensors),
        )
    };
    let parts = [
        ring(Collective::ReduceScatter, &sums),
        Program::sharded(update),
        ring(Collective::AllGather, &gathered),
    ];
    Ok(Sequence::from_iter(parts))
}
