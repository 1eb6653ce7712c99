//! Where the caller's data enters and leaves a lowered graph.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use formats::{Array, ArrayView};
use indexmap::IndexMap;
use smallvec::SmallVec;
use tilegraph::{DType, Engine, Graph, HostWrite, Input, Output, Program, Sequence, with_element};

use super::Lowerer;
use crate::graph::BodyId;
use crate::{Error, Result, ValueInfo};

/// A run with up to this many inputs and outputs allocates nothing.
pub(crate) const INLINE_PORTS: usize = 32;

pub(crate) struct Ports {
    /// One for each input of the main body.
    pub(crate) inputs: Vec<(Input, DType)>,
    /// One for each output of the main body.
    pub(crate) outputs: Vec<(Output, ValueInfo)>,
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
        let mut ports = Self { inputs: Vec::new(), outputs: Vec::new(), settings: IndexMap::new() };
        for &input in &ir.main().inputs {
            let tensor = lowerer.tensors.get(input, graph)?;
            ports.inputs.push((graph.bind_input(&tensor)?, tensor.dtype()));
        }
        let mut homes = Vec::new();
        for &output in &ir.main().outputs {
            let (info, name) = (&ir[output].info, lowerer.tensors.name(output));
            let home = graph.add_mapped_variable(info.dtype(), info.shape(), name)?;
            ports.outputs.push((graph.bind_output(&home)?, info.clone()));
            // On a tile machine a result is best made on the tiles that its operator chooses.
            if graph.target().is_host() {
                lowerer.tensors.offer(output, &home);
            }
            homes.push(home);
        }

        lowerer.body(BodyId::MAIN, graph, program)?;

        for (&output, home) in ir.main().outputs.iter().zip(&homes) {
            let tensor = lowerer.tensors.get(output, graph)?;
            if !tensor.is_same_view(home) {
                if !graph.target().is_host() {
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

    /// Runs once, on one array for each input, and returns one for each output.
    pub(crate) fn run(&self, engine: &mut Engine, inputs: &[ArrayView<'_>]) -> Result<Vec<Array>> {
        let outputs = self.outputs.iter().map(|(_, info)| Array::zeros(info.dtype(), info.shape()));
        let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let read = inputs.iter().map(|array| array.as_bytes());
        self.run_on(engine, read, outputs.iter_mut().map(Array::as_mut_bytes))?;
        Ok(outputs)
    }

    /// Runs once, on the bytes of each input and output. They are aligned for their types.
    pub(crate) fn run_on<'a>(
        &'a self,
        engine: &mut Engine,
        inputs: impl Iterator<Item = &'a [u8]>,
        outputs: impl Iterator<Item = &'a mut [u8]>,
    ) -> Result<()> {
        let mut bindings = SmallVec::<[_; INLINE_PORTS]>::new();
        for ((port, dtype), bytes) in self.inputs.iter().zip(inputs) {
            bindings.push(with_element!(*dtype, T => port.bind::<T>(cast_slice(bytes)))?);
        }
        for ((port, info), bytes) in self.outputs.iter().zip(outputs) {
            bindings.push(with_element!(info.dtype(), T => port.bind::<T>(cast_slice_mut(bytes)))?);
        }
        engine.run_with(&mut bindings).map_err(|error| match error {
            tilegraph::Error::Cancelled => Error::Cancelled,
            other => other.into(),
        })
    }
}
