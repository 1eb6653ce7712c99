//! Times workloads and prints a line of JSON for each. `cargo xtask bench` is its front end.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::str::FromStr;

use benches::{Measurement, Result, WORKLOADS, Workload};

const USAGE: &str = "usage: workloads [WORKLOAD...] [--threads N] [--seconds S] [--list]";

struct Options {
    workloads: Vec<Workload>,
    threads: NonZeroUsize,
    seconds: f64,
    list: bool,
}

fn main() -> ExitCode {
    match parse(std::env::args().skip(1)).map(|options| run(&options)) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {error}\n{USAGE}");
            ExitCode::from(2)
        }
    }
}

fn parse(mut args: impl Iterator<Item = String>) -> Result<Options> {
    let threads = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let mut options = Options { workloads: Vec::new(), threads, seconds: 0.4, list: false };
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--list" => options.list = true,
            "--threads" => options.threads = number(&arg, args.next())?,
            "--seconds" => options.seconds = number(&arg, args.next())?,
            name => match WORKLOADS.iter().find(|workload| workload.name() == name) {
                Some(&workload) => options.workloads.push(workload),
                None => return Err(format!("`{name}` is neither a flag nor a workload").into()),
            },
        }
    }
    if options.workloads.is_empty() {
        options.workloads = WORKLOADS.to_vec();
    }
    Ok(options)
}

fn number<T: FromStr>(flag: &str, value: Option<String>) -> Result<T> {
    let number = value.and_then(|value| value.parse().ok());
    number.ok_or_else(|| format!("{flag} needs a positive number").into())
}

fn run(options: &Options) -> Result<()> {
    for workload in &options.workloads {
        let name = workload.name();
        if options.list {
            writeln!(io::stdout(), "{name}")?;
            continue;
        }
        let Measurement { median_s, sample, rate } = workload
            .measure(options.threads.get(), options.seconds)
            .map_err(|error| format!("{name}: {error}"))?;
        let line = serde_json::json!({
            "workload": name,
            "threads": options.threads,
            "median_s": median_s,
            "peak_rss_mib": peak_rss_mib(),
            "rate": rate,
            "sample": sample,
        });
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

/// The most memory that this process has held so far, where there is a `/proc` to say.
fn peak_rss_mib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: u64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib / 1024)
}
