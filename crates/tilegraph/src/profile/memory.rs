//! Memory over time, in one sweep that touches a tile only when something there changes.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Event, Memory, Step, Tally, TilePeak, Variable};
use crate::compile::{Compiled, Lifetime, Time};
use crate::graph::Storage;

/// The fullest tile is found from the fullest of each group of this many.
const GROUP: usize = 64;

/// The variables that take memory. `event_times` ascends.
pub(super) fn variables(compiled: &Compiled, event_times: &[Time]) -> Vec<Variable> {
    let mut used = vec![false; compiled.variables.len()];
    compiled.entries.iter().flat_map(|entry| &entry.uses).for_each(|u| used[u.variable] = true);
    let mut in_shards = vec![false; used.len()];
    let sharded = compiled.steps.iter().filter(|step| step.is_sharded);
    sharded.flat_map(|step| step.variables()).for_each(|it| in_shards[it.index()] = true);
    let (mut tallies, mut variables) = (HashMap::new(), Vec::new());
    for (number, (variable, lifetime)) in
        compiled.variables.iter().zip(&compiled.lifetimes).enumerate()
    {
        let (always_live, spans) = match (&variable.storage, lifetime) {
            (Storage::Automatic, Lifetime::Spans(spans)) => (false, &spans[..]),
            (Storage::Automatic | Storage::Persistent, _) => (true, &[][..]),
            _ => (used[number], &[][..]),
        };
        let events = spans.iter().map(|&(first, last)| {
            event_times.partition_point(|&t| t < first)..event_times.partition_point(|&t| t <= last)
        });
        let live: Vec<_> = events.filter(|events| !events.is_empty()).collect();
        if (!always_live && live.is_empty()) || variable.tiles.members() == 0 {
            continue;
        }
        let (info, size) = (&variable.info, variable.info.dtype().size() as u64);
        let is_sharded = variable.is_sharded || in_shards[number] && !always_live;
        let parts = if is_sharded { compiled.replicas as u64 } else { 1 };
        let bytes =
            tallies.entry((Arc::as_ptr(&variable.tiles), size, parts)).or_insert_with(|| {
                let regions = variable.tiles.iter();
                Tally::of(regions.map(|(set, tile)| (tile as usize, set.len() as u64 * size)))
                    .divided(parts)
            });
        let (bytes, off_chip_bytes) = if variable.is_off_chip {
            (Tally::default(), bytes.total())
        } else {
            (bytes.clone(), 0)
        };
        variables.push(Variable {
            name: info.name().to_string(),
            dtype: info.dtype().to_string(),
            shape: info.shape().into(),
            bytes,
            always_live,
            live,
            shared: matches!(variable.storage, Storage::Shared(_)),
            off_chip_bytes,
        });
    }
    variables
}

/// Fills in the memory of each event, and returns each tile's peak.
pub(super) fn sweep(
    mut fixed: Vec<Memory>,
    variables: &[Variable],
    steps: &[Step],
    events: &mut [Event],
) -> Vec<TilePeak> {
    for (tile, bytes) in variables.iter().filter(|v| v.always_live).flat_map(|v| v.bytes.iter()) {
        fixed[tile].always_live = fixed[tile].always_live.saturating_add(bytes);
    }
    // At each event, deaths come before births.
    let mut changes = Vec::new();
    for (number, variable) in variables.iter().enumerate() {
        let ends = variable.live.iter().flat_map(|span| [(span.start, true), (span.end, false)]);
        changes.extend(ends.map(|(event, born)| (event, born, number)));
    }
    changes.sort_unstable();
    let mut changes = changes.into_iter().peekable();

    let mut total = fixed.iter().fold(Memory::default(), |sum, &tile| sum.plus(tile));
    let mut levels = Levels::new(fixed);
    for (now, event) in events.iter_mut().enumerate() {
        while let Some((_, born, variable)) = changes.next_if(|change| change.0 == now) {
            let bytes = &variables[variable].bytes;
            if born {
                total.temporaries += bytes.total();
                bytes.iter().for_each(|(tile, bytes)| levels.add(tile, bytes, now));
            } else {
                total.temporaries -= bytes.total();
                bytes.iter().for_each(|(tile, bytes)| levels.remove(tile, bytes));
            }
        }
        let buffers = &steps[event.step].buffers;
        let with_buffers = buffers.iter().map(|(tile, bytes)| levels.reach(tile, bytes, now)).max();
        event.max_tile_bytes = levels.highest().max(with_buffers.unwrap_or(0));
        event.memory = Memory { buffers: buffers.total(), ..total };
    }
    levels.peaks
}

/// How full each tile is now, without buffers, and has been at most.
struct Levels {
    fixed: Vec<u64>,
    now: Vec<u64>,
    /// The highest level in each group of tiles, unless one has changed since.
    groups: Vec<Option<u64>>,
    peaks: Vec<TilePeak>,
}

impl Levels {
    fn new(fixed: Vec<Memory>) -> Self {
        let now: Vec<u64> = fixed.iter().map(Memory::total).collect();
        Self {
            fixed: now.clone(),
            groups: vec![None; now.len().div_ceil(GROUP)],
            now,
            peaks: fixed.into_iter().map(|memory| TilePeak { memory, event: None }).collect(),
        }
    }

    fn add(&mut self, tile: usize, bytes: u64, event: usize) {
        self.now[tile] += bytes;
        self.groups[tile / GROUP] = None;
        self.reach(tile, 0, event);
    }

    fn remove(&mut self, tile: usize, bytes: u64) {
        self.now[tile] -= bytes;
        self.groups[tile / GROUP] = None;
    }

    /// The tile's level with these buffers on top, which may be its new peak.
    fn reach(&mut self, tile: usize, buffers: u64, event: usize) -> u64 {
        let (peak, temporaries) = (&mut self.peaks[tile], self.now[tile] - self.fixed[tile]);
        let highest = peak.memory.temporaries.saturating_add(peak.memory.buffers);
        if temporaries.saturating_add(buffers) > highest {
            (peak.memory.temporaries, peak.memory.buffers) = (temporaries, buffers);
            peak.event = Some(event);
        }
        self.now[tile].saturating_add(buffers)
    }

    fn highest(&mut self) -> u64 {
        let groups = self.groups.iter_mut().zip(self.now.chunks(GROUP));
        let highest = |tiles: &[u64]| tiles.iter().copied().max().unwrap_or(0);
        groups.map(|(known, tiles)| *known.get_or_insert_with(|| highest(tiles))).max().unwrap_or(0)
    }
}
