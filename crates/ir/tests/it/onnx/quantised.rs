//! Quantised models as onnxruntime's tools write them, and quantising as weights load.

use std::path::Path;

use ir::{
    Array, Builder, DType, Data, Loss, Model, Optimizer, Result, Runner, RunnerOptions, Session,
    SessionOptions, Target, Trainer, Training, WeightType,
};

use super::wire::{FLOAT, Proto, graph, header, model, node, port};
use super::{graph_for, load, messages};
use crate::support::{each_target, floats};

const INNER: usize = 128;
const COLUMNS: usize = 40;

fn uniform(shape: &[usize], reach: f64, seed: u64) -> Array {
    let data = Data::uniform(DType::F32, shape, -reach..reach, seed).unwrap();
    data.load().unwrap().into_owned()
}

fn bytes(shape: &[usize], seed: u64) -> Array {
    let values = uniform(shape, 127.9, seed).to_f64();
    Array::from_vec(shape, values.iter().map(|&it| it as i8).collect()).unwrap()
}

fn product(x: &[f64], weight: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let of_row = |row: &[f64]| {
        Vec::from_iter(
            (0..COLUMNS).map(|column| (0..INNER).map(|k| row[k] * weight(k, column)).sum::<f64>()),
        )
    };
    x.chunks(INNER).flat_map(of_row).collect()
}

fn distance(got: &Array, expected: &[f64]) -> f64 {
    let errors =
        got.to_f64().into_iter().zip(expected).map(|(got, expected)| (got - expected).powi(2));
    (errors.sum::<f64>() / expected.iter().map(|it| it * it).sum::<f64>()).sqrt()
}

fn of_rows(nodes: &[Proto]) -> Proto {
    graph(&[port("x", FLOAT, &format!("rows {INNER}"))], nodes, "y")
}

/// Runs several numbers of rows on each target, where the integer kernels must do the work.
fn check(file: Proto, expected: impl Fn(&[f64]) -> Vec<f64>) -> Result<()> {
    let model = load(file)?;
    for options in each_target() {
        let runner = Runner::new(&model, &RunnerOptions::new().session_options(options))?;
        for rows in [1, 13, 9, 11] {
            let x = uniform(&[rows, INNER], 3.0, rows as u64);
            let prepared = runner.prepare(&[("x", &x)])?;
            assert!(prepared.executable().to_string().contains("QuantisedMatMul"));
            let error = distance(&prepared.run()?["y"], &expected(&x.to_f64()));
            assert!(error < 1e-6, "{error} with {rows} rows");
        }
    }
    Ok(())
}

fn dynamic_model() -> Proto {
    let nodes = [
        node("q, scale, zero = DynamicQuantizeLinear(x)"),
        node("sums = MatMulInteger(q, w, zero)"),
        node("floats = Cast(sums)").with_int("to", FLOAT),
        node("both = Mul(scale, scales)"),
        node("y = Mul(floats, both)"),
    ];
    let main = of_rows(&nodes).initialised("w", &bytes(&[INNER, COLUMNS], 1));
    model(13, main.initialised("scales", &uniform(&[COLUMNS], 0.1, 2)))
}

#[test]
fn the_dynamic_pattern_takes_its_range_from_live_rows() -> Result<()> {
    let (w, scales) = (bytes(&[INNER, COLUMNS], 1).to_f64(), uniform(&[COLUMNS], 0.1, 2).to_f64());
    check(dynamic_model(), |x| {
        let [low, high] = [f64::min, f64::max].map(|end| x.iter().copied().fold(0.0, end) as f32);
        let scale = (high - low) / 255.0;
        let zero = (-low / scale).round_ties_even();
        let level = |x: f32| ((x / scale).round_ties_even() + zero).clamp(0.0, 255.0) - zero;
        let rounded = Vec::from_iter(x.iter().map(|&x| f64::from(level(x as f32) * scale)));
        product(&rounded, |k, column| w[k * COLUMNS + column] * scales[column])
    })
}

#[test]
fn the_static_pattern_multiplies_bytes() -> Result<()> {
    let (w, scales) = (bytes(&[COLUMNS, INNER], 1), uniform(&[COLUMNS], 0.1, 2));
    let nodes = [
        node("q = QuantizeLinear(x, step, zero)"),
        node("rounded = DequantizeLinear(q, step, zero)"),
        node("wide = DequantizeLinear(w, scales)").with_int("axis", 0),
        node("y = Gemm(rounded, wide)").with_int("transB", 1),
    ];
    let main = of_rows(&nodes).initialised("w", &w).initialised("scales", &scales);
    let main = main.initialised("step", &floats(&[], &[1.0 / 64.0]));
    let main = main.initialised("zero", &Array::from_vec(&[], vec![-9i8])?);
    let (w, scales) = (w.to_f64(), scales.to_f64());
    check(model(13, main), |x| {
        let level = |x: &f64| (x * 64.0).round_ties_even().clamp(-119.0, 136.0) / 64.0;
        product(&Vec::from_iter(x.iter().map(level)), |k, column| {
            w[column * INNER + k] * scales[column]
        })
    })
}

fn four_bit_node() -> Proto {
    let product = node("y = MatMulNBits(x, w, scales)").in_domain("com.microsoft");
    product.with_int("K", INNER as i64).with_int("N", COLUMNS as i64)
}

fn four_bit_model(product: Proto, scales: &Array) -> Proto {
    let w = bytes(&[COLUMNS * INNER / 2], 1);
    let w = header("w", 2, &[COLUMNS as i64, INNER as i64 / 32, 16]).bytes(9, w.as_bytes());
    let main = of_rows(&[product]).bytes(5, w).initialised("scales", scales);
    model(21, main).bytes(8, Proto::default().bytes(1, "com.microsoft").int(2, 1))
}

#[test]
fn four_bits_are_read_from_the_low_half_first() -> Result<()> {
    let (w, scales) = (bytes(&[COLUMNS * INNER / 2], 1), uniform(&[COLUMNS * INNER / 32], 0.1, 2));
    let (file, scales) =
        (four_bit_model(four_bit_node().with_int("block_size", 32), &scales), scales.to_f64());
    let weight =
        |at: usize| (f64::from(w.as_bytes()[at / 2] >> (at % 2 * 4) & 15) - 8.0) * scales[at / 32];
    check(file, |x| product(x, |k, column| weight(column * INNER + k)))
}

#[test]
fn bad_blocks_and_layouts_are_refused_by_name() {
    let (x, fitting) = (uniform(&[2, INNER], 1.0, 1), COLUMNS * INNER / 32);
    let with_block = |size| four_bit_node().with_int("block_size", size);
    let cases = [
        (with_block(24), fitting),
        (with_block(64), fitting),
        (with_block(32), fitting - 1),
        (with_block(32).with_int("bits", 3), fitting),
        (with_block(32).with_int("weight_prepacked", 1), fitting),
    ];
    let results = cases.map(|(product, scales)| {
        graph_for(&load(four_bit_model(product, &uniform(&[scales], 1.0, 1)))?, &[("x", &x)])
    });
    insta::assert_snapshot!(messages(results, Path::new("none")));
}

#[test]
fn a_quantised_graph_is_written_out_and_read_back() -> Result<()> {
    let (folder, x) = (tempfile::tempdir().unwrap(), uniform(&[5, INNER], 2.0, 1));
    let (path, inputs) = (folder.path().join("out.onnx"), [("x", &x)]);
    let scales = uniform(&[COLUMNS * INNER / 32], 0.1, 2);
    for file in
        [dynamic_model(), four_bit_model(four_bit_node().with_int("block_size", 32), &scales)]
    {
        let first = graph_for(&load(file)?, &inputs)?;
        first.save_onnx(&path, &[])?;
        let [first, second] = [first, graph_for(&Model::load(&path)?, &inputs)?]
            .map(|graph| Session::new(&graph, &SessionOptions::new())?.run(&inputs));
        assert!(distance(&second?["y"], &first?["y"].to_f64()) < 1e-6);
    }
    Ok(())
}

#[test]
fn a_quantised_lstm_is_the_lstm_of_its_dequantised_weights() -> Result<()> {
    let (x, scales) = (uniform(&[4, 2, 3], 1.0, 1), uniform(&[2, 12], 0.01, 2));
    let (w, zero_points) = (bytes(&[2, 3, 12], 3), bytes(&[2, 12], 4));
    let [all, zeros, steps] = [&w, &zero_points, &scales].map(Array::to_f64);
    let wide = (0..72).map(|at| {
        let (column, input) = (at / 3, at % 3);
        ((all[column / 12 * 36 + input * 12 + column % 12] - zeros[column]) * steps[column]) as f32
    });
    let quantised =
        node("y = DynamicQuantizeLSTM(x, w, w, , , , , , scales, zeros, scales, zeros)");
    let ways = [
        (quantised.in_domain("com.microsoft"), w),
        (node("y = LSTM(x, w, w)"), floats(&[2, 12, 3], &Vec::from_iter(wide))),
    ];
    let [got, expected] = ways.map(|(layer, w)| {
        let main = graph(
            &[port("x", FLOAT, "4 2 3")],
            &[layer.with_string("direction", "bidirectional")],
            "y",
        );
        let main = main
            .initialised("w", &w)
            .initialised("scales", &scales)
            .initialised("zeros", &zero_points);
        let file = model(17, main).bytes(8, Proto::default().bytes(1, "com.microsoft").int(2, 1));
        Session::new(&graph_for(&load(file)?, &[])?, &SessionOptions::new())?.run(&[("x", &x)])
    });
    assert!(distance(&got?["y"], &expected?["y"].to_f64()) < 1e-6);
    Ok(())
}

#[test]
fn scales_are_not_trained() -> Result<()> {
    let scales = uniform(&[COLUMNS * INNER / 32], 0.1, 2);
    for file in
        [dynamic_model(), four_bit_model(four_bit_node().with_int("block_size", 32), &scales)]
    {
        let graph = graph_for(&load(file)?, &[("x", &uniform(&[2, INNER], 1.0, 1))])?;
        let training = Training::new(Loss::l1(), Optimizer::sgd(0.1));
        let refusal = Trainer::new(&graph, &training, &SessionOptions::new()).err().unwrap();
        assert!(refusal.to_string().contains("no trained weight reaches it"), "{refusal}");
    }
    Ok(())
}

#[test]
fn a_sum_too_long_for_integers_is_one_of_floats() -> Result<()> {
    const TERMS: usize = 40_000;
    let nodes = [
        node("q = QuantizeLinear(x, one)"),
        node("rounded = DequantizeLinear(q, one)"),
        node("wide = DequantizeLinear(w, one)"),
        node("y = MatMul(rounded, wide)"),
    ];
    let main =
        graph(&[port("x", FLOAT, "1 terms")], &nodes, "y").initialised("one", &floats(&[], &[1.0]));
    let model =
        load(model(13, main.initialised("w", &Array::from_vec(&[TERMS, 1], vec![255u8; TERMS])?)))?;
    let inputs = [("x", &floats(&[1, TERMS], &vec![255.0; TERMS]))];
    let outputs =
        Session::new(&graph_for(&model, &inputs)?, &SessionOptions::new())?.run(&inputs)?;
    assert!(distance(&outputs["y"], &[255.0 * 255.0 * TERMS as f64]) < 1e-3);
    Ok(())
}

#[test]
fn only_a_finite_table_of_words_is_rounded() -> Result<()> {
    let look_up = |shape: [usize; 2], first: f32| {
        let (mut b, mut table) = (Builder::new(), uniform(&shape, 1.0, 1));
        table.as_mut_slice()?[0] = first;
        let (table, ids) = (b.weight("table", table)?, b.input("ids", DType::I64, [1])?);
        b.gather(table, ids, 0).and_then(|y| b.output("y", y))?;
        let mut session =
            Session::new(&b.finish()?, &SessionOptions::new().weights(WeightType::Int8))?;
        Ok::<_, ir::Error>(session.run(&[("ids", &super::ints(&[1], &[0]))])?["y"].to_f64()[0])
    };
    assert!((1e-5..4e-3).contains(&(look_up([2048, 256], 0.3)? - 0.3).abs()));
    assert_eq!(look_up([8192, 64], 0.3)?, f64::from(0.3f32));
    assert_eq!(look_up([768, 768], f32::NEG_INFINITY)?, f64::NEG_INFINITY);
    let refusal = look_up([2048, 256], f32::INFINITY).unwrap_err().to_string();
    assert!(refusal.contains("row 0 of the table `table` is not finite"), "{refusal}");
    Ok(())
}

fn dense() -> Result<(Model, Array)> {
    let w = uniform(&[INNER, COLUMNS], 1.0, 1);
    Ok((load(model(17, of_rows(&[node("y = MatMul(x, w)")]).initialised("w", &w)))?, w))
}

#[test]
fn each_option_rounds_as_much_as_its_bits_say_and_each_row_alone() -> Result<()> {
    let ((model, w), x) = (dense()?, uniform(&[7, INNER], 1.0, 2));
    let (w, first) = (w.to_f64(), floats(&[1, INNER], &x.as_slice()?[..INNER]));
    let exact = product(&x.to_f64(), |k, column| w[k * COLUMNS + column]);
    for plain in each_target() {
        for (options, error) in [
            (plain.clone().weights(WeightType::Int8), 8e-3),
            (plain.clone().weights(WeightType::Int4), 8e-2),
            (plain.clone().precision(DType::BF16), 4e-3),
            (plain.clone().precision(DType::F16), 5e-4),
        ] {
            let runner = Runner::new(&model, &RunnerOptions::new().session_options(options))?;
            let (all, alone) = (runner.run(&[("x", &x)])?, runner.run(&[("x", &first)])?);
            let measured = distance(&all["y"], &exact);
            assert!(
                (error / 8.0..error).contains(&measured),
                "{measured}, where the limit is {error}"
            );
            assert!(distance(&alone["y"], &all["y"].to_f64()[..COLUMNS]) < 1e-6);
        }
    }
    Ok(())
}

#[test]
fn quantised_weights_count_at_their_size_on_a_tile_machine() -> Result<()> {
    let w = uniform(&[1024, 1024], 1.0, 1);
    let main = graph(&[port("x", FLOAT, "1 1024")], &[node("y = MatMul(x, w)")], "y");
    let graph = graph_for(&load(model(17, main.initialised("w", &w)))?, &[])?;
    let plain = SessionOptions::new().target(Target::mk2().with_tiles_per_chip(16)?);
    let ways =
        [plain.clone(), plain.clone().weights(WeightType::Int8), plain.weights(WeightType::Int4)];
    for (options, bytes) in ways.iter().zip([4.0, 1.125, 0.625]) {
        let held =
            Session::new(&graph, options)?.executable().profile().total_memory().total() as f64;
        assert!((1.0..1.4).contains(&(held / bytes / w.len() as f64)), "{held} for {bytes}");
    }
    Ok(())
}

#[test]
fn what_cannot_be_done_with_rounded_weights_is_refused() -> Result<()> {
    let ((model, w), x) = (dense()?, uniform(&[2, INNER], 1.0, 2));
    let session = |options| Session::new(&graph_for(&model, &[("x", &x)])?, &options);
    let written = session(SessionOptions::new().weights(WeightType::Int8))?.write_weight("w", &w);
    let wide = session(SessionOptions::new().precision(DType::F64)).map(drop);
    insta::assert_snapshot!(messages([written, wide], Path::new("none")));
    Ok(())
}
