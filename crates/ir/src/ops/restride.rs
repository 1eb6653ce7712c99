//! A copy whose loops and strides are known only in the run. It stands for any slice, broadcast,
//! permutation or concatenation along dimensions that vary.

use std::sync::Arc;

use tilegraph::kernels::{self, Layout, MAX_RANK};
use tilegraph::{
    Codelet, CodeletError, DType, Element, Field, Program, SimdLevel, Tensor, Vertex, VertexInfo,
    View, ViewMut, with_element,
};

use crate::{Lowering, Op, Result, ValueInfo};

/// Takes a vector of `i64` numbers, the output's live rows and then some parts, and fills its output
/// in row-major order by a nest of loops. The parts take turns along one of those.
///
/// The numbers are the output's live elements, and the count of each loop. Then come, for each part,
/// where its turn ends, its first element's position, and its stride for each loop. The rows stand
/// apart so that all tensors of one length share one extent.
#[derive(Clone, Debug)]
pub(crate) struct Restride {
    pub(crate) output: ValueInfo,
    /// Whether the output's first dimension has an extent.
    pub(crate) has_rows: bool,
    pub(crate) loops: usize,
    /// The loop along which the parts take turns.
    pub(crate) axis: usize,
}

/// The numbers before the counts of the loops.
const HEADER: usize = 1;

impl Op for Restride {
    fn infer(&self, _: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![self.output.clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (mut fields, dtype) = (cx.inputs()?, self.output.dtype());
        let (rows, elements) = (fields.remove(1), fields[0].index(0, 0)?);
        for part in &mut fields[1..] {
            *part = contiguous(cx, part)?.flatten();
        }
        let output = match cx.destination(0).filter(Tensor::is_contiguous) {
            Some(output) => output,
            None => cx.graph.add_mapped_variable(dtype, self.output.shape(), cx.name)?,
        };
        let flat = output.flatten();
        let flat = if self.has_rows { flat.with_extent(0, &elements)? } else { flat };
        let codelet = Arc::new(CopyByLoops { op: self.clone(), parts: fields.len() - 1 });
        let mut set = cx.graph.compute_set(cx.name);
        let piece = cx.graph.tile_mapping(&flat)?.used_tiles().count().max(1);
        let piece = flat.len().div_ceil(piece).next_multiple_of(64);
        for (tile, first) in (0..flat.len()).step_by(piece.max(1)).enumerate() {
            let own = flat.slice(0, first..flat.len().min(first + piece))?;
            let fields = Vec::from_iter([&own].into_iter().chain(&fields));
            set.add_vertex_with(tile, &codelet, &fields, &[first as i64])?;
        }
        cx.program.add(set);
        cx.set_output(0, if self.has_rows { output.with_extent(0, &rows)? } else { output })
    }
}

/// `x`, or a copy of its live part that lies in row-major order.
pub(super) fn contiguous(cx: &mut Lowering<'_>, x: &Tensor) -> Result<Tensor> {
    if x.without_extents().is_contiguous() {
        return Ok(x.clone());
    }
    let copy = cx.graph.add_mapped_variable(x.dtype(), x.shape(), cx.name)?.with_extents_of(x)?;
    cx.program.add(Program::copy(x, &copy)?);
    Ok(copy)
}

/// Writes a run of the output. Its argument is the position of that run's first element.
#[derive(Debug)]
struct CopyByLoops {
    op: Restride,
    parts: usize,
}

impl Codelet for CopyByLoops {
    fn fields(&self) -> Vec<Field> {
        let dtype = self.op.output.dtype();
        let parts = (0..self.parts).map(|_| Field::input("part", dtype));
        [Field::output("to", dtype), Field::input("numbers", DType::I64)]
            .into_iter()
            .chain(parts)
            .collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (counts, parts) = vertex.read::<i64>(1)?[HEADER..].split_at(self.op.loops);
        with_element!(self.op.output.dtype(), T => {
            let (to, mut start) = (vertex.write::<T>(0)?, 0);
            for (part, numbers) in parts.chunks_exact(2 + counts.len()).enumerate() {
                let nest = Nest {
                    level: vertex.simd(),
                    from: vertex.read::<T>(2 + part)?,
                    counts,
                    strides: &numbers[2..],
                    axis: self.op.axis,
                    turn: [start, numbers[0]],
                };
                nest.fill(0, -vertex.args()[0], numbers[1] - start * nest.strides[nest.axis], to)?;
                start = numbers[0];
            }
        });
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let bytes = (vertex.len(0) * self.op.output.dtype().size()) as u64;
        100 + vertex.target().copy_cycles(bytes, bytes)
    }
}

/// One part's share of the loops.
struct Nest<'a, T> {
    level: SimdLevel,
    from: &'a [T],
    counts: &'a [i64],
    strides: &'a [i64],
    axis: usize,
    /// Where its indices along the axis start and end.
    turn: [i64; 2],
}

impl<T: Element> Nest<'_, T> {
    /// Runs the loops from `depth` inwards, as far as they meet `to`. Their first element would lie
    /// at `target` of that, and comes from `source`.
    fn fill(&self, depth: usize, target: i64, source: i64, to: &mut [T]) -> kernels::Result<()> {
        let (block, room) = (self.counts[depth + 1..].iter().product::<i64>(), to.len() as i64);
        let [start, end] = self.indices(depth);
        let (mut index, end) = match block {
            0 => return Ok(()),
            _ => (
                start.max((-target).div_euclid(block)),
                end.min((room - target + block - 1).div_euclid(block)),
            ),
        };
        while index < end {
            let (target, source) = (target + index * block, source + index * self.strides[depth]);
            let whole = if target < 0 { 0 } else { (end - index).min((room - target) / block) };
            if whole > 0 && self.counts.len() - depth <= MAX_RANK {
                self.copy(depth, whole, target, source, to)?;
                index += whole;
            } else {
                self.fill(depth + 1, target, source, to)?;
                index += 1;
            }
        }
        Ok(())
    }

    /// Copies `rounds` whole rounds of loop `depth`.
    fn copy(
        &self,
        depth: usize,
        rounds: i64,
        mut target: i64,
        mut source: i64,
        to: &mut [T],
    ) -> kernels::Result<()> {
        let (mut shape, mut from_strides, mut to_strides) =
            ([0; MAX_RANK], [0; MAX_RANK], [0; MAX_RANK]);
        let (rank, mut block) = (self.counts.len() - depth, 1);
        for (dim, inner) in (depth..self.counts.len()).enumerate().rev() {
            let [start, end] = if dim == 0 { [0, rounds] } else { self.indices(inner) };
            (target, source) = (target + start * block, source + start * self.strides[inner]);
            shape[dim] = (end - start) as usize;
            (from_strides[dim], to_strides[dim]) = (self.strides[inner] as isize, block as isize);
            block *= self.counts[inner];
        }
        let shape = &shape[..rank];
        if shape.contains(&0) {
            return Ok(());
        }
        let from =
            View::strided(self.from, source as usize, Layout::new(shape, &from_strides[..rank])?)?;
        let to = ViewMut::strided(to, target as usize, Layout::new(shape, &to_strides[..rank])?)?;
        kernels::copy(self.level, from, to)
    }

    fn indices(&self, depth: usize) -> [i64; 2] {
        if depth == self.axis { self.turn } else { [0, self.counts[depth]] }
    }
}
