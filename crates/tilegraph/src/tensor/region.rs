//! Strided sets of a tensor's positions, and cutting them to suit vertices.

use std::fmt;
use std::ops::{ControlFlow, Range};

use kernels::MAX_RANK;

use super::{Piece, Tensor};
use crate::algebra::{Map, Meter, Set};
use crate::{Error, Result};

/// A strided set of flat positions, such as a run of rows or a block of columns. It is not empty.
///
/// Tile mappings are made of regions. [`Tensor::select`] turns one into a view, and since it
/// speaks only of positions, the same region selects matching views from tensors of one shape.
#[derive(Clone, PartialEq, Eq)]
pub struct Region(pub(crate) Set);

impl Region {
    /// The number of positions.
    #[allow(clippy::len_without_is_empty, reason = "a region is never empty")]
    pub fn len(&self) -> usize {
        self.0.len() as usize
    }

    /// The shape of the view that the region selects: the count of each of its loops.
    pub fn shape(&self) -> Vec<usize> {
        self.0.axes.iter().map(|axis| axis.count as usize).collect()
    }

    /// The lowest position, which is the first of the view.
    pub fn start(&self) -> usize {
        self.0.base[0] as usize
    }

    /// For each loop, the distance in positions between its iterations.
    pub fn strides(&self) -> Vec<usize> {
        self.0.axes.iter().map(|axis| axis.step[0] as usize).collect()
    }

    /// The positions as ascending runs. There may be very many.
    pub fn intervals(&self) -> Vec<Range<usize>> {
        let mut starts = self.0.image(0);
        let run = match starts.axes.last() {
            Some(axis) if axis.step == [1] => starts.axes.pop().map_or(1, |axis| axis.count),
            _ => 1,
        };
        starts.points().map(|[start]| start as usize..(start + run) as usize).collect()
    }

    /// Cuts the region into parts that a vertex can use where they lie.
    ///
    /// Selecting a part from any of `tensors` gives a view with one stride for each dimension, at
    /// most [`MAX_RANK`] dimensions, and extents that each shorten a single dimension. The
    /// dimensions follow the memory order of the first tensor.
    pub fn split_strided(&self, tensors: &[&Tensor]) -> Result<Vec<Region>> {
        let mut parts = vec![self.0.clone()];
        let too_deep = |map: &Map| map.shortest_axis(|_| map.axes.len() > MAX_RANK);
        // The first tensor goes last, so that its order stands.
        for tensor in tensors.iter().rev() {
            parts = refine(&parts, tensor.piece_under(self)?, tensor.meter(), too_deep);
        }
        let extents = tensors.iter().flat_map(|tensor| tensor.extents());
        if extents.clone().next().is_some() {
            let (piece, meter) = (tensors[0].piece_under(self)?, tensors[0].meter());
            // Make everything strided first: that splits loops, which would undo the unrolling.
            for companion in extents.clone().flat_map(|extent| [&extent.rows, &extent.counts]) {
                parts = refine(&parts, companion, meter, |_| None);
            }
            for extent in extents {
                let varying = |map: &Map| map.shortest_axis(|axis| map.axes[axis].step[1] != 0);
                parts = refine(&parts, &extent.counts, meter, varying);
                parts = refine(&parts, &extent.rows, meter, surplus_row_loop);
            }
            parts = refine(&parts, piece, meter, too_deep);
        }
        Ok(parts.into_iter().map(Region).collect())
    }
}

/// Cuts sets of positions until `piece` is strided over each and `unroll` picks none of its loops.
fn refine(
    sets: &[Set],
    piece: &Piece,
    meter: &Meter,
    unroll: impl Fn(&Map) -> Option<usize>,
) -> Vec<Set> {
    let mut parts = Vec::with_capacity(sets.len());
    for set in sets {
        let _ = piece.visit(&set.identity(), meter, &mut |leaf| {
            for mut map in leaf.map.sorted_by(0).unroll_while(&unroll) {
                map.axes.sort_by_key(|axis| std::cmp::Reverse(axis.step[1].abs()));
                parts.push(map.lanes(|[position, _]| [position]));
            }
            ControlFlow::Continue(())
        });
    }
    parts
}

/// A loop to unroll so that row numbers ascend along one loop only.
fn surplus_row_loop(rows: &Map) -> Option<usize> {
    let step = |axis: usize| rows.axes[axis].step[1];
    let ascending = rows.axes.iter().filter(|axis| axis.step[1] > 0).count();
    rows.shortest_axis(|axis| step(axis) < 0 || (step(axis) > 0 && ascending > 1))
}

impl Tensor {
    /// The view of a region's positions, with the region's shape.
    pub fn select(&self, region: &Region) -> Result<Tensor> {
        self.piece_under(region)?;
        let loops = region.0.axes.iter().map(|axis| (axis.count, axis.step[0]));
        let shape = region.0.axes.iter().map(|axis| axis.count as usize).collect();
        Ok(self.view(shape, Some(Map::strided(region.0.base[0], loops)), false, |_| None))
    }

    /// The view in which dimension `dim` gives way to a region of its positions, such as the same
    /// columns of every row.
    ///
    /// ```
    /// # use tilegraph::{DType, Graph, Target};
    /// let mut graph = Graph::new(Target::mk2());
    /// let matrix = graph.add_mapped_variable(DType::F32, [3, 64], "matrix")?;
    /// let first_row = graph.tile_mapping(&matrix.index(0, 0)?)?;
    /// let columns = matrix.select_along(1, first_row.regions(1).next().unwrap())?;
    /// assert!(columns.is_same_view(&matrix.slice(1, 32..64)?));
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn select_along(&self, dim: usize, region: &Region) -> Result<Tensor> {
        let last = region.0.bounds(0).1 as usize;
        if last >= self.dim(dim)? {
            return Err(Error::IndexOutOfRange { tensor: self.info(), dim, index: last });
        }
        let (mut loops, axes) = (self.loops(), &region.0.axes);
        let (_, stride) = loops.remove(dim);
        loops.insert_many(dim, axes.iter().map(|axis| (axis.count, axis.step[0] * stride)));
        let moved = |old| (old != dim).then(|| if old < dim { old } else { old + axes.len() - 1 });
        Ok(self.view_of_loops(region.0.base[0] * stride, &loops, moved))
    }

    /// The region of all the positions, unless there are none.
    pub fn all_positions(&self) -> Option<Region> {
        (!self.is_empty()).then(|| Region(Set::run(0, self.len() as i64)))
    }

    fn piece_under(&self, region: &Region) -> Result<&Piece> {
        let last = region.0.bounds(0).1 as usize;
        let piece = self.0.piece.as_ref().filter(|_| last < self.len());
        piece.ok_or_else(|| Error::PositionOutOfRange { tensor: self.info(), position: last })
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from {} by {:?}", self.shape(), self.start(), self.strides())
    }
}
