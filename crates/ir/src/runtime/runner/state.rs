//! Tensors that belong to one caller and outlive a run.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use formats::{Array, ArrayView};

use super::Runner;
use super::held::HeldTensor;
use super::prepared::Launch;
use super::program::Watch;
use super::source::{GraphSource, Inputs};
use crate::error::require;
use crate::onnx::{Dim, Port};
use crate::{Error, Model, NamedArrays, Result};

/// The name of each input that a state holds, with that of the output which is its next value.
pub(super) type Pairs = Arc<[(Box<str>, Box<str>)]>;

/// Inputs of a model that each run replaces by some of its outputs: a decoder's key/value cache, or
/// a recurrent layer's memory. Each caller has its own, and a clone goes on separately.
///
/// Where an output is its input with rows joined to the end, a run writes only those rows, and
/// attention reads the rest where they lie.
///
/// ```no_run
/// use ir::{Array, Model, Runner, RunnerOptions};
///
/// let model = Model::load("decoder.onnx")?;
/// let runner = Runner::new(&model, &RunnerOptions::new())?;
/// let mut cache = runner.state(&model.cache_pairs())?;
/// for ids in [&[15496i64, 11, 616][..], &[1438]] {
///     let ids = Array::from_slice(&[1, ids.len()], ids)?;
///     let outputs = runner.run_with_state(&mut cache, &[("input_ids", &ids)])?;
///     println!("{:?}", outputs["logits"]);
/// }
/// # Ok::<(), ir::Error>(())
/// ```
#[derive(Clone)]
pub struct State {
    owner: Arc<dyn Any + Send + Sync>,
    model: Option<Model>,
    pairs: Pairs,
    /// One for each pair, once it has been set or a run has succeeded.
    tensors: Vec<Option<HeldTensor>>,
}

impl State {
    /// The names of the inputs that it holds.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.pairs.iter().map(|pair| &*pair.0)
    }

    /// The shape that an input has now.
    pub fn shape(&self, input: &str) -> Result<&[usize]> {
        Ok(&self.held(input)?.shape)
    }

    /// A copy of the value that an input has now.
    pub fn get(&self, input: &str) -> Result<Array> {
        self.held(input)?.to_array()
    }

    /// Replaces the value of an input.
    pub fn set(&mut self, input: &str, array: &Array) -> Result<()> {
        let place = self.place_of(input)?;
        let array = match &self.model {
            Some(model) => model.conform(input, array.into())?.view().to_array()?,
            None => ArrayView::from(array).to_array()?,
        };
        self.tensors[place] = Some(HeldTensor::new(array));
        Ok(())
    }

    fn place_of(&self, input: &str) -> Result<usize> {
        let place = self.names().position(|name| name == input);
        place.ok_or_else(|| Error::unknown_name("input in this state", input, self.names()))
    }

    fn held(&self, input: &str) -> Result<&HeldTensor> {
        self.tensors[self.place_of(input)?].as_ref().ok_or_else(|| unset(input))
    }

    /// All of a run's inputs.
    fn views<'a>(&'a self, inputs: &'a Inputs<'_>) -> Result<Vec<(&'a str, ArrayView<'a>)>> {
        let view = |(name, given): &'a (&str, Option<crate::onnx::InputValues<'_>>)| match given {
            Some(values) => Ok((*name, values.view())),
            None => Ok((*name, self.held(name)?.view()?)),
        };
        inputs.iter().map(view).collect()
    }

    /// Gives each tensor that has no value its first.
    fn start(&mut self, inputs: &Inputs<'_>) -> Result<()> {
        for ((input, output), tensor) in
            self.pairs.iter().zip(&mut self.tensors).filter(|it| it.1.is_none())
        {
            let first =
                self.model.as_ref().and_then(|model| first_value(model, [input, output], inputs));
            *tensor = Some(HeldTensor::new(first.ok_or_else(|| unset(input))??));
        }
        Ok(())
    }

    fn advance(&mut self, runner: &Runner, inputs: &Inputs<'_>) -> Result<NamedArrays> {
        self.start(inputs)?;
        let fitting = runner.program_for(&self.views(inputs)?, &self.pairs)?;
        for (tensor, dim) in self.tensors.iter_mut().flatten().zip(&fitting.0.trace.growing) {
            tensor.put_first(dim.unwrap_or(0))?;
        }
        let launch = Launch::new(runner, &self.views(inputs)?, fitting)?;
        match self.run(runner, &launch, inputs) {
            Ok(outputs) => Ok(outputs),
            Err(error) => {
                self.tensors.iter_mut().flatten().try_for_each(|tensor| tensor.put_first(0))?;
                Err(launch.explain(runner, &self.views(inputs)?, error))
            }
        }
    }

    /// Changes no value unless it succeeds.
    fn run(
        &mut self,
        runner: &Runner,
        launch: &Launch,
        inputs: &Inputs<'_>,
    ) -> Result<NamedArrays> {
        let (trace, part) = (&launch.program.trace, &launch.program.parts[0]);
        let places = Vec::from_iter(
            inputs.iter().map(|input| input.1.is_none().then(|| self.place_of(input.0))),
        );
        let mut ports =
            part.compiled.ports.outputs[trace.model.graph.main().outputs.len()..].iter();
        let mut tensors = Vec::from_iter(self.tensors.iter_mut().map(Option::as_mut));
        let (mut read, mut written, mut lengths) = (Vec::new(), Vec::new(), vec![0; tensors.len()]);
        for (((_, given), place), (_, info)) in
            inputs.iter().zip(places).zip(trace.model.graph.inputs())
        {
            let Some(place) = place.transpose()? else {
                read.extend(given.as_ref().map(|values| values.view().as_bytes()));
                continue;
            };
            let tensor =
                tensors[place].take().expect("each tensor is one input, and has been started");
            match trace.growing[place].and_then(|_| ports.next()) {
                Some((_, port)) => {
                    let shape = info.shape_for(&launch.values);
                    let live = shape.iter().product::<usize>() * info.dtype().size();
                    written.push(tensor.room_for(part.bytes_to_lend(port, live))?);
                    lengths[place] = shape[0];
                }
                None => read.push(tensor.view()?.as_bytes()),
            }
        }
        let outputs = launch.run(runner, &read, written, Watch::default())?;
        let mut outputs = NamedArrays::new(&trace.model.names, outputs);
        let replaced =
            self.pairs.iter().zip(&self.tensors).zip(&trace.growing).filter(|it| it.1.is_none());
        for (((input, output), tensor), _) in replaced {
            let (old, new) =
                (tensor.as_ref().map(HeldTensor::view).transpose()?, outputs.get(output)?);
            require!(
                old.is_none_or(
                    |old| (old.dtype(), old.shape().len()) == (new.dtype(), new.shape().len())
                ),
                "the output `{output}` has another type or rank than the input `{input}`; check the state's pairs"
            );
        }
        for (place, tensor) in self.tensors.iter_mut().enumerate() {
            match (trace.growing[place], tensor) {
                (Some(dim), Some(tensor)) => tensor.shape[dim] = lengths[place],
                (_, tensor) => *tensor = Some(HeldTensor::new(outputs.take(&self.pairs[place].1)?)),
            }
        }
        Ok(outputs)
    }
}

fn unset(input: &str) -> Error {
    Error::invalid(format_args!(
        "the state has no value for `{input}` yet; give it one with `State::set`"
    ))
}

/// Zeros, in which the first free dimension may be the batch's, and any other is empty.
fn first_value(
    model: &Model,
    [input, output]: [&str; 2],
    inputs: &Inputs<'_>,
) -> Option<Result<Array>> {
    let port_of = |name: &str| Some(model.input(model.place_of(name).ok()?));
    let (port, next) = (
        port_of(input)?,
        model.outputs().iter().find(|it| it.name() == output).and_then(Port::dims),
    );
    let dims = port.dims()?;
    let given = inputs.iter().filter_map(|(name, values)| {
        Some((port_of(name)?.dims()?, values.as_ref()?.view().shape()))
    });
    let free = Vec::from_iter((0..dims.len()).filter(|&dim| !matches!(dims[dim], Dim::Fixed(_))));
    let batch = |dim: usize| {
        let mut sizes = given.clone().flat_map(|(dims, shape)| dims.iter().zip(shape));
        let named = sizes.find(|it| *it.0 == dims[dim] && *it.0 != Dim::Unknown).map(|it| *it.1);
        match (dim, free.len()) {
            (0, 2..) => named.or_else(|| given.clone().find_map(|it| it.1.first().copied())),
            (0 | 1, _) => {
                named.filter(|_| next.is_some_and(|next| next.get(dim) == Some(&dims[dim])))
            }
            _ => None,
        }
    };
    let size = |dim: usize| match dims[dim] {
        Dim::Fixed(size) => size,
        _ => (free[0] == dim).then(|| batch(dim)).flatten().unwrap_or(0),
    };
    Some(
        Array::zeros(port.dtype()?, &Vec::from_iter((0..dims.len()).map(size)))
            .map_err(Error::from),
    )
}

/// Runs that carry a [`State`].
impl Runner {
    /// A new state, from the name of each input that it holds and that of the output which is its
    /// next value. [`Model::cache_pairs`] finds those of an exported decoder.
    ///
    /// Unless it is [set](State::set), an ONNX model's input starts as zeros. A first dimension of
    /// free size gets that of the batch, and any other is empty.
    pub fn state(&self, pairs: &[(&str, &str)]) -> Result<State> {
        let model =
            if let GraphSource::Model(model) = &self.source { Some(model.clone()) } else { None };
        for (place, &(input, output)) in pairs.iter().enumerate() {
            let is_new = pairs[..place].iter().all(|other| other.0 != input && other.1 != output);
            require!(
                is_new,
                "the state's pair `{input}`, `{output}` repeats a name of an earlier one"
            );
            if let Some(model) = &model {
                let outputs = || model.outputs().iter().map(Port::name);
                model.place_of(input)?;
                outputs()
                    .find(|&name| name == output)
                    .ok_or_else(|| Error::unknown_name("output", output, outputs()))?;
            }
        }
        Ok(State {
            owner: self.source.identity(),
            model,
            pairs: pairs.iter().map(|&(input, output)| (input.into(), output.into())).collect(),
            tensors: vec![None; pairs.len()],
        })
    }

    /// Like [`run`](Self::run), with the rest of the inputs in `state`. That keeps the outputs which
    /// replace them, and the others are returned. A run that fails leaves the state as it was.
    pub fn run_with_state<'a>(
        &self,
        state: &mut State,
        inputs: &[(&str, impl Into<ArrayView<'a>> + Copy)],
    ) -> Result<NamedArrays> {
        require!(
            std::ptr::addr_eq(Arc::as_ptr(&state.owner), Arc::as_ptr(&self.source.identity())),
            "the state belongs to another model; make one with this runner's `state`"
        );
        let (pairs, unstarted) =
            (state.pairs.clone(), Vec::from_iter(state.tensors.iter().map(Option::is_none)));
        if let Some((name, _)) =
            inputs.iter().find(|input| state.names().any(|name| name == input.0))
        {
            return Err(Error::invalid(format_args!(
                "the input `{name}` is held in the state; leave it out, or use `State::set`"
            )));
        }
        let given = inputs.iter().map(|&(name, array)| (name, Some(array.into())));
        let all = Vec::from_iter(given.chain(pairs.iter().map(|pair| (&*pair.0, None))));
        let outputs = state.advance(self, &self.source.arrange(&all)?);
        if outputs.is_err() {
            state.tensors.iter_mut().zip(unstarted).filter(|it| it.1).for_each(|it| *it.0 = None);
        }
        outputs
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shapes = self.tensors.iter().map(|tensor| tensor.as_ref().map(|it| &it.shape));
        f.debug_map().entries(self.names().zip(shapes)).finish()
    }
}
