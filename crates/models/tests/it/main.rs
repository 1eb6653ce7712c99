//! Tests of the public API, on small seeded models.

mod architectures;
mod encoding;
mod files;
mod generation;
#[cfg(feature = "hub")]
mod hub;
#[path = "../../examples/own_architecture.rs"]
#[expect(dead_code, reason = "it has a `main`")]
mod own_architecture;
mod seeded;
mod templates;
mod tuning;

use models::ir::{Array, RunnerOptions, SessionOptions, Target};
use models::{Generator, GeneratorOptions, Model, Sampling};
use seeded::{Seeded, uniform};
use tempfile::TempDir;

/// The lengths of the two sequences whose logits transformers recorded.
const LENGTHS: [usize; 2] = [21, 13];

fn saved(case: &Seeded) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    case.save(&folder);
    folder
}

fn loaded(name: &str) -> (Model, TempDir) {
    let folder = saved(&Seeded::named(name));
    (Model::load(&folder).unwrap(), folder)
}

fn on_tiles() -> SessionOptions {
    SessionOptions::new().target(Target::mk2().with_tiles_per_chip(6).unwrap())
}

/// Tokens that are not special, which the name decides.
fn tokens(name: &str, count: usize) -> Vec<u32> {
    uniform(name, count).map(|it| 8 + (it * 256.0) as u32).collect()
}

/// The logits of those two sequences, but not of their padding.
fn logits(model: &Model, options: SessionOptions) -> models::Result<Vec<f32>> {
    let (width, ids) = (LENGTHS[0], tokens("ids", 2 * LENGTHS[0]));
    let real = width + LENGTHS[1];
    let input = |value: &dyn Fn(usize) -> i64| {
        Array::from_vec(&[2, width], Vec::from_iter((0..2 * width).map(value))).unwrap()
    };
    let ids = input(&|at| if at < real { ids[at].into() } else { 1 });
    let (mask, types) = (input(&|at| (at < real).into()), input(&|at| (at % width > 6).into()));
    let inputs = [("input_ids", &ids), ("attention_mask", &mask), ("token_type_ids", &types)];
    let count = if model.config().text("model_type")? == Some("bert") { 3 } else { 2 };
    let outputs =
        model.runner(&RunnerOptions::new().session_options(options))?.run(&inputs[..count])?;
    let logits = outputs.get("logits")?;
    let kept = if let [_, _, each] = *logits.shape() { real * each } else { logits.len() };
    Ok(logits.as_slice()?[..kept].into())
}

fn greedy(model: &Model, options: &GeneratorOptions) -> Vec<u32> {
    let mut generator = Generator::new(model, options).unwrap();
    let sampling = Sampling::new().max_tokens(12).ignore_end(true);
    generator.generate(&tokens("ids", LENGTHS[0]), &sampling, |_| {}).unwrap().tokens
}

/// The greatest difference, which is NaN if any is.
fn distance(x: &[f32], y: &[f32]) -> f32 {
    assert_eq!(x.len(), y.len());
    x.iter().zip(y).map(|(x, y)| (x - y).abs()).max_by(f32::total_cmp).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: models::Result<T>, words: &[&str]) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(words.iter().all(|it| message.contains(it)), "{words:?} are not all in: {message}");
}
