//! Times the workloads of `benches/`, alone or in alternation with other libraries.

pub(crate) mod chart;
mod comparison;
mod peers;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use self::comparison::{Comparison, Rounds};
use self::peers::{Peers, Selection};
use crate::process;

/// For how long a limit of the machine is measured in each round.
const LIMIT_SECONDS: f64 = 0.1;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The workloads to time [default: all]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// Print the workloads' names instead
    #[arg(long)]
    list: bool,
    /// Threads for tilegraph and for each peer
    #[arg(long, value_name = "N", default_value_t = available_threads())]
    threads: NonZeroUsize,
    /// The least time over which each median is taken
    #[arg(long, value_name = "S", default_value_t = 0.4)]
    seconds: f64,
    /// Print a line of JSON for each workload
    #[arg(long)]
    json: bool,
    /// Find the two fastest peers, alternate with them, and compare speed and output
    #[arg(long)]
    peers: bool,
    /// Alternate with this peer, such as `torch` or `torch/packed`, with no survey (repeatable)
    #[arg(long, value_name = "NAME")]
    peer: Vec<String>,
    /// How many times to alternate
    #[arg(long, value_name = "N", default_value = "6")]
    rounds: NonZeroUsize,
    /// The Python that has the peers installed
    #[arg(long, value_name = "FILE", env = "PEERS_PYTHON", default_value = "python3")]
    python: PathBuf,
}

fn available_threads() -> NonZeroUsize {
    std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

/// Values of an output. JSON has no NaN or infinity, so those are `None`.
type Sample = Vec<Option<f64>>;

/// Our figures for one workload.
#[derive(Deserialize, Serialize)]
struct Report {
    workload: String,
    threads: usize,
    median_s: f64,
    peak_rss_mib: Option<u64>,
    /// For a workload that measures a limit of the machine, its GFLOP/s, GOP/s or GB/s.
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<f64>,
    #[serde(flatten, skip_deserializing)]
    comparison: Option<Comparison>,
    sample: Sample,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let program = process::build_release("tilegraph-benches", "workloads")?;
    let known = process::stdout(Command::new(&program).arg("--list"))?;
    let names = select(&args.workloads, known.lines().collect())?;
    if args.list {
        return Ok(writeln!(io::stdout(), "{}", names.join("\n"))?);
    }
    let peers = (args.peers || !args.peer.is_empty()).then(|| Peers::new(args)).transpose()?;

    let mut failed = Vec::new();
    for name in names {
        let report = match &peers {
            Some(peers) if peers.have(name) => alternate(&program, name, peers, args),
            _ => time(&program, name, args, args.seconds),
        };
        match report {
            Ok(report) if args.json => {
                writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?
            }
            Ok(report) => writeln!(io::stdout(), "{}", describe(&report, peers.is_some()))?,
            Err(why) => {
                eprintln!("FAILED {name}: {why:#}");
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "{} failed", failed.join(", "));
    Ok(())
}

fn select<'a>(wanted: &'a [String], known: Vec<&'a str>) -> Result<Vec<&'a str>> {
    if let Some(name) = wanted.iter().find(|name| *name != "all" && !known.contains(&&***name)) {
        bail!("unknown workload `{name}`; the workloads are {}", known.join(", "));
    }
    let all = wanted.is_empty() || wanted.iter().any(|name| name == "all");
    Ok(if all { known } else { wanted.iter().map(String::as_str).collect() })
}

/// Times our side in a fresh process, as each peer is.
fn time(program: &Path, name: &str, args: &Args, seconds: f64) -> Result<Report> {
    let mut command = Command::new(program);
    command.args([name, "--threads", &args.threads.to_string()]);
    let line = process::stdout(command.args(["--seconds", &seconds.to_string()]))?;
    serde_json::from_str(&line).context("cannot understand the workload's output")
}

fn alternate(program: &Path, name: &str, peers: &Peers<'_>, args: &Args) -> Result<Report> {
    let selection =
        if args.peer.is_empty() { peers.survey(name)? } else { Selection::Named(&args.peer) };
    let mut rounds = Rounds::default();
    let mut play = |round: usize| {
        // Taking turns to go first cancels a steady drift in the machine's speed.
        let (ours, theirs) = if round.is_multiple_of(2) {
            (time(program, name, args, args.seconds)?, peers.time(name, &selection)?)
        } else {
            let theirs = peers.time(name, &selection)?;
            (time(program, name, args, args.seconds)?, theirs)
        };
        // The machine's speed drifts, so its limit is measured in every round too.
        if let Some((work, limit)) = theirs.work_and_limit() {
            let rate = time(program, limit, args, LIMIT_SECONDS)?.rate;
            rounds.add_limit(work, rate.with_context(|| format!("{limit} gave no rate"))?);
        }
        rounds.add(ours.median_s, &ours.sample, theirs)?;
        anyhow::Ok(ours)
    };
    let first = play(0)?;
    (1..args.rounds.get()).try_for_each(|round| play(round).map(drop))?;
    let (median_s, comparison) = rounds.summarise()?;
    Ok(Report { median_s, comparison: Some(comparison), ..first })
}

fn describe(report: &Report, peers_wanted: bool) -> String {
    let mut ours = format!("{:18} {:>9}", report.workload, duration(report.median_s));
    let unit = match &*report.workload {
        "limit-copy" => "GB/s",
        "limit-int8" => "GOP/s",
        _ => "GFLOP/s",
    };
    ours.extend(report.rate.map(|rate| format!(" ({rate:.1} {unit})")));
    match &report.comparison {
        Some(Comparison { peer, peer_median_s, ratio, ratio_min, ratio_max, share_of_limit }) => {
            let share = share_of_limit.map(|share| format!(", {:.0}% of the limit", 100.0 * share));
            format!(
                "{ours}   {peer:18} {:>9}   speed {ratio:.2}x (rounds {ratio_min:.2} to {ratio_max:.2}){}",
                duration(*peer_median_s),
                share.unwrap_or_default(),
            )
        }
        None if peers_wanted => format!("{ours}   no peer has this workload"),
        None => ours,
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        1e-3.. => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{:.2} µs", seconds * 1e6),
    }
}
