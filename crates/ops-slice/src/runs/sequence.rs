//! Copying runs of rows whose lengths and offsets are tensors.

use tilegraph::{
    Codelet, CodeletError, DType, Field, Graph, Sequence, Tensor, TensorInfo, Vertex, VertexInfo,
};

use super::layout::Runs;
use super::mover::{ENTRIES, Mover, Writes};
use crate::check::Call;
use crate::options::Bounds;
use crate::strip::{as_rows, resident_columns, staged};
use crate::{Error, OutOfRange, Result, SliceOptions, cost};

const ROLES: [&str; 3] = ["lengths", "source offsets", "destination offsets"];

/// For each entry `i`, copies `lengths[i]` rows from row `source_offsets[i]` of `source` to row
/// `destination_offsets[i]` of `destination`.
///
/// Rows lie along the first dimension, and need only hold the same number of elements on both
/// sides. Both tensors may be any views, so one call can unpack sequences and transpose them. The
/// other three are vectors of integers, of one length. An entry of no rows does nothing, and where
/// entries overlap the later wins. Extents count only on the three vectors.
///
/// ```
/// # use tilegraph::{DType, Engine, Graph, Sequence, Target};
/// # let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
/// let packed = graph.add_constant([3, 1], &[7, 8, 9], "packed")?;
/// let padded = graph.add_mapped_variable(DType::I32, [4, 1], "padded")?;
/// let lengths = graph.add_constant([2], &[1u32, 2], "lengths")?;
/// let from = graph.add_constant([2], &[0u32, 1], "from")?;
/// let to = graph.add_constant([2], &[0u32, 2], "to")?;
/// ops_slice::sequence_slice(&mut graph, &packed, &padded, &lengths, &from, &to, &mut program, "pad")?;
/// # let result = graph.host_read(&padded, "padded")?;
/// # let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<i32>(&result)?, [7, 0, 8, 9]);
/// # Ok::<(), ops_slice::Error>(())
/// ```
#[allow(clippy::too_many_arguments, reason = "five tensors, in the shape of every operation")]
pub fn sequence_slice(
    graph: &mut Graph,
    source: &Tensor,
    destination: &Tensor,
    lengths: &Tensor,
    source_offsets: &Tensor,
    destination_offsets: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let (from, to, options) = (source_offsets, destination_offsets, SliceOptions::new());
    sequence_slice_with(graph, source, destination, lengths, from, to, &options, program, name)
}

/// [`sequence_slice`] with options.
#[allow(clippy::too_many_arguments, reason = "five tensors, in the shape of every operation")]
pub fn sequence_slice_with(
    graph: &mut Graph,
    source: &Tensor,
    destination: &Tensor,
    lengths: &Tensor,
    source_offsets: &Tensor,
    destination_offsets: &Tensor,
    options: &SliceOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let tensors = [source, destination, lengths, source_offsets, destination_offsets];
    let (call, entries) =
        (Call::new(graph, "sequence_slice", name, &tensors)?, &tensors[ENTRIES..]);
    call.require(source.rank() > 0, "source", source, "have rows")?;
    call.require(destination.rank() > 0, "destination", destination, "have rows")?;
    let (mut from, to) = (as_rows(source, 0)?, as_rows(destination, 0)?);
    let (dtype, columns) = (from.dtype(), from.shape()[1]);
    let needed = format_args!("have rows of {columns} elements of type {dtype}, as {source} has");
    call.require(
        (to.dtype(), to.shape()[1]) == (dtype, columns),
        "destination",
        destination,
        needed,
    )?;
    destination.check_writable(&call)?;
    for (role, tensor) in ROLES.into_iter().zip(entries) {
        call.integers(role, tensor)?;
        call.require(tensor.rank() == 1, role, tensor, "be a vector")?;
        call.matches(role, tensor, tensor, lengths.shape())?;
    }

    let (graph, mut steps) = (&mut *graph.scope(name), Sequence::new());
    if from.intersects(&to) {
        from = staged(graph, &from, &mut steps)?;
    }
    let (from_rows, to_rows) = (from.shape()[0], to.shape()[0]);
    let [larger, smaller] = if from_rows > 2 * to_rows { [&from, &to] } else { [&to, &from] };
    let runs = Runs {
        source: &from,
        destination: &to,
        entries,
        written_rows: match options.zero_unused {
            true => to_rows,
            false => to_rows.min(from_rows.saturating_mul(lengths.len())),
        },
        resident: resident_columns(graph, larger).or_else(|| {
            // One tile that holds all of a small tensor is no place for all of a large one.
            resident_columns(graph, smaller).filter(|mapping| mapping.used_tiles().nth(1).is_some())
        }),
    };
    let codelet = SequenceSlice {
        writes: Writes::new(dtype, options.zero_unused),
        entry_types: [0, 1, 2].map(|i| entries[i].dtype()),
        source: (source.info(), options.bounds(from_rows)),
        destination: (destination.info(), options.bounds(to_rows)),
    };
    runs.add(graph, codelet, &mut steps)?;
    program.add(steps);
    Ok(())
}

#[derive(Debug)]
struct SequenceSlice {
    writes: Writes,
    entry_types: [DType; 3],
    source: (TensorInfo, Bounds),
    destination: (TensorInfo, Bounds),
}

impl Codelet for SequenceSlice {
    fn fields(&self) -> Vec<Field> {
        let entries = ROLES.into_iter().zip(self.entry_types);
        self.writes.fields(entries.map(|(role, dtype)| Field::input(role, dtype)))
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let mut mover = Mover::new(vertex, &self.writes)?;
        let (source, destination) = (&self.source.1, &self.destination.1);
        let lengths = vertex.view(ENTRIES)?;
        let (froms, tos) = (vertex.view(ENTRIES + 1)?, vertex.view(ENTRIES + 2)?);
        for entry in 0..lengths.len().min(froms.len()).min(tos.len()) {
            let length = lengths.get_integer(&[entry])?;
            let given = (froms.get_integer(&[entry])?, tos.get_integer(&[entry])?);
            let (from, to) = (source.absolute(given.0), destination.absolute(given.1));
            // The rows of the run, counted from its start, that exist on each side and on both.
            let writable = (-to).max(0)..length.min(destination.size as i128 - to);
            let both = writable.start.max(-from)..writable.end.min(source.size as i128 - from);
            if length != 0 && (length < 0 || both != (0..length)) {
                match source.policy {
                    OutOfRange::Error => {
                        let (origin, destination) =
                            (self.source.0.clone(), self.destination.0.clone());
                        let (from, to) = given;
                        Err(Error::RunOutOfRange { entry, length, from, origin, to, destination })?
                    }
                    OutOfRange::Skip => continue,
                    OutOfRange::Zero if !writable.is_empty() => {
                        let (to, len) = (to + writable.start, writable.end - writable.start);
                        mover.write(None, to as usize, len as usize)?
                    }
                    OutOfRange::Zero | OutOfRange::Clip => {}
                }
            }
            if !both.is_empty() {
                let (from, to, len) = (from + both.start, to + both.start, both.end - both.start);
                mover.write(Some(from as usize), to as usize, len as usize)?;
            }
        }
        Ok(mover.finish()?)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (target, (from, to, row_bytes)) = (vertex.target(), self.writes.measure(vertex));
        let zeroing = if self.writes.zero_unused { cost::fill(target, to * row_bytes) } else { 0 };
        zeroing + cost::sequence(target, vertex.len(ENTRIES), from.min(to) * row_bytes)
    }
}
