//! The data files, and how they are cut into batches.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use formats::{Array, npy};
use ir::onnx::{Dim, Shapes};
use ir::{DataOrder, Graph, Model, Trainer};

use crate::model_flags::{read_inputs, split_input};

const DEFAULT_BATCH_SIZE: usize = 32;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Data")]
pub(super) struct DataFlags {
    /// One of the model's inputs, with all the samples along its first axis. Repeatable
    #[arg(long, value_name = "NAME=FILE.npy", num_args = 1..)]
    input: Vec<String>,
    /// The class or the target of each sample
    #[arg(long, value_name = "FILE.npy")]
    pub(super) labels: Option<PathBuf>,
    /// The samples in one update [default: the model's own, or else 32]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Work through each batch in this many parts, which takes less memory
    #[arg(long, value_name = "N", default_value = "1")]
    accumulate: NonZeroUsize,
    /// The number of updates
    #[arg(long, value_name = "N", conflicts_with = "epochs")]
    steps: Option<u64>,
    /// The number of passes over the samples [default: 1]
    #[arg(long, value_name = "N")]
    epochs: Option<u64>,
    /// Take the samples in the order of the files
    #[arg(long)]
    no_shuffle: bool,
    /// The seed of shuffling and dropout
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,
}

impl DataFlags {
    pub(super) fn files(&self, model: &Model) -> Result<Vec<&Path>> {
        let inputs = self.input.iter().map(|flag| Ok(split_input(model, flag)?.1));
        inputs.chain(self.labels.as_deref().map(Ok)).collect()
    }
}

/// Every sample, and what each step takes of them.
pub(super) struct Samples {
    /// The model's inputs, and then any labels.
    arrays: Vec<(String, Array)>,
    inputs: usize,
    /// A model with no inputs has none, and each step sees all its labels.
    pub(super) order: Option<DataOrder>,
    batch_size: usize,
    /// The samples in one run of the model.
    rows: usize,
    pub(super) steps: u64,
}

impl Samples {
    pub(super) fn read(flags: &DataFlags, model: &Model, ranks: usize) -> Result<Self> {
        let mut arrays = read_inputs(model, &flags.input)?;
        for (name, array) in &arrays {
            ensure!(
                !array.shape().is_empty(),
                "the file of `{name}` holds a scalar; put its samples along a first axis"
            );
        }
        for input in model.inputs() {
            let is_given = arrays.iter().any(|array| array.0 == input.name());
            ensure!(
                is_given,
                "the model needs {input}; give it with --input {}=FILE.npy",
                input.name()
            );
        }
        let (inputs, count) = (arrays.len(), arrays.first().map(|array| array.1.shape()[0]));
        if let Some(path) = &flags.labels {
            arrays.push((Trainer::LABELS.into(), npy::read(path)?));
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
            order.map(|order| if flags.no_shuffle { order } else { order.shuffle(flags.seed) });
        let epoch = order.map_or(1, |order| order.steps_per_epoch());
        let steps = flags.steps.unwrap_or(epoch.saturating_mul(flags.epochs.unwrap_or(1)));
        let rows = fixed.unwrap_or(batch_size.div_ceil(parts));
        Ok(Self { arrays, inputs, order, batch_size, rows, steps })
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
        Ok(model.graph(&shapes)?)
    }

    /// Checks all the samples at once, so that a bad one is named by its row in the file.
    pub(super) fn check(&self, trainer: &Trainer) -> ir::Result<usize> {
        trainer
            .check_batch(&Vec::from_iter(self.arrays.iter().map(|(name, array)| (&**name, array))))
    }

    /// Checks each rank's share of the first batch, and of an epoch's last if the run gets there.
    pub(super) fn check_batch_sizes(&self, trainer: &Trainer, ranks: usize) -> ir::Result<()> {
        let Some(order) = self.order else { return Ok(()) };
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
            let batch = self.order.map(|order| order.batch(step, all)).transpose()?;
            arrays.push((&**name, batch.map_or(Cow::Borrowed(all), Cow::Owned)));
        }
        take(&Vec::from_iter(arrays.iter().map(|(name, array)| (*name, &**array))))
    }
}
