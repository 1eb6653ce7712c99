//! What onnxruntime's optimiser and quantisers make of real models, and our own quantising.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Case;
use super::onnx::relative_error_within;
use crate::process;

const MINILM_TOOLS: &str = "published optimised saved optimised-dynamic 4-bit 4-bit-rounded";
const TEXT_TOOLS: &str = "optimised saved dynamic dynamic-unsigned dynamic-saved optimised-dynamic static \
                          static-by-channel static-operators 4-bit 4-bit-rounded";
const IMAGE_TOOLS: &str = "dynamic-unsigned static static-by-channel static-operators";

pub(super) fn minilm(case: &Case<'_>) -> Result<String> {
    convert_and_check(case, std::env::var_os("MINILM_ONNX").as_deref().map(Path::new), MINILM_TOOLS)
}

pub(super) fn pytorch_models(case: &Case<'_>) -> Result<String> {
    let mut reports = Vec::new();
    for (exporter, name, tools) in [
        ("export_transformers.py", "distilbert-torchscript", TEXT_TOOLS),
        ("export_perception.py", "resnet50-torchscript", IMAGE_TOOLS),
    ] {
        let models = process::stdout(case.python.script(exporter)?.arg(case.data))?;
        let model = models.lines().find(|line| line.contains(name) && line.ends_with(".onnx"));
        let model = Path::new(model.with_context(|| format!("{name} was not exported"))?);
        reports.push(format!("{name}: {}", convert_and_check(case, Some(model), tools)?));
    }
    Ok(reports.join("; "))
}

/// `--weights int8` keeps the embeddings of real sentences, whatever shares their batch.
pub(super) fn embeddings(case: &Case<'_>) -> Result<String> {
    let mut script = case.python.script("int8_embeddings.py")?;
    Ok(process::stdout(script.arg(case.program).arg(case.scratch))?.trim().into())
}

/// The script says what error each case allows.
fn convert_and_check(case: &Case<'_>, model: Option<&Path>, tools: &str) -> Result<String> {
    let mut script = case.python.script("ort_tools.py")?;
    script.arg(case.scratch).args(tools.split(' '));
    script.args(model.into_iter().flat_map(|model| [Path::new("--model"), model]));
    let printed = process::stdout(&mut script)?;
    let cases = printed.lines().filter_map(|line| line.strip_prefix("case ")?.split_once(' '));
    let mut errors = Vec::new();
    for (tool, (limit, folder)) in tools.split(' ').zip(cases) {
        let error = relative_error_within(case, Path::new(folder), limit)?;
        errors.push(format!("{tool} {error:.1e}"));
    }
    ensure!(errors.len() == tools.split(' ').count(), "some tool made no case");
    Ok(errors.join(", "))
}
