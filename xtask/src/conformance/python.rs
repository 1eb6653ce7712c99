//! The Python that downloads data and runs onnxruntime.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process;

/// Where what has been downloaded is kept for the next time.
pub(super) fn downloads() -> PathBuf {
    process::root().join("target/conformance")
}

fn scripts() -> PathBuf {
    process::root().join("xtask/python")
}

/// The user's interpreter, or else a virtual environment that is made when it is first needed.
pub(super) struct Python(OnceCell<PathBuf>);

impl Python {
    pub(super) fn new(given: Option<PathBuf>) -> Self {
        Self(given.map(OnceCell::from).unwrap_or_default())
    }

    /// A command for a script in `xtask/python`.
    pub(super) fn script(&self, name: &str) -> Result<Command> {
        let interpreter = match self.0.get() {
            Some(interpreter) => interpreter,
            None => {
                let made = install().context("cannot set up Python; name one with --python")?;
                self.0.get_or_init(|| made)
            }
        };
        let mut command = Command::new(interpreter);
        command.envs([("ORT_DISABLE_TELEMETRY", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1")]);
        command.arg(scripts().join(name));
        Ok(command)
    }
}

fn install() -> Result<PathBuf> {
    let (system, within) =
        if cfg!(windows) { ("python", "Scripts/python.exe") } else { ("python3", "bin/python") };
    let venv = downloads().join("venv");
    let interpreter = venv.join(within);
    if process::stdout(Command::new(&interpreter).args(["-m", "pip", "--version"])).is_err() {
        process::stdout(Command::new(system).args(["-m", "venv", "--clear"]).arg(&venv))?;
    }
    let mut pip = Command::new(&interpreter);
    pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--requirement"]);
    process::stdout(pip.arg(scripts().join("requirements.txt")))?;
    Ok(interpreter)
}
