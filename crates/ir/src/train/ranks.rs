//! Data parallelism over MPI.

use std::fmt;
use std::mem::ManuallyDrop;

use formats::Array;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};
use tilegraph::{DType, Element};

use super::{Progress, Step, Trainer};
use crate::error::require;
use crate::{Error, Result};

/// Gradients are merged into messages of up to this many elements.
const BUCKET: usize = 1 << 22;

/// This process's place in an MPI job, in which each rank trains on its share of every batch.
///
/// Every rank makes the same calls in the same order, and ends with [`finish`](Self::finish). One
/// that exits without it has failed, and `mpirun` then ends the job.
pub struct Ranks {
    /// Dropping it waits for the other ranks, which may be waiting for this one.
    universe: ManuallyDrop<Universe>,
    world: SimpleCommunicator,
}

impl Ranks {
    /// Joins the job that `mpirun` started, or else is a job of one rank. A process can do so once.
    pub fn join() -> Result<Self> {
        let started = mpi::initialize_with_threading(mpi::Threading::Funneled);
        let (universe, _) = started.ok_or_else(|| Error::invalid("MPI was already started"))?;
        Ok(Self { world: universe.world(), universe: ManuallyDrop::new(universe) })
    }

    /// This rank's number, counting from 0.
    pub fn rank(&self) -> usize {
        self.world.rank() as usize
    }

    /// The number of ranks.
    pub fn count(&self) -> usize {
        self.world.size() as usize
    }

    /// Gives every rank's trainer the state of rank 0's, as after it has restored a checkpoint.
    pub fn sync(&self, trainer: &mut Trainer) -> Result<()> {
        let root = self.world.process_at_rank(0);
        let layout = format!("{:?}", Vec::from_iter(trainer.state()));
        self.require_same(crc32fast::hash(layout.as_bytes()).into(), "models or optimisers")?;
        let Progress { steps, updates, loss_scale, steps_at_scale, seed } = trainer.progress();
        let mut numbers = [steps, updates, loss_scale.to_bits(), steps_at_scale, seed];
        root.broadcast_into(&mut numbers[..]);
        let [steps, updates, loss_scale, steps_at_scale, seed] = numbers;
        let loss_scale = f64::from_bits(loss_scale);
        trainer.set_progress(Progress { steps, updates, loss_scale, steps_at_scale, seed })?;
        let mut inherited = serde_json::Value::from_iter(trainer.inherited.keys().map(|it| &**it))
            .to_string()
            .into_bytes();
        let mut len = inherited.len() as u64;
        root.broadcast_into(&mut len);
        inherited.resize(len as usize, 0);
        root.broadcast_into(&mut inherited[..]);
        let inherited: Vec<String> = serde_json::from_slice(&inherited).map_err(Error::invalid)?;
        for name in
            Vec::from_iter(trainer.state.keys().map(|name| name.to_string()).chain(inherited))
        {
            let mut array = trainer.read_weight(&name)?;
            array.as_mut_bytes().chunks_mut(BUCKET).for_each(|part| root.broadcast_into(part));
            trainer.write_weight(&name, &array)?;
        }
        Ok(())
    }

    /// [`Trainer::step`] on a batch that every rank is given whole. The training must
    /// [accumulate](crate::Training::accumulate). If it fails on one rank, it does on all.
    pub fn step(&self, trainer: &mut Trainer, batch: &[(&str, &Array)]) -> Result<Step> {
        let samples = trainer.check_batch(batch);
        let size = *samples.as_ref().unwrap_or(&0);
        let edge = |rank: usize| size * rank / self.count();
        let share = edge(self.rank())..edge(self.rank() + 1);
        let loss = samples.and_then(|_| trainer.accumulate(batch, share));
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

    /// Whether `flag` is true on any rank, so that all can stop together.
    pub fn any(&self, flag: bool) -> bool {
        let mut count = [u64::from(flag)];
        self.sum(&mut count);
        count[0] > 0
    }

    /// Waits for the other ranks, and leaves the job.
    pub fn finish(self) {
        drop(self.world);
        drop(ManuallyDrop::into_inner(self.universe));
    }

    fn require_same(&self, own: u64, what: &str) -> Result<()> {
        let mut most = [0; 2];
        self.world.all_reduce_into(&[own, !own][..], &mut most[..], SystemOperation::max());
        require!(most == [own, !own], "the ranks have different {what}; start them all alike");
        Ok(())
    }

    fn sum<T: Equivalence + Clone>(&self, values: &mut [T]) {
        for part in values.chunks_mut(BUCKET) {
            let own = part.to_vec();
            self.world.all_reduce_into(&own[..], part, SystemOperation::sum());
        }
    }

    fn sum_gradients<T: Element + Equivalence>(&self, trainer: &mut Trainer) -> Result<()> {
        let graph = trainer.session().graph();
        let dtype = |name: &String| graph.value(name).ok().map(|sum| graph[sum].info.dtype());
        let wanted: Option<DType> = Some(T::DTYPE);
        let names = Vec::from_iter(trainer.gradient_sums().filter(|name| dtype(name) == wanted));
        let (mut merged, mut waiting) = (Vec::<T>::new(), Vec::new());
        for (place, name) in names.iter().enumerate() {
            let array = trainer.read_weight(name)?;
            merged.extend_from_slice(array.as_slice()?);
            waiting.push((name, array));
            if merged.len() >= BUCKET || place + 1 == names.len() {
                self.sum(&mut merged);
                let mut rest = &merged[..];
                for (name, mut array) in waiting.drain(..) {
                    let own;
                    (own, rest) = rest.split_at(array.len());
                    array.as_mut_slice()?.copy_from_slice(own);
                    trainer.write_weight(name, &array)?;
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
