//! Reverse-mode differentiation, which adds ordinary nodes.

mod backward;

pub use backward::Backward;

use crate::graph::{Phase, Tags};
use crate::{Builder, Result, Value};

impl Builder {
    /// The gradient of the sum of `y` with respect to each of `of`, or `None` for one that does not
    /// affect it. All of them are values of the graph or subgraph that is being built.
    pub fn gradients(&mut self, y: Value, of: &[Value]) -> Result<Vec<Option<Value>>> {
        let (count, nodes) = (self.graph().values().len(), self.graph()[self.body()].nodes.clone());
        let mut varies = vec![false; count];
        for &value in of {
            varies[value.index()] = self.info(value)?.dtype().is_float();
        }
        for node in nodes.iter().map(|&node| &self.graph()[node]) {
            if node.inputs.iter().any(|input| varies[input.index()]) {
                for &output in &node.outputs {
                    varies[output.index()] = self.graph()[output].info.dtype().is_float();
                }
            }
        }
        let mut grads = vec![None; count];
        let seed = self.info(y)?.clone();
        grads[y.index()] = varies[y.index()].then(|| self.full(&seed, 1)).transpose()?;
        for &id in nodes.iter().rev() {
            let node = self.graph()[id].clone();
            let mut cx = Backward::new(&node, |v| varies[v.index()], |v| grads[v.index()]);
            if !cx.is_needed() {
                continue;
            }
            let tags = Tags { phase: Phase::Backward, ..node.tags.clone() };
            self.tagged(tags, |b| -> Result<()> {
                node.op.grad(b, &mut cx)?;
                for (input, grad) in cx.into_input_grads() {
                    let shape = b.info(input)?.shape().to_vec();
                    let grad = b.sum_to(grad, &shape)?;
                    let sum = grads[input.index()].map_or(Ok(grad), |sum| b.add(sum, grad))?;
                    grads[input.index()] = Some(sum);
                }
                Ok(())
            })
            .map_err(|error| error.in_node(self.graph().describe_node(id)))?;
        }
        Ok(of.iter().map(|value| grads[value.index()]).collect())
    }
}
