//! Builds a small classifier, trains it to tell a disc from the square around it, and evaluates it.
//!
//! `cargo run -p ir --example train [-- OUT.onnx]`

use ir::{
    Activation, Array, Builder, DType, Data, DataOrder, Graph, Loss, Optimizer, Result,
    SessionOptions, Trainer, Training, Value,
};

const BATCH: usize = 50;
const EPOCHS: u64 = 30;

fn dense(b: &mut Builder, name: &str, x: Value, outputs: usize, seed: u64) -> Result<Value> {
    let inputs = b.info(x)?.dim(1)?;
    let bound = (inputs as f64).sqrt().recip();
    let first = Data::uniform(DType::F32, [inputs, outputs], -bound..bound, seed)?;
    let weight = b.weight(&format!("{name}.weight"), first)?;
    let bias = b.weight(&format!("{name}.bias"), Data::zeros(DType::F32, [outputs]))?;
    let product = b.matmul(x, weight)?;
    b.add(product, bias)
}

/// The network for a number of points. The loss is taken of its first output.
fn network(points: usize) -> Result<Graph> {
    let mut b = Builder::new();
    let x = b.input("points", DType::F32, [points, 2])?;
    let hidden = dense(&mut b, "hidden", x, 16, 1)?;
    let hidden = b.activation(Activation::Relu, hidden)?;
    let logits = dense(&mut b, "head", hidden, 2, 2)?;
    b.output("logits", logits)?;
    let classes = b.argmax(logits, 1)?;
    b.output("classes", classes)?;
    b.finish()
}

/// Random points, and whether each lies in the disc.
fn samples(count: usize, seed: u64) -> Result<(Array, Array)> {
    let points = Data::uniform(DType::F32, [count, 2], -1.0..1.0, seed)?.load()?.into_owned();
    let inside = points.as_slice::<f32>()?.chunks(2).map(|p| i64::from(p[0].hypot(p[1]) < 0.8));
    let labels = Array::from_vec(&[count], inside.collect())?;
    Ok((points, labels))
}

fn main() -> Result<()> {
    let (points, labels) = samples(1000, 3)?;
    let training = Training::new(Loss::cross_entropy(), Optimizer::adam(0.02));
    let mut trainer = Trainer::new(&network(BATCH)?, &training, &SessionOptions::new())?;
    let order = DataOrder::new(labels.len(), BATCH)?.shuffle(0);
    for number in 0..EPOCHS * order.steps_per_epoch() {
        let (points, labels) = (order.batch(number, &points)?, order.batch(number, &labels)?);
        let step = trainer.step(&[("points", &points), (Trainer::LABELS, &labels)])?;
        if number % 100 == 0 {
            println!("step {number}: loss {:.4}", step.loss());
        }
    }

    // A second graph, of another batch size, on the trainer's own weights.
    let ((points, labels), graph) = (samples(500, 4)?, network(500)?);
    let mut evaluation = trainer.session().beside(&graph, &SessionOptions::new())?;
    let classes = evaluation.run(&[("points", &points)])?["classes"].to_f64();
    let right = classes.iter().zip(labels.to_f64()).filter(|(x, y)| *x == y).count();
    println!("{right} of {} new points are classed rightly", labels.len());
    assert!(right * 10 >= labels.len() * 9, "the network has not learnt the disc");

    if let Some(path) = std::env::args_os().nth(1) {
        graph.save_onnx(path, &trainer.trained_weights()?.pairs())?;
    }
    Ok(())
}
