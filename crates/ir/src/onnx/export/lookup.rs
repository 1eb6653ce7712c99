//! Gathers and scatters.

use ops_slice::Update;
use tilegraph::DType;

use super::{Export, Wire, Writer};
use crate::ops::lookup::{Gather, Scatter};
use crate::{Error, Result};

impl Export for Gather {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [table, mut indices] = w.inputs()?;
        if self.groups > 0 {
            let ([table, indices], _) = self.export_by_element(w, [table, indices])?;
            let slices = w.node("GatherElements", &[table, indices]).int("axis", 2).output();
            return Ok(vec![w.reshape(slices, w.output_info(0)?.shape())]);
        }
        if !matches!(w.input_info(1)?.dtype(), DType::I32 | DType::I64) {
            indices = w.cast(indices, DType::I64);
        }
        Ok(vec![w.node("Gather", &[table, indices]).int("axis", self.dim as i64).output()])
    }
}

impl Gather {
    /// The table in four dimensions, an index into the third for each element of the slices, and
    /// the shape that those then have.
    fn export_by_element(
        &self,
        w: &mut Writer<'_>,
        [table, indices]: [Wire; 2],
    ) -> Result<([Wire; 2], [usize; 4])> {
        let Self { dim, groups } = *self;
        let (shape, lookups) = (w.input_info(0)?.shape(), &w.input_info(1)?.shape()[groups..]);
        let slices = [&shape[..groups], &shape[groups..dim], lookups, &shape[dim + 1..]]
            .map(|sizes| sizes.iter().product());
        let [groups, outer, lookups, run] = slices;
        let indices = w.cast(indices, DType::I64);
        let indices = w.reshape(indices, &[groups, 1, lookups, 1]);
        let table = w.reshape(table, &[groups, outer, shape[dim], run]);
        Ok(([table, w.expand(indices, &slices)], slices))
    }
}

impl Export for Scatter {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let reduction = match self.update {
            Update::Replace => "none",
            Update::Add => "add",
            Update::Mul => "mul",
            Update::Max => "max",
            Update::Min => "min",
            _ => return Err(Error::NoExport),
        };
        let ([table, indices, slices], shape) = (w.inputs()?, w.input_info(0)?.shape());
        let ([table, indices], slices_shape) = self.at.export_by_element(w, [table, indices])?;
        let inputs = [table, indices, w.reshape(slices, &slices_shape)];
        let node = w.node("ScatterElements", &inputs).int("axis", 2);
        let table = node.string("reduction", reduction).output();
        Ok(vec![w.reshape(table, shape)])
    }
}
