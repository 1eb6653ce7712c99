//! A profile in Chrome's JSON trace format.

use serde_json::{Map, Value, json};
use tilegraph::Profile;
use tilegraph::profile::{Block, BlockKind, Event, Measured};

use crate::phases;

/// The trace's two processes.
const MODELLED: u32 = 1;
const MEASURED: u32 = 2;

/// The timeline in Chrome's JSON trace format, which [Perfetto](https://perfetto.dev) opens.
///
/// One process has the modelled programs, loops, calls, steps and phases, nested, at the target's
/// clock, with counters of memory. A loop shows its first pass and then one slice for the rest,
/// and a branch shows its dearest case. If the profile has measured times, a second process has
/// each step that ran, once and end to end, at its mean time on this CPU.
pub fn trace(profile: &Profile) -> String {
    let mut trace = Trace { profile, lines: Vec::new() };
    trace.modelled();
    if profile.events().iter().any(|event| event.measured.is_some()) {
        trace.measured();
    }
    format!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n", trace.lines.join(",\n"))
}

/// One stop on a walk through the programs' text.
enum Visit<'a> {
    Enter(&'a Block),
    Event(&'a Event),
    Leave(&'a Block),
}

fn walk(profile: &Profile) -> Vec<Visit<'_>> {
    let (mut visits, mut open) = (Vec::new(), Vec::<&Block>::new());
    let mut blocks = profile.blocks().iter().peekable();
    for at in 0..=profile.events().len() {
        while let Some(block) = blocks.next_if(|block| block.events.start <= at) {
            visits.extend(open.drain(block.depth.min(open.len())..).rev().map(Visit::Leave));
            visits.push(Visit::Enter(block));
            open.push(block);
        }
        while let Some(block) = open.pop_if(|block| block.events.end <= at) {
            visits.push(Visit::Leave(block));
        }
        visits.extend(profile.events().get(at).map(Visit::Event));
    }
    visits
}

/// Slices are pairs of begin and end records, since rounded durations may fail to nest.
struct Trace<'a> {
    profile: &'a Profile,
    lines: Vec<String>,
}

impl Trace<'_> {
    fn modelled(&mut self) {
        let profile = self.profile;
        self.name(MODELLED, &format!("{}: modelled, not measured on hardware", profile.target()));
        for visit in walk(profile) {
            match visit {
                Visit::Enter(block) if block.executions > 0 => {
                    let args = json!({ "cycles": block.cycles.total(), "times": block.executions });
                    self.begin(MODELLED, self.time(block.start), "control", &block.name, args);
                }
                Visit::Event(event) if event.executions > 0 => self.modelled_event(event),
                Visit::Leave(block) if block.executions > 0 => {
                    let end = self.time(block.start.saturating_add(block.cycles.total()));
                    if let BlockKind::Repeat(passes @ 2..) = block.kind {
                        let second = block.start.saturating_add(block.cycles.total() / passes);
                        let name = format!("{} more like that", passes - 1);
                        self.begin(MODELLED, self.time(second), "control", &name, json!({}));
                        self.end(MODELLED, end);
                    }
                    self.end(MODELLED, end);
                }
                _ => {}
            }
        }
    }

    fn modelled_event(&mut self, event: &Event) {
        let (step, mut now) = (&self.profile.steps()[event.step], event.start);
        let memory = event.memory.kinds().map(|(kind, bytes)| (kind.to_owned(), bytes.into()));
        self.counter(now, "bytes on all tiles:", Map::from_iter(memory).into());
        self.counter(now, "bytes on one tile:", json!({ "the fullest": event.max_tile_bytes }));
        let args = json!({
            "cycles": step.cycles.total(),
            "times": event.executions,
            "tiles computing": step.compute.count_nonzero(),
            "bytes received": step.exchange_bytes(),
            "bytes over links": step.link_bytes(),
        });
        self.begin(MODELLED, self.time(now), "step", &step.name, args);
        for (kind, cycles) in phases(step) {
            self.begin(MODELLED, self.time(now), "phase", kind, json!({ "cycles": cycles }));
            now = now.saturating_add(cycles);
            self.end(MODELLED, self.time(now));
        }
        self.end(MODELLED, self.time(now));
    }

    fn measured(&mut self) {
        let (profile, mut now) = (self.profile, 0.0);
        self.name(MEASURED, "this CPU: the mean of each step, with loops shown once");
        for visit in walk(profile) {
            match visit {
                Visit::Enter(block @ &Block { measured: Some(time), .. }) => {
                    self.begin(MEASURED, now, "control", &block.name, measurement(time));
                }
                Visit::Event(&Event { step, measured: Some(time), .. }) => {
                    self.begin(
                        MEASURED,
                        now,
                        "step",
                        &profile.steps()[step].name,
                        measurement(time),
                    );
                    now += time.mean_seconds() * 1e6;
                    self.end(MEASURED, now);
                }
                Visit::Leave(Block { measured: Some(_), .. }) => self.end(MEASURED, now),
                _ => {}
            }
        }
    }

    /// The format counts in microseconds.
    fn time(&self, cycle: u64) -> f64 {
        cycle as f64 * 1e6 / self.profile.target().clock_hz() as f64
    }

    fn name(&mut self, process: u32, name: &str) {
        for (what, name) in [("process_name", name), ("thread_name", "steps")] {
            self.push(process, json!({ "ph": "M", "name": what, "args": { "name": name } }));
        }
    }

    fn begin(&mut self, process: u32, time: f64, category: &str, name: &str, args: Value) {
        let record = json!({ "ph": "B", "ts": time, "cat": category, "name": name, "args": args });
        self.push(process, record);
    }

    fn end(&mut self, process: u32, time: f64) {
        self.push(process, json!({ "ph": "E", "ts": time }));
    }

    fn counter(&mut self, cycle: u64, name: &str, args: Value) {
        self.push(
            MODELLED,
            json!({ "ph": "C", "ts": self.time(cycle), "name": name, "args": args }),
        );
    }

    fn push(&mut self, process: u32, mut record: Value) {
        (record["pid"], record["tid"]) = (process.into(), process.into());
        self.lines.push(record.to_string());
    }
}

fn measurement(time: Measured) -> Value {
    json!({ "times": time.executions, "mean microseconds": time.mean_seconds() * 1e6 })
}
