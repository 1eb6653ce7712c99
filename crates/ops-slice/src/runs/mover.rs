//! Copying runs of rows inside one vertex.

use kernels::{MapProgram, Result};
use tilegraph::{
    CodeletError, DType, Field, MAX_RANK, SimdLevel, Vertex, VertexInfo, View, ViewMut,
};

const SOURCE: usize = 0;
const DESTINATION: usize = 1;
/// The first of the fields that describe the runs.
pub(super) const ENTRIES: usize = 2;

/// What a codelet does to its block of the destination.
#[derive(Debug)]
pub(super) struct Writes {
    dtype: DType,
    /// Whether rows that no run writes become zero.
    pub(super) zero_unused: bool,
    zero: MapProgram,
}

impl Writes {
    pub(super) fn new(dtype: DType, zero_unused: bool) -> Self {
        Self { dtype, zero_unused, zero: MapProgram::fill(dtype, 0) }
    }

    /// The source, the destination, and then `entries`.
    pub(super) fn fields(&self, entries: impl IntoIterator<Item = Field>) -> Vec<Field> {
        let destination = if self.zero_unused { Field::output } else { Field::in_out };
        let data = [Field::input("source", self.dtype), destination("destination", self.dtype)];
        data.into_iter().chain(entries).map(Field::strided).collect()
    }

    /// The rows of a vertex's source and of its destination, and the bytes in a row.
    pub(super) fn measure(&self, vertex: &VertexInfo<'_>) -> (usize, usize, usize) {
        let split = |field: usize| vertex.shape(field).split_at(vertex.args()[field] as usize);
        let ((from, _), (to, columns)) = (split(SOURCE), split(DESTINATION));
        let [from, to, columns] = [from, to, columns].map(|dims| dims.iter().product::<usize>());
        (from, to, columns * self.dtype.size())
    }
}

/// A running vertex's source, and its block of the destination. Rows have the numbers that they
/// have in the whole tensors.
pub(super) struct Mover<'a> {
    writes: &'a Writes,
    simd: SimdLevel,
    source: View<'a>,
    source_depth: usize,
    block: ViewMut<'a>,
    depth: usize,
    first: usize,
    rows: usize,
    /// If unused rows are zeroed, this many of the block's have been either zeroed or written.
    defined: usize,
}

impl<'a> Mover<'a> {
    pub(super) fn new(vertex: &'a Vertex<'_>, writes: &'a Writes) -> Result<Self, CodeletError> {
        let (source, block) = (vertex.view(SOURCE)?, vertex.view_mut(DESTINATION)?);
        let [source_depth, depth, first] = [0, 1, 2].map(|arg| vertex.args()[arg] as usize);
        let (simd, rows) = (vertex.simd(), block.shape()[..depth].iter().product());
        Ok(Self { writes, simd, source, source_depth, block, depth, first, rows, defined: 0 })
    }

    /// Writes this block's share of `len` rows at row `to`: those at row `from`, or else zeros.
    pub(super) fn write(&mut self, from: Option<usize>, to: usize, len: usize) -> Result<()> {
        let (start, end) = (to.max(self.first), (to + len).min(self.first + self.rows));
        if start >= end {
            return Ok(());
        }
        let (from, start, end) =
            (from.map(|from| from + (start - to)), start - self.first, end - self.first);
        if self.writes.zero_unused {
            self.write_rows(None, self.defined, start)?;
            self.defined = self.defined.max(end);
        }
        self.write_rows(from, start, end)
    }

    pub(super) fn finish(mut self) -> Result<()> {
        if self.writes.zero_unused {
            self.write_rows(None, self.defined, self.rows)
        } else {
            Ok(())
        }
    }

    fn write_rows(&mut self, mut from: Option<usize>, mut to: usize, end: usize) -> Result<()> {
        while to < end {
            let at = Cursor::new(&self.block.shape()[..self.depth], to);
            let source =
                from.map(|from| Cursor::new(&self.source.shape()[..self.source_depth], from));
            let step = at.step(source.as_ref().unwrap_or(&at), end - to);
            let rows = at.take(self.block.reborrow(), step)?;
            match source {
                Some(source) => kernels::copy(self.simd, source.take(self.source, step)?, rows)?,
                None => self.writes.zero.run(self.simd, &[], rows, &mut [])?,
            }
            let len = step.panels * step.rows;
            (from, to) = (from.map(|from| from + len), to + len);
        }
        Ok(())
    }
}

/// Rows that both sides hold at fixed strides: some panels, of as many rows each.
#[derive(Clone, Copy)]
struct Step {
    panels: usize,
    rows: usize,
}

/// A row of a strip, as one digit for each dimension that counts rows. A panel is the rows that
/// differ only in the last digit.
struct Cursor {
    digits: [usize; MAX_RANK],
    depth: usize,
    panel_rows: usize,
    /// The rows from here to the end of the panel, and the panels from this one on.
    rows_left: usize,
    panels_left: usize,
}

impl Cursor {
    fn new(row_shape: &[usize], mut row: usize) -> Self {
        let (mut digits, depth) = ([0; MAX_RANK], row_shape.len());
        for dim in (1..depth).rev() {
            (digits[dim], row) = (row % row_shape[dim], row / row_shape[dim]);
        }
        digits[0] = row;
        let left = |dim: usize| row_shape[dim] - digits[dim];
        let (rows_left, panels_left) = (left(depth - 1), depth.checked_sub(2).map_or(1, left));
        Self { digits, depth, panel_rows: row_shape[depth - 1], rows_left, panels_left }
    }

    /// The longest step of at most `most` rows that suits this cursor and `other`.
    fn step(&self, other: &Self, most: usize) -> Step {
        let rows = most.min(self.rows_left).min(other.rows_left);
        let panels = |at: &Self| {
            if rows == at.panel_rows { at.panels_left } else { at.rows_left / rows }
        };
        Step { panels: panels(self).min(panels(other)).min(most / rows), rows }
    }

    /// The rows of a step from here, with a dimension for panels if there are several.
    fn take<V: Strided>(&self, mut view: V, step: Step) -> Result<V> {
        let spans_panels = step.panels > 1 && step.rows == self.panel_rows;
        let sliced = self.depth - 1 - usize::from(spans_panels);
        for &digit in &self.digits[..sliced] {
            view = view.index(digit)?;
        }
        let count = if spans_panels { step.panels } else { step.panels * step.rows };
        view = view.slice(self.digits[sliced], count)?;
        if spans_panels || step.panels == 1 { Ok(view) } else { view.split(step) }
    }
}

/// What [`Cursor::take`] does to the first dimension of either kind of view.
trait Strided: Sized {
    fn index(self, index: usize) -> Result<Self>;
    fn slice(self, start: usize, count: usize) -> Result<Self>;
    fn split(self, step: Step) -> Result<Self>;
}

macro_rules! strided {
    ($view:ty) => {
        impl Strided for $view {
            fn index(self, index: usize) -> Result<Self> {
                self.index(0, index)
            }

            fn slice(self, start: usize, count: usize) -> Result<Self> {
                self.slice(0, start..start + count)
            }

            fn split(self, step: Step) -> Result<Self> {
                let (mut shape, rank) = ([step.panels; MAX_RANK], self.shape().len());
                shape[1..=rank].copy_from_slice(self.shape());
                shape[1] = step.rows;
                self.reshape(&shape[..=rank])
            }
        }
    };
}

strided!(View<'_>);
strided!(ViewMut<'_>);
