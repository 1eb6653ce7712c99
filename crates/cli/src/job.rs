//! What every command that compiles a graph shares: its flags, its timing and its closing report.

use std::fmt::Display;
use std::io::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Map, Value};
use tilegraph::{Engine, Executable, Graph, Program, Target};

/// A short job is run again until it has taken this long, for a time that is not a cold start's.
const TIMING_SPAN: Duration = Duration::from_millis(300);
const MAX_RUNS: usize = 9;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Compiling and running")]
pub(crate) struct JobFlags {
    /// The machine to plan for: host, mk1, mk2, bow or c600. The result is computed on this one
    /// [default: host]
    #[arg(long)]
    pub(crate) target: Option<String>,
    /// The number of chips
    #[arg(long, value_name = "N")]
    pub(crate) ipus: Option<usize>,
    /// The tiles on each chip [default: the target's own]
    #[arg(long, value_name = "N")]
    pub(crate) tiles: Option<usize>,
    /// The number of threads [default: the cores that this process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Plan and compile, but do not run
    #[arg(long)]
    compile_only: bool,
    /// Print one JSON object in place of the text
    #[arg(long)]
    json: bool,
}

impl JobFlags {
    pub(crate) fn target(&self) -> Result<Target> {
        let mut target = self.target.as_deref().map_or(Ok(Target::host()), str::parse)?;
        if let Some(tiles) = self.tiles {
            target = target.with_tiles_per_chip(tiles)?;
        }
        Ok(if let Some(chips) = self.ipus { target.with_chips(chips)? } else { target })
    }

    /// Starts the clock for compiling, so call it just before building the graph.
    pub(crate) fn start<'a>(&'a self, out: &'a mut dyn Write) -> Job<'a> {
        let figures = ["compile_seconds", "run_seconds"].map(|key| (key.to_owned(), Value::Null));
        Job { flags: self, out, started: Instant::now(), figures: figures.into_iter().collect() }
    }
}

/// One command's compiling and running. It prints text as it goes, or else JSON when it finishes.
pub(crate) struct Job<'a> {
    flags: &'a JobFlags,
    out: &'a mut dyn Write,
    started: Instant,
    figures: Map<String, Value>,
}

impl Job<'_> {
    /// Prints a line of the text report.
    pub(crate) fn say(&mut self, line: impl Display) -> Result<()> {
        if !self.flags.json {
            writeln!(self.out, "{line}")?;
        }
        Ok(())
    }

    /// Adds a figure to the JSON report.
    pub(crate) fn record(&mut self, key: &str, value: impl Into<Value>) {
        self.figures.insert(key.into(), value.into());
    }

    pub(crate) fn compile(
        &mut self,
        graph: &Graph,
        program: impl Into<Program>,
    ) -> Result<Executable> {
        let executable = graph.compile(program)?;
        let elapsed = self.started.elapsed();
        self.record("compile_seconds", elapsed.as_secs_f64());
        let (vertices, target) = (executable.vertices(), executable.target());
        self.say(format_args!("compiled {vertices} vertices for {target} in {elapsed:.1?}"))?;
        Ok(executable)
    }

    /// An engine, unless the flags say not to run.
    pub(crate) fn engine(&self, executable: &Executable) -> Result<Option<Engine>> {
        Ok(match self.flags.threads {
            _ if self.flags.compile_only => None,
            Some(threads) => Some(Engine::with_threads(executable, threads.get())?),
            None => Some(Engine::new(executable)?),
        })
    }

    /// Calls `run` one or more times, and reports the median time. `flops` is the useful work.
    pub(crate) fn time(
        &mut self,
        engine: &mut Engine,
        flops: Option<f64>,
        mut run: impl FnMut(&mut Engine) -> tilegraph::Result<()>,
    ) -> Result<()> {
        let mut times = Vec::new();
        while times.len() < MAX_RUNS && times.iter().sum::<Duration>() < TIMING_SPAN {
            let start = Instant::now();
            run(engine)?;
            times.push(start.elapsed());
        }
        times.sort();
        let (median, threads) = (times[(times.len() - 1) / 2], engine.threads());
        self.record("run_seconds", median.as_secs_f64());
        let rate =
            flops.map(|flops| format!(", {:.1} GFLOP/s", flops / median.as_secs_f64() / 1e9));
        let (rate, plural) = (rate.unwrap_or_default(), if threads == 1 { "" } else { "s" });
        self.say(format_args!("ran in {median:.1?} on {threads} thread{plural} of this CPU{rate}"))
    }

    pub(crate) fn finish(self) -> Result<()> {
        if self.flags.json {
            writeln!(self.out, "{}", Value::Object(self.figures))?;
        }
        Ok(())
    }
}
