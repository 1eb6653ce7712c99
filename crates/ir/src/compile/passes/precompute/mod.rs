//! Work on weights alone, done once as they load. It suits only a caller that never writes them.

mod affine;

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;

use super::fixed::{deferred, fingerprint, fixed_values, sources};
use super::prune;
use crate::graph::{Origin, Values};
use crate::{Data, Graph, Result, SessionOptions, Value};

/// A formula may have a size in it, and a weight is kept for ever. So one weight may be the source
/// of only this many others.
const MOST_FROM_ONE_WEIGHT: usize = 4;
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
    let (is_fixed, mut chosen) =
        (fixed_values(graph, &options.changed_weights), HashMap::default());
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

impl Precomputed {
    /// A name and values for `value`, if it can take the place of the largest weight that it follows
    /// from. A weight that is widened or only partly read stays as it is.
    fn weight_for(&mut self, graph: &Graph, value: Value) -> Result<Option<(String, Data)>> {
        // A product may be about to take what is quantised as it is.
        let Some(sources) = sources(graph, value)
            .filter(|all| !all.iter().any(|&it| graph.is_quantised_matrix(it)))
        else {
            return Ok(None);
        };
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
