//! Gives products their weights in few bits: those that the model holds so, and those that the options ask for.
//!
//! Packed weights are new ones, which are computed as they load. They have the same names in every
//! graph of a model, and so are stored once.

mod floats;
mod frozen;
mod packing;
mod stored;
mod tables;

use formats::Array;
use indexmap::IndexSet;
use ops_matmul::QuantisedFormat;
use tilegraph::DType;

use super::fixed::{fingerprint, fixed_values};
use super::prune;
use crate::error::require;
use crate::graph::{BodyId, Node, Origin, Values};
use crate::ops::matmul::MatMul;
use crate::ops::quantise::DequantiseBlocks;
use crate::{Builder, Data, Graph, Result, SessionOptions, Value};

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    let is_opaque = graph.updates_weights() && !options.is_training;
    require!(
        options.precision.is_none() || !options.is_training && !is_opaque,
        "`SessionOptions::precision` is for inference; to train in 16 bits, use `Training::precision`"
    );
    require!(
        options.weights.is_none() || !is_opaque,
        "only a `Trainer` can update a graph that has quantised weights"
    );
    if let Some(dtype) = options.precision {
        require!(
            matches!(dtype, DType::F16 | DType::BF16),
            "the precision is {dtype}, but must be f16, bf16 or f32"
        );
    }
    let by_columns = graph.main().nodes.iter().map(|&id| &graph[id]).filter_map(|node| {
        let matrix =
            node.op_as::<MatMul>().filter(|it| it.transposed[1]).map(|_| node.inputs[1])?;
        Some(graph.widened_from(matrix).unwrap_or(matrix))
    });
    let pass = Pass {
        options,
        is_fixed: fixed_values(graph, &options.changed_weights),
        by_columns: by_columns.collect(),
    };
    let nodes = graph.node_bound();
    let replacements: &[Replace] = match options.is_training {
        true => &[tables::replace, frozen::replace],
        false => &[stored::replace, tables::replace, floats::replace],
    };
    if !is_opaque {
        graph.rewrite(|b, id| {
            let node = b.graph()[id].clone();
            if b.body() != BodyId::MAIN || b.graph()[node.outputs[0]].info.is_empty() {
                return Ok(None);
            }
            let mut replacement = None;
            for replace in replacements {
                replacement =
                    replacement.map_or_else(|| replace(&pass, b, &node), |it| Ok(Some(it)))?;
            }
            Ok(replacement.map(|value| Values::from_slice(&[value])))
        })?;
    }
    if graph.node_bound() > nodes {
        prune::run(graph, options)?;
    }
    DequantiseBlocks::spell_out_all(graph)
}

type Replace = fn(&Pass<'_>, &mut Builder, &Node) -> Result<Option<Value>>;

struct Pass<'a> {
    options: &'a SessionOptions,
    is_fixed: Vec<bool>,
    /// The matrices whose transposes are right operands.
    by_columns: IndexSet<Value>,
}

impl Pass<'_> {
    /// All that `value` follows from, if those are weights and constants.
    fn sources(&self, graph: &Graph, value: Value) -> Option<IndexSet<Value>> {
        super::fixed::sources(graph, value)
            .filter(|_| self.is_fixed.get(value.index()) == Some(&true))
    }
}

/// The weight that holds `data`, which follows from `sources` in the way that `form` says.
pub(super) fn derived(
    b: &mut Builder,
    sources: &IndexSet<Value>,
    form: &str,
    data: Data,
) -> Result<Value> {
    let graph = b.graph();
    let stored = sources.iter().map(|&it| &graph[it]).filter(|it| it.origin.outlasts_run());
    let weights = stored.clone().filter(|it| matches!(it.origin, Origin::Weight(_)));
    let weights = Vec::from_iter(weights.filter_map(|it| it.name.clone()));
    let largest = stored.rev().max_by_key(|it| it.info.bytes()).and_then(|it| it.name.as_deref());
    let name = format!(
        "{} ({form}, {:016x})",
        largest.unwrap_or("constant"),
        fingerprint(graph, sources)?
    );
    b.graph_mut().compiled_in.extend(weights);
    b.graph().names.get(&*name).copied().map_or_else(|| b.weight(&name, data), Ok)
}

/// The bytes that `fill` packs, when they are loaded.
fn packed(
    format: QuantisedFormat,
    fill: impl Fn(&mut [u8]) -> Result<()> + Send + Sync + 'static,
) -> Result<Data> {
    let shape = format.packed_shape()?;
    Ok(Data::deferred(DType::U8, shape, move || {
        let mut bytes = Array::zeros(DType::U8, &shape)?;
        fill(bytes.as_mut_bytes()).map(|()| bytes)
    }))
}

/// Calls `visit` with the number and the elements of each column of a row-major matrix. It turns a few at
/// a time, so that each cache line is read once.
fn for_each_column<T: Copy + Default>(
    matrix: &[T],
    columns: usize,
    mut visit: impl FnMut(usize, &mut [T]),
) {
    const AT_ONCE: usize = 32;
    let rows = matrix.len() / columns;
    let mut turned = vec![T::default(); AT_ONCE * rows];
    for first in (0..columns).step_by(AT_ONCE) {
        let count = AT_ONCE.min(columns - first);
        for (row, values) in matrix.chunks_exact(columns).enumerate() {
            values[first..][..count]
                .iter()
                .enumerate()
                .for_each(|(at, &it)| turned[at * rows + row] = it);
        }
        turned
            .chunks_exact_mut(rows)
            .take(count)
            .zip(first..)
            .for_each(|(line, column)| visit(column, line));
    }
}
