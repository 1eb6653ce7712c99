//! What each position of the forward pass asks of its chip, with its gradients and its updates.

use std::collections::{HashMap, HashSet};

use tilegraph::DType;

use crate::compile::passes::recompute;
use crate::compile::passes::views::memory_under;
use crate::graph::{Node, Origin, Phase};
use crate::ops::attention::Attention;
use crate::ops::conv::{Conv, ConvWeightGrad};
use crate::ops::matmul::MatMul;
use crate::ops::quantised_product::QuantisedProduct;
use crate::{Graph, Result, SessionOptions, Value};

/// A head moves to its tied weight only if that is this many times the weights that would move with it.
const TIED_DOMINANCE: f64 = 8.0;

/// Bytes and cycles of a whole chip. They are estimates, which only steer the split.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// Weights, sums and the optimiser's state.
    pub(super) resident: f64,
    /// What waits for the backward pass. A pipeline keeps it for each batch in flight.
    pub(super) waiting: f64,
    /// What is gone before another position runs.
    pub(super) passing: f64,
    pub(super) cycles: f64,
    /// The forward values that a cut just before it would send.
    pub(super) crossing: f64,
}

impl Load {
    /// Adds a load that runs on the same chip.
    pub(super) fn add(&mut self, other: &Self) {
        self.resident += other.resident;
        self.waiting += other.waiting;
        self.cycles += other.cycles;
        self.passing = self.passing.max(other.passing);
    }
}

pub(super) struct Loads {
    pub(super) each: Vec<Load>,
    /// If the model ends by reading a large weight again, as a tied head does: the position where that end
    /// starts, and the one that first reads the weight.
    pub(super) tied: Option<[usize; 2]>,
}

pub(super) fn of(graph: &Graph, positions: usize, options: &SessionOptions) -> Result<Loads> {
    let mut graph = graph.clone();
    recompute::run(&mut graph, &options.clone().pipeline(false))?;
    let (graph, mut loads) = (&graph, vec![Load::default(); positions + 1]);
    let steps = || graph.main().nodes.iter().map(|&id| &graph[id]).filter(|node| !node.is_view());
    let bytes = |value: Value| graph[value].info.bytes() as f64;
    // The position of each buffer, and the last of the forward pass to read it.
    let mut spans = HashMap::<Value, [usize; 2]>::new();
    let (mut kept, mut updated) = (HashSet::new(), HashSet::new());
    for node in steps() {
        let (read, phase) = (memory_under(graph, node.inputs.iter().copied()), node.tags.phase);
        let largest = read
            .iter()
            .filter(|it| spans.contains_key(it))
            .max_by_key(|&&it| graph[it].info.bytes());
        let position = node
            .tags
            .position
            .map(|it| it as usize)
            .or(largest.map(|it| spans[it][0]))
            .unwrap_or(0);
        for value in read {
            let maker = graph.producer(value).map(|maker| maker.tags.phase);
            if maker.is_none() && !matches!(graph[value].origin, Origin::Weight(_)) {
                continue;
            }
            let [home, last] = spans.entry(value).or_insert([position; 2]);
            *last = if phase == Phase::Forward { position.max(*last) } else { *last };
            // A gradient that the optimiser reads twice waits for the norm of them all.
            let is_held =
                maker == Some(Phase::Backward) && phase == Phase::Update && !updated.insert(value);
            let waits = maker == Some(Phase::Forward) && phase != Phase::Forward;
            if (maker.is_none() || is_held || waits) && kept.insert(value) {
                *if waits { &mut loads[*home].waiting } else { &mut loads[*home].resident } +=
                    bytes(value);
            }
        }
        for changed in node.overwrites.iter().map(|it| &graph[node.inputs[it.input]]) {
            let elements = if changed.origin.outlasts_run() { changed.info.len() } else { 0 };
            loads[position].resident += options.state_bytes * elements as f64;
        }
        spans.extend(node.outputs.iter().map(|&output| (output, [position; 2])));
        loads[position].cycles += cycles(graph, node, options);
    }
    for node in steps().filter(|node| node.overwrites.is_empty()) {
        for &output in &node.outputs {
            let [home, last] = spans[&output];
            if !kept.contains(&output) {
                loads[home].passing = loads[home].passing.max(2.0 * bytes(output));
            }
            loads[home + 1].crossing += bytes(output);
            loads[last + 1].crossing -= bytes(output);
        }
    }
    (1..=positions).for_each(|at| loads[at].crossing += loads[at - 1].crossing);
    loads.pop();

    let forward = steps().filter(|node| node.tags.phase == Phase::Forward);
    let read: HashSet<Value> =
        memory_under(graph, forward.flat_map(|it| it.inputs.iter().copied())).into_iter().collect();
    let weights =
        || spans.iter().filter(|it| graph.producer(*it.0).is_none() && read.contains(it.0));
    let largest = weights().max_by_key(|it| (graph[*it.0].info.bytes(), it.0));
    let tied = largest.and_then(|(&weight, &[first, last])| {
        let after: f64 = weights().filter(|it| it.1[0] >= last).map(|it| bytes(*it.0)).sum();
        (first < last && bytes(weight) > loads[last].crossing + TIED_DOMINANCE * after)
            .then_some([last, first])
    });
    Ok(Loads { each: loads, tied })
}

/// At half the peak, with a few cycles for each byte and a step's fixed cost.
fn cycles(graph: &Graph, node: &Node, options: &SessionOptions) -> f64 {
    let (target, inputs, output) =
        (&options.target, graph.infos(&node.inputs), &graph[node.outputs[0]].info);
    let depth = if let Some(product) = node.op_as::<MatMul>() {
        inputs[0].shape()[inputs[0].rank() - 1 - usize::from(product.transposed[0])]
    } else if let Some(product) = node.op_as::<QuantisedProduct>() {
        product.format.shape()[0]
    } else if let Some(attention) = node.op_as::<Attention>() {
        // The softmax takes longer than both products.
        8 * attention.max_length.unwrap_or(inputs[1].shape()[0])
    } else if node.op_as::<Conv>().is_some() {
        inputs[1].len() / output.shape()[1].max(1)
    } else if node.op_as::<ConvWeightGrad>().is_some() {
        inputs[1].len() / output.shape()[0].max(1)
    } else {
        0
    };
    let partials = if output.dtype().size() == 2 { options.partials } else { DType::F32 };
    let multiplying = 2.0 * output.len() as f64 * depth as f64
        / target.peak_macs_per_cycle(output.dtype(), partials);
    let written = if node.overwrites.is_empty() {
        output.bytes()
    } else {
        inputs.last().map_or(0, |it| it.bytes())
    };
    (multiplying + 2.0 * written as f64) / target.tiles_per_chip() as f64
        + target.exchange_cycles(1, 1) as f64
}
