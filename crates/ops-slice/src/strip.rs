//! Tensors as rows and columns, and strips of columns that a vertex can index in place.
//!
//! Every operation here picks rows at run time and treats all columns alike, so its work is divided
//! by column first. A vertex that has a strip can reach any of its rows.

use std::ops::Range;

use tilegraph::{CloneMethod, Graph, MAX_RANK, Program, Region, Sequence, Tensor, TileMapping};

use crate::Result;

/// The most dimensions that the rows of a strip take, and likewise the columns.
const MAX_DIMS: usize = MAX_RANK / 2;

/// `tensor` without extents, as a matrix whose rows lie along `dim`.
pub(crate) fn as_rows(tensor: &Tensor, dim: usize) -> Result<Tensor> {
    let tensor = tensor.without_extents().move_dim(dim, 0)?;
    Ok(tensor.flatten_dims(1..tensor.rank())?)
}

/// The tile of each column of `matrix`, if every column lies wholly on one of the graph's tiles,
/// so that picking rows needs no exchange. The host has no exchange to save.
pub(crate) fn resident_columns(graph: &Graph, matrix: &Tensor) -> Option<TileMapping> {
    if !graph.target().has_exchange() {
        return None;
    }
    let first_row = graph.tile_mapping(&matrix.index(0, 0).ok()?).ok()?;
    let stays = |(tile, columns): (usize, &Region)| {
        let mapping = matrix.select_along(1, columns).and_then(|strip| graph.tile_mapping(&strip));
        mapping.is_ok_and(|mapping| mapping.used_tiles().eq([tile]))
    };
    let resident = first_row.iter().all(stays);
    resident.then_some(first_row)
}

/// A new row-major tensor of `shape`, each position on the tile of that position of `like` when
/// broadcast.
pub(crate) fn mapped_like(
    graph: &mut Graph,
    like: &Tensor,
    shape: &[usize],
    name: &str,
) -> Result<Tensor> {
    let like = like.without_extents().broadcast_to(shape)?;
    Ok(graph.clone_as(&like, like.dtype(), CloneMethod::CreateNewOrder, name)?)
}

/// A row-major copy of `tensor` on the same tiles.
pub(crate) fn staged(graph: &mut Graph, tensor: &Tensor, program: &mut Sequence) -> Result<Tensor> {
    let copy = graph.clone_as(tensor, tensor.dtype(), CloneMethod::CreateNewOrder, "staged")?;
    program.add(Program::copy(tensor, &copy)?);
    Ok(copy)
}

/// Some columns of every row of a matrix.
///
/// The first `depth` dimensions count the rows, as the digits of a number do. That gives strides
/// to rows that lie in panels or groups.
#[derive(Clone)]
pub(crate) struct Strip {
    pub(crate) tensor: Tensor,
    pub(crate) depth: usize,
    /// Whether strides describe it. If not, the engine gathers it for each vertex.
    pub(crate) strided: bool,
}

impl Strip {
    /// Cuts `columns` into parts that both matrices hold at fixed strides, as far as their first
    /// rows show. The dimensions of a part follow the memory order of `a`.
    pub(crate) fn pairs(a: &Tensor, b: &Tensor, columns: &Region) -> Result<Vec<[Self; 2]>> {
        let first_rows = [a, b].into_iter().filter_map(|matrix| matrix.index(0, 0).ok());
        let first_rows: Vec<Tensor> = first_rows.collect();
        let parts = columns.split_strided(&Vec::from_iter(&first_rows))?;
        let strip = |matrix: &Tensor, part| {
            let strip = matrix.select_along(1, part)?;
            let fits = (2..=MAX_DIMS + 1).contains(&strip.rank());
            Self::new(if fits { strip } else { strip.flatten_dims(1..strip.rank())? })
        };
        parts.iter().map(|part| Ok([strip(a, part)?, strip(b, part)?])).collect()
    }

    /// [`pairs`](Self::pairs) of all the columns.
    pub(crate) fn all_pairs(a: &Tensor, b: &Tensor) -> Result<Vec<[Self; 2]>> {
        if a.strides().is_some() && b.strides().is_some() {
            return Ok(vec![[a, b].map(|matrix| Self {
                tensor: matrix.clone(),
                depth: 1,
                strided: true,
            })]);
        }
        let columns =
            [a, b].into_iter().find_map(|matrix| matrix.index(0, 0).ok()?.all_positions());
        columns.map_or(Ok(Vec::new()), |columns| Self::pairs(a, b, &columns))
    }

    /// The strip of a tensor whose first dimension is the rows.
    fn new(tensor: Tensor) -> Result<Self> {
        let factors = tensor.dim_factors().filter(|factors| {
            factors[0].len() <= MAX_DIMS && factors[1..].iter().all(|column| column.len() <= 1)
        });
        Ok(match factors {
            Some(factors) if factors[0].len() > 1 => {
                let (tensor, depth) =
                    (tensor.reshape_partial(0..1, &factors[0])?, factors[0].len());
                Self { tensor, depth, strided: true }
            }
            _ => Self { strided: factors.is_some() || tensor.is_empty(), tensor, depth: 1 },
        })
    }

    pub(crate) fn row_shape(&self) -> &[usize] {
        &self.tensor.shape()[..self.depth]
    }

    pub(crate) fn column_shape(&self) -> &[usize] {
        &self.tensor.shape()[self.depth..]
    }

    /// The strip itself if it is strided, and otherwise a copy, which saves each of several readers
    /// from gathering all of it.
    pub(crate) fn for_many_readers(
        self,
        graph: &mut Graph,
        program: &mut Sequence,
    ) -> Result<Self> {
        if self.strided { Ok(self) } else { Self::new(staged(graph, &self.tensor, program)?) }
    }

    /// A block of the rows, or all of them, and a block of the columns.
    pub(crate) fn block(&self, rows: Option<&Block>, columns: &Block) -> Result<Tensor> {
        let all_rows = || self.row_shape().iter().map(|&size| 0..size).collect();
        let mut ranges: Vec<_> = rows.map_or_else(all_rows, |rows| rows.ranges.clone());
        ranges.extend_from_slice(&columns.ranges);
        Ok(self.tensor.block(ranges)?)
    }
}

/// Consecutive positions of a shape that make a box.
pub(crate) struct Block {
    pub(crate) first: usize,
    ranges: Vec<Range<usize>>,
}

impl Block {
    /// Cuts `shape` into blocks of at most `most` positions.
    pub(crate) fn cut(shape: &[usize], most: usize) -> Vec<Self> {
        let mut blocks = vec![Self { first: 0, ranges: Vec::new() }];
        for (dim, &size) in shape.iter().enumerate() {
            let inner: usize = shape[dim + 1..].iter().product();
            let step = (most / inner.max(1)).clamp(1, size.max(1));
            let narrowed = blocks.iter().flat_map(|block| {
                (0..size).step_by(step).map(move |start| {
                    let mut ranges = block.ranges.clone();
                    ranges.push(start..size.min(start + step));
                    Self { first: block.first + start * inner, ranges }
                })
            });
            blocks = narrowed.collect();
        }
        blocks
    }
}
