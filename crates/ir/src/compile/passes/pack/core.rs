//! The packed part, which is the same graph for every shape that fits its capacity.

use tilegraph::Tensor;

use super::layout::BatchShape;
use crate::compile::passes::duplicates::Contents;
use crate::graph::op::exactly;
use crate::graph::{OpKey, Origin};
use crate::ops::attention::Attention;
use crate::{Aliasing, Graph, Op, Result, ValueInfo};

/// Larger constants match only if they are the same data.
const MAX_COMPARED_BYTES: usize = 1 << 20;

/// The most that the packed part has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Capacity {
    pub(crate) tokens: usize,
    pub(crate) sequences: usize,
    pub(crate) length: usize,
}

impl Capacity {
    pub(super) fn exact(BatchShape { sequences, length }: BatchShape) -> Self {
        Self { tokens: sequences * length, sequences, length }
    }

    /// Rounded up, so that many shapes share it. Unused room costs no time, but may cost memory,
    /// so the steps are finer for large sizes.
    pub(super) fn rounded(BatchShape { sequences, length }: BatchShape) -> Self {
        let round = |size: usize, least: usize| match size.next_power_of_two() {
            power if power <= 1024 => power.max(least),
            power => size.next_multiple_of(power / 8),
        };
        let tokens = round(sequences * length, 32);
        Self { tokens, sequences: round(sequences, 1), length: round(length, 32) }
    }
}

/// The shape of a mask `[sequences, heads, queries, keys]`, or `None` where it would be all zeros.
pub(crate) type MaskShape = Option<[usize; 4]>;

/// Its inputs are the number of tokens, each sequence's offset and length, the masks, and then the
/// tensors that it is fed. Two are equal if they compute the same in the same way.
pub(crate) struct Core {
    graph: Graph,
    structure: Vec<Item>,
}

#[derive(PartialEq, Eq)]
enum Item {
    Input(ValueInfo),
    Named(Option<std::sync::Arc<str>>),
    Constant(Contents),
    Result(OpKey, Option<usize>, Vec<usize>),
    Returned(usize),
}

impl Core {
    pub(super) const FIRST_MASK: usize = 3;

    pub(super) fn new(graph: Graph) -> Result<Self> {
        let mut structure = Vec::new();
        for value in graph.values() {
            let record = &graph[value];
            structure.push(match &record.origin {
                Origin::Input | Origin::Parameter => Item::Input(record.info.clone()),
                Origin::Weight(_) | Origin::Setting(_) => Item::Named(record.name.clone()),
                Origin::Constant(data) => Item::Constant(Contents::of(data, MAX_COMPARED_BYTES)?),
                &Origin::Node(id) => {
                    let inputs = graph[id].inputs.iter().map(|input| input.index()).collect();
                    Item::Result(graph[id].key.clone(), graph[id].tags.chip, inputs)
                }
            });
        }
        structure.extend(graph.main().outputs.iter().map(|output| Item::Returned(output.index())));
        Ok(Self { graph, structure })
    }

    /// The graph for masks of these shapes.
    pub(crate) fn with_masks(&self, shapes: &[MaskShape]) -> Result<Graph> {
        let (mut graph, mut unused) = (self.graph.clone(), Vec::new());
        for (&mask, shape) in self.graph.main().inputs[Self::FIRST_MASK..].iter().zip(shapes) {
            match shape {
                Some(shape) => graph[mask].info = graph[mask].info.with_shape(shape),
                None => unused.push(mask),
            }
        }
        graph.rewrite(|b, id| {
            let node = b.graph()[id].clone();
            let Some(&attention) = node.op_as::<Attention>() else { return Ok(None) };
            let is_used = |input: usize| !unused.contains(&node.inputs[input]);
            let masked = attention.mask_input().is_some_and(is_used);
            let erases = attention.erases && is_used(node.inputs.len() - 1);
            let inputs =
                Vec::from_iter(node.inputs.iter().copied().filter(|x| !unused.contains(x)));
            Ok(Some(b.apply(Attention { masked, erases, ..attention }, &inputs)?.into()))
        })?;
        Ok(graph)
    }
}

impl PartialEq for Core {
    fn eq(&self, other: &Self) -> bool {
        self.structure == other.structure
    }
}

/// Takes packed tokens and their number, and shows only that many. Every result that is made from
/// them then has the same run-time extent.
#[derive(Debug)]
pub(super) struct Live;

impl Op for Live {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [tokens, _] = exactly(inputs)?;
        Ok(vec![tokens.clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::View
    }

    fn view(&self, _: &mut tilegraph::Graph, x: &[Tensor]) -> Result<Tensor> {
        Ok(x[0].without_extents().with_extent(0, &x[1])?)
    }
}
