//! Gradients of embedding tables, kept only for the rows that were looked up.

use ops_elementwise::{Expr, fill, iota, map, map_in_place};
use ops_slice::{EmbeddingPlan, SliceOptions, Update, multi_slice_with, multi_update_with};
use tilegraph::{DType, Graph, Program, Sequence, Tensor};

use super::codelet;
use super::optimizer::Rule;
use super::update::StatefulUpdate;
use crate::ops::lookup::table_plan;
use crate::train::autodiff::RowGradients;
use crate::{Aliasing, Builder, Lowering, Op, Result, ValueInfo};

fn from_end() -> SliceOptions {
    SliceOptions::new().negative_from_end(true)
}

/// On a tile machine, the plan by which a lookup of as many rows has laid out a table like this.
fn plan(
    graph: &Graph,
    dtype: DType,
    shape: &[usize],
    lookups: usize,
    memory_proportion: f64,
) -> Result<Option<EmbeddingPlan>> {
    let is_planned = graph.target().has_exchange() && !shape.contains(&0);
    is_planned
        .then(|| table_plan(graph, dtype, shape, lookups, true, memory_proportion))
        .transpose()
}

/// The options that leave `table` where it lies.
fn planned(cx: &Lowering<'_>, table: &Tensor, indices: &Tensor) -> Result<SliceOptions> {
    Ok(plan(cx.graph, table.dtype(), table.shape(), indices.len(), cx.memory_proportion())?
        .iter()
        .fold(from_end(), SliceOptions::plan))
}

fn take(cx: &mut Lowering<'_>, table: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let options = planned(cx, table, indices)?;
    Ok(multi_slice_with(cx.graph, table, indices, 0, &options, cx.program, cx.name)?)
}

fn put(
    cx: &mut Lowering<'_>,
    table: &Tensor,
    [indices, rows]: [&Tensor; 2],
    how: Update,
) -> Result<()> {
    let options = planned(cx, table, indices)?.update(how);
    Ok(multi_update_with(cx.graph, table, rows, indices, 0, &options, cx.program, cx.name)?)
}

/// All the lookups in `table` as one list.
pub(super) fn join(
    b: &mut Builder,
    table: &ValueInfo,
    lookups: &[RowGradients],
) -> Result<RowGradients> {
    let (mut indices, mut values) = (Vec::new(), Vec::new());
    for rows in lookups {
        let count = b.info(rows.indices)?.len();
        let list = b.reshape(rows.indices, [count])?;
        indices.push(if lookups.len() > 1 { b.cast(list, DType::I64)? } else { list });
        values.push(b.reshape(rows.values, [&[count], &table.shape()[1..]].concat())?);
    }
    Ok(RowGradients { indices: b.concat(&indices, 0)?, values: b.concat(&values, 0)? })
}

/// Takes a table, indices and rows, and adds the rows to the table.
#[derive(Debug)]
pub(super) struct AddRows {
    pub(super) to_weight: bool,
}

impl Op for AddRows {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn aliasing(&self) -> Aliasing {
        if self.to_weight { Aliasing::Updates(1) } else { Aliasing::MayOverwrite(0) }
    }

    fn lay_out(
        &self,
        graph: &mut Graph,
        inputs: &[&ValueInfo],
        memory_proportion: f64,
        name: &str,
    ) -> Option<Result<Tensor>> {
        let plan =
            plan(graph, inputs[0].dtype(), inputs[0].shape(), inputs[1].len(), memory_proportion)
                .transpose()?;
        Some(plan.and_then(|plan| Ok(plan.create_table(graph, name)?.reshape(inputs[0].shape())?)))
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (table, indices, rows) = (cx.copy_of_input(0)?, cx.input(1)?, cx.input(2)?);
        put(cx, &table, [&indices, &rows], Update::Add)?;
        cx.set_output(0, table)
    }
}

/// Takes indices and rows. Gives the rows with the sum for each index at its last mention, and
/// zeros at the others.
#[derive(Debug)]
pub(super) struct MergeRows {
    pub(super) table_rows: usize,
}

impl Op for MergeRows {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[1].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (indices, rows, name) = (cx.input(0)?, cx.input(1)?, cx.name);
        let places = cx.graph.add_mapped_variable(DType::U32, indices.shape(), name)?;
        iota(cx.graph, &places, 0, cx.program, name)?;
        let last = cx.graph.add_mapped_variable(DType::U32, [self.table_rows], name)?;
        let sums = cx.graph.add_mapped_variable(rows.dtype(), rows.shape(), name)?;
        for tensor in [&last, &sums] {
            fill(cx.graph, tensor, 0, cx.program, name)?;
        }
        put(cx, &last, [&indices, &places], Update::Replace)?;
        let homes = take(cx, &last, &indices)?;
        put(cx, &sums, [&homes, &rows], Update::Add)?;
        cx.set_output(0, sums)
    }
}

/// Plain gradient descent. Takes a table, rows of its gradient, the rate, the share that decay
/// leaves, and the rows' indices. Without decay it touches no other row.
#[derive(Debug)]
pub(super) struct SgdRowsUpdate;

impl Op for SgdRowsUpdate {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (inputs, x) = (cx.inputs()?, Expr::input(0));
        let [table, rows, rate, kept, indices] = [0, 1, 2, 3, 4].map(|input| &inputs[input]);
        let (options, graph, name) = (planned(cx, table, indices)?, &mut *cx.graph, cx.name);
        let [mut step, mut decay] = [Sequence::new(), Sequence::new()];
        map_in_place(graph, &(&x * Expr::input(1)), &[table, kept], &mut decay, name)?;
        let decays = map(graph, &x.ne(1), &[kept], &mut step, name)?;
        step.add(Program::if_else(&decays, decay, Sequence::new())?);
        let options = options.scale(&map(graph, &-&x, &[rate], &mut step, name)?);
        multi_update_with(
            graph,
            table,
            rows,
            indices,
            0,
            &options.update(Update::Add),
            &mut step,
            name,
        )?;
        let skipped = map(graph, &x.is_nan(), &[rate], cx.program, name)?;
        cx.program.add(Program::if_else(&skipped, Sequence::new(), step)?);
        cx.set_output(0, table.clone())
    }
}

/// A rule with state. Takes the tables that it changes, the coefficients, the factor on the
/// gradient, [merged](MergeRows) rows of the gradient, and their indices.
///
/// Rows that were not looked up still decay and coast. So copies of the used rows take their step,
/// the whole table takes one with a zero gradient, and the copies go back, the last mention winning.
#[derive(Debug)]
pub(super) struct StatefulRowsUpdate(pub(super) Rule);

impl Op for StatefulRowsUpdate {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        StatefulUpdate(self.0).infer(inputs)
    }

    fn aliasing(&self) -> Aliasing {
        StatefulUpdate(self.0).aliasing()
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let inputs = cx.inputs()?;
        let (tables, read) = inputs.split_at(self.0.changed().len());
        let (scalars, gradient, indices) = ([&read[0], &read[1]], Some(&read[2]), &read[3]);
        let used =
            tables.iter().map(|table| take(cx, table, indices)).collect::<Result<Vec<_>>>()?;
        codelet::emit(cx.graph, self.0, &used, scalars, gradient, cx.program, cx.name)?;
        codelet::emit(cx.graph, self.0, tables, scalars, None, cx.program, cx.name)?;
        for (output, (table, rows)) in tables.iter().zip(&used).enumerate() {
            put(cx, table, [indices, rows], Update::Replace)?;
            cx.set_output(output, table.clone())?;
        }
        Ok(())
    }
}
