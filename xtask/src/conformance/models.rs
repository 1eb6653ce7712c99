//! Hugging Face and GGUF models, against the libraries that they are published for.

use std::process::Command;

use anyhow::{Result, ensure};

use super::Case;
use crate::process;

pub(super) fn gguf_types(case: &Case<'_>) -> Result<String> {
    script(case, "gguf_types.py")
}

pub(super) fn transformers(case: &Case<'_>) -> Result<String> {
    script(case, "text_models.py")
}

pub(super) fn fine_tuning(case: &Case<'_>) -> Result<String> {
    script(case, "fine_tuning.py")
}

/// The README's first example, with an empty cache, and then with no network.
pub(super) fn by_name(case: &Case<'_>) -> Result<String> {
    /// The first twelve tokens that transformers generates.
    const ANSWER: &str = "The sky is blue because of a process called Rayleigh scattering";
    for flags in [&[][..], &["--offline"]] {
        let mut command = Command::new(case.program);
        command.args([
            "generate",
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "--prompt",
            "Why is the sky blue?",
        ]);
        let answer = process::stdout(
            command.args(["--max-tokens", "12"]).args(flags).env("HF_HUB_CACHE", case.scratch),
        )?;
        ensure!(answer.trim() == ANSWER, "it answers {answer:?}");
    }
    Ok("the answer is that of transformers".into())
}

fn script(case: &Case<'_>, name: &str) -> Result<String> {
    let mut script = case.python.script(name)?;
    Ok(process::stdout(script.arg(case.program).arg(case.scratch))?.trim().into())
}
