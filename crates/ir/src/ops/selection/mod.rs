//! Operators that choose a number of elements which only the data tell. Each gives its result at the
//! greatest size that it could have, and says how much of that counts.

pub(crate) mod distinct;
pub(crate) mod suppression;

use super::cumsum::CumSum;
use crate::{Builder, DType, ReduceOp, Result, Update, Value, ValueInfo};

impl Builder {
    /// The row-major positions at which `mask` is not zero, followed by filler, and their number.
    pub(crate) fn true_positions(&mut self, mask: Value) -> Result<[Value; 2]> {
        let len = self.info(mask)?.elements();
        let mask =
            self.reshape_to(mask, [len.clone()]).and_then(|mask| self.cast(mask, DType::Bool))?;
        let ones = self.cast(mask, DType::I64)?;
        let ranks = self.apply_one(CumSum { dim: 0, exclusive: true, reverse: false }, &[ones])?;
        // All the other positions go to one spare place.
        let places = self.size_value(&len).and_then(|spare| self.select(mask, ranks, spare))?;
        let (table, all) =
            (self.filled(&ValueInfo::sized(DType::I64, [&len + 1]), 0)?, self.range(len)?);
        Ok([
            self.scatter(Update::Replace, table, places, all, 0)?,
            self.reduce(ReduceOp::Add, ones, [0])?,
        ])
    }
}
