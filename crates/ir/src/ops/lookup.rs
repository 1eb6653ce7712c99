//! Reading and writing the positions that a tensor of indices lists.

use formats::Array;
use ops_elementwise::BinaryOp;
use ops_slice::{EmbeddingOptions, EmbeddingPlan, SliceOptions, Update};
use tilegraph::{DType, Graph, Tensor};

use super::channels::displaced_inner_dim;
use crate::error::require;
use crate::graph::Origin;
use crate::graph::info::sizes_agree;
use crate::graph::op::exactly;
use crate::{Aliasing, Backward, Builder, Error, Lowering, Op, Result, Size, Value, ValueInfo};

/// Takes a table and indices, whose dimensions stand in place of `dim`. A negative index counts
/// from the end, and one that is out of range fails the run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gather {
    pub(crate) dim: usize,
    /// The table and the indices share this many leading dimensions, and each position of those
    /// has a table of its own.
    pub(crate) groups: usize,
}

impl Gather {
    fn slices(&self, table: &ValueInfo, indices: &ValueInfo) -> Result<ValueInfo> {
        let (&Self { dim, groups }, shape) = (self, table.sizes());
        table.size(dim)?;
        require!(indices.dtype().is_integer(), "the indices must be integers, not {indices}");
        require!(
            groups <= dim
                && indices
                    .sizes()
                    .get(..groups)
                    .is_some_and(|own| sizes_agree(own, &shape[..groups])),
            "{table} and {indices} must share {groups} leading dimensions"
        );
        Ok(table
            .with_sizes([&shape[..dim], &indices.sizes()[groups..], &shape[dim + 1..]].concat()))
    }

    fn options(&self) -> SliceOptions {
        SliceOptions::new().negative_from_end(true).group_dims(self.groups)
    }

    /// Adds the work, and sets the node's output.
    pub(super) fn emit(
        &self,
        cx: &mut Lowering<'_>,
        table: &Tensor,
        indices: &Tensor,
        options: &SliceOptions,
    ) -> Result<()> {
        let (destination, dim) = (cx.destination(0), self.dim);
        let (graph, program, name) = (&mut *cx.graph, &mut *cx.program, cx.name);
        let slices = match destination {
            Some(y) => {
                ops_slice::multi_slice_into_with(
                    graph, table, indices, dim, &y, options, program, name,
                )?;
                let after = table.rank() - dim - 1;
                let ones = [vec![self.groups; dim - self.groups], vec![indices.rank(); after]];
                y.with_extents_of(&indices.unsqueeze(ones.concat())?)?
            }
            None => {
                ops_slice::multi_slice_with(graph, table, indices, dim, options, program, name)?
            }
        };
        cx.set_output(0, slices)
    }

    /// Whether the table is worth planning: its rows are looked up on a tile machine.
    fn is_embedding(&self, cx: &Lowering<'_>) -> Result<bool> {
        Ok(self.dim == 0 && cx.graph.target().has_exchange() && !cx.input_info(0)?.is_empty())
    }

    /// Calls `visit` with the start of each run of elements in the table, and the start of the
    /// matching run in the slices. It is also given their length.
    fn for_each_run(
        &self,
        table: &Array,
        indices: &Array,
        mut visit: impl FnMut(usize, usize, usize),
    ) -> Result<()> {
        let (shape, indices) = (table.shape(), indices.convert(DType::I64)?);
        let product = |sizes: &[usize]| sizes.iter().product::<usize>();
        let (size, run) = (shape[self.dim], product(&shape[self.dim + 1..]));
        let (lookups, per_group) =
            (product(&indices.shape()[self.groups..]), product(&shape[self.groups..self.dim]));
        if lookups == 0 || run == 0 {
            return Ok(());
        }
        for outer in 0..product(&shape[..self.dim]) {
            let own = &indices.as_slice::<i64>()?[outer / per_group * lookups..][..lookups];
            for (lookup, &index) in own.iter().enumerate() {
                let row = position(index, size)?;
                visit((outer * size + row) * run, (outer * lookups + lookup) * run, run);
            }
        }
        Ok(())
    }
}

/// The position that `index` names among `size`, counting from the end if it is negative.
fn position(index: i64, size: usize) -> Result<usize> {
    let position = usize::try_from(if index < 0 { index + size as i64 } else { index }).ok();
    position.filter(|&position| position < size).ok_or_else(|| {
        Error::invalid(format_args!("the index {index} is outside a dimension of size {size}"))
    })
}

/// Like [`position`], for sizes that may vary.
fn checked_position(index: Size, size: &Size) -> Option<Size> {
    let position = if index.is_negative() { index + size } else { index };
    (!position.is_negative() && !size.is_at_most(&position)).then_some(position)
}

/// The plan that spreads a table of this type and shape over the tiles, for `lookups` rows at a time.
pub(crate) fn table_plan(
    graph: &Graph,
    dtype: DType,
    shape: &[usize],
    lookups: usize,
    updated: bool,
    memory_proportion: f64,
) -> Result<EmbeddingPlan> {
    let options = EmbeddingOptions::new()
        .used_for_update(updated.then_some(Update::Add))
        .memory_proportion(memory_proportion);
    Ok(EmbeddingPlan::new(
        graph,
        dtype,
        [shape[0], shape[1..].iter().product()],
        lookups,
        &options,
    )?)
}

impl Op for Gather {
    fn takes_stored_types(&self) -> bool {
        true
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [table, indices] = exactly(inputs)?;
        Ok(vec![self.slices(table, indices)?])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (indices, mut options) = (cx.input(1)?, self.options());
        let table = if self.is_embedding(cx)? {
            let info = cx.input_info(0)?;
            let plan = table_plan(
                cx.graph,
                info.dtype(),
                info.shape(),
                indices.len(),
                cx.is_training(),
                cx.memory_proportion(),
            )?;
            cx.input_with(0, |graph, name| {
                options = self.options().plan(&plan);
                Ok(plan.create_table(graph, name)?.reshape(info.shape())?)
            })?
        } else {
            cx.input(0)?
        };
        // With the channels last, each index moves a whole run of them.
        let is_plain = self.groups == 0 && !indices.has_extents() && cx.destination(0).is_none();
        if let Some(inner) = displaced_inner_dim(cx, &table).filter(|&it| is_plain && it < self.dim)
        {
            let (table, dim) = (table.move_dim(inner, table.rank() - 1)?, self.dim - 1);
            let slices = ops_slice::multi_slice_with(
                cx.graph, &table, &indices, dim, &options, cx.program, cx.name,
            )?;
            return cx.set_output(0, slices.move_dim(slices.rank() - 1, inner)?);
        }
        self.emit(cx, &table, &indices, &options)
    }

    fn evaluate(&self, x: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        let (mut array, size) = (Array::zeros(y.dtype(), y.shape())?, y.dtype().size());
        let (table, slices) = (x[0].as_bytes(), array.as_mut_bytes());
        self.for_each_run(x[0], x[1], |from, to, len| {
            slices[to * size..][..len * size].copy_from_slice(&table[from * size..][..len * size]);
        })?;
        Ok(Some(array))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let zeros = b.full_like(cx.input(0)?, 0)?;
        let op = Scatter { at: *self, update: Update::Add };
        cx.set(0, b.apply_one(op, &[zeros, cx.input(1)?, cx.grad()?])?)
    }
}

/// Takes a table, indices and slices. Gives the table with the slices written where `at` would read
/// them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scatter {
    pub(crate) at: Gather,
    pub(crate) update: Update,
}

impl Op for Scatter {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [table, indices, slices] = exactly(inputs)?;
        let wanted = self.at.slices(table, indices)?;
        require!(*slices == wanted, "the updates must be {wanted}, not {slices}");
        let suits = self.update == Update::Replace || table.dtype() != DType::Bool;
        require!(suits, "it combines numbers; cast the bools");
        Ok(vec![table.clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::MayOverwrite(0)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (old, indices, slices) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
        let (mut options, info) = (self.at.options(), cx.input_info(0)?);
        // A broadcast, such as the zeros under a gradient, has no layout that is worth keeping.
        let table = if cx.destination(0).is_none() && old.contains_aliases() {
            let table = if self.at.is_embedding(cx)? {
                let plan = table_plan(
                    cx.graph,
                    info.dtype(),
                    info.shape(),
                    indices.len(),
                    true,
                    cx.memory_proportion(),
                )?;
                options = options.plan(&plan);
                plan.create_table(cx.graph, cx.name)?.reshape(info.shape())?
            } else {
                cx.graph.add_mapped_variable(info.dtype(), info.shape(), cx.name)?
            };
            cx.program.add(tilegraph::Program::copy(&old, &table)?);
            table
        } else {
            cx.copy_of_input(0)?
        };
        let (dim, update) = (self.at.dim, self.update);
        ops_slice::multi_update_with(
            cx.graph,
            &table,
            &slices,
            &indices,
            dim,
            &options.update(update),
            cx.program,
            cx.name,
        )?;
        cx.set_output(0, table.with_extents_of(&old)?)
    }

    fn evaluate(&self, x: &[&Array], y: &ValueInfo) -> Result<Option<Array>> {
        if self.update != Update::Replace {
            return Ok(None);
        }
        let (mut array, size) = (x[0].clone(), y.dtype().size());
        let (table, slices) = (array.as_mut_bytes(), x[2].as_bytes());
        self.at.for_each_run(x[0], x[1], |to, from, len| {
            table[to * size..][..len * size].copy_from_slice(&slices[from * size..][..len * size]);
        })?;
        Ok(Some(array))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let [table, indices, slices] = exactly(cx.inputs())?;
        let (grad, zero) = (cx.grad()?, b.scalar(b.info(table)?.dtype(), 0)?);
        let read = |b: &mut Builder, table| b.apply_one(self.at, &[table, indices]);
        let write = |b: &mut Builder, update, table, slices| {
            b.apply_one(Self { update, ..*self }, &[table, indices, slices])
        };
        let grads = match self.update {
            Update::Add => [grad, read(b, grad)?],
            Update::Replace => {
                // Where indices repeat, only the slice that is written last has any effect.
                let shape = b.info(slices)?.shape().to_vec();
                let own = b.iota(DType::I64, &shape)?;
                let unwritten =
                    b.filled(&ValueInfo::new(DType::I64, b.info(table)?.shape()), -1)?;
                let writer = write(b, Update::Replace, unwritten, own).and_then(|y| read(b, y))?;
                let (won, share) = (b.binary(BinaryOp::Equal, writer, own)?, read(b, grad)?);
                let zeros = b.broadcast_to(zero, shape)?;
                [write(b, Update::Replace, grad, zeros)?, b.select(won, share, zero)?]
            }
            Update::Mul => {
                let [nonzero, zeros] = b.zeros_apart(slices)?;
                let (ones, none) = (b.full_like(table, 1)?, b.full_like(table, 0)?);
                let others = b.mul(grad, table)?;
                let others = write(b, Update::Mul, others, nonzero).and_then(|y| read(b, y))?;
                let count = write(b, Update::Add, none, zeros).and_then(|y| read(b, y))?;
                let factor = write(b, Update::Mul, ones, slices)?;
                [b.mul(grad, factor)?, b.product_grad(slices, others, count)?]
            }
            // The elements that equal an extreme share its gradient.
            _ => {
                let (extreme, dtype) = (cx.output(0)?, b.info(table)?.dtype());
                let pairs = [(table, extreme), (slices, read(b, extreme)?)];
                let [kept, taken] = pairs.map(|(x, y)| {
                    b.binary(BinaryOp::Equal, x, y).and_then(|hit| b.cast(hit, dtype))
                });
                let (kept, taken) = (kept?, taken?);
                let share = write(b, Update::Add, kept, taken).and_then(|n| b.div(grad, n))?;
                [b.mul(share, kept)?, read(b, share).and_then(|share| b.mul(share, taken))?]
            }
        };
        cx.set(0, grads[0])?;
        cx.set(2, grads[1])
    }
}

/// Look-ups. A negative index counts from the end, and one that is out of range fails the run.
impl Builder {
    /// Refuses indices into a weight that are known to pass its end, as the positions of too long a
    /// sequence do. Indices that take work to find are examined only if they outnumber its rows.
    pub(crate) fn check_known_indices(
        &mut self,
        table: Value,
        indices: Value,
        dim: usize,
    ) -> Result<()> {
        let (graph, size) = (self.graph(), self.info(table)?.size(dim)?);
        let Some(size) = size.fixed().filter(|_| !graph[indices].info.varies()) else {
            return Ok(());
        };
        let is_worth_it = matches!(graph[table].origin, Origin::Weight(_))
            && graph[indices].info.dtype().is_integer()
            && (graph.constant(indices).is_some()
                || (size..1 << 20).contains(&graph[indices].info.len()));
        let Some(known) = is_worth_it.then(|| self.known(indices)).transpose()?.flatten() else {
            return Ok(());
        };
        let known = known.load()?.convert(DType::I64)?;
        known.as_slice()?.iter().try_for_each(|&index| position(index, size).map(drop))
    }

    /// The positions of `table` along `dim` that `indices` lists, as NumPy's `take` gives them. An
    /// embedding is a gather along dimension 0.
    pub fn gather(&mut self, table: Value, indices: Value, dim: usize) -> Result<Value> {
        let op = Gather { dim, groups: 0 };
        let result = op.slices(self.info(table)?, self.info(indices)?);
        // One fixed position is a view.
        if let Ok(result) = result
            && self.info(indices)?.rank() == 0
            && self.graph().constant(table).is_none()
            && let Some(index) = self.index_in(indices)
            && let Some(at) = checked_position(index, &self.info(table)?.size(dim)?)
        {
            let slice = self.narrow(table, dim, at, 1)?;
            return self.reshape_to(slice, result.sizes());
        }
        self.apply_one(op, &[table, indices])
    }

    fn index_in(&self, index: Value) -> Option<Size> {
        let Some(constant) = self.graph().constant(index) else {
            return self.graph().sizes_in(index)?.pop();
        };
        let index = constant.load().ok()?.convert(DType::I64).ok()?;
        Some(Size::signed(index.as_slice().ok()?[0]))
    }

    /// `table` with `slices` written, or combined by `update`, where [`gather`](Self::gather) would
    /// read them. Of slices that replace one position, the last wins.
    pub fn scatter(
        &mut self,
        update: Update,
        table: Value,
        indices: Value,
        slices: Value,
        dim: usize,
    ) -> Result<Value> {
        self.apply_one(Scatter { at: Gather { dim, groups: 0 }, update }, &[table, indices, slices])
    }
}
