//! A sum over rows whose gradient is taken a part at a time, as the sum is.

use std::ops::Range;

use indexmap::{IndexMap, IndexSet};

use super::{Derivatives, Sweep};
use crate::error::require;
use crate::graph::{Origin, Values};
use crate::{Backward, Builder, Graph, Lowering, Op, Result, Value, ValueInfo};

impl Builder {
    /// The sum of a scalar `loss` of each part of `x`, which has at most so many `rows`. `loss` is given a part and
    /// its place.
    ///
    /// Each part's gradients are taken at once, so what it computes never outlives it. That suits a language
    /// model's loss, whose logits would dwarf all else. A trainer leaves out the gradients that it does not need.
    pub fn sum_in_parts(
        &mut self,
        x: Value,
        rows: usize,
        mut loss: impl FnMut(&mut Self, Value, Range<usize>) -> Result<Value>,
    ) -> Result<Value> {
        let all = self.info(x)?.dim(0)?;
        require!(all > 0 && rows > 0, "{all} rows cannot be summed in parts of {rows}");
        let (mut sum, mut of_parts, mut of_others) =
            (None, Vec::new(), IndexMap::<Value, Value>::new());
        let rows = all.div_ceil(all.div_ceil(rows));
        for range in (0..all).step_by(rows).map(|first| first..all.min(first + rows)) {
            // The part is a value of its own, even if `loss` also reads the whole.
            let part = self.slice(x, 0, range.clone()).and_then(|it| self.detach(it))?;
            let first = self.graph()[self.body()].nodes.len();
            let own = loss(self, part, range)?;
            let info = self.info(own)?.clone();
            require!(
                info.rank() == 0 && info.dtype().is_float(),
                "a part's loss must be one float, not {info}"
            );
            let (operands, one) = (self.read_since(first), self.filled(&info, 1)?);
            let mut sweep = Sweep::new(self, &operands)?;
            sweep.nodes.drain(..first);
            sweep.run(self, &[(own, one)], &mut Derivatives::default())?;
            of_parts.push(sweep.grad(part).map_or_else(|| self.full_like(part, 0), Ok)?);
            for &other in operands.iter().filter(|&&it| it != part) {
                let Some(grad) = sweep.grad(other) else { continue };
                let so_far = of_others.get(&other).map_or(Ok(grad), |&it| self.add(it, grad))?;
                of_others.insert(other, so_far);
            }
            sum = Some(sum.map_or(Ok(own), |it| self.add(it, own))?);
        }
        let mut inputs = vec![sum.expect("there is a part"), x, self.concat(&of_parts, 0)?];
        inputs.extend(of_others.into_iter().flat_map(<[Value; 2]>::from));
        self.apply_one(KnownGradients, &inputs)
    }

    /// The floats that the open body's nodes from `first` on read and do not make.
    fn read_since(&self, first: usize) -> Vec<Value> {
        let graph = self.graph();
        let nodes = || graph[self.body()].nodes[first..].iter().map(|&id| &graph[id]);
        let made = IndexSet::<Value>::from_iter(nodes().flat_map(|it| it.outputs.iter().copied()));
        let read = nodes().flat_map(|it| it.inputs.iter().copied()).filter(|&it| {
            let is_constant = matches!(graph[it].origin, Origin::Constant(_));
            !made.contains(&it) && graph[it].info.dtype().is_float() && !is_constant
        });
        IndexSet::<Value>::from_iter(read).into_iter().collect()
    }
}

/// Takes a scalar, and then pairs of a value and the scalar's gradient with respect to it. Gives the scalar.
#[derive(Debug)]
pub(in crate::train) struct KnownGradients;

impl Op for KnownGradients {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let scalar = cx.copy_of_input(0)?;
        cx.set_output(0, scalar)
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        for input in (1..cx.inputs().len()).step_by(2) {
            if cx.wants(input) {
                let known = cx.input(input + 1)?;
                let factor = b.cast(cx.grad()?, b.info(known)?.dtype())?;
                cx.set(input, b.mul(known, factor)?)?;
            }
        }
        Ok(())
    }
}

/// Leaves the gradients of [`Builder::sum_in_parts`] to whatever has taken them up, so that the others are pruned.
pub(in crate::train) fn forget_gradients(graph: &mut Graph) -> Result<()> {
    graph.rewrite(|b, id| {
        let node = &b.graph()[id];
        Ok(node.op_as::<KnownGradients>().map(|_| Values::from_slice(&node.inputs[..1])))
    })
}
