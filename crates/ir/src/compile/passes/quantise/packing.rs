//! Choosing a format for a matrix that a graph has as floats, and packing it as it loads.

use std::borrow::Cow;
use std::ops::Range;

use formats::Array;
use ops_matmul::{Activations, QuantisedFormat};
use tilegraph::DType;

use super::floats::float_sources;
use super::{Pass, derived, for_each_column, packed};
use crate::compile::options::WeightType;
use crate::compile::passes::fixed::deferred;
use crate::ops::view::{Concat, Permute};
use crate::{Builder, Data, Graph, Result, SessionOptions, Value, ValueInfo};

/// The weights that share a scale, as do as many activations.
const INT8_BLOCK: usize = 64;
const INT4_BLOCK: usize = 32;
/// A smaller matrix costs too little to be worth any error.
const LEAST_ELEMENTS: usize = 1 << 12;
/// How much of a matrix is read from its file at once.
const PART_ELEMENTS: usize = 1 << 16;

/// A matrix in fewer bits.
pub(super) struct Packed {
    pub(super) format: QuantisedFormat,
    pub(super) activations: Activations,
    pub(super) weights: Value,
}

impl Packed {
    /// The packed form of a product's right operand, if it is to have one. Each call gives the same weight.
    pub(super) fn new(
        pass: &Pass<'_>,
        b: &mut Builder,
        matrix: Value,
        is_by_columns: bool,
    ) -> Result<Option<Self>> {
        let (graph, options) = (b.graph(), pass.options);
        let (info, stored) = (&graph[matrix].info, graph.widened_from(matrix).unwrap_or(matrix));
        let (&[rows, columns], LEAST_ELEMENTS.., Some(sources)) =
            (info.shape(), info.len(), float_sources(pass, graph, stored))
        else {
            return Ok(None);
        };
        let shape = if is_by_columns { [columns, rows] } else { [rows, columns] };
        let parts = parts(pass, graph, stored, is_by_columns);
        let blocks = |part: &(Data, bool)| part.0.blocks().filter(|_| part.1).map(|it| it.0);
        let own = parts
            .first()
            .and_then(blocks)
            .filter(|&it| parts.iter().all(|part| blocks(part) == Some(it)));
        let (format, activations) =
            match (own.filter(|_| options.fusion), format_for(options, shape, info.dtype())) {
                (Some(own), _) => (
                    QuantisedFormat::compact(shape, own.bits(), own.block(), own.has_offsets()),
                    Activations::Blocks(own.block()),
                ),
                (None, Some(chosen)) => chosen,
                (None, None) => return Ok(None),
            };
        let keeps_levels = own.is_some() && options.fusion;
        let data = match parts
            .iter()
            .all(|(data, is_by_columns)| *is_by_columns && data.reader().is_some())
        {
            true => by_panels(format, move |columns, bytes| {
                pack(format, &parts, keeps_levels, columns, bytes)
            })?,
            false => {
                packed(format, move |bytes| pack(format, &parts, keeps_levels, 0..shape[1], bytes))?
            }
        };
        let form = format!("{format} along {}", usize::from(!is_by_columns));
        Ok(Some(Self { format, activations, weights: derived(b, &sources, &form, data)? }))
    }
}

/// How a matrix of this shape and type is to be packed, if at all.
fn format_for(
    options: &SessionOptions,
    shape: [usize; 2],
    dtype: DType,
) -> Option<(QuantisedFormat, Activations)> {
    /// A matrix with so many columns scores a vocabulary, where an error decides the answer by itself.
    const VOCABULARY: usize = 1 << 14;
    let wants_bf16 = options.precision == Some(DType::BF16)
        || dtype == DType::BF16 && QuantisedFormat::is_bf16_fast(&options.target);
    match options.weights {
        Some(WeightType::Int4) if shape[1] < VOCABULARY.max(7 * shape[0]) => {
            let plain = QuantisedFormat::int4(shape).blocks(INT4_BLOCK);
            Some((QuantisedFormat::fitted(shape).unwrap_or(plain), Activations::Blocks(INT4_BLOCK)))
        }
        Some(_) => Some((
            QuantisedFormat::int8(shape).blocks(INT8_BLOCK).totals(true),
            Activations::Blocks(INT8_BLOCK),
        )),
        None => (wants_bf16 && options.target.follows_cpu())
            .then_some((QuantisedFormat::bf16(shape), Activations::Floats)),
    }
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
    } else if let Some(narrow) = graph.widened_from(weights) {
        of(narrow, is_by_columns)
    } else {
        Vec::from_iter(
            pass.sources(graph, weights).map(|all| (deferred(graph, &all), is_by_columns)),
        )
    }
}

/// Packed bytes that are made a few panels at a time. `fill` packs some columns into zeros.
fn by_panels(
    format: QuantisedFormat,
    fill: impl Fn(Range<usize>, &mut [u8]) -> Result<()> + Send + Sync + 'static,
) -> Result<Data> {
    let shape @ [_, panel] = format.packed_shape()?;
    Ok(Data::readable(ValueInfo::new(DType::U8, shape), move |start, bytes| {
        let panels = start / panel..(start + bytes.len()).div_ceil(panel);
        let [first, end] = [panels.start, panels.end].map(|it| it * QuantisedFormat::PANEL_COLUMNS);
        let columns = first..end.min(format.shape()[1]);
        if bytes.len() == panels.len() * panel {
            bytes.fill(0);
            return fill(columns, bytes);
        }
        let mut whole = vec![0; panels.len() * panel];
        fill(columns, &mut whole)?;
        bytes.copy_from_slice(&whole[start % panel..][..bytes.len()]);
        Ok(())
    }))
}

/// Packs the `columns`, which start a panel. They are all the columns unless every part is by columns.
fn pack(
    format: QuantisedFormat,
    parts: &[(Data, bool)],
    keeps_levels: bool,
    columns: Range<usize>,
    bytes: &mut [u8],
) -> Result<()> {
    let mut end = 0;
    for (data, is_by_columns) in parts.iter().filter(|part| !part.0.info().is_empty()) {
        let ([rows, width], start) = ([0, 1].map(|dim| data.info().shape()[dim]), end);
        end += if *is_by_columns { rows } else { width };
        let data =
            if data.reader().is_some() { data.clone() } else { data.load()?.into_owned().into() };
        let (grain, wanted) = match is_by_columns {
            true => {
                (1, columns.start.saturating_sub(start)..columns.end.min(end).saturating_sub(start))
            }
            false => (format.rows_at_once(), 0..rows),
        };
        let at_once = (PART_ELEMENTS / width).max(1).next_multiple_of(grain);
        for first in wanted.clone().step_by(at_once) {
            let rows = first..wanted.end.min(first + at_once);
            let places = start + first - columns.start..;
            if let Some((own, read)) = data.blocks().filter(|_| keeps_levels) {
                let (blocks, each) = (read(rows)?, width / own.block());
                for (row, (column, levels)) in
                    places.zip(blocks.levels().chunks_exact(width)).enumerate()
                {
                    let numbers = [blocks.scales(), blocks.offsets()]
                        .map(|it| it.get(row * each..).unwrap_or(it));
                    format.write_levels(bytes, column, levels, numbers);
                }
                continue;
            }
            let part = data.elements(rows.start * width..rows.end * width)?;
            let values = floats(&part)?;
            if *is_by_columns {
                for (column, line) in places.zip(values.chunks_exact(width)) {
                    format.write_floats(bytes, [0, column], line);
                }
            } else {
                for_each_column(&values, width, |column, line| {
                    format.write_floats(bytes, [first, start + column], line)
                });
            }
        }
    }
    Ok(())
}

pub(super) fn floats(array: &Array) -> Result<Cow<'_, [f32]>> {
    Ok(match array.dtype() {
        DType::F32 => array.as_slice()?.into(),
        DType::BF16 => array.as_slice::<tilegraph::bf16>()?.iter().map(|it| it.to_f32()).collect(),
        _ => array.convert(DType::F32)?.as_slice()?.to_vec().into(),
    })
}
