//! Reading columns of a packed matrix, so that one copy can be a table and a product's weights.

use std::sync::Arc;

use kernels::internal::{PANEL_COLUMNS, PackedElements};
use tilegraph::{Codelet, CodeletError, DType, Field, Graph, Sequence, Tensor, Vertex, VertexInfo};

use super::QuantisedFormat;
use crate::{Error, Result};

/// On the host, a vertex reads this many columns.
const HOST_COLUMNS: usize = 8;

/// The columns of a matrix of integers that the `i64` `indices` list, as rows of `f32`. Row `i` of `panels`
/// is the row of the packed tensor that holds column `indices[i]`. A negative index counts from the end.
#[doc(hidden)] // For `ir`, which gathers the panels.
pub fn quantised_columns(
    graph: &mut Graph,
    panels: &Tensor,
    indices: &Tensor,
    format: &QuantisedFormat,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let ([_, panel_bytes], count) = (format.packed_shape()?, indices.len());
    if panels.shape() != [count, panel_bytes] || format.packed.elements == PackedElements::Bf16 {
        let (name, lhs, rhs) = (graph.debug_name(name), indices.info(), panels.info());
        let problem = format!("each index needs a panel of integers, of {panel_bytes} bytes");
        return Err(Error::BadOperands { name, lhs, rhs, problem });
    }
    let indices = indices.reshape([count, 1])?;
    let rows = graph.add_variable(DType::F32, [count, format.packed.inner], name)?;
    let live = rows.with_extents_of(&indices)?;
    let each =
        if !graph.target().has_exchange() { HOST_COLUMNS } else { count.div_ceil(graph.tiles()) };
    let (codelet, mut set) = (Arc::new(ReadColumns(*format)), graph.compute_set(name));
    for (number, first) in (0..count).step_by(each.max(1)).enumerate() {
        let (own, tile) = (first..count.min(first + each), number % graph.tiles());
        graph.map_to_tile(&rows.slice(0, own.clone())?, tile)?;
        let [panels, indices, live] = [panels, &indices, &live].map(|it| it.slice(0, own.clone()));
        set.add_vertex(tile, &codelet, &[&panels?, &indices?, &live?])?;
    }
    program.add(set);
    Ok(live)
}

/// All the columns of a packed matrix of integers, as rows of `f32`.
#[doc(hidden)] // For `ir`, which has checked the shape.
pub fn unpacked_columns(
    graph: &mut Graph,
    packed: &Tensor,
    format: &QuantisedFormat,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let ([panels, _], [inner, columns]) = (format.packed_shape()?, format.shape());
    let rows = graph.add_variable(DType::F32, [columns, inner], name)?;
    let vertices =
        if !graph.target().has_exchange() { 8 * graph.host_fineness() } else { graph.tiles() };
    let (codelet, mut set) = (Arc::new(ReadPanels(*format)), graph.compute_set(name));
    let each = panels.div_ceil(vertices).max(1);
    for (number, first) in (0..panels).step_by(each).enumerate() {
        let (end, tile) = (panels.min(first + each), number % graph.tiles());
        let own = rows.slice(0, first * PANEL_COLUMNS..columns.min(end * PANEL_COLUMNS))?;
        graph.map_to_tile(&own, tile)?;
        set.add_vertex(tile, &codelet, &[&packed.slice(0, first..end)?, &own])?;
    }
    program.add(set);
    Ok(rows)
}

#[derive(Debug)]
struct ReadPanels(QuantisedFormat);

impl Codelet for ReadPanels {
    fn fields(&self) -> Vec<Field> {
        vec![Field::input("panels", DType::U8), Field::output("rows", DType::F32)]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (format, panels) = (self.0.packed, vertex.read::<u8>(0)?);
        for (column, row) in
            vertex.write::<f32>(1)?.chunks_exact_mut(format.inner.max(1)).enumerate()
        {
            format.read_column(
                &panels[column / PANEL_COLUMNS * format.panel_bytes()..],
                column % PANEL_COLUMNS,
                row,
            );
        }
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        100 + 4 * vertex.len(1) as u64
    }
}

#[derive(Debug)]
struct ReadColumns(QuantisedFormat);

impl Codelet for ReadColumns {
    fn fields(&self) -> Vec<Field> {
        let (panels, indices) =
            (Field::input("panels", DType::U8), Field::input("indices", DType::I64));
        vec![panels, indices, Field::output("rows", DType::F32)]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (format, columns) = (self.0.packed, self.0.columns as i64);
        let panels = vertex.read::<u8>(0)?.chunks_exact(format.panel_bytes());
        let rows = vertex.write::<f32>(2)?.chunks_exact_mut(format.inner.max(1));
        for ((panel, &index), row) in panels.zip(vertex.read::<i64>(1)?).zip(rows) {
            if !(-columns..columns).contains(&index) {
                return Err(
                    format!("the index {index} is outside a table of {columns} rows").into()
                );
            }
            format.read_column(panel, index.rem_euclid(columns) as usize % PANEL_COLUMNS, row);
        }
        Ok(())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        100 + 4 * vertex.len(2) as u64
    }
}
