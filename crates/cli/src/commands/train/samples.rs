//! The data files, and how they are cut into batches.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueHint;
use formats::Array;
use ir::onnx::{Dim, Port, Shapes};
use ir::{DataOrder, Evaluation, Graph, Model, Ranks, Trainer};
use models::TuningOptions;

use super::course::ValidationFlags;
use crate::arrays::ArrayFile;
use crate::flags::{AnyModel, BadUsage, input_paths, read_inputs};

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
    /// The samples in one update, over all ranks, replicas and parts [default: an ONNX model's own, 8 to generate, or else 32]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Work through each batch in this many parts, which takes less memory
    #[arg(long, value_name = "N", default_value = "1")]
    accumulate: NonZeroUsize,
    /// The number of updates in all, resumed ones included
    #[arg(long, value_name = "N", conflicts_with = "epochs")]
    steps: Option<u64>,
    /// The number of passes over the samples [default: 3 for texts, or else 1]
    #[arg(long, value_name = "N")]
    epochs: Option<u64>,
    /// Take the samples in the order of the files
    #[arg(long)]
    no_shuffle: bool,
    /// Run an ONNX transformer on its padding too, even where the loss does not read that
    #[arg(long)]
    pub(super) no_packing: bool,
    /// The seed of shuffling, dropout and new weights [default: 0]
    #[arg(long, value_name = "N")]
    pub(super) seed: Option<u64>,
}

impl DataFlags {
    pub(super) fn seed(&self) -> u64 {
        self.seed.unwrap_or(0)
    }

    pub(super) fn files(&self, validation: &ValidationFlags, model: &Model) -> Vec<PathBuf> {
        let labels = self
            .labels
            .iter()
            .chain(&validation.validation_labels)
            .map(|flag| ArrayFile::new(flag).path);
        let inputs = [&self.input[..], &validation.validation].concat();
        input_paths(&AnyModel::Onnx(model.clone()), &inputs).into_iter().chain(labels).collect()
    }

    pub(super) fn tuning(&self, options: TuningOptions) -> TuningOptions {
        let options =
            options.seed(self.seed()).shuffle(!self.no_shuffle).accumulate(self.accumulate.get());
        let options = self.batch_size.into_iter().fold(options, |all, it| all.batch_size(it.get()));
        self.steps.into_iter().fold(
            self.epochs.into_iter().fold(options, TuningOptions::epochs),
            TuningOptions::steps,
        )
    }
}

/// The arrays of `--validation`, with their labels if training `has_labels`.
fn read_held_out(
    flags: &ValidationFlags,
    model: &Model,
    has_labels: bool,
) -> Result<Vec<(String, Array)>> {
    let mut arrays = read_inputs(&AnyModel::Onnx(model.clone()), &flags.validation)?;
    if has_labels && !flags.validation.is_empty() {
        let archive = flags
            .validation
            .iter()
            .map(PathBuf::from)
            .find(|it| it.extension().is_some_and(|it| it == "npz") && it.is_file());
        let path = flags.validation_labels.clone().or(archive);
        let path = path.ok_or_else(|| {
            BadUsage("give the labels of --validation with --validation-labels".into())
        })?;
        arrays.push((Trainer::LABELS.into(), ArrayFile::new(&path).read(Trainer::LABELS)?));
    }
    Ok(arrays)
}

/// An array like `like`, with these rows.
fn stack<'a>(like: &Array, rows: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<Array> {
    let mut array = Array::zeros(like.dtype(), &[&[rows.len()], &like.shape()[1..]].concat())?;
    array
        .as_mut_bytes()
        .chunks_mut(row_bytes(like).max(1))
        .zip(rows)
        .for_each(|(to, from)| to.copy_from_slice(from));
    Ok(array)
}

fn row_bytes(array: &Array) -> usize {
    array.shape()[1..].iter().product::<usize>() * array.dtype().size()
}

fn row(array: &Array, number: usize) -> &[u8] {
    &array.as_bytes()[number * row_bytes(array)..][..row_bytes(array)]
}

fn borrowed(arrays: &[(String, Array)]) -> Vec<(&str, &Array)> {
    arrays.iter().map(|(name, array)| (&**name, array)).collect()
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
    /// The same, to validate on.
    held_out: Vec<(String, Array)>,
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
    pub(super) fn read(
        flags: &DataFlags,
        validation: &ValidationFlags,
        model: &Model,
        machines: usize,
        is_pipelined: bool,
    ) -> Result<Self> {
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

        let fixed = fixed_rows(model);
        let parts = flags.accumulate.get().saturating_mul(machines);
        let usual = fixed.map_or(DEFAULT_BATCH_SIZE, |rows| rows.saturating_mul(parts));
        let batch_size = flags.batch_size.map_or(usual, NonZeroUsize::get).min(count.unwrap_or(1));
        let order = count.map(|count| DataOrder::new(count, batch_size)).transpose()?;
        let order =
            order.map(|order| if flags.no_shuffle { order } else { order.shuffle(flags.seed()) });
        let epoch = order.as_ref().map_or(1, DataOrder::steps_per_epoch);
        let steps = flags.steps.unwrap_or(epoch.saturating_mul(flags.epochs.unwrap_or(1)));
        // A pipeline counts only the micro-batches that are full.
        let rows = fixed.unwrap_or(if is_pipelined {
            (batch_size / parts).max(1)
        } else {
            batch_size.div_ceil(parts)
        });
        let mut held_out = read_held_out(validation, model, flags.labels.is_some())?;
        held_out.retain(|it| constants.iter().all(|constant| constant.0 != it.0));
        Ok(Self { arrays, inputs, held_out, constants, order, batch_size, rows, steps })
    }

    /// Whether a batch takes more than one run.
    pub(super) fn accumulates(&self) -> bool {
        self.batch_size > self.rows
    }

    /// The flags that would give each of the `machines` this many runs in a step.
    pub(super) fn flags_for_runs(&self, model: &Model, runs: usize, machines: usize) -> String {
        let least = fixed_rows(model).unwrap_or(1).saturating_mul(runs).saturating_mul(machines);
        match self.batch_size < least {
            true => format!(
                "--accumulate {runs}, and a --batch-size and data of at least {least} samples"
            ),
            false => format!("--accumulate {runs}"),
        }
    }

    /// The whole runs in a batch.
    pub(super) fn runs(&self) -> usize {
        self.batch_size / self.rows.max(1)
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
        trainer.check_batch(&borrowed(&self.arrays))
    }

    pub(super) fn check_held_out(&self, trainer: &Trainer) -> ir::Result<()> {
        if self.held_out.is_empty() {
            return Ok(());
        }
        trainer.check_batch_size(trainer.check_batch(&borrowed(&self.held_out))?)
    }

    /// On this rank's share, which may be none.
    pub(super) fn evaluate(&self, trainer: &mut Trainer) -> ir::Result<Evaluation> {
        let is_empty = self.held_out.iter().all(|it| it.1.is_empty());
        if is_empty {
            Ok(Evaluation::default())
        } else {
            trainer.evaluate(&borrowed(&self.held_out))
        }
    }

    /// Keeps one sample of every so many as there are ranks, and as large a share of what is held out.
    pub(super) fn keep_share(&mut self, ranks: &Ranks) -> Result<()> {
        let (rank, count, rows) = (ranks.rank(), ranks.count(), self.rows);
        if count == 1 || self.order.is_none() {
            return Ok(());
        }
        // Validation goes by whole runs, so that only the last is short.
        for (arrays, at_once) in [(&mut self.arrays, 1), (&mut self.held_out, rows)] {
            for (_, all) in arrays {
                let own =
                    Vec::from_iter((0..all.shape()[0]).filter(|it| it / at_once % count == rank));
                *all = stack(all, own.iter().map(|&it| row(all, it)))?;
            }
        }
        Ok(())
    }

    /// Checks each rank's share of the first batch, and of an epoch's last if the run gets there.
    pub(super) fn check_batch_sizes(&self, trainer: &Trainer, ranks: usize) -> ir::Result<()> {
        let Some(order) = &self.order else { return Ok(()) };
        let steps = [0, order.steps_per_epoch() - 1].into_iter().filter(|&step| step < self.steps);
        let sizes = steps.map(|step| order.rows(step).len());
        let mut shares = sizes.flat_map(|size| [size / ranks, size.div_ceil(ranks)]);
        shares.try_for_each(|share| trainer.check_batch_size(share))
    }

    /// Gives `take` the batch of a step, whose samples come from the ranks that keep them.
    pub(super) fn with_batch<T>(
        &self,
        step: u64,
        ranks: &Ranks,
        take: impl FnOnce(&[(&str, &Array)]) -> ir::Result<T>,
    ) -> Result<T> {
        let Some(order) = &self.order else { return Ok(take(&borrowed(&self.arrays))?) };
        let (rows, count, mut arrays) = (order.rows(step), ranks.count(), Vec::new());
        for (name, kept) in &self.arrays {
            let own = rows
                .iter()
                .filter(|&it| it % count == ranks.rank())
                .map(|it| row(kept, it / count));
            let shares = ranks.gather(&Vec::from_iter(own).concat())?;
            let mut shares =
                Vec::from_iter(shares.iter().map(|it| it.chunks_exact(row_bytes(kept).max(1))));
            let batch: Option<Vec<_>> = rows
                .iter()
                .map(|it| shares[it % count].next().or((row_bytes(kept) == 0).then_some(&[])))
                .collect();
            let batch = batch.context("the ranks have different samples; start them all alike")?;
            arrays.push((name.clone(), stack(kept, batch.into_iter())?));
        }
        Ok(take(&borrowed(&arrays))?)
    }
}

/// The samples in a run, if the model's file has fixed that number.
fn fixed_rows(model: &Model) -> Option<usize> {
    model.inputs().iter().find_map(|input| match input.dims()?.first()? {
        &Dim::Fixed(rows) => Some(rows),
        _ => None,
    })
}
