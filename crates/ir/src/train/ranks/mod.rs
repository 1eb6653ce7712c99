//! Data parallelism over MPI.

#[cfg_attr(not(feature = "mpi"), path = "no_job.rs")]
mod job;

use std::fmt;

use formats::Array;
use job::{Job, Summable};
use tilegraph::{DType, Element};

use super::{Evaluation, Progress, Step, Trainer};
use crate::error::require;
use crate::{Error, Result};

/// Gradients are merged into messages of up to this many elements.
const BUCKET: usize = 1 << 22;

/// This process's place in an MPI job, in which each rank trains on its share of every batch. The same code
/// serves a process that is [alone](Self::alone).
///
/// Every rank makes the same calls in the same order, and ends with [`finish`](Self::finish). One
/// that exits without it has failed, and `mpirun` then ends the job.
pub struct Ranks(Option<Job>);

impl Ranks {
    /// The only rank, with no MPI.
    pub fn alone() -> Self {
        Self(None)
    }

    /// Joins the job that `mpirun` started, or else is a job of one rank. A process can do so once, and needs the
    /// feature `mpi`.
    pub fn join() -> Result<Self> {
        Job::join().map(Some).map(Self)
    }

    /// This rank's number, counting from 0.
    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, |it| it.place()[0])
    }

    /// The number of ranks.
    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(1, |it| it.place()[1])
    }

    /// Gives every rank's trainer the state of rank 0's, as after it has restored a checkpoint. Validations are
    /// left to that one.
    pub fn sync(&self, trainer: &mut Trainer) -> Result<()> {
        let Some(job) = &self.0 else { return Ok(()) };
        let layout = format!("{:?}", Vec::from_iter(trainer.state()));
        self.require_same(crc32fast::hash(layout.as_bytes()).into(), "models or optimisers")?;
        let Progress { steps, updates, loss_scale, steps_at_scale, seed } = trainer.progress();
        let mut numbers = [steps, updates, loss_scale.to_bits(), steps_at_scale, seed];
        job.broadcast(bytemuck::cast_slice_mut(&mut numbers));
        let [steps, updates, loss_scale, steps_at_scale, seed] = numbers;
        let loss_scale = f64::from_bits(loss_scale);
        trainer.set_progress(Progress { steps, updates, loss_scale, steps_at_scale, seed })?;
        let inherited =
            serde_json::Value::from_iter(trainer.inherited.keys().map(|it| &**it)).to_string();
        let inherited: Vec<String> = serde_json::from_slice(&self.gather(inherited.as_bytes())?[0])
            .map_err(Error::invalid)?;
        for name in
            Vec::from_iter(trainer.state.keys().map(|name| name.to_string()).chain(inherited))
        {
            let mut array = trainer.read_weight(&name)?;
            job.broadcast(array.as_mut_bytes());
            trainer.write_weight(&name, &array)?;
        }
        Ok(())
    }

    /// [`Trainer::step`] on a batch that every rank is given whole. In a job, the training must
    /// [accumulate](crate::Training::accumulate). If it fails on one rank, it does on all.
    pub fn step(&self, trainer: &mut Trainer, batch: &[(&str, &Array)]) -> Result<Step> {
        if self.0.is_none() {
            return trainer.step(batch);
        }
        let samples = trainer.check_batch(batch);
        let size = *samples.as_ref().unwrap_or(&0);
        let loss = samples.and_then(|_| trainer.accumulate(batch, self.share_of(size)));
        self.apply(trainer, loss, size)
    }

    /// The same for [`Trainer::step_in_parts`]. Every rank is given all the parts, and runs some.
    pub fn step_in_parts(
        &self,
        trainer: &mut Trainer,
        parts: &[Vec<(&str, &Array)>],
    ) -> Result<Step> {
        if self.0.is_none() {
            return trainer.step_in_parts(parts);
        }
        let loss = trainer.accumulate_parts(parts, self.share_of(parts.len()));
        self.apply(trainer, loss, parts.len())
    }

    /// The sum of every rank's evaluation of its own samples.
    pub fn total(&self, mut own: Evaluation) -> Evaluation {
        self.sum(&mut own.sums);
        own
    }

    /// The bytes that each rank gives, in their order. So ranks that keep only a share of the data can put a
    /// batch together.
    pub fn gather(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.0.as_ref().map_or_else(|| Ok(vec![own.into()]), |job| job.gather(own))
    }

    /// Whether `flag` is true on any rank, so that all can stop together.
    pub fn any(&self, flag: bool) -> bool {
        let mut count = [u64::from(flag)];
        self.sum(&mut count);
        count[0] > 0
    }

    /// Waits for the other ranks, and leaves the job.
    pub fn finish(self) {
        self.0.into_iter().for_each(Job::finish);
    }

    fn share_of(&self, all: usize) -> std::ops::Range<usize> {
        all * self.rank() / self.count()..all * (self.rank() + 1) / self.count()
    }

    /// Ends a step of this `size`, of which each rank has accumulated its share.
    fn apply(&self, trainer: &mut Trainer, loss: Result<f64>, size: usize) -> Result<Step> {
        let mut totals = [*loss.as_ref().unwrap_or(&0.0), f64::from(u8::from(loss.is_err()))];
        self.sum(&mut totals);
        let agreed = match totals[1] {
            0.0 => self.require_same(size as u64, "batch sizes"),
            failed => Err(Error::invalid(format_args!("the step failed on {failed} other ranks"))),
        };
        if let Err(error) = loss.and(agreed) {
            return trainer.clear_sums().and(Err(error));
        }
        self.sum_gradients::<f32>(trainer)?;
        self.sum_gradients::<f64>(trainer)?;
        trainer.apply(totals[0])
    }

    fn require_same(&self, own: u64, what: &str) -> Result<()> {
        let own = own.to_le_bytes();
        require!(
            self.gather(&own)?.iter().all(|it| *it == own),
            "the ranks have different {what}; start them all alike"
        );
        Ok(())
    }

    fn sum<T: Summable + Clone>(&self, values: &mut [T]) {
        self.0.iter().for_each(|job| job.sum(values));
    }

    fn sum_gradients<T: Element + Summable>(&self, trainer: &mut Trainer) -> Result<()> {
        let graph = trainer.session().graph();
        let dtype = |name: &String| graph.value(name).ok().map(|sum| graph[sum].info.dtype());
        // Half sums travel as `f32`.
        let is_wanted =
            |name: &String| (dtype(name) == Some(DType::F64)) == (T::DTYPE == DType::F64);
        let names = Vec::from_iter(trainer.gradient_sums().filter(is_wanted));
        let (mut merged, mut waiting) = (Vec::<T>::new(), Vec::new());
        for (place, name) in names.iter().enumerate() {
            let stored = trainer.read_weight(name)?;
            let dtype = stored.dtype();
            let array = if dtype == T::DTYPE { stored } else { stored.convert(T::DTYPE)? };
            merged.extend_from_slice(array.as_slice()?);
            waiting.push((name, array, dtype));
            if merged.len() >= BUCKET || place + 1 == names.len() {
                self.sum(&mut merged);
                let mut rest = &merged[..];
                for (name, mut array, dtype) in waiting.drain(..) {
                    let own;
                    (own, rest) = rest.split_at(array.len());
                    array.as_mut_slice()?.copy_from_slice(own);
                    let stored = if dtype == T::DTYPE { array } else { array.convert(dtype)? };
                    trainer.write_weight(name, &stored)?;
                }
                merged.clear();
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ranks({} of {})", self.rank(), self.count())
    }
}
