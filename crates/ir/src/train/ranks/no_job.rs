//! What stands for MPI in a build without it.

pub(super) use std::marker::Copy as Summable;

use crate::{Error, Result};

pub(super) enum Job {}

impl Job {
    pub(super) fn join() -> Result<Self> {
        Err(Error::invalid(
            "training on several ranks needs MPI, which this was built without; build it again with `--features mpi`",
        ))
    }

    pub(super) fn place(&self) -> [usize; 2] {
        match *self {}
    }

    pub(super) fn broadcast(&self, _: &mut [u8]) {}

    pub(super) fn sum<T>(&self, _: &mut [T]) {}

    pub(super) fn gather(&self, _: &[u8]) -> Result<Vec<Vec<u8>>> {
        match *self {}
    }

    pub(super) fn finish(self) {}
}
