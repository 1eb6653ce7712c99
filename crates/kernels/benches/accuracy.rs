//! Measures the error of each `f32` function over all of `f32`, at every SIMD level of this CPU.
//!
//! `accuracy [--step N] [FUNCTION…]` takes every Nth bit pattern, and the edge cases. It prints the
//! table of `docs/accuracy.md`, and fails if an error is over its bound.

#[path = "../tests/it/map/reference.rs"]
mod reference;

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use reference::{FUNCTIONS, Function, Worst, edge_cases};

/// A plain `cargo bench` takes about a million inputs for each function.
const DEFAULT_STEP: u64 = 4099;
const BATCH: u64 = 1 << 13;

fn main() -> ExitCode {
    let (step, functions) = match parse(std::env::args().skip(1).filter(|arg| arg != "--bench")) {
        Ok(arguments) => arguments,
        Err(message) => {
            eprintln!("{message}\nusage: accuracy [--step N] [FUNCTION…]");
            return ExitCode::from(2);
        }
    };
    println!("| function | relative bound | worst | at | absolute bound | worst |");
    println!("|---|---|---|---|---|---|");
    let mut status = ExitCode::SUCCESS;
    for function @ Function { op, bounds, .. } in functions {
        let worst @ Worst { errors, at } = sweep(function, step);
        println!(
            "| `{op}` | {:.1e} | {:.2e} | {at:e} | {:.1e} | {:.2e} |",
            bounds.relative, errors.relative, bounds.absolute, errors.absolute
        );
        if !worst.is_within(*bounds) {
            eprintln!("{op} is over its bound");
            status = ExitCode::FAILURE;
        }
    }
    status
}

fn parse(mut args: impl Iterator<Item = String>) -> Result<(u64, Vec<&'static Function>), String> {
    let (mut step, mut functions) = (DEFAULT_STEP, Vec::new());
    while let Some(arg) = args.next() {
        if arg == "--step" {
            let value = args.next().and_then(|text| text.parse::<u32>().ok());
            step = value.filter(|&step| step > 0).ok_or("--step needs a positive integer")?.into();
        } else {
            let function = FUNCTIONS.iter().find(|function| function.op.name() == arg);
            functions.push(function.ok_or(format!("no function is called `{arg}`"))?);
        }
    }
    Ok((step, if functions.is_empty() { FUNCTIONS.iter().collect() } else { functions }))
}

fn sweep(function: &Function, step: u64) -> Worst {
    let (count, next) = ((1u64 << 32).div_ceil(step), AtomicU64::new(0));
    let work = || {
        let mut worst = Worst::default();
        loop {
            let start = next.fetch_add(BATCH, Ordering::Relaxed);
            if start >= count {
                return worst;
            }
            let batch =
                (start..count.min(start + BATCH)).map(|i| f32::from_bits((i * step) as u32));
            worst.merge(function.measure(&batch.collect::<Vec<_>>()));
        }
    };
    let mut worst = function.measure(&edge_cases());
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        for worker in workers {
            worst.merge(worker.join().expect("a worker does not panic"));
        }
    });
    worst
}
