//! Builds a small network once for any batch size, and serves it from several threads.
//!
//! `cargo run -p ir --example any_shape`

use ir::{Array, Builder, DType, Graph, Result, Runner, RunnerOptions, ValueInfo};

/// Two layers whose weights compute exclusive or.
fn exclusive_or(pairs: &ValueInfo) -> Result<Graph> {
    let mut b = Builder::new();
    let x = b.input_like("x", pairs)?;
    let w1 = b.weight("w1", Array::from_vec(&[2, 2], vec![1.0f32, -1.0, -1.0, 1.0])?)?;
    let w2 = b.weight("w2", Array::from_vec(&[2, 1], vec![1.0f32, 1.0])?)?;
    let differences = b.matmul(x, w1)?;
    let hidden = b.relu(differences)?;
    let y = b.matmul(hidden, w2)?;
    b.output("y", y)?;
    b.finish()
}

fn main() -> Result<()> {
    println!("{}", exclusive_or(&ValueInfo::new(DType::F32, [4, 2]))?);
    // For an ONNX file, this would be `Runner::new(&Model::load(path)?, &options)`.
    let runner = Runner::from_fn(|inputs| exclusive_or(&inputs[0].1), &RunnerOptions::new())?;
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
    println!("programs compiled: {}", runner.compilations());
    Ok(())
}
