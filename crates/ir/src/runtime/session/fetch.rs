//! Which batches of a tensor a run returns.

use formats::Array;
use ops_elementwise::Scalar;
use tilegraph::with_element;

use crate::error::require;
use crate::{Fetch, Result, SessionOptions, ValueInfo};

/// Gathers one output's batches in the caller's memory.
pub(super) struct Collector {
    /// What the caller gets.
    pub(super) info: ValueInfo,
    batch_bytes: usize,
    /// How many batches in a row go to one place, where the last of them stays.
    batches_per_place: usize,
    /// For [`Fetch::Sum`], each element's total so far.
    totals: Vec<Scalar>,
}

impl Collector {
    pub(super) fn new(name: &str, batch: &ValueInfo, options: &SessionOptions) -> Result<Self> {
        let (fetch, batches) =
            (options.fetches.get(name).copied().unwrap_or_default(), options.batches.unwrap_or(1));
        let (batches_per_place, stacked) = match fetch {
            Fetch::All => (1, options.batches.is_some()),
            Fetch::Every(n) => (n, options.batches.is_some()),
            Fetch::Final | Fetch::Sum => (batches, false),
        };
        require!(
            batches.is_multiple_of(batches_per_place),
            "`{name}` is fetched every {batches_per_place} batches, which does not divide the \
             {batches} of a run"
        );
        let info = stack(batch, stacked.then_some(batches / batches_per_place))?;
        let (mut totals, sums) = (Vec::new(), fetch == Fetch::Sum && batches > 1);
        if sums {
            let reserved = totals.try_reserve_exact(batch.len());
            require!(reserved.is_ok(), "the sum of `{name}` {batch} does not fit in memory");
            totals.resize(batch.len(), Scalar::from(0));
        }
        Ok(Self { info, batch_bytes: batch.bytes(), batches_per_place, totals })
    }

    pub(super) fn zeros(&self) -> Result<Array> {
        Ok(Array::zeros(self.info.dtype(), self.info.shape())?)
    }

    /// The part of the caller's memory that a batch writes.
    pub(super) fn place<'a>(&self, all: &'a mut [u8], batch: usize) -> &'a mut [u8] {
        &mut all[batch / self.batches_per_place * self.batch_bytes..][..self.batch_bytes]
    }

    /// Takes note of the batch that has just been written.
    pub(super) fn collect(&mut self, all: &mut [u8], batch: usize) {
        with_element!(self.info.dtype(), T => {
            for (total, element) in self.totals.iter_mut().zip(bytemuck::cast_slice_mut::<_, T>(all)) {
                *total = if batch == 0 { Scalar::from(*element) } else { add(*total, (*element).into()) };
                *element = total.to_element();
            }
        });
    }
}

fn add(x: Scalar, y: Scalar) -> Scalar {
    match (x.to_integer(), y.to_integer()) {
        (Some(x), Some(y)) => Scalar::from((x + y) as i64),
        _ => Scalar::from(x.to_f64() + y.to_f64()),
    }
}

/// `batch`, with a first dimension of `count` if there is one.
pub(super) fn stack(batch: &ValueInfo, count: Option<usize>) -> Result<ValueInfo> {
    let info = batch.with_shape([count.as_slice(), batch.shape()].concat());
    info.check_size().map(|()| info)
}
