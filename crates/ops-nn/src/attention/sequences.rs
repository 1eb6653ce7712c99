//! Checking sequences at run time, and sorting them so that a vertex can find its own.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use tilegraph::{Codelet, CodeletError, DType, Field, Tensor, Vertex, VertexInfo};

use crate::call::Call;
use crate::{Error, Result};

/// The sequences of the queries, of the keys, or of both.
#[derive(Clone)]
pub(super) struct Side {
    pub(super) name: &'static str,
    pub(super) offsets: Tensor,
    pub(super) lengths: Tensor,
    /// A position for each token, with the tokens' extents.
    pub(super) live: Tensor,
    pub(super) longest: usize,
    /// What every offset is a multiple of, if that is promised.
    pub(super) spacing: Option<usize>,
}

/// A row of one side's table. The rows ascend, and those with no tokens of that side come last.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    own: [u32; 2],
    opposite: [u32; 2],
    number: u32,
}

impl Entry {
    const EMPTY: [u32; 2] = [u32::MAX; 2];
    const WORDS: usize = size_of::<Self>() / size_of::<u32>();

    /// The tokens on the table's side.
    pub(super) fn own(&self) -> Range<usize> {
        self.own[0] as usize..self.own[1] as usize
    }

    /// The tokens on the other side.
    pub(super) fn opposite(&self) -> Range<usize> {
        self.opposite[0] as usize..self.opposite[1] as usize
    }

    /// The sequence's place among the offsets.
    pub(super) fn number(&self) -> usize {
        self.number as usize
    }

    /// The rows of `table` that have any of `tokens` on its side.
    pub(super) fn meeting(table: &[Self], tokens: Range<usize>) -> impl Iterator<Item = &Self> {
        let first = table.partition_point(|entry| entry.own().end <= tokens.start);
        table[first..].iter().take_while(move |entry| entry.own().start < tokens.end)
    }
}

/// Some of a sequence's tokens on one side.
pub(super) struct Span {
    /// Their places in the vertex's fields.
    pub(super) in_field: Range<usize>,
    /// Their places in the sequence.
    pub(super) in_sequence: Range<usize>,
    /// How many tokens the whole sequence has on this side.
    pub(super) sequence_len: usize,
}

impl Span {
    pub(super) const EMPTY: Self = Self { in_field: 0..0, in_sequence: 0..0, sequence_len: 0 };

    /// The tokens of `sequence` that are among those of a `field`, if there are any.
    pub(super) fn new(sequence: Range<usize>, field: &Range<usize>) -> Option<Self> {
        let (start, end) = (sequence.start.max(field.start), sequence.end.min(field.end));
        let from = |first: usize| start - first..end - first;
        (start < end).then(|| Self {
            in_field: from(field.start),
            in_sequence: from(sequence.start),
            sequence_len: sequence.len(),
        })
    }
}

/// Adds the step that checks one side or two, and returns the table of each.
pub(super) fn check(call: &mut Call, sides: &[Side]) -> Result<Vec<Tensor>> {
    let mut tables = Vec::new();
    for side in sides {
        let table = call.variable(DType::U32, &[side.offsets.len(), Entry::WORDS], "table")?;
        call.graph.map_to_tile(&table, 0)?;
        tables.push(table);
    }
    let describe = |side: &Side| Limits {
        side: side.name,
        types: [side.offsets.dtype(), side.lengths.dtype()],
        longest: side.longest,
        spacing: side.spacing.unwrap_or(1),
    };
    let codelet = Arc::new(CheckSequences(sides.iter().map(describe).collect()));
    let fields = sides.iter().zip(&tables);
    let fields = fields.flat_map(|(side, table)| [&side.offsets, &side.lengths, &side.live, table]);
    let mut set = call.graph.compute_set("sequences");
    set.add_vertex(0, &codelet, &Vec::from_iter(fields))?;
    call.steps.add(set);
    Ok(tables)
}

#[derive(Debug)]
struct CheckSequences(Vec<Limits>);

#[derive(Debug)]
struct Limits {
    side: &'static str,
    /// Of the offsets and the lengths.
    types: [DType; 2],
    longest: usize,
    spacing: usize,
}

impl CheckSequences {
    /// The fields of each side: offsets, lengths, live tokens and table.
    const FIELDS: usize = 4;

    /// Where a sequence starts and ends on one side. One that extents leave dead is empty.
    fn span(
        &self,
        vertex: &Vertex,
        side: usize,
        sequence: usize,
    ) -> Result<[u32; 2], CodeletError> {
        let field = |index| vertex.view(side * Self::FIELDS + index);
        let (offsets, lengths, tokens) = (field(0)?, field(1)?, field(2)?.len());
        if sequence >= offsets.len().min(lengths.len()) {
            return Ok(Entry::EMPTY);
        }
        let (offset, length) =
            (offsets.get_integer(&[sequence])?, lengths.get_integer(&[sequence])?);
        let Limits { side, longest: limit, spacing, .. } = self.0[side];
        if length == 0 {
            Ok(Entry::EMPTY)
        } else if offset < 0 || length < 0 || offset + length > tokens as i128 {
            Err(Error::SequenceOutOfRange { side, sequence, offset, length, tokens }.into())
        } else if length > limit as i128 {
            Err(Error::SequenceTooLong { side, sequence, length: length as usize, limit }.into())
        } else if !(offset as usize).is_multiple_of(spacing) {
            Err(Error::SequenceNotAligned { sequence, offset: offset as usize, spacing }.into())
        } else {
            Ok([offset as u32, (offset + length) as u32])
        }
    }
}

impl Codelet for CheckSequences {
    fn fields(&self) -> Vec<Field> {
        let fields = self.0.iter().flat_map(|limits| {
            [
                Field::input("offsets", limits.types[0]).strided(),
                Field::input("lengths", limits.types[1]).strided(),
                Field::input("tokens", DType::U8).strided(),
                Field::output("table", DType::U32),
            ]
        });
        fields.collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        for (side, limits) in self.0.iter().enumerate() {
            let table: &mut [Entry] =
                bytemuck::cast_slice_mut(vertex.write::<u32>(side * Self::FIELDS + 3)?);
            for (sequence, entry) in table.iter_mut().enumerate() {
                let own = self.span(vertex, side, sequence)?;
                let opposite = match self.0.len() {
                    1 => own,
                    _ => self.span(vertex, 1 - side, sequence)?,
                };
                *entry = Entry { own, opposite, number: sequence as u32 };
            }
            table.sort_unstable_by_key(|entry| (entry.own[0], entry.number));
            if let Some(pair) = table.windows(2).find(|pair| pair[1].own[0] < pair[0].own[1]) {
                let pair = [pair[0], pair[1]];
                return Err(Box::new(Error::SequencesOverlap {
                    side: limits.side,
                    sequences: pair.map(|entry| entry.number()),
                    offsets: pair.map(|entry| entry.own().start),
                    lengths: pair.map(|entry| entry.own().len()),
                }));
            }
        }
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let sequences = vertex.len(0) as u64;
        let each = 40 + 10 * u64::from(sequences.max(1).ilog2());
        60 + (self.0.len() * vertex.target().workers()) as u64 * sequences * each
    }
}
