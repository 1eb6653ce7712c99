//! What makes a runner's graphs.

use std::any::Any;
use std::sync::Arc;

use formats::ArrayView;

use crate::error::require;
use crate::graph::BodyId;
use crate::graph::size::{LEAST_SYMBOL, Symbols};
use crate::onnx::{Dim, Given, Imported, InputValues, Scalars};
use crate::{Error, Graph, Model, Result, Size, Value, ValueInfo};

type Build = dyn Fn(&[(&str, ValueInfo)]) -> Result<Graph> + Send + Sync;

pub(super) enum GraphSource {
    Model(Model),
    Builder(Arc<Box<Build>>),
}

/// One run's inputs, in an order that does not depend on the caller's. Those without values are
/// held in a state.
pub(super) type Inputs<'a> = Vec<(&'a str, Option<InputValues<'a>>)>;

/// The same, with all their values.
pub(super) type Views<'a> = [(&'a str, ArrayView<'a>)];

impl GraphSource {
    pub(super) fn arrange<'a>(
        &'a self,
        given: &[(&'a str, Option<ArrayView<'a>>)],
    ) -> Result<Inputs<'a>> {
        if let Self::Model(model) = self {
            let arranged = model.arrange_inputs(given)?.into_iter();
            return Ok(arranged.map(|(place, array)| (model.input(place).name(), array)).collect());
        }
        let mut inputs =
            Vec::from_iter(given.iter().map(|it| (it.0, it.1.map(InputValues::Borrowed))));
        inputs.sort_by_key(|input| input.0);
        for pair in inputs.windows(2) {
            require!(pair[0].0 != pair[1].0, "the input `{}` is given twice", pair[0].0);
        }
        Ok(inputs)
    }

    /// The inputs' types and shapes, with a symbol for each dimension that may vary. Dimensions that
    /// have one name and one size start with one symbol.
    pub(super) fn symbolic(&self, inputs: &Views<'_>, symbols: &Symbols) -> Result<Vec<ValueInfo>> {
        let (mut named, mut infos) = (foldhash::HashMap::<_, Size>::default(), Vec::new());
        for (input, &(name, array)) in inputs.iter().enumerate() {
            let declared = match self {
                Self::Model(model) => model.input(model.place_of(name)?).dims(),
                Self::Builder(_) => None,
            };
            let size = |(dim, &size): (usize, &usize)| match declared.map(|dims| dims.get(dim)) {
                _ if size < LEAST_SYMBOL => size.into(),
                Some(Some(Dim::Fixed(_))) => size.into(),
                Some(Some(Dim::Named(own))) => named
                    .entry((own, size))
                    .or_insert_with(|| symbols.dimension(own, [input, dim], size))
                    .clone(),
                _ => symbols.dimension(&format!("{name}.{dim}"), [input, dim], size),
            };
            infos.push(ValueInfo::sized(
                array.dtype(),
                Vec::from_iter(array.shape().iter().enumerate().map(size)),
            ));
        }
        Ok(infos)
    }

    /// The graph has exactly these inputs, in this order. A size that the data decide becomes one of
    /// the `symbols` if it `may_count`.
    pub(super) fn import(
        &self,
        inputs: &Views<'_>,
        infos: &[ValueInfo],
        symbols: &Symbols,
        may_count: bool,
    ) -> Result<Imported> {
        let build = match self {
            Self::Builder(build) => build,
            Self::Model(model) => {
                let given = inputs.iter().zip(infos).map(|(&(name, array), info)| {
                    Ok(Given {
                        port: model.place_of(name)?,
                        is_constant: false,
                        info: info.clone(),
                        values: Some(array),
                    })
                });
                let given = given.collect::<Result<Vec<_>>>()?;
                return model.import(&given, Scalars::AreConstants, may_count.then_some(symbols));
            }
        };
        let given = Vec::from_iter(inputs.iter().map(|input| input.0).zip(infos.iter().cloned()));
        let mut graph = build(&given)?;
        let sizes_of = |value: Value| {
            [
                &graph[value].info.sizes()[..],
                graph.producer(value).map_or(&[][..], |it| it.op.sizes()),
            ]
            .concat()
        };
        require!(
            graph.values().flat_map(sizes_of).all(|size| symbols.owns(&size)),
            "the graph has a size that was kept from another; take each from this call's inputs"
        );
        require!(
            graph.states().next().is_none(),
            "a graph with `Builder::state` needs a `Session`; a runner keeps pairs of inputs and outputs in a `State`"
        );
        for (name, wanted) in graph.inputs() {
            let missing = || Error::invalid(format_args!("the input `{name}` {wanted} is missing"));
            let given = &given.iter().find(|input| input.0 == name).ok_or_else(missing)?.1;
            require!(given == wanted, "the input `{name}` must be {wanted}, not {given}");
        }
        let find = |name: &str| match graph.inputs().position(|input| input.0 == name) {
            Some(index) => Ok(graph.main().inputs[index]),
            None => Err(Error::unknown_name("input", name, graph.inputs().map(|input| input.0))),
        };
        let ordered = given.iter().map(|input| find(input.0)).collect::<Result<_>>()?;
        graph[BodyId::MAIN].inputs = ordered;
        Ok(Imported { graph, specialised: Vec::new() })
    }

    /// What only runners of the same model share.
    pub(super) fn identity(&self) -> Arc<dyn Any + Send + Sync> {
        match self {
            Self::Model(model) => model.identity(),
            Self::Builder(build) => build.clone(),
        }
    }
}
