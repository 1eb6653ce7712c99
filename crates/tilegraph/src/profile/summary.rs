//! A profile as text.

use std::cmp::Reverse;
use std::fmt::{self, Formatter};

use super::text::{count, duration, number, percent, printable, table};
use super::{BlockKind, Cycles, Measured, Profile, Step, StepKind};

/// Without `{:#}`, the execution steps stop after this many rows.
const MAX_ROWS: usize = 60;
/// The rows of a table of the largest or the dearest.
const TOP: usize = 8;

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "Profile for {}", self.machine())?;
        if !self.findings().is_empty() {
            writeln!(f, "\nFindings")?;
        }
        self.findings().iter().try_for_each(|x| writeln!(f, "  - {}", printable(&x.message)))?;
        self.write_memory(f)?;
        self.write_cycles(f)?;
        self.write_layers(f)?;
        self.write_steps(f)?;
        self.write_notes(f)
    }
}

impl Profile {
    /// The target, and its replicas if there are several.
    pub(super) fn machine(&self) -> String {
        match self.replicas() {
            1 => self.target().to_string(),
            replicas => format!("each of {replicas} replicas of {}", self.target()),
        }
    }

    fn write_memory(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (tile, peak, total) =
            (self.fullest_tile(), self.max_tile_memory(), self.total_memory());
        write!(f, "\nMemory: tile {tile} is the fullest, with {} bytes", number(peak.total()))?;
        if let Some(capacity) = self.target().bytes_per_tile().map(|bytes| bytes as u64) {
            write!(f, " ({} of {})", percent(peak.total(), capacity), number(capacity))?;
        }
        if let Some(event) = self.tiles()[tile].event {
            write!(f, " at `{}`", printable(&self.steps()[self.events()[event].step].name))?;
        }
        writeln!(f)?;
        let row = |kind: &str, one, all| vec![number(one), number(all), kind.to_owned()];
        let mut rows = vec![vec![format!("tile {tile}"), "all tiles".into(), String::new()]];
        rows.extend(peak.kinds().zip(total.kinds()).map(|(one, all)| row(one.0, one.1, all.1)));
        rows.push(row("total, with each tile at its peak", peak.total(), total.total()));
        let largest = self.variables_on(tile);
        if !largest.is_empty() {
            rows.push(vec![String::new(); 3]);
        }
        for (variable, bytes) in largest.into_iter().take(TOP) {
            rows.push(row(&variable.to_string(), bytes, variable.bytes.total()));
        }
        table(f, &rows)?;
        match self.off_chip_bytes() {
            0 => Ok(()),
            bytes => writeln!(f, "  and {} bytes off chip", number(bytes)),
        }
    }

    fn write_cycles(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (cycles, gigahertz) = (self.cycles(), self.target().clock_hz() as f64 / 1e9);
        let (total, time) = (number(cycles.total()), duration(self.seconds()));
        writeln!(f, "\nCycles: {total}, or {time} at {gigahertz} GHz")?;
        let row = |(kind, part): (&str, u64)| {
            vec![number(part), percent(part, cycles.total()), kind.to_owned()]
        };
        table(f, &cycles.kinds().filter(|kind| kind.1 > 0).map(row).collect::<Vec<_>>())?;
        write!(f, "\nExchange: {} bytes received by tiles", number(self.exchange_bytes()))?;
        if self.target().chips() > 1 || self.replicas() > 1 {
            write!(f, ", {} by chips over links", number(self.link_bytes()))?;
        }
        writeln!(f)
    }

    fn write_steps(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let timed = self.blocks().iter().any(|block| block.measured.is_some());
        let limit = if f.alternate() { usize::MAX } else { MAX_ROWS };
        let (mut rows, mut ends) = (vec![heading(timed)], Vec::<usize>::new());
        let (mut blocks, mut next) = (self.blocks().iter().peekable(), 0);
        while rows.len() <= limit {
            let indent = |depth: usize, name: &str| format!("{}{name}", "  ".repeat(depth));
            if let Some(block) = blocks.next_if(|block| block.events.start <= next) {
                ends.truncate(block.depth);
                let (times, name) = (block.executions, indent(ends.len(), &block.name));
                rows.push(row(times, block.cycles, None, timed.then_some(block.measured), name));
                ends.push(block.events.end);
            } else if let Some(event) = self.events().get(next) {
                while ends.pop_if(|end| *end <= next).is_some() {}
                let (step, measured) = (&self.steps()[event.step], timed.then_some(event.measured));
                let name = indent(ends.len(), &describe(step));
                rows.push(row(event.executions, step.cycles, Some(step), measured, name));
                next += 1;
            } else {
                break;
            }
        }
        writeln!(f, "\nExecution steps, with the cycles and bytes of one execution")?;
        table(f, &rows)?;
        if next == self.events().len() {
            return Ok(());
        }
        writeln!(f, "  and {}", count(self.events().len() - next, "more step"))?;
        let mut steps: Vec<&Step> = self.steps().iter().collect();
        steps.sort_by_key(|step| Reverse(step.total_cycles()));
        let dearest = steps.into_iter().take(TOP).map(|step| {
            let measured = timed.then_some(step.measured);
            row(step.executions, step.cycles, Some(step), measured, describe(step))
        });
        writeln!(f, "\nThe dearest steps")?;
        table(f, &[heading(timed)].into_iter().chain(dearest).collect::<Vec<_>>())
    }

    fn write_notes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let has = |kind| self.blocks().iter().any(|block| block.kind == kind);
        let notes = [
            (true, "Bytes and cycles are modelled, not measured on hardware."),
            (
                !self.target().has_exchange(),
                "On the host, exchange is counted but never performed.",
            ),
            (self.programs().count() > 1, "Totals are for one run of each program."),
            (
                has(BlockKind::Parallel),
                "Branches side by side count as the slowest, but layers count on every chip.",
            ),
            (has(BlockKind::While), "A while loop counts as one pass."),
            (has(BlockKind::Case), "A branch counts as its dearest case."),
            (
                self.steps().iter().any(|s| s.has_extents),
                "Run-time extents count at full capacity.",
            ),
        ];
        writeln!(f)?;
        notes.iter().filter(|note| note.0).try_for_each(|note| writeln!(f, "{}", note.1))
    }
}

fn heading(timed: bool) -> Vec<String> {
    let columns = ["times", "cycles", "sync", "exchange", "copy", "compute", "tiles", "received"];
    columns.into_iter().chain(timed.then_some("this CPU")).chain([""]).map(String::from).collect()
}

/// `measured` is absent if the table has no such column.
fn row(
    times: u64,
    cycles: Cycles,
    step: Option<&Step>,
    measured: Option<Option<Measured>>,
    name: String,
) -> Vec<String> {
    let tiles = step.map_or(0, |s| {
        s.compute
            .count_nonzero()
            .max(s.copied.count_nonzero())
            .max(s.inputs.received.count_nonzero())
    });
    let received = step.map_or(0, Step::exchange_bytes);
    let parts = [cycles.sync, cycles.exchange, cycles.copy, cycles.compute, tiles as u64, received];
    let mut cells = vec![number(times), number(cycles.total())];
    cells.extend(parts.map(|part| if part == 0 { String::new() } else { number(part) }));
    cells.extend(measured.map(|m| m.map(|m| duration(m.mean_seconds())).unwrap_or_default()));
    cells.push(name);
    cells
}

fn describe(step: &Step) -> String {
    let codelets = step.codelets.iter().map(|(name, n)| format!("{} x {name}", number(*n as u64)));
    match step.kind {
        StepKind::Compute => format!("{}: {}", step.name, codelets.collect::<Vec<_>>().join(", ")),
        StepKind::Host => format!("{}: {} bytes", step.name, number(step.host_bytes)),
        _ => step.name.clone(),
    }
}
