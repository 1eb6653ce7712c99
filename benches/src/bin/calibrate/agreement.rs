//! Our figures for a row, and how well they agree with the table's.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tilegraph::profile::{Cycles, Memory};
use tilegraph::{CompileOptions, Graph};

use crate::Args;
use crate::table::Row;

/// The agreement that is required. Cycles are judged on all the products, and memory on `matmul`.
const MEDIAN_CYCLES_ERROR: f64 = 0.15;
const MEDIAN_MEMORY_ERROR: f64 = 0.30;
const CLOSE_FACTOR: f64 = 1.5;
const CLOSE_PERCENT: usize = 90;
/// The same for the cycles of convolutions.
const CONVOLUTION_ERROR: f64 = 0.20;
const CONVOLUTION_CLOSE_PERCENT: usize = 85;

/// What the profile of a row's program says.
pub(crate) struct Figures {
    cycles: Cycles,
    memory: Memory,
    steps: Vec<(String, Cycles)>,
    /// For products, the rate of multiplying as a share of the chip's peak.
    share_of_peak: Option<f64>,
}

impl Figures {
    pub(crate) fn of(row: &Row, args: &Args) -> Result<Self> {
        let mut graph = Graph::new(row.target.clone());
        let program = row.problem.build(&mut graph)?;
        // The table's model does not enforce a tile's capacity either.
        let options = CompileOptions::new().allow_out_of_memory(true);
        let executable = graph.compile_with(program, &options)?;
        let profile = executable.profile();
        args.keep(&format!("{} {}", row.name, row.machine), profile)?;
        let (cycles, at_peak) = (profile.cycles(), row.problem.cycles_at_peak(&graph));
        Ok(Self {
            cycles,
            memory: profile.total_memory(),
            steps: profile.steps().iter().map(|step| (step.name.clone(), step.cycles)).collect(),
            share_of_peak: at_peak.map(|least| least / cycles.total().max(1) as f64),
        })
    }
}

pub(crate) struct Comparison<'a> {
    pub(crate) row: &'a Row,
    pub(crate) ours: Figures,
}

impl Comparison<'_> {
    fn cycles_ratio(&self) -> Option<f64> {
        Some(self.ours.cycles.total() as f64 / self.row.cycles? as f64)
    }

    fn memory_ratio(&self) -> Option<f64> {
        Some(self.ours.memory.total() as f64 / self.row.total_memory? as f64)
    }

    pub(crate) fn to_json(&self) -> Value {
        let Self { row, ours } = self;
        let steps = ours.steps.iter().map(|(name, cycles)| json!({"name": name, "cycles": cycles}));
        json!({
            "name": row.name,
            "kind": row.kind,
            "target": row.machine,
            "cycles": ours.cycles.total(),
            "total_memory": ours.memory.total(),
            "table_cycles": row.cycles,
            "table_total_memory": row.total_memory,
            "share_of_peak": ours.share_of_peak,
            "cycles_by_kind": ours.cycles,
            "memory_by_kind": ours.memory,
            "steps": Vec::from_iter(steps),
        })
    }
}

/// How some ratios of our figure to the table's lie around 1.
pub(crate) struct Agreement {
    pub(crate) rows: usize,
    pub(crate) median_ratio: f64,
    /// A row's error is the larger figure over the smaller, less 1.
    pub(crate) median_error: f64,
    /// The greatest such factor.
    pub(crate) worst: f64,
    close: usize,
}

impl Agreement {
    pub(crate) fn of(ratios: impl Iterator<Item = f64>) -> Option<Self> {
        let ratios: Vec<f64> = ratios.collect();
        let factors: Vec<f64> = ratios.iter().map(|ratio| ratio.max(ratio.recip())).collect();
        Some(Self {
            rows: ratios.len(),
            close: factors.iter().filter(|&&factor| factor <= CLOSE_FACTOR).count(),
            worst: factors.iter().copied().fold(1.0, f64::max),
            median_ratio: median(ratios)?,
            median_error: median(factors)? - 1.0,
        })
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let below = values.len().checked_sub(1)? / 2;
    Some(values[below].midpoint(values[values.len() / 2]))
}

/// The agreement in words, which are an error if it is less than is required.
pub(crate) fn check(all: &[Comparison<'_>]) -> Result<String> {
    let convolutions = all.iter().filter(|c| c.row.kind == "convolution");
    let Some(cycles) = Agreement::of(convolutions.filter_map(Comparison::cycles_ratio)) else {
        return check_products(all);
    };
    let words = format!(
        "cycles of convolutions differ by {:.1}% at the median (limit {:.0}%), and are within \
         {CLOSE_FACTOR}x on {} of {} rows (at least {CONVOLUTION_CLOSE_PERCENT}%)",
        100.0 * cycles.median_error,
        100.0 * CONVOLUTION_ERROR,
        cycles.close,
        cycles.rows,
    );
    let is_close = 100 * cycles.close >= CONVOLUTION_CLOSE_PERCENT * cycles.rows;
    ensure!(is_close && cycles.median_error <= CONVOLUTION_ERROR, words);
    let has_products = all.iter().any(|c| c.ours.share_of_peak.is_some());
    Ok(if has_products { format!("{words}; {}", check_products(all)?) } else { words })
}

fn check_products(all: &[Comparison<'_>]) -> Result<String> {
    let products = || all.iter().filter(|c| c.ours.share_of_peak.is_some());
    let cycles = Agreement::of(products().filter_map(Comparison::cycles_ratio));
    let cycles = cycles.context("no matmul or fully_connected row has cycles")?;
    let matmuls = all.iter().filter(|c| c.row.kind == "matmul");
    let memory = Agreement::of(matmuls.filter_map(Comparison::memory_ratio));
    let memory = memory.context("no matmul row has a total memory")?;
    let peak = products().filter_map(|c| c.ours.share_of_peak).fold(0.0, f64::max);

    let words = format!(
        "cycles of products differ by {:.1}% at the median (limit {:.0}%), and are within \
         {CLOSE_FACTOR}x on {} of {} rows (at least {CLOSE_PERCENT}%); memory of matmuls differs \
         by {:.1}% (limit {:.0}%); the fastest plan reaches {:.0}% of the peak",
        100.0 * cycles.median_error,
        100.0 * MEDIAN_CYCLES_ERROR,
        cycles.close,
        cycles.rows,
        100.0 * memory.median_error,
        100.0 * MEDIAN_MEMORY_ERROR,
        100.0 * peak,
    );
    let mut passed = cycles.median_error <= MEDIAN_CYCLES_ERROR
        && 100 * cycles.close >= CLOSE_PERCENT * cycles.rows
        && memory.median_error <= MEDIAN_MEMORY_ERROR
        && peak <= 1.0;
    let mut words = vec![words];
    let medians = [
        ("embedding", "cycles", Comparison::cycles_ratio as fn(&_) -> _),
        ("reduce", "memory", Comparison::memory_ratio),
    ];
    for (kind, figure, ratio) in medians {
        if let Some(it) = Agreement::of(all.iter().filter(|c| c.row.kind == kind).filter_map(ratio))
        {
            passed &= 1.0 + it.median_error <= CLOSE_FACTOR;
            words.push(format!(
                "{figure} of `{kind}` by {:.2}x (limit {CLOSE_FACTOR}x)",
                1.0 + it.median_error
            ));
        }
    }
    ensure!(passed, words.join("; "));
    Ok(words.join("; "))
}

/// A line for each row, and then the agreement for each kind.
pub(crate) fn print(all: &[Comparison<'_>], out: &mut impl Write) -> io::Result<()> {
    let width = all.iter().map(|c| c.row.name.chars().count()).fold("name".len(), usize::max);
    let mut line = |name: &str, machine: &str, cells: &[&str]| {
        write!(out, "{name:width$}  {machine:9}")?;
        let mut cells = cells.iter().zip([10, 10, 6, 12, 12, 6]);
        cells.try_for_each(|(cell, width)| write!(out, " {cell:>width$}"))?;
        writeln!(out)
    };
    line("name", "target", &["cycles", "table", "ratio", "memory", "table", "ratio"])?;
    for c @ Comparison { row, ours } in all {
        let cells = |ours: u64, table: Option<u64>, ratio: Option<f64>| {
            let table = table.map_or("-".into(), |table| table.to_string());
            [ours.to_string(), table, ratio.map_or("-".into(), |ratio| format!("{ratio:.2}"))]
        };
        let cycles = cells(ours.cycles.total(), row.cycles, c.cycles_ratio());
        let memory = cells(ours.memory.total(), row.total_memory, c.memory_ratio());
        line(&row.name, &row.machine, &Vec::from_iter(cycles.iter().chain(&memory).map(|s| &**s)))?;
    }

    writeln!(out, "\nkind             figure  rows  median ratio  median error  within 1.5x")?;
    let mut kinds: Vec<&str> = all.iter().map(|c| c.row.kind.as_str()).collect();
    kinds.sort_unstable();
    kinds.dedup();
    for kind in kinds {
        let rows = || all.iter().filter(|c| c.row.kind == kind);
        for (figure, agreement) in [
            ("cycles", Agreement::of(rows().filter_map(Comparison::cycles_ratio))),
            ("memory", Agreement::of(rows().filter_map(Comparison::memory_ratio))),
        ] {
            let Some(Agreement { rows, median_ratio, median_error, close, .. }) = agreement else {
                continue;
            };
            let percent = 100.0 * median_error;
            writeln!(out, "{kind:17}{figure}{rows:6}{median_ratio:14.2}{percent:13.1}%{close:13}")?;
        }
    }
    Ok(())
}
