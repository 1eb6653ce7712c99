//! The random operators' distributions, and what their numbers depend on.

use ir::{Array, DType, Model, Result, Runner, RunnerOptions, Session};

use super::case::{Case, tensor};
use crate::onnx::wire::{FLOAT, graph, model, node, port};
use crate::onnx::{graph_for, load, run};
use crate::support::{each_target, run_on_each_target};

const DRAWS: usize = 20_000;

fn draws(row: &str, dtype: DType) -> Result<Vec<f64>> {
    let case = Case::parse(row);
    let [host, tiles] = run_on_each_target(&case.graph()?, &case.inputs());
    assert_eq!((host["y0"].dtype(), &host["y0"]), (dtype, &tiles["y0"]), "{row}");
    Ok(host["y0"].to_f64())
}

/// Allows five standard deviations.
#[track_caller]
fn assert_share(draws: &[f64], counts: impl Fn(f64) -> bool, probability: f64) {
    let (count, len) = (draws.iter().filter(|&&x| counts(x)).count() as f64, draws.len() as f64);
    let deviation = (len * probability * (1.0 - probability)).sqrt();
    assert!((count - len * probability).abs() <= 5.0 * deviation, "{count} of {len}");
}

#[test]
fn uniform_numbers_fill_their_range_evenly() -> Result<()> {
    for (row, dtype) in [
        (format!("13 RandomUniform(_) shape={{{DRAWS}}} low=-1.0 high=3.0"), DType::F32),
        (format!("13 RandomUniformLike([{DRAWS}]) low=-1.0 high=3.0"), DType::F64),
    ] {
        let draws = draws(&row, dtype)?;
        for (edge, probability) in [(-1.0, 0.0), (0.0, 0.25), (2.0, 0.75), (3.0, 1.0)] {
            assert_share(&draws, |x| x < edge, probability);
        }
        let rises = Vec::from_iter(draws.chunks(2).map(|pair| pair[1] - pair[0]));
        assert_share(&rises, |rise| rise > 2.0, 0.125);
    }
    Ok(())
}

#[test]
fn normal_numbers_have_their_mean_and_tails() -> Result<()> {
    for (row, dtype) in [
        (format!("13 RandomNormal(_) shape={{{DRAWS}}} mean=1.0 scale=2.0 dtype=11"), DType::F64),
        (format!("13 RandomNormalLike(f16[{DRAWS}]) mean=1.0 scale=2.0"), DType::F16),
    ] {
        let draws = draws(&row, dtype)?;
        for (edge, probability) in [(-3.0, 0.02275), (1.0, 0.5), (3.0, 0.84134), (20.0, 1.0)] {
            assert_share(&draws, |x| x < edge, probability);
        }
    }
    Ok(())
}

#[test]
fn coins_and_classes_come_with_their_probabilities() -> Result<()> {
    for probability in [0.0, 0.3, 1.0] {
        let row = format!("15 Bernoulli([{DRAWS}]{probability}..{probability}) dtype=9");
        assert_share(&draws(&row, DType::Bool)?, |x| x == 1.0, probability);
    }
    let logits = "[2 5]{-inf 0 -inf 1.098612 -inf 900 900 900 900 900}";
    let classes = draws(&format!("13 Multinomial({logits}) sample_size={DRAWS}"), DType::I32)?;
    for (draws, probabilities) in classes.chunks(DRAWS).zip([[0.0, 0.25, 0.0, 0.75, 0.0], [0.2; 5]])
    {
        for (class, probability) in probabilities.into_iter().enumerate() {
            assert_share(draws, |x| x == class as f64, probability);
        }
    }
    Ok(())
}

#[test]
fn equal_nodes_are_neither_merged_nor_folded() -> Result<()> {
    let twins = |seed: f32| {
        let nodes = ["a = RandomUniform()", "b = RandomUniform()"]
            .map(|text| node(text).with_ints("shape", &[8]).with_float("seed", seed));
        graph_for(&load(model(13, graph(&[], &nodes, "a b")))?, &[])
    };
    let (none, [host, _]): ([(&str, &Array); 0], _) = ([], each_target());
    let mut session = Session::new(&twins(1.0)?, &host)?;
    let first = session.run(&none)?;
    assert_ne!(first["a"], first["b"]);
    let second = session.run(&none)?;
    assert_ne!(second["a"], first["a"]);
    assert_ne!(Session::new(&twins(2.0)?, &host)?.run(&none)?["a"], first["a"]);
    session.write_setting("dropout_seed", &Array::from_vec(&[], vec![1u64])?)?;
    assert_eq!(session.run(&none)?, second);
    Ok(())
}

#[test]
fn noise_of_any_length_is_compiled_once_and_can_be_written_out() -> Result<()> {
    let nodes = [node("y = RandomNormalLike(x)")];
    let noise = load(model(13, graph(&[port("x", FLOAT, "2 length")], &nodes, "y")))?;
    let runner = Runner::new(&noise, &RunnerOptions::new())?;
    let [long, short] = ["f32[2 40]", "f32[2 33]"].map(|text| tensor(text, 0));
    assert_eq!(runner.run(&[("x", &long)])?["y"], run(&noise, &[("x", &long)])[0]["y"]);
    assert_ne!(runner.run(&[("x", &short)])?["y"], runner.run(&[("x", &short)])?["y"]);
    assert_eq!(runner.compilations(), 1);

    let (folder, x) = (tempfile::tempdir().unwrap(), tensor(&format!("f32[2 {DRAWS}]"), 0));
    let path = folder.path().join("noise.onnx");
    graph_for(&noise, &[("x", &x)])?.save_onnx(&path, &[])?;
    assert_share(&run(&Model::load(&path)?, &[("x", &x)])[0]["y"].to_f64(), |x| x < 1.0, 0.84134);
    Ok(())
}
