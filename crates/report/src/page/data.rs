//! What the page's script reads: a profile without the detail that the page cannot show.

use std::ops::Range;

use indexmap::IndexSet;
use serde_json::{Value, json};
use tilegraph::Profile;
use tilegraph::profile::{
    Block, BlockKind, Cycles, Event, Layer, Measured, Memory, Step, Tally, Variable,
};

use crate::phases;
use crate::walk::{Visit, walk};

/// A step's figures for each tile are drawn as at most this many bars.
const MAX_BARS: usize = 96;

pub(super) fn of(profile: &Profile) -> String {
    let target = profile.target();
    let mut lists = Lists { distinct: IndexSet::new() };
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
            "replicas": profile.replicas(),
        },
        "cycleKinds": Vec::from_iter(Cycles::default().kinds().map(|kind| kind.0)),
        "memoryKinds": Vec::from_iter(Memory::default().kinds().map(|kind| kind.0)),
        "cycles": cycles(profile.cycles()),
        "exchangeBytes": profile.exchange_bytes(),
        "linkBytes": profile.link_bytes(),
        "offChipBytes": profile.off_chip_bytes(),
        "layers": layer(&profile.layers()),
        "operators": Value::from_iter(profile.operators().iter().map(layer)),
        "labels": profile.labels(),
        "fullestTile": profile.fullest_tile(),
        "findings": profile.findings(),
        "remedies": profile.overflow().map_or(Vec::new(), |overflow| overflow.remedies),
        "tiles": Value::from_iter(peaks),
        "blocks": Value::from_iter(profile.blocks().iter().map(block)),
        "events": Value::from_iter(profile.events().iter().zip(folded_times(profile)).map(event)),
        "steps": steps,
        "variables": variables,
        "lists": Vec::from_iter(&lists.distinct),
    })
    .to_string()
}

/// Lists of numbers for each tile. Layers of a model repeat them, so each is stored once.
struct Lists {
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
            "tiles": [step.tiles.start, step.tiles.end],
            "phases": Vec::from_iter(phases(step)),
            "compute": self.spread(&step.tiles, &[&step.compute]),
            "sent": self.spread(&step.tiles, &[&inputs.sent, &outputs.sent]),
            "received": self.spread(&step.tiles, &[&inputs.received, &outputs.received]),
            "copied": self.spread(&step.tiles, &[&step.copied]),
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
            "offChip": variable.off_chip_bytes,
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

    /// How the sum of some tallies lies over `tiles`, unless it is zero: the number of a list of its total and
    /// the tiles that have any, and then for each bar the greatest count and how many tiles have one.
    fn spread(&mut self, tiles: &Range<usize>, tallies: &[&Tally]) -> Option<usize> {
        let mut counts: Vec<_> = tallies.iter().flat_map(|tally| tally.iter()).collect();
        counts.sort_by_key(|&(tile, _)| tile);
        let (mut all, mut bars) = ([0u64; 2], vec![[0; 2]; tiles.len().min(MAX_BARS)]);
        for same_tile in counts.chunk_by(|a, b| a.0 == b.0) {
            let (tile, count) = (
                same_tile[0].0,
                same_tile.iter().map(|entry| entry.1).fold(0, u64::saturating_add),
            );
            all = [all[0].saturating_add(count), all[1] + 1];
            if tiles.contains(&tile) {
                let bar = (tile - tiles.start) * bars.len() / tiles.len();
                bars[bar] = [count.max(bars[bar][0]), bars[bar][1] + 1];
            }
        }
        (all[1] > 0).then(|| self.distinct.insert_full([&all, bars.as_flattened()].concat()).0)
    }
}

/// For each event, where it starts if every loop's body is drawn once, as wide as all its passes; and the share of its
/// cycles that it gets where branches that run side by side are drawn one after another in the same width.
fn folded_times(profile: &Profile) -> Vec<(f64, f64)> {
    let (mut times, mut now, mut open) = (Vec::<(f64, f64)>::new(), 0.0, Vec::new());
    let width =
        |event: &Event| profile.steps()[event.step].cycles.total() as f64 * event.executions as f64;
    for visit in walk(profile) {
        match visit {
            Visit::Enter(block) if block.kind == BlockKind::Parallel => {
                open.push((now, times.len()))
            }
            Visit::Enter(block) if block.kind == BlockKind::Branch => {
                now = open.last().map_or(now, |it| it.0)
            }
            Visit::Leave(block) if block.kind == BlockKind::Parallel => {
                let ((start, first), own) = (
                    open.pop().unwrap_or_default(),
                    block.cycles.total() as f64 * block.executions as f64,
                );
                let inside = || times[first..].iter().zip(&profile.events()[first..]);
                let all: f64 = inside().map(|(time, event)| time.1 * width(event)).sum();
                times[first..].iter_mut().for_each(|time| time.1 *= own / all.max(1.0));
                now = start + own;
            }
            Visit::Event(event) => {
                times.push((now, 1.0));
                now += width(event);
            }
            _ => {}
        }
    }
    times
}

fn layer(of: &Layer) -> Value {
    json!({
        "name": of.name,
        "phases": of.phases,
        "chips": Vec::from_iter(&of.chips),
        "operations": of.operations,
        "peak": of.share_of_peak() as f32,
        "parts": Value::from_iter(of.parts.iter().map(layer)),
    })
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

/// As a list, since a pipeline has tens of thousands.
fn event((event, (start, share)): (&Event, (f64, f64))) -> Value {
    let Event { step, executions, max_tile_bytes, label, .. } = *event;
    json!([
        step,
        executions,
        bytes(event.memory),
        max_tile_bytes,
        measured(event.measured),
        label,
        start as u64,
        (share * 1e6).round() / 1e6
    ])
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
