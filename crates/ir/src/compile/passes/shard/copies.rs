//! The copies between chips.

use std::collections::HashMap;
use std::sync::Arc;

use tilegraph::{CloneMethod, Program};

use crate::compile::passes::views::memory_under;
use crate::graph::{BodyId, Origin, Tags};
use crate::{Builder, Graph, Lowering, Op, Result, Value, ValueInfo};

/// A longer chain of views is copied as it stands.
const MAX_VIEW_DEPTH: usize = 16;

/// It runs on the chip of its input, so that a weight which it is the first to read is made there.
#[derive(Debug)]
#[allow(dead_code, reason = "an operator's text is its identity")]
struct ToChip {
    chip: usize,
    /// No two are equal, so no outlined subgraph reaches across chips.
    number: usize,
}

impl Op for ToChip {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let source = cx.input(0)?;
        let copy = match cx.destination(0) {
            Some(copy) => copy.with_extents_of(&source)?,
            None => cx.graph.clone_to_chip(&source, self.chip, CloneMethod::default(), cx.name)?,
        };
        cx.program.add(Program::copy(&source, &copy)?);
        cx.set_output(0, copy)
    }
}

/// `places` has the chip of each weight, parameter and step's result.
pub(super) fn insert(graph: &mut Graph, places: HashMap<Value, usize>) -> Result<()> {
    let mut mover = Mover { places, moved: HashMap::new() };
    graph.rewrite(|b, id| {
        let node = &b.graph()[id];
        if let Some(chip) = node.tags.chip.filter(|_| !node.is_view()) {
            let mut inputs = node.inputs.clone();
            for input in &mut inputs {
                *input = mover.bring(b, *input, chip, MAX_VIEW_DEPTH)?;
            }
            b.graph_mut()[id].inputs = inputs;
        }
        Ok(None)
    })
}

struct Mover {
    places: HashMap<Value, usize>,
    moved: HashMap<(BodyId, Value, usize), Value>,
}

impl Mover {
    /// `value`, with all its memory on `chip`.
    fn bring(&mut self, b: &mut Builder, value: Value, chip: usize, depth: usize) -> Result<Value> {
        let (graph, key) = (b.graph(), (b.body(), value, chip));
        if let Some(&moved) = self.moved.get(&key) {
            return Ok(moved);
        }
        let under = memory_under(graph, [value]);
        let is_here = |source: &Value| self.places.get(source) == Some(&chip);
        if under.iter().all(is_here) {
            return Ok(value);
        }
        let (info, source) = (graph[value].info.clone(), under.first());
        let source = source.and_then(|source| self.places.get(source)).copied();
        let is_constant = under.iter().all(|&source| graph.constant(source).is_some());
        // Only a view that leaves something out is cheaper to send than what it shows.
        let shows_all =
            |inputs: &[Value]| inputs.iter().all(|&x| graph[x].info.len() <= info.len());
        let view = graph.producer(value).filter(|node| node.is_view() && depth > 0);
        let view = view.filter(|view| is_constant || shows_all(&view.inputs)).cloned();

        let moved = if let Some(data) = graph.constant(value).cloned() {
            let own = b.graph_mut().add_value(info, Origin::Constant(data), None);
            self.places.insert(own, chip);
            own
        } else {
            let (op, inputs, runs_on): (Arc<dyn Op>, _, _) = match view {
                Some(view) => {
                    let inputs = view.inputs.iter().map(|&x| self.bring(b, x, chip, depth - 1));
                    (view.op, inputs.collect::<Result<_>>()?, Some(chip))
                }
                None => {
                    let copy = ToChip { chip, number: b.graph().node_bound() };
                    (Arc::new(copy), [value][..].into(), source)
                }
            };
            let (body, tags) = (b.body(), Tags { chip: runs_on, ..b.tags.clone() });
            let node = b.graph_mut().add_node(body, op, inputs, vec![info], tags);
            let moved = b.graph()[node].outputs[0];
            self.places.insert(moved, chip);
            moved
        };
        self.moved.insert(key, moved);
        Ok(moved)
    }
}
