//! The limits of the machine: a plain copy of 256 MiB, and loops of multiply-adds in registers.

use std::thread;

use kernels::SimdLevel;
use kernels::internal::{integer_products_at_peak, multiply_add_at_peak};

use crate::data::{self, Buffer};
use crate::{Prepared, Result};

const LEN: usize = 1 << 26;
/// About 10 ms, beside which starting a thread is nothing.
const TURNS: u32 = 5_000_000;

struct PlainCopy {
    x: Buffer<f32>,
    y: Buffer<f32>,
    threads: usize,
}

pub(super) fn copy(threads: usize) -> Result<Box<dyn Prepared>> {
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

    fn work(&self) -> Option<f64> {
        Some(2.0 * size_of_val(&*self.x) as f64)
    }
}

/// The operations that each thread did, and the loop that does them.
struct MultiplyAdds(Vec<u64>, fn(SimdLevel, u32) -> u64);

pub(super) fn multiply_add(threads: usize) -> Result<Box<dyn Prepared>> {
    Ok(Box::new(MultiplyAdds(vec![0; threads], multiply_add_at_peak)))
}

pub(super) fn multiply_bytes(threads: usize) -> Result<Box<dyn Prepared>> {
    Ok(Box::new(MultiplyAdds(vec![0; threads], integer_products_at_peak)))
}

impl Prepared for MultiplyAdds {
    fn step(&mut self) -> Result<()> {
        thread::scope(|scope| {
            for done in &mut self.0 {
                let spin = || *done = self.1(SimdLevel::detect(), TURNS);
                thread::Builder::new().spawn_scoped(scope, spin)?;
            }
            Ok(())
        })
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }

    fn work(&self) -> Option<f64> {
        Some(self.0.iter().sum::<u64>() as f64)
    }
}
