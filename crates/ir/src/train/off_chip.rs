//! Moving the optimiser's state from DRAM and back. Each node has a number, so that no outlined subgraph holds one.

use tilegraph::Program;

use crate::{Aliasing, Lowering, Op, Result, ValueInfo};

/// Takes a weight that is off chip, and gives a copy on the tiles.
#[derive(Debug)]
pub(super) struct Load(
    #[allow(dead_code, reason = "an operator's text is its identity")] pub(super) usize,
);

impl Op for Load {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let copy = cx.copy_of_input(0)?;
        cx.set_output(0, copy)
    }
}

/// Takes a weight that is off chip, and its new values.
#[derive(Debug)]
pub(super) struct Store(
    #[allow(dead_code, reason = "an operator's text is its identity")] pub(super) usize,
);

impl Op for Store {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (weight, values) = (cx.input(0)?, cx.input(1)?);
        cx.program.add(Program::copy(&values, &weight)?);
        cx.set_output(0, weight)
    }
}
