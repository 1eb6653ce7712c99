//! The operator that runs subgraphs. `compile::lower::control` lowers it.

use std::fmt;

use tilegraph::DType;

use crate::error::require;
use crate::graph::BodyId;
use crate::{Graph, Op, Result, ValueInfo};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flow {
    /// The inputs are the body's parameters.
    Call(BodyId),
    /// The inputs are the condition, and then the parameters of either body.
    If([BodyId; 2]),
    /// The body's parameters are the round's number, and then the node's inputs. As many of those
    /// as the body has outputs are carried from round to round, and the rest never change.
    ///
    /// Without a count, rounds go on while the first carried value, which is one bool, is true.
    Loop { body: BodyId, count: Option<usize> },
}

/// A flow with the signature that its bodies had when it was made.
pub(crate) struct Control {
    pub(crate) flow: Flow,
    inputs: Vec<ValueInfo>,
    outputs: Vec<ValueInfo>,
}

impl Control {
    pub(crate) fn new(graph: &Graph, flow: Flow) -> Result<Self> {
        let signature = |body: BodyId| {
            [&graph[body].inputs, &graph[body].outputs]
                .map(|values| Vec::from_iter(graph.infos(values).into_iter().cloned()))
        };
        let [inputs, outputs] = match flow {
            Flow::Call(body) => signature(body),
            Flow::If(bodies) => {
                let [then, otherwise] = bodies.map(signature);
                require!(
                    then == otherwise,
                    "one branch turns {:?} into {:?}, but the other {:?} into {:?}",
                    then[0],
                    then[1],
                    otherwise[0],
                    otherwise[1]
                );
                then
            }
            Flow::Loop { body, .. } => {
                let [mut inputs, outputs] = signature(body);
                inputs.remove(0);
                require!(
                    inputs.starts_with(&outputs),
                    "a loop's body returns {outputs:?}, but is given {inputs:?}"
                );
                [inputs, outputs]
            }
        };
        Ok(Self { flow, inputs, outputs })
    }

    pub(crate) fn bodies(&self) -> &[BodyId] {
        match &self.flow {
            Flow::Call(body) | Flow::Loop { body, .. } => std::slice::from_ref(body),
            Flow::If(bodies) => bodies,
        }
    }

    /// Checks that no pass has changed a body's signature without making this again.
    pub(crate) fn check_bodies(&self, graph: &Graph, inputs: &[&ValueInfo]) -> Result<()> {
        let now = Self::new(graph, self.flow)?.infer(inputs)?;
        require!(now == self.outputs, "its body returns {now:?}, not {:?}", self.outputs);
        Ok(())
    }
}

impl Op for Control {
    fn name(&self) -> &str {
        match self.flow {
            Flow::Call(_) => "Call",
            Flow::If(_) => "If",
            Flow::Loop { .. } => "Loop",
        }
    }

    fn infer(&self, mut inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        if let Flow::If(_) = self.flow {
            require!(
                inputs.first().is_some_and(|it| (it.dtype(), it.len()) == (DType::Bool, 1)),
                "its condition must be one bool"
            );
            inputs = &inputs[1..];
        }
        require!(inputs.iter().copied().eq(&self.inputs), "its body takes {:?}", self.inputs);
        Ok(self.outputs.clone())
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self.flow {
            Flow::Loop { count: Some(count), .. } => write!(f, " {count} times")?,
            Flow::Loop { count: None, .. } => f.write_str(" while")?,
            _ => {}
        }
        self.bodies().iter().try_for_each(|body| write!(f, " @{}", body.index()))
    }
}
