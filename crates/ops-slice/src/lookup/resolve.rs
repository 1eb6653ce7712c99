//! Checking indices, and turning them into row numbers.
//!
//! This is a step of its own, so that a bad index is found before anything is written, and so that
//! the many vertices which look through the numbers see four bytes for each, whatever the options.

use std::sync::Arc;

use kernels::internal::Rows;
use kernels::{Layout, MAX_RANK};
use tilegraph::{
    Codelet, CodeletError, DType, Element, Field, Graph, Sequence, Tensor, TensorInfo, Vertex,
    VertexInfo,
};

use super::operands::Operands;
use crate::options::Bounds;
use crate::{Error, OutOfRange, Result, cost};

/// The number of an index that is out of range.
pub(super) const MISSING: u32 = Rows::ZEROS;
/// The number of an index that lies past an extent.
pub(super) const DEAD: u32 = MISSING - 1;
pub(crate) const MAX_ROWS: usize = DEAD as usize;
pub(crate) const ROW_NUMBER_BYTES: usize = size_of::<u32>();

/// A contiguous vector of the row that each of `indices` names.
pub(super) fn row_numbers(
    graph: &mut Graph,
    operands: &Operands<'_>,
    indices: &Tensor,
    program: &mut Sequence,
) -> Result<Tensor> {
    let rows = graph.add_mapped_variable(DType::U32, [indices.len()], "rows")?;
    let live = rows.with_extents_of(&indices.flatten())?;
    let Some(all) = rows.all_positions() else { return Ok(rows) };
    // Where the live ones come first, vertices simply see a shorter vector.
    let is_prefix = matches!(&all.split_strided(&[&live])?[..], [only] if only.shape().len() <= 1);
    if !is_prefix {
        ops_elementwise::fill(graph, &rows, DEAD, program, "dead")?;
    }
    let codelet = Arc::new(CheckIndices {
        dtype: indices.dtype(),
        bounds: operands.options.bounds(operands.problem.rows),
        group_lookups: (operands.problem.groups > 1).then_some(operands.problem.lookups),
        table: operands.table.info(),
        dim: operands.dim,
    });
    let mut set = graph.compute_set("indices");
    for (tile, region) in graph.tile_mapping(&rows)?.iter() {
        for part in region.split_strided(&[&live, indices])? {
            let positions = [part.start()].into_iter().chain(part.strides());
            let positions: Vec<i64> = positions.map(|position| position as i64).collect();
            let fields = [&indices.select(&part)?, &live.select(&part)?];
            set.add_vertex_with(tile, &codelet, &fields, &positions)?;
        }
    }
    program.add(set);
    Ok(if is_prefix { live } else { rows })
}

/// A vertex's arguments are the position of its first index, and the strides between positions.
#[derive(Debug)]
struct CheckIndices {
    dtype: DType,
    bounds: Bounds,
    /// The indices in a group, if there are several groups.
    group_lookups: Option<usize>,
    table: TensorInfo,
    dim: usize,
}

impl CheckIndices {
    #[inline]
    fn number(&self, entry: usize, index: i128) -> Result<u32, CodeletError> {
        let group = self.group_lookups.map_or(0, |lookups| entry / lookups);
        match self.bounds.position(index) {
            Some(row) => Ok((group * self.bounds.size + row) as u32),
            None if self.bounds.policy == OutOfRange::Error => Err(self.refuse(entry, index)),
            None => Ok(MISSING),
        }
    }

    #[cold]
    fn refuse(&self, entry: usize, index: i128) -> CodeletError {
        Error::IndexOutOfRange { entry, index, tensor: self.table.clone(), dim: self.dim }.into()
    }

    fn run_on<T: Element + Into<i128>>(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (mut indices, mut rows) = (vertex.view(0)?, vertex.view_mut(1)?);
        for dim in 0..rows.shape().len() {
            indices = indices.slice(dim, 0..rows.shape()[dim])?;
        }
        let (first, strides) = (vertex.args()[0] as usize, &vertex.args()[1..]);
        if strides == [1] && indices.layout().is_contiguous() {
            let pairs = indices.as_slice::<T>()?.iter().zip(rows.into_slice::<u32>()?);
            for (entry, (&index, row)) in (first..).zip(pairs) {
                *row = self.number(entry, index.into())?;
            }
            return Ok(());
        }
        let steps: [isize; MAX_RANK] =
            std::array::from_fn(|dim| *strides.get(dim).unwrap_or(&0) as isize);
        let entries = Layout::new(rows.shape(), &steps[..strides.len()])?.offsets();
        for ((index, row), entry) in indices.iter::<T>()?.zip(rows.iter_mut::<u32>()?).zip(entries)
        {
            *row = self.number(first + entry as usize, index.into())?;
        }
        Ok(())
    }
}

impl Codelet for CheckIndices {
    fn fields(&self) -> Vec<Field> {
        vec![
            Field::input("indices", self.dtype).strided(),
            Field::output("rows", DType::U32).strided(),
        ]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        match self.dtype {
            DType::I8 => self.run_on::<i8>(vertex),
            DType::U8 => self.run_on::<u8>(vertex),
            DType::I16 => self.run_on::<i16>(vertex),
            DType::U16 => self.run_on::<u16>(vertex),
            DType::I32 => self.run_on::<i32>(vertex),
            DType::U32 => self.run_on::<u32>(vertex),
            DType::I64 => self.run_on::<i64>(vertex),
            _ => self.run_on::<u64>(vertex),
        }
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        cost::resolve(vertex.target(), vertex.len(0))
    }
}
