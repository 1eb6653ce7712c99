//! What the workloads of whole models share.

use ir::{RunnerOptions, SessionOptions};

use crate::{Prepared, Result, data};

/// A step, which appends the values that are sampled.
struct Steps<F>(F, Vec<f32>);

pub(super) fn steps(
    step: impl FnMut(&mut Vec<f32>) -> Result<()> + 'static,
) -> Result<Box<dyn Prepared>> {
    Ok(Box::new(Steps(step, Vec::new())))
}

impl<F: FnMut(&mut Vec<f32>) -> Result<()>> Prepared for Steps<F> {
    fn step(&mut self) -> Result<()> {
        self.1.clear();
        (self.0)(&mut self.1)
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(data::sample(&self.1))
    }
}

pub(super) fn options(threads: usize) -> RunnerOptions {
    RunnerOptions::new().session_options(SessionOptions::new().threads(threads))
}
