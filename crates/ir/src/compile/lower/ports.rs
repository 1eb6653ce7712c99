//! Where the caller's data enters and leaves a lowered graph.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use formats::Array;
use indexmap::IndexMap;
use smallvec::SmallVec;
use tilegraph::{Engine, Graph, HostWrite, Input, Output, Program, Sequence, Tensor, with_element};

use super::{Lowerer, Streams};
use crate::compile::passes::views::memory_under;
use crate::graph::{BodyId, Origin, SEED};
use crate::{Error, Result};

/// A run with up to this many inputs, outputs and states allocates nothing.
pub(crate) const INLINE_PORTS: usize = 256;

#[derive(Default)]
pub(crate) struct Ports {
    /// If the program streams its batches, it has these in place of the rest.
    pub(crate) streams: Option<Streams>,
    /// One for each input of the main body that is no state.
    pub(crate) inputs: Vec<(Input, Tensor)>,
    /// One for each output of the main body, and then one for each state.
    pub(crate) outputs: Vec<(Output, Tensor)>,
    /// The settings that some node reads.
    pub(crate) settings: IndexMap<Arc<str>, HostWrite>,
}

impl Ports {
    /// Lowers the main body between tensors that are bound to the caller's slices.
    pub(super) fn around(
        lowerer: &mut Lowerer<'_>,
        graph: &mut Graph,
        program: &mut Sequence,
    ) -> Result<Self> {
        let ir = lowerer.ir;
        let mut ports = Self::default();
        let mut states = Vec::new();
        let mut chips = HashMap::new();
        for node in ir.main().nodes.iter().rev().map(|&id| &ir[id]).filter(|node| !node.is_view()) {
            let Some(chip) = node.tags.chip else { continue };
            chips.extend(
                memory_under(ir, node.inputs.iter().copied()).into_iter().map(|it| (it, chip)),
            );
        }
        for &input in &ir.main().inputs {
            // It lies with its first reader.
            let tensor = match chips.get(&input) {
                Some(&chip) => lowerer.tensors.get(input, &mut *graph.on_chip(chip)?)?,
                None => lowerer.tensors.get(input, graph)?,
            };
            match ir[input].origin {
                Origin::State => states.push((graph.bind_output(&tensor)?, tensor)),
                _ => ports.inputs.push((graph.bind_input(&tensor)?, tensor)),
            }
        }
        let mut homes = Vec::new();
        for &output in &ir.main().outputs {
            let (info, name) = (&ir[output].info, lowerer.tensors.name(output));
            let home = graph.add_mapped_variable(info.dtype(), info.shape(), name)?;
            ports.outputs.push((graph.bind_output(&home)?, home.clone()));
            // On a tile machine a result is best made on the tiles that its operator chooses.
            if !graph.target().has_exchange() {
                lowerer.tensors.offer(output, &home);
            }
            homes.push(home);
        }

        ports.outputs.extend(states);
        lowerer.body(BodyId::MAIN, graph, program)?;

        for (&output, home) in ir.main().outputs.iter().zip(&homes) {
            let tensor = lowerer.tensors.get(output, graph)?;
            if !tensor.is_same_view(home) {
                if graph.target().has_exchange() {
                    let mapping = graph.tile_mapping(&tensor)?;
                    graph.set_tile_mapping(home, &mapping)?;
                }
                program.add(Program::copy(&tensor, home)?);
            }
        }
        for (value, data, tensor) in &lowerer.tensors.settings {
            let (name, first) = (lowerer.tensors.name(*value), data.load()?);
            with_element!(first.dtype(), T => graph.set_initial_value(tensor, first.as_slice::<T>()?))?;
            ports.settings.insert(name.into(), graph.host_write(tensor, name)?);
        }
        Ok(ports)
    }

    /// Gives the next run's random numbers this seed.
    pub(crate) fn seed(&self, engine: &mut Engine, seed: u64) -> Result<()> {
        Ok(self.settings.get(SEED).map_or(Ok(()), |port| engine.write(port, &[seed]))?)
    }

    /// Runs a graph that has no inputs, and returns an array for each output.
    pub(super) fn run(&self, engine: &mut Engine) -> Result<Vec<Array>> {
        let outputs = self.outputs.iter().map(|(_, it)| Array::zeros(it.dtype(), it.shape()));
        let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        self.run_on(engine, std::iter::empty(), outputs.iter_mut().map(Array::as_mut_bytes))?;
        Ok(outputs)
    }

    /// Runs once, on the bytes of each input and output, or of its live part. They are aligned for
    /// their types.
    pub(crate) fn run_on<'a>(
        &'a self,
        engine: &mut Engine,
        inputs: impl Iterator<Item = &'a [u8]>,
        outputs: impl Iterator<Item = &'a mut [u8]>,
    ) -> Result<()> {
        let mut bindings = SmallVec::<[_; INLINE_PORTS]>::new();
        for ((port, info), bytes) in self.inputs.iter().zip(inputs) {
            bindings
                .push(with_element!(info.dtype(), T => port.bind_prefix::<T>(cast_slice(bytes)))?);
        }
        for ((port, info), bytes) in self.outputs.iter().zip(outputs) {
            bindings.push(
                with_element!(info.dtype(), T => port.bind_prefix::<T>(cast_slice_mut(bytes)))?,
            );
        }
        engine.run_with(&mut bindings).map_err(|error| match error {
            tilegraph::Error::Cancelled => Error::Cancelled,
            other => other.into(),
        })
    }
}
