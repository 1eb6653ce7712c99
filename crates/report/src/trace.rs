//! A profile in Chrome's JSON trace format.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};
use tilegraph::Profile;
use tilegraph::profile::{Block, BlockKind, Event, Measured};

use crate::phases;
use crate::walk::{Visit, walk};

/// The trace's two processes.
const MODELLED: u32 = 1;
const MEASURED: u32 = 2;

/// The timeline in Chrome's JSON trace format, which [Perfetto](https://perfetto.dev) opens.
///
/// One process has the modelled programs, loops, calls, steps and phases, nested, at the target's
/// clock, with counters of memory. A loop shows its first pass and then one slice for the rest,
/// a branch shows its dearest case, and
/// each of the branches that run side by side has a track of its own. If the profile has measured times, a second process has
/// each step that ran, once and end to end, at its mean time on this CPU.
pub fn trace(profile: &Profile) -> String {
    let mut trace = Trace { profile, lines: Vec::new(), tracks: IndexSet::new(), open: Vec::new() };
    trace.modelled();
    if profile.events().iter().any(|event| event.measured.is_some()) {
        trace.measured();
    }
    format!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n", trace.lines.join(",\n"))
}

/// Slices are pairs of begin and end records, since rounded durations may fail to nest.
struct Trace<'a> {
    profile: &'a Profile,
    lines: Vec<String>,
    /// The names of the parallel branches so far, and the tracks of those around the present slice.
    tracks: IndexSet<String>,
    open: Vec<usize>,
}

impl Trace<'_> {
    fn modelled(&mut self) {
        let profile = self.profile;
        self.name(MODELLED, &format!("{}: modelled, not measured on hardware", profile.target()));
        for visit in walk(profile) {
            match visit {
                Visit::Enter(block) if block.kind == BlockKind::Branch => {
                    self.enter_track(&block.name)
                }
                Visit::Leave(block) if block.kind == BlockKind::Branch => _ = self.open.pop(),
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

    fn enter_track(&mut self, name: &str) {
        let (track, is_new) = self.tracks.insert_full(name.into());
        self.open.push(MEASURED as usize + 1 + track);
        if is_new {
            self.push(
                MODELLED,
                json!({ "ph": "M", "name": "thread_name", "args": { "name": name } }),
            );
        }
    }

    fn modelled_event(&mut self, event: &Event) {
        let (step, mut now) = (&self.profile.steps()[event.step], event.start);
        let memory = event.memory.kinds().map(|(kind, bytes)| (kind.to_owned(), bytes.into()));
        // A branch's figures take the others to be at rest.
        if self.open.is_empty() {
            self.counter(now, "bytes on all tiles:", Map::from_iter(memory).into());
            self.counter(now, "bytes on one tile:", json!({ "the fullest": event.max_tile_bytes }));
        }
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
        (record["pid"], record["tid"]) =
            (process.into(), self.open.last().copied().unwrap_or(process as usize).into());
        self.lines.push(record.to_string());
    }
}

fn measurement(time: Measured) -> Value {
    json!({ "times": time.executions, "mean microseconds": time.mean_seconds() * 1e6 })
}
