//! Recomputation and sharding.

use ir::{
    Activation, Array, Builder, DType, Graph, Loss, Optimizer, Result, Session, SessionOptions,
    Target, Trainer, Training, ValueInfo, fewest_chips,
};
use tilegraph::CompileOptions;

use super::reference::{array, integers, numbers};
use crate::support::each_target;

const ROWS: usize = 12;
const WIDTH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Marks {
    None,
    Recompute,
    Chips,
}

/// Residual blocks with dropout, which all call one function, between the two uses of a tied table.
fn graph(layers: usize, width: usize, marks: Marks) -> Result<Graph> {
    let mut b = Builder::new();
    let mut seed = 0;
    let mut weight = |b: &mut Builder, name: &str, shape: &[usize]| {
        seed += 1;
        b.weight(name, array(DType::F32, shape, &numbers(seed, shape.iter().product())))
    };
    let (ids, table) = (b.input("ids", DType::I64, [ROWS])?, weight(&mut b, "table", &[5, width])?);
    let rows = ValueInfo::new(DType::F32, [ROWS, width]);
    let damp = b.function("damp", &[rows], |b, x| Ok(vec![b.scale(x[0], 0.5)?]))?;
    let mut x = b.gather(table, ids, 0)?;
    for layer in 0..layers {
        let name = |part| format!("layer{layer}.{part}");
        let [scale, bias] = ["scale", "bias"].map(|part| weight(&mut b, &name(part), &[width]));
        let [up, down] = ["up", "down"].map(|part| weight(&mut b, &name(part), &[width, width]));
        let block = |b: &mut Builder| {
            let normal = b.layer_norm(x, scale?, bias?, 1e-5)?;
            let hidden = b.matmul(normal, up?)?;
            let hidden = b.activation(Activation::GeluErf, hidden)?;
            let hidden = b.dropout(hidden, 0.25)?;
            let change = b.matmul(hidden, down?)?;
            let change = if layer % 2 == 0 { b.call(&damp, &[change])?[0] } else { change };
            b.add(x, change)
        };
        x = b.scope(&format!("layer{layer}"), |b| match marks {
            Marks::None => block(b),
            Marks::Recompute => b.recompute(block),
            Marks::Chips => b.on_chip([2, 0, 1][layer % 3], block),
        })?;
    }
    let table = b.transpose(table)?;
    let logits = b.matmul(x, table)?;
    b.output("logits", logits)?;
    b.finish()
}

fn training() -> Training {
    Training::new(Loss::cross_entropy(), Optimizer::sgd(0.05).momentum(0.9)).clip_norm(1.0)
}

fn ids(step: usize) -> Array {
    integers(&Vec::from_iter((0..ROWS).map(|row| (row * (step + 2) % 5) as i64)))
}

/// The trainer after three steps, and all its weights in a row.
fn train(
    graph: &Graph,
    training: &Training,
    options: &SessionOptions,
) -> Result<(Trainer, Vec<f64>)> {
    let mut trainer = Trainer::new(graph, training, options)?;
    for step in 0..3 {
        trainer.step(&[("ids", &ids(step)), ("labels", &ids(step + 1))])?;
    }
    let weights = trainer.trained_weights()?.iter().flat_map(|it| it.1.to_f64()).collect();
    Ok((trainer, weights))
}

fn on_chips(chips: usize) -> Result<SessionOptions> {
    let target = Target::mk2().with_tiles_per_chip(4)?.with_chips(chips)?;
    Ok(SessionOptions::new().target(target).compile_options(CompileOptions::new().poison(true)))
}

#[track_caller]
fn assert_close(got: &[f64], expected: &[f64]) {
    let worst = got.iter().zip(expected).map(|(x, y)| (x - y).abs()).max_by(f64::total_cmp);
    assert!(got.len() == expected.len() && worst.unwrap() < 1e-5, "off by {worst:?}");
}

#[test]
fn recomputing_changes_no_bit() -> Result<()> {
    let (plain, marked) = (graph(4, WIDTH, Marks::None)?, graph(4, WIDTH, Marks::Recompute)?);
    for options in each_target() {
        let expected = train(&plain, &training(), &options)?.1;
        for (graph, options) in [(&marked, options.clone()), (&plain, options.recompute(true))] {
            let (trainer, weights) = train(graph, &training(), &options)?;
            assert!(trainer.session().graph().to_string().contains(" recomputed"));
            assert_eq!(weights, expected);
        }
    }
    Ok(())
}

#[test]
fn a_sharded_model_trains_to_the_same_weights() -> Result<()> {
    let (plain, placed) = (graph(4, WIDTH, Marks::None)?, graph(4, WIDTH, Marks::Chips)?);
    let expected = train(&plain, &training(), &on_chips(1)?)?.1;
    for (graph, training, options) in [
        (&plain, training(), on_chips(3)?),
        (&plain, training().accumulate(true), on_chips(2)?.recompute(true)),
        (&plain, training(), on_chips(2)?.place("layer", 0).place("layer3", 1)),
        (&placed, training(), on_chips(3)?.outline_threshold(-1.0)),
    ] {
        let (trainer, weights) = train(graph, &training, &options)?;
        assert_close(&weights, &expected);
        let session = trainer.session();
        for chip in 0..session.executable().target().chips() {
            assert!(session.graph().to_string().contains(&format!("on chip {chip}")));
        }
    }
    Ok(())
}

#[test]
fn sharded_inference_sends_less_between_chips() -> Result<()> {
    let (graph, mut runs) = (graph(4, 32, Marks::None)?, Vec::new());
    for shard in [true, false] {
        let mut session = Session::new(&graph, &on_chips(2)?.shard(shard))?;
        let logits = session.run(&[("ids", &ids(0))])?["logits"].to_f64();
        let norm = logits.iter().map(|x| x * x).sum::<f64>().sqrt();
        runs.push((
            Vec::from_iter(logits.iter().map(|x| x / norm)),
            session.profile().link_bytes(),
        ));
    }
    assert_close(&runs[0].0, &runs[1].0);
    assert!(0 < runs[0].1 && 2 * runs[0].1 < runs[1].1, "{} against {}", runs[0].1, runs[1].1);
    Ok(())
}

#[test]
fn the_fewest_chips_fit_and_one_fewer_does_not() -> Result<()> {
    let target = Target::mk2().with_tiles_per_chip(2)?;
    let compile = |graph: &Graph, target| {
        let lenient = CompileOptions::new().allow_out_of_memory(true);
        let options = SessionOptions::new().target(target).compile_options(lenient);
        Ok(Trainer::new(graph, &training(), &options)?.session().executable().clone())
    };
    let (deep, wide) = (graph(6, 128, Marks::None)?, graph(1, 512, Marks::None)?);
    let fitting = fewest_chips(&target, |target| compile(&deep, target))?.unwrap();
    let fewer = target.clone().with_chips(fitting.target().chips() - 1)?;
    assert!(fitting.profile().overflow().is_none());
    assert!(compile(&deep, fewer)?.profile().overflow().is_some());
    assert!(fewest_chips(&target, |target| compile(&wide, target))?.is_none());
    Ok(())
}

#[test]
fn a_placement_must_name_a_node_and_a_chip() -> Result<()> {
    let graph = graph(1, WIDTH, Marks::None)?;
    let errors = [on_chips(2)?.place("layer0", 2), on_chips(2)?.place("block0", 1)]
        .map(|options| Session::new(&graph, &options).unwrap_err().to_string());
    insta::assert_snapshot!(errors.join("\n"));
    Ok(())
}
