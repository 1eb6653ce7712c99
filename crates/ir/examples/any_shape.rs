//! Builds a small network for whatever batch size it is given, and serves it from several threads.
//!
//! `cargo run -p ir --example any_shape`

use ir::{Array, Builder, DType, Graph, Result, Runner, RunnerOptions};

/// Two layers whose weights compute exclusive or.
fn exclusive_or(batch: usize) -> Result<Graph> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [batch, 2])?;
    let w1 = b.weight("w1", Array::from_vec(&[2, 2], vec![1.0f32, -1.0, -1.0, 1.0])?)?;
    let w2 = b.weight("w2", Array::from_vec(&[2, 1], vec![1.0f32, 1.0])?)?;
    let differences = b.matmul(x, w1)?;
    let hidden = b.relu(differences)?;
    let y = b.matmul(hidden, w2)?;
    b.output("y", y)?;
    b.finish()
}

fn main() -> Result<()> {
    println!("{}", exclusive_or(4)?);
    // For an ONNX file, this would be `Runner::new(&Model::load(path)?, &options)`.
    let runner =
        Runner::from_fn(|inputs| exclusive_or(inputs[0].1.dim(0)?), &RunnerOptions::new())?;
    let answer = |pairs: &[[f32; 2]]| -> Result<()> {
        let x = Array::from_vec(&[pairs.len(), 2], pairs.concat())?;
        println!("{pairs:?} -> {:?}", runner.run(&[("x", &x)])?["y"].as_slice::<f32>()?);
        Ok(())
    };
    let pairs = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]];
    std::thread::scope(|scope| {
        let threads = [0..2, 2..4, 0..4].map(|rows| scope.spawn(|| answer(&pairs[rows])));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })?;
    println!("{} programs were compiled, on one copy of the weights", runner.compilations());
    Ok(())
}
