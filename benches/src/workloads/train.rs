//! Whole training steps.

use anyhow::Context;
use ir::onnx::Shapes;
use ir::{Array, Builder, DType, Graph, Loss, Model, Optimizer, SessionOptions, Trainer, Training};

use crate::{Prepared, Result, data};

struct Steps {
    trainer: Trainer,
    batch: Vec<(&'static str, Array)>,
    loss: f64,
}

impl Prepared for Steps {
    fn step(&mut self) -> Result<()> {
        let batch = Vec::from_iter(self.batch.iter().map(|(name, array)| (*name, array)));
        self.loss = self.trainer.step(&batch)?.loss();
        Ok(())
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(data::sample(&[self.loss]))
    }
}

fn steps(
    graph: &Graph,
    training: &Training,
    batch: Vec<(&'static str, Array)>,
    threads: usize,
) -> Result<Box<dyn Prepared>> {
    let trainer = Trainer::new(graph, training, &SessionOptions::new().threads(threads))?;
    Ok(Box::new(Steps { trainer, batch, loss: f64::NAN }))
}

fn uniform(stream: u32, shape: &[usize], bound: f64) -> Result<Array> {
    let values = data::uniform_in(stream, shape.iter().product(), -bound, bound);
    Ok(Array::from_vec(shape, values.to_vec())?)
}

fn integers(stream: u32, shape: &[usize], range: std::ops::Range<u32>) -> Result<Array> {
    let values = data::integers(stream, shape.iter().product(), range.end - range.start);
    Ok(Array::from_vec(shape, values.iter().map(|&x| i64::from(range.start + x)).collect())?)
}

pub(super) fn mlp(threads: usize) -> Result<Box<dyn Prepared>> {
    let mut b = Builder::new();
    let mut x = b.input("x", DType::F32, [256, 784])?;
    for (layer, shape) in (0..).zip([[784, 1024], [1024, 1024], [1024, 10]]) {
        let matrix = b.weight(&format!("w{layer}"), uniform(3 + layer, &shape, 0.05)?)?;
        let bias = b.weight(&format!("b{layer}"), uniform(6 + layer, &shape[1..], 0.05)?)?;
        let input = if layer == 0 { x } else { b.relu(x)? };
        let product = b.matmul(input, matrix)?;
        x = b.add(product, bias)?;
    }
    b.output("logits", x)?;
    let batch = vec![("x", uniform(1, &[256, 784], 1.0)?), ("labels", integers(2, &[256], 0..10)?)];
    steps(&b.finish()?, &Training::new(Loss::cross_entropy(), Optimizer::sgd(0.01)), batch, threads)
}

pub(super) fn tiny(threads: usize) -> Result<Box<dyn Prepared>> {
    let mut b = Builder::new();
    let mut x = b.weight("a", uniform(1, &[1, 8], 4.0)?)?;
    for (stream, name) in [(2, "b"), (3, "c")] {
        let matrix = b.weight(name, uniform(stream, &[8, 8], 4.0)?)?;
        x = b.matmul(x, matrix)?;
    }
    b.output("y", x)?;
    steps(
        &b.finish()?,
        &Training::new(Loss::l1_norm().scale(0.26), Optimizer::sgd(0.321)),
        Vec::new(),
        threads,
    )
}

pub(super) fn distilbert(threads: usize) -> Result<Box<dyn Prepared>> {
    const SHAPE: [usize; 2] = [8, 128];
    let path = std::env::var_os("DISTILBERT_ONNX").context(
        "set DISTILBERT_ONNX to a DistilBERT model that xtask/python/export_transformers.py wrote",
    )?;
    let shapes = Shapes::new().shape("input_ids", SHAPE).shape("attention_mask", SHAPE);
    let batch = vec![
        ("input_ids", integers(1, &SHAPE, 1000..30000)?),
        ("attention_mask", integers(1, &SHAPE, 1..2)?),
        ("labels", integers(2, &SHAPE[..1], 0..2)?),
    ];
    let training = Training::new(Loss::cross_entropy(), Optimizer::adamw(2e-6));
    steps(&Model::load(path)?.graph(&shapes)?, &training, batch, threads)
}

pub(super) fn resnet18(threads: usize) -> Result<Box<dyn Prepared>> {
    const SHAPE: [usize; 4] = [16, 3, 224, 224];
    let folder = std::env::var_os("PERCEPTION_MODELS")
        .context("set PERCEPTION_MODELS to the folder that xtask/python/pytorch_resnet.py fills")?;
    let model = Model::load(std::path::Path::new(&folder).join("resnet18-training/model.onnx"))?;
    let images = Array::from_slice::<f32>(&SHAPE, &data::uniform(1, SHAPE.iter().product()))?;
    let batch = vec![("x", images), ("labels", integers(2, &SHAPE[..1], 0..10)?)];
    let training = Training::new(Loss::cross_entropy(), Optimizer::sgd(1e-3));
    steps(&model.graph(&Shapes::new().shape("x", SHAPE))?, &training, batch, threads)
}
