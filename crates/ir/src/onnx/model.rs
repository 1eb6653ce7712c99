//! A loaded ONNX file.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use formats::ArrayView;

use super::file::proto::{ModelProto, TensorProto};
use super::file::{self, ExternalFiles, FileReader, StoredTensor};
use super::import::{self, Given, Imported, Scalars};
use super::inputs::{Declared, InputValues};
use super::prepare::{self, Prepared, Slot, data_of};
use super::{Dim, OnnxError, Operator, Port, Shapes, Unsupported, pytorch, too_long};
use crate::graph::provenance::{Provenance, Rebatch};
use crate::graph::size::Symbols;
use crate::{Data, Error, Graph, Result};

/// A larger model is not imported again and again to explain why an import failed.
const MAX_RETRIED_NODES: usize = 50_000;

/// Choices about how a [`Model`] is loaded.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    operators: Vec<Operator>,
    allow_unsupported: bool,
}

impl LoadOptions {
    /// The defaults: only the built-in operators, and a model that needs others is refused.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an operator. It takes the place of any built-in one or local function of its name.
    pub fn operator(mut self, operator: Operator) -> Self {
        self.operators.push(operator);
        self
    }

    /// Whether a model with unsupported operators or types loads, so that it can be described. It
    /// is then refused when a graph is made of it.
    pub fn allow_unsupported(self, allow_unsupported: bool) -> Self {
        Self { allow_unsupported, ..self }
    }
}

/// An ONNX model, whose shapes may be symbolic. It is cheap to clone, and threads can share it.
///
/// Loading reads and checks the graph. Large tensors stay in the file, which is kept open, until
/// they are needed. So the file may be replaced or deleted, but not overwritten in place.
///
/// ```no_run
/// use ir::Model;
/// use ir::onnx::Shapes;
///
/// let model = Model::load("model.onnx")?;
/// for input in model.inputs() {
///     println!("{input}");
/// }
/// let graph = model.graph(&Shapes::new().dim("batch", 1).dim("sequence", 128))?;
/// # Ok::<(), ir::Error>(())
/// ```
#[derive(Clone)]
pub struct Model(pub(super) Arc<Loaded>);

pub(super) struct Loaded {
    pub(super) proto: ModelProto,
    pub(super) source: Arc<FileReader>,
    pub(super) external: ExternalFiles,
    pub(super) prepared: Prepared,
    pub(super) provenance: Arc<Provenance>,
    /// Those that a run must be given, and then those that have a default.
    inputs: Vec<Port>,
    /// The slot of each of those.
    pub(super) input_slots: Vec<Slot>,
    outputs: Vec<Port>,
}

impl Model {
    /// Loads a file, and finds any external data beside it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::new())
    }

    /// Like [`load`](Self::load), with options.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        Self::new(FileReader::open(path)?, ExternalFiles::beside(Some(path)), options)
    }

    /// Loads the bytes of a file that has no external data.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Self::from_bytes_with(bytes, &LoadOptions::new())
    }

    /// Like [`from_bytes`](Self::from_bytes), with options.
    pub fn from_bytes_with(
        bytes: impl AsRef<[u8]> + Send + 'static,
        options: &LoadOptions,
    ) -> Result<Self> {
        let source = FileReader::from_bytes(bytes::Bytes::from_owner(bytes));
        Self::new(source, ExternalFiles::beside(None), options)
    }

    fn new(source: FileReader, mut external: ExternalFiles, options: &LoadOptions) -> Result<Self> {
        let (mut proto, source) = (file::decode_model(&source)?, Arc::new(source));
        let mut provenance = Provenance { census: file::census(&proto), ..Provenance::default() };
        let mut read =
            |it: &TensorProto| StoredTensor::new(it, &source, &mut external).ok()?.into_data().ok();
        pytorch::restore(&mut proto, &mut provenance, &mut read);
        let prepared = prepare::prepare(&proto, &source, &mut external, &options.operators)?;
        let graph = proto.graph.as_ref().expect("a decoded model has a graph");
        let declared: HashMap<_, _> = graph.input.iter().map(|it| (&*it.name, it)).collect();
        let slots =
            prepared.main.inputs.iter().chain(prepared.main.initialisers.iter().map(|it| &it.0));
        let input = |&slot: &Slot| Some((Port::new(declared.get(&*prepared.names[slot])?), slot));
        let (inputs, input_slots) = slots.filter_map(input).unzip();
        let (outputs, provenance) =
            (graph.output.iter().map(Port::new).collect(), provenance.into());
        let loaded =
            Loaded { proto, source, external, prepared, provenance, inputs, input_slots, outputs };
        let model = Self(Arc::new(loaded));
        if !options.allow_unsupported {
            model.check_supported()?;
        }
        Ok(model)
    }

    /// The inputs that a run must be given.
    pub fn inputs(&self) -> &[Port] {
        self.declared().required()
    }

    /// The inputs that have an initialiser. A run that is not given one takes that as its default.
    pub fn optional_inputs(&self) -> &[Port] {
        &self.0.inputs[self.inputs().len()..]
    }

    /// The file that it was loaded from, if any, and then those of its external data.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.external.model().into_iter().chain(self.0.external.paths())
    }

    /// The outputs. A model may list one twice, and its graphs then have it once.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// Each input of a decoder's cache, with the output that is its next value, for
    /// [`Runner::state`](crate::Runner::state). They are found by the names that exporters give them:
    /// the output has `present` where the input has `past` or `past_key_values`.
    pub fn cache_pairs(&self) -> Vec<(&str, &str)> {
        let spellings = [("past_key_values", "present"), ("past", "present")];
        let pair = |input: &'_ Port| {
            let candidates =
                spellings.map(|(past, present)| input.name().replacen(past, present, 1));
            let is_next = |output: &&Port| {
                output.name() != input.name() && candidates.iter().any(|it| it == output.name())
            };
            self.outputs().iter().find(is_next).map(Port::name)
        };
        self.0.inputs.iter().filter_map(|input| Some((input.name(), pair(input)?))).collect()
    }

    /// The main graph's initialisers of floats, but for scalars that are no parameters of a PyTorch
    /// module. These are the weights of its graphs, but for any whose values decide a shape.
    pub fn weights(&self) -> impl Iterator<Item = (&str, &Data)> {
        let Prepared { main, names, .. } = &self.0.prepared;
        let all = main.initialisers.iter();
        let all = all.filter_map(|(slot, data)| Some((&*names[*slot], data.as_ref().ok()?)));
        all.filter(|(name, data)| self.0.is_weight(name, data, Scalars::MayBeWeights))
    }

    /// Each operator and its number of nodes, in order of name, with functions inlined.
    pub fn operators(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.prepared.operators.iter().map(|(name, &count)| (&**name, count))
    }

    /// Each operator set that the model imports, and its version. ONNX's own is `ai.onnx`.
    pub fn opsets(&self) -> impl Iterator<Item = (&str, i64)> {
        let imports = self.0.proto.opset_import.iter();
        imports
            .map(|set| (if set.domain.is_empty() { "ai.onnx" } else { &set.domain }, set.version))
    }

    /// The operators that nothing declares. See [`LoadOptions::allow_unsupported`].
    pub fn unsupported(&self) -> &[Unsupported] {
        &self.0.prepared.unsupported
    }

    /// Every reason why no graph can be made of it: one error for all its unsupported operators,
    /// and one for each input, output and initialiser whose type is not supported.
    pub fn refusals(&self) -> impl Iterator<Item = Error> {
        let Prepared { main, names, unsupported, .. } = &self.0.prepared;
        let operators = (!unsupported.is_empty())
            .then(|| OnnxError::UnsupportedOperators { operators: unsupported.clone() });
        let inputs = self.inputs().iter().filter_map(|port| port.check_type("input").err());
        let outputs = self.outputs().iter().filter_map(|port| port.check_type("output").err());
        let stored =
            main.initialisers.iter().filter_map(|(i, data)| data_of(&names[*i], data).err());
        operators.into_iter().chain(inputs).chain(outputs).map(Error::from).chain(stored)
    }

    pub(crate) fn check_supported(&self) -> Result<()> {
        self.refusals().next().map_or(Ok(()), Err)
    }

    /// The model as a graph for these shapes. All its graphs share the same weights' [`Data`].
    ///
    /// If a shape depends on an input's values, they are built into the graph, which then ignores
    /// that input.
    pub fn graph(&self, shapes: &Shapes<'_>) -> Result<Graph> {
        let mut resolved = self.declared().resolve(shapes)?;
        let given = Vec::from_iter(resolved.iter().map(|it| it.given()));
        let Imported { mut graph, specialised } =
            self.import(&given, Scalars::MayBeWeights, None)?;
        graph.provenance = Some(self.0.provenance.clone());

        for (place, input) in resolved.iter_mut().enumerate() {
            input.values.take_if(|_| !input.is_constant && !specialised.contains(&place));
        }
        let kept =
            resolved.into_iter().map(|input| input.into_owned()).collect::<Result<Vec<_>>>()?;
        let is_free = |port: &Port| !matches!(port.dims(), Some([Dim::Fixed(_), ..]));
        let (model, is_declared) = (self.clone(), self.inputs().iter().all(is_free));
        let make = Arc::new(move |samples: usize| {
            let mut given = Vec::from_iter(kept.iter().map(|it| it.given()));
            for input in given.iter_mut().filter(|it| !it.is_constant && it.info.rank() > 0) {
                input.info = input.info.with_shape([&[samples], &input.info.shape()[1..]].concat());
                input.values = None;
            }
            let mut graph = import::import(&model.0, &given, Scalars::MayBeWeights, None)?.graph;
            graph.provenance = Some(model.0.provenance.clone());
            Ok(graph)
        });
        graph.rebatch = Some(Rebatch { make, is_declared });
        Ok(graph)
    }

    fn declared(&self) -> Declared<'_> {
        Declared { ports: &self.0.inputs, required: self.0.prepared.main.inputs.len() }
    }

    /// Checks named arrays against the model's inputs, and returns them in the model's order, each
    /// with its place among them. Integers and floats of another width are converted.
    pub(crate) fn arrange_inputs<'a>(
        &self,
        inputs: &[(&str, Option<ArrayView<'a>>)],
    ) -> Result<Vec<(usize, Option<InputValues<'a>>)>> {
        self.declared().arrange(inputs)
    }

    /// Checks one array against the input of this name, and converts it in the same way.
    pub(crate) fn conform<'a>(&self, name: &str, array: ArrayView<'a>) -> Result<InputValues<'a>> {
        Ok(self.declared().conform(self.input(self.place_of(name)?), array)?)
    }

    pub(crate) fn place_of(&self, input: &str) -> Result<usize> {
        Ok(self.declared().position(input)?)
    }

    /// An identity that only clones of this model share.
    pub(crate) fn identity(&self) -> Arc<dyn Any + Send + Sync> {
        self.0.clone()
    }

    /// The input at a place that [`arrange_inputs`](Self::arrange_inputs) gives.
    pub(crate) fn input(&self, place: usize) -> &Port {
        &self.0.inputs[place]
    }

    /// A graph for inputs that are [arranged](Self::arrange_inputs).
    pub(crate) fn import(
        &self,
        inputs: &[Given<'_>],
        scalars: Scalars,
        counts: Option<&Symbols>,
    ) -> Result<Imported> {
        self.check_supported()?;
        import::import(&self.0, inputs, scalars, counts).map_err(|error| {
            // The runner tries again with fixed sizes, and reports that.
            if counts.is_some() || inputs.iter().any(|given| given.info.varies()) {
                return error;
            }
            let error = self.declared().explain(error, inputs);
            let is_worth_trying = matches!(error, Error::ForInputs { .. })
                && self.0.prepared.operators.values().sum::<usize>() <= MAX_RETRIED_NODES;
            let ports = Vec::from_iter(inputs.iter().map(|given| self.input(given.port)));
            let imports =
                |inputs: &[Given<'_>]| import::import(&self.0, inputs, scalars, None).is_ok();
            let too_long = is_worth_trying.then(|| too_long::find(&ports, inputs, imports));
            too_long.flatten().map_or(error, Error::from)
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({})", self.0.source.path().display())
    }
}
