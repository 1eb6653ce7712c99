//! A small classifier with dropout, and its data, for the tests of long runs.

use formats::{Array, npy};
use ir::{Builder, DType};
use tempfile::TempDir;

pub(crate) const TRAIN: &str =
    "train model.onnx --input x=x.npy --labels labels.npy --loss cross-entropy";

/// Holds the files that [`TRAIN`] names: 37 samples, and a model for 4 at a time.
pub(crate) fn folder() -> anyhow::Result<TempDir> {
    let waves = |shape: [usize; 2], step: f32| {
        Array::from_vec(&shape, (0..shape[0] * shape[1]).map(|i| (step * i as f32).sin()).collect())
    };
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [4, 6])?;
    let up = b.weight("up", waves([6, 16], 1.3)?)?;
    let down = b.weight("down", waves([16, 3], 2.1)?)?;
    let hidden = b.matmul(x, up)?;
    let hidden = b.relu(hidden)?;
    let hidden = b.dropout(hidden, 0.2)?;
    let logits = b.matmul(hidden, down)?;
    b.output("logits", logits)?;

    let folder = tempfile::tempdir()?;
    b.finish()?.save_onnx(folder.path().join("model.onnx"), &[])?;
    npy::write(folder.path().join("x.npy"), &waves([37, 6], 0.7)?)?;
    let labels = Array::from_vec(&[37], (0..37i64).map(|i| i * i % 7 % 3).collect())?;
    npy::write(folder.path().join("labels.npy"), &labels)?;
    Ok(folder)
}
