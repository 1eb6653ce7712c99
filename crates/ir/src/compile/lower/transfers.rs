//! The operators that move values between chips, between the stages of a pipeline, and from the host.
//!
//! Each has a number of its own, so that no outlined subgraph holds one.

use tilegraph::{CloneMethod, DType, Program};

use crate::error::require;
use crate::{Lowering, Op, Result, ValueInfo};

/// It runs on the chip of its input, so that a weight which it is the first to read is made there.
#[derive(Debug)]
#[allow(dead_code, reason = "an operator's text is its identity")]
pub(crate) struct ToChip {
    pub(crate) chip: usize,
    pub(crate) number: usize,
}

impl Op for ToChip {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let source = cx.input(0)?;
        let copy = match cx.destination(0) {
            Some(copy) => copy.with_extents_of(&source)?,
            None => cx.graph.clone_to_chip(&source, self.chip, CloneMethod::default(), cx.name)?,
        };
        cx.program.add(Program::copy(&source, &copy)?);
        cx.set_output(0, copy)
    }
}

/// Takes an input or a setting, and gives its values for the batch at hand, from a stream of its own.
#[derive(Debug)]
#[allow(dead_code, reason = "an operator's text is its identity")]
pub(crate) struct Feed {
    pub(crate) number: usize,
}

impl Op for Feed {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let ((ir, node), info) = (cx.node(), cx.input_info(0)?);
        let name = ir[node.inputs[0]].name.as_deref().unwrap_or(cx.name);
        let tensor = cx
            .destination(0)
            .map_or_else(|| cx.graph.add_mapped_variable(info.dtype(), info.shape(), name), Ok)?;
        if !tensor.is_empty() {
            let stream = cx.graph.add_input_stream(info.dtype(), info.len(), name)?;
            cx.program.add(Program::copy_from_stream(&stream, &tensor)?);
            cx.graph_and_pipeline().1.streams.feeds.push((node.inputs[0], stream));
        }
        cx.set_output(0, tensor)
    }
}

/// Keeps a value for the [`Receive`] of this number, which runs `delay` stages later on `chip`. Its result is
/// empty, and only orders the two. So no value outlives its stage, and the other passes need not know of stages.
#[derive(Debug)]
pub(crate) struct Send {
    pub(crate) number: usize,
    /// It is 1 if the chip is another.
    pub(crate) delay: u32,
    pub(crate) chip: usize,
}

impl Op for Send {
    fn name(&self) -> &str {
        if self.delay > 1 { "Stash" } else { "Send" }
    }

    fn infer(&self, _: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![ValueInfo::new(DType::U8, [0])])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (value, name, tags) = (cx.input(0)?, cx.name, &cx.node().1.tags);
        require!(
            !value.has_extents(),
            "a value with run-time extents cannot cross the stages of a pipeline"
        );
        // Spread evenly, since whatever is uneven in the value would be so in every copy of it.
        let mut kept;
        if self.delay > 1 {
            let (shape, grain) =
                ([self.delay as usize, value.len()], cx.graph.target().vector_width(value.dtype()));
            kept = ops_slice::create_sliceable(cx.graph, value.dtype(), shape, [0], grain, name)?;
            let (slot, value) = (cx.slot_of_batch(self.delay)?, value.reshape([1, shape[1]])?);
            ops_slice::dynamic_update(cx.graph, &kept, &value, &slot, [0], cx.program, name)?;
        } else {
            kept = cx.graph.add_mapped_variable(value.dtype(), value.shape(), name)?;
            cx.program.add(Program::copy(&value, &kept)?);
        }
        let (graph, pipeline) = cx.graph_and_pipeline();
        if tags.chip != Some(self.chip) {
            let arrived = graph.clone_to_chip(&kept, self.chip, CloneMethod::default(), name)?;
            pipeline.links.push([std::mem::replace(&mut kept, arrived.clone()), arrived]);
        }
        pipeline.kept.insert(self.number, kept);
        let token =
            cx.destination(0).map_or_else(|| cx.graph.add_variable(DType::U8, [0], name), Ok)?;
        cx.set_output(0, token)
    }
}

/// Takes the result of a [`Send`], and gives the value that it kept.
#[derive(Debug)]
pub(crate) struct Receive {
    pub(crate) number: usize,
    pub(crate) delay: u32,
    pub(crate) info: ValueInfo,
}

impl Op for Receive {
    fn name(&self) -> &str {
        if self.delay > 1 { "Restore" } else { "Receive" }
    }

    fn infer(&self, _: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![self.info.clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let mut kept = cx.graph_and_pipeline().1.kept[&self.number].clone();
        if self.delay > 1 {
            let slot = cx.slot_of_batch(self.delay)?;
            kept = ops_slice::dynamic_slice(cx.graph, &kept, &slot, [0], [1], cx.program, cx.name)?;
            kept = kept.reshape(self.info.shape())?;
        }
        let value = match cx.destination(0) {
            None if self.delay > 1 => return cx.set_output(0, kept),
            None => cx.graph.clone_tensor(&kept, cx.name)?,
            Some(value) => value,
        };
        cx.program.add(Program::copy(&kept, &value)?);
        cx.set_output(0, value)
    }
}
