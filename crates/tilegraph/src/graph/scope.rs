//! Name scopes and virtual graphs: a graph seen differently for a while.

use std::ops::{Deref, DerefMut, Range};

use crate::{DebugName, Error, Graph, Result};

/// A [`Graph`] with a longer name prefix or fewer tiles, until this is dropped.
///
/// It dereferences to the graph, so `&mut scope` goes wherever `&mut Graph` does.
#[derive(Debug)]
pub struct Scope<'a> {
    graph: &'a mut Graph,
    outer: (crate::graph::Identity, DebugName, Range<usize>),
}

impl Graph {
    /// Puts `name` before the names of everything made through the result.
    ///
    /// ```
    /// # use tilegraph::{DType, Graph, Target};
    /// let mut graph = Graph::new(Target::host());
    /// let bias = graph.scope("layer0").add_variable(DType::F32, [8], "bias")?;
    /// assert_eq!(bias.name().as_str(), "layer0/bias");
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn scope(&mut self, name: &str) -> Scope<'_> {
        self.enter(self.debug_name(name), self.tile_range())
    }

    /// A virtual graph: the same variables, but only these tiles, numbered from 0. Operations
    /// called on it plan and map within them.
    ///
    /// ```
    /// # use tilegraph::{DType, Graph, Target};
    /// let mut graph = Graph::new(Target::mk2());
    /// let x = graph.on_tiles(100..102)?.add_mapped_variable(DType::F32, [4096], "x")?;
    /// assert!(graph.tile_mapping(&x)?.used_tiles().eq([100, 101]));
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn on_tiles(&mut self, range: Range<usize>) -> Result<Scope<'_>> {
        if range.is_empty() || range.end > self.tiles() {
            return Err(Error::BadTileRange { range, tiles: self.tiles() });
        }
        let first = self.tile_range.start;
        Ok(self.enter(self.prefix.clone(), first + range.start..first + range.end))
    }

    /// The virtual graph of one of the machine's chips.
    pub fn on_chip(&mut self, chip: usize) -> Result<Scope<'_>> {
        let (chips, tiles) = (self.target.chips(), self.target.tiles_per_chip());
        if chip >= chips {
            return Err(Error::NoSuchChip { chip, chips });
        }
        Ok(self.enter(self.prefix.clone(), chip * tiles..(chip + 1) * tiles))
    }

    fn enter(&mut self, prefix: DebugName, tiles: Range<usize>) -> Scope<'_> {
        let prefix = std::mem::replace(&mut self.prefix, prefix);
        let outer = (self.identity.clone(), prefix, std::mem::replace(&mut self.tile_range, tiles));
        Scope { graph: self, outer }
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        // Another graph may have been assigned through the scope, and has tiles of its own.
        if self.graph.identity == self.outer.0 {
            (_, self.graph.prefix, self.graph.tile_range) = self.outer.clone();
        }
    }
}

impl Deref for Scope<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        self.graph
    }
}

impl DerefMut for Scope<'_> {
    fn deref_mut(&mut self) -> &mut Graph {
        self.graph
    }
}
