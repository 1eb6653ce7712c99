//! A trace that is compiled for some capacities, and that several threads run at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use formats::Array;
use tilegraph::{Engine, Profile, Tensor};

use super::Runner;
use super::trace::{Trace, Varying};
use crate::compile::lower::WeightStore;
use crate::compile::passes::{self, capacity};
use crate::graph::size::Polynomial;
use crate::runtime::session::{Compiled, lock};
use crate::{Result, SessionOptions};

pub(super) struct Program {
    pub(super) trace: Arc<Trace>,
    pub(super) capacities: Vec<usize>,
    /// One for each of the trace's graphs.
    pub(super) parts: Vec<CompiledGraph>,
}

pub(super) struct CompiledGraph {
    pub(super) compiled: Compiled,
    /// The entries of its last input, if it has any.
    numbers: Vec<Polynomial>,
    /// There are as many engines as runs have ever overlapped.
    idle: Mutex<Vec<Engine>>,
    /// Once it has, its runs no longer wait for the weight store, which compiling holds.
    has_weights: AtomicBool,
    draws_numbers: bool,
}

/// What a caller asks of one run.
#[derive(Default)]
pub(super) struct Watch<'a> {
    /// With a place for a profile, the steps are timed.
    pub(super) profile: Option<&'a mut Option<Profile>>,
    pub(super) is_cancelled: Option<Box<dyn FnMut() -> bool + Send>>,
}

impl Program {
    /// Compiles with room for these `values` of the symbols.
    pub(super) fn new(
        trace: Arc<Trace>,
        values: &[i64],
        options: &SessionOptions,
        weights: &mut WeightStore,
    ) -> Result<Self> {
        let mut parts = Vec::new();
        for Varying { graph, demands, .. } in trace.graphs() {
            let (mut graph, mut numbers) = (graph.clone(), Vec::new());
            if graph.varies() {
                let capacities = Vec::from_iter(demands.capacities(values));
                numbers = tracing::debug_span!("capacities").in_scope(|| {
                    capacity::run(&mut graph, &trace.assumptions, demands, &capacities)
                })?;
            }
            let draws_numbers = graph.draws_numbers();
            passes::finish(&mut graph, options)?;
            let compiled = Compiled::new(graph, options, weights)?;
            parts.push(CompiledGraph {
                compiled,
                numbers,
                idle: Mutex::default(),
                has_weights: false.into(),
                draws_numbers,
            });
        }
        Ok(Self { capacities: trace.capacities(values).collect(), trace, parts })
    }
}

impl CompiledGraph {
    /// How many bytes a run must lend of the tensor of a port, if `live` of them are in use.
    pub(super) fn bytes_to_lend(&self, tensor: &Tensor, live: usize) -> usize {
        let whole = tensor.len() * tensor.dtype().size();
        if live < whole && self.compiled.executable.takes_prefix_of(tensor) { live } else { whole }
    }

    /// Runs `graph`, which this was compiled from, on the live bytes of each input that is no state.
    pub(super) fn run(
        &self,
        runner: &Runner,
        graph: &Varying,
        values: &[i64],
        inputs: &[&[u8]],
        states: Vec<&mut [u8]>,
        watch: Watch<'_>,
    ) -> Result<Vec<Array>> {
        let ports = &self.compiled.ports;
        let numbers =
            Vec::from_iter(self.numbers.iter().map(|it| it.evaluate(|atom| values[atom])));
        let inputs =
            inputs.iter().copied().chain([bytemuck::cast_slice(&numbers)]).zip(&ports.inputs);
        let widened = inputs.clone().map(|(live, (_, tensor))| {
            (self.bytes_to_lend(tensor, live.len()) > live.len())
                .then(|| with_prefix(tensor, tensor.shape(), live))
                .transpose()
        });
        let widened = widened.collect::<Result<Vec<_>>>()?;
        let read = inputs
            .zip(&widened)
            .map(|((live, _), wide)| wide.as_ref().map_or(live, Array::as_bytes));

        let ports_out = &ports.outputs[..graph.graph.main().outputs.len()];
        let room = |(number, (_, tensor)): (usize, &(_, Tensor))| {
            let known = graph
                .outputs
                .get(number)
                .filter(|output| !output.1)
                .map(|it| it.0.shape_for(values));
            let bytes = |shape: &[usize]| shape.iter().product::<usize>() * tensor.dtype().size();
            let exact =
                known.filter(|shape| self.bytes_to_lend(tensor, bytes(shape)) == bytes(shape));
            Array::zeros(tensor.dtype(), exact.as_deref().unwrap_or(tensor.shape()))
        };
        let mut outputs = ports_out.iter().enumerate().map(room).collect::<Result<Vec<_>, _>>()?;
        let written = outputs
            .iter_mut()
            .map(Array::as_mut_bytes)
            .chain(states.into_iter().map(|it| &mut *it));
        self.with_engine(runner, watch, |engine| ports.run_on(engine, read, written))?;

        let mut counted = outputs.split_off(graph.outputs.len()).into_iter();
        for ((array, (info, has_count)), (_, tensor)) in
            outputs.iter_mut().zip(&graph.outputs).zip(ports_out)
        {
            let shape = match has_count.then(|| counted.next()).flatten() {
                Some(shape) => shape.as_slice::<i64>()?.iter().map(|&size| size as usize).collect(),
                None => info.shape_for(values),
            };
            if *shape != *array.shape() {
                *array = with_prefix(tensor, &shape, array.as_bytes())?;
            }
        }
        Ok(outputs)
    }

    fn with_engine(
        &self,
        runner: &Runner,
        watch: Watch<'_>,
        run: impl FnOnce(&mut Engine) -> Result<()>,
    ) -> Result<()> {
        let idle = lock(&self.idle).pop();
        let mut engine = idle.map_or_else(|| self.compiled.engine(&runner.options.session), Ok)?;
        if !self.has_weights.load(Ordering::Acquire) {
            lock(&runner.weights).load(engine.threads())?;
            self.has_weights.store(true, Ordering::Release);
        }
        if self.draws_numbers {
            self.compiled.ports.seed(&mut engine, runner.seed.fetch_add(1, Ordering::Relaxed))?;
        }
        engine.set_timing(watch.profile.is_some());
        watch.is_cancelled.into_iter().for_each(|is_cancelled| engine.cancel_when(is_cancelled));
        let result = run(&mut engine);
        engine.cancel_when(|| false);
        if let Some(profile) = watch.profile {
            *profile = Some(engine.profile());
        }
        lock(&self.idle).push(engine);
        result
    }
}

/// An array with the type of `like`, which starts with as much of `bytes` as fits.
fn with_prefix(like: &Tensor, shape: &[usize], bytes: &[u8]) -> Result<Array> {
    let mut array = Array::zeros(like.dtype(), shape)?;
    let len = bytes.len().min(array.as_bytes().len());
    array.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    Ok(array)
}
