//! A copy as vertices on the tiles of its destination.

use std::any::Any;
use std::sync::Arc;

use kernels::DType;

use crate::vertex::VertexSet;
use crate::{
    Codelet, CodeletError, ComputeSet, DebugName, Error, Field, Graph, Result, Tensor, TileMapping,
    Vertex, VertexInfo,
};

#[derive(Debug)]
struct Copy(DType);

impl Codelet for Copy {
    fn fields(&self) -> Vec<Field> {
        vec![Field::input("from", self.0).strided(), Field::output("to", self.0).strided()]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        Ok(kernels::copy(vertex.simd(), vertex.view(0)?, vertex.view_mut(1)?)?)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let bytes = vertex.len(1) * self.0.size();
        bytes.div_ceil(vertex.target().exchange_bytes_per_cycle()) as u64
    }
}

/// Whether these vertices are a copy, which a tile machine does by exchange and not by computing.
pub(crate) fn is_copy(set: &VertexSet) -> bool {
    set.vertices.first().is_none_or(|vertex| (set.codelet(vertex) as &dyn Any).is::<Copy>())
}

/// The tensors have one shape and the same extents.
pub(super) fn lower(graph: &Graph, from: &Tensor, to: &Tensor) -> Result<VertexSet> {
    let name = DebugName::from(&*format!("copy {} to {}", from.name(), to.name()));
    for tensor in [from, to] {
        graph.check_owns(tensor, "copy")?;
        if !graph.is_mapped(tensor) {
            return Err(Error::Unmapped { op: name.to_string(), tensor: tensor.info() });
        }
    }
    let mut set = ComputeSet::new(graph, name, 0..graph.target().tiles());
    let codelet = Arc::new(Copy(to.dtype()));
    let is_off_chip =
        |it: &Tensor| it.leaves().iter().any(|leaf| graph.variable(leaf.variable).is_off_chip);
    let mapping = match to.flatten().index(0, 0) {
        // No tile copies these: the profile counts them from the mapping of the end that is on chip.
        Ok(first) if is_off_chip(from) || is_off_chip(to) => {
            let tile = graph.machine_mapping(&first).used_tiles().next().unwrap_or(0);
            TileMapping::from_intervals(to.len(), [(tile, 0..to.len())])?
        }
        _ => graph.machine_mapping(to),
    };
    for (tile, region) in mapping.iter() {
        for part in region.split_strided(&[to, from])? {
            set.add_vertex(tile, &codelet, &[&from.select(&part)?, &to.select(&part)?])?;
        }
    }
    Ok(set.set)
}
