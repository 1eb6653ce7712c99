//! Work on weights alone, done once as they load. It suits only a caller that never writes them.

mod affine;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;

use super::prune;
use crate::graph::{BodyId, Origin, Values};
use crate::{Data, Graph, Lowering, Result, SessionOptions, Value};

/// A formula may have a size in it, and a weight is kept for ever. So one weight may be the source
/// of only this many others.
const MOST_FROM_ONE_WEIGHT: usize = 4;
/// The most values that one weight is computed from, which keeps the pass linear.
const MOST_SOURCES: usize = 64;

/// The weights that have been computed from each weight, by name.
#[derive(Default)]
pub(crate) struct Precomputed(HashMap<Arc<str>, IndexSet<String>>);

pub(crate) fn run(
    graph: &mut Graph,
    options: &SessionOptions,
    so_far: &mut Precomputed,
) -> Result<()> {
    if !options.fusion || graph.updates_weights() {
        return Ok(());
    }
    affine::fold_into_convolutions(graph)?;
    prune::run(graph, options)?;
    let (is_fixed, mut chosen) = (fixed_values(graph), HashMap::default());
    let readers = graph.main().nodes.iter().map(|&id| &graph[id]);
    let readers = readers.filter(|node| !node.outputs.iter().all(|it| is_fixed[it.index()]));
    let mut pending = Vec::from_iter(readers.flat_map(|node| node.inputs.iter().copied()));
    let mut seen = vec![false; is_fixed.len()];
    while let Some(value) = pending.pop() {
        let Some(node) = graph.producer(value).filter(|_| is_fixed[value.index()]) else {
            continue;
        };
        if std::mem::replace(&mut seen[value.index()], true) {
            continue;
        }
        match (!node.is_view()).then(|| so_far.weight_for(graph, value)).transpose()?.flatten() {
            Some(weight) => _ = chosen.insert(value, weight),
            None => pending.extend(&node.inputs),
        }
    }
    graph.rewrite(|b, id| {
        let Some((name, data)) = b.graph()[id].outputs.first().and_then(|it| chosen.remove(it))
        else {
            return Ok(None);
        };
        let weight =
            b.graph().names.get(&*name).copied().map_or_else(|| b.weight(&name, data), Ok)?;
        Ok(Some(Values::from_slice(&[weight])))
    })?;
    prune::run(graph, options)
}

/// For each value, whether it is stored, or follows from stored values alone.
fn fixed_values(graph: &Graph) -> Vec<bool> {
    let mut is_fixed = Vec::from_iter(graph.values().map(|value| graph.is_stored(value)));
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

impl Precomputed {
    /// A name and values for `value`, if it can take the place of the largest weight that it follows
    /// from. A weight that is widened or only partly read stays as it is.
    fn weight_for(&mut self, graph: &Graph, value: Value) -> Result<Option<(String, Data)>> {
        let Some(sources) = sources(graph, value) else { return Ok(None) };
        let weights = sources
            .iter()
            .map(|&it| &graph[it])
            .filter(|it| matches!(it.origin, Origin::Weight(_)));
        let (info, Some(largest)) = (&graph[value].info, weights.max_by_key(|it| it.info.bytes()))
        else {
            return Ok(None);
        };
        if info.is_empty()
            || info.len() != largest.info.len()
            || info.bytes() > largest.info.bytes()
        {
            return Ok(None);
        }
        let source = largest.name.clone().unwrap_or_default();
        let name = format!("{source} (precomputed {:016x})", fingerprint(graph, &sources)?);
        let siblings = self.0.entry(source).or_default();
        if !siblings.contains(&name) && siblings.len() == MOST_FROM_ONE_WEIGHT {
            return Ok(None);
        }
        siblings.insert(name.clone());
        Ok(Some((name, deferred(graph, &sources))))
    }
}

/// All that a fixed value follows from, each after what it reads, and so itself last.
fn sources(graph: &Graph, value: Value) -> Option<IndexSet<Value>> {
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
fn fingerprint(graph: &Graph, sources: &IndexSet<Value>) -> Result<u64> {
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
fn deferred(graph: &Graph, sources: &IndexSet<Value>) -> Data {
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
