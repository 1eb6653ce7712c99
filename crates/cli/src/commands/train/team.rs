//! The processes that train together: this one alone, or the ranks of an MPI job.

use anyhow::Result;
#[cfg(feature = "mpi")]
use ir::Ranks;
use ir::{Array, Step, Trainer};

pub(super) enum Team {
    Alone,
    #[cfg(feature = "mpi")]
    Ranks(Ranks),
}

impl Team {
    pub(super) fn new(distributed: bool) -> Result<Self> {
        match distributed {
            false => Ok(Self::Alone),
            #[cfg(feature = "mpi")]
            true => Ok(Self::Ranks(Ranks::join()?)),
            #[cfg(not(feature = "mpi"))]
            true => anyhow::bail!(
                "--distributed needs MPI, which this program was built without; \
                 install it again with `--features mpi`"
            ),
        }
    }

    pub(super) fn size(&self) -> usize {
        match self {
            Self::Alone => 1,
            #[cfg(feature = "mpi")]
            Self::Ranks(ranks) => ranks.count(),
        }
    }

    /// Whether this is the process that prints, and that reads and writes results.
    pub(super) fn leads(&self) -> bool {
        match self {
            Self::Alone => true,
            #[cfg(feature = "mpi")]
            Self::Ranks(ranks) => ranks.rank() == 0,
        }
    }

    /// Gives every trainer the leader's state.
    pub(super) fn sync(&self, _trainer: &mut Trainer) -> Result<()> {
        #[cfg(feature = "mpi")]
        if let Self::Ranks(ranks) = self {
            ranks.sync(_trainer)?;
        }
        Ok(())
    }

    pub(super) fn step(&self, trainer: &mut Trainer, batch: &[(&str, &Array)]) -> ir::Result<Step> {
        match self {
            Self::Alone => trainer.step(batch),
            #[cfg(feature = "mpi")]
            Self::Ranks(ranks) => ranks.step(trainer, batch),
        }
    }

    pub(super) fn any(&self, flag: bool) -> bool {
        match self {
            Self::Alone => flag,
            #[cfg(feature = "mpi")]
            Self::Ranks(ranks) => ranks.any(flag),
        }
    }

    pub(super) fn finish(self) {
        #[cfg(feature = "mpi")]
        if let Self::Ranks(ranks) = self {
            ranks.finish();
        }
    }
}
