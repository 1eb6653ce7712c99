//! ONNX's own operator tests, and whole models against onnxruntime.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use formats::npy;
use serde::Deserialize;

use super::Case;
use super::attention::relative_error;
use super::python::downloads;
use crate::process;

/// For each output of a whole model, ‖actual − expected‖ / ‖expected‖.
const MODEL_ERROR: f64 = 1e-4;
const EXPORT_ERROR: f64 = 1e-5;
const GENERATION_COMPILATIONS: usize = 4;
/// Windows limits the length of a command line.
const CASES_AT_ONCE: usize = 200;

/// What `tilegraph check --json` says of one folder.
#[derive(Deserialize)]
struct Verdict {
    name: String,
    outcome: String,
    why: Option<String>,
    relative_error: Option<f64>,
    packed: Option<bool>,
}

/// What it says of all the folders of one call.
#[derive(Deserialize)]
struct Report {
    cases: Vec<Verdict>,
    compilations: usize,
}

fn report(case: &Case<'_>, folders: &[PathBuf], flags: &[&str]) -> Result<Report> {
    let mut command = Command::new(case.program);
    let output = process::output(command.args(["check", "--json"]).args(flags).args(folders))?;
    serde_json::from_slice(&output.stdout).with_context(|| {
        let complaint = String::from_utf8_lossy(&output.stderr);
        format!("`tilegraph check` ended with {}: {}", output.status, complaint.trim())
    })
}

fn check(case: &Case<'_>, folders: &[PathBuf], flags: &[&str]) -> Result<Vec<Verdict>> {
    ensure!(!folders.is_empty(), "there is no case");
    let mut verdicts = Vec::new();
    for folders in folders.chunks(CASES_AT_ONCE) {
        verdicts.extend(report(case, folders, flags)?.cases);
    }
    ensure!(verdicts.len() == folders.len(), "`tilegraph check` left out some cases");
    Ok(verdicts)
}

/// Fails with every verdict whose outcome is not among those allowed.
fn allow_only(outcomes: &[&str], verdicts: &[Verdict]) -> Result<()> {
    let failed = verdicts.iter().filter(|verdict| !outcomes.contains(&&*verdict.outcome));
    let lines: Vec<_> =
        failed.map(|v| format!("\n  {}: {}", v.name, v.why.as_deref().unwrap_or(""))).collect();
    ensure!(lines.is_empty(), "{} of {} cases{}", lines.len(), verdicts.len(), lines.concat());
    Ok(())
}

pub(super) fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|e| Ok(e?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir());
    paths.sort();
    Ok(paths)
}

fn node_tests(case: &Case<'_>) -> Result<PathBuf> {
    let folder = downloads().join("onnx-node-tests");
    if !folder.exists() {
        process::stdout(case.python.script("onnx_data.py")?.arg("node-tests").arg(&folder))?;
    }
    Ok(folder)
}

/// The data is a list of the official tests that must pass.
pub(super) fn listed_node_tests(case: &Case<'_>) -> Result<String> {
    let (all, list) = (node_tests(case)?, fs::read_to_string(case.data)?);
    let folders: Vec<_> = list.split_whitespace().map(|name| all.join(name)).collect();
    allow_only(&["passed"], &check(case, &folders, &[])?)?;
    Ok(format!("all {} pass", folders.len()))
}

/// Each official test passes or is refused. The specification has been corrected since some were
/// recorded, so an answer may differ from the stored one if it is also today's onnxruntime's.
pub(super) fn all_node_tests(case: &Case<'_>) -> Result<String> {
    let all = node_tests(case)?;
    let mut folders = subfolders(&all)?;
    // These store one draw of NumPy's random numbers, which no runtime repeats.
    let is_random = |name: &std::ffi::OsStr| name.to_string_lossy().starts_with("test_bernoulli");
    folders.retain(|folder| !folder.file_name().is_some_and(is_random));
    let verdicts = check(case, &folders, &[])?;
    allow_only(&["passed", "refused", "wrong"], &verdicts)?;
    let with = |outcome| verdicts.iter().filter(move |verdict| verdict.outcome == outcome);
    let [passed, refused, differing] = ["passed", "refused", "wrong"].map(|it| with(it).count());
    ensure!(passed > 0, "no case passed");
    if differing > 0 {
        let mut script = case.python.script("onnx_data.py")?;
        script.arg("renew").arg(case.scratch).args(with("wrong").map(|it| all.join(&it.name)));
        process::stdout(&mut script)?;
        allow_only(&["passed"], &check(case, &subfolders(case.scratch)?, &[])?)
            .context("neither the stored outputs nor onnxruntime's")?;
    }
    Ok(format!("{passed} pass, {refused} are refused, {differing} agree with onnxruntime instead"))
}

pub(super) fn edge_cases(case: &Case<'_>) -> Result<String> {
    let folders = subfolders(case.data)?;
    for target in ["host", "mk2"] {
        allow_only(&["passed"], &check(case, &folders, &["--target", target])?).context(target)?;
    }
    Ok(format!("all {} pass, on the host and on Mk2", folders.len()))
}

/// A decoder is fed its own growing cache.
pub(super) fn generation(case: &Case<'_>) -> Result<String> {
    let mut script = case.python.script("onnx_data.py")?;
    script.arg("generation").arg(case.scratch).arg("--model").arg(case.data.join("model.onnx"));
    process::stdout(&mut script)?;
    let Report { cases, compilations } = report(case, &[case.scratch.into()], &[])?;
    allow_only(&["passed"], &cases)?;
    ensure!(compilations <= GENERATION_COMPILATIONS, "it compiled {compilations} times");
    Ok(format!("a prompt and 100 tokens take {compilations} compilations"))
}

/// Graphs that a builder made give the same outputs in onnxruntime.
pub(super) fn export(case: &Case<'_>) -> Result<String> {
    let example = process::build_checked("--example", "export_onnx")?;
    process::stdout(Command::new(example).arg(case.scratch))?;
    process::stdout(case.python.script("onnx_data.py")?.arg("run").arg(case.scratch))?;
    let (mut outputs, mut worst) = (0, 0f64);
    for folder in subfolders(case.scratch)? {
        for entry in folder.join("out").read_dir()? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let (ours, theirs) =
                (npy::read(&path)?, npy::read(folder.join("onnxruntime").join(name))?);
            let alike = (ours.dtype(), ours.shape()) == (theirs.dtype(), theirs.shape());
            let error = relative_error(&ours.to_f64(), &theirs.to_f64());
            ensure!(alike && error <= EXPORT_ERROR, "{}: {ours:?}, not {theirs:?}", path.display());
            (outputs, worst) = (outputs + 1, worst.max(error));
        }
    }
    ensure!(outputs > 0, "nothing was exported");
    Ok(format!("relative error {worst:.1e} in the worst of {outputs} outputs"))
}

pub(super) fn minilm(case: &Case<'_>) -> Result<String> {
    let mut script = case.python.script("onnx_data.py")?;
    script.arg("cases").arg(case.scratch);
    if let Some(model) = std::env::var_os("MINILM_ONNX") {
        script.arg("--model").arg(model);
    }
    process::stdout(&mut script)?;
    let errors = against_onnxruntime(case, case.scratch, &["padded", "packed"])?;
    Ok(format!("relative error {errors}, {:.1e} on Mk2", run_on_mk2(case)?))
}

/// A voice whose output's length follows from durations that it predicts.
pub(super) fn speech(case: &Case<'_>) -> Result<String> {
    process::stdout(case.python.script("onnx_data.py")?.arg("speech").arg(case.scratch))?;
    let error = relative_error_within(case, case.scratch, &MODEL_ERROR.to_string())?;
    Ok(format!("relative error {error:.1e}"))
}

pub(super) fn relative_error_within(case: &Case<'_>, folder: &Path, limit: &str) -> Result<f64> {
    let verdicts = check(case, &[folder.into()], &["--relative-error", limit])?;
    allow_only(&["passed"], &verdicts)?;
    verdicts[0].relative_error.context("no error given")
}

pub(super) fn pytorch_models(case: &Case<'_>) -> Result<String> {
    let models = process::stdout(case.python.script("export_transformers.py")?.arg(case.data))?;
    let mut errors = Vec::new();
    for model in models.lines().filter(|line| line.ends_with(".onnx")).map(Path::new) {
        let name = model.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let folder = case.scratch.join(&*name);
        let mut script = case.python.script("onnx_data.py")?;
        process::stdout(script.arg("cases").arg(&folder).arg("--model").arg(model))?;
        let is_encoder = name.contains("bert");
        let ways: &[&str] = if is_encoder { &["padded", "packed"] } else { &["padded"] };
        let found = against_onnxruntime(case, &folder, ways).with_context(|| name.to_string())?;
        errors.push(format!("{name} {found}"));
    }
    ensure!(!errors.is_empty(), "no model was exported");
    Ok(format!("relative errors: {}", errors.join("; ")))
}

pub(super) fn perception_models(case: &Case<'_>) -> Result<String> {
    let models = process::stdout(case.python.script("export_perception.py")?.arg(case.data))?;
    let models = models.lines().filter(|line| line.ends_with(".onnx"));
    let folders =
        Vec::from_iter(models.filter_map(|model| Some(Path::new(model).parent()?.into())));
    let verdicts = check(case, &folders, &["--relative-error", &MODEL_ERROR.to_string()])?;
    allow_only(&["passed"], &verdicts)?;
    let error = |it: &Verdict| Some(format!("{} {:.1e}", it.name, it.relative_error?));
    Ok(format!("relative errors: {}", Vec::from_iter(verdicts.iter().filter_map(error)).join("; ")))
}

/// Each way is a case of several batch sizes and lengths, which run on one loaded model.
fn against_onnxruntime(case: &Case<'_>, folder: &Path, ways: &[&str]) -> Result<String> {
    let limit = MODEL_ERROR.to_string();
    let mut errors = Vec::new();
    for &way in ways {
        let mut flags = vec!["--relative-error", &limit];
        flags.extend((way == "packed").then_some("--pack-sequences"));
        let verdicts = check(case, &[folder.join(way)], &flags)?;
        allow_only(&["passed"], &verdicts)?;
        ensure!(verdicts[0].packed == Some(way == "packed"), "it did not run {way}");
        errors.push(format!("{:.1e} {way}", verdicts[0].relative_error.context("no error given")?));
    }
    Ok(errors.join(", "))
}

fn run_on_mk2(case: &Case<'_>) -> Result<f64> {
    let folder = case.scratch.join("first");
    let mut command = Command::new(case.program.canonicalize()?);
    command.current_dir(&folder).args(["run", "model.onnx", "--target=mk2", "--output-dir=."]);
    let inputs = ["input_ids", "attention_mask", "token_type_ids"];
    process::stdout(command.args(inputs.map(|name| format!("--input={name}={name}.npy"))))?;
    let actual = npy::read(folder.join("last_hidden_state.npy"))?;
    let expected = npy::read(folder.join("expected.npy"))?;
    ensure!(actual.shape() == expected.shape(), "on Mk2 the shape is {:?}", actual.shape());
    let error = relative_error(&actual.to_f64(), &expected.to_f64());
    ensure!(error <= MODEL_ERROR, "on Mk2 the relative error is {error:.1e}");
    Ok(error)
}
