//! What recomputation and sharding do for a training step's memory.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use benches::{Transformer, data};
use ir::{Array, DType, Loss, Optimizer, SessionOptions, Target, Trainer, Training, fewest_chips};

use crate::{mk2, row};

fn training() -> Training {
    Training::new(Loss::cross_entropy(), Optimizer::adamw(1e-4))
}

/// Takes two steps on the host each way. Activations and their gradients are what the arena holds.
pub(crate) fn recompute(model: &Transformer, out: &mut dyn Write) -> Result<()> {
    let (graph, shape) = (model.graph()?, [model.batch, model.length]);
    let words = |seed| {
        let words = data::integers(seed, model.batch * model.length, model.vocabulary as _);
        Array::from_vec(&shape, words.iter().copied().map(i64::from).collect())
    };
    let (tokens, labels, mask) = (words(1)?, words(2)?, Array::zeros(DType::F32, &shape)?);
    row(out, "", ["temporary bytes", "nodes"])?;
    let mut measure = |name, recompute| -> Result<_> {
        let options = SessionOptions::new().recompute(recompute);
        let mut trainer = Trainer::new(&graph, &training(), &options)?;
        for _ in 0..2 {
            trainer.step(&[("tokens", &tokens), ("mask", &mask), ("labels", &labels)])?;
        }
        let bytes = trainer.session().executable().arena_bytes();
        row(out, name, [bytes, trainer.session().graph().node_count()])?;
        Ok((bytes as f64, trainer.trained_weights()?))
    };
    let (kept, recomputed) = (measure("kept", false)?, measure("recomputed", true)?);
    let same = |(name, weight): (_, &Array)| weight.as_bytes() == recomputed.1[name].as_bytes();
    ensure!(kept.1.iter().all(same), "recomputing changed the weights");
    writeln!(out, "\nthe weights have the same bits")?;
    Ok(writeln!(out, "recomputing cuts the peak {:.2}x", kept.0 / recomputed.0)?)
}

/// Compiles for one Mk2 after another, until training in half fits.
pub(crate) fn shard(model: &Transformer, tiles: Option<usize>, out: &mut dyn Write) -> Result<()> {
    let (graph, options) = (model.graph()?, mk2(tiles)?);
    let chip = tiles.map_or(Ok(Target::mk2()), |tiles| Target::mk2().with_tiles_per_chip(tiles))?;
    let mut rows = Vec::new();
    let fitting = fewest_chips(&chip, |target| {
        let (training, options) =
            (training().precision(DType::F16), options.clone().target(target));
        let executable = Trainer::new(&graph, &training, &options)?.session().executable().clone();
        let profile = executable.profile();
        let (fullest, total) = (profile.max_tile_memory().total(), profile.total_memory().total());
        rows.push([fullest, total, profile.link_bytes(), profile.cycles().total()]);
        Ok(executable)
    })?;
    row(out, "chips", ["fullest tile", "all tiles", "over links", "cycles"])?;
    (1..).zip(rows).try_for_each(|(chips, cells)| row(out, &format!("{chips}"), cells))?;
    let chips = fitting.context("no number of chips fits")?.target().chips();
    Ok(writeln!(out, "\nthe fewest chips are {chips}")?)
}
