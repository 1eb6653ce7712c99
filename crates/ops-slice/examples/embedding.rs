//! Plans an embedding for an IPU, looks up some tokens, and takes one step of gradient descent.

use ops_slice::tilegraph::{DType, Engine, Graph, Sequence, Target};
use ops_slice::{
    EmbeddingOptions, EmbeddingPlan, SliceOptions, Update, multi_slice_with, multi_update_with,
};

const WORDS: usize = 30_000;
const WIDTH: usize = 4;
const TOKENS: [u32; 5] = [7, 29_999, 7, 12, 7];

fn main() -> ops_slice::Result<()> {
    let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
    let (shape, lookups) = ([WORDS, WIDTH], TOKENS.len());
    let plan = EmbeddingPlan::new(&graph, DType::F32, shape, lookups, &EmbeddingOptions::new())?;
    println!("{plan}\n");

    let table = plan.create_table(&mut graph, "table")?;
    let tokens = plan.create_indices(&mut graph, DType::U32, "tokens")?;
    graph.set_initial_value(&table, &Vec::from_iter((0..WORDS * WIDTH).map(|i| i as f32)))?;

    // For a loss of half the sum of their squares, the vectors are their own gradients.
    let options = SliceOptions::new().plan(&plan).update(Update::Add).scale(-0.25);
    let vectors =
        multi_slice_with(&mut graph, &table, &tokens, 0, &options, &mut program, "embed")?;
    multi_update_with(&mut graph, &table, &vectors, &tokens, 0, &options, &mut program, "learn")?;

    let (input, output) =
        (graph.host_write(&tokens, "tokens")?, graph.host_read(&vectors, "vectors")?);
    let mut engine = Engine::new(&graph.compile(program)?)?;
    engine.write(&input, &TOKENS)?;
    for step in 0..2 {
        engine.run()?;
        println!("step {step}");
        for (token, vector) in TOKENS.iter().zip(engine.read::<f32>(&output)?.chunks(WIDTH)) {
            println!("{token:>8}: {vector:?}");
        }
    }
    Ok(())
}
