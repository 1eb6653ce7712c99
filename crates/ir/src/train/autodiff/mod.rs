//! Reverse-mode differentiation, which adds ordinary nodes.

mod control;
mod parts;

use std::collections::{HashMap, HashSet};

use control::Derivatives;
pub(super) use parts::{KnownGradients, forget_gradients};
use smallvec::SmallVec;

use crate::error::require;
use crate::graph::control::Control;
use crate::graph::{NodeId, Phase, Tags};
use crate::ops::lookup::Gather;
use crate::ops::shape::Detach;
use crate::{Backward, Builder, Result, Value};

impl Builder {
    /// The gradient of the sum of `y` with respect to each of `of`, or `None` for one that does not
    /// affect it. All of them are values of the graph or subgraph that is being built.
    ///
    /// The gradient of a call, a branch or a loop runs the subgraph again.
    pub fn gradients(&mut self, y: Value, of: &[Value]) -> Result<Vec<Option<Value>>> {
        let info = self.info(y)?.clone();
        let one = self.filled(&info, 1)?;
        let mut sweep = Sweep::new(self, of)?;
        sweep.run(self, &[(y, one)], &mut Derivatives::default())?;
        Ok(of.iter().map(|&value| sweep.grad(value)).collect())
    }
}

/// Some rows of a table's gradient. The others are zero, and rows that repeat add up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowGradients {
    /// Integers, of any shape.
    pub(crate) indices: Value,
    /// A row for each index.
    pub(crate) values: Value,
}

/// One walk back through the nodes that the builder's open body has so far.
pub(crate) struct Sweep {
    nodes: Vec<NodeId>,
    /// The floats that depend on a value whose gradient is asked for.
    varying: HashSet<Value>,
    /// The sum of the partial gradients so far, and their number.
    sums: HashMap<Value, (Value, usize)>,
    /// The tables whose lookups give [`RowGradients`], which are left out of `sums`.
    tables: HashMap<Value, SmallVec<[RowGradients; 1]>>,
    names_gradients: bool,
}

impl Sweep {
    pub(crate) fn new(b: &Builder, of: &[Value]) -> Result<Self> {
        let (graph, mut varying) = (b.graph(), HashSet::new());
        for &value in of {
            if b.info(value)?.dtype().is_float() {
                varying.insert(value);
            }
            require!(
                graph[value].body.is_none_or(|body| body == b.body()),
                "{} lies outside this subgraph; take its gradient there, or pass it in",
                graph.describe_value(value)
            );
        }
        let nodes = graph[b.body()].nodes.clone();
        for node in nodes.iter().map(|&node| &graph[node]) {
            if node.op_as::<Detach>().is_none()
                && node.inputs.iter().any(|input| varying.contains(input))
            {
                varying.extend(node.outputs.iter().filter(|&&y| graph[y].info.dtype().is_float()));
            }
        }
        let (sums, tables) = (HashMap::new(), HashMap::new());
        Ok(Self { nodes, varying, sums, tables, names_gradients: false })
    }

    /// The gradients of `weights`, from that of `loss`. The gradient of a value `x` is named
    /// `x.grad`, and its parts `x.grad.0`, `x.grad.1` and so on if it is a sum.
    pub(crate) fn for_training(
        b: &mut Builder,
        (loss, loss_grad): (Value, Value),
        weights: &[Value],
    ) -> Result<Self> {
        let mut sweep = Self { names_gradients: true, ..Self::new(b, weights)? };
        sweep.tables.extend(weights.iter().map(|&weight| (weight, SmallVec::new())));
        sweep.run(b, &[(loss, loss_grad)], &mut Derivatives::default())?;
        for &weight in weights {
            if let (Some(grad), []) = (sweep.grad(weight), sweep.rows(weight)) {
                sweep.name(b, weight, "", grad);
            }
        }
        Ok(sweep)
    }

    /// The gradient of `value`, but for its [`rows`](Self::rows).
    pub(crate) fn grad(&self, value: Value) -> Option<Value> {
        self.sums.get(&value).map(|sum| sum.0)
    }

    pub(crate) fn rows(&self, table: Value) -> &[RowGradients] {
        self.tables.get(&table).map_or(&[], |rows| rows)
    }

    /// `seeds` holds values with their gradients.
    fn run(
        &mut self,
        b: &mut Builder,
        seeds: &[(Value, Value)],
        derivatives: &mut Derivatives,
    ) -> Result<()> {
        for &(value, grad) in seeds {
            if self.varying.contains(&value) {
                self.add(b, value, grad)?;
            }
        }
        for id in std::mem::take(&mut self.nodes).into_iter().rev() {
            let tags = Tags { phase: Phase::Backward, ..b.graph()[id].tags.clone() };
            b.tagged(tags, |b| self.node(b, id, derivatives))
                .map_err(|error| error.in_node(b.graph().describe_node(id)))?;
        }
        Ok(())
    }

    fn node(&mut self, b: &mut Builder, id: NodeId, derivatives: &mut Derivatives) -> Result<()> {
        let node = b.graph()[id].clone();
        let mut cx = Backward::new(&node, |x| self.varying.contains(&x), |y| self.grad(y));
        if !cx.is_needed() {
            return Ok(());
        }
        for &output in &node.outputs {
            if let Some(grad) = self.grad(output) {
                self.name(b, output, "", grad);
            }
        }
        if let Some(Gather { dim: 0, .. }) = node.op_as()
            && let Some(lookups) = self.tables.get_mut(&node.inputs[0])
        {
            lookups.push(RowGradients { indices: node.inputs[1], values: cx.grad()? });
            return Ok(());
        }
        match node.op_as::<Control>() {
            Some(control) => derivatives.differentiate(b, control.flow, &mut cx)?,
            None => node.op.grad(b, &mut cx)?,
        }
        for (input, grad) in cx.into_input_grads() {
            let info = b.info(input)?.clone();
            let grad = b.sum_to(grad, info.shape())?;
            let given = b.info(grad)?;
            require!(*given == info, "it gives {given} as the gradient of an input of {info}");
            self.add(b, input, grad)?;
        }
        Ok(())
    }

    fn add(&mut self, b: &mut Builder, value: Value, part: Value) -> Result<()> {
        let sum = match self.sums.get(&value) {
            None => (part, 1),
            Some(&(sum, parts)) => {
                if parts == 1 {
                    self.name(b, value, ".0", sum);
                }
                self.name(b, value, &format!(".{parts}"), part);
                (b.add(sum, part)?, parts + 1)
            }
        };
        self.sums.insert(value, sum);
        Ok(())
    }

    fn name(&self, b: &mut Builder, value: Value, suffix: &str, grad: Value) {
        if let Some(name) = b.graph()[value].name.as_ref().filter(|_| self.names_gradients) {
            // A name that the model itself uses keeps its meaning.
            _ = b.name(&format!("{name}.grad{suffix}"), grad);
        }
    }
}
