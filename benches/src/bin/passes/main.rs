//! What the compiler's passes save, and what they cost, on a transformer's training step.
//! `cargo xtask passes` is its front end.

mod memory;
mod timer;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use benches::Transformer;
use clap::Parser;
use ir::{Graph, Loss, Optimizer, SessionOptions, Target, Trainer, Training};

/// Measures the compiler's passes on a transformer that trains with AdamW.
#[derive(Parser)]
#[command(bin_name = "cargo xtask passes")]
enum Command {
    /// Profile it on Mk2 with and without outlining and zero copy
    Savings {
        #[command(flatten)]
        model: Transformer,
        /// The tiles of the chip, in place of all 1472
        #[arg(long)]
        tiles: Option<usize>,
        /// Print the graph that the default options give
        #[arg(long)]
        listing: bool,
    },
    /// Train it on the host with and without recomputation
    Recompute {
        #[command(flatten)]
        model: Transformer,
    },
    /// Find the fewest Mk2 chips on which it trains in half
    Shard {
        #[command(flatten)]
        model: Transformer,
        /// The tiles of each chip, in place of all 1472
        #[arg(long)]
        tiles: Option<usize>,
    },
    /// Time each pass, for 16 tiles of Mk2, on ever deeper models with tiny tensors
    Time {
        /// About how many nodes each graph has once it is differentiated
        #[arg(default_values_t = [10_000, 30_000, 100_000])]
        nodes: Vec<u64>,
        /// Leave out outlining, so that the later passes see every node
        #[arg(long)]
        no_outlining: bool,
        /// Compile each graph this often, and print the quickest time
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
        rounds: u32,
    },
}

fn main() -> ExitCode {
    let out = &mut io::stdout().lock();
    let outcome = match Command::parse() {
        Command::Savings { model, tiles, listing } => savings(&model, tiles, listing, out),
        Command::Recompute { model } => memory::recompute(&model, out),
        Command::Shard { model, tiles } => memory::shard(&model, tiles, out),
        Command::Time { nodes, no_outlining, rounds } => time(&nodes, no_outlining, rounds, out),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn compile(graph: &Graph, options: &SessionOptions) -> ir::Result<Trainer> {
    Trainer::new(graph, &Training::new(Loss::cross_entropy(), Optimizer::adamw(1e-4)), options)
}

fn mk2(tiles: Option<usize>) -> Result<SessionOptions> {
    let target = tiles.map_or(Ok(Target::mk2()), |n| Target::mk2().with_tiles_per_chip(n))?;
    let compile = tilegraph::CompileOptions::new().allow_out_of_memory(true);
    Ok(SessionOptions::new().target(target).compile_options(compile))
}

fn savings(
    model: &Transformer,
    tiles: Option<usize>,
    listing: bool,
    out: &mut dyn Write,
) -> Result<()> {
    let (graph, defaults) = (model.graph()?, mk2(tiles)?);
    let columns = ["calls", "copied by calls", "code", "vertex state", "fullest tile", "cycles"];
    row(out, "", columns)?;
    let mut measure = |name: &str, options: SessionOptions, listing: bool| -> Result<[f64; 2]> {
        let trainer = compile(&graph, &options)?;
        let (profile, report) = (trainer.session().profile(), trainer.session().alias_report());
        let (memory, fullest) = (profile.total_memory(), profile.max_tile_memory().total());
        let (calls, copied, cycles) = (report.calls(), report.call_copy_bytes(), profile.cycles());
        row(out, name, [calls, copied, memory.code, memory.vertex_state, fullest, cycles.total()])?;
        if listing {
            writeln!(out, "\n{}", trainer.session().graph())?;
        }
        Ok([memory.code as f64, copied as f64])
    };
    let [all_code, _] =
        measure("no outlining", defaults.clone().outline_threshold(f64::INFINITY), false)?;
    let [_, all_copied] = measure("no zero copy", defaults.clone().alias_zero_copy(false), false)?;
    let [code, copied] = measure("defaults", defaults, listing)?;
    writeln!(out, "\noutlining cuts code memory {:.2}x", all_code / code)?;
    Ok(writeln!(out, "zero copy cuts the bytes that calls copy {:.2}x", all_copied / copied)?)
}

fn time(sizes: &[u64], no_outlining: bool, rounds: u32, out: &mut dyn Write) -> Result<()> {
    let mut options = mk2(Some(16))?;
    if no_outlining {
        options = options.outline_threshold(f64::INFINITY);
    }
    let measure = |layers: u64| -> Result<(Duration, timer::Times)> {
        let start = Instant::now();
        let graph = Transformer::tiny(layers as usize).graph()?;
        let built = start.elapsed();
        let (trainer, mut times) = timer::time(|| compile(&graph, &options));
        let total = start.elapsed();
        trainer?;
        times.stages.insert(0, ("build".into(), built));
        let rest = total.saturating_sub(times.stages.iter().map(|stage| stage.1).sum());
        times.stages.extend([("the rest".into(), rest), ("total".into(), total)]);
        Ok((total, times))
    };
    let nodes_per_layer = measure(3)?.1.nodes - measure(2)?.1.nodes;
    let mut columns = Vec::new();
    for nodes in sizes {
        let runs = (0..rounds).map(|_| measure(nodes.div_ceil(nodes_per_layer)));
        columns.extend(runs.collect::<Result<Vec<_>>>()?.into_iter().min_by_key(|run| run.0));
    }

    row(out, "nodes", columns.iter().map(|column| column.1.nodes))?;
    for (name, _) in columns.first().map_or(&[][..], |column| &column.1.stages) {
        let times = columns.iter().map(|column| column.1.stages.iter().find(|it| it.0 == *name));
        let seconds = times.map(|stage| stage.map_or(0.0, |stage| stage.1.as_secs_f64()));
        row(out, &format!("{name}, ms"), seconds.map(|seconds| format!("{:.1}", 1e3 * seconds)))?;
    }
    let each = columns.iter().map(|(total, times)| total.as_secs_f64() / times.nodes as f64);
    row(out, "for each node, µs", each.map(|seconds| format!("{:.1}", 1e6 * seconds)))
}

fn row(out: &mut dyn Write, name: &str, cells: impl IntoIterator<Item: ToString>) -> Result<()> {
    write!(out, "{name:<28}")?;
    cells.into_iter().try_for_each(|cell| write!(out, "{:>17}", cell.to_string()))?;
    Ok(writeln!(out)?)
}
