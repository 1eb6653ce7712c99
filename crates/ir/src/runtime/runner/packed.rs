//! Running a graph that is split around its packed part.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use formats::{Array, ArrayView};
use tilegraph::Profile;

use super::Runner;
use super::masks::{Mask, Spans, real_spans};
use super::program::Program;
use crate::compile::passes::pack::{Core, MaskShape, Tokens, Wiring};
use crate::runtime::session::lock;
use crate::{Error, Result, ValueInfo};

/// The parts for one shape.
pub(super) struct Parts {
    pub(super) before: Program,
    pub(super) core: Arc<Core>,
    /// There is none if every output comes from the core.
    pub(super) after: Option<Program>,
    pub(super) wiring: Wiring,
}

/// A batch that has been through the part before the core.
pub(super) struct PackedBatch {
    before: Vec<Array>,
    spans: Spans,
    pub(super) mask_shapes: Vec<MaskShape>,
    pub(super) why_padded: Option<String>,
}

/// Memory for one of the core's inputs or outputs. Only the part that tokens fill is ever touched.
#[derive(Default)]
pub(super) struct Buffer(Vec<u8>);

impl Buffer {
    const ALIGNMENT: usize = 64;

    fn get(&mut self, info: &ValueInfo) -> Result<&mut [u8]> {
        let len = info.bytes().saturating_add(Self::ALIGNMENT);
        if self.0.len() < len {
            self.0 = Vec::new();
            let too_large = |()| Error::invalid(format_args!("{info} does not fit in memory"));
            self.0 = bytemuck::allocation::try_zeroed_vec(len).map_err(too_large)?;
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        Ok(&mut self.0[start..][..info.bytes()])
    }
}

impl Parts {
    /// The size of the constants that serve this shape alone.
    pub(super) fn constant_bytes(&self) -> usize {
        let graphs = self.after.iter().chain([&self.before]).map(|part| &part.compiled.graph);
        let constants = graphs.flat_map(|graph| graph.values().filter_map(|v| graph.constant(v)));
        constants.map(|data| data.info().bytes()).sum()
    }

    pub(super) fn start(&self, runner: &Runner, inputs: &[ArrayView<'_>]) -> Result<PackedBatch> {
        let before =
            self.before.with_engine(runner, None, |ports, engine| ports.run(engine, inputs))?;
        let (wiring, masks) = (&self.wiring, Mask::all(&self.wiring, &before)?);
        let whole = || vec![0..wiring.batch.length; wiring.batch.sequences];
        let (spans, why_padded) =
            match runner.options.pack_sequences.then(|| real_spans(wiring, &masks, &before)) {
                Some(Ok(spans)) => (spans, None),
                Some(Err(why)) => (whole(), Some(why)),
                None => (whole(), None),
            };
        let mask_shapes =
            masks.iter().map(|mask| mask.least_shape(&spans, wiring.capacity)).collect();
        Ok(PackedBatch { before, spans, mask_shapes, why_padded })
    }

    /// Runs the `core` that suits the batch's masks, and what comes after it.
    pub(super) fn finish(
        &self,
        runner: &Runner,
        core: &Program,
        inputs: &[ArrayView<'_>],
        batch: &PackedBatch,
        profile: Option<&mut Option<Profile>>,
    ) -> Result<Vec<Array>> {
        let mut buffers = lock(&runner.buffers).pop().unwrap_or_default();
        let results = self.run_core(runner, core, batch, &mut buffers, profile);
        lock(&runner.buffers).push(buffers);
        let mut results = results?;
        if let Some(after) = &self.after {
            let inputs =
                Vec::from_iter(inputs.iter().copied().chain(results.iter().map(ArrayView::from)));
            let more =
                after.with_engine(runner, None, |ports, engine| ports.run(engine, &inputs))?;
            results.extend(more);
        }
        let mut results = Vec::from_iter(results.into_iter().map(Some));
        let places = &self.wiring.outputs;
        let output = |(index, &place): (usize, &usize)| match places[index + 1..].contains(&place) {
            true => results[place].clone(),
            false => results[place].take(),
        };
        Ok(places.iter().enumerate().filter_map(output).collect())
    }

    fn run_core(
        &self,
        runner: &Runner,
        core: &Program,
        batch: &PackedBatch,
        buffers: &mut Vec<Buffer>,
        profile: Option<&mut Option<Profile>>,
    ) -> Result<Vec<Array>> {
        let graph = &core.compiled.graph;
        let infos = Vec::from_iter(graph.inputs().chain(graph.outputs()).map(|port| port.1));
        buffers.resize_with(buffers.len().max(infos.len()), Buffer::default);
        let slices = buffers.iter_mut().zip(infos).map(|(buffer, info)| buffer.get(info));
        let mut slices = slices.collect::<Result<Vec<_>>>()?;
        let (inputs, outputs) = slices.split_at_mut(graph.main().inputs.len());
        self.pack(batch, inputs)?;
        core.with_engine(runner, profile, |ports, engine| {
            ports.run_on(engine, inputs.iter().map(|x| &**x), outputs.iter_mut().map(|y| &mut **y))
        })?;
        let unpack = |result: &Tokens| {
            let mut array = Array::zeros(result.info.dtype(), result.info.shape())?;
            let (packed, padded) = (&*outputs[result.output], array.as_mut_bytes());
            for_each_run(result, &batch.spans, |at, run| {
                padded[run.clone()].copy_from_slice(&packed[at..][..run.len()]);
            });
            Ok(array)
        };
        self.wiring.results.iter().map(unpack).collect()
    }

    /// Fills the core's inputs.
    fn pack(&self, batch: &PackedBatch, inputs: &mut [&mut [u8]]) -> Result<()> {
        let [tokens, offsets, lengths, rest @ ..] = inputs else {
            unreachable!("a core starts with these inputs");
        };
        let (offsets, lengths) = (cast_slice_mut::<_, u32>(offsets), cast_slice_mut(lengths));
        let mut total = 0u32;
        for (sequence, (offset, length)) in offsets.iter_mut().zip(lengths).enumerate() {
            (*offset, *length) = (total, batch.spans.get(sequence).map_or(0, |s| s.len() as u32));
            total += *length;
        }
        tokens.copy_from_slice(cast_slice(&[total]));

        let (masks, feeds) = rest.split_at_mut(batch.mask_shapes.len());
        let values = Mask::all(&self.wiring, &batch.before)?;
        for ((mask, shape), to) in values.iter().zip(&batch.mask_shapes).zip(masks) {
            if let &Some(shape) = shape {
                mask.write(&batch.spans, shape, cast_slice_mut(to));
            }
        }
        for (feed, packed) in self.wiring.feeds.iter().zip(feeds) {
            let padded = batch.before[feed.output].as_bytes();
            for_each_run(feed, &batch.spans, |at, run| {
                packed[at..][..run.len()].copy_from_slice(&padded[run]);
            });
        }
        Ok(())
    }
}

/// Visits each run of bytes of the padded tensor that is in the packed one, with its place there.
fn for_each_run(
    tensor: &Tokens,
    spans: &Spans,
    mut visit: impl FnMut(usize, std::ops::Range<usize>),
) {
    let Some(layout) = tensor.layout else { return visit(0, 0..tensor.info.bytes()) };
    let mut at = 0;
    for (sequence, span) in spans.iter().enumerate() {
        layout.for_each_run(&tensor.info, sequence, span.clone(), |run| {
            visit(at, run.clone());
            at += run.len();
        });
    }
}
