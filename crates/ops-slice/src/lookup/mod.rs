//! Operations on the rows that a tensor of indices lists.
//!
//! Each first turns the indices into checked row numbers, counted through all the groups. From then
//! on the table and the slices are two matrices, and the work is divided by a
//! [`Grid`](crate::embedding::Grid).

mod gather;
mod operands;
mod pairs;
mod resolve;
mod scatter;
mod work;

use operands::Operands;
pub(crate) use pairs::{BATCH, PAIR_BYTES};
pub(crate) use resolve::{MAX_ROWS, ROW_NUMBER_BYTES};
use tilegraph::{Graph, Sequence, Tensor};
use work::Layout;

use crate::check::Call;
use crate::strip::staged;
use crate::{Operand, OutOfRange, Result, SliceOptions, Update};

/// The positions of `table` along `dim` that `indices` lists.
///
/// As with NumPy's `take`, the dimensions of `indices` stand in place of `dim`: a table of
/// `[rows, columns]` and indices of `[n]` give `[n, columns]`. The result is in row-major order,
/// and has the extents of `indices`.
pub fn multi_slice(
    graph: &mut Graph,
    table: &Tensor,
    indices: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    multi_slice_with(graph, table, indices, dim, &SliceOptions::new(), program, name)
}

/// [`multi_slice`] with options.
///
/// ```
/// # use ops_slice::{SliceOptions, multi_slice_with};
/// # use tilegraph::{Engine, Graph, Sequence, Target};
/// # let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
/// let scores = graph.add_constant([2, 3], &[1, 2, 3, 4, 5, 6], "scores")?;
/// let labels = graph.add_constant([2], &[2u8, 0], "labels")?;
/// let by_row = SliceOptions::new().group_dims(1);
/// let picked = multi_slice_with(&mut graph, &scores, &labels, 1, &by_row, &mut program, "picked")?;
/// # let result = graph.host_read(&picked, "picked")?;
/// # let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<i32>(&result)?, [3, 4]);
/// # Ok::<(), ops_slice::Error>(())
/// ```
pub fn multi_slice_with(
    graph: &mut Graph,
    table: &Tensor,
    indices: &Tensor,
    dim: usize,
    options: &SliceOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let call = Call::new(graph, "multi_slice", name, &[table, indices])?;
    let operands = Operands::new(&call, table, indices, dim, options)?;
    let (graph, mut steps) = (&mut *graph.scope(name), Sequence::new());
    let layout = Layout::choose(graph, &operands, None)?;
    let slices = layout.create_slices(graph, &operands)?;
    let rows = resolve::row_numbers(graph, &operands, indices, &mut steps)?;
    let work = layout.work(graph, &operands.matrix, &operands.slices_matrix(&slices)?, rows)?;
    gather::add(graph, work, gather::Unlisted::FRESH, &mut steps)?;
    let slices = operands.with_live_lookups(&slices)?;
    program.add(steps);
    Ok(slices)
}

/// Like [`multi_slice`], but writes the live rows of `output`.
pub fn multi_slice_into(
    graph: &mut Graph,
    table: &Tensor,
    indices: &Tensor,
    dim: usize,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    multi_slice_into_with(graph, table, indices, dim, output, &SliceOptions::new(), program, name)
}

/// [`multi_slice_into`] with options.
#[allow(clippy::too_many_arguments, reason = "the shape of every operation")]
pub fn multi_slice_into_with(
    graph: &mut Graph,
    table: &Tensor,
    indices: &Tensor,
    dim: usize,
    output: &Tensor,
    options: &SliceOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let call = Call::new(graph, "multi_slice_into", name, &[table, indices, output])?;
    let operands = Operands::new(&call, table, indices, dim, options)?;
    let indices = operands.live_indices(&call, "output", output)?;
    output.check_writable(&call)?;
    let (graph, mut steps) = (&mut *graph.scope(name), Sequence::new());
    let layout = Layout::choose(graph, &operands, None)?;
    let rows = resolve::row_numbers(graph, &operands, &indices, &mut steps)?;
    let table = match table.intersects(output) {
        true => staged(graph, &operands.matrix, &mut steps)?,
        false => operands.matrix.clone(),
    };
    let work = layout.work(graph, &table, &operands.slices_matrix(output)?, rows)?;
    let zero_missing = options.out_of_range != OutOfRange::Skip;
    let unlisted =
        gather::Unlisted { zero_missing, keep_old: !zero_missing || indices.has_extents() };
    gather::add(graph, work, unlisted, &mut steps)?;
    program.add(steps);
    Ok(())
}

/// Writes `slices` to the positions of `table` that [`multi_slice`] would read. Where an index
/// repeats, the last slice wins.
///
/// A slice counts if it is live in both `slices` and `indices`. If an index fails the run, the
/// table is unchanged.
pub fn multi_update(
    graph: &mut Graph,
    table: &Tensor,
    slices: &Tensor,
    indices: &Tensor,
    dim: usize,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let options = SliceOptions::new();
    multi_update_with(graph, table, slices, indices, dim, &options, program, name)
}

/// Like [`multi_update`], but adds `scale` times each slice, repeats included. `scale` is a number
/// or a tensor of one element.
#[allow(clippy::too_many_arguments, reason = "the shape of every operation")]
pub fn multi_update_add(
    graph: &mut Graph,
    table: &Tensor,
    slices: &Tensor,
    indices: &Tensor,
    dim: usize,
    scale: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let options = SliceOptions::new().update(Update::Add).scale(scale);
    multi_update_with(graph, table, slices, indices, dim, &options, program, name)
}

/// [`multi_update`] with options, among them the kind of [update](SliceOptions::update).
///
/// A row takes its slices in their order, unless a plan gives it partial tables.
#[allow(clippy::too_many_arguments, reason = "the shape of every operation")]
pub fn multi_update_with(
    graph: &mut Graph,
    table: &Tensor,
    slices: &Tensor,
    indices: &Tensor,
    dim: usize,
    options: &SliceOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let call = Call::new(graph, "multi_update", name, &[table, slices, indices])?;
    let operands = Operands::new(&call, table, indices, dim, options)?;
    let indices = operands.live_indices(&call, "slices", slices)?;
    let update = options.update;
    let takes_type =
        update == Update::Replace || table.dtype().is_float() || table.dtype().is_integer();
    call.require(
        takes_type,
        "table",
        table,
        format_args!("hold numbers for `Update::{update:?}`"),
    )?;
    table.check_writable(&call)?;
    let (graph, mut steps) = (&mut *graph.scope(name), Sequence::new());
    let layout = Layout::choose(graph, &operands, Some(update))?;
    let scale = options.scale.as_ref().filter(|_| update == Update::Add);
    let scale = scale.map(|scale| operands.scale(&call, graph, scale, &mut steps)).transpose()?;
    let rows = resolve::row_numbers(graph, &operands, &indices, &mut steps)?;
    let slices = match slices.intersects(table) {
        true => staged(graph, &operands.slices_matrix(slices)?, &mut steps)?,
        false => operands.slices_matrix(slices)?,
    };
    let work = layout.work(graph, &operands.matrix, &slices, rows)?;
    scatter::add(graph, &work, update, scale.as_ref(), &mut steps)?;
    program.add(steps);
    Ok(())
}
