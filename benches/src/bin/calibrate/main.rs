//! Sets the device model's figures beside those of a table of benchmarks.
//! `cargo xtask calibrate` is its front end.

mod agreement;
mod layers;
mod problems;
mod table;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use agreement::{Comparison, Figures};
use anyhow::{Context, Result};
use clap::Parser;
use table::Row;

/// Builds each row's problem, and sets the device model's figures beside the row's.
#[derive(Parser)]
#[command(bin_name = "cargo xtask calibrate")]
struct Args {
    /// The table, with columns `name`, `kind`, `target`, `parameters`, `cycles` and `total_memory`
    #[arg(value_name = "F.csv")]
    table: PathBuf,
    /// Print a line of JSON for each row, with our cycles and memory by kind and by step
    #[arg(long)]
    json: bool,
    /// Print only the agreement that is required, and fail if it is not reached
    #[arg(long, conflicts_with = "json")]
    check: bool,
    /// Change a figure of every row's target, as in a target file
    #[arg(long, value_name = "KEY=NUMBER", value_parser = parse_figure)]
    set: Vec<(String, u64)>,
}

fn parse_figure(text: &str) -> Result<(String, u64)> {
    let (key, number) = text.split_once('=').context("there is no `=`")?;
    Ok((key.trim().into(), number.trim().parse()?))
}

fn main() -> ExitCode {
    if let Err(error) = run(&Args::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(args: &Args) -> Result<()> {
    let file = args.table.display();
    let rows = table::read(&args.table, &args.set).with_context(|| file.to_string())?;
    let comparisons = compare_all(&rows).with_context(|| file.to_string())?;
    let out = &mut io::stdout().lock();
    if args.check {
        writeln!(out, "{}", agreement::check(&comparisons)?)?;
    } else if args.json {
        comparisons.iter().try_for_each(|row| writeln!(out, "{}", row.to_json()))?;
    } else {
        agreement::print(&comparisons, out)?;
    }
    Ok(())
}

/// Builds and profiles the rows on all the cores.
fn compare_all(rows: &[Row]) -> Result<Vec<Comparison<'_>>> {
    let (next, cores) = (AtomicUsize::new(0), thread::available_parallelism());
    let work = || {
        let claimed = std::iter::from_fn(|| rows.get(next.fetch_add(1, Ordering::Relaxed)));
        Vec::from_iter(claimed.map(|row| (row, Figures::of(row))))
    };
    let mut done: Vec<_> = thread::scope(|scope| {
        let threads = (0..cores.map_or(1, NonZeroUsize::get)).map(|_| scope.spawn(work));
        let joined = Vec::from_iter(threads).into_iter().map(|thread| thread.join());
        joined.flat_map(|done| done.unwrap_or_else(|why| std::panic::resume_unwind(why))).collect()
    });
    done.sort_by_key(|(row, _)| row.line);
    done.into_iter()
        .map(|(row, ours)| {
            let ours = ours.with_context(|| format!("line {}: `{}`", row.line, row.name))?;
            Ok(Comparison { row, ours })
        })
        .collect()
}
