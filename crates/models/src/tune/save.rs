//! Writing a tuned model as transformers would, or its adapter as PEFT would.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use formats::{Encoding, StoredTensor};
use ir::{Array, DType};
use serde_json::{Value, json};

use super::{FineTuner, Task, destination};
use crate::encode::Modules;
use crate::error::require;
use crate::network::Tensor;
use crate::source::adapter;
use crate::{Error, Model, Result};

const TOKENIZER_SETTINGS: &str = "tokenizer_config.json";

/// Options for [`FineTuner::save`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct SaveOptions {
    is_adapter: bool,
    replaces: bool,
    replaces_own: bool,
}

impl SaveOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to write only LoRA's matrices and any head, for PEFT. By default they are merged into a whole model,
    /// unless that came from a GGUF file.
    pub fn adapter(self, is_adapter: bool) -> Self {
        Self { is_adapter, ..self }
    }

    /// Whether any model in the folder may be replaced. By default none may.
    pub fn replace(self, replaces: bool) -> Self {
        Self { replaces, ..self }
    }

    /// Whether one may that was tuned from the same model on the same rows, as when a run is resumed.
    #[doc(hidden)] // For the command line.
    pub fn replace_own(self, replaces_own: bool) -> Self {
        Self { replaces_own, ..self }
    }
}

/// Where a saved tensor's values come from.
enum Source<'a> {
    /// A weight of the graph, by its name there.
    Graph(&'a str, &'a Tensor),
    /// A tensor that the task does not use, or that is outside the network.
    File(&'a str, &'a StoredTensor),
}

/// The small files of a model that go with it once it is tuned to `task`.
pub(super) fn companions(model: &Model, task: Task) -> Result<BTreeMap<String, Vec<u8>>> {
    let is_wanted = |name: &str| match name {
        "config.json" => false,
        "generation_config.json" => task == Task::Generate,
        _ if name.contains(".safetensors") || name.ends_with(".gguf") => false,
        _ => {
            task == Task::Embed
                || !(name.contains('/') || name.contains("sentence") || name == "modules.json")
        }
    };
    let files = model.folder().used().into_iter().filter(|it| is_wanted(&it.0));
    files
        .map(|(name, path)| Ok((name, fs::read(&path).map_err(|it| Error::bad_file(path, it))?)))
        .collect()
}

impl FineTuner {
    /// Whether these options have it write an adapter.
    #[doc(hidden)] // For the command line.
    pub fn saves_adapter(&self, options: &SaveOptions) -> bool {
        options.is_adapter || self.objective.model.is_gguf()
    }

    /// An error unless [`save`](Self::save) could write there now. Ask before a long run.
    pub fn check_destination(&self, folder: impl AsRef<Path>, options: &SaveOptions) -> Result<()> {
        let (folder, is_adapter) = (folder.as_ref(), self.saves_adapter(options));
        let bytes = self
            .contents(is_adapter)?
            .values()
            .map(|it| 4 * it.shape().iter().product::<usize>() as u64)
            .sum();
        let is_own = || {
            fs::read(folder.join(destination::NOTE))
                .is_ok_and(|it| it == pretty(&self.note(is_adapter)))
        };
        destination::check(folder, bytes, || options.replaces || options.replaces_own && is_own())
    }

    /// Writes a Hugging Face folder, whole or not at all: the weights in `f32` under their own names, the settings
    /// with any labels, and the tokenizer.
    pub fn save(&self, folder: impl AsRef<Path>, options: &SaveOptions) -> Result<()> {
        self.check_destination(&folder, options)?;
        let (is_adapter, model) = (self.saves_adapter(options), &self.objective.model);
        let mut files =
            BTreeMap::from([(destination::NOTE.to_owned(), pretty(&self.note(is_adapter)))]);
        let mut weights = vec![(
            if is_adapter { adapter::TENSORS } else { "model.safetensors" }.to_owned(),
            self.contents(is_adapter)?,
        )];
        files.extend(self.files.clone());
        files.extend(self.padding_tokenizer()?.map(|it| (TOKENIZER_SETTINGS.into(), pretty(&it))));
        if is_adapter {
            files.insert(adapter::SETTINGS.into(), pretty(&self.adapter_settings()));
            files.extend(
                self.has_classes()
                    .then(|| self.settings())
                    .transpose()?
                    .map(|it| (adapter::MODEL_SETTINGS.into(), pretty(&it))),
            );
        } else {
            files.insert("config.json".into(), pretty(&self.settings()?));
        }
        if self.examples.task == Task::Embed {
            for (path, layer) in model.modules()?.dense_layers() {
                let tensors = layer
                    .named()
                    .map(|(name, tensor)| (tensor.name().to_owned(), Source::File(name, tensor)));
                weights.push((format!("{path}/model.safetensors"), tensors.collect()));
            }
            if !model.modules()?.is_stated() {
                files.extend(self.pooling_files()?.map(|(name, it)| (name.into(), pretty(&it))));
            }
        }
        destination::write(folder.as_ref(), |new| {
            for (name, bytes) in &files {
                let path = new.join(name);
                fs::create_dir_all(path.parent().unwrap_or(new))
                    .map_err(|it| Error::bad_file(&path, it))?;
                formats::write_atomically(path, |it| it.write_all(bytes))?;
            }
            weights.iter().try_for_each(|(name, tensors)| {
                let (shapes, sources): (Vec<_>, Vec<_>) =
                    tensors.iter().map(|(name, it)| ((&**name, it.shape()), it)).unzip();
                formats::safetensors::write(new.join(name), &shapes, |number| {
                    self.values(sources[number], !is_adapter)
                })
            })
        })
    }

    fn has_classes(&self) -> bool {
        matches!(self.examples.task, Task::Classify | Task::Regress)
    }

    /// The tensors of the main file, by their names there.
    fn contents(&self, is_adapter: bool) -> Result<BTreeMap<String, Source<'_>>> {
        let (model, task) = (&self.objective.model, self.examples.task);
        let ((architecture, weights), mut all) = (model.defined()?, BTreeMap::new());
        let prefix = architecture.outline().prefix;
        let in_body = |path: &str| format!("{prefix}.{path}");
        let is_stored = |name: &str| weights.named().any(|it| it.0 == name);
        let trained = BTreeSet::from_iter(self.trainer.trained_names());
        require!(
            !is_adapter || self.objective.has_adapter(),
            "there is no adapter to save; train with LoRA"
        );
        for (name, tensor) in &self.tensors {
            let (path, is_lora) = (&tensor.path, tensor.path.contains(".lora_"));
            // transformers counts a pooler as part of the body.
            let is_outside =
                tensor.is_in_head && !path.starts_with("pooler.") || path.starts_with("lm_head.");
            let whole = if is_outside { path.clone() } else { in_body(path) };
            let saved = match is_adapter {
                true if is_lora || tensor.is_in_head => format!(
                    "{}{}",
                    adapter::PREFIX,
                    if task == Task::Embed { path } else { &whole }
                ),
                true => {
                    require!(
                        !trained.contains(&**name),
                        "`{name}` is trained, but an adapter cannot hold it; save a whole model"
                    );
                    continue;
                }
                false if is_lora => continue,
                false if self.has_classes() || is_stored(&whole) => whole,
                false => path.clone(),
            };
            all.insert(saved, Source::Graph(name, tensor));
        }
        if !is_adapter && task == Task::Embed {
            // A loader expects the body's other tensors, such as a pooler's.
            let has_head = weights.named().any(|it| it.0.starts_with(&in_body("")));
            let others = weights.named().filter(|it| !has_head || it.0.starts_with(&in_body("")));
            for (name, tensor) in others
                .filter(|it| matches!(it.1.encoding(), Encoding::Plain(dtype) if dtype.is_float()))
            {
                all.entry(name.into()).or_insert(Source::File(name, tensor));
            }
        }
        Ok(all)
    }

    /// A tensor as it now is, with its adapter's term if it `is_merged`.
    fn values(&self, source: &Source<'_>, is_merged: bool) -> Result<Vec<f32>> {
        let (name, first) = match source {
            Source::Graph(name, tensor) => (
                *name,
                Box::new(|| Ok(tensor.data.load()?.into_owned())) as Box<dyn Fn() -> Result<Array>>,
            ),
            Source::File(name, tensor) => (*name, Box::new(|| Ok(tensor.read()?)) as _),
        };
        let is_trained = self.trainer.trained_names().any(|it| it == name);
        let array = if is_trained { self.trainer.read_weight(name)? } else { first()? };
        let mut values = array.convert(DType::F32)?.as_slice::<f32>()?.to_vec();
        if let (Source::Graph(_, tensor), true) = (source, is_merged) {
            self.merge(tensor, &mut values)?;
        }
        require!(
            !is_trained || values.iter().all(|it| it.is_finite()),
            "training left `{name}` with values that are not finite, so nothing was saved; lower the learning rate"
        );
        Ok(values)
    }

    fn merge(&self, tensor: &Tensor, values: &mut [f32]) -> Result<()> {
        let layer = tensor.path.strip_suffix("weight").unwrap_or(&tensor.path);
        let find = |side: &str| {
            self.tensors.iter().find(|it| it.1.path == format!("{layer}lora_{side}.weight"))
        };
        let (Some(down), Some(up)) = (find("A"), find("B")) else { return Ok(()) };
        let ([rank, inputs], is_plain) =
            ([0, 1].map(|dim| down.1.data.info().shape()[dim]), down.1.is_of_plain_layer);
        let [down, up] =
            [down, up].map(|(name, tensor)| self.values(&Source::Graph(name, tensor), false));
        let (down, up, outputs, scale) =
            (down?, up?, values.len() / inputs, self.rank_and_scale().1 as f32);
        let mut row = vec![0f32; inputs];
        for (output, factors) in up.chunks(rank).enumerate() {
            row.fill(0.0);
            for (factor, down) in factors.iter().zip(down.chunks(inputs)) {
                row.iter_mut().zip(down).for_each(|(sum, it)| *sum += factor * it);
            }
            let (first, step) = if is_plain { (output, outputs) } else { (output * inputs, 1) };
            values[first..]
                .iter_mut()
                .step_by(step)
                .zip(&row)
                .for_each(|(value, term)| *value += scale * term);
        }
        Ok(())
    }

    fn rank_and_scale(&self) -> (usize, f64) {
        let stored = self.objective.model.adapter().map(|it| (it.rank, it.scale));
        stored.or(self.lora.as_ref().map(|it| (it.rank, it.scale()))).unwrap_or_default()
    }

    /// The tuned model's `config.json`.
    fn settings(&self) -> Result<Value> {
        let (model, classes) = (&self.objective.model, &self.examples.classes);
        let (config, mut all) = (model.config(), model.config().values().clone());
        let old = config
            .texts("architectures")?
            .first()
            .copied()
            .or(config.text("model_type")?)
            .unwrap_or_default();
        let family = ["For", "LMHead", "Model"]
            .iter()
            .fold(old, |name, it| name.split(it).next().unwrap_or(name));
        for key in ["dtype", "torch_dtype"].into_iter().filter(|it| config.has(it)) {
            all[key] = "float32".into();
        }
        if self.examples.task == Task::Embed {
            all["architectures"] = json!([format!("{family}Model")]);
        } else if self.has_classes() {
            let names =
                if classes.names.is_empty() { &["score".to_owned()][..] } else { &classes.names };
            all["architectures"] = json!([format!("{family}ForSequenceClassification")]);
            all["id2label"] = Value::from_iter(
                names.iter().enumerate().map(|(class, name)| (class.to_string(), &**name)),
            );
            all["label2id"] = Value::from_iter(names.iter().cloned().zip(0..));
            all["problem_type"] = match self.examples.task {
                Task::Regress => "regression",
                _ if classes.are_several => "multi_label_classification",
                _ => "single_label_classification",
            }
            .into();
            all.as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, _| !key.ends_with("num_labels")));
            if !config.has("pad_token_id") {
                // transformers classifies no batch without one.
                all["pad_token_id"] = model
                    .tokenizer()?
                    .special("pad_token")
                    .or(model.tokenizer()?.special("eos_token"))
                    .into();
            }
        } else if model.head()?.is_none() {
            let kind = if family == "GPT2" { "LMHeadModel" } else { "ForCausalLM" };
            all["architectures"] = json!([format!("{family}{kind}")]);
        }
        Ok(all)
    }

    /// The tokenizer's settings with a token to pad with, if a classifier would lack one.
    fn padding_tokenizer(&self) -> Result<Option<Value>> {
        let model = &self.objective.model;
        let (tokenizer, is_wanted) = (model.tokenizer()?, self.has_classes() && !model.is_gguf());
        let (None, Some(end), true) =
            (tokenizer.special("pad_token"), tokenizer.spelling("eos_token"), is_wanted)
        else {
            return Ok(None);
        };
        let stored =
            self.files.get(TOKENIZER_SETTINGS).and_then(|it| serde_json::from_slice(it).ok());
        let mut all: serde_json::Map<_, _> = stored.unwrap_or_default();
        all.insert("pad_token".into(), end.into());
        Ok(Some(all.into()))
    }

    fn adapter_settings(&self) -> Value {
        let (rank, scale) = self.rank_and_scale();
        let adapted = self.tensors.values().filter(|it| it.path.ends_with(".lora_A.weight"));
        let heads = BTreeSet::from_iter(
            self.tensors
                .values()
                .filter(|it| it.is_in_head)
                .filter_map(|it| it.path.split('.').next()),
        );
        json!({
            "peft_type": "LORA",
            "task_type": match self.examples.task {
                Task::Classify | Task::Regress => "SEQ_CLS",
                Task::Embed => "FEATURE_EXTRACTION",
                Task::Generate => "CAUSAL_LM",
            },
            "base_model_name_or_path": self.objective.model.origin().to_string_lossy(),
            "r": rank,
            "lora_alpha": scale * rank as f64,
            "lora_dropout": 0.0,
            "bias": "none",
            "fan_in_fan_out": adapted.clone().any(|it| it.is_of_plain_layer),
            "target_modules": Vec::from_iter(adapted.map(|it| it.path.trim_end_matches(".lora_A.weight"))),
            "modules_to_save": (!heads.is_empty()).then_some(heads),
        })
    }

    /// What tells sentence-transformers to pool as training did.
    fn pooling_files(&self) -> Result<[(&'static str, Value); 2]> {
        let module = |number: usize, path: &str, kind: &str| json!({"idx": number, "name": number.to_string(), "path": path, "type": format!("sentence_transformers.models.{kind}")});
        let is_last = Modules::takes_last(&self.objective.model)?;
        let pooling = json!({"word_embedding_dimension": self.width()?, "pooling_mode_mean_tokens": !is_last, "pooling_mode_lasttoken": is_last});
        Ok([
            (
                "modules.json",
                json!([module(0, "", "Transformer"), module(1, "1_Pooling", "Pooling")]),
            ),
            ("1_Pooling/config.json", pooling),
        ])
    }

    fn note(&self, is_adapter: bool) -> Value {
        json!({
            "version": 1,
            "task": format!("{:?}", self.examples.task).to_lowercase(),
            "settings_checksum": crc32fast::hash(self.objective.model.config().values().to_string().as_bytes()),
            "rows": self.examples.rows(),
            "rows_checksum": self.examples.checksum,
            "is_adapter": is_adapter,
            "lora_rank": self.rank_and_scale().0,
        })
    }
}

impl Source<'_> {
    fn shape(&self) -> &[usize] {
        match self {
            Self::Graph(_, tensor) => tensor.data.info().shape(),
            Self::File(_, tensor) => tensor.shape(),
        }
    }
}

fn pretty(value: &Value) -> Vec<u8> {
    format!("{value:#}\n").into_bytes()
}
