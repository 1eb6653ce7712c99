//! Which memory each value shows.
//!
//! A *buffer* is the memory of a value that is neither a view nor written over another. It goes by
//! the name of that value.

use std::collections::HashMap;
use std::sync::Arc;

use tilegraph::Target;

use crate::graph::{Node, OpKey};
use crate::{Graph, Value, ValueInfo};

/// How a value shows its buffers, from the plainest way on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sight {
    /// All of one buffer in its own order, as a reshape does.
    InOrder,
    /// Each element of one buffer once, as a transpose does.
    Reordered,
    /// Part of a buffer, or several, as a slice or a concatenation does.
    Partial,
    /// Some element twice, as a broadcast does.
    Repeated,
}

pub(crate) struct Memory {
    /// `None` for a value that has a buffer of its own.
    borrowed: Vec<Option<(Sight, Arc<[Value]>)>>,
    sights: HashMap<(OpKey, ValueInfo), Sight>,
}

impl Memory {
    /// Every value starts with a buffer of its own.
    pub(crate) fn new(graph: &Graph) -> Self {
        Self { borrowed: vec![None; graph.values().len()], sights: HashMap::new() }
    }

    pub(crate) fn sight(&self, value: Value) -> Sight {
        self.borrowed[value.index()].as_ref().map_or(Sight::InOrder, |borrowed| borrowed.0)
    }

    /// In ascending order.
    pub(crate) fn buffers<'a>(&'a self, value: &'a Value) -> &'a [Value] {
        self.borrowed[value.index()].as_ref().map_or(std::slice::from_ref(value), |it| &it.1)
    }

    pub(crate) fn shows(&self, value: Value, buffer: Value) -> bool {
        self.buffers(&value).binary_search(&buffer).is_ok()
    }

    /// The buffer that `value` is, but for its shape.
    pub(crate) fn whole(&self, value: Value) -> Option<Value> {
        (self.sight(value) == Sight::InOrder).then(|| self.buffers(&value)[0])
    }

    /// Has `value` show just what `other` does.
    pub(crate) fn share(&mut self, value: Value, other: Value) {
        self.borrow(value, other, Sight::InOrder);
    }

    /// Notes the outputs of `node` that are views, or are written over an input.
    pub(crate) fn add(&mut self, graph: &Graph, node: &Node) {
        for overwrite in &node.overwrites {
            self.share(node.outputs[overwrite.output], node.inputs[overwrite.input]);
        }
        if !node.is_view() {
            return;
        }
        if let [input] = node.inputs[..] {
            let known = self.sights.entry((node.key.clone(), graph[input].info.clone()));
            let sight = *known.or_insert_with(|| try_out(node, &graph[input].info));
            return self.borrow(node.outputs[0], input, sight);
        }
        let mut buffers = Vec::from_iter(node.inputs.iter().flat_map(|x| self.buffers(x)).copied());
        buffers.sort_unstable();
        buffers.dedup();
        let sight = node.inputs.iter().map(|&x| self.sight(x)).fold(Sight::Partial, Sight::max);
        self.borrowed[node.outputs[0].index()] = Some((sight, buffers.into()));
    }

    fn borrow(&mut self, value: Value, other: Value, sight: Sight) {
        self.borrowed[value.index()] = Some(match &self.borrowed[other.index()] {
            Some((under, buffers)) => (sight.max(*under), buffers.clone()),
            None => (sight, [other].into()),
        });
    }
}

/// Takes the view of a spare variable, so that no operator need describe itself a second time.
fn try_out(view: &Node, input: &ValueInfo) -> Sight {
    let mut graph = tilegraph::Graph::new(Target::mk1());
    let Ok(x) = graph.add_variable(input.dtype(), input.shape(), "x") else {
        return Sight::Partial;
    };
    // Lowering reports a view that fails, with the name of its node.
    let Ok(y) = view.op.view(&mut graph, std::slice::from_ref(&x)) else { return Sight::Partial };
    let alike = (y.dtype(), y.len()) == (x.dtype(), x.len()) && !y.has_extents();
    if y.contains_aliases() {
        Sight::Repeated
    } else if !alike || y.contains_constant() {
        Sight::Partial
    } else if y.is_same_view(&x) {
        Sight::InOrder
    } else {
        Sight::Reordered
    }
}
