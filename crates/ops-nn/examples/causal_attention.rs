//! Causal attention after a layer norm, compiled once and run on two different ragged batches.

use ops_nn::tilegraph::{DType, Engine, Graph, Sequence, Target};
use ops_nn::{AttentionOptions, attention_with, layer_norm};

const TOKENS: usize = 8;
const HEADS: usize = 2;
const SIZE: usize = 4;
const FEATURES: usize = HEADS * SIZE;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
    let values = Vec::from_iter((0..TOKENS * FEATURES).map(|i| (i as f32).sin()));
    let x = graph.add_constant([TOKENS, FEATURES], &values, "x")?;
    let scale = graph.add_constant([FEATURES], &[1.0f32; FEATURES], "scale")?;
    let bias = graph.add_constant([FEATURES], &[0.0f32; FEATURES], "bias")?;
    let offsets = graph.add_mapped_variable(DType::U32, [3], "offsets")?;
    let lengths = graph.add_mapped_variable(DType::U32, [3], "lengths")?;

    let x = layer_norm(&mut graph, &x, &scale, &bias, &mut program, "norm")?;
    let (x, causal) = (x.reshape([TOKENS, HEADS, SIZE])?, AttentionOptions::new().causal(true));
    let y = attention_with(&mut graph, &x, &x, &x, &offsets, &lengths, &causal, &mut program, "y")?;

    let (set_offsets, set_lengths) =
        (graph.host_write(&offsets, "offsets")?, graph.host_write(&lengths, "lengths")?);
    let first_feature = graph.host_read(&y.output.block([0..TOKENS, 0..1, 0..1])?, "y")?;
    let mut engine = Engine::new(&graph.compile(program)?)?;
    for (offsets, lengths) in [([0u32, 3, 5], [3u32, 2, 3]), ([0, 0, 0], [6, 0, 0])] {
        engine.write(&set_offsets, &offsets)?;
        engine.write(&set_lengths, &lengths)?;
        engine.run()?;
        println!("lengths {lengths:?}: {:.2?}", engine.read::<f32>(&first_feature)?);
    }
    Ok(())
}
