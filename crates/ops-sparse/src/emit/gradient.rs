//! The steps of a dense product that is taken only at a sparse matrix's positions.

use std::ops::Range;
use std::sync::Arc;

use tilegraph::{CloneMethod, ComputeSet, DType, Graph, Sequence, Tensor, TileMapping};

use super::readable;
use super::ring::{Ring, bucket_words, copy_of};
use crate::codelet::{Args, Format, SampledMatMul, SumPartials};
use crate::finish::Finish;
use crate::plan::cuts::{Cuts, scaled, shifted};
use crate::plan::problem::float_type;
use crate::plan::{Layout, Place};
use crate::{Result, SparseTensor};

/// One tile's work: some slots of a bucket, summed over one slice of the dense columns.
struct Task<'a> {
    group: usize,
    place: &'a Place,
    tile: usize,
    slice: usize,
    slots: Range<usize>,
}

/// `left·rightᵀ` at the positions of `sparse` as it was planned, laid out like its values. `dense`
/// is `left` [groups, m, n] and `right` [groups, k, n].
pub(crate) fn emit_gradient(
    graph: &mut Graph,
    sparse: &SparseTensor,
    dense: [&Tensor; 2],
    name: &str,
) -> Result<(Tensor, Sequence)> {
    let (layout, area, dtype) =
        (&*sparse.plan.0, sparse.plan.problem().area(), float_type(sparse.values.dtype()));
    let gradient = graph.clone_as(&sparse.values, dtype, CloneMethod::default(), name)?;
    let (graph, mut program) = (&mut *graph.scope(name), Sequence::new());
    if gradient.is_empty() {
        return Ok((gradient, program));
    }
    let [left, right] = dense.map(|dense| readable(graph, layout, dense, &mut program));
    let slices = layout.slice_columns(dense[0].shape()[2], layout.slices);
    let sampler =
        Sampler { sparse, dense: [left?, right?], tasks: tasks(layout, slices.len()), slices };
    if sampler.slices.len() == 1 && dtype == DType::F32 && !layout.spills() {
        program.add(sampler.visit(graph, &sparse.indices, &gradient.unsqueeze([0])?, false)?);
        return Ok((gradient, program));
    }

    let partials =
        graph.add_variable(DType::F32, [sampler.slices.len(), gradient.len()], "partials")?;
    let own = |task: &Task<'_>| {
        (task.tile, shifted(scaled(&task.slots, area), task.slice * gradient.len()))
    };
    let mapping = TileMapping::from_intervals(partials.len(), sampler.tasks.iter().map(own))?;
    graph.set_tile_mapping(&partials, &mapping)?;
    program.add(sampler.visit(graph, &sparse.indices, &partials, false)?);
    if layout.spills() {
        // The partial sums travel with their buckets, and then return the way they came.
        let (graph, ring) = (&mut *graph.scope("spilled"), Ring::new(sparse)?);
        let (mut steps, mut out, mut back) = (Sequence::new(), Sequence::new(), Sequence::new());
        let indices = copy_of(graph, &sparse.indices, &mut steps, "indices")?;
        ring.shift(graph, &bucket_words(&indices)?, false, &mut out)?;
        ring.shift(graph, &partials, false, &mut out)?;
        out.add(sampler.visit(graph, &indices, &partials, true)?);
        ring.shift(graph, &partials, true, &mut back)?;
        ring.repeat(graph, out, &mut steps)?;
        ring.repeat(graph, back, &mut steps)?;
        ring.if_spilled(graph, steps, &mut program)?;
    }

    let codelet = Arc::new(SumPartials::new(Finish::store(dtype)?)?);
    let mut set = graph.compute_set("sum");
    for (tile, slots) in layout.places().flat_map(|place| layout.shares(place, &place.slots)) {
        let values = scaled(&slots, area);
        set.add_vertex(
            tile,
            &codelet,
            &[&partials.slice(1, values.clone())?, &gradient.slice(0, values)?],
        )?;
    }
    program.add(set);
    Ok((gradient, program))
}

/// A tile machine shares a bucket's work by dense columns, and the host by slots.
fn tasks(layout: &Layout, slices: usize) -> Vec<Task<'_>> {
    let mut tasks = Vec::new();
    for (group, places) in layout.groups.iter().enumerate() {
        for place in places.buckets.iter().filter(|place| !place.slots.is_empty()) {
            let task = |tile, slice, slots| Task { group, place, tile, slice, slots };
            if layout.follows_cpu() {
                let shares = layout.shares(place, &place.slots).into_iter();
                tasks.extend(shares.map(|(tile, slots)| task(tile, 0, slots)));
            } else {
                tasks.extend(
                    (0..slices)
                        .map(|slice| task(layout.tile(place, slice), slice, place.slots.clone())),
                );
            }
        }
    }
    tasks
}

struct Sampler<'a> {
    sparse: &'a SparseTensor,
    dense: [Tensor; 2],
    tasks: Vec<Task<'a>>,
    slices: Cuts,
}

impl Sampler<'_> {
    /// One visit of every task to its bucket of `indices`. `sums` is [slices, values].
    fn visit(
        &self,
        graph: &Graph,
        indices: &Tensor,
        sums: &Tensor,
        accumulate: bool,
    ) -> Result<ComputeSet> {
        let (format, dense_types) =
            (Format::of(self.sparse), self.dense.each_ref().map(Tensor::dtype));
        let codelet = Arc::new(SampledMatMul { format, dense_types, accumulate });
        let (mut set, area) = (graph.compute_set("sample"), self.sparse.plan.problem().area());
        for &Task { group, place, tile, slice, ref slots } in &self.tasks {
            let [left, right] = [0, 1].map(|side| {
                self.dense[side]
                    .index(0, group)?
                    .block([place.reach[side].clone(), self.slices.band(slice)])
            });
            let (words, sums) = (
                indices.slice(0, place.words.clone())?,
                sums.index(0, slice)?.slice(0, scaled(slots, area))?,
            );
            let args = Args {
                window: place.reach.clone(),
                blocks: slots.len(),
                slots: [place.slots.len(), slots.start - place.slots.start],
            };
            set.add_vertex_with(tile, &codelet, &[&words, &left?, &right?, &sums], &args.encode())?;
        }
        Ok(set)
    }
}
