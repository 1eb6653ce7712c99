//! Products with weights that a graph has as floats, in the bits that their data or the options ask for.

use indexmap::IndexSet;
use tilegraph::DType;

use super::packing::Packed;
use super::{Pass, derived};
use crate::compile::passes::fixed::deferred;
use crate::graph::Node;
use crate::ops::matmul::MatMul;
use crate::ops::quantised_product::QuantisedProduct;
use crate::{Builder, Data, Graph, Result, Value};

pub(super) fn replace(pass: &Pass<'_>, b: &mut Builder, node: &Node) -> Result<Option<Value>> {
    let is_float =
        matches!(b.info(node.outputs[0])?.dtype(), DType::F32 | DType::F16 | DType::BF16);
    let Some(&product) = node.op_as::<MatMul>().filter(|it| is_float && it.sparse.is_none()) else {
        return Ok(None);
    };
    match packed_product(pass, b, node, product)? {
        None => mixed_product(pass, b, node, product),
        packed => Ok(packed),
    }
}

fn packed_product(
    pass: &Pass<'_>,
    b: &mut Builder,
    node: &Node,
    product: MatMul,
) -> Result<Option<Value>> {
    let result = b.info(node.outputs[0])?.clone();
    let (dtype, [is_transposed, is_by_columns]) = (result.dtype(), product.transposed);
    let packed = (!is_transposed).then(|| Packed::new(pass, b, node.inputs[1], is_by_columns));
    let Some(Packed { format, activations, weights }) = packed.transpose()?.flatten() else {
        return Ok(None);
    };
    let (x, result) = (b.cast(node.inputs[0], DType::F32)?, result.with_dtype(DType::F32));
    let op =
        QuantisedProduct { format, activations, bytes: None, window: None, epilogue: None, result };
    b.apply_one(op, &[x, weights]).and_then(|y| b.cast(y, dtype)).map(Some)
}

/// A product of `f32` that reads its weights in 16 bits.
pub(super) fn mixed_product(
    pass: &Pass<'_>,
    b: &mut Builder,
    node: &Node,
    product: MatMul,
) -> Result<Option<Value>> {
    let (graph, options, [x, weights]) =
        (b.graph(), pass.options, [node.inputs[0], node.inputs[1]]);
    let is_fixed = pass.sources(graph, weights).is_some();
    let precision = options.precision.filter(|_| graph[node.outputs[0]].info.dtype() == DType::F32);
    let operands = match (precision, graph.widened_from(weights)) {
        // A later pass narrows all of a tile machine's work.
        (Some(_), _) if !options.target.follows_cpu() => return Ok(None),
        // The host has no faster instruction for them, and gains only by reading fewer bytes.
        (Some(narrow), None) if is_fixed => [x, narrowed(pass, b, weights, narrow)?],
        (_, Some(narrow)) if is_fixed && options.fusion => [x, narrow],
        _ => return Ok(None),
    };
    b.apply_one(MatMul { is_mixed: true, ..product }, &operands).map(Some)
}

/// The sources of a fixed value, unless it is quantised already.
pub(super) fn float_sources(
    pass: &Pass<'_>,
    graph: &Graph,
    value: Value,
) -> Option<IndexSet<Value>> {
    pass.sources(graph, value).filter(|all| !all.iter().any(|&it| graph.is_quantised_matrix(it)))
}

/// `value` in 16 bits. If it is stored, it is stored so.
fn narrowed(pass: &Pass<'_>, b: &mut Builder, value: Value, dtype: DType) -> Result<Value> {
    let graph = b.graph();
    let sources = float_sources(pass, graph, value);
    let (Some(sources), false) = (sources, graph[value].info.is_empty()) else {
        return b.cast(value, dtype);
    };
    let wide = deferred(graph, &sources);
    let data =
        Data::deferred(dtype, graph.shape_of(value), move || Ok(wide.load()?.convert(dtype)?));
    derived(b, &sources, dtype.name(), data)
}
