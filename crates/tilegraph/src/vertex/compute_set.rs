//! Vertices that run together.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use kernels::Layout;

use super::{Access, Codelet, Connection, Field, MAX_FIELDS, Source, VertexInfo};
use crate::graph::{Identity, Place};
use crate::{DebugName, Error, Graph, Result, Target, Tensor};

/// Vertices that run as one step, in no defined order.
///
/// Compiling proves that no element which one field writes is used by any other field of any
/// vertex in the set. Add the finished set to a [`Sequence`](crate::Sequence); to run it in several
/// places, make it a [`Program`](crate::Program) and clone that. See [`Codelet`] for an example.
pub struct ComputeSet {
    target: Arc<Target>,
    pub(crate) set: VertexSet,
    /// The last vertex's tensors. The next often shares some, which need not be resolved again.
    last_tensors: Vec<Tensor>,
}

/// The vertices of a compute set, in flat tables.
pub(crate) struct VertexSet {
    pub(crate) graph: Identity,
    pub(crate) name: DebugName,
    /// The machine's tiles that it may use.
    pub(crate) tiles: Range<usize>,
    /// The vertices' multiply-accumulates, and the cycles that one tile would take over them at its peak.
    pub(crate) products: (u64, f64),
    pub(crate) vertices: Vec<VertexRecord>,
    /// By address, each with the fields that it declared, which are never asked for again.
    codelets: IndexMap<usize, (Arc<dyn Codelet>, Vec<Field>), RandomState>,
    connections: Vec<Connection>,
    layouts: IndexSet<Layout, RandomState>,
    args: Vec<i64>,
}

#[derive(Debug)]
pub(crate) struct VertexRecord {
    /// The machine's number for the tile.
    pub(crate) tile: u32,
    codelet: u32,
    first_connection: usize,
    args: Range<usize>,
    /// The codelet's own bytes of the thread's scratch. Gathered fields come before them.
    pub(crate) scratch: Range<usize>,
    pub(crate) cycles: u64,
    /// Whether no field is gathered and no written one has an extent, so that it simply runs.
    pub(crate) is_plain: bool,
}

impl Graph {
    /// An empty compute set, whose vertices go on this graph's tiles.
    pub fn compute_set(&self, name: &str) -> ComputeSet {
        ComputeSet::new(self, self.debug_name(name), self.tile_range())
    }
}

impl ComputeSet {
    pub(crate) fn new(graph: &Graph, name: DebugName, tile_range: Range<usize>) -> Self {
        let set = VertexSet {
            graph: graph.identity().clone(),
            name,
            tiles: tile_range,
            products: (0, 0.0),
            vertices: Vec::new(),
            codelets: IndexMap::default(),
            connections: Vec::new(),
            layouts: IndexSet::default(),
            args: Vec::new(),
        };
        Self { target: graph.shared_target().clone(), set, last_tensors: Vec::new() }
    }

    /// Adds a vertex on `tile`, with one tensor for each of the codelet's fields.
    ///
    /// The vertex sees only the live part of a tensor that has
    /// [extents](Tensor::with_extent), and does not run if they leave it nothing to write.
    pub fn add_vertex(
        &mut self,
        tile: usize,
        codelet: &Arc<impl Codelet>,
        tensors: &[&Tensor],
    ) -> Result<()> {
        self.add(tile, codelet.clone(), tensors, &[])
    }

    /// Like [`add_vertex`](Self::add_vertex), with integers of this vertex's own, such as where
    /// its block starts. The codelet gets them from [`Vertex::args`](crate::Vertex::args).
    pub fn add_vertex_with(
        &mut self,
        tile: usize,
        codelet: &Arc<impl Codelet>,
        tensors: &[&Tensor],
        args: &[i64],
    ) -> Result<()> {
        self.add(tile, codelet.clone(), tensors, args)
    }

    /// The number of vertices.
    pub fn len(&self) -> usize {
        self.set.vertices.len()
    }

    /// Whether there are no vertices.
    pub fn is_empty(&self) -> bool {
        self.set.vertices.is_empty()
    }

    fn add(
        &mut self,
        tile: usize,
        codelet: Arc<dyn Codelet>,
        tensors: &[&Tensor],
        args: &[i64],
    ) -> Result<()> {
        let (tiles, set) = (self.set.tiles.len(), &mut self.set);
        if tile >= tiles {
            let what = format!("`{}`, a vertex of {}", set.name, codelet.name());
            return Err(Error::NoSuchTile { what, tile, tiles });
        }
        let entry = set.codelets.entry(Arc::as_ptr(&codelet).addr());
        let number = entry.index() as u32;
        let (codelet, fields) = entry.or_insert_with(|| (codelet.clone(), codelet.fields()));
        if fields.len() > MAX_FIELDS {
            let codelet = codelet.name().into();
            return Err(Error::TooManyFields { codelet, fields: fields.len(), limit: MAX_FIELDS });
        }
        if fields.len() != tensors.len() {
            return Err(Error::FieldCount {
                set: set.name.clone(),
                codelet: codelet.name().into(),
                fields: fields.iter().map(|field| field.name.to_string()).collect(),
                given: tensors.len(),
            });
        }

        let (first_connection, mut gathered) = (set.connections.len(), 0);
        let last = set.vertices.last().filter(|last| last.codelet == number);
        for (place, (field, tensor)) in fields.iter().zip(tensors).enumerate() {
            let known = last.filter(|_| self.last_tensors[place].is_clone_of(tensor));
            if let Some(same) =
                known.and_then(|it| set.connections[it.first_connection + place].repeat())
            {
                set.connections.push(same);
                continue;
            }
            let op = format_args!("`{}`, field `{}` of {}", set.name, field.name, codelet.name());
            set.graph.check_owns(tensor, op)?;
            set.connections.push(Connection::new(
                &op,
                field,
                tensor,
                &mut set.layouts,
                &mut gathered,
            )?);
        }
        let info = VertexInfo { target: &self.target, tensors, args };
        let is_plain =
            fields.iter().zip(&set.connections[first_connection..]).all(|(field, to)| {
                !matches!(to.source, Source::Gathered { .. })
                    && (field.access == Access::In || to.limits.is_none())
            });
        if let Some((count, dtype)) = codelet.products(&info) {
            set.products.0 = set.products.0.saturating_add(count);
            set.products.1 += count as f64 / self.target.peak_macs_per_cycle(dtype, dtype);
        }
        let first_arg = set.args.len();
        set.args.extend(args);
        set.vertices.push(VertexRecord {
            tile: (set.tiles.start + tile) as u32,
            codelet: number,
            first_connection,
            args: first_arg..set.args.len(),
            scratch: gathered..gathered.saturating_add(codelet.scratch_bytes(&info)),
            cycles: codelet.cycles(&info),
            is_plain,
        });
        self.last_tensors.clear();
        self.last_tensors.extend(tensors.iter().copied().cloned());
        Ok(())
    }
}

impl VertexSet {
    #[inline]
    pub(crate) fn codelet(&self, vertex: &VertexRecord) -> &dyn Codelet {
        &*self.codelets[vertex.codelet as usize].0
    }

    #[inline]
    pub(crate) fn fields(&self, vertex: &VertexRecord) -> &[Field] {
        &self.codelets[vertex.codelet as usize].1
    }

    #[inline]
    pub(crate) fn connections(&self, vertex: &VertexRecord) -> &[Connection] {
        &self.connections[vertex.first_connection..][..self.fields(vertex).len()]
    }

    #[inline]
    pub(crate) fn args(&self, vertex: &VertexRecord) -> &[i64] {
        &self.args[vertex.args.clone()]
    }

    #[inline]
    pub(crate) fn layout(&self, connection: &Connection) -> &Layout {
        &self.layouts[connection.layout as usize]
    }

    /// The elements that a connection reaches, at full capacity.
    pub(crate) fn places<'a>(
        &self,
        connection: &'a Connection,
    ) -> impl Iterator<Item = Place> + use<'a> {
        let (direct, gathered) = match connection.source {
            Source::Empty => (None, None),
            Source::Direct { variable, offset } => {
                (Some(Place { variable, offset, layout: *self.layout(connection) }), None)
            }
            Source::Gathered { ref transfer, .. } => (None, Some(transfer.places().copied())),
        };
        direct.into_iter().chain(gathered.into_iter().flatten())
    }
}

impl fmt::Debug for VertexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ComputeSet(`{}`, {} vertices)", self.name, self.vertices.len())
    }
}

impl fmt::Debug for ComputeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.set.fmt(f)
    }
}
