//! Row-wise operations: where each row is computed, and in how many parts.

mod codelet;
mod placement;

use std::ops::Range;
use std::sync::Arc;

use codelet::{Rows, Slots};
use kernels::internal::RowFn;
use placement::Share;
pub(crate) use placement::map_in_memory_order;
use tilegraph::{MAX_RANK, Region, Tensor};

use crate::Result;
use crate::call::{Call, computed_in, live_with, outline};

/// The operands of a [`RowFn`]. Written ones that have no tiles are put where they are computed.
pub(crate) struct Rowwise {
    pub(crate) op: RowFn,
    /// Of shape `[rows, len]`. The first is present.
    pub(crate) inputs: [Option<Tensor>; 3],
    /// One element for each row, in any shape.
    pub(crate) values: [Option<Tensor>; 2],
    /// Of shape `[rows, len]`. It may be the first input.
    pub(crate) output: Option<Tensor>,
    /// One element for each row, in any shape.
    pub(crate) results: [Option<Tensor>; 2],
}

impl Rowwise {
    pub(crate) fn new(op: RowFn, x: Tensor) -> Self {
        let (values, results) = Default::default();
        Self { op, inputs: [Some(x), None, None], values, output: None, results }
    }

    pub(crate) fn emit(self, call: &mut Call) -> Result<()> {
        let Self { op, mut inputs, values, output, results } = self;
        let x = inputs[0].take().expect("`new` sets the first input");
        let (rows, len) = (x.shape()[0], x.shape()[1]);
        let column = |tensor: &Tensor| tensor.flatten().unsqueeze([1]);
        let values = try_map(&values, |value| Ok(column(value)?))?;
        if x.is_empty() {
            for result in results.iter().flatten() {
                ops_elementwise::fill(call.graph, result, 0.0, &mut call.steps, "")?;
            }
            return Ok(());
        }

        let x = live_with(&x, inputs.iter().chain(&values).chain([&output]).flatten())?;
        let live_rows = outline(&x, 1..2)?;
        let per_row = |tensor: &Tensor| live_with(&tensor.flatten(), &live_rows);
        let results = try_map(&results, |result| Ok(column(&per_row(result)?)?))?;
        let output = output.map(|output| output.with_extents_of(&x)).transpose()?;
        let in_place = output.as_ref().is_some_and(|output| output.is_same_view(&x));
        inputs[0] = Some(x.clone());
        let whole = Slots { inputs, values, output, results, in_place, ..Slots::default() };

        let wide = whole.inputs.iter().chain([&whole.output]).flatten().count();
        let dtype = computed_in(x.dtype());
        let each = Rows::new(op, &whole).cycles_per_element(call.graph.target(), x.dtype());
        let part_len = placement::part_len(call.graph.target(), len, wide * dtype.size()).min(
            placement::fastest_part_len(call.graph, [rows, len], wide * x.dtype().size(), each),
        );
        if part_len >= len {
            let shares = placement::whole_rows(call.graph, &x, wide * dtype.size())?;
            return step(call, op, "", &whole, &shares, |slots, _| Ok(slots));
        }

        let parts = len.div_ceil(part_len);
        let shares = placement::parts_of_rows(call.graph, rows, len, part_len)?;
        let mut sums = |width: usize, name: &str| -> Result<Option<Tensor>> {
            let sums = call.variable(dtype, &[rows, width], name)?;
            let live_rows = live_rows.as_ref().map(column).transpose()?;
            Ok(Some(live_with(&sums, &live_rows)?))
        };
        let (partial, total) = (sums(parts * RowFn::SUMS, "parts")?, sums(RowFn::SUMS, "sums")?);
        let Slots { inputs, values, output, results, .. } = whole;

        let (new_sums, read) = (partial.clone(), Slots { inputs, values, ..Slots::default() });
        step(
            call,
            op,
            "measure",
            &Slots { new_sums, ..read.clone() },
            &shares,
            |slots, columns| {
                let first = columns.start / part_len * RowFn::SUMS;
                let own =
                    slots.new_sums.as_ref().map(|all| all.slice(1, first..first + RowFn::SUMS));
                Ok(Slots { new_sums: own.transpose()?, ..slots.columns(columns)? })
            },
        )?;

        let (values, new_sums) = (read.values.clone(), output.as_ref().and(total.clone()));
        let merge = Slots { values, sums: partial, results, new_sums, ..Slots::default() };
        let firsts: Vec<Share> = shares.iter().filter(|s| s.columns.start == 0).cloned().collect();
        step(call, op, "merge", &merge, &firsts, |slots, _| Ok(slots))?;

        if output.is_some() {
            let apply = Slots { sums: total, output, in_place, ..read };
            step(call, op, "apply", &apply, &shares, |slots, columns| slots.columns(columns))?;
        }
        Ok(())
    }
}

/// Adds a compute set with each share's rows of `slots`, which `narrow` cuts down to its columns.
fn step(
    call: &mut Call,
    op: RowFn,
    name: &str,
    slots: &Slots<Tensor>,
    shares: &[Share],
    narrow: impl Fn(Slots<Tensor>, &Range<usize>) -> Result<Slots<Tensor>>,
) -> Result<()> {
    let is_placed = call.graph.target().has_exchange();
    let mut unmapped = Vec::new();
    for tensor in slots.written() {
        unmapped.push(is_placed && !call.graph.is_mapped(tensor));
        if !is_placed && !call.graph.is_mapped(tensor) {
            map_in_memory_order(call.graph, tensor)?;
        }
    }
    let codelet = Arc::new(Rows::new(op, slots));
    let mut set = call.graph.compute_set(name);
    for shares in shares.chunk_by(|a, b| a.columns == b.columns) {
        let slots = narrow(slots.clone(), &shares[0].columns)?;
        let leaders = slots.fields().map(|field| Ok(field.slice(1, 0..1)?.flatten()));
        let leaders = leaders.collect::<Result<Vec<Tensor>>>()?;
        for Share { tile, rows, columns } in shares {
            for region in rows.split_strided(&Vec::from_iter(&leaders))? {
                let part = slots.try_map(|tensor| Ok(tensor.select_along(0, &region)?))?;
                for (tensor, _) in part.written().zip(&unmapped).filter(|pair| *pair.1) {
                    call.graph.map_to_tile(tensor, *tile)?;
                }
                for part in within_rank(part, &region)? {
                    let fields = Vec::from_iter(part.fields());
                    set.add_vertex_with(*tile, &codelet, &fields, &[columns.start as i64])?;
                }
            }
        }
    }
    call.steps.add(set);
    Ok(())
}

/// Unrolls the first dimension if the region leaves none for the columns.
fn within_rank(part: Slots<Tensor>, region: &Region) -> Result<Vec<Slots<Tensor>>> {
    let shape = region.shape();
    if shape.len() < MAX_RANK {
        return Ok(vec![part]);
    }
    (0..shape[0]).map(|index| part.try_map(|tensor| Ok(tensor.index(0, index)?))).collect()
}

impl Slots<Tensor> {
    fn columns(self, columns: &Range<usize>) -> Result<Self> {
        let slice = |tensor: &Tensor| Ok(tensor.slice(1, columns.clone())?);
        let output = self.output.as_ref().map(slice).transpose()?;
        Ok(Self { inputs: try_map(&self.inputs, slice)?, output, ..self })
    }
}

fn try_map<T, U, const N: usize>(
    items: &[Option<T>; N],
    mut convert: impl FnMut(&T) -> Result<U>,
) -> Result<[Option<U>; N]> {
    let mut converted = std::array::from_fn(|_| None);
    for (new, old) in converted.iter_mut().zip(items) {
        *new = old.as_ref().map(&mut convert).transpose()?;
    }
    Ok(converted)
}
