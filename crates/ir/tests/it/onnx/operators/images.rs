//! Images and signals that are too long for a table's row, or whose sizes vary.

use std::f64::consts::TAU;

use ir::{Array, Result, Runner, RunnerOptions};

use super::case::{Case, tensor};
use super::compare;
use crate::onnx::wire::{FLOAT, graph, model, node, port};
use crate::onnx::{load, run};
use crate::support::run_on_each_target;

#[test]
fn long_transforms_agree_with_their_definition() -> Result<()> {
    // Two factors, a prime, a multiple of that prime, and a length too long for one matrix.
    for (len, parts, inverse) in [(600, 1, 0), (521, 1, 0), (1042, 2, 1), (1 << 13, 2, 0)] {
        let case = Case::parse(&format!("20 DFT([1 {len} {parts}]) inverse={inverse}"));
        let (x, inputs) = (case.inputs()[0].1.to_f64(), case.inputs());
        let (turn, scale) = if inverse == 1 { (TAU, 1.0 / len as f64) } else { (-TAU, 1.0) };
        let frequency = |k: usize| {
            x.chunks(parts).enumerate().fold([0.0; 2], |sum, (j, sample)| {
                let (sin, cos) = (turn * (j * k % len) as f64 / len as f64).sin_cos();
                let (real, imaginary) = (sample[0] * scale, sample.get(1).unwrap_or(&0.0) * scale);
                [sum[0] + real * cos - imaginary * sin, sum[1] + real * sin + imaginary * cos]
            })
        };
        let checked = [0, 1, 37, len / 2, len / 3 + 1, len - 1];
        let expected = Array::from_vec(&[12], checked.map(frequency).concat())?;
        for outputs in run_on_each_target(&case.graph()?, &inputs) {
            let y = outputs["y0"].to_f64();
            let got = Array::from_vec(&[12], checked.map(|k| [y[2 * k], y[2 * k + 1]]).concat())?;
            compare(&format!("length {len}"), &got, &expected, 1e-10)?;
        }
    }
    Ok(())
}

#[test]
fn one_compilation_serves_several_sizes() -> Result<()> {
    let images = ("n 4 h w", ["f32[2 4 6 8]", "f32[2 4 4 6]"]);
    let batches = ("n 2 3 4", ["f32[4 2 3 4]", "f32[3 2 3 4]"]);
    let signals = ("1 length 1", ["f32[1 60 1]", "f32[1 49 1]"]);
    for (node, (dims, inputs)) in [
        (node("y = Resize(x, , scales)"), images),
        (node("y = Resize(x, , scales)").with_string("mode", "linear"), batches),
        (node("y = DepthToSpace(x)").with_int("blocksize", 2), images),
        (node("y = LRN(x)").with_int("size", 3), images),
        (node("y = STFT(x, step, window)"), signals),
    ] {
        let main = graph(&[port("x", FLOAT, dims)], &[node], "y")
            .initialised("scales", &tensor("[4]{1 1 2 3}", 0))
            .initialised("step", &tensor("i64[]{4}", 0))
            .initialised("window", &tensor("f32[10]", 0));
        let model = load(model(17, main))?;
        let runner = Runner::new(&model, &RunnerOptions::new())?;
        for text in inputs {
            let x = tensor(text, 1);
            let [fixed, _] = run(&model, &[("x", &x)]);
            compare(text, &runner.run(&[("x", &x)])?["y"], &fixed["y"], 1e-5)?;
        }
        assert_eq!(runner.compilations(), 1, "{inputs:?}");
    }
    Ok(())
}

#[test]
fn empty_batches_give_empty_results() -> Result<()> {
    for (row, shape) in [
        ("13 Resize([0 1 2 2], _, f32[4]{1 1 2 1.5}) mode=linear", &[0, 1, 4, 3][..]),
        ("20 GridSample([0 1 2 2], [0 3 1 2])", &[0, 1, 3, 1]),
        ("20 AffineGrid([0 2 3], {0 1 2 3})", &[0, 2, 3, 2]),
        ("16 RoiAlign([1 2 2 2], [0 4], i64[0]{})", &[0, 2, 1, 1]),
        ("18 Col2Im([0 4 4], {3 3}, {2 2})", &[0, 1, 3, 3]),
        ("13 SpaceToDepth([0 1 2 2]) blocksize=2", &[0, 4, 1, 1]),
        ("20 DFT([0 521 1])", &[0, 521, 2]),
        ("17 STFT([0 8 1], i64[]{2}, [4])", &[0, 3, 3, 2]),
        ("13 LRN([0 3 2]) size=3", &[0, 3, 2]),
        ("13 Hardmax([2 0])", &[2, 0]),
        ("10 ReverseSequence([3 0], i64[0]{})", &[3, 0]),
        ("13 Multinomial([0 3])", &[0, 1]),
    ] {
        let case = Case::parse(row);
        for outputs in run_on_each_target(&case.graph()?, &case.inputs()) {
            assert_eq!(outputs["y0"].shape(), shape, "{row}");
        }
    }
    Ok(())
}
