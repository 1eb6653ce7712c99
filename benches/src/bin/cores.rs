//! Simulates a workload on more cores than this machine has. `cargo xtask cores` is its front end.
//!
//! The workload is planned for each number of cores, and its tasks are timed one after another. The
//! times are then replayed, with each task going to the core that is free first. Whatever ran outside
//! a shared step stays on one core. Caches and the memory's bandwidth are not simulated.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use benches::{Prepared, Result, WORKLOADS};
use clap::Parser;

/// Simulate workloads on many cores, from the times of their tasks on this machine.
#[derive(Parser)]
#[command(bin_name = "cargo xtask cores")]
struct Args {
    #[arg(required = true)]
    workloads: Vec<String>,
    /// The numbers of cores
    #[arg(long, value_delimiter = ',', default_value = "4,8,16,32,64", value_parser = 1..=256)]
    cores: Vec<i64>,
    /// What starting and ending a shared step costs, in microseconds
    #[arg(long, default_value_t = 5)]
    barrier_us: u64,
    /// Each time is the median of this many runs
    #[arg(long, default_value_t = 7, value_parser = 1..)]
    rounds: i64,
}

/// The times of one run.
struct Recording {
    /// Each task of each step that cores can share.
    steps: Vec<Vec<Duration>>,
    /// All the rest.
    serial: Duration,
}

impl Recording {
    fn of(workload: &mut dyn Prepared) -> Result<Self> {
        let start = Instant::now();
        let (result, steps) = tilegraph::time_tasks(|| workload.step());
        let serial = start.elapsed().saturating_sub(steps.iter().flatten().sum());
        result.map(|()| Self { steps, serial })
    }

    /// The median of each time. One task that the system interrupted would delay a whole step.
    fn median(runs: &[Self]) -> Result<Self> {
        let shape = |run: &Self| Vec::from_iter(run.steps.iter().map(Vec::len));
        if runs.iter().any(|run| shape(run) != shape(&runs[0])) {
            return Err("its runs differ in their steps, so they cannot be replayed".into());
        }
        let time = |step: usize, task: usize| median(runs.iter().map(|run| run.steps[step][task]));
        let steps = shape(&runs[0]).into_iter().enumerate();
        let steps = steps.map(|(step, tasks)| (0..tasks).map(|task| time(step, task)).collect());
        Ok(Self { steps: steps.collect(), serial: median(runs.iter().map(|run| run.serial)) })
    }

    fn replay(&self, cores: usize, barrier: Duration) -> Duration {
        let step = |tasks: &Vec<Duration>| {
            let mut free_at = BinaryHeap::from(vec![Reverse(Duration::ZERO); cores]);
            for &task in tasks {
                free_at.peek_mut().expect("there is a core").0 += task;
            }
            free_at.iter().map(|it| it.0).max().unwrap_or_default() + barrier
        };
        self.serial + self.steps.iter().map(step).sum::<Duration>()
    }
}

fn median(times: impl Iterator<Item = Duration>) -> Duration {
    let mut times = Vec::from_iter(times);
    times.sort();
    times[times.len() / 2]
}

fn main() -> Result<()> {
    let (args, mut out) = (Args::parse(), io::stdout());
    writeln!(
        out,
        "| workload | simulated cores | speed-up | time | of which serial | shared steps |"
    )?;
    writeln!(out, "|---|---|---|---|---|---|")?;
    for name in &args.workloads {
        let workload = WORKLOADS.iter().find(|workload| workload.name() == name);
        let workload = workload.ok_or_else(|| format!("`{name}` is not a workload"))?;
        let mut alone = workload.prepare(1)?;
        for cores in args.cores.iter().map(|&cores| cores as usize) {
            let (mut shared, mut runs) = (workload.prepare(cores)?, [Vec::new(), Vec::new()]);
            for _ in 0..=args.rounds {
                runs[0].push(Recording::of(&mut *alone)?);
                runs[1].push(Recording::of(&mut *shared)?);
            }
            // The first round is a warm-up.
            let (one, many) =
                (Recording::median(&runs[0][1..])?, Recording::median(&runs[1][1..])?);
            let time = many.replay(cores, Duration::from_micros(args.barrier_us));
            let speed_up = one.replay(1, Duration::ZERO).div_duration_f64(time);
            let (serial, steps) = (many.serial, many.steps.len());
            writeln!(
                out,
                "| `{name}` | {cores} | {speed_up:.1} | {time:.2?} | {serial:.2?} | {steps} |"
            )?;
        }
    }
    Ok(())
}

#[test]
fn a_replay_waits_for_the_last_core_and_pays_for_each_barrier() {
    let ms = Duration::from_millis;
    let run =
        Recording { steps: vec![vec![ms(4), ms(1), ms(1), ms(5)], vec![ms(2); 3]], serial: ms(10) };
    assert_eq!([1, 2, 8].map(|cores| run.replay(cores, ms(100))), [227, 221, 217].map(ms));
}
