//! The mean and the mean square of each column of a long table, and its three greatest values.

use ops_elementwise::{Distribution, random};
use ops_reduce::{ReduceOp, ReduceOptions, ReduceRequest, plan_reduce, reduce_many, top_k};
use tilegraph::{DType, Engine, Graph, Sequence, Target};

const ROWS: usize = 100_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
    let normal = Distribution::Normal { mean: 1.0, std_dev: 2.0 };
    let x = random(&mut graph, normal, DType::F32, [ROWS, 4], 7, 0, &mut program, "x")?;
    println!("{}", plan_reduce(&graph, &x, [0], ReduceOp::Add)?);

    let mean = ReduceOptions::new().scale(1.0 / ROWS as f64);
    let both = [ReduceOp::Add, ReduceOp::SquareAdd]
        .map(|op| ReduceRequest::new(&x, [0], op).options(&mean));
    let moments = reduce_many(&mut graph, &both, &mut program, "moments")?;
    let (greatest, _) = top_k(&mut graph, &x.flatten(), 0, 3, &mut program, "greatest")?;

    let mut reads = Vec::new();
    for (name, result) in
        [("mean", &moments[0]), ("mean square", &moments[1]), ("greatest", &greatest)]
    {
        reads.push((name, graph.host_read(result, name)?));
    }
    let mut engine = Engine::new(&graph.compile(program)?)?;
    engine.run()?;
    for (name, read) in reads {
        println!("{name}: {:.3?}", engine.read::<f32>(&read)?);
    }
    Ok(())
}
