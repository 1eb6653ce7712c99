//! A plain copy of 256 MiB: the memory bandwidth that bounds the element-wise workloads.

use std::thread;

use crate::data::{self, Buffer};
use crate::{Prepared, Result};

const LEN: usize = 1 << 26;

struct PlainCopy {
    x: Buffer<f32>,
    y: Buffer<f32>,
    threads: usize,
}

pub(super) fn prepare(threads: usize) -> Result<Box<dyn Prepared>> {
    Ok(Box::new(PlainCopy { x: data::uniform(1, LEN), y: Buffer::zeros(LEN), threads }))
}

impl Prepared for PlainCopy {
    fn step(&mut self) -> Result<()> {
        let share = LEN.div_ceil(self.threads);
        thread::scope(|scope| {
            for (y, x) in self.y.chunks_mut(share).zip(self.x.chunks(share)) {
                thread::Builder::new().spawn_scoped(scope, || y.copy_from_slice(x))?;
            }
            Ok(())
        })
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(data::sample(&self.y))
    }
}
