//! Finds the edges of a square, and shows what the same layer would cost on a Mk2 at full size.
//!
//! `cargo run -p ops-conv --example edges`

use ops_conv::tilegraph::{DType, Engine, Graph, Sequence, Target};
use ops_conv::{ConvOptions, ConvPlan, Result, Window, convolution};

const SIDE: usize = 8;

fn main() -> Result<()> {
    let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
    let is_inside = |at: usize| (2..6).contains(&(at / SIDE)) && (2..6).contains(&(at % SIDE));
    let square = Vec::from_iter((0..SIDE * SIDE).map(|at| f32::from(u8::from(is_inside(at)))));
    let image = graph.add_constant([1, 1, SIDE, SIDE], &square, "image")?;
    let laplacian = [0.0f32, -1.0, 0.0, -1.0, 4.0, -1.0, 0.0, -1.0, 0.0];
    let weights = graph.add_constant([1, 1, 3, 3], &laplacian, "weights")?;

    let window = Window::new([3, 3]).padding([1, 1], [1, 1]);
    let relu = ConvOptions::new().clamp(0.0, f32::INFINITY);
    let edges = convolution(&mut graph, &image, &weights, &window, &relu, &mut program, "edges")?;
    let result = graph.host_read(&edges, "edges")?;
    let mut engine = Engine::new(&graph.compile(program)?)?;
    engine.run()?;
    engine.read::<f32>(&result)?.chunks(SIDE).for_each(|row| println!("{row:?}"));

    let (mk2, input, weights) = (Graph::new(Target::mk2()), [4, 64, 56, 56], [64, 64, 3, 3]);
    println!("\n{}", ConvPlan::new(&mk2, DType::F16, input, weights, &window, &relu)?);
    Ok(())
}
