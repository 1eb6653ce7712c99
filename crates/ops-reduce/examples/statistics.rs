//! The mean and the mean square of each column of a long table, and its three greatest values.

use ops_reduce::ops_elementwise::{Distribution, random};
use ops_reduce::tilegraph::{DType, Engine, Graph, Sequence, Target};
use ops_reduce::{ReduceOp, ReduceOptions, ReducePlan, ReduceRequest, reduce_many, top_k};

const ROWS: usize = 100_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
    let normal = Distribution::Normal { mean: 1.0, std_dev: 2.0 };
    let x = random(&mut graph, normal, DType::F32, [ROWS, 4], 7, 0, &mut program, "x")?;
    let mean = ReduceOptions::new().scale(1.0 / ROWS as f64);
    println!("{}", ReducePlan::new(&graph, ReduceOp::Add, x.dtype(), x.shape(), [0], &mean)?);

    let both = [ReduceOp::Add, ReduceOp::SquareAdd]
        .map(|op| ReduceRequest::new(op, &x, [0]).options(&mean));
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
