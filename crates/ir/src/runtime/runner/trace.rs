//! A model as a graph whose sizes vary, with the conditions under which that graph is right.

use std::sync::Arc;

use super::Runner;
use super::source::Views;
use super::state::Pairs;
use crate::compile::lower::WeightStore;
use crate::compile::passes::capacity::Demands;
use crate::compile::passes::{self, append, confine, pack, precompute};
use crate::graph::BodyId;
use crate::graph::size::{Assumptions, Symbols};
use crate::onnx::Imported;
use crate::runtime::session::Lookups;
use crate::{Error, Graph, Result, Size, ValueInfo};

/// A graph that has been imported, simplified and recognised, and lacks only capacities.
pub(super) struct Trace {
    inputs: Vec<(Box<str>, ValueInfo)>,
    /// The inputs whose values are built in, by number.
    values: Vec<(usize, Box<[u8]>)>,
    pairs: Pairs,
    /// For each pair that is appended to in place, the dimension that grows.
    pub(super) growing: Vec<Option<usize>>,
    pub(super) assumptions: Assumptions,
    pub(super) model: Varying,
    pub(super) packing: Packing,
    pub(super) lookups: Lookups,
    /// Whether any size varies, so that a trace with fixed sizes would be another.
    pub(super) varies: bool,
}

pub(super) enum Packing {
    Off,
    Impossible(String),
    On(Box<Packed>),
}

/// See [`pack::Padding`].
pub(super) struct Packed {
    pub(super) probe: Varying,
    pub(super) marks: pack::Marks,
}

/// A confined graph. After its own outputs it gives the shape of each that has a count.
pub(super) struct Varying {
    pub(super) graph: Graph,
    pub(super) names: Vec<Arc<str>>,
    /// Each of its own outputs, and whether that has a count.
    pub(super) outputs: Vec<(ValueInfo, bool)>,
    pub(super) demands: Demands,
}

/// One try at a trace.
struct Attempt<'a> {
    runner: &'a Runner,
    inputs: &'a Views<'a>,
    pairs: &'a Pairs,
    symbols: Symbols,
    infos: Vec<ValueInfo>,
    may_count: bool,
}

impl Trace {
    /// A trace that suits `inputs`, and if sizes `may_vary`, as many others as it can.
    pub(super) fn new(
        runner: &Runner,
        inputs: &Views<'_>,
        pairs: &Pairs,
        may_vary: bool,
        weights: &mut WeightStore,
    ) -> Result<Self> {
        let symbols = Symbols::default();
        let infos = match may_vary {
            true => runner.source.symbolic(inputs, &symbols)?,
            false => inputs
                .iter()
                .map(|(_, array)| ValueInfo::new(array.dtype(), array.shape()))
                .collect(),
        };
        let mut attempt = Attempt { runner, inputs, pairs, symbols, infos, may_count: may_vary };
        loop {
            // Each further try has fewer symbols, or no counts.
            match attempt.run(weights) {
                Ok(Some(trace)) => return Ok(trace),
                Err(error) if !attempt.can_improve() => return Err(error),
                _ => attempt.improve(),
            }
        }
    }

    /// The value of each symbol, if the graph is right for these inputs.
    pub(super) fn bind(&self, inputs: &Views<'_>, pairs: &Pairs) -> Option<Vec<i64>> {
        let is_alike = |((name, info), (given, array)): (
            &(Box<str>, ValueInfo),
            &(&str, formats::ArrayView<'_>),
        )| {
            (info.rank(), info.dtype(), &**name) == (array.shape().len(), array.dtype(), *given)
        };
        if self.inputs.len() != inputs.len()
            || self.pairs != *pairs
            || !self.inputs.iter().zip(inputs).all(is_alike)
        {
            return None;
        }
        let values = self.assumptions.bind(|[input, dim]| inputs[input].1.shape()[dim])?;
        let has_shapes = self
            .inputs
            .iter()
            .zip(inputs)
            .all(|(own, given)| *own.1.shape_for(&values) == *given.1.shape());
        let has_values =
            || self.values.iter().all(|(input, bytes)| **bytes == *inputs[*input].1.as_bytes());
        (has_shapes && has_values()).then_some(values)
    }

    /// The capacities that a program needs for these values of the symbols.
    pub(super) fn capacities(&self, values: &[i64]) -> impl Iterator<Item = usize> {
        self.graphs().flat_map(move |graph| graph.demands.capacities(values))
    }

    /// The model, and then any probe for its padding.
    pub(super) fn graphs(&self) -> impl Iterator<Item = &Varying> {
        let probe =
            if let Packing::On(packed) = &self.packing { Some(&packed.probe) } else { None };
        [&self.model].into_iter().chain(probe)
    }
}

impl Attempt<'_> {
    /// Gives nothing if it has learnt something that makes another try better.
    fn run(&self, weights: &mut WeightStore) -> Result<Option<Trace>> {
        let Self { runner, inputs, pairs, symbols, infos, may_count } = self;
        let Imported { mut graph, specialised } = tracing::debug_span!("import")
            .in_scope(|| runner.source.import(inputs, infos, symbols, *may_count))?;
        let varies = graph.varies();
        let must_retry = || symbols.has_guessed() && *may_count || varies && symbols.can_simplify();
        if must_retry() {
            return Ok(None);
        }
        weights.check_suits(&graph)?;
        let lookups = Lookups::of(&graph);
        passes::fetch::add_outputs(&mut graph, &runner.options.session)?;
        passes::simplify(&mut graph, &runner.after_simplifying)?;
        precompute::run(&mut graph, &runner.after_simplifying, &mut weights.precomputed)?;
        weights.share_constants(&mut graph);
        let growing = match pairs.is_empty() {
            true => Vec::new(),
            false => self.append_in_place(&mut graph)?,
        };
        let packing = match runner
            .options
            .pack_sequences
            .then(|| pack::run(&mut graph, pack::Room::Counted(symbols)))
            .transpose()?
        {
            None => Packing::Off,
            Some(Err(why)) => Packing::Impossible(why),
            Some(Ok(pack::Padding { probe, marks })) => {
                Packing::On(Box::new(Packed { probe: Varying::new(probe, symbols)?, marks }))
            }
        };
        let model = Varying::new(graph, symbols)?;
        if must_retry() {
            return Ok(None);
        }
        if symbols.has_guessed() {
            return Err(Error::invalid("the model cannot be packed; turn packing off"));
        }
        let assumptions = symbols.assumptions();
        tracing::debug!(inputs = ?infos, guards = %assumptions, "traced");
        Ok(Some(Trace {
            inputs: inputs.iter().map(|input| input.0.into()).zip(infos.iter().cloned()).collect(),
            values: specialised.into_iter().map(|i| (i, inputs[i].1.as_bytes().into())).collect(),
            pairs: (*pairs).clone(),
            growing,
            assumptions,
            model,
            packing,
            lookups,
            varies,
        }))
    }

    fn append_in_place(&self, graph: &mut Graph) -> Result<Vec<Option<usize>>> {
        let number = |(input, output): &(Box<str>, Box<str>)| {
            let outputs = || graph.outputs().map(|it| it.0);
            let unknown = || Error::unknown_name("output", output, outputs());
            let input = self
                .inputs
                .iter()
                .position(|it| it.0 == &**input)
                .expect("a state's tensors are inputs");
            Ok([input, outputs().position(|name| name == &**output).ok_or_else(unknown)?])
        };
        let numbers = self.pairs.iter().map(number).collect::<Result<Vec<_>>>()?;
        // A tile machine's profile should be that of the model as it is.
        match self.runner.after_simplifying.target.is_host() {
            true => append::run(graph, &numbers),
            false => Ok(vec![None; numbers.len()]),
        }
    }

    fn can_improve(&self) -> bool {
        self.symbols.can_simplify() || self.symbols.has_guessed() && self.may_count
    }

    fn improve(&mut self) {
        self.may_count &= self.symbols.can_simplify();
        let (symbols, restate) = self.symbols.restart();
        for info in &mut self.infos {
            *info = info.with_sizes(Vec::from_iter(info.sizes().iter().map(&restate)));
        }
        self.symbols = symbols;
    }
}

impl Varying {
    fn new(mut graph: Graph, symbols: &Symbols) -> Result<Self> {
        let has_count = |info: &ValueInfo| info.sizes().iter().any(Size::has_count);
        let outputs =
            Vec::from_iter(graph.outputs().map(|(_, info)| (info.clone(), has_count(info))));
        let names = graph.output_names.clone();
        for (info, _) in outputs.iter().filter(|output| output.1) {
            let shape = graph.edit(BodyId::MAIN, |b| b.size_vector(info.sizes()))?;
            graph[BodyId::MAIN].outputs.push(shape);
            graph.output_names.push("shape".into());
        }
        if graph.varies() {
            tracing::debug_span!("confine").in_scope(|| confine::run(&mut graph))?;
        }
        let demands = Demands::of(&graph, &symbols.assumptions());
        Ok(Self { graph, names, outputs, demands })
    }
}
