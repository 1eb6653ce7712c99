//! What training says of mistakes.

use ir::{
    Builder, DType, Expr, Graph, Loss, Op, Optimizer, ReduceOp, Result, SessionOptions, Trainer,
    Training, Value,
};

use super::reference::{BATCHES, Model, integers, step};
use crate::support::floats;

#[derive(Debug)]
struct Opaque;

impl Op for Opaque {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(x[0].square())
    }
}

/// The graph of `build(x, w)`.
fn graph(build: impl FnOnce(&mut Builder, Value, Value) -> Result<Value>) -> Result<Graph> {
    let mut b = Builder::new();
    let (x, w) = (b.input("x", DType::F32, [2])?, b.weight("w", floats(&[2], &[1.0, 2.0]))?);
    let y = b.scope("layer", |b| build(b, x, w))?;
    b.output("y", y)?;
    b.finish()
}

fn messages(results: impl IntoIterator<Item = Result<()>>) -> String {
    Vec::from_iter(results.into_iter().map(|result| result.unwrap_err().to_string())).join("\n")
}

#[test]
fn graphs_and_options_that_cannot_train() -> Result<()> {
    let with = |optimizer| Training::new(Loss::l1_norm(), optimizer);
    let (sgd, product) = (Optimizer::sgd(0.1), graph(Builder::mul)?);
    let new = |graph: &Graph, training| Trainer::new(graph, &training, &<_>::default()).map(drop);
    insta::assert_snapshot!(messages([
        new(&graph(|b, x, _| b.relu(x))?, with(sgd)),
        new(&product, with(sgd).freeze("w")),
        new(&graph(|b, _, w| b.apply_one(Opaque, &[w]))?, with(sgd)),
        new(&graph(|b, _, w| b.cast(w, DType::I32))?, with(sgd)),
        new(&Builder::new().finish()?, with(sgd)),
        new(&product, with(sgd).freeze("v*")),
        new(&product, with(sgd).clip_norm(0.0)),
        new(&product, with(sgd).precision(DType::F64)),
        new(&product, with(Optimizer::sgd(f64::NAN))),
        new(&product, with(sgd.nesterov(true))),
        new(&product, with(Optimizer::adam(0.1).momentum(0.9))),
        new(&product, with(Optimizer::adam(0.1).betas(0.9, 1.0))),
    ]));
    Ok(())
}

#[test]
fn batches_and_steps_that_go_wrong() -> Result<()> {
    let (options, sgd) = (SessionOptions::new(), Optimizer::sgd(0.1));
    let classifier = Model::new(false).graph(DType::F32, 4)?;
    let mut trainer =
        Trainer::new(&classifier, &Training::new(Loss::cross_entropy(), sgd), &options)?;
    let summed = graph(|b, x, w| b.mul(x, w).and_then(|y| b.reduce(ReduceOp::Add, y, [0])))?;
    let mut summing = Trainer::new(&summed, &Training::new(Loss::output(), sgd), &options)?;
    let (tokens, reals) = (integers(BATCHES[0].0), floats(&[4], &[0.5; 4]));
    insta::assert_snapshot!(messages([
        step(&mut trainer, (&[0, 1, 2], &[6, 0, 7])).map(drop),
        step(&mut trainer, (&[0, 1, 2], &[-1, 0, 0])).map(drop),
        step(&mut trainer, (&[0, 1, 2], &[0, 0])).map(drop),
        step(&mut trainer, (&[], &[])).map(drop),
        step(&mut trainer, (&[0; 5], &[0; 5])).map(drop),
        trainer.step(&[("tokens", &tokens)]).map(drop),
        trainer.step(&[("tokens", &tokens), ("label", &tokens)]).map(drop),
        trainer.step(&[("tokens", &tokens), ("labels", &reals)]).map(drop),
        trainer.apply(1.0).map(drop),
        trainer.set_optimizer(sgd.momentum(0.9)),
        summing.step(&[("x", &floats(&[1], &[1.0]))]).map(drop),
        summing.step(&[("x", &floats(&[2], &[1.0, f32::NAN]))]).map(drop),
    ]));
    Ok(())
}
