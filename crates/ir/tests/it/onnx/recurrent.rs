//! What the tables of operators cannot show of recurrent layers.

use ir::onnx::Shapes;
use ir::{
    Array, Builder, DType, Error, Graph, Loss, Model, Optimizer, Recurrent, RecurrentInputs,
    Result, Runner, RunnerOptions, Session, SessionOptions, Trainer, Training, Value,
};

use super::wire::{FLOAT, Proto, attribute, graph, model, node, port};
use super::{expect, graph_for, load};
use crate::support::{each_target, floats};

/// Small values that follow no short cycle.
fn varied(shape: &[usize], seed: usize) -> Array {
    let value = |at: usize| ((at * at + 31 * seed) as f32).sin() * 0.25;
    floats(shape, &Vec::from_iter((0..shape.iter().product()).map(value)))
}

fn with_floats(node: Proto, name: &str, values: &[f32]) -> Proto {
    node.bytes(5, values.iter().fold(attribute(name, 6), |list, &value| list.float(7, value)))
}

/// A GRU of one unit in both directions, each of whose gates is the input.
fn gru_with(activations: &[&str]) -> Result<Model> {
    let gru = node("y = GRU(x, w, r)").with_string("direction", "bidirectional");
    let gru = gru.bytes(5, attribute("activations", 8).each(9, activations));
    let gru = with_floats(gru, "activation_alpha", &[0.125, 0.5, 0.25]);
    let main =
        graph(&[port("x", FLOAT, "1 1 1")], &[with_floats(gru, "activation_beta", &[0.75])], "y")
            .initialised("w", &floats(&[2, 3, 1], &[1.0; 6]))
            .initialised("r", &floats(&[2, 3, 1], &[0.0; 6]));
    load(model(14, main))
}

#[test]
fn activations_take_their_parameters_in_turn_and_are_written_back() -> Result<()> {
    let (x, folder) = (floats(&[1, 1, 1], &[-2.0]), tempfile::tempdir().unwrap());
    let model = gru_with(&["Relu", "LeakyRelu", "affine", "Affine"])?;
    let path = folder.path().join("written.onnx");
    graph_for(&model, &[("x", &x)])?.save_onnx(&path, &[])?;
    // Each is (1 - f(x)) * g(x). The last `beta` is the default, 0.
    let y = floats(&[1, 2, 1, 1], &[(1.0 - 0.0) * -0.25, (1.0 + 0.25) * -0.5]);
    for model in [model, Model::load(&path)?] {
        expect(&model, &[("x", &x)], &[("y", &y)]);
    }
    for (activations, problem) in [
        (&["Tanh", "Gelu"][..], "no activation `Gelu`; choose"),
        (&["Tanh"; 3], "3 activations; give 2"),
    ] {
        let error = graph_for(&gru_with(activations)?, &[("x", &x)]).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    Ok(())
}

#[test]
fn one_runner_serves_any_steps_and_batch_even_none() -> Result<()> {
    let main =
        graph(&[port("x", FLOAT, "steps batch 2")], &[node("y, h, c = LSTM(x, w, r)")], "y h c")
            .initialised("w", &varied(&[1, 12, 2], 1))
            .initialised("r", &varied(&[1, 12, 3], 2));
    let model = load(model(14, main))?;
    let runner = Runner::new(&model, &RunnerOptions::new())?;
    for [steps, batch] in [[4, 2], [7, 2], [4, 5], [0, 2], [4, 0], [4, 2]] {
        let x = varied(&[steps, batch, 2], steps);
        let (found, [wanted, _]) = (runner.run(&[("x", &x)])?, super::run(&model, &[("x", &x)]));
        assert_eq!(found["y"].shape(), [steps, 1, batch, 3]);
        assert!(found.iter().eq(wanted.iter()), "{steps} steps of {batch}");
    }
    Ok(())
}

/// Four GRUs of one shape, each of whose weights `arrange` makes from a stored matrix.
fn stack(hidden: usize, arrange: fn(&mut Builder, Value) -> Result<Value>) -> Result<Graph> {
    let (mut b, layer) = (Builder::new(), Recurrent::gru().reset_after(true));
    let mut x = b.input("x", DType::F32, [3, 2, hidden])?;
    for depth in 0..4 {
        let [w, r] = [2 * depth, 2 * depth + 1].map(|number| {
            let stored = b.weight(&format!("w{number}"), varied(&[3 * hidden, hidden], number))?;
            arrange(&mut b, stored).and_then(|it| b.reshape(it, [1, 3 * hidden, hidden]))
        });
        let output = b.recurrent(&RecurrentInputs::new(x, w?, r?), &layer)?.output;
        x = b.reshape(output, [3, 2, hidden])?;
    }
    b.output("y", x)?;
    b.finish()
}

#[test]
fn weights_are_laid_out_through_slices_that_reorder_their_gates() -> Result<()> {
    let graph = stack(64, |b, stored| {
        let gates = [64..128, 0..64, 128..192].map(|rows| b.slice(stored, 0, rows).unwrap());
        b.concat(&gates, 0)
    })?;
    for options in each_target().map(|options| options.outline_threshold(f64::INFINITY)) {
        let first = Session::new(&graph, &options)?;
        for session in [&first.beside(&graph, &options)?, &first] {
            let listing = session.executable().to_string();
            assert!(listing.contains("TimeStep"), "{listing}");
            assert!(!listing.contains(" weights") && !listing.contains("gather"), "{listing}");
        }
    }
    Ok(())
}

#[test]
fn shared_code_and_recomputation_change_no_loss() -> Result<()> {
    let (graph, [x, labels]) =
        (stack(4, |_, stored| Ok(stored))?, [0, 1].map(|n| varied(&[3, 2, 4], n)));
    let training = Training::new(Loss::squared_error(), Optimizer::adam(0.05));
    for options in each_target() {
        let results = |options: SessionOptions| -> Result<_> {
            let y = Session::new(&graph, &options)?.run(&[("x", &x)])?["y"].clone();
            let mut trainer = Trainer::new(&graph, &training, &options)?;
            let losses =
                (0..4).map(|_| Ok(trainer.step(&[("x", &x), ("labels", &labels)])?.loss()));
            Ok((y, losses.collect::<Result<Vec<_>>>()?))
        };
        let plain = results(options.clone().outline_threshold(f64::INFINITY))?;
        assert!(plain.1[3] < plain.1[0], "{:?}", plain.1);
        assert_eq!(results(options.clone().outline_threshold(-1.0))?, plain);
        assert_eq!(results(options.recompute(true))?, plain);
    }
    Ok(())
}

#[test]
fn what_torchscript_folds_into_a_layer_is_trained() -> Result<()> {
    let trained = |last: &str| -> Result<Vec<String>> {
        let nodes = ["all = RNN(x, onnx::RNN_1, onnx::RNN_2)", last].map(node);
        let main = graph(&[port("x", FLOAT, "3 2 2")], &nodes, "y")
            .initialised("onnx::RNN_1", &varied(&[1, 2, 2], 1))
            .initialised("onnx::RNN_2", &varied(&[1, 2, 2], 2))
            .initialised("onnx::Mul_3", &varied(&[2], 3));
        let graph = load(model(14, main).bytes(2, "pytorch"))?.graph(&Shapes::new())?;
        let training = Training::new(Loss::squared_error(), Optimizer::adam(0.1));
        let weights = Trainer::new(&graph, &training, &SessionOptions::new())?.trained_weights()?;
        Ok(weights.iter().map(|(name, _)| name.into()).collect())
    };
    assert_eq!(trained("y = Tanh(all)")?, ["onnx::RNN_1", "onnx::RNN_2"]);
    let doubt = trained("y = Mul(all, onnx::Mul_3)").unwrap_err();
    assert!(matches!(doubt, Error::UnsettledParameters { .. }), "{doubt}");
    Ok(())
}
