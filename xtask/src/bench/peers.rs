//! Drives `benches/peers/peers.py`.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{Args, Sample, duration};
use crate::process;

/// A survey only ranks, so it is brief; its runner-up is kept in case noise misled it.
const SURVEY_SECONDS: f64 = 0.1;
const FINALISTS: usize = 2;

pub(super) struct Peers<'a> {
    args: &'a Args,
    /// The definition of each of their workloads, by name.
    workloads: BTreeMap<String, String>,
}

pub(super) enum Selection<'a> {
    /// As the user named them: a library stands for all its formulations.
    Named(&'a [String]),
    Exactly(Vec<String>),
}

/// The peers' figures for one workload.
#[derive(Deserialize)]
pub(super) struct Results<T = Timing> {
    /// The largest difference between samples, relative to the largest sampled value.
    pub tolerance: f64,
    /// The operations or bytes of a step, as `unit` says, or 0 if they are not counted.
    pub work: f64,
    pub unit: String,
    pub peers: BTreeMap<String, T>,
}

impl Results {
    /// The work, and the workload that measures how fast the machine can do that kind.
    pub(super) fn work_and_limit(&self) -> Option<(f64, &'static str)> {
        let limit = match &*self.unit {
            "GB/s" => "limit-copy",
            "GOP/s" => "limit-int8",
            _ => "limit-fma",
        };
        (self.work > 0.0).then_some((self.work, limit))
    }
}

#[derive(Deserialize)]
pub(super) struct Timing {
    pub median_s: f64,
    pub sample: Sample,
}

/// A peer whose output is wrong has a timing too, so the order of these matters.
#[derive(Deserialize)]
#[serde(untagged)]
enum Outcome {
    Failed { error: String },
    Skipped { skipped: String },
    Timed(Timing),
}

impl<'a> Peers<'a> {
    pub(super) fn new(args: &'a Args) -> Result<Self> {
        let list = process::stdout(script(&args.python).arg("--list")).context(
            "cannot run the peers; install them as benches/peers/README.md says, \
             and name their Python with --python or PEERS_PYTHON",
        )?;
        Ok(Self { args, workloads: serde_json::from_str(&list)? })
    }

    pub(super) fn have(&self, workload: &str) -> bool {
        self.workloads.contains_key(workload)
    }

    /// Times every peer once and picks the fastest of those that work.
    pub(super) fn survey(&self, workload: &str) -> Result<Selection<'a>> {
        let mut ranked = Vec::new();
        for (name, outcome) in self.run(workload, SURVEY_SECONDS, "", &[])?.peers {
            match outcome {
                Outcome::Timed(timing) => ranked.push((name, timing.median_s)),
                Outcome::Failed { error: why } | Outcome::Skipped { skipped: why } => {
                    eprintln!("{workload}: leaving out {name}: {why}");
                }
            }
        }
        ensure!(!ranked.is_empty(), "no peer could run it");
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        let times: Vec<_> = ranked.iter().map(|(n, s)| format!("{n} {}", duration(*s))).collect();
        eprintln!("{workload}: surveyed {}", times.join(", "));
        Ok(Selection::Exactly(ranked.into_iter().take(FINALISTS).map(|(name, _)| name).collect()))
    }

    /// Times the selected peers, all of which must work.
    pub(super) fn time(&self, workload: &str, selection: &Selection<'_>) -> Result<Results> {
        let (flag, names) = match selection {
            Selection::Named(names) => ("--peer", *names),
            Selection::Exactly(names) => ("--only", &names[..]),
        };
        let Results { tolerance, work, unit, peers } =
            self.run(workload, self.args.seconds, flag, names)?;
        ensure!(
            !peers.is_empty(),
            "it has no peer named {}; --peers lists those that it has",
            names.join(" or ")
        );
        let timings = peers.into_iter().map(|(name, outcome)| match outcome {
            Outcome::Timed(timing) => Ok((name, timing)),
            Outcome::Failed { error: why } | Outcome::Skipped { skipped: why } => {
                bail!("peer {name}: {why}")
            }
        });
        Ok(Results { tolerance, work, unit, peers: timings.collect::<Result<_>>()? })
    }

    fn run(
        &self,
        workload: &str,
        seconds: f64,
        flag: &str,
        names: &[String],
    ) -> Result<Results<Outcome>> {
        let mut command = script(&self.args.python);
        command.args([workload, "--samples", "--threads", &self.args.threads.to_string()]);
        command.args(["--seconds", &seconds.to_string()]);
        command.args(names.iter().flat_map(|name| [flag, name]));
        // The script exits with 1 if any one peer fails, but still reports on them all.
        let output = process::output(&mut command)?;
        serde_json::from_slice(&output.stdout).with_context(|| process::failure(&command, &output))
    }
}

fn script(python: &Path) -> Command {
    let mut command = Command::new(python);
    command.arg(process::root().join("benches/peers/peers.py")).arg("--json");
    command
}
