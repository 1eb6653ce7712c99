//! Changing a finished graph, node by node.

use super::Frame;
use crate::graph::{BodyId, NodeId, Values};
use crate::{Builder, Graph, Result, Value};

impl Graph {
    /// Runs `build` with a builder that appends to `body`.
    pub(crate) fn edit<T>(&mut self, body: BodyId, build: impl FnOnce(&mut Builder) -> T) -> T {
        let mut builder = Builder::from_graph(std::mem::replace(self, Graph::new()));
        builder.frames = vec![Frame::new(body)];
        let result = build(&mut builder);
        *self = builder.graph;
        result
    }

    /// Visits the nodes of every body in order, inner bodies first. `visit` keeps a node by giving
    /// `None`, or gives the values that replace its outputs. Nodes that it adds go just before the
    /// visited one, with its tags. A visited node's inputs have already been replaced.
    pub(crate) fn rewrite(
        &mut self,
        mut visit: impl FnMut(&mut Builder, NodeId) -> Result<Option<Values>>,
    ) -> Result<()> {
        let mut replacements: Vec<Value> = self.values().collect();
        for body in self.bodies() {
            self.edit(body, |b| -> Result<()> {
                for id in std::mem::take(&mut b.graph[body].nodes) {
                    substitute(&mut b.graph[id].inputs, &replacements);
                    b.tags = b.graph[id].tags.clone();
                    let Some(new) = visit(b, id)? else {
                        b.graph[body].nodes.push(id);
                        continue;
                    };
                    debug_assert_eq!(new.len(), b.graph[id].outputs.len());
                    for (old, new) in b.graph[id].outputs.clone().into_iter().zip(new) {
                        replacements[old.index()] = new;
                        if b.graph[new].name.is_none() {
                            b.graph[new].name = b.graph[old].name.clone();
                        }
                    }
                }
                substitute(&mut b.graph[body].outputs, &replacements);
                Ok(())
            })?;
        }
        substitute(self.names.values_mut(), &replacements);
        Ok(())
    }
}

fn substitute<'a>(values: impl IntoIterator<Item = &'a mut Value>, replacements: &[Value]) {
    for value in values {
        *value = replacements.get(value.index()).copied().unwrap_or(*value);
    }
}
