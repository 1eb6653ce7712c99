//! Turning a plan into compute sets.

mod gradient;
mod multiply;
mod ring;
mod schedule;

pub(crate) use gradient::emit_gradient;
pub(crate) use multiply::Product;
use ops_elementwise::cast_into;
pub(crate) use schedule::Schedule;
use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::Result;
use crate::plan::Layout;

/// `dense`, [groups, rows, n], in a form that the plan's vertices read quickly.
///
/// On the host each vertex sees all the rows, so what it cannot read or pack where it lies is
/// rearranged once for all of them.
fn readable(
    graph: &mut Graph,
    layout: &Layout,
    dense: &Tensor,
    program: &mut Sequence,
) -> Result<Tensor> {
    let in_place = |strides: Vec<isize>| {
        dense.dtype() == DType::F32 && (strides[2] == 1 || dense.shape()[2] == 1)
    };
    if !layout.follows_cpu()
        || dense.is_empty()
        || dense.strides().is_some_and(|strides| layout.packs || in_place(strides))
    {
        return Ok(dense.clone());
    }
    let copy = graph
        .add_mapped_variable(DType::F32, dense.shape(), "rearranged")?
        .with_extents_of(dense)?;
    cast_into(graph, dense, &copy, program, "rearrange")?;
    Ok(copy)
}
