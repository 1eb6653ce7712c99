//! The range of a whole tensor, from which one scale for all of it follows.

use std::cmp::Reverse;
use std::sync::Arc;

use kernels::internal::range_with_zero;
use tilegraph::{Codelet, CodeletError, DType, Field, Graph, Sequence, Tensor, Vertex, VertexInfo};

use crate::{Error, Result};

/// The fewest elements that are worth a vertex, on the host and on a tile.
const LEAST_BLOCK: [usize; 2] = [1 << 14, 1 << 8];

#[derive(Debug)]
struct ValueRange;

impl Codelet for ValueRange {
    fn fields(&self) -> Vec<Field> {
        vec![Field::input("values", DType::F32), Field::output("range", DType::F32)]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        vertex.write(1)?.copy_from_slice(&range_with_zero(vertex.simd(), vertex.read(0)?));
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        100 + vertex.len(0) as u64 / if vertex.target().follows_cpu() { 4 } else { 1 }
    }
}

/// A vector of the least and the greatest element of `x`, which holds `f32`s, widened to include zero.
/// It takes one pass, and passes over NaN. The first dimension may have a run-time extent.
#[doc(hidden)] // For `ir`.
pub fn value_range(
    graph: &mut Graph,
    x: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let full_name = graph.debug_name(name);
    graph.check_mapped(x, format_args!("`{full_name}`"))?;
    if x.dtype() != DType::F32 {
        return Err(Error::NotFloats { name: full_name, tensor: x.info() });
    }
    let mut x = x.clone();
    if !x.has_extents() {
        let (strides, mut order) = (x.strides(), Vec::from_iter(0..x.rank()));
        order.sort_by_key(|&dim| Reverse(strides.as_ref().map(|of| of[dim])));
        x = x.permute(order)?.flatten();
    }
    let (rows, least) = (x.dim(0)?, LEAST_BLOCK[usize::from(!graph.target().follows_cpu())]);
    let (parts, codelet) =
        ((x.len() / least).min(rows).clamp(1, graph.tiles()), Arc::new(ValueRange));
    let graph = &mut *graph.scope(name);
    let (ranges, mut set) =
        (graph.add_variable(DType::F32, [parts, 2], "ranges")?, graph.compute_set("range"));
    for part in 0..parts {
        let (values, range) =
            (x.slice(0, part * rows / parts..(part + 1) * rows / parts)?, ranges.index(0, part)?);
        graph.map_to_tile(&range, part)?;
        set.add_vertex(part, &codelet, &[&values, &range])?;
    }
    program.add(set);
    if parts == 1 {
        return Ok(ranges.flatten());
    }
    let (range, mut set) =
        (graph.add_mapped_variable(DType::F32, [2], "range")?, graph.compute_set("join"));
    set.add_vertex(0, &codelet, &[&ranges, &range])?;
    program.add(set);
    Ok(range)
}
