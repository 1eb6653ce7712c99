//! `cargo xtask fuzz`: feeds damaged input to the parsers, with the programs in `tests/fuzz/`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::process;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The kinds of input [default: onnx, mtx, checkpoint, target, flags and gguf; all with --corruptions]
    targets: Vec<Target>,
    /// The processor time of the search for each. It needs a C++ compiler, for libFuzzer.
    #[arg(long, value_name = "N", default_value_t = 600)]
    seconds: u64,
    /// In place of searching, try every truncation of each seed and this many seeded corruptions.
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "10000")]
    corruptions: Option<usize>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Target {
    Onnx,
    Mtx,
    Checkpoint,
    #[value(name = "target")]
    Machine,
    Flags,
    Gguf,
    Npy,
    Npz,
    Profile,
    Pb,
    Safetensors,
    Texts,
    Config,
    Tokenizer,
    Template,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (program, usual) = match args.corruptions {
        Some(_) => (process::build_checked("--bin", "corrupt")?, Target::value_variants()),
        None => (build_guided()?, &Target::value_variants()[..6]),
    };
    let build_folder = program.ancestors().nth(2).context("the program is in no build folder")?;
    let mut failed = Vec::new();
    for target in if args.targets.is_empty() { usual } else { &args.targets } {
        let name = target.to_possible_value().context("a hidden target")?.get_name().to_owned();
        let folder = build_folder.join("fuzz").join(&name);
        let findings = folder.join("findings");
        let passed = match args.corruptions {
            Some(count) => {
                capped(&program).args([&name, &count.to_string()]).arg(findings).status()?.success()
            }
            None => search(&program, &name, &folder, args.seconds)?,
        };
        failed.extend((!passed).then_some(name));
    }
    ensure!(
        failed.is_empty(),
        "bugs were met by {}; try a finding with `cargo run --bin corrupt -p tilegraph-fuzz TARGET \
         FILE`, and delete it once it is mended",
        failed.join(", ")
    );
    Ok(())
}

fn build_guided() -> Result<PathBuf> {
    let mut build = process::cargo(&["build", "--workspace", "--bin", "guided"]);
    build.args(["--features", "tilegraph-fuzz/guided", "--config", "tests/fuzz/instrumented.toml"]);
    build.env("RUSTC_WRAPPER", process::root().join("tests/fuzz/rustc.sh"));
    Ok(process::executables(&mut build)?.pop().context("Cargo built no fuzzer")?.path)
}

/// A command for `program` with 2 GB of address space, where the system enforces that.
fn capped(program: &Path) -> Command {
    if !cfg!(target_os = "linux") {
        return Command::new(program);
    }
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -v 1953125 && ulimit -c 0 && exec "$0" "$@""#]).arg(program);
    command
}

/// Searches for that long, starting again after each abort. Returns whether there is no finding.
fn search(program: &Path, name: &str, folder: &Path, seconds: u64) -> Result<bool> {
    let [corpus, findings, figures, stop, log] =
        ["corpus", "findings", "figures", "stop", "log"].map(|file| folder.join(file));
    fs::create_dir_all(&corpus).and_then(|()| fs::create_dir_all(&findings))?;
    let (log_file, mut totals) = (File::create(&log)?, [0u64; 2]);
    while totals[1] < seconds {
        fs::write(&figures, "0 1").and_then(|()| fs::write(&stop, ""))?;
        let mut command = capped(program);
        command.env("TILEGRAPH_FUZZ_KIND", name).env("TILEGRAPH_FUZZ_FOLDER", folder);
        command.env("TILEGRAPH_FUZZ_SECONDS", (seconds - totals[1]).to_string());
        // The program keeps its own watch on time, and the cap on memory.
        command.args(["-timeout=0", "-rss_limit_mb=0", "-report_slow_units=1000000"]);
        command.args([
            "-max_len=8192",
            "-len_control=0",
            &format!("-stop_file={}", stop.display()),
        ]);
        command.arg(format!("-artifact_prefix={}/", findings.display())).arg(&corpus);
        let status = command.stdout(Stdio::null()).stderr(log_file.try_clone()?).status()?;
        if status.code() == Some(2) {
            bail!("the fuzzer could not start; see {}", log.display());
        }
        for (total, figure) in totals.iter_mut().zip(fs::read_to_string(&figures)?.split(' ')) {
            *total += figure.parse().unwrap_or(0);
        }
    }
    let ([inputs, seconds], found) = (totals, findings.read_dir()?.count());
    println!(
        "{name}: {inputs} inputs in {seconds} s of processor time; {found} findings in {}",
        findings.display()
    );
    Ok(found == 0)
}
