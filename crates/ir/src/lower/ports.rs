//! Where the caller's data enters and leaves a lowered graph.

use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;
use tilegraph::{Engine, Graph, HostWrite, Input, Output, Program, Sequence, with_element};

use super::Lowerer;
use crate::graph::BodyId;
use crate::{Result, ValueInfo};

pub(crate) struct Ports {
    /// One for each input of the main body.
    pub(crate) inputs: Vec<Input>,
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
            ports.inputs.push(graph.bind_input(&tensor)?);
        }
        let mut homes = Vec::new();
        for &output in &ir.main().outputs {
            let (info, name) = (&ir[output].info, lowerer.tensors.name(output));
            let home = graph.add_mapped_variable(info.dtype(), info.shape(), name)?;
            ports.outputs.push((graph.bind_output(&home)?, info.clone()));
            // On a tile machine a result is best made on the tiles that its operator chooses.
            if graph.target().is_host() && ir.producer(output).is_some() {
                lowerer.tensors.wishes[output.index()].get_or_insert_with(|| home.clone());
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
    pub(crate) fn run(&self, engine: &mut Engine, inputs: &[&Array]) -> Result<Vec<Array>> {
        let outputs = self.outputs.iter().map(|(_, info)| Array::zeros(info.dtype(), info.shape()));
        let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let mut bindings = Vec::new();
        for (port, array) in self.inputs.iter().zip(inputs) {
            bindings.push(with_element!(array.dtype(), T => port.bind(array.as_slice::<T>()?))?);
        }
        for ((port, _), array) in self.outputs.iter().zip(&mut outputs) {
            bindings
                .push(with_element!(array.dtype(), T => port.bind(array.as_mut_slice::<T>()?))?);
        }
        engine.run_with(&mut bindings)?;
        drop(bindings);
        Ok(outputs)
    }
}
