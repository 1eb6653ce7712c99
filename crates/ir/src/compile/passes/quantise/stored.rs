//! Products and convolutions whose weights the model dequantises.

use formats::Array;
use ops_conv::Window;
use ops_matmul::{Activations, QuantisedFormat};
use tilegraph::DType;

use super::{Pass, derived, for_each_column, packed};
use crate::compile::passes::fixed::deferred;
use crate::compile::passes::pattern::MAX_VIEWS;
use crate::graph::Node;
use crate::ops::conv::Conv;
use crate::ops::elementwise::Cast;
use crate::ops::integer_conv::IntegerConv;
use crate::ops::matmul::MatMul;
use crate::ops::quantise::{Dequantise, DequantiseBlocks};
use crate::ops::quantised_product::QuantisedProduct;
use crate::ops::view::{Concat, Permute};
use crate::{Builder, Data, Graph, Result, Value};

/// No sum of so many products of bytes overflows an `i32`.
const MOST_TERMS: usize = i32::MAX as usize / (255 * 255);

pub(super) fn replace(pass: &Pass<'_>, b: &mut Builder, node: &Node) -> Result<Option<Value>> {
    if !pass.options.fusion {
        return Ok(None);
    }
    let conv = node.op_as::<Conv>().or(node.op_as::<IntegerConv>().map(|op| &op.0));
    match (node.op_as::<MatMul>(), conv) {
        (Some(&product), _) => match of_fp8(b, product, node)? {
            None if !product.transposed[0] && b.info(node.inputs[1])?.rank() == 2 => {
                multiply(pass, b, node, usize::from(!product.transposed[1]), None)
            }
            result => Ok(result),
        },
        (_, Some(Conv { window, groups: 1, transposed: None })) if window.kernel().len() <= 2 => {
            multiply(pass, b, node, 0, Some(window.clone()))
        }
        _ => Ok(None),
    }
}

/// Replaces a node whose weights have an output along `column_dim`.
fn multiply(
    pass: &Pass<'_>,
    b: &mut Builder,
    node: &Node,
    column_dim: usize,
    window: Option<Window>,
) -> Result<Option<Value>> {
    let (graph, x) = (b.graph(), node.inputs[0]);
    let (result, weights) = (graph[node.outputs[0]].info.clone(), uncast(graph, node.inputs[1]));
    let (weights, column_dim) = match graph.made_by::<Permute>(weights) {
        Some((Permute(order), source)) if order.len() == 2 => {
            (uncast(graph, source[0]), order[column_dim])
        }
        _ => (weights, column_dim),
    };
    let (Some(matrix), Some(sources)) =
        (Matrix::of(pass, graph, weights, column_dim)?, pass.sources(graph, weights))
    else {
        return Ok(None);
    };
    let (sums_type, format) =
        (if result.dtype().is_float() { DType::F32 } else { DType::I32 }, matrix.format);
    // A model that asks for sums of `i32` accepts that they may wrap.
    let may_be_integers = sums_type == DType::I32 || format.shape()[0] <= MOST_TERMS;
    let bytes = Bytes::of(graph, x)
        .filter(|it| matrix.takes_bytes && may_be_integers && it.op.result_type() == sums_type);
    if bytes.is_none() && (window.is_some() || sums_type == DType::I32)
        || result.dtype() == DType::F64
    {
        return Ok(None);
    }
    let (activations, data) =
        (matrix.activations, packed(format, move |bytes| matrix.pack(bytes))?);
    let weights = derived(b, &sources, &format!("{format} along {column_dim}"), data)?;
    let mut inputs = match &bytes {
        Some(bytes) => bytes.operands(b)?,
        None => vec![b.cast(x, DType::F32)?],
    };
    inputs.insert(1, weights);
    let (bytes, sums) = (bytes.map(|it| it.op), result.with_dtype(sums_type));
    let mut y = b.apply_one(
        QuantisedProduct { format, activations, bytes, window, epilogue: None, result: sums },
        &inputs,
    )?;
    if let Some(&bias) = node.inputs.get(2) {
        let bias = b
            .cast(bias, sums_type)
            .and_then(|it| b.reshape_dims(it, 1..1, &vec![1; result.rank() - 2]))?;
        y = b.add(y, bias)?;
    }
    b.cast(y, result.dtype()).map(Some)
}

/// A product of two FP8 tensors with a scale each, which a tile machine may have a rate for.
fn of_fp8(b: &mut Builder, product: MatMul, node: &Node) -> Result<Option<Value>> {
    let (graph, dtype) = (b.graph(), b.info(node.outputs[0])?.dtype());
    let operand = |x: Value| {
        let (op, inputs) = graph.made_by::<Dequantise>(uncast(graph, x))?;
        let (values, None, Some(scale)) = op.operands(inputs) else { return None };
        (graph[values].info.dtype().is_fp8() && graph[scale].info.rank() == 0)
            .then_some([values, scale])
    };
    let (Some(lhs), Some(rhs), false) =
        (operand(node.inputs[0]), operand(node.inputs[1]), dtype == DType::F64)
    else {
        return Ok(None);
    };
    let sums = b.apply_one(MatMul { is_mixed: true, ..product }, &[lhs[0], rhs[0]])?;
    b.mul(sums, lhs[1]).and_then(|y| b.mul(y, rhs[1])).and_then(|y| b.cast(y, dtype)).map(Some)
}

/// `value` before it was rounded to 16 bits.
pub(super) fn uncast(graph: &Graph, value: Value) -> Value {
    match graph.made_by::<Cast>(value) {
        Some((Cast(DType::F16 | DType::BF16), &[source]))
            if graph[source].info.dtype() == DType::F32 =>
        {
            source
        }
        _ => value,
    }
}

/// Activations that are views of bytes with one zero point and one scale.
struct Bytes {
    op: Dequantise,
    inputs: Vec<Value>,
    /// From the last to the first.
    views: Vec<Node>,
}

impl Bytes {
    fn of(graph: &Graph, mut x: Value) -> Option<Self> {
        let mut views = Vec::new();
        while let Some(view) =
            graph.producer(x).filter(|it| it.is_view() && it.op_as::<Concat>().is_none())
        {
            views.push(view.clone());
            x = *view.inputs.first().filter(|_| views.len() < MAX_VIEWS)?;
        }
        let (&op, inputs) = graph.made_by::<Dequantise>(uncast(graph, x))?;
        let suits = matches!(graph[inputs[0]].info.dtype(), DType::I8 | DType::U8)
            && graph.shape_of(inputs[0]) == graph.shape_of(x)
            && inputs[1..].iter().all(|&number| graph[number].info.len() == 1);
        suits.then(|| Self { op, inputs: inputs.into(), views })
    }

    /// The bytes in the activations' shape, and then any zero point and any scale.
    fn operands(&self, b: &mut Builder) -> Result<Vec<Value>> {
        let (mut values, zero_point, scale) = self.op.operands(&self.inputs);
        let dtype = b.info(values)?.dtype();
        for view in self.views.iter().rev() {
            values = b.apply_shared(view.op.clone(), &[&[values], &view.inputs[1..]].concat())?[0];
        }
        let zero_point = zero_point.map(|wide| match b.graph().made_by::<Cast>(wide) {
            Some((_, &[own])) if b.graph()[own].info.dtype() == dtype => Ok(own),
            _ => b.cast(wide, dtype),
        });
        Ok([values].into_iter().chain(zero_point.transpose()?).chain(scale).collect())
    }
}

/// Quantised weights, as a model holds them.
struct Matrix {
    format: QuantisedFormat,
    activations: Activations,
    takes_bytes: bool,
    values: Data,
    /// Whether each column's elements are neighbours.
    is_by_columns: bool,
    /// As in [`DequantiseBlocks`].
    bits: Option<usize>,
    /// What makes a stored value signed.
    offset: u8,
    /// The scales and the zero points, with the default of each.
    numbers: [(Option<Data>, f32); 2],
}

impl Matrix {
    fn of(
        pass: &Pass<'_>,
        graph: &Graph,
        weights: Value,
        column_dim: usize,
    ) -> Result<Option<Self>> {
        let Some(node) = graph.producer(weights).filter(|_| !graph[weights].info.is_empty()) else {
            return Ok(None);
        };
        let (inputs, shape) = (&node.inputs, graph.shape_of(weights));
        let is_by_column = |&numbers: &Value| {
            let own = graph.shape_of(numbers);
            own.iter()
                .zip(shape.len() - own.len()..)
                .all(|(&size, dim)| size == 1 || dim == column_dim)
        };
        let ((values, zero_point, scale), blocks) =
            match (node.op_as::<Dequantise>(), node.op_as::<DequantiseBlocks>()) {
                (Some(op), _)
                    if inputs[1..].iter().all(is_by_column)
                        && graph.shape_of(inputs[0]) == shape =>
                {
                    (op.operands(inputs), None)
                }
                (_, Some(op)) if op.dim != column_dim && op.block % 8 == 0 => {
                    ((inputs[0], inputs.get(2).copied(), Some(inputs[1])), Some(op))
                }
                _ => return Ok(None),
            };
        let data = |value: Value| pass.sources(graph, value).map(|all| deferred(graph, &all));
        let (Some(values), true) = (data(values), pass.sources(graph, weights).is_some()) else {
            return Ok(None);
        };
        let bits = blocks.and_then(|op| op.bits);
        let (is_narrow, offset) = match (bits, values.info().dtype()) {
            (Some(bits), _) => (bits < 8, 1 << (bits - 1)),
            (_, DType::I8) => (false, 0),
            (_, DType::U8) => (false, 128),
            (_, DType::I4) => (true, 0),
            (_, DType::U4) => (true, 8),
            _ => return Ok(None),
        };
        let (zero_points, default) =
            (zero_point.and_then(data), if bits.is_some() { f32::from(offset) } else { 0.0 });
        let has_zero_points = match &zero_points {
            Some(all) => all.load()?.to_f64().iter().any(|&it| it != f64::from(offset)),
            None => default != f32::from(offset),
        };
        let sides = [graph[weights].info.len() / shape[column_dim], shape[column_dim]];
        let format =
            if is_narrow { QuantisedFormat::int4(sides) } else { QuantisedFormat::int8(sides) };
        Ok(Some(Self {
            format: blocks
                .iter()
                .fold(format, |it, op| it.blocks(op.block))
                .zero_points(has_zero_points),
            activations: blocks
                .filter(|op| op.may_round)
                .map_or(Activations::Floats, |op| Activations::Blocks(op.block)),
            takes_bytes: !is_narrow && blocks.is_none(),
            values,
            is_by_columns: column_dim == 0,
            bits,
            offset,
            numbers: [(scale.and_then(data), 1.0), (zero_points, default)],
        }))
    }

    fn pack(&self, bytes: &mut [u8]) -> Result<()> {
        let ([inner, columns], info) = (self.format.shape(), self.values.info());
        let [scales, zero_points] =
            self.numbers.each_ref().map(|(data, default)| -> Result<Vec<f32>> {
                let all =
                    data.as_ref().map(|data| data.load().map(|it| it.to_f64())).transpose()?;
                Ok(all.map_or(vec![*default], |all| all.into_iter().map(|it| it as f32).collect()))
            });
        let (scales, zero_points, mut line) = (scales?, zero_points?, vec![0; inner]);
        // A convolution's weights have their taps last, and its patches their channels.
        let (taps, bits) = (info.shape()[2..].iter().product::<usize>(), self.bits.unwrap_or(8));
        let spare_bits = if matches!(info.dtype(), DType::I4 | DType::U4) { 4 } else { 8 - bits };
        let signed = |byte: u8| (byte.wrapping_sub(self.offset) << spare_bits) as i8 >> spare_bits;
        let mut write = |column: usize, stored: &[u8]| {
            if bits < 8 {
                let field = |place: usize| stored[place * bits / 8] >> (place * bits % 8);
                line.iter_mut().enumerate().for_each(|(place, to)| *to = signed(field(place)));
            } else {
                for (tap, line) in line.chunks_exact_mut(inner / taps).enumerate() {
                    line.iter_mut()
                        .zip(stored[tap..].iter().step_by(taps))
                        .for_each(|(to, &it)| *to = signed(it));
                }
            }
            let number = |all: &[f32], block: usize| match (all.len(), self.is_by_columns) {
                (1, _) => all[0],
                (len, true) => all[column * (len / columns) + block],
                (_, false) => all[block * columns + column],
            };
            self.format.write_integers(bytes, column, &line, |block| {
                [number(&scales, block), number(&zero_points, block) - f32::from(self.offset)]
            });
        };
        let values: &Array = &*self.values.load()?;
        match self.is_by_columns {
            true => values
                .as_bytes()
                .chunks_exact(info.len() / columns)
                .enumerate()
                .for_each(|(column, line)| write(column, line)),
            false => {
                for_each_column(values.as_bytes(), columns, |column, line| write(column, line))
            }
        }
        Ok(())
    }
}
