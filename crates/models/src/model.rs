//! A model that has been found, and whose settings have been checked.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use formats::gguf::Gguf;
use formats::{Encoding, StoredTensor};

use crate::architectures::{self, Constructor};
use crate::encode::Modules;
use crate::source::{Adapter, Folder, Source, Weights, adapter, gguf};
use crate::{Architecture, Config, Error, Head, Outline, Result, Sampling, Tokenizer};

/// The small files that may decide a result. All are fetched before the weights, so that no cache which
/// has those lacks one.
const SMALL_FILES: [&str; 5] = [
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "adapter_config.json",
];

pub(crate) type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

/// Options for [`Model::load_with`].
#[derive(Clone, Default)]
#[must_use]
pub struct LoadOptions {
    pub(crate) offline: bool,
    pub(crate) cache: Option<PathBuf>,
    pub(crate) endpoint: Option<String>,
    pub(crate) progress: Option<Progress>,
    without_weights: bool,
    adapter: Option<PathBuf>,
    architectures: Vec<(String, Arc<Constructor>)>,
}

impl LoadOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a name on the hub is looked for in the cache alone, as it is if `HF_HUB_OFFLINE` is 1. By
    /// default what the cache lacks is downloaded.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// The hub's cache, in place of `HF_HUB_CACHE`, `HF_HOME/hub` or `~/.cache/huggingface/hub`.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// The hub's address, in place of `HF_ENDPOINT` or Hugging Face's own. No token is sent to it.
    pub fn endpoint(self, url: &str) -> Self {
        Self { endpoint: Some(url.into()), ..self }
    }

    /// Has a download report its file's name, the bytes so far, and those in all.
    pub fn progress(self, report: impl Fn(&str, u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    /// Whether to need only the `config.json` of a folder or a name. The model can then be profiled, but
    /// not run. By default it needs its weights.
    pub fn without_weights(self, without_weights: bool) -> Self {
        Self { without_weights, ..self }
    }

    /// Applies a LoRA adapter in PEFT's format, from a folder or a name on the hub. Its matrices stay apart, so the
    /// model may be quantised.
    pub fn adapter(self, name: impl Into<PathBuf>) -> Self {
        Self { adapter: Some(name.into()), ..self }
    }

    /// Adds an architecture, or replaces a built-in one, for the models whose `model_type` is this.
    pub fn architecture<A: Architecture>(
        mut self,
        model_type: &str,
        new: impl Fn(&Config) -> Result<A> + Send + Sync + 'static,
    ) -> Self {
        self.architectures
            .push((model_type.into(), Arc::new(move |config| Ok(Box::new(new(config)?)))));
        self
    }
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadOptions")
            .field("offline", &self.offline)
            .field("cache", &self.cache)
            .finish_non_exhaustive()
    }
}

/// A model's settings, tokenizer and files. It is cheap to clone. Its weights are read by what runs it.
#[derive(Clone)]
pub struct Model(Arc<Parts>);

struct Parts {
    folder: Folder,
    config: Config,
    body: Body,
    modules: Result<Modules, Arc<Error>>,
    adapter: Option<Adapter>,
    /// What it can be loaded by again, without the adapter.
    origin: PathBuf,
    is_gguf: bool,
    /// A GGUF file's header, until the tokenizer has been made of it.
    header: Mutex<Option<Gguf>>,
    tokenizer: OnceLock<Tokenizer>,
}

pub(crate) enum Body {
    Defined(Box<dyn Architecture>, Arc<Weights>),
    Onnx(ir::Model),
}

impl Model {
    /// Finds a Hugging Face folder, a GGUF file, or an ONNX file with a tokenizer beside it or in the folder
    /// above. If there is none, `name` may be `OWNER/NAME` on the hub, then perhaps `/FILE.gguf` or
    /// `/FILE.onnx`, and then perhaps `@REVISION`. An [adapter](LoadOptions::adapter) alone brings the model that it
    /// names.
    pub fn load(name: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(name, &LoadOptions::new())
    }

    /// Like [`load`](Self::load), with options.
    pub fn load_with(name: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let define = |config: &Config| architectures::find(config, &options.architectures);
        let (folder, mut config, header, body, modules);
        let adapter = options.adapter.as_ref().map(|name| match Source::find(name, options)? {
            Source::Folder(own) => Adapter::read(own),
            _ => Err(Error::bad_file(name, "an adapter is a folder")),
        });
        let (mut adapter, mut name) = (adapter.transpose()?, name.as_ref().to_owned());
        let source = match Source::find(&name, options)? {
            Source::Folder(own)
                if adapter.is_none()
                    && own.file("config.json")?.is_none()
                    && own.file(adapter::SETTINGS)?.is_some() =>
            {
                name = adapter.insert(Adapter::read(own)?).base()?.into();
                Source::find(&name, options)?
            }
            source => source,
        };
        match source {
            Source::Gguf(own, file) => {
                let (file, settings, weights) = gguf::open(&own, &file)?;
                (body, modules) = (
                    Body::Defined(define(&settings)?, Arc::new(weights)),
                    Modules::of_gguf(&settings),
                );
                (folder, config, header) = (own, settings, Some(file));
            }
            Source::Onnx(own, file) => {
                (config, modules) = (own.config("config.json")?, fetch_small_files(&own)?);
                (folder, header, body) = (own, None, Body::Onnx(ir::Model::load(file)?));
            }
            Source::Folder(own) => {
                let remedy = "give a model's own folder, or add the name of a GGUF or ONNX file in it, as in NAME/FILE.gguf";
                config = Config::read(&own.required("config.json", remedy)?)?;
                let architecture = define(&config)?;
                let weights;
                (modules, weights) = match options.without_weights {
                    true => (Modules::read(&own), Weights::absent(&config)?),
                    false => (fetch_small_files(&own)?, Weights::in_folder(&own, "")?),
                };
                (folder, header, body) =
                    (own, None, Body::Defined(architecture, Arc::new(weights)));
            }
        }
        if let Some(adapter) = &adapter {
            config = adapter.adapt(config)?;
        }
        let origin = if name.exists() { std::path::absolute(&name).unwrap_or(name) } else { name };
        let (is_gguf, header, modules) =
            (header.is_some(), Mutex::new(header), modules.map_err(Arc::new));
        let model = Self(Arc::new(Parts {
            adapter,
            origin,
            folder,
            config,
            body,
            modules,
            is_gguf,
            header,
            tokenizer: OnceLock::new(),
        }));
        model.check_adapter()?;
        Ok(model)
    }

    /// Whether `name` is a folder, a GGUF file or a name on the hub. Anything else can only be an ONNX file.
    #[doc(hidden)] // For the command line and the Python package.
    pub fn is_published_form(name: impl AsRef<Path>) -> bool {
        Source::is_published_form(name.as_ref())
    }

    /// Its `config.json`, or what a GGUF file says in those terms.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Its main sizes, unless it is an ONNX file.
    pub fn outline(&self) -> Option<Outline> {
        self.defined().ok().map(|it| it.0.outline())
    }

    /// Its graph, if it is an ONNX file.
    pub fn onnx(&self) -> Option<&ir::Model> {
        if let Body::Onnx(model) = &self.0.body { Some(model) } else { None }
    }

    /// Its tensors, in no order. An ONNX file lists [its own](Self::onnx).
    pub fn tensors(&self) -> impl Iterator<Item = &StoredTensor> {
        self.defined().into_iter().flat_map(|it| it.1.tensors())
    }

    /// The files that it reads.
    pub fn files(&self) -> Vec<PathBuf> {
        let own = self.onnx().into_iter().flat_map(|it| it.files().map(PathBuf::from));
        let folders = self.adapter().map(|it| &it.folder).into_iter().chain([self.folder()]);
        folders.flat_map(|it| it.used().into_values()).chain(own).collect()
    }

    /// Its tokenizer, which is made when it is first asked for.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        let Parts { folder, config, header, tokenizer, .. } = &*self.0;
        let mut header = header.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(made) = tokenizer.get() {
            return Ok(made);
        }
        let made = match &*header {
            Some(file) => Tokenizer::of_gguf(config.path(), file)?,
            None => Tokenizer::of_folder(folder, config)?,
        };
        *header = None;
        Ok(tokenizer.get_or_init(|| made))
    }

    /// How its `generation_config.json` says that it should generate. Without one, that is greedily.
    pub fn sampling(&self) -> Result<Sampling> {
        Sampling::read(&self.generation_config()?)
    }

    /// The names of its classes, in the order of its logits.
    pub fn labels(&self) -> Result<Vec<String>> {
        let (config, names) = (self.config(), self.config().section("id2label"));
        let Some(count) = names.values().as_object().map(|it| it.len()) else {
            return Ok((0..config.size_or("num_labels", 2)?)
                .map(|it| format!("LABEL_{it}"))
                .collect());
        };
        let name = |class: usize| match &names.values()[class.to_string()] {
            serde_json::Value::Null => {
                Err(config.refuse("id2label", format_args!("but must name the class {class}")))
            }
            name => Ok(name.as_str().map_or_else(|| name.to_string(), String::from)),
        };
        (0..count.max(1)).map(name).collect()
    }

    /// What it was saved with on top of its layers. A sentence-transformers model has nothing there.
    pub fn head(&self) -> Result<Option<Head>> {
        let class = self.config().texts("architectures")?.first().copied();
        let pools = self.0.modules.as_ref().is_ok_and(Modules::is_stated);
        Ok(match class {
            Some(it) if it.ends_with("ForSequenceClassification") => {
                Some(Head::Sequence(self.labels()?.len()))
            }
            Some(it) if it.ends_with("ForTokenClassification") => {
                Some(Head::Token(self.labels()?.len()))
            }
            _ if pools => None,
            Some(it) if it.ends_with("LM") || it.ends_with("LMHeadModel") => Some(Head::Language),
            None if self.outline().is_some_and(|it| it.is_decoder) => Some(Head::Language),
            _ => None,
        })
    }

    pub(crate) fn name(&self) -> String {
        if self.0.is_gguf {
            self.config().path().display().to_string()
        } else {
            self.0.folder.name().into()
        }
    }

    pub(crate) fn defined(&self) -> Result<(&dyn Architecture, &Arc<Weights>)> {
        match &self.0.body {
            Body::Defined(architecture, weights) => Ok((&**architecture, weights)),
            Body::Onnx(_) => {
                Err(Error::invalid("an ONNX file has its own graph; use `Model::onnx`"))
            }
        }
    }

    /// Only embedding needs them, so only that minds if they cannot be used.
    pub(crate) fn modules(&self) -> Result<&Modules> {
        self.0.modules.as_ref().map_err(Error::invalid)
    }

    pub(crate) fn generation_config(&self) -> Result<Config> {
        if self.0.is_gguf {
            Ok(Config::default())
        } else {
            self.0.folder.config("generation_config.json")
        }
    }

    pub(crate) fn adapter(&self) -> Option<&Adapter> {
        self.0.adapter.as_ref()
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.0.folder
    }

    pub(crate) fn origin(&self) -> &Path {
        &self.0.origin
    }

    pub(crate) fn is_gguf(&self) -> bool {
        self.0.is_gguf
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let words = self.outline().map_or(usize::MAX, |it| it.vocabulary);
        tokens.iter().find(|&&it| it as usize >= words).map_or(Ok(()), |token| {
            Err(Error::invalid(format_args!(
                "the token {token} is outside the model's vocabulary of {words}; check that the tokenizer is its own"
            )))
        })
    }

    pub(crate) fn is_quantised(&self) -> bool {
        self.tensors().any(|it| matches!(it.encoding(), Encoding::Blocks(_)))
    }
}

/// The outer error is that of a download.
fn fetch_small_files(folder: &Folder) -> Result<Result<Modules>> {
    SMALL_FILES.iter().try_for_each(|name| folder.file(name).map(drop))?;
    if let Some(path) = folder.file("adapter_config.json")? {
        return Err(Error::bad_file(
            path,
            "an adapter beside a model would change its results; move it to a folder of its own, and give that",
        ));
    }
    Tokenizer::files(folder)?;
    match Modules::read(folder) {
        Err(error @ Error::Download { .. }) => Err(error),
        modules => Ok(modules),
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({})", self.name())
    }
}
