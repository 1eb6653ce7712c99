//! A LoRA adapter in PEFT's format.

use serde_json::json;

use super::{Folder, Weights};
use crate::{Config, Error, Result};

pub(crate) const SETTINGS: &str = "adapter_config.json";
pub(crate) const TENSORS: &str = "adapter_model.safetensors";
/// The tuned model's `config.json`, if the adapter brings a head. PEFT has no place for its labels.
pub(crate) const MODEL_SETTINGS: &str = "tuned_config.json";
/// What each tensor's name starts with in the file.
pub(crate) const PREFIX: &str = "base_model.model.";

/// The settings that would change the result, each with the value that does not.
#[rustfmt::skip]
const UNIMPLEMENTED: [(&str, &str); 12] = [
    ("peft_type", r#""LORA""#), ("bias", r#""none""#), ("use_dora", "false"), ("lora_bias", "false"),
    ("use_qalora", "false"), ("rank_pattern", "{}"), ("alpha_pattern", "{}"), ("layer_replication", "null"),
    ("trainable_token_indices", "null"), ("target_parameters", "null"), ("alora_invocation_tokens", "null"),
    ("arrow_config", "null"),
];

#[derive(Debug)]
pub(crate) struct Adapter {
    pub(crate) folder: Folder,
    pub(crate) settings: Config,
    /// The matrices `lora_A` and `lora_B` of some layers, and any tensors that replace the model's.
    pub(crate) weights: Weights,
    pub(crate) rank: usize,
    /// The factor on the product of the two.
    pub(crate) scale: f64,
}

impl Adapter {
    pub(crate) fn read(folder: Folder) -> Result<Self> {
        let settings =
            Config::read(&folder.required(SETTINGS, "give the folder that PEFT saved")?)?;
        UNIMPLEMENTED.iter().try_for_each(|(key, harmless)| settings.only(key, harmless))?;
        // The others change the model's own weights first.
        if settings.values()["init_lora_weights"]
            .as_str()
            .is_some_and(|it| !["gaussian", "eva", "orthogonal"].contains(&it))
        {
            return Err(
                settings.unimplemented("init_lora_weights", "true, gaussian, eva and orthogonal")
            );
        }
        let rank = settings.size_or("r", 8)?;
        let divisor =
            if settings.flag_or("use_rslora", false)? { (rank as f64).sqrt() } else { rank as f64 };
        let scale = settings.number_or("lora_alpha", 8.0)? / divisor;
        let file = folder
            .required(TENSORS, "PyTorch's own format cannot be read, so save it again with PEFT")?;
        let weights = Weights::of_files(&folder, &[file], |name| {
            name.strip_prefix(PREFIX).unwrap_or(name).into()
        })?;
        Ok(Self { folder, settings, weights, rank, scale })
    }

    /// The name of the model that it was made for.
    pub(crate) fn base(&self) -> Result<&str> {
        const KEY: &str = "base_model_name_or_path";
        let name = self.settings.text(KEY)?.filter(|it| !it.is_empty());
        name.ok_or_else(|| {
            self.settings.refuse(KEY, "so name the model, and give this folder as its adapter")
        })
    }

    /// The model's settings, with any head that the adapter brings.
    pub(crate) fn adapt(&self, base: Config) -> Result<Config> {
        let (tuned, mut values) = (self.folder.config(MODEL_SETTINGS)?, base.values().clone());
        if tuned.has("architectures") {
            for key in ["architectures", "id2label", "problem_type"] {
                values[key] = tuned.values()[key].clone();
            }
        } else if self.settings.text("task_type")? == Some("SEQ_CLS") {
            let heads = self.weights.tensors().filter(|it| !it.name().contains(".lora_"));
            let classes = heads.filter_map(|it| it.shape().first().copied()).min();
            let classes = classes.ok_or_else(|| {
                Error::bad_file(self.folder.name(), "it classifies, but has no head")
            })?;
            values["architectures"] = json!(["ForSequenceClassification"]);
            if values["id2label"].as_object().is_none_or(|it| it.len() != classes) {
                (values["id2label"], values["num_labels"]) = (json!(null), classes.into());
            }
        }
        Ok(Config::new(base.path(), values))
    }
}
