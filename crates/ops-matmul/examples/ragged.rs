//! One compiled product serves batches of any size, at the cost of the rows that are there.

use ops_matmul::tilegraph::{DType, Engine, Graph, Sequence, Target};
use ops_matmul::{MatMulOptions, MatMulPlan, matmul};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const CAPACITY: usize = 1024;
    const WIDTH: usize = 256;
    let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
    let plan = MatMulPlan::new(
        &graph,
        DType::F32,
        [CAPACITY, WIDTH],
        [WIDTH, WIDTH],
        &MatMulOptions::new(),
    )?;
    println!("{plan}");

    let x = plan.create_lhs(&mut graph, "x")?;
    let weights = plan.create_rhs(&mut graph, "weights")?;
    let rows = graph.add_mapped_variable(DType::U32, [], "rows")?;
    let y = matmul(&mut graph, &x.with_extent(0, &rows)?, &weights, &mut program, "y")?;
    graph.set_initial_value(&weights, &vec![0.5f32; WIDTH * WIDTH])?;
    let (input, output) = (graph.bind_input(&x)?, graph.bind_output(&y)?);
    let set_rows = graph.host_write(&rows, "rows")?;

    let mut engine = Engine::new(&graph.compile(program)?)?;
    let x = vec![1.0f32; CAPACITY * WIDTH];
    for rows in [1024u32, 300, 7] {
        let mut y = vec![0.0f32; CAPACITY * WIDTH];
        engine.write(&set_rows, &[rows])?;
        engine.run_with(&mut [input.bind(&x)?, output.bind(&mut y)?])?;
        let computed = y.chunks(WIDTH).filter(|row| row[0] == 128.0).count();
        println!("asked for {rows} rows, and {computed} were computed");
    }
    Ok(())
}
