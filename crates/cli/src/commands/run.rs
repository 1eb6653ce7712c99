//! `tilegraph run`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueHint;
use formats::npy;
use ir::{NamedArrays, PreparedRun, Runner, RunnerOptions};
use serde_json::json;

use crate::files::Files;
use crate::flags::{
    AnyModel, BitsFlags, CompilerFlags, JobFlags, SourceFlags, input_paths, read_inputs,
};
use crate::job::Job;
use crate::output::warn;

/// The first run also reads the weights. A longer one is not repeated for a warm time.
const REPEATED: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    source: SourceFlags,
    /// An input, in a .npy, .npz or .pb file. Several may follow one flag. A model's only input
    /// needs no NAME, and nor does an .npz whose arrays have the inputs' names
    #[arg(long = "input", value_name = "NAME=FILE", value_hint = ValueHint::FilePath)]
    inputs: Vec<OsString>,
    /// Write NAME.npy here for each output
    #[arg(long, value_name = "DIR", default_value = ".")]
    output_dir: PathBuf,
    /// Run an encoder on the real tokens of a padded batch only. Padded positions get zeros
    #[arg(long)]
    pack_sequences: bool,
    /// Run this many more times, and give the median time of those warm runs
    #[arg(long, value_name = "N")]
    repeat: Option<NonZeroU32>,
    #[command(flatten)]
    pub(super) job: JobFlags,
    #[command(flatten)]
    compiler: CompilerFlags,
    #[command(flatten)]
    bits: BitsFlags,
}

impl Run {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let options = RunnerOptions::new().session_options(
            self.bits.apply(self.job.session_options(self.job.target()?, &self.compiler)),
        );
        let mut job = Job::start(&self.job, out);
        let model = self.source.load_any(&<_>::default(), true)?;
        let mut files =
            Files::new(&self.job).reads(model.files()).reads(input_paths(&model, &self.inputs));
        files.check(None)?;
        let inputs = read_inputs(&model, &self.inputs)?;
        let inputs = Vec::from_iter(inputs.iter().map(|(name, array)| (&**name, array)));
        let options = options.pack_sequences(self.pack_sequences);
        let runner = match &model {
            AnyModel::Onnx(model) => Runner::new(model, &options)?,
            AnyModel::Defined(model) => model.runner(&options)?,
        };
        let plan = runner.prepare(&inputs)?;
        if self.pack_sequences {
            job.record("packed", plan.why_padded().is_none());
            if let Some(why) = plan.why_padded() {
                warn(format_args!("running with the padding, because {why}"));
            }
        }
        job.compiled(plan.executable())?;
        if !self.job.runs() {
            return job.finish();
        }
        let folder = &self.output_dir;
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        // A model may list an output twice, and a run returns it once.
        let mut seen = HashSet::new();
        let names = match &model {
            AnyModel::Onnx(model) => Vec::from_iter(model.outputs().iter().map(|port| port.name())),
            AnyModel::Defined(_) => plan.graph().outputs().map(|output| output.0).collect(),
        };
        let names = names.into_iter().filter(|name| seen.insert(*name));
        let paths =
            Vec::from_iter(file_names(&Vec::from_iter(names)).iter().map(|it| folder.join(it)));
        for path in &paths {
            files.add_output(path, "give --output-dir another folder")?;
            formats::check_writable(path, 0)?;
        }

        let start = Instant::now();
        let outputs = plan.run()?;
        let mut time = start.elapsed();
        job.record("first_run_seconds", time.as_secs_f64());
        job.say(format_args!("read the weights and ran in {time:.1?}"))?;
        if self.job.wants_profile() {
            let start = Instant::now();
            let (_, profile) = plan.run_timed()?;
            time = start.elapsed();
            job.timed(|| profile);
        }
        if let Some(runs) = self.repeat {
            time = median_time(&plan, runs)?;
            job.say(format_args!("the median of {runs} warm runs took {time:.1?}"))?;
        } else if self.job.json && !self.job.wants_profile() && time < REPEATED {
            time = median_time(&plan, NonZeroU32::MIN)?;
        }
        job.record("run_seconds", time.as_secs_f64());
        write(&outputs, &paths, &mut job)?;
        job.finish()
    }
}

fn median_time(plan: &PreparedRun<'_>, runs: NonZeroU32) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..runs.get() {
        let start = Instant::now();
        plan.run()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok((times[times.len() / 2] + times[(times.len() - 1) / 2]) / 2)
}

fn write(outputs: &NamedArrays, paths: &[PathBuf], job: &mut Job<'_>) -> Result<()> {
    let mut written = Vec::new();
    for ((name, array), path) in outputs.iter().zip(paths) {
        let (dtype, shape) = (array.dtype(), array.shape());
        npy::write(path, array)?;
        job.say(format_args!("wrote {name}: {dtype} {shape:?} to {}", path.display()))?;
        let file = path.to_string_lossy();
        written.push(json!({"name": name, "type": dtype.name(), "shape": shape, "file": file}));
    }
    job.record("outputs", written);
    Ok(())
}

/// A file for each output, which lies in the folder and is no other's, even where case is ignored.
fn file_names(outputs: &[&str]) -> Vec<String> {
    /// File systems allow 255 bytes.
    const LONGEST: usize = 240;
    let stem = |name: &str| {
        let name = &name[..name.floor_char_boundary(LONGEST)];
        let is_inner = |at| at > 0 && at + 1 < name.len();
        let kept = |(at, c): (usize, char)| match c {
            '.' if is_inner(at) => c,
            _ if c.is_alphanumeric() || c == '-' => c,
            _ => '_',
        };
        if name.is_empty() { "_".into() } else { String::from_iter(name.char_indices().map(kept)) }
    };
    let mut files = Vec::from_iter(outputs.iter().map(|name| stem(name)));
    // Names that needed no change get the first choice.
    let mut order = Vec::from_iter(0..outputs.len());
    order.sort_by_key(|&index| files[index] != outputs[index]);
    let mut taken = HashSet::new();
    for index in order {
        let (stem, mut number) = (files[index].clone(), 1);
        while !taken.insert(files[index].to_lowercase()) {
            number += 1;
            files[index] = format!("{stem}_{number}");
        }
        files[index].push_str(".npy");
    }
    files
}

#[cfg(test)]
mod tests {
    #[test]
    fn outputs_get_safe_and_different_files() {
        let names = ["a/b", "a_b", "../up", "layer.0:é", "end.", "A_B", ""];
        let files = ["a_b_3", "a_b", "_._up", "layer.0_é", "end_", "A_B_2", "_"];
        assert_eq!(super::file_names(&names), files.map(|stem| format!("{stem}.npy")));
    }
}
