//! `tilegraph check`.

mod compare;

use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use formats::Array;
use ir::onnx::{Port, read_tensor};
use ir::{Model, Runner, RunnerOptions};
use serde_json::json;

use crate::flags::{BitsFlags, CompilerFlags, JobFlags, ensure_usage, hiding};
use crate::job::Job;
use crate::output::warn;

#[derive(Debug, clap::Args)]
#[command(mut_args(hiding(&["compile_only", "profile", "profile_dir"])))]
pub(crate) struct Check {
    /// Folders with a model.onnx, and input_N.pb and output_N.pb in each test_data_set_K/
    #[arg(value_name = "CASE", required = true)]
    cases: Vec<PathBuf>,
    /// Hold each float output to ‖got − expected‖ ≤ X‖expected‖, rather than each element to
    /// 1e-5 + 1e-3·|expected|
    #[arg(long, value_name = "X")]
    relative_error: Option<f64>,
    /// Run encoders on the real tokens only, so that padded positions get zeros
    #[arg(long)]
    pack_sequences: bool,
    #[command(flatten)]
    pub(super) job: JobFlags,
    #[command(flatten)]
    compiler: CompilerFlags,
    #[command(flatten)]
    bits: BitsFlags,
}

struct Pass {
    /// The largest relative error.
    error: f64,
    /// Whether every data set ran without its padding.
    packed: bool,
}

/// Summed over all the cases.
#[derive(Default)]
struct Costs {
    compiling: Duration,
    running: Duration,
    compilations: u64,
}

enum Failure {
    /// There was an error in place of an answer.
    Refused(Error),
    Wrong(Error),
    Panicked,
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Refused(error.into())
    }
}

impl Check {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        ensure_usage!(
            self.job.runs() && !self.job.wants_profile(),
            "`check` runs many programs; to compile or profile one, use `tilegraph run`"
        );
        let options = self.bits.apply(self.job.session_options(self.job.target()?, &self.compiler));
        let options = options.compile_options(self.job.strict_compile_options());
        let options =
            RunnerOptions::new().session_options(options).pack_sequences(self.pack_sequences);
        let mut job = Job::start(&self.job, out);
        let (mut verdicts, mut failed, mut costs) = (Vec::new(), 0, Costs::default());
        for folder in &self.cases {
            let name = folder.file_name().unwrap_or(folder.as_os_str()).to_string_lossy();
            // A bug that one case meets should not hide the verdicts on the rest.
            let result =
                panic::catch_unwind(AssertUnwindSafe(|| self.case(folder, &options, &mut costs)));
            let (outcome, why) = match result.unwrap_or(Err(Failure::Panicked)) {
                Ok(Pass { error, packed }) => {
                    job.say(format_args!("ok {name}"))?;
                    verdicts
                        .push(json!({"name": name, "outcome": "passed", "relative_error": error, "packed": packed}));
                    continue;
                }
                Err(Failure::Refused(why)) => ("refused", why),
                Err(Failure::Wrong(why)) => ("wrong", why),
                Err(Failure::Panicked) => ("panicked", anyhow!("it met a bug in tilegraph")),
            };
            let why =
                format!("{why:#}").replace(":\n  ", ": ").replace("\n  ", "; ").replace('\n', " ");
            job.say(format_args!("FAILED {name}: {why}"))?;
            verdicts.push(json!({"name": name, "outcome": outcome, "why": why}));
            failed += 1;
        }
        let passed = self.cases.len() - failed;
        job.say(format_args!("{passed} passed, {failed} failed"))?;
        job.record("compile_seconds", costs.compiling.as_secs_f64());
        job.record("run_seconds", costs.running.as_secs_f64());
        job.record("compilations", costs.compilations);
        job.record("passed", passed);
        job.record("failed", failed);
        job.record("cases", verdicts);
        job.finish()?;
        ensure!(failed == 0, "not every case passed");
        Ok(())
    }

    /// Runs every data set on one loaded model.
    fn case(
        &self,
        folder: &Path,
        options: &RunnerOptions,
        costs: &mut Costs,
    ) -> Result<Pass, Failure> {
        let model = Model::load(folder.join("model.onnx"))?;
        let runner = Runner::new(&model, options)?;
        let mut pass = Pass { error: 0.0, packed: self.pack_sequences };
        for set in data_sets(folder)? {
            // An input with a default may have a file too, after those of the others.
            let ports = Vec::from_iter(model.inputs().iter().chain(model.optional_inputs()));
            let is_given = |index: &usize| set.join(format!("input_{index}.pb")).exists();
            let optional = (model.inputs().len()..ports.len()).take_while(is_given).count();
            let inputs = tensors(&set, "input", model.inputs().len() + optional)?;
            let expected = tensors(&set, "output", model.outputs().len())?;
            let inputs = Vec::from_iter(ports.into_iter().map(Port::name).zip(&inputs));
            let (start, compiled) = (Instant::now(), runner.compilations());
            let prepared = runner.prepare(&inputs)?;
            costs.compiling += start.elapsed();
            costs.compilations += runner.compilations() - compiled;
            if let Some(why) = prepared.why_padded() {
                pass.packed = false;
                warn(format_args!("{} runs padded, because {why}", set.display()));
            }
            let start = Instant::now();
            let outputs = prepared.run()?;
            costs.running += start.elapsed();
            for (port, expected) in model.outputs().iter().zip(&expected) {
                let (name, set) = (port.name(), set.file_name().unwrap_or_default().display());
                let error = compare::compare(outputs.get(name)?, expected, self.relative_error);
                let error = error.with_context(|| format!("output `{name}` of {set}"));
                pass.error = pass.error.max(error.map_err(Failure::Wrong)?);
            }
        }
        Ok(pass)
    }
}

fn data_sets(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut sets = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with("test_data_set_") {
            sets.push(entry.path());
        }
    }
    ensure!(!sets.is_empty(), "`{}` has no test_data_set_0", folder.display());
    sets.sort();
    Ok(sets)
}

fn tensors(set: &Path, role: &str, count: usize) -> Result<Vec<Array>> {
    let path = |index| set.join(format!("{role}_{index}.pb"));
    let extra = path(count);
    ensure!(!extra.exists(), "the model has no {role} for `{}`", extra.display());
    (0..count).map(|index| Ok(read_tensor(path(index))?)).collect()
}
