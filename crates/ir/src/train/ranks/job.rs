//! The few collective operations of MPI that training needs.

use std::mem::ManuallyDrop;

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
pub(super) use mpi::traits::Equivalence as Summable;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use super::BUCKET;
use crate::error::require;
use crate::{Error, Result};

pub(super) struct Job {
    /// Dropping it waits for the other ranks, which may be waiting for this one.
    universe: ManuallyDrop<Universe>,
    world: SimpleCommunicator,
}

impl Job {
    pub(super) fn join() -> Result<Self> {
        let started = mpi::initialize_with_threading(Threading::Funneled);
        let (universe, granted) =
            started.ok_or_else(|| Error::invalid("MPI was already started"))?;
        require!(
            granted >= Threading::Funneled,
            "this MPI library allows a process only one thread, but training has more; use one with MPI_THREAD_FUNNELED"
        );
        Ok(Self { world: universe.world(), universe: ManuallyDrop::new(universe) })
    }

    /// This rank's number, and the number of ranks.
    pub(super) fn place(&self) -> [usize; 2] {
        [self.world.rank(), self.world.size()].map(|it| it as usize)
    }

    pub(super) fn broadcast(&self, bytes: &mut [u8]) {
        bytes
            .chunks_mut(BUCKET)
            .for_each(|part| self.world.process_at_rank(0).broadcast_into(part));
    }

    pub(super) fn sum<T: Summable + Clone>(&self, values: &mut [T]) {
        for part in values.chunks_mut(BUCKET) {
            let own = part.to_vec();
            self.world.all_reduce_into(&own[..], part, SystemOperation::sum());
        }
    }

    pub(super) fn gather(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut lens = vec![0u64; self.place()[1]];
        self.world.all_gather_into(&(own.len() as u64), &mut lens[..]);
        let total: u64 = lens.iter().sum();
        require!(
            total <= i32::MAX as u64,
            "the ranks would exchange {total} bytes, but MPI takes 2 GiB; use smaller batches"
        );
        let counts = Vec::from_iter(lens.iter().map(|&it| it as i32));
        let starts = Vec::from_iter(
            counts.iter().scan(0, |end, it| Some(std::mem::replace(end, *end + it))),
        );
        let mut all = vec![0u8; total as usize];
        self.world.all_gather_varcount_into(
            own,
            &mut PartitionMut::new(&mut all[..], &counts[..], &starts[..]),
        );
        Ok(starts
            .iter()
            .zip(lens)
            .map(|(&start, len)| all[start as usize..][..len as usize].into())
            .collect())
    }

    pub(super) fn finish(self) {
        drop(self.world);
        drop(ManuallyDrop::into_inner(self.universe));
    }
}
