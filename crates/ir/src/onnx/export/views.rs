//! Views, and tensors of positions.

use super::{Export, Wire, Writer};
use crate::Result;
use crate::ops::generate::Iota;
use crate::ops::shape::Detach;
use crate::ops::view::{Broadcast, Concat, Permute, Reshape, Slice};

impl Export for Reshape {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x] = w.inputs()?;
        Ok(vec![w.reshape(x, w.output_info(0)?.shape())])
    }
}

impl Export for Permute {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x] = w.inputs()?;
        Ok(vec![w.permute(x, &self.0)])
    }
}

impl Export for Slice {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let ([x], span) = (w.inputs()?, self.span());
        let (low, high) = (span.start as i64, span.end as i64);
        let [start, end, step] = match self.step as i64 {
            _ if self.len <= 1 => [low, high, 1],
            // An end of -1 would count from the back.
            step @ ..0 => [high - 1, if low == 0 { i64::MIN } else { low - 1 }, step],
            step => [low, high, step],
        };
        let [start, end, dim, step] = [start, end, self.dim as i64, step].map(|n| w.ints(&[n]));
        Ok(vec![w.apply("Slice", &[x, start, end, dim, step])])
    }
}

impl Export for Broadcast {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x] = w.inputs()?;
        Ok(vec![w.expand(x, w.output_info(0)?.shape())])
    }
}

impl Export for Concat {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        Ok(vec![w.node("Concat", &w.all_inputs()).int("axis", self.dim as i64).output()])
    }
}

impl Export for Detach {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        Ok(w.all_inputs())
    }
}

impl Export for Iota {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let count = w.range(self.0.len())?;
        let count = w.cast(count, self.0.dtype());
        Ok(vec![w.reshape(count, self.0.shape())])
    }
}
