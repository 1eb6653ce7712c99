//! `tilegraph train` on real data, and against PyTorch.

use std::process::Command;

use anyhow::Result;

use super::Case;
use crate::process;

fn script(case: &Case<'_>) -> Result<Command> {
    let mut script = case.python.script("training.py")?;
    script.arg(case.program).arg(case.scratch);
    Ok(script)
}

pub(super) fn digits(case: &Case<'_>) -> Result<String> {
    Ok(process::stdout(&mut script(case)?)?.trim().into())
}

pub(super) fn distilbert(case: &Case<'_>) -> Result<String> {
    let models = process::stdout(case.python.script("export_transformers.py")?.arg(case.data))?;
    let is_distilbert = |line: &&str| {
        ["torchscript", "dynamo"].iter().any(|way| line.contains(&format!("distilbert-{way}")))
    };
    let mut script = script(case)?;
    script.arg("--distilbert").args(models.lines().filter(is_distilbert));
    Ok(process::stdout(&mut script)?.trim().into())
}

/// Small modules from each way of exporting follow PyTorch's losses, or are refused.
pub(super) fn pytorch_modules(case: &Case<'_>) -> Result<String> {
    let mut script = case.python.script("pytorch_training.py")?;
    let printed = process::stdout(script.arg(case.program).arg(case.data.join("modules")))?;
    Ok(printed.lines().last().unwrap_or_default().into())
}

pub(super) fn resnet18(case: &Case<'_>) -> Result<String> {
    let mut script = case.python.script("pytorch_resnet.py")?;
    let printed = process::stdout(script.arg(case.program).arg(case.data))?;
    Ok(printed.lines().last().unwrap_or_default().into())
}
