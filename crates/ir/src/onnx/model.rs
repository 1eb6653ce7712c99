//! A loaded ONNX file.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;

use super::file::proto::{ModelProto, TensorProto};
use super::file::{self, ExternalFiles, Source};
use super::import::{self, Given, Imported};
use super::inputs::Declared;
use super::prepare::{self, Prepared, data_of};
use super::{OnnxError, Operator, Port, Shapes, Unsupported};
use crate::error::require;
use crate::{Data, Error, Graph, Result, ValueInfo};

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
pub struct Model(Arc<Loaded>);

struct Loaded {
    proto: ModelProto,
    source: Arc<Source>,
    external: ExternalFiles,
    prepared: Prepared,
    inputs: Vec<Port>,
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
        Self::new(Source::open(path)?, ExternalFiles::beside(Some(path)), options)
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
        let source = Source::from_bytes(bytes::Bytes::from_owner(bytes));
        Self::new(source, ExternalFiles::beside(None), options)
    }

    fn new(source: Source, mut external: ExternalFiles, options: &LoadOptions) -> Result<Self> {
        let (proto, source) = (file::decode_model(&source)?, Arc::new(source));
        let prepared = prepare::prepare(&proto, &source, &mut external, &options.operators)?;
        let graph = proto.graph.as_ref().expect("a decoded model has a graph");
        let fed: HashSet<_> = prepared.main.inputs.iter().map(|&i| &*prepared.names[i]).collect();
        let inputs = graph.input.iter().filter(|input| fed.contains(&*input.name));
        let inputs = inputs.map(Port::new).collect();
        let outputs = graph.output.iter().map(Port::new).collect();
        let model = Self(Arc::new(Loaded { proto, source, external, prepared, inputs, outputs }));
        if !options.allow_unsupported {
            model.check_supported()?;
        }
        Ok(model)
    }

    /// The inputs that a run must be given. One that has an initialiser is not among them.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// The outputs. A model may list one twice, and its graphs then have it once.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// The main graph's initialisers of floats that are not scalars. These are the weights of its
    /// graphs, but for any whose values decide a shape.
    pub fn weights(&self) -> impl Iterator<Item = (&str, &Data)> {
        let Prepared { main, names, .. } = &self.0.prepared;
        let all = main.initialisers.iter();
        let all = all.filter_map(|(slot, data)| Some((&*names[*slot], data.as_ref().ok()?)));
        all.filter(|(_, data)| import::is_weight(data))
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
        let resolved = Declared(self.inputs()).resolve(shapes)?;
        let given =
            resolved.iter().map(|(info, v)| Given { info: info.clone(), values: v.as_deref() });
        let mut graph = self.import(&Vec::from_iter(given))?.graph;
        graph.census = Some(file::census(&self.0.proto).into());
        Ok(graph)
    }

    /// Checks named arrays against the [inputs](Self::inputs), and returns them in that order.
    /// Integers and floats of another width are converted.
    pub(crate) fn arrange_inputs<'a>(
        &self,
        inputs: &[(&str, &'a Array)],
    ) -> Result<Vec<Cow<'a, Array>>> {
        Declared(self.inputs()).arrange(inputs)
    }

    /// A graph for inputs that are [arranged](Self::arrange_inputs).
    pub(crate) fn import(&self, inputs: &[Given<'_>]) -> Result<Imported> {
        self.check_supported()?;
        let declared = Declared(self.inputs());
        import::import(&self.0.prepared, inputs).map_err(|error| declared.explain(error, inputs))
    }

    /// Writes the model with new values for these weights, whole or not at all. All else is kept,
    /// symbolic dimensions and metadata included. `path` may be the model's own.
    ///
    /// External data is brought into the file. If that would pass protobuf's limit of 2 GiB, the
    /// tensors go to a new `.data` file beside it.
    pub fn save(&self, path: impl AsRef<Path>, weights: &[(&str, &Array)]) -> Result<()> {
        let weights = check_weights(self.weights().collect(), weights)?;
        let mut proto = self.0.proto.clone();
        let graph = proto.graph.as_mut().expect("a decoded model has a graph");
        for tensor in &mut graph.initializer {
            if let Some(array) = weights.get(&*tensor.fields.name) {
                tensor.set_elements(array);
            }
        }
        // The new values of a sparse weight may have zeros elsewhere, or none.
        graph.sparse_initializer.retain(|sparse| {
            let new =
                weights.get(sparse.name()).map(|array| TensorProto::new(sparse.name(), array));
            new.map(|dense| graph.initializer.push(dense)).is_none()
        });
        file::read_all_tensors(&mut proto, &self.0.source, &mut self.0.external.clone())?;
        file::write_model(proto, path.as_ref())
    }
}

/// The `new` values by name, if each suits one of the weights.
pub(super) fn check_weights<'a>(
    own: IndexMap<&str, &Data>,
    new: &[(&'a str, &'a Array)],
) -> Result<IndexMap<&'a str, &'a Array>> {
    for &(name, array) in new {
        let unknown = || Error::unknown_name("weight", name, own.keys().copied());
        let wanted = own.get(name).ok_or_else(unknown)?.info();
        let given = ValueInfo::new(array.dtype(), array.shape());
        require!(given == *wanted, "the weight `{name}` is {wanted}, not {given}");
    }
    Ok(new.iter().copied().collect())
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({})", self.0.source.path().display())
    }
}
