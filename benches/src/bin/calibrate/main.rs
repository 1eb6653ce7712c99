//! Sets the device model's figures beside those of a table of benchmarks.
//! `cargo xtask calibrate` is its front end.

mod agreement;
mod hardware;
mod layers;
mod problems;
mod table;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use agreement::{Comparison, Figures};
use anyhow::{Context, Result};
use clap::Parser;
use tilegraph::Profile;

/// Builds each row's problem, and sets the device model's figures beside the row's.
#[derive(Parser)]
#[command(bin_name = "cargo xtask calibrate")]
struct Args {
    /// A table of PopLibs' benchmarks, of timed products or of timed models; or a folder of tables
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
    /// Take only the rows whose names hold this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Write the profile of each timed row in this folder, for `tilegraph profile FILE.json`
    #[arg(long, value_name = "DIR")]
    profile_dir: Option<PathBuf>,
}

impl Args {
    fn selects(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|text| name.contains(text))
    }

    fn keep(&self, name: &str, profile: &Profile) -> Result<()> {
        let Some(folder) = &self.profile_dir else { return Ok(()) };
        let path = folder.join(name.replace(|c: char| !c.is_alphanumeric(), "_") + ".json");
        let written =
            std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, profile.to_json()));
        written.with_context(|| path.display().to_string())
    }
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
    let mut tables = vec![args.table.clone()];
    if args.table.is_dir() {
        tables = args.table.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        tables.retain(|path| path.extension().is_some_and(|it| it == "csv"));
        tables.sort();
        anyhow::ensure!(!tables.is_empty(), "{} holds no .csv file", args.table.display());
    }
    tables
        .iter()
        .try_for_each(|path| run_table(path, args).with_context(|| path.display().to_string()))
}

fn run_table(path: &Path, args: &Args) -> Result<()> {
    let (text, out) = (std::fs::read_to_string(path)?, &mut io::stdout().lock());
    if let Some(outcome) = hardware::run(&text, args, out) {
        return outcome;
    }
    let mut rows = table::read(&text, &args.set)?;
    rows.retain(|row| args.selects(&row.name));
    let comparisons = on_all_cores(&rows, |row| {
        let ours =
            Figures::of(row, args).with_context(|| format!("line {}: `{}`", row.line, row.name))?;
        Ok(Comparison { row, ours })
    })?;
    if args.check {
        writeln!(out, "{}", agreement::check(&comparisons)?)?;
    } else if args.json {
        comparisons.iter().try_for_each(|row| writeln!(out, "{}", row.to_json()))?;
    } else {
        agreement::print(&comparisons, out)?;
    }
    Ok(())
}

/// The result for each row, or the error of the first that has one.
fn on_all_cores<'a, Row: Sync, T: Send>(
    rows: &'a [Row],
    each: impl Fn(&'a Row) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (next, cores) = (AtomicUsize::new(0), thread::available_parallelism());
    let work = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(claimed.take_while(|&at| at < rows.len()).map(|at| (at, each(&rows[at]))))
    };
    let mut done: Vec<_> = thread::scope(|scope| {
        let threads = (0..cores.map_or(1, NonZeroUsize::get)).map(|_| scope.spawn(work));
        let joined = Vec::from_iter(threads).into_iter().map(|thread| thread.join());
        joined.flat_map(|done| done.unwrap_or_else(|why| std::panic::resume_unwind(why))).collect()
    });
    done.sort_by_key(|row| row.0);
    done.into_iter().map(|row| row.1).collect()
}
