//! A run-time row count passes through operations of every crate.

use approx::assert_abs_diff_eq;
use ops_elementwise::{UnaryOp, unary};
use ops_reduce::{ReduceOp, reduce};
use tilegraph::{CompileOptions, DType, Engine, Graph, Program, Sequence, Target};

const ROWS: usize = 300;
const WIDTH: usize = 96;

/// The greatest probability of a row that goes through a product, tanh, a norm and a softmax.
fn reference(row: &[f32], weights: &[f32]) -> f64 {
    let term = |i: usize, j: usize| f64::from(row[i]) * f64::from(weights[i * WIDTH + j]);
    let y: Vec<f64> =
        (0..WIDTH).map(|j| (0..WIDTH).map(|i| term(i, j)).sum::<f64>().tanh()).collect();
    let mean = y.iter().sum::<f64>() / WIDTH as f64;
    let variance = y.iter().map(|y| (y - mean).powi(2)).sum::<f64>() / WIDTH as f64;
    let powers = y.iter().map(|y| ((y - mean) / (variance + 1e-5).sqrt()).exp());
    powers.clone().fold(0.0, f64::max) / powers.sum::<f64>()
}

#[test]
fn ragged_intermediates_are_temporaries() -> Result<(), Box<dyn std::error::Error>> {
    let values =
        |len: usize| (0..len).map(|i| ((i * i % 1009) as f32).sin() / 3.0).collect::<Vec<_>>();
    let (x_values, weights) = (values(ROWS * WIDTH), values(WIDTH * WIDTH));
    for target in [Target::host(), Target::mk2()] {
        let (graph, program) = (&mut Graph::new(target), &mut Sequence::new());
        let rows = graph.add_mapped_variable(DType::U32, [], "rows")?;
        let x = graph.add_constant([ROWS, WIDTH], &x_values, "x")?.with_extent(0, &rows)?;
        let w = graph.add_constant([WIDTH, WIDTH], &weights, "w")?;
        let scale = graph.add_constant([WIDTH], &[1.0f32; WIDTH], "scale")?;
        let bias = graph.add_constant([WIDTH], &[0.0f32; WIDTH], "bias")?;
        let y = ops_matmul::matmul(graph, &x, &w, program, "product")?;
        let y = unary(graph, UnaryOp::Tanh, &y, program, "tanh")?;
        let y = ops_nn::layer_norm(graph, &y, &scale, &bias, program, "norm")?;
        let y = ops_nn::softmax(graph, &y, 1, program, "softmax")?;
        let y = reduce(graph, ReduceOp::Max, &y, [1], program, "max")?;
        let best = graph.add_mapped_variable(DType::F32, [ROWS], "best")?;
        program.add(Program::copy(&y, &best)?);

        let (set_rows, output) = (graph.host_write(&rows, "rows")?, graph.bind_output(&best)?);
        let executable =
            graph.compile_with(program.clone(), &CompileOptions::new().poison(true))?;
        assert!(executable.state_bytes() <= 64, "more than the count is kept:\n{executable}");
        let mut engine = Engine::new(&executable)?;
        for live in [ROWS, 0, 137] {
            let mut best = [-1.0f32; ROWS];
            engine.write(&set_rows, &[live as u32])?;
            engine.run_with(&mut [output.bind(&mut best)?])?;
            for (row, x) in x_values.chunks(WIDTH).enumerate() {
                let expected = if row < live { reference(x, &weights) } else { -1.0 };
                assert_abs_diff_eq!(f64::from(best[row]), expected, epsilon = 1e-6);
            }
        }
    }
    Ok(())
}
