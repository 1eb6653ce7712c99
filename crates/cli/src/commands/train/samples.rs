//! The data files, and how they are cut into batches.

use std::borrow::Cow;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueHint;
use formats::Array;
use ir::onnx::{Dim, Port, Shapes};
use ir::{DataOrder, Graph, Model, Trainer};

use crate::arrays::ArrayFile;
use crate::flags::{AnyModel, input_paths, read_inputs};

const DEFAULT_BATCH_SIZE: usize = 32;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Data")]
pub(super) struct DataFlags {
    /// One of the model's inputs, with all the samples along its first axis, in a .npy, .npz or .pb
    /// file. Several may follow one flag
    #[arg(long, value_name = "NAME=FILE", value_hint = ValueHint::FilePath)]
    input: Vec<OsString>,
    /// The class or the target of each sample, in such a file
    #[arg(long, value_name = "FILE")]
    pub(super) labels: Option<PathBuf>,
    /// The samples in one update, over all ranks and parts [default: the model's own, or else 32]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Work through each batch in this many parts, which takes less memory
    #[arg(long, value_name = "N", default_value = "1")]
    accumulate: NonZeroUsize,
    /// The number of updates in all, resumed ones included
    #[arg(long, value_name = "N", conflicts_with = "epochs")]
    steps: Option<u64>,
    /// The number of passes over the samples [default: 1]
    #[arg(long, value_name = "N")]
    epochs: Option<u64>,
    /// Take the samples in the order of the files
    #[arg(long)]
    no_shuffle: bool,
    /// The seed of shuffling and dropout [default: 0]
    #[arg(long, value_name = "N")]
    pub(super) seed: Option<u64>,
}

impl DataFlags {
    pub(super) fn seed(&self) -> u64 {
        self.seed.unwrap_or(0)
    }

    pub(super) fn files(&self, model: &Model) -> Vec<PathBuf> {
        let labels = self.labels.as_ref().map(|flag| ArrayFile::new(flag).path);
        input_paths(&AnyModel::Onnx(model.clone()), &self.input).into_iter().chain(labels).collect()
    }
}

/// Checks all of a file's shape but the number of its samples.
fn check_shape(port: &Port, shape: &[usize]) -> Result<()> {
    let fits = |(dim, &size): (&Dim, _)| !matches!(dim, &Dim::Fixed(fixed) if fixed != size);
    let suits =
        |dims: &[Dim]| dims.len() == shape.len() && dims.iter().zip(shape).skip(1).all(fits);
    ensure!(
        port.dims().is_none_or(suits),
        "the file of `{}` has the shape {shape:?}, but the model takes {port}, with any number of \
         samples along the first axis",
        port.name()
    );
    Ok(())
}

/// Whether the file of an input that has a default holds samples: the model gives it the same first
/// dimension as some input that has none, and it does not have the one shape that the model allows.
fn has_samples(model: &Model, port: &Port, array: &Array) -> bool {
    let Some(first) = port.dims().and_then(<[Dim]>::first) else { return false };
    model.inputs().iter().any(|other| other.dims().and_then(<[Dim]>::first) == Some(first))
        && array.shape().first().is_some_and(|&size| *first != Dim::Fixed(size))
}

/// Every sample, and what each step takes of them.
pub(super) struct Samples {
    /// The model's inputs, and then any labels.
    arrays: Vec<(String, Array)>,
    inputs: usize,
    /// New values for inputs that have defaults, which are the same for every sample.
    constants: Vec<(String, Array)>,
    /// A model with no inputs has none, and each step sees all its labels.
    pub(super) order: Option<DataOrder>,
    batch_size: usize,
    /// The samples in one run of the model.
    rows: usize,
    pub(super) steps: u64,
}

impl Samples {
    pub(super) fn read(flags: &DataFlags, model: &Model, ranks: usize) -> Result<Self> {
        let mut arrays = read_inputs(&AnyModel::Onnx(model.clone()), &flags.input)?;
        let constants = Vec::from_iter(arrays.extract_if(.., |(name, array)| {
            let port = model.optional_inputs().iter().find(|port| port.name() == name);
            port.is_some_and(|port| !has_samples(model, port, array))
        }));
        for (name, array) in &arrays {
            ensure!(
                !array.shape().is_empty(),
                "the file of `{name}` holds a scalar; put its samples along a first axis"
            );
        }
        for input in model.inputs() {
            let missing = || {
                format!("the model needs {input}; give it with --input {}=FILE.npy", input.name())
            };
            let given =
                arrays.iter().find(|array| array.0 == input.name()).with_context(missing)?;
            check_shape(input, given.1.shape())?;
        }
        let (inputs, count) = (arrays.len(), arrays.first().map(|array| array.1.shape()[0]));
        if let Some(path) = &flags.labels {
            arrays.push((Trainer::LABELS.into(), ArrayFile::new(path).read(Trainer::LABELS)?));
        }

        let fixed = model.inputs().iter().find_map(|input| match input.dims()?.first()? {
            &Dim::Fixed(rows) => Some(rows),
            _ => None,
        });
        let parts = flags.accumulate.get().saturating_mul(ranks);
        let usual = fixed.map_or(DEFAULT_BATCH_SIZE, |rows| rows.saturating_mul(parts));
        let batch_size = flags.batch_size.map_or(usual, NonZeroUsize::get).min(count.unwrap_or(1));
        let order = count.map(|count| DataOrder::new(count, batch_size)).transpose()?;
        let order =
            order.map(|order| if flags.no_shuffle { order } else { order.shuffle(flags.seed()) });
        let epoch = order.as_ref().map_or(1, DataOrder::steps_per_epoch);
        let steps = flags.steps.unwrap_or(epoch.saturating_mul(flags.epochs.unwrap_or(1)));
        let rows = fixed.unwrap_or(batch_size.div_ceil(parts));
        Ok(Self { arrays, inputs, constants, order, batch_size, rows, steps })
    }

    /// Whether a batch takes more than one run.
    pub(super) fn accumulates(&self) -> bool {
        self.batch_size > self.rows
    }

    /// The model for one run's samples.
    pub(super) fn graph(&self, model: &Model) -> Result<Graph> {
        let shapes =
            self.arrays[..self.inputs].iter().fold(Shapes::new(), |shapes, (name, array)| {
                shapes.shape(name, [&[self.rows], &array.shape()[1..]].concat())
            });
        let shapes =
            self.constants.iter().fold(shapes, |all, (name, array)| all.constant(name, array));
        model.graph(&shapes).map_err(|error| match error {
            // The shapes that it names are a run's, which the user has never seen.
            ir::Error::ForInputs { cause, .. } => {
                let inputs = self.arrays[..self.inputs].iter();
                let inputs =
                    inputs.map(|(name, it)| format!("`{name}` {}{:?}", it.dtype(), it.shape()));
                let inputs = Vec::from_iter(inputs).join(", ");
                anyhow!("{cause}\nthe inputs are {inputs}, taken {} samples at a time", self.rows)
            }
            other => other.into(),
        })
    }

    /// Checks all the samples at once, so that a bad one is named by its row in the file.
    pub(super) fn check(&self, trainer: &Trainer) -> ir::Result<usize> {
        trainer
            .check_batch(&Vec::from_iter(self.arrays.iter().map(|(name, array)| (&**name, array))))
    }

    /// Checks each rank's share of the first batch, and of an epoch's last if the run gets there.
    pub(super) fn check_batch_sizes(&self, trainer: &Trainer, ranks: usize) -> ir::Result<()> {
        let Some(order) = &self.order else { return Ok(()) };
        let steps = [0, order.steps_per_epoch() - 1].into_iter().filter(|&step| step < self.steps);
        let sizes = steps.map(|step| order.rows(step).len());
        let mut shares = sizes.flat_map(|size| [size / ranks, size.div_ceil(ranks)]);
        shares.try_for_each(|share| trainer.check_batch_size(share))
    }

    /// Gives `take` the batch of a step.
    pub(super) fn with_batch<T>(
        &self,
        step: u64,
        take: impl FnOnce(&[(&str, &Array)]) -> ir::Result<T>,
    ) -> ir::Result<T> {
        let mut arrays = Vec::new();
        for (name, all) in &self.arrays {
            let batch = self.order.as_ref().map(|order| order.batch(step, all)).transpose()?;
            arrays.push((&**name, batch.map_or(Cow::Borrowed(all), Cow::Owned)));
        }
        take(&Vec::from_iter(arrays.iter().map(|(name, array)| (*name, &**array))))
    }
}
