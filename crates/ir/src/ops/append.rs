//! Adding rows to a state where it lies.

use std::sync::Arc;

use tilegraph::{Codelet, CodeletError, DType, Field, Vertex, VertexInfo, ViewMut, with_element};

use crate::graph::op::exactly;
use crate::{Aliasing, Lowering, Op, Result, ValueInfo};

/// Takes a state whose last rows are still to be written, those rows, and the number of all the
/// rows. Gives the state with them written. The earlier rows are never touched.
#[derive(Debug)]
pub(crate) struct Append;

impl Op for Append {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [state, _, _] = exactly(inputs)?;
        Ok(vec![state.clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (rows, total) = (cx.input(1)?, cx.input(2)?);
        let rows = match rows.without_extents().strides() {
            Some(_) if rows.rank() <= tilegraph::kernels::MAX_RANK => rows,
            _ => super::restride::contiguous(cx, &rows)?.flatten(),
        };
        let state = cx.input(0)?.with_extent(0, &total)?;
        let mut set = cx.graph.compute_set(cx.name);
        set.add_vertex(0, &Arc::new(WriteLastRows(state.dtype())), &[&state.flatten(), &rows])?;
        cx.program.add(set);
        cx.set_output(0, state)
    }
}

#[derive(Debug)]
struct WriteLastRows(DType);

impl Codelet for WriteLastRows {
    fn fields(&self) -> Vec<Field> {
        vec![Field::in_out("state", self.0), Field::input("rows", self.0).strided()]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let rows = vertex.view(1)?;
        with_element!(self.0, T => {
            let state = vertex.write::<T>(0)?;
            let first = state.len().saturating_sub(rows.len());
            Ok(tilegraph::kernels::copy(vertex.simd(), rows, ViewMut::new(&mut state[first..], rows.shape())?)?)
        })
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let bytes = (vertex.len(1) * self.0.size()) as u64;
        vertex.target().copy_cycles(bytes, bytes)
    }
}
