//! Values that follow from weights and constants alone, and computing them as a model loads.

use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexSet;

use crate::graph::{BodyId, Origin};
use crate::{Data, Graph, Lowering, Result, Value};

/// The most values that one is computed from, which keeps the passes linear.
const MOST_SOURCES: usize = 64;

/// For each value, whether it is stored, or follows from stored values alone. The weights that are `changed` do not count.
pub(super) fn fixed_values(graph: &Graph, changed: &[std::sync::Arc<str>]) -> Vec<bool> {
    let mut is_fixed = Vec::from_iter(graph.values().map(|value| graph.is_stored(value)));
    changed
        .iter()
        .filter_map(|name| graph.names.get(name))
        .for_each(|it| is_fixed[it.index()] = false);
    for node in graph.main().nodes.iter().map(|&id| &graph[id]) {
        if let &[output] = &node.outputs[..] {
            is_fixed[output.index()] = node.inputs.iter().all(|input| is_fixed[input.index()])
                && node.op.is_identified_by_text()
                && node.bodies().is_empty()
                && node.overwrites.is_empty()
                && !node.varies(graph);
        }
    }
    is_fixed
}

/// All that a fixed value follows from, each after what it reads, and so itself last.
pub(super) fn sources(graph: &Graph, value: Value) -> Option<IndexSet<Value>> {
    let (mut order, mut pending) = (IndexSet::new(), vec![value]);
    while let Some(&value) = pending.last() {
        let inputs = graph.producer(value).map_or(&[][..], |node| &node.inputs);
        match inputs.iter().find(|input| !order.contains(*input)) {
            Some(&input) => pending.push(input),
            None => order.extend(pending.pop()),
        }
        if order.len() + pending.len() > MOST_SOURCES {
            return None;
        }
    }
    Some(order)
}

/// Equal for the same work on the same weights, in whichever graph.
pub(super) fn fingerprint(graph: &Graph, sources: &IndexSet<Value>) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    for record in sources.iter().map(|&value| &graph[value]) {
        record.info.to_string().hash(&mut hasher);
        match &record.origin {
            &Origin::Node(id) => {
                graph[id].key.text.hash(&mut hasher);
                graph[id].inputs.iter().for_each(|it| sources.get_index_of(it).hash(&mut hasher));
            }
            Origin::Constant(data) => data.for_each_part(|bytes| {
                hasher.write(bytes);
                Ok(())
            })?,
            _ => record.name.hash(&mut hasher),
        }
    }
    Ok(hasher.finish())
}

/// The last of `sources`, which is computed when it is loaded.
pub(super) fn deferred(graph: &Graph, sources: &IndexSet<Value>) -> Data {
    if let (1, Origin::Weight(data) | Origin::Constant(data)) =
        (sources.len(), &graph[sources[0]].origin)
    {
        return data.clone();
    }
    let (mut alone, mut copies) = (Graph::new(), Vec::new());
    for record in sources.iter().map(|&value| &graph[value]) {
        copies.push(match &record.origin {
            &Origin::Node(id) => {
                let inputs = graph[id].inputs.iter().filter_map(|it| sources.get_index_of(it));
                let (inputs, outputs) =
                    (inputs.map(|it| copies[it]).collect(), vec![record.info.clone()]);
                let copy = alone.add_node(
                    BodyId::MAIN,
                    graph[id].op.clone(),
                    inputs,
                    outputs,
                    <_>::default(),
                );
                alone[copy].outputs[0]
            }
            Origin::Weight(data) | Origin::Constant(data) => {
                alone.add_value(record.info.clone(), Origin::Constant(data.clone()), None)
            }
            _ => unreachable!("a fixed value has no other source"),
        });
    }
    alone[BodyId::MAIN].outputs.extend(copies.last());
    let info = alone[alone.main().outputs[0]].info.clone();
    Data::deferred(info.dtype(), info.shape(), move || Ok(Lowering::run_once(&alone)?.remove(0)))
}
