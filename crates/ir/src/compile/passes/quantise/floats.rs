//! Products with weights that are floats, in the bits that the options ask for.

use std::borrow::Cow;

use formats::Array;
use indexmap::IndexSet;
use ops_matmul::{Activations, QuantisedFormat};
use tilegraph::DType;

use super::{Pass, derived, for_each_column, packed};
use crate::compile::options::WeightType;
use crate::compile::passes::fixed::deferred;
use crate::graph::Node;
use crate::ops::conv::Conv;
use crate::ops::elementwise::Cast;
use crate::ops::matmul::MatMul;
use crate::ops::quantised_product::QuantisedProduct;
use crate::ops::view::{Concat, Permute};
use crate::{Builder, Data, Graph, Result, SessionOptions, Value};

/// The weights that share a scale, as do as many activations.
const INT8_BLOCK: usize = 64;
const INT4_BLOCK: usize = 32;
/// A smaller matrix costs too little to be worth any error.
const LEAST_ELEMENTS: usize = 1 << 12;
/// How much of a matrix is read from its file at once.
const PART_ELEMENTS: usize = 1 << 16;

pub(super) fn replace(pass: &Pass<'_>, b: &mut Builder, node: &Node) -> Result<Option<Value>> {
    let (options, dtype) = (pass.options, b.info(node.outputs[0])?.dtype());
    match (node.op_as::<MatMul>(), node.op_as::<Conv>(), options.precision, dtype) {
        (Some(&product), _, _, DType::F32 | DType::F16 | DType::BF16) => {
            match packed_product(pass, b, node, product)? {
                None => mixed_product(pass, b, node, product),
                packed => Ok(packed),
            }
        }
        (_, Some(conv), Some(narrow), DType::F32) if !options.target.is_host() => {
            let inputs = node.inputs.iter().map(|&it| narrowed(pass, b, it, narrow));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            b.apply_one(conv.clone(), &inputs).and_then(|y| b.cast(y, dtype)).map(Some)
        }
        _ => Ok(None),
    }
}

/// How a matrix of this shape and type is to be packed, if at all.
fn format_for(
    options: &SessionOptions,
    shape: [usize; 2],
    dtype: DType,
) -> Option<(QuantisedFormat, Activations)> {
    let wants_bf16 = options.precision == Some(DType::BF16)
        || dtype == DType::BF16 && QuantisedFormat::is_bf16_fast(&options.target);
    match options.weights {
        Some(WeightType::Int8) => Some((
            QuantisedFormat::int8(shape).blocks(INT8_BLOCK).totals(true),
            Activations::Blocks(INT8_BLOCK),
        )),
        Some(WeightType::Int4) => {
            Some((QuantisedFormat::int4(shape).blocks(INT4_BLOCK), Activations::Blocks(INT4_BLOCK)))
        }
        None => (wants_bf16 && options.target.is_host())
            .then_some((QuantisedFormat::bf16(shape), Activations::Floats)),
    }
}

fn packed_product(
    pass: &Pass<'_>,
    b: &mut Builder,
    node: &Node,
    product: MatMul,
) -> Result<Option<Value>> {
    let (graph, [x, weights], is_by_columns) =
        (b.graph(), [node.inputs[0], node.inputs[1]], product.transposed[1]);
    let (info, result) = (&graph[weights].info, graph[node.outputs[0]].info.clone());
    let (&[rows, columns], false, LEAST_ELEMENTS..) =
        (info.shape(), product.transposed[0], info.len())
    else {
        return Ok(None);
    };
    let (shape, dtype) =
        (if is_by_columns { [columns, rows] } else { [rows, columns] }, result.dtype());
    let (Some((format, activations)), Some(sources)) =
        (format_for(pass.options, shape, dtype), float_sources(pass, graph, weights))
    else {
        return Ok(None);
    };
    let parts = parts(pass, graph, weights, is_by_columns);
    let data = packed(format, move |bytes| pack(format, &parts, bytes))?;
    let form = format!("{format} along {}", usize::from(!is_by_columns));
    let (x, weights) = (b.cast(x, DType::F32)?, derived(b, &sources, &form, data)?);
    let result = result.with_dtype(DType::F32);
    let op =
        QuantisedProduct { format, activations, bytes: None, window: None, epilogue: None, result };
    b.apply_one(op, &[x, weights]).and_then(|y| b.cast(y, dtype)).map(Some)
}

/// A product of `f32` that reads one or both operands in 16 bits.
fn mixed_product(
    pass: &Pass<'_>,
    b: &mut Builder,
    node: &Node,
    product: MatMul,
) -> Result<Option<Value>> {
    let (graph, options, [x, weights]) =
        (b.graph(), pass.options, [node.inputs[0], node.inputs[1]]);
    let (is_fixed, is_host) = (pass.sources(graph, weights).is_some(), options.target.is_host());
    let precision = options.precision.filter(|_| graph[node.outputs[0]].info.dtype() == DType::F32);
    let operands = match (precision, widened_from(graph, weights)) {
        // The host has no faster instruction for them, and gains only by reading fewer bytes.
        (Some(narrow), None) if is_host && is_fixed => [x, narrowed(pass, b, weights, narrow)?],
        (Some(narrow), _) if !is_host => {
            [narrowed(pass, b, x, narrow)?, narrowed(pass, b, weights, narrow)?]
        }
        (_, Some(narrow)) if is_fixed && options.fusion => [x, narrow],
        _ => return Ok(None),
    };
    b.apply_one(MatMul { is_mixed: true, ..product }, &operands).map(Some)
}

/// The sources of a fixed value, unless it is quantised already.
fn float_sources(pass: &Pass<'_>, graph: &Graph, value: Value) -> Option<IndexSet<Value>> {
    pass.sources(graph, value).filter(|all| !all.iter().any(|&it| graph.is_quantised_matrix(it)))
}

/// The 16-bit floats that `value` is a cast of to `f32`.
fn widened_from(graph: &Graph, value: Value) -> Option<Value> {
    let (Cast(DType::F32), &[source]) = graph.made_by::<Cast>(value)? else { return None };
    matches!(graph[source].info.dtype(), DType::F16 | DType::BF16).then_some(source)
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

/// The matrices that lie side by side in the fixed `weights`, each with whether its columns are runs of memory.
fn parts(pass: &Pass<'_>, graph: &Graph, weights: Value, is_by_columns: bool) -> Vec<(Data, bool)> {
    let of = |value: Value, is_by_columns| parts(pass, graph, value, is_by_columns);
    if let Some((&Concat { dim }, all)) = graph.made_by::<Concat>(weights)
        && dim == usize::from(!is_by_columns)
    {
        all.iter().flat_map(|&part| of(part, is_by_columns)).collect()
    } else if let Some((Permute(order), source)) = graph.made_by::<Permute>(weights) {
        of(source[0], is_by_columns != (order[0] == 1))
    } else if let Some(narrow) = widened_from(graph, weights) {
        of(narrow, is_by_columns)
    } else {
        Vec::from_iter(
            pass.sources(graph, weights).map(|all| (deferred(graph, &all), is_by_columns)),
        )
    }
}

fn pack(format: QuantisedFormat, parts: &[(Data, bool)], bytes: &mut [u8]) -> Result<()> {
    let mut first_column = 0;
    for (data, is_by_columns) in parts.iter().filter(|part| !part.0.info().is_empty()) {
        let [rows, width] = [0, 1].map(|dim| data.info().shape()[dim]);
        let data =
            if data.reader().is_some() { data.clone() } else { data.load()?.into_owned().into() };
        let grain = if *is_by_columns { 1 } else { format.rows_at_once() };
        let at_once = (PART_ELEMENTS / width).max(1).next_multiple_of(grain);
        for first in (0..rows).step_by(at_once) {
            let part = data.elements(first * width..rows.min(first + at_once) * width)?;
            let values = floats(&part)?;
            if *is_by_columns {
                for (column, line) in (first_column + first..).zip(values.chunks_exact(width)) {
                    format.write_floats(bytes, [0, column], line);
                }
            } else {
                for_each_column(&values, width, |column, line| {
                    format.write_floats(bytes, [first, first_column + column], line)
                });
            }
        }
        first_column += if *is_by_columns { rows } else { width };
    }
    Ok(())
}

pub(super) fn floats(array: &Array) -> Result<Cow<'_, [f32]>> {
    Ok(match array.as_slice() {
        Ok(values) => values.into(),
        Err(_) => array.convert(DType::F32)?.as_slice()?.to_vec().into(),
    })
}
