//! Training an ONNX model.

use std::path::PathBuf;
use std::sync::Mutex;

use ir::onnx::Shapes;
use ir::{Loss, Model, Optimizer, OptimizerState};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{copies, to_numpy};
use crate::call::{detached, lock};
use crate::errors::{Result, choose, invalid};
use crate::options::{Options, precision_named};
use crate::session::OnnxModel;

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct Training(pub(crate) ir::Training);

#[pymethods]
impl Training {
    #[new]
    #[pyo3(signature = (
        loss, optimizer, learning_rate, *, weight_decay = None, momentum = None, clip_norm = None, precision = None,
        freeze = Vec::new(), train_only = Vec::new(), seed = 0, optimizer_state = "on-chip",
    ))]
    #[allow(clippy::too_many_arguments, reason = "Python gives them by name")]
    fn new(
        loss: &str,
        optimizer: &str,
        learning_rate: f64,
        weight_decay: Option<f64>,
        momentum: Option<f64>,
        clip_norm: Option<f64>,
        precision: Option<&str>,
        freeze: Vec<String>,
        train_only: Vec<String>,
        seed: u64,
        optimizer_state: &str,
    ) -> Result<Self> {
        let losses = [
            ("cross-entropy", Loss::cross_entropy()),
            ("binary-cross-entropy", Loss::binary_cross_entropy()),
            ("soft-cross-entropy", Loss::soft_cross_entropy()),
            ("squared-error", Loss::squared_error()),
            ("l1", Loss::l1()),
            ("l1-norm", Loss::l1_norm()),
            ("output", Loss::output()),
        ];
        let rules = [
            ("sgd", Optimizer::sgd(learning_rate)),
            ("adam", Optimizer::adam(learning_rate)),
            ("adamw", Optimizer::adamw(learning_rate)),
            ("lamb", Optimizer::lamb(learning_rate)),
        ];
        let optimizer = choose("optimizer", optimizer, rules)?;
        let optimizer = weight_decay.into_iter().fold(optimizer, Optimizer::weight_decay);
        let optimizer = momentum.into_iter().fold(optimizer, Optimizer::momentum);
        let places = [("on-chip", OptimizerState::OnChip), ("off-chip", OptimizerState::OffChip)];
        let training = ir::Training::new(choose("loss", loss, losses)?, optimizer)
            .optimizer_state(choose("optimizer_state", optimizer_state, places)?)
            .seed(seed);
        let training = clip_norm.into_iter().fold(training, ir::Training::clip_norm);
        let training = precision
            .map(precision_named)
            .transpose()?
            .into_iter()
            .fold(training, ir::Training::precision);
        let training = freeze.iter().fold(training, |all, pattern| all.freeze(pattern));
        Ok(Self(train_only.iter().fold(training, |all, pattern| all.train_only(pattern))))
    }
}

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct Trainer {
    trainer: Mutex<ir::Trainer>,
    model: Model,
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(
        model: &OnnxModel,
        example: &Bound<'_, PyDict>,
        training: &Training,
        options: &Options,
    ) -> Result<Self> {
        let (arrays, model) = (copies(example)?, model.0.clone());
        detached(example.py(), || {
            let graph =
                model.graph(&arrays.iter().fold(Shapes::new(), |all, it| all.array(it.0, it.1)))?;
            // With sums, a loss that is not finite is seen before any weight changes.
            let training = training.0.clone().accumulate(true).whole_batches(true);
            let trainer = ir::Trainer::new(&graph, &training, &options.0)?;
            Ok(Self { trainer: Mutex::new(trainer), model })
        })
    }

    fn step(&self, batch: &Bound<'_, PyDict>) -> Result<f64> {
        let arrays = copies(batch)?;
        detached(batch.py(), || Ok(lock(&self.trainer).step(&arrays.pairs())?.loss()))
    }

    fn steps(&self, py: Python<'_>) -> Result<u64> {
        detached(py, || Ok(lock(&self.trainer).progress().steps))
    }

    fn weights<'py>(&self, py: Python<'py>) -> Result<Vec<(String, Bound<'py, PyAny>)>> {
        let mut weights = detached(py, || Ok(lock(&self.trainer).trained_weights()?))?;
        let names = Vec::from_iter(weights.iter().map(|it| it.0.to_owned()));
        names
            .into_iter()
            .map(|name| Ok((name.clone(), to_numpy(py, weights.take(&name)?)?)))
            .collect()
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        detached(py, || Ok(lock(&self.trainer).save_model(&self.model, path)?))
    }

    fn save_checkpoint(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        detached(py, || {
            if path.metadata().is_ok_and(|it| it.len() > 0) && !ir::Trainer::is_checkpoint(&path) {
                return Err(invalid(format_args!(
                    "{} is not a checkpoint, and so is not replaced; choose another path",
                    path.display()
                )));
            }
            Ok(lock(&self.trainer).save_checkpoint(path, None)?)
        })
    }

    fn restore_checkpoint(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        detached(py, || Ok(lock(&self.trainer).restore_checkpoint(path, None)?))
    }
}
