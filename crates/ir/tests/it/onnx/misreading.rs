//! Files that are easy to misread, and inputs that a model cannot take.

use std::fs;

use ir::onnx::{OnnxError, Shapes};
use ir::{Error, Model, Result, Runner, RunnerOptions, Session, SessionOptions};

use super::wire::{FLOAT, INT64, Proto, external, graph, header, model, node, port, tensor};
use super::{expect, ints};
use crate::support::floats;

#[test]
fn an_input_with_an_initialiser_is_a_default() -> Result<()> {
    let inputs = [port("heat", FLOAT, "1"), port("x", FLOAT, "n")];
    let main =
        graph(&inputs, &[node("y = Div(x, heat)")], "y").initialised("heat", &floats(&[1], &[2.0]));
    let model = Model::from_bytes(model(17, main))?;
    assert_eq!([model.inputs()[0].name(), model.optional_inputs()[0].name()], ["x", "heat"]);
    let (x, runner) = (floats(&[1], &[8.0]), Runner::new(&model, &RunnerOptions::new())?);
    let [four, eight] = [4.0, 8.0].map(|heat| floats(&[1], &[heat]));
    for (heat, y) in [(None, 4.0), (Some(&four), 2.0), (Some(&eight), 1.0), (None, 4.0)] {
        let inputs = Vec::from_iter(heat.map(|it| ("heat", it)).into_iter().chain([("x", &x)]));
        assert_eq!(runner.run(&inputs)?["y"].to_f64(), [y]);
    }
    let graph = model.graph(&Shapes::new().dim("n", 1).constant("heat", &four))?;
    assert_eq!(
        Session::new(&graph, &SessionOptions::new())?.run(&[("x", &x)])?["y"].to_f64(),
        [2.0]
    );
    Ok(())
}

#[test]
fn a_repeated_opset_binds_to_the_highest() -> Result<()> {
    for [first, second] in [[11, 13], [13, 11]] {
        let main =
            graph(&[port("x", FLOAT, "1 2 2")], &[node("y = Softmax(x)").with_int("axis", 1)], "y");
        let model =
            Model::from_bytes(model(first, main).bytes(8, Proto::default().int(2, second)))?;
        let [x, y] = [0.0, 0.5].map(|value| floats(&[1, 2, 2], &[value; 4]));
        expect(&model, &[("x", &x)], &[("y", &y)]);
    }
    Ok(())
}

#[test]
fn gemm_takes_any_rank_from_opset_29() -> Result<()> {
    let gemm = |opset, dims| {
        let main =
            graph(&[port("x", FLOAT, dims)], &[node("y = Gemm(x, w)").with_int("transA", 1)], "y");
        Model::from_bytes(model(opset, main.initialised("w", &floats(&[2, 1], &[1.0, 10.0]))))
    };
    let x = floats(&[1, 2, 2], &[1.0, 2.0, 3.0, 4.0]);
    expect(&gemm(29, "1 2 2")?, &[("x", &x)], &[("y", &floats(&[1, 2, 1], &[31.0, 42.0]))]);
    expect(&gemm(29, "2")?, &[("x", &floats(&[2], &[1.0, 2.0]))], &[("y", &floats(&[1], &[21.0]))]);
    assert!(gemm(28, "1 2 2")?.graph(&Shapes::new()).is_err());
    Ok(())
}

#[test]
fn layer_norm_is_read_below_opset_17() -> Result<()> {
    let norm = node("y = LayerNormalization(x, w)").with_float("epsilon", 0.0);
    let main = graph(&[port("x", FLOAT, "1 2")], &[norm], "y")
        .initialised("w", &floats(&[2], &[1.0, 3.0]));
    let (x, y) = (floats(&[1, 2], &[1.0, 5.0]), floats(&[1, 2], &[-1.0, 3.0]));
    expect(&Model::from_bytes(model(14, main))?, &[("x", &x)], &[("y", &y)]);
    Ok(())
}

#[test]
fn parts_of_a_split_sequence_are_slices() -> Result<()> {
    let nodes = [
        "parts = SplitToSequence(x, two)",
        "y = SequenceAt(parts, last)",
        "z = SequenceAt(parts, first)",
    ];
    let main = graph(&[port("x", FLOAT, "5")], &nodes.map(node), "y z");
    let numbers = [("two", 2), ("last", -1), ("first", 0)].into_iter();
    let main = numbers.fold(main, |main, (name, it)| main.initialised(name, &ints(&[], &[it])));
    let (x, y, z) =
        (floats(&[5], &[1.0, 2.0, 3.0, 4.0, 5.0]), floats(&[1], &[5.0]), floats(&[2], &[1.0, 2.0]));
    expect(&Model::from_bytes(model(17, main))?, &[("x", &x)], &[("y", &y), ("z", &z)]);
    Ok(())
}

#[test]
fn fields_of_a_newer_format_survive_a_save() -> Result<()> {
    let newer = |message: Proto| message.bytes(90, "text").int(91, -5).float(92, 1.5);
    let file = |w: f32| {
        let add = newer(node("y = Add(x, w)"));
        let main = Proto::default().bytes(1, add).bytes(5, newer(tensor("w", &floats(&[1], &[w]))));
        let main = main.bytes(11, newer(port("x", FLOAT, "1"))).bytes(12, port("y", FLOAT, "1"));
        let opset = newer(Proto::default().int(2, 17));
        newer(Proto::default().int(1, 99).bytes(7, newer(main)).bytes(8, opset)).0
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved.onnx");
    Model::from_bytes(file(1.0))?.save(&path, &[("w", &floats(&[1], &[2.0]))])?;
    assert_eq!(fs::read(path).unwrap(), file(2.0));
    Ok(())
}

#[test]
fn the_checksum_of_external_data_is_checked() {
    // The SHA-1 digest of `abcd`.
    let entries = [("location", "data"), ("checksum", "81fe8bfe87576c3ecb22426f8e57847382917acf")];
    let main = graph(&[], &[], "w").bytes(5, external(header("w", FLOAT, &[1]), &entries));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.onnx"), model(17, main)).unwrap();
    let [whole, damaged] = ["abcd", "abce"].map(|bytes| {
        fs::write(folder.path().join("data"), bytes).unwrap();
        Model::load(folder.path().join("m.onnx"))
    });
    assert!(whole.is_ok() && damaged.unwrap_err().to_string().contains("SHA-1 checksum"));
}

/// Embeds 5 tokens at 8 positions, which it slices as BERT does or counts as GPT-2 does.
fn embedder(positions: &[&str]) -> Result<Runner> {
    let start = ["size = Shape(ids)", "length = Slice(size, one, two)"];
    let end = ["p = Gather(places, at)", "t = Gather(words, ids)", "y = Add(t, p)"];
    let nodes = Vec::from_iter([&start, positions, &end].concat().into_iter().map(node));
    let mut main = graph(&[port("ids", INT64, "batch length")], &nodes, "y");
    for (name, value) in [("zero", 0), ("one", 1), ("two", 2)] {
        main = main.initialised(name, &ints(&[1], &[value]));
    }
    let main = main.initialised("all", &ints(&[8], &[0, 1, 2, 3, 4, 5, 6, 7]));
    let main = main.initialised("words", &floats(&[5, 1], &[0.5; 5]));
    let main = main.initialised("places", &floats(&[8, 1], &[0.25; 8]));
    Runner::new(&Model::from_bytes(model(17, main))?, &RunnerOptions::new())
}

#[test]
fn too_long_an_input_and_an_unknown_token_are_told_in_those_words() -> Result<()> {
    for positions in ["at = Slice(all, zero, length)", "at = Range(zero, length, one)"] {
        let runner = embedder(&[positions])?;
        assert_eq!(runner.run(&[("ids", &ints(&[2, 8], &[4; 16]))])?["y"].to_f64(), [0.75; 16]);
        let error = runner.run(&[("ids", &ints(&[3, 11], &[4; 33]))]).unwrap_err();
        assert!(
            matches!(error, Error::Onnx(OnnxError::InputTooLong { length: 11, limit: 8, .. })),
            "{error}"
        );
        let error = runner.run(&[("ids", &ints(&[1, 2], &[4, 5]))]).unwrap_err().to_string();
        assert!(
            error.contains("`ids` holds the token 5, which is outside the table `words`"),
            "{error}"
        );
    }
    Ok(())
}
