//! Reading and writing a window whose offsets are a tensor.

use tilegraph::{
    Codelet, CodeletError, DType, Field, Graph, Program, Sequence, Tensor, TensorInfo, Vertex,
    VertexInfo,
};

use super::layout::Runs;
use super::mover::{ENTRIES, Mover, Writes};
use crate::check::Call;
use crate::options::Bounds;
use crate::strip::{as_rows, mapped_like, resident_columns, staged};
use crate::{Error, OutOfRange, Result, SliceOptions, cost};

/// A copy of the window of `tensor` that starts at `offsets[i]` along `dims[i]` and has `sizes[i]`
/// positions there. The other dimensions are whole.
///
/// `offsets` holds one integer for each of `dims`, which must be a position of that dimension. A
/// window that runs past the end wraps round to the start. Extents are ignored.
pub fn dynamic_slice(
    graph: &mut Graph,
    tensor: &Tensor,
    offsets: &Tensor,
    dims: impl AsRef<[usize]>,
    sizes: impl AsRef<[usize]>,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    dynamic_slice_with(graph, tensor, offsets, dims, sizes, &SliceOptions::new(), program, name)
}

/// [`dynamic_slice`] with options.
#[allow(clippy::too_many_arguments, reason = "the shape of every operation")]
pub fn dynamic_slice_with(
    graph: &mut Graph,
    tensor: &Tensor,
    offsets: &Tensor,
    dims: impl AsRef<[usize]>,
    sizes: impl AsRef<[usize]>,
    options: &SliceOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let call = Call::new(graph, "dynamic_slice", name, &[tensor, offsets])?;
    let axes = Axis::all(&call, tensor, offsets, dims.as_ref(), sizes.as_ref(), options)?;
    let (graph, mut steps) = (&mut *graph.scope(name), Sequence::new());
    let mut window = tensor.without_extents();
    for axis in &axes {
        window = axis.slice(graph, &window, &mut steps)?;
    }
    if axes.is_empty() {
        window = staged(graph, &window, &mut steps)?;
    }
    program.add(steps);
    Ok(window)
}

/// Writes `update` into the window of `tensor` that [`dynamic_slice`] would read, with the
/// sizes that `update` has along `dims`.
///
/// Only the live part of `update` is written. Extents on `tensor` are ignored.
pub fn dynamic_update(
    graph: &mut Graph,
    tensor: &Tensor,
    update: &Tensor,
    offsets: &Tensor,
    dims: impl AsRef<[usize]>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let options = SliceOptions::new();
    dynamic_update_with(graph, tensor, update, offsets, dims, &options, program, name)
}

/// [`dynamic_update`] with options.
#[allow(clippy::too_many_arguments, reason = "the shape of every operation")]
pub fn dynamic_update_with(
    graph: &mut Graph,
    tensor: &Tensor,
    update: &Tensor,
    offsets: &Tensor,
    dims: impl AsRef<[usize]>,
    options: &SliceOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let call = Call::new(graph, "dynamic_update", name, &[tensor, update, offsets])?;
    let (dims, rank) = (dims.as_ref(), tensor.rank());
    call.dims(tensor.shape(), dims)?;
    call.require(update.rank() == rank, "update", update, format_args!("have rank {rank}"))?;
    let sizes = &Vec::from_iter(dims.iter().map(|&dim| update.shape()[dim]));
    let (graph, mut steps) = (&mut *graph.scope(name), Sequence::new());
    let mut apart = |input: &Tensor| match input.intersects(tensor) {
        true => staged(graph, input, &mut steps),
        false => Ok(input.clone()),
    };
    let axes = Axis::all(&call, tensor, &apart(offsets)?, dims, sizes, options)?;
    let mut shape = tensor.shape().to_vec();
    axes.iter().for_each(|axis| shape[axis.dim] = axis.size);
    call.matches("update", update, tensor, &shape)?;
    tensor.check_writable(&call)?;
    let update = apart(update)?;
    write_window(graph, &tensor.without_extents(), &update, &axes, &mut steps)?;
    program.add(steps);
    Ok(())
}

/// Takes out the window along the first axis, updates that along the rest, and puts it back.
fn write_window(
    graph: &mut Graph,
    tensor: &Tensor,
    update: &Tensor,
    axes: &[Axis],
    program: &mut Sequence,
) -> Result<()> {
    match axes {
        [] => program.add(Program::copy(update, tensor)?),
        [axis] if !update.has_extents() => axis.update(graph, tensor, update, program)?,
        [axis, rest @ ..] => {
            let window = axis.slice(graph, tensor, program)?;
            write_window(graph, &window, update, rest, program)?;
            axis.update(graph, tensor, &window, program)?;
        }
    }
    Ok(())
}

/// The window along one dimension.
struct Axis {
    entry: usize,
    dim: usize,
    size: usize,
    offset: Tensor,
    bounds: Bounds,
    /// The tensor that the caller gave, for errors.
    whole: TensorInfo,
}

impl Axis {
    /// The axes of a window, from the one that keeps the least of its dimension, so that the
    /// tensors between steps are small.
    fn all(
        call: &Call,
        tensor: &Tensor,
        offsets: &Tensor,
        dims: &[usize],
        sizes: &[usize],
        options: &SliceOptions,
    ) -> Result<Vec<Self>> {
        call.window(tensor.shape(), dims, sizes)?;
        call.integers("offsets", offsets)?;
        let needed = format_args!("have one element for each of the dimensions {dims:?}");
        call.require(offsets.len() == dims.len(), "offsets", offsets, needed)?;
        let (offsets, mut axes) = (offsets.without_extents().flatten(), Vec::new());
        for (entry, (&dim, &size)) in dims.iter().zip(sizes).enumerate() {
            let (offset, bounds) = (offsets.index(0, entry)?, options.bounds(tensor.shape()[dim]));
            axes.push(Self { entry, dim, size, offset, bounds, whole: tensor.info() });
        }
        let kept = |axis: &Self| axis.size as f64 / axis.bounds.size.max(1) as f64;
        axes.sort_by(|a, b| kept(a).total_cmp(&kept(b)));
        Ok(axes)
    }

    fn slice(&self, graph: &mut Graph, tensor: &Tensor, program: &mut Sequence) -> Result<Tensor> {
        let (source, mut shape) = (as_rows(tensor, self.dim)?, tensor.shape().to_vec());
        shape[self.dim] = self.size;
        let resident = resident_columns(graph, &source);
        let window = match resident {
            Some(_) => mapped_like(graph, &tensor.slice(self.dim, 0..1)?, &shape, "")?,
            None => graph.add_mapped_variable(tensor.dtype(), shape, "")?,
        };
        let (destination, entries) = (&as_rows(&window, self.dim)?, &[&self.offset]);
        let runs =
            Runs { source: &source, destination, entries, written_rows: self.size, resident };
        runs.add(graph, self.codelet(false), program)?;
        Ok(window)
    }

    fn update(
        &self,
        graph: &mut Graph,
        tensor: &Tensor,
        window: &Tensor,
        program: &mut Sequence,
    ) -> Result<()> {
        if window.is_empty() {
            return Ok(());
        }
        let (source, destination) = (&as_rows(window, self.dim)?, &as_rows(tensor, self.dim)?);
        let (entries, resident) = (&[&self.offset], resident_columns(graph, destination));
        let runs = Runs { source, destination, entries, written_rows: self.size, resident };
        runs.add(graph, self.codelet(true), program)
    }

    fn codelet(&self, updates: bool) -> Window {
        let Self { entry, dim, size, bounds, .. } = *self;
        let (writes, whole) = (Writes::new(self.whole.dtype(), !updates), self.whole.clone());
        Window {
            writes,
            updates,
            offset_type: self.offset.dtype(),
            size,
            bounds,
            entry,
            dim,
            whole,
        }
    }
}

/// Copies a window of rows out of a tensor, or into it.
#[derive(Debug)]
struct Window {
    writes: Writes,
    updates: bool,
    offset_type: DType,
    size: usize,
    bounds: Bounds,
    entry: usize,
    dim: usize,
    whole: TensorInfo,
}

impl Codelet for Window {
    fn name(&self) -> &str {
        if self.updates { "DynamicUpdate" } else { "DynamicSlice" }
    }

    fn fields(&self) -> Vec<Field> {
        self.writes.fields([Field::input("offset", self.offset_type)])
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let mut mover = Mover::new(vertex, &self.writes)?;
        let index = vertex.view(ENTRIES)?.get_integer(&[])?;
        if let Some(offset) = self.bounds.position(index) {
            let before_end = self.size.min(self.bounds.size - offset);
            let runs = [(offset, 0, before_end), (0, before_end, self.size - before_end)];
            for (outer, inner, len) in runs {
                let (from, to) = if self.updates { (inner, outer) } else { (outer, inner) };
                mover.write(Some(from), to, len)?;
            }
        } else if self.bounds.policy == OutOfRange::Error {
            let (entry, dim, tensor) = (self.entry, self.dim, self.whole.clone());
            return Err(Error::IndexOutOfRange { entry, index, tensor, dim }.into());
        }
        Ok(mover.finish()?)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (from, to, row_bytes) = self.writes.measure(vertex);
        cost::window(vertex.target(), from.min(to), row_bytes)
    }
}
