//! Saying where nodes run, and which are computed twice.

use crate::graph::Tags;
use crate::{Builder, Result};

impl Builder {
    /// Places the nodes that `build` adds, with their gradients and weights, on one chip of the
    /// target. The copies between chips are added for you, and the host ignores all this.
    ///
    /// Once any node is placed, one that is not goes with the node before it. A subgraph lies on
    /// the chip of the first node that runs it.
    pub fn on_chip<T>(
        &mut self,
        chip: usize,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.tagged(Tags { chip: Some(chip), ..self.tags.clone() }, build)
    }

    /// Has training keep only those results of `build`'s nodes that later nodes read, and compute
    /// the others again when their gradients need them. No bit of a result changes. Nodes in
    /// subgraphs are not affected.
    pub fn recompute<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let segment = Some(self.graph.node_bound() as u32);
        self.tagged(Tags { segment, ..self.tags.clone() }, build)
    }
}
