//! Runs Cargo and other programs.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// The top of the workspace.
pub(crate) fn root() -> PathBuf {
    // The value at run time stays right when a checkout is moved together with its build folder.
    let folder = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let mut root = PathBuf::from(folder);
    root.pop();
    root
}

/// A command for the Cargo that started this task, at the top of the workspace.
pub(crate) fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root()).args(args);
    command
}

/// Runs a command to its end, however that goes, capturing whatever has not been redirected.
pub(crate) fn output(command: &mut Command) -> Result<Output> {
    command.output().with_context(|| format!("cannot start `{}`", command.get_program().display()))
}

/// Runs a command that must succeed, and returns what it printed.
pub(crate) fn stdout(command: &mut Command) -> Result<String> {
    let output = output(command)?;
    ensure!(output.status.success(), failure(command, &output));
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs a command that must succeed, letting it print.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    stdout(command.stdout(Stdio::inherit()).stderr(Stdio::inherit())).map(drop)
}

/// One line on a command that failed, ending with its captured complaint.
pub(crate) fn failure(command: &Command, output: &Output) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    let mut message = format!("`{}` failed ({})", words.join(" "), output.status);
    for line in String::from_utf8_lossy(&output.stderr).lines().filter(|line| !line.is_empty()) {
        message.extend([" | ", line.trim()]);
    }
    message
}

/// Builds a program in the default release profile, and says where it is.
pub(crate) fn build_release(package: &str, program: &str) -> Result<PathBuf> {
    build(&["--release", "--package", package, "--bin", program], program)
}

/// Builds a `--bin` or an `--example` as the tests do, so that after them nothing is built again.
/// Its kernels are optimised, and its assertions are on.
pub(crate) fn build_checked(kind: &str, program: &str) -> Result<PathBuf> {
    build(&["--workspace", kind, program], program)
}

fn build(selection: &[&str], program: &str) -> Result<PathBuf> {
    let built = executables(cargo(&["build"]).args(selection))?.pop().map(|built| built.path);
    built.with_context(|| format!("Cargo did not say where it put `{program}`"))
}

/// A program that Cargo built.
#[derive(Deserialize)]
pub(crate) struct Executable {
    #[serde(rename = "executable")]
    pub path: PathBuf,
    /// That of its package.
    #[serde(rename = "manifest_path")]
    pub manifest: PathBuf,
    pub profile: Profile,
}

#[derive(Deserialize)]
pub(crate) struct Profile {
    pub test: bool,
}

/// Runs a Cargo command that builds programs, and lists them.
pub(crate) fn executables(build: &mut Command) -> Result<Vec<Executable>> {
    build.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    Ok(stdout(build)?.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

/// Runs a program of the benchmarks' package in place of this one. It makes its own complaints, so
/// only its exit status is passed on.
pub(crate) fn hand_over(program: &str, args: &[std::ffi::OsString]) -> Result<()> {
    let mut command = Command::new(build_release("tilegraph-benches", program)?);
    command.args(args).stdout(Stdio::inherit()).stderr(Stdio::inherit());
    std::process::exit(output(&mut command)?.status.code().unwrap_or(1))
}
