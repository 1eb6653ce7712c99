//! Values that are known before anything runs.

use std::borrow::Cow;

use foldhash::HashSet;
use formats::Array;

use crate::error::require;
use crate::graph::{BodyId, NodeId, Origin, SEED, formula};
use crate::limits::MAX_KNOWN_BYTES;
use crate::{Aliasing, Builder, Data, Error, Graph, Lowering, Op, Result, Size, Value, ValueInfo};

/// Results of up to this many elements are folded as they are added. That covers shape arithmetic,
/// and leaves a large broadcast as a view.
const SMALL_ELEMENTS: usize = 1024;

impl Builder {
    /// The elements of `value`, if they depend only on constants.
    pub fn known(&mut self, value: Value) -> Result<Option<Data>> {
        self.work_out(value, false)
    }

    /// Like [`known`](Self::known), for a value that a shape cannot do without. This runs loops too,
    /// and pins the sizes that it meets. Random numbers on its way stop following the [`SEED`], so that
    /// the shape stays right.
    pub(crate) fn needed_ahead(&mut self, value: Value) -> Result<Option<Data>> {
        self.work_out(value, true)
    }

    fn work_out(&mut self, value: Value, runs_subgraphs: bool) -> Result<Option<Data>> {
        self.graph.check_owns(value)?;
        let Some(nodes) = self.nodes_to_evaluate(value, runs_subgraphs) else { return Ok(None) };
        let mut varying =
            nodes.iter().map(|&id| &self.graph[id]).filter(|it| it.varies(&self.graph));
        if runs_subgraphs {
            varying.for_each(|node| node.pin(&self.graph));
        } else if varying.next().is_some() {
            return Ok(None);
        }
        self.check_affordable(&nodes)?;
        for id in nodes {
            self.freeze_settings(id)?;
            let outputs = self.evaluate_node(id);
            let outputs = outputs.map_err(|error| error.in_node(self.graph.describe_node(id)))?;
            let values = self.graph[id].outputs.iter().copied();
            self.evaluated.extend(values.zip(outputs.into_iter().map(Data::from)));
        }
        Ok(self.data(value).cloned())
    }

    fn freeze_settings(&mut self, id: NodeId) -> Result<()> {
        for place in 0..self.graph[id].inputs.len() {
            if let Origin::Setting(first) = &self.graph[self.graph[id].inputs[place]].origin {
                self.graph[id].inputs[place] = self.constant(first.clone())?;
            }
        }
        Ok(())
    }

    pub(super) fn fold_small(
        &self,
        op: &dyn Op,
        inputs: &[Value],
        outputs: &[ValueInfo],
    ) -> Result<Option<Array>> {
        let constant = |&input: &Value| self.graph.constant(input).is_some();
        let small = |&input: &Value| self.graph[input].info.len() <= 64 * SMALL_ELEMENTS;
        match outputs {
            [output]
                if !output.varies()
                    && !op.sizes().iter().any(Size::varies)
                    && output.len() <= SMALL_ELEMENTS
                    && inputs.iter().all(|input| constant(input) && small(input))
                    && !matches!(op.aliasing(), Aliasing::Updates(_)) =>
            {
                self.evaluate_quickly(op, inputs, output)
            }
            _ => Ok(None),
        }
    }

    fn data(&self, value: Value) -> Option<&Data> {
        self.graph.constant(value).or_else(|| self.evaluated.get(&value))
    }

    /// The nodes between `value` and constants, each after those that it reads.
    fn nodes_to_evaluate(&self, value: Value, runs_subgraphs: bool) -> Option<Vec<NodeId>> {
        let (mut order, mut seen, mut pending) =
            (Vec::new(), HashSet::default(), vec![(value, false)]);
        while let Some((value, expanded)) = pending.pop() {
            if self.data(value).is_some() {
                continue;
            }
            let id = match self.graph[value].origin {
                Origin::Node(id) => id,
                Origin::Setting(_)
                    if runs_subgraphs && self.graph[value].name.as_deref() == Some(SEED) =>
                {
                    continue;
                }
                _ => return None,
            };
            let node = &self.graph[id];
            let is_fixed = |&body: &BodyId| runs_subgraphs && !self.reads_settings(body);
            if !node.overwrites.is_empty() || !node.bodies().iter().all(is_fixed) {
                return None;
            }
            if expanded {
                order.push(id);
            } else if seen.insert(id) {
                pending.push((value, true));
                pending.extend(node.inputs.iter().map(|&input| (input, false)));
            }
        }
        Some(order)
    }

    fn reads_settings(&self, body: BodyId) -> bool {
        let is_setting = |&value: &Value| matches!(self.graph[value].origin, Origin::Setting(_));
        let mut nodes = self.graph[body].nodes.iter().map(|&node| &self.graph[node]);
        self.graph[body].outputs.iter().any(is_setting)
            || nodes.any(|node| {
                node.inputs.iter().any(is_setting)
                    || node.bodies().iter().any(|&inner| self.reads_settings(inner))
            })
    }

    /// Refuses too much work before any of it is done.
    fn check_affordable(&self, nodes: &[NodeId]) -> Result<()> {
        let mut bytes = 0usize;
        for &id in nodes {
            for output in self.graph.infos(&self.graph[id].outputs) {
                bytes = bytes.saturating_add(output.bytes());
                if bytes > MAX_KNOWN_BYTES {
                    let problem = format!(
                        "its result {output} takes the constants that are worked out ahead of a \
                         run over the limit of {MAX_KNOWN_BYTES} bytes"
                    );
                    return Err(Error::invalid(problem).in_node(self.graph.describe_node(id)));
                }
            }
        }
        Ok(())
    }

    fn evaluate_node(&self, id: NodeId) -> Result<Vec<Array>> {
        let (node, outputs) = (&self.graph[id], self.graph.infos(&self.graph[id].outputs));
        if let [output] = outputs[..]
            && let Some(array) = self.evaluate_quickly(&*node.op, &node.inputs, output)?
        {
            return Ok(vec![array]);
        }
        let mut alone = if node.bodies().is_empty() { Graph::new() } else { self.graph.clone() };
        alone[BodyId::MAIN] = <_>::default();
        let data = node.inputs.iter().filter_map(|&input| self.data(input).cloned());
        let inputs = data.map(|d| alone.add_value(d.info().clone(), Origin::Constant(d), None));
        let (inputs, outputs) = (inputs.collect(), outputs.into_iter().cloned().collect());
        let only = alone.add_node(BodyId::MAIN, node.op.clone(), inputs, outputs, <_>::default());
        alone[BodyId::MAIN].outputs = alone[only].outputs.to_vec();
        Lowering::run_once(&alone)
    }

    /// The output, unless finding it takes compiling. Every input must be known.
    fn evaluate_quickly(
        &self,
        op: &dyn Op,
        inputs: &[Value],
        output: &ValueInfo,
    ) -> Result<Option<Array>> {
        let loaded = inputs.iter().filter_map(|&input| self.data(input)).map(Data::load);
        let loaded = loaded.collect::<Result<Vec<Cow<'_, Array>>>>()?;
        let arrays = Vec::from_iter(loaded.iter().map(|array| &**array));
        let array = match op.formula_of(&self.graph.infos(inputs)) {
            Some(expr) => formula::evaluate(&expr, &arrays, output)?,
            None => op.evaluate(&arrays, output)?,
        };
        if let Some(array) = &array {
            let got = ValueInfo::new(array.dtype(), array.shape());
            require!(got == *output, "it evaluates to {got}, but infers {output}");
        }
        Ok(array)
    }
}
