//! Saving copies only a small part of the weights at a time.

use anyhow::{Result, ensure};
use ir::onnx::Shapes;
use ir::{Array, DType, Loss, Model, Optimizer, SessionOptions, Trainer, Training};

use crate::counting::measure;
use crate::wire::{FLOAT, INT64, external, graph, header, model, node, port};

const ROWS: usize = 1 << 14;
const WIDTH: usize = 512;

pub(crate) fn saving_copies_no_whole_weight() -> Result<()> {
    let (folder, bytes) = (tempfile::tempdir()?, ROWS * WIDTH * DType::F32.size());
    let path = |name| folder.path().join(name);
    let stored =
        |name| external(header(name, FLOAT, &[ROWS as i64, WIDTH as i64]), &[("location", "data")]);
    let nodes = ["a = Gather(trained, x)", "b = Gather(frozen, x)", "y = Add(a, b)"].map(node);
    let main =
        graph(&[port("x", INT64, "1")], &nodes, "y").each(5, ["trained", "frozen"].map(stored));
    std::fs::File::create(path("data"))?.set_len(bytes as u64)?;
    std::fs::write(path("model.onnx"), model(17, main))?;

    let model = Model::load(path("model.onnx"))?;
    let training = Training::new(Loss::output(), Optimizer::sgd(WIDTH as f64)).freeze("frozen");
    let mut trainer =
        Trainer::new(&model.graph(&Shapes::new())?, &training, &SessionOptions::new())?;
    trainer.step(&[("x", &Array::from_vec(&[1], vec![-1i64])?)])?;
    let (saved, usage) = measure(|| {
        trainer.save_checkpoint(path("state"), None)?;
        trainer.save_model(&model, path("saved.onnx"))
    });
    saved?;
    ensure!(usage.peak < bytes / 4, "saving tables of {bytes} bytes took {usage:?}");
    let saved = Model::load(path("saved.onnx"))?;
    let table = saved.weights().next().expect("the model has weights").1.load()?;
    let (untouched, last) = table.as_slice::<f32>()?.split_at((ROWS - 1) * WIDTH);
    ensure!(
        last == [-1.0; WIDTH] && untouched[untouched.len() - WIDTH..] == [0.0; WIDTH],
        "it saved {last:?}"
    );
    Ok(())
}
