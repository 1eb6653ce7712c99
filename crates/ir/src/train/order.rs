//! Which samples each step sees.

use formats::Array;

use crate::Result;
use crate::error::require;
use crate::random::mix;

/// The rows of a data set that make each batch. They depend only on the seed and the step, so a run
/// that resumes needs nothing else, and every machine agrees on them.
///
/// An epoch has each row once. Its last batch may be short.
///
/// ```
/// let order = ir::DataOrder::new(5, 2)?;
/// assert_eq!([0, 1, 2, 3].map(|step| order.rows(step)), [&[0, 1][..], &[2, 3], &[4], &[0, 1]]);
/// # Ok::<(), ir::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct DataOrder {
    pub(super) samples: usize,
    pub(super) batch_size: usize,
    pub(super) seed: Option<u64>,
    pub(super) checksum: Option<u32>,
}

impl DataOrder {
    /// Batches of `batch_size` out of `samples` rows, first to last.
    pub fn new(samples: usize, batch_size: usize) -> Result<Self> {
        require!(samples > 0, "there are no samples to train on");
        require!(batch_size > 0, "the batch size is 0, but must be at least 1");
        Ok(Self { samples, batch_size: batch_size.min(samples), seed: None, checksum: None })
    }

    /// Gives each epoch a random order of its own.
    pub fn shuffle(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Notes a checksum of the samples, so that a checkpoint refuses others that are as many.
    pub fn checksum(self, checksum: u32) -> Self {
        Self { checksum: Some(checksum), ..self }
    }

    /// The number of batches in an epoch.
    pub fn steps_per_epoch(&self) -> u64 {
        self.samples.div_ceil(self.batch_size) as u64
    }

    /// The rows of a step, counting from 0. It takes time only for those rows.
    pub fn rows(&self, step: u64) -> Vec<usize> {
        let (epoch, batch) = (step / self.steps_per_epoch(), step % self.steps_per_epoch());
        let places = (batch as usize * self.batch_size..self.samples).take(self.batch_size);
        match self.seed {
            None => places.collect(),
            Some(seed) => places.map(|at| self.permute(mix(mix(seed) ^ epoch), at)).collect(),
        }
    }

    /// A step's rows of `samples`, which holds all of them along its first dimension.
    pub fn batch(&self, step: u64, samples: &Array) -> Result<Array> {
        require!(
            samples.shape().first() == Some(&self.samples),
            "an array of shape {:?} does not hold {} samples along its first dimension",
            samples.shape(),
            self.samples
        );
        take_rows(samples, &self.rows(step))
    }

    pub(super) fn describe(&self) -> String {
        let order = self.seed.map_or("in order".into(), |seed| format!("shuffled by seed {seed}"));
        let which =
            self.checksum.map(|it| format!(" with the checksum {it:08x}")).unwrap_or_default();
        format!("{} samples{which} in batches of {}, {order}", self.samples, self.batch_size)
    }

    /// A Feistel network permutes a power of four, and is applied until it lands on a row.
    /// Checkpoints store only the seed, so the permutation must never change.
    fn permute(&self, key: u64, place: usize) -> usize {
        const ROUNDS: u64 = 8;
        let bits = (usize::BITS - self.samples.leading_zeros()).div_ceil(2).max(3);
        let (mask, mut row) = ((1u64 << bits) - 1, place as u64);
        loop {
            let (mut high, mut low) = (row >> bits, row & mask);
            for round in 0..ROUNDS {
                (high, low) = (low, high ^ mix(key ^ (low * ROUNDS + round)) & mask);
            }
            row = high << bits | low;
            if row < self.samples as u64 {
                return row as usize;
            }
        }
    }
}

/// These rows of an array that has them.
pub(super) fn take_rows(array: &Array, rows: &[usize]) -> Result<Array> {
    let mut taken = Array::zeros(array.dtype(), &[&[rows.len()], &array.shape()[1..]].concat())?;
    let (source, bytes) = (array.as_bytes(), array.as_bytes().len() / array.shape()[0]);
    for (place, &row) in rows.iter().enumerate() {
        taken.as_mut_bytes()[place * bytes..][..bytes]
            .copy_from_slice(&source[row * bytes..][..bytes]);
    }
    Ok(taken)
}
