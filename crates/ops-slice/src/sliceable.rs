//! Tensors laid out so that slicing them needs no exchange.

use tilegraph::{DType, Graph, Tensor, TileMapping};

use crate::Result;
use crate::check::Call;
use crate::cost::WORD_BYTES;

/// A new variable that keeps the dimensions `dims` whole on each tile, and shares the positions of
/// the others evenly, at least `grain` to a tile.
///
/// To slice or update it along `dims`, a tile needs only the indices from elsewhere. A narrow table
/// therefore uses few tiles; an [`EmbeddingPlan`](crate::EmbeddingPlan) spreads one over all. The
/// variable is in row-major order, and on the host it is mapped linearly.
///
/// ```
/// # use tilegraph::{DType, Graph, Target};
/// let mut graph = Graph::new(Target::mk2());
/// let table = ops_slice::create_sliceable(&mut graph, DType::F32, [1000, 64], [0], 4, "table")?;
/// assert_eq!(graph.tile_mapping(&table)?.used_tiles().count(), 16);
/// # Ok::<(), ops_slice::Error>(())
/// ```
pub fn create_sliceable(
    graph: &mut Graph,
    dtype: DType,
    shape: impl AsRef<[usize]>,
    dims: impl AsRef<[usize]>,
    grain: usize,
    name: &str,
) -> Result<Tensor> {
    let (shape, dims) = (shape.as_ref(), dims.as_ref());
    Call::new(graph, "create_sliceable", name, &[])?.dims(shape, dims)?;
    if !graph.target().has_exchange() || shape.contains(&0) {
        return Ok(graph.add_mapped_variable(dtype, shape, name)?);
    }
    let tensor = graph.add_variable(dtype, shape, name)?;
    let rows: usize = dims.iter().map(|&dim| shape[dim]).product();
    let columns = tensor.len() / rows;
    let width = columns.div_ceil(graph.tiles()).max(grain.min(columns));
    let width = width.next_multiple_of(WORD_BYTES.div_ceil(dtype.size()));
    let cuts = [vec![0, rows], (0..columns).step_by(width).chain([columns]).collect()];
    let mapping = TileMapping::grid([rows, columns], cuts, |block| block[1])?;
    graph.set_tile_mapping(&tensor.move_dims(dims, Vec::from_iter(0..dims.len()))?, &mapping)?;
    Ok(tensor)
}
