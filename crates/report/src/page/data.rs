//! What the page's script reads: a profile without the detail that the page cannot show.

use indexmap::IndexSet;
use serde_json::{Value, json};
use tilegraph::Profile;
use tilegraph::profile::{Block, Cycles, Event, Measured, Memory, Step, Tally, Variable};

use crate::phases;

/// A step's figures for each tile are drawn as at most this many bars.
const MAX_BARS: usize = 96;

pub(super) fn of(profile: &Profile) -> String {
    let target = profile.target();
    let mut lists = Lists { tiles: target.tiles(), distinct: IndexSet::new() };
    let steps: Value = profile.steps().iter().map(|step| lists.step(step)).collect();
    let variables: Value = profile.variables().iter().map(|v| lists.variable(v)).collect();
    let peaks = profile.tiles().iter().map(|peak| json!([bytes(peak.memory), peak.event]));
    json!({
        "target": {
            "title": target.to_string(),
            "chips": target.chips(),
            "tilesPerChip": target.tiles_per_chip(),
            "capacity": target.bytes_per_tile(),
            "clockHz": target.clock_hz(),
        },
        "cycleKinds": Vec::from_iter(Cycles::default().kinds().map(|kind| kind.0)),
        "memoryKinds": Vec::from_iter(Memory::default().kinds().map(|kind| kind.0)),
        "cycles": cycles(profile.cycles()),
        "exchangeBytes": profile.exchange_bytes(),
        "linkBytes": profile.link_bytes(),
        "fullestTile": profile.fullest_tile(),
        "findings": profile.findings(),
        "remedies": profile.overflow().map_or(Vec::new(), |overflow| overflow.remedies),
        "tiles": Value::from_iter(peaks),
        "blocks": Value::from_iter(profile.blocks().iter().map(block)),
        "events": Value::from_iter(profile.events().iter().map(event)),
        "steps": steps,
        "variables": variables,
        "lists": Vec::from_iter(&lists.distinct),
    })
    .to_string()
}

/// Lists of numbers for each tile. Layers of a model repeat them, so each is stored once.
struct Lists {
    tiles: usize,
    distinct: IndexSet<Vec<u64>>,
}

impl Lists {
    fn step(&mut self, step: &Step) -> Value {
        let (inputs, outputs) = (&step.inputs, &step.outputs);
        json!({
            "name": step.name,
            "kind": step.kind,
            "codelets": step.codelets,
            "executions": step.executions,
            "cycles": cycles(step.cycles),
            "phases": Vec::from_iter(phases(step)),
            "compute": self.spread(&[&step.compute]),
            "sent": self.spread(&[&inputs.sent, &outputs.sent]),
            "received": self.spread(&[&inputs.received, &outputs.received]),
            "copied": self.spread(&[&step.copied]),
            "linkBytes": step.link_bytes(),
            "hostBytes": step.host_bytes,
            "hasExtents": step.has_extents,
            "measured": measured(step.measured),
        })
    }

    fn variable(&mut self, variable: &Variable) -> Value {
        let spans = variable.live.iter().map(|span| [span.start, span.end]);
        json!({
            "name": variable.name,
            "dtype": variable.dtype,
            "shape": variable.shape,
            "runs": self.runs(&variable.bytes),
            "live": (!variable.always_live).then(|| Vec::from_iter(spans)),
        })
    }

    /// The number of a list of triples: a first tile, how many tiles, and the count on each.
    fn runs(&mut self, tally: &Tally) -> usize {
        let mut runs = Vec::<[u64; 3]>::new();
        for (tile, count) in tally.iter() {
            match runs.last_mut() {
                Some([first, tiles, each]) if (*first + *tiles, *each) == (tile as u64, count) => {
                    *tiles += 1;
                }
                _ => runs.push([tile as u64, 1, count]),
            }
        }
        self.distinct.insert_full(runs.into_flattened()).0
    }

    /// How the sum of some tallies lies over the tiles, unless it is zero: the number of a list of
    /// its total, the tiles that have any, and the greatest count under each bar.
    fn spread(&mut self, tallies: &[&Tally]) -> Option<usize> {
        let mut counts: Vec<_> = tallies.iter().flat_map(|tally| tally.iter()).collect();
        counts.sort_by_key(|&(tile, _)| tile);
        let (mut total, mut tiles, mut bars) = (0u64, 0, vec![0; self.tiles.min(MAX_BARS)]);
        for same_tile in counts.chunk_by(|a, b| a.0 == b.0) {
            let count = same_tile.iter().map(|entry| entry.1).fold(0, u64::saturating_add);
            let bar = same_tile[0].0 * bars.len() / self.tiles;
            (total, tiles) = (total.saturating_add(count), tiles + 1);
            bars[bar] = count.max(bars[bar]);
        }
        (tiles > 0).then(|| self.distinct.insert_full([&[total, tiles], &bars[..]].concat()).0)
    }
}

fn block(block: &Block) -> Value {
    json!({
        "name": block.name,
        "depth": block.depth,
        "first": block.events.start,
        "end": block.events.end,
        "cycles": block.cycles.total(),
        "executions": block.executions,
        "measured": measured(block.measured),
    })
}

fn event(event: &Event) -> Value {
    json!({
        "step": event.step,
        "executions": event.executions,
        "memory": bytes(event.memory),
        "fullest": event.max_tile_bytes,
        "measured": measured(event.measured),
    })
}

fn measured(measured: Option<Measured>) -> Option<[u64; 2]> {
    measured.map(|time| [time.executions, time.nanoseconds])
}

fn cycles(cycles: Cycles) -> Vec<u64> {
    cycles.kinds().map(|kind| kind.1).collect()
}

fn bytes(memory: Memory) -> Vec<u64> {
    memory.kinds().map(|kind| kind.1).collect()
}
