//! The running statistics of batch norms, which each run of a training step moves towards its own.

use std::collections::{HashMap, HashSet};

use ops_elementwise::Expr;
use tilegraph::DType;

use super::selection::Trainable;
use crate::graph::{BodyId, Phase, Values};
use crate::ops::batch_norm::TrainableBatchNorm;
use crate::{Aliasing, Builder, Graph, Op, Result};

/// One batch norm's observation of one statistic. Until the updates are added, the observed value
/// is an output of the graph, so that the passes keep it.
#[derive(Clone, Debug)]
pub(super) struct Observation {
    pub(super) weight: Trainable,
    output: String,
    momentum: f64,
}

/// Has each batch norm that was exported while training use the statistics of its batch.
pub(super) fn observe(graph: &mut Graph, frozen: &HashSet<String>) -> Result<Vec<Observation>> {
    let mut observations = Vec::new();
    graph.rewrite(|b, id| {
        let node = b.graph()[id].clone();
        let Some(&TrainableBatchNorm { momentum }) = node.op_as() else { return Ok(None) };
        for pair in node.inputs[2..].chunks(2) {
            let weight = b.graph().weight_under(pair[0]).map(|weight| b.graph()[weight].clone());
            if let Some((name, info)) = weight.and_then(|weight| Some((weight.name?, weight.info)))
                && !frozen.contains(&*name)
            {
                let (weight, observed) =
                    (Trainable::plain(&name, info.dtype()), b.reshape(pair[1], info.shape())?);
                let weight = Trainable {
                    layer: Some(node.tags.label.clone()).filter(|it| !it.is_empty()),
                    ..weight
                };
                let output = format!("train.statistic.{}", observations.len());
                b.output(&output, observed)?;
                observations.push(Observation { weight, output, momentum });
            }
        }
        Ok(Some(Values::from_slice(&node.inputs[1..2])))
    })?;
    Ok(observations)
}

/// Turns the outputs that [`observe`] added into updates.
pub(super) fn update(b: &mut Builder, observations: &[Observation]) -> Result<()> {
    // A module that is called twice moves its statistics twice.
    let mut latest = HashMap::new();
    for Observation { weight, output, momentum } in observations {
        let graph = b.graph_mut();
        let place = graph.output_names.iter().position(|name| **name == **output);
        let place = place.expect("passes keep every output");
        graph.output_names.remove(place);
        let observed = graph[BodyId::MAIN].outputs.remove(place);
        let old =
            latest.get(&weight.name).copied().map_or_else(|| graph.value(&weight.name), Ok)?;
        let tags = super::gradients::tags(weight, Phase::Update);
        let new =
            b.tagged(tags, |b| b.apply_one(MoveTowards { kept: *momentum }, &[old, observed]))?;
        latest.insert(weight.name.clone(), new);
    }
    Ok(())
}

/// Takes a running statistic and a batch's own. One that overflowed, in a step that is then
/// skipped, must not spoil it for good.
#[derive(Debug)]
struct MoveTowards {
    kept: f64,
}

impl Op for MoveTowards {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        let moved = x.first()? * self.kept + x.get(1)?.cast(types[0]) * (1.0 - self.kept);
        Some(moved.is_finite().select(&moved, &x[0]))
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }
}
