//! What makes a graph for each shape.

use formats::ArrayView;

use crate::error::require;
use crate::onnx::{Given, Imported, InputValues, Port, Scalars};
use crate::{Error, Graph, Model, Result, ValueInfo};

type Build = dyn Fn(&[(&str, ValueInfo)]) -> Result<Graph> + Send + Sync;

pub(super) enum GraphSource {
    Model(Model),
    Builder(Box<Build>),
}

/// One run's inputs, in an order that does not depend on the caller's.
pub(super) type Inputs<'a> = Vec<(&'a str, InputValues<'a>)>;

impl GraphSource {
    pub(super) fn arrange<'a>(&'a self, given: &[(&'a str, ArrayView<'a>)]) -> Result<Inputs<'a>> {
        if let Self::Model(model) = self {
            let arranged = model.arrange_inputs(given)?.into_iter();
            return Ok(arranged.map(|(place, array)| (model.input(place).name(), array)).collect());
        }
        let mut inputs = Vec::from_iter(given.iter().map(|it| (it.0, InputValues::Borrowed(it.1))));
        inputs.sort_by_key(|input| input.0);
        for pair in inputs.windows(2) {
            require!(pair[0].0 != pair[1].0, "the input `{}` is given twice", pair[0].0);
        }
        Ok(inputs)
    }

    /// The graph has exactly these inputs, in this order.
    pub(super) fn import(&self, inputs: &Inputs<'_>) -> Result<Imported> {
        let build = match self {
            Self::Builder(build) => build,
            Self::Model(model) => {
                let arranged =
                    Vec::from_iter(inputs.iter().map(|(name, array)| (*name, array.view())));
                let arranged = model.arrange_inputs(&arranged)?;
                let given = arranged.iter().map(|(port, array)| Given {
                    port: *port,
                    is_constant: false,
                    info: array.info(),
                    values: Some(array.view()),
                });
                return model.import(&Vec::from_iter(given), Scalars::AreConstants);
            }
        };
        let given = Vec::from_iter(inputs.iter().map(|(name, array)| (*name, array.info())));
        let mut graph = build(&given)?;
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
        graph[crate::graph::BodyId::MAIN].inputs = ordered;
        Ok(Imported { graph, specialised: Vec::new() })
    }

    /// Whether there can only ever be one shape.
    pub(super) fn is_fixed(&self) -> bool {
        matches!(self, Self::Model(model) if model.inputs().iter().all(Port::is_fixed))
    }
}
