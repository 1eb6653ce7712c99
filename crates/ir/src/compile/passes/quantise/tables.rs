//! Tables that stay in few bits, of which only the rows that are looked up become floats.

use formats::Array;
use tilegraph::DType;

use super::packing::{Packed, floats};
use super::stored::uncast;
use super::{Pass, derived};
use crate::compile::passes::fixed::deferred;
use crate::error::require;
use crate::graph::{Node, Origin};
use crate::ops::lookup::Gather;
use crate::ops::quantise::{Dequantise, DequantiseBlocks};
use crate::ops::quantised_product::QuantisedColumns;
use crate::{Builder, Data, Result, Value, ValueInfo};

/// A smaller table, such as one of positions, saves little memory and reaches every token.
const LEAST_ELEMENTS: usize = 1 << 19;
/// A narrower table is more likely to hold rotations than words.
const LEAST_WIDTH: usize = 129;

/// Whether a table has the shape of a vocabulary's embeddings. A mask would be square.
fn is_vocabulary(info: &ValueInfo) -> bool {
    matches!(*info.shape(), [rows, width] if width >= LEAST_WIDTH && rows / 2 >= width)
        && info.len() >= LEAST_ELEMENTS
}

pub(super) fn replace(pass: &Pass<'_>, b: &mut Builder, node: &Node) -> Result<Option<Value>> {
    let Some(&Gather { dim: 0, groups: 0 }) = node.op_as() else { return Ok(None) };
    let (graph, indices, options) = (b.graph(), node.inputs[1], pass.options);
    let (table, dtype) = (uncast(graph, node.inputs[0]), graph[node.outputs[0]].info.dtype());
    let (info, Some(sources)) = (graph[table].info.clone(), pass.sources(graph, table)) else {
        return Ok(None);
    };
    // One packed copy serves as the table, and as the weights of a product that is tied to it.
    let is_in_blocks =
        matches!(&graph[table].origin, Origin::Weight(data) if data.blocks().is_some());
    let is_tied =
        options.weights.is_some() && is_vocabulary(&info) && pass.by_columns.contains(&table);
    if (is_in_blocks && options.fusion || is_tied)
        && let Some(Packed { format, weights, .. }) = Packed::new(pass, b, table, true)?
    {
        return QuantisedColumns(format)
            .look_up(b, weights, indices)
            .and_then(|it| b.cast(it, dtype))
            .map(Some);
    }
    let graph = b.graph();
    let rows = |b: &mut Builder, operand: Value| match b.shape(operand)? {
        shape if shape.len() < info.rank() => Ok(operand),
        shape if shape[0] < info.shape()[0] => b.reshape(operand, &shape[1..]),
        _ => b.apply_one(Gather { dim: 0, groups: 0 }, &[operand, indices]),
    };
    let looked_up =
        match graph.producer(table).cloned().filter(|_| graph.is_quantised_matrix(table)) {
            Some(_) if !options.fusion => return Ok(None),
            Some(maker) => {
                let blocks = maker.op_as::<DequantiseBlocks>();
                if blocks.is_some_and(|op| op.dim == 0) {
                    return Ok(None);
                }
                let inputs =
                    maker.inputs.iter().map(|&it| rows(b, it)).collect::<Result<Vec<_>>>()?;
                match blocks {
                    Some(op) => DequantiseBlocks { dim: b.info(indices)?.rank(), ..*op }
                        .spell_out(b, &inputs)?,
                    None => b.apply_shared(maker.op, &inputs)?[0],
                }
            }
            None if !graph.is_stored(table) || !is_vocabulary(&info) => {
                return Ok(None);
            }
            None if options.weights.is_some() && info.dtype().is_float() => {
                let [values, scales] = quantised_rows(
                    deferred(graph, &sources),
                    graph[table].name.as_deref().unwrap_or("a constant"),
                );
                let (values, scales) = (
                    derived(b, &sources, "rows of int8", values)?,
                    derived(b, &sources, "scales of rows", scales)?,
                );
                let inputs = [rows(b, values)?, rows(b, scales)?];
                b.apply_one(Dequantise { has_zero_point: false, has_scale: true }, &inputs)?
            }
            None => return Ok(None),
        };
    b.cast(looked_up, dtype).map(Some)
}

/// A matrix as bytes, and the scale of each row. Both are read a part at a time.
fn quantised_rows(table: Data, name: &str) -> [Data; 2] {
    const PART_ELEMENTS: usize = 1 << 16;
    let [rows, width] = [0, 1].map(|dim| table.info().shape()[dim]);
    let make = |dtype: DType, len: usize, of_row: fn(&[f32], f32, &mut [u8])| {
        let (table, name, row_bytes) = (table.clone(), name.to_owned(), len * dtype.size());
        Data::readable(ValueInfo::new(dtype, [rows, len]), move |start, bytes| {
            let whole = table
                .reader()
                .is_none()
                .then(|| table.load().map(|it| Data::from(it.into_owned())));
            let (table, mut row) =
                (whole.transpose()?.unwrap_or(table.clone()), vec![0; row_bytes]);
            let (needed, at_once) = (
                start / row_bytes..(start + bytes.len()).div_ceil(row_bytes),
                PART_ELEMENTS.div_ceil(width),
            );
            for first in needed.clone().step_by(at_once) {
                let part: Array =
                    table.elements(first * width..needed.end.min(first + at_once) * width)?;
                for (number, values) in (first..).zip(floats(&part)?.chunks_exact(width)) {
                    let reach = values.iter().fold(0, |most, it| most.max(it.abs().to_bits()));
                    require!(
                        f32::from_bits(reach).is_finite(),
                        "row {number} of the table `{name}` is not finite, so it cannot be quantised; leave the weights as floats"
                    );
                    of_row(values, f32::from_bits(reach) / 127.0, &mut row);
                    let (at, end) = (number * row_bytes, start + bytes.len());
                    let shared = at.max(start)..end.min(at + row_bytes);
                    bytes[shared.start - start..shared.end - start]
                        .copy_from_slice(&row[shared.start - at..shared.end - at]);
                }
            }
            Ok(())
        })
    };
    [
        make(DType::I8, width, |values, scale, row| {
            row.iter_mut().zip(values).for_each(|(to, value)| {
                *to = (value / scale + 0.5f32.copysign(*value)) as i8 as u8
            });
        }),
        make(DType::F32, 1, |_, scale, row| row.copy_from_slice(&scale.to_ne_bytes())),
    ]
}
