//! Merges equal constants, and nodes that apply the same operator to the same inputs.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::graph::Phase;
use crate::{Data, Graph, Result, SessionOptions, ValueInfo};

/// Larger constants are merged only if they are the same data, to save reading them.
const MAX_COMPARED_BYTES: usize = 4096;

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Contents {
    Bytes(ValueInfo, Vec<u8>),
    Identity(usize),
}

impl Contents {
    pub(super) fn of(data: &Data, max_compared_bytes: usize) -> Result<Self> {
        if data.info().bytes() > max_compared_bytes {
            return Ok(Self::Identity(data.identity()));
        }
        Ok(Self::Bytes(data.info().clone(), data.load()?.as_bytes().into()))
    }
}

pub(super) fn run(graph: &mut Graph, _: &SessionOptions) -> Result<()> {
    let (mut constants, mut nodes) = (HashMap::default(), HashMap::default());
    graph.rewrite(|b, id| {
        let mut inputs = b.graph()[id].inputs.clone();
        for input in &mut inputs {
            if let Some(data) = b.graph().constant(*input) {
                *input =
                    *constants.entry(Contents::of(data, MAX_COMPARED_BYTES)?).or_insert(*input);
            }
        }
        b.graph_mut()[id].inputs = inputs.clone();
        let node = &b.graph()[id];
        // A recomputed node is a duplicate on purpose.
        if !node.overwrites.is_empty() || node.tags.phase == Phase::Recomputed {
            return Ok(None);
        }
        Ok(match nodes.entry((b.body(), node.key.clone(), node.tags.chip, inputs)) {
            Entry::Occupied(first) => Some(Clone::clone(first.get())),
            Entry::Vacant(place) => {
                place.insert(node.outputs.clone());
                None
            }
        })
    })
}
