//! Bias, GELU and dropout in one pass over memory, with a fresh mask on each run.

use ops_elementwise::tilegraph::{DType, Engine, Graph, Sequence, Target};
use ops_elementwise::{BinaryOp, Distribution, Expr, binary_in_place, map};

const KEEP: f64 = 0.75;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
    let x = graph.add_constant([2, 4], &[-2.0f32, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0], "x")?;
    let bias = graph.add_constant([4], &[0.5f32; 4], "bias")?;
    let step = graph.add_mapped_variable(DType::U32, [], "step")?;

    let activation = (Expr::input(0) + Expr::input(1)).gelu_erf();
    let coin = Distribution::Bernoulli { probability: KEEP };
    let is_kept = Expr::random(coin, DType::Bool, 42, Expr::input(2));
    let expr = is_kept.select(activation / KEEP, 0);
    let y = map(&mut graph, &expr, &[&x, &bias, &step], &mut program, "y")?;
    binary_in_place(&mut graph, BinaryOp::Add, &step, 1, &mut program, "next step")?;

    let result = graph.host_read(&y, "y")?;
    let mut engine = Engine::new(&graph.compile(program)?)?;
    for _ in 0..3 {
        engine.run()?;
        println!("{:.2?}", engine.read::<f32>(&result)?);
    }
    Ok(())
}
