//! Memory beyond the tiles of one machine: DRAM, and replicas.

use super::{Transfer, Variable};
use crate::{Error, Graph, Result, Tensor};

const MAX_REPLICAS: usize = 1 << 16;

impl Graph {
    /// Keeps the variables under `tensor` in the DRAM of the chips that they are mapped to. They take no
    /// memory on a tile, and only [copies](crate::Program::copy) can reach them, at the target's
    /// `dram_bytes_per_second`.
    ///
    /// ```
    /// # use tilegraph::{DType, Graph, Program, Target};
    /// let mut graph = Graph::new(Target::mk2());
    /// let stored = graph.add_mapped_variable(DType::F32, [1 << 20], "stored")?;
    /// let loaded = graph.clone_tensor(&stored, "loaded")?;
    /// graph.keep_off_chip(&stored)?;
    /// let executable = graph.compile(Program::copy(&stored, &loaded)?)?;
    /// assert_eq!(executable.profile().off_chip_bytes(), 4 << 20);
    /// # Ok::<(), tilegraph::Error>(())
    /// ```
    pub fn keep_off_chip(&mut self, tensor: &Tensor) -> Result<()> {
        if !self.target.has_dram() {
            return Err(Error::NoDram { tensor: tensor.info(), target: self.target.name().into() });
        }
        self.mark("keep_off_chip", tensor, |variable| variable.is_off_chip = true)
    }

    /// Has the profile be that of one of this many equal machines, which run the same programs on
    /// their own data and meet in [collectives](crate::Program::collective).
    ///
    /// This CPU keeps one copy of each variable for them all. So give it each replica's data in turn,
    /// and let their results add up in one tensor.
    pub fn set_replicas(&mut self, replicas: usize) -> Result<()> {
        if !(1..=MAX_REPLICAS).contains(&replicas) {
            return Err(Error::BadReplicaCount { replicas, limit: MAX_REPLICAS });
        }
        self.replicas = replicas;
        Ok(())
    }

    /// The number of [replicas](Self::set_replicas).
    pub fn replicas(&self) -> usize {
        self.replicas
    }

    /// Has each replica keep only its share of the variables under `tensor`, for a
    /// [sharded](crate::Program::sharded) program to work on.
    pub fn shard_over_replicas(&mut self, tensor: &Tensor) -> Result<()> {
        self.mark("shard_over_replicas", tensor, |variable| variable.is_sharded = true)
    }

    fn mark(&mut self, op: &str, tensor: &Tensor, mark: fn(&mut Variable)) -> Result<()> {
        self.check_owns(tensor, op)?;
        Transfer::new(tensor)?.variables().for_each(|id| mark(self.variable_mut(id)));
        Ok(())
    }
}
