//! Random graphs give the same outputs as in onnxruntime.

use anyhow::{Result, ensure};

use super::Case;
use crate::process;

pub(super) fn check(case: &Case<'_>) -> Result<String> {
    let mut script = case.python.script("differential")?;
    script.arg("--program").arg(case.program).args(["--cases", "300", "--seed", "1"]);
    let output = process::output(&mut script)?;
    // It prints each failure, and last a summary.
    let printed = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "{}\n{}", process::failure(&script, &output), printed.trim());
    Ok(printed.lines().last().unwrap_or_default().into())
}
