//! The keys and values of all the sequences. Each has a run of rows, at the same place in every tensor.

use std::collections::BTreeMap;

use ir::{Array, ValueInfo};

use super::SequenceId;
use crate::Result;

/// A run of rows grows by at least this many, and by at least an eighth.
const LEAST_GROWTH: usize = 64;

pub(super) struct KeyValueCache {
    /// The name of each state, and its rows so far.
    pub(super) tensors: Vec<(String, Array)>,
    rows: usize,
    /// The most rows that the programs take, and the most for one sequence.
    capacity: usize,
    context: usize,
    runs: BTreeMap<SequenceId, Run>,
}

#[derive(Clone, Copy, Default)]
struct Run {
    start: usize,
    room: usize,
}

impl KeyValueCache {
    /// It starts with all its rows if it `is_whole`, and otherwise with none.
    pub(super) fn new(
        states: &[(String, ValueInfo)],
        capacity: usize,
        context: usize,
        is_whole: bool,
    ) -> Result<Self> {
        let rows = if is_whole { capacity } else { 0 };
        let tensors = states.iter().map(|(name, info)| {
            Ok((name.clone(), Array::zeros(info.dtype(), &[&[rows], &info.shape()[1..]].concat())?))
        });
        Ok(Self {
            tensors: tensors.collect::<Result<_>>()?,
            rows,
            capacity,
            context,
            runs: BTreeMap::new(),
        })
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn start(&self, sequence: SequenceId) -> usize {
        self.runs[&sequence].start
    }

    pub(super) fn release(&mut self, sequence: SequenceId) {
        self.runs.remove(&sequence);
    }

    /// Gives each sequence room for so many tokens, and keeps those that it has. Any of them may move.
    pub(super) fn reserve(&mut self, wanted: &[(SequenceId, usize)]) -> Result<()> {
        let mut growing = Vec::new();
        for &(sequence, tokens) in wanted {
            if self.runs.entry(sequence).or_default().room < tokens {
                growing
                    .push((sequence, (tokens + (tokens / 8).max(LEAST_GROWTH)).min(self.context)));
            }
        }
        while let Some(&(sequence, room)) = growing.last() {
            let (old, Some(start)) = (self.runs[&sequence], self.gap_for(sequence, room)) else {
                return self.rearrange(&growing);
            };
            if start != old.start {
                self.tensors.iter_mut().for_each(|(_, tensor)| move_rows(tensor, old, start));
            }
            self.runs.insert(sequence, Run { start, room });
            growing.pop();
        }
        Ok(())
    }

    /// Where a sequence could have this much room: where it is, or else in the first gap.
    fn gap_for(&self, sequence: SequenceId, room: usize) -> Option<usize> {
        let others =
            || self.runs.iter().filter(|it| *it.0 != sequence && it.1.room > 0).map(|it| it.1);
        let is_free = |&start: &usize| {
            start + room <= self.rows
                && others().all(|it| it.start + it.room <= start || start + room <= it.start)
        };
        let first_gap = || others().map(|it| it.start + it.room).chain([0]).filter(is_free).min();
        Some(self.runs[&sequence].start).filter(is_free).or_else(first_gap)
    }

    /// Lays the runs out with no gaps, in larger tensors if need be. Only one tensor is in memory twice at a time.
    fn rearrange(&mut self, growing: &[(SequenceId, usize)]) -> Result<()> {
        let mut moves =
            Vec::from_iter(self.runs.iter().map(|(&sequence, &old)| (sequence, old, old)));
        moves.sort_by_key(|it| it.1.start);
        let mut end = 0;
        for (sequence, old, new) in &mut moves {
            *new = Run {
                start: end,
                room: growing.iter().find(|it| it.0 == *sequence).map_or(old.room, |it| it.1),
            };
            end += new.room;
        }
        let rows = self
            .rows
            .max(end.max(self.rows + self.rows / 8 * usize::from(end > self.rows)))
            .min(self.capacity);
        // All are enlarged before any row moves, so that a lack of memory spoils nothing.
        for (_, tensor) in self.tensors.iter_mut().filter(|it| it.1.shape()[0] < rows) {
            let mut larger =
                Array::zeros(tensor.dtype(), &[&[rows], &tensor.shape()[1..]].concat())?;
            larger.as_mut_bytes()[..tensor.as_bytes().len()].copy_from_slice(tensor.as_bytes());
            *tensor = larger;
        }
        let (down, up): (Vec<_>, Vec<_>) = moves
            .iter()
            .filter(|it| it.1.start != it.2.start)
            .partition(|it| it.2.start < it.1.start);
        for &(_, old, new) in down.into_iter().chain(up.into_iter().rev()) {
            self.tensors.iter_mut().for_each(|(_, tensor)| move_rows(tensor, old, new.start));
        }
        (self.rows, self.runs) = (rows, moves.into_iter().map(|it| (it.0, it.2)).collect());
        Ok(())
    }
}

fn move_rows(tensor: &mut Array, from: Run, to: usize) {
    let row = tensor.shape()[1..].iter().product::<usize>() * tensor.dtype().size();
    tensor.as_mut_bytes().copy_within(from.start * row..(from.start + from.room) * row, to * row);
}

#[cfg(test)]
mod tests {
    use ir::DType;

    use super::*;

    #[test]
    fn rows_follow_their_sequences_as_those_grow_join_and_leave() {
        let (sequences, context) = (5, 700);
        let states = [("keys".into(), ValueInfo::new(DType::U32, [sequences * context, 2]))];
        let mut cache = KeyValueCache::new(&states, sequences * context, context, false).unwrap();
        let (mut lengths, mut random) = (vec![0; sequences], 1u64);
        let mut below = |bound: usize| {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (random >> 33) as usize % bound
        };
        for _ in 0..1500 {
            let (old, leaving) = (lengths.clone(), below(4 * sequences));
            lengths.iter_mut().for_each(|it| *it = (*it + below(2) * below(90)).min(context));
            cache
                .reserve(&Vec::from_iter((0..).map(SequenceId).zip(lengths.iter().copied())))
                .unwrap();
            for sequence in 0..sequences {
                let start = cache.start(SequenceId(sequence as u64));
                let rows = &mut cache.tensors[0].1.as_mut_slice::<u32>().unwrap().as_chunks_mut().0
                    [start..];
                let row = |position: usize| [sequence as u32, position as u32];
                assert!((0..old[sequence]).all(|it| rows[it] == row(it)));
                (old[sequence]..lengths[sequence]).for_each(|it| rows[it] = row(it));
            }
            if leaving < sequences {
                cache.release(SequenceId(leaving as u64));
                lengths[leaving] = 0;
            }
        }
    }
}
