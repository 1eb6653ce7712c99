//! Finds composites that exporters spell out, and puts one operator in the place of each.
//!
//! Each matcher looks back a bounded distance from the last node of its composite. The result is
//! the same function, rounded differently.

mod activation;
mod attention;
mod band;
mod group_norm;
mod mask;
mod norm;
mod projections;

use smallvec::SmallVec;

use super::pattern::Trained;
use super::{duplicates, prune, simplify};
use crate::graph::Values;
use crate::{Builder, Graph, Result, SessionOptions, Value};

/// Gives the replacement for a value, if that ends its kind of composite.
type Matcher = fn(&mut Builder, &mut Facts, Value) -> Result<Option<Value>>;

const MATCHERS: [Matcher; 4] =
    [activation::replace, norm::replace, norm::absorb_affine, attention::replace];

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    // These rewrites read operands later than the nodes that they replace did.
    if !options.fusion || graph.updates_weights() {
        return Ok(());
    }
    tidy(graph, options)?;
    let (mut facts, mut changed) = (Facts::new(graph, options), false);
    graph.rewrite(|b, id| {
        let &[value] = &b.graph()[id].outputs[..] else { return Ok(None) };
        let info = &b.graph()[value].info;
        if info.is_empty() || !info.dtype().is_float() {
            return Ok(None);
        }
        for matcher in MATCHERS {
            if let Some(new) = matcher(b, &mut facts, value)? {
                facts.uses.resize(b.graph().values().len(), 0);
                facts.uses[new.index()] += facts.uses[value.index()];
                changed = true;
                return Ok(Some(Values::from_slice(&[new])));
            }
        }
        Ok(None)
    })?;
    if options.target.follows_cpu() && !options.is_training {
        changed |= group_norm::spell_out(graph)?;
    }
    if changed {
        tidy(graph, options)?;
    }
    if !options.is_training && projections::merge(graph)? {
        prune::run(graph, options)?;
    }
    Ok(())
}

fn tidy(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    simplify::run(graph, options)?;
    prune::run(graph, options)?;
    duplicates::run(graph, options)
}

/// What the matchers know of the whole graph.
struct Facts {
    /// How often each value is read or returned.
    uses: Vec<usize>,
    trained: Trained,
}

impl Facts {
    fn new(graph: &Graph, options: &SessionOptions) -> Self {
        let mut uses = vec![0; graph.values().len()];
        for body in graph.bodies() {
            let read = graph[body].nodes.iter().flat_map(|&node| &graph[node].inputs);
            read.chain(&graph[body].outputs).for_each(|value| uses[value.index()] += 1);
        }
        Self { uses, trained: Trained::new(graph, options.is_training) }
    }

    /// Whether nothing else uses a value between the `operands` of a composite and its `result`.
    fn is_private(&self, graph: &Graph, result: Value, operands: &[Value]) -> bool {
        let mut inside: SmallVec<[(Value, usize); 16]> = SmallVec::from_slice(&[(result, 0)]);
        let mut next = 0;
        while let Some(&(value, _)) = inside.get(next) {
            next += 1;
            let Some(node) = graph.producer(value) else { return false };
            if node.outputs.iter().any(|&other| other != value && self.uses_of(other) > 0) {
                return false;
            }
            for &input in &node.inputs {
                if operands.contains(&input) || graph.constant(graph.unarranged(input)).is_some() {
                    continue;
                }
                match inside.iter_mut().find(|seen| seen.0 == input) {
                    Some(seen) => seen.1 += 1,
                    None => inside.push((input, 1)),
                }
            }
        }
        inside[1..].iter().all(|&(value, reads)| reads >= self.uses_of(value))
    }

    fn uses_of(&self, value: Value) -> usize {
        self.uses.get(value.index()).copied().unwrap_or(0)
    }
}
