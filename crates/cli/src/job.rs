//! What every command that compiles a graph shares: its timing and its closing report.

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};
use tilegraph::{Engine, Executable, Graph, Profile, Program};

use crate::flags::JobFlags;
use crate::output::warn;

/// A short job is run again until it has taken this long, for a time that is not a cold start's.
const TIMING_SPAN: Duration = Duration::from_millis(300);
const MAX_RUNS: usize = 9;
const PAGE: &str = "profile.html";
pub(crate) const PROFILE_FILES: [&str; 3] = ["profile.json", PAGE, "trace.json"];

/// One command's compiling and running. It prints text as it goes, or else JSON when it finishes.
pub(crate) struct Job<'a> {
    flags: &'a JobFlags,
    out: &'a mut dyn Write,
    started: Instant,
    compile_time: Option<Duration>,
    figures: Map<String, Value>,
    /// The latest profile, if the flags ask for one.
    profile: Option<Profile>,
    /// Whether to report the figures of a program that does not fit, even with no profile.
    pub(crate) answers_overflow: bool,
    /// What to say last if it does not fit.
    pub(crate) advice: Option<String>,
    profile_dir: Option<PathBuf>,
}

impl<'a> Job<'a> {
    /// Starts the clock for compiling, so call it just before building the graph.
    pub(crate) fn start(flags: &'a JobFlags, out: &'a mut dyn Write) -> Self {
        let mut job = Self::untimed(flags, out);
        job.record("compile_seconds", Value::Null);
        job.record("run_seconds", Value::Null);
        job
    }

    /// For a command that neither compiles nor runs.
    pub(crate) fn untimed(flags: &'a JobFlags, out: &'a mut dyn Write) -> Self {
        let (started, figures) = (Instant::now(), Map::new());
        Self {
            flags,
            out,
            started,
            compile_time: None,
            figures,
            profile: None,
            answers_overflow: false,
            advice: None,
            profile_dir: flags.profile_dir.clone(),
        }
    }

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
        let executable = graph.compile_with(program, &self.flags.compile_options())?;
        self.compiled(&executable)?;
        Ok(executable)
    }

    /// Reports what was compiled, and fails if it overflows a tile without leave to.
    pub(crate) fn compiled(&mut self, executable: &Executable) -> Result<()> {
        self.compiled_parts(&[executable], || executable.profile().clone())
    }

    /// The same for executables that have one `profile`.
    pub(crate) fn compiled_parts(
        &mut self,
        parts: &[&Executable],
        profile: impl FnOnce() -> Profile,
    ) -> Result<()> {
        let (vertices, target) =
            (parts.iter().map(|it| it.vertices()).sum::<usize>(), parts[0].target());
        let profile = (!target.is_host() || self.flags.wants_profile()).then(profile);
        let elapsed = self.compile_time.unwrap_or_else(|| self.started.elapsed());
        self.record("compile_seconds", elapsed.as_secs_f64());
        self.profiled(profile)?;
        self.say(format_args!("compiled {vertices} vertices for {target} in {elapsed:.1?}"))
    }

    /// Stops the clock for compiling.
    pub(crate) fn has_compiled(&mut self) {
        self.compile_time = Some(self.started.elapsed());
    }

    /// Reports a profile, and fails if it overflows a tile without leave to.
    pub(crate) fn profiled(&mut self, profile: Option<Profile>) -> Result<()> {
        if let Some(profile) = profile.as_ref().filter(|it| !it.target().is_host()) {
            self.record("cycles", profile.cycles().total());
            self.record("total_memory", profile.total_memory().total());
            self.record("max_tile_memory", profile.max_tile_memory().total());
            self.record("exchange_bytes", profile.exchange_bytes());
            self.record("fits", profile.fits());
            self.record("seconds", profile.seconds());
        }
        // A folder that cannot be made should not wait for the end of a long run.
        if let Some(folder) = &self.profile_dir {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot make the folder {}", folder.display()))?;
            PROFILE_FILES
                .iter()
                .try_for_each(|name| formats::check_writable(folder.join(name), 0))?;
        }
        let overflow = profile.as_ref().and_then(Profile::overflow);
        self.profile = profile.filter(|_| self.flags.wants_profile());
        let Some(overflow) = overflow else { return Ok(()) };
        if self.flags.allow_out_of_memory {
            let (tile, bytes, capacity) =
                (overflow.tile, overflow.memory.total(), overflow.capacity);
            warn(format_args!("tile {tile} needs {bytes} bytes, but has only {capacity}"));
            return Ok(());
        }
        let advice = self.advice.as_ref().map(|advice| format!("\n{advice}")).unwrap_or_default();
        match (self.profile.is_some() || self.answers_overflow).then(|| self.report()) {
            Some(Err(error)) => bail!("{overflow}{advice}\nalso, {error:#}"),
            _ => bail!("{overflow}{advice}"),
        }
    }

    /// Reports one of several programs under its name, and gives the error if it overflows a tile. The first also
    /// stands for the whole, and each later one has a folder of its own for its profile.
    pub(crate) fn part(
        &mut self,
        name: &str,
        executable: &Executable,
    ) -> Result<Option<anyhow::Error>> {
        let (is_first, mut printed) = (self.figures["compile_seconds"].is_null(), Vec::new());
        let mut part = Job::start(self.flags, &mut printed);
        part.profile_dir =
            self.profile_dir.clone().map(|it| if is_first { it } else { it.join(name) });
        (part.started, part.answers_overflow) = (self.started, true);
        let overflow = match part.compiled(executable) {
            Ok(()) => part.finish().map(|()| None)?,
            Err(error) if executable.profile().overflow().is_some() => {
                Some(error.context(format!("the {name}")))
            }
            Err(error) => return Err(error),
        };
        if self.flags.json {
            let figures: Map<_, _> = serde_json::from_slice(&printed)?;
            self.figures
                .extend(figures.clone().into_iter().filter(|it| is_first && it.0 != "profile"));
            self.record(name, figures);
        } else {
            self.out.write_all(&printed)?;
            self.record("compile_seconds", self.started.elapsed().as_secs_f64());
        }
        self.started = Instant::now();
        Ok(overflow)
    }

    /// An engine, unless the flags say not to run. It times its steps if they ask for a profile.
    pub(crate) fn engine(&self, executable: &Executable) -> Result<Option<Engine>> {
        let mut engine = match self.flags.threads {
            _ if !self.flags.runs() => return Ok(None),
            Some(threads) => Engine::with_threads(executable, threads.get())?,
            None => Engine::new(executable)?,
        };
        engine.set_timing(self.flags.wants_profile());
        Ok(Some(engine))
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
            // With warm runs to come, the profile forgets the cold one.
            if times.len() == 1 {
                engine.set_timing(self.flags.wants_profile());
            }
            let start = Instant::now();
            run(engine)?;
            times.push(start.elapsed());
        }
        self.measured(engine);
        times.sort();
        let (median, threads) = (times[(times.len() - 1) / 2], engine.threads());
        self.record("run_seconds", median.as_secs_f64());
        let rate =
            flops.map(|flops| format!(", {:.1} GFLOP/s", flops / median.as_secs_f64() / 1e9));
        let (rate, plural) = (rate.unwrap_or_default(), if threads == 1 { "" } else { "s" });
        self.say(format_args!("ran in {median:.1?} on {threads} thread{plural} of this CPU{rate}"))
    }

    /// Gives the profile the times that `engine` has measured.
    pub(crate) fn measured(&mut self, engine: &Engine) {
        self.profile = self.flags.wants_profile().then(|| engine.profile());
    }

    /// Replaces the profile with one that has measured times.
    pub(crate) fn timed(&mut self, profile: impl FnOnce() -> Profile) {
        self.profile = self.flags.wants_profile().then(profile);
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.report()
    }

    fn report(&mut self) -> Result<()> {
        if let Some(profile) = self.profile.take() {
            if let Some(folder) = &self.profile_dir {
                write_profile(folder, &profile)?;
                self.say(format_args!("wrote the profile; open {}", folder.join(PAGE).display()))?;
            }
            if self.flags.profile && self.flags.json {
                self.record("profile", serde_json::from_str::<Value>(&profile.to_json())?);
            } else if self.flags.profile {
                write!(self.out, "\n{profile}")?;
            }
        }
        if self.flags.json {
            writeln!(self.out, "{}", Value::Object(std::mem::take(&mut self.figures)))?;
        }
        Ok(())
    }
}

fn write_profile(folder: &Path, profile: &Profile) -> formats::Result<()> {
    let write = |name, text: String| {
        formats::write_atomically(folder.join(name), |file| file.write_all(text.as_bytes()))
    };
    let [json, page, trace] = PROFILE_FILES;
    write(json, profile.to_json())?;
    write(page, report::html(profile))?;
    write(trace, report::trace(profile))
}
