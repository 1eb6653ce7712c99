//! A GGUF file in transformers' terms: the same settings, and the same names for its tensors.

use std::collections::HashMap;
use std::path::Path;

use formats::StoredTensor;
use formats::gguf::{Gguf, Value};
use serde_json::json;

use super::{Folder, Weight, Weights};
use crate::{Config, Error, Result};

/// The name in the file, and that in transformers. `#` is a layer's number.
type Names = &'static [(&'static str, &'static str)];

const LLAMA: Names = &[
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
    ("blk.#.attn_norm", "layers.#.input_layernorm"),
    ("blk.#.attn_q", "layers.#.self_attn.q_proj"),
    ("blk.#.attn_k", "layers.#.self_attn.k_proj"),
    ("blk.#.attn_v", "layers.#.self_attn.v_proj"),
    ("blk.#.attn_q_norm", "layers.#.self_attn.q_norm"),
    ("blk.#.attn_k_norm", "layers.#.self_attn.k_norm"),
    ("blk.#.attn_output", "layers.#.self_attn.o_proj"),
    ("blk.#.ffn_norm", "layers.#.post_attention_layernorm"),
    ("blk.#.ffn_gate", "layers.#.mlp.gate_proj"),
    ("blk.#.ffn_up", "layers.#.mlp.up_proj"),
    ("blk.#.ffn_down", "layers.#.mlp.down_proj"),
];
const GPT2: Names = &[
    ("token_embd", "wte"),
    ("position_embd", "wpe"),
    ("output_norm", "ln_f"),
    ("output", "lm_head"),
    ("blk.#.attn_norm", "h.#.ln_1"),
    ("blk.#.attn_qkv", "h.#.attn.c_attn"),
    ("blk.#.attn_output", "h.#.attn.c_proj"),
    ("blk.#.ffn_norm", "h.#.ln_2"),
    ("blk.#.ffn_up", "h.#.mlp.c_fc"),
    ("blk.#.ffn_down", "h.#.mlp.c_proj"),
];
const BERT: Names = &[
    ("token_embd", "embeddings.word_embeddings"),
    ("position_embd", "embeddings.position_embeddings"),
    ("token_types", "embeddings.token_type_embeddings"),
    ("token_embd_norm", "embeddings.LayerNorm"),
    ("blk.#.attn_q", "encoder.layer.#.attention.self.query"),
    ("blk.#.attn_k", "encoder.layer.#.attention.self.key"),
    ("blk.#.attn_v", "encoder.layer.#.attention.self.value"),
    ("blk.#.attn_output", "encoder.layer.#.attention.output.dense"),
    ("blk.#.attn_output_norm", "encoder.layer.#.attention.output.LayerNorm"),
    ("blk.#.ffn_up", "encoder.layer.#.intermediate.dense"),
    ("blk.#.ffn_down", "encoder.layer.#.output.dense"),
    ("blk.#.layer_output_norm", "encoder.layer.#.output.LayerNorm"),
];

/// The keys under an architecture's name that are implemented, or that change no result.
#[rustfmt::skip]
const KNOWN_KEYS: [&str; 20] = [
    "block_count", "context_length", "embedding_length", "feed_forward_length", "vocab_size", "pooling_type",
    "attention.head_count", "attention.head_count_kv", "attention.key_length", "attention.value_length",
    "attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon", "attention.sliding_window",
    "attention.causal", "rope.freq_base", "rope.dimension_count", "rope.scaling.type", "rope.scaling.factor",
    "rope.scaling.original_context_length", "rope.scaling.finetuned",
];
/// Llama 3's scaling of frequencies.
const DIVISORS: &str = "rope_freqs.weight";

/// The file's header, its settings and its weights. It may be the first of several parts.
pub(crate) fn open(folder: &Folder, name: &str) -> Result<(Gguf, Config, Weights)> {
    let path = folder.required(name, "check the name")?;
    let file = Gguf::open(&path)?;
    let mut tensors = file.tensors().to_vec();
    let parts = file.get("split.count").and_then(Value::as_count).unwrap_or(1);
    for part in 2..=parts {
        let stem = name.strip_suffix(&format!("-00001-of-{parts:05}.gguf"));
        let stem = stem.ok_or_else(|| {
            Error::bad_file(&path, "it is one of several parts; give the first, under its own name")
        })?;
        let next = folder
            .required(&format!("{stem}-{part:05}-of-{parts:05}.gguf"), "copy that part too")?;
        tensors.extend_from_slice(Gguf::open(next)?.tensors());
    }
    let architecture = file.get("general.architecture").and_then(Value::as_str).unwrap_or_default();
    let names = match architecture {
        "llama" | "qwen2" | "qwen3" => LLAMA,
        "gpt2" => GPT2,
        "bert" => BERT,
        _ => {
            let known = "in a GGUF file, bert, gpt2, llama, qwen2 and qwen3".into();
            return Err(Error::UnknownArchitecture {
                name: architecture.escape_debug().to_string(),
                known,
            });
        }
    };
    let config = translate(&path, &file, architecture, &tensors)?;
    let mut renamed = HashMap::new();
    for mut tensor in tensors.into_iter().filter(|it| it.name() != DIVISORS) {
        let Some(name) = rename(tensor.name(), names) else {
            let problem = format!(
                "of `{}` has no place in the architecture `{architecture}` as it is implemented; use the model's safetensors",
                path.display()
            );
            return Err(Error::Tensor { name: tensor.name().escape_debug().to_string(), problem });
        };
        if architecture == "llama" && (name.contains("q_proj") || name.contains("k_proj")) {
            tensor = tensor.deinterleaved(config.size("head_dim")?)?;
        }
        let is_transposed = name.contains(".c_") && tensor.shape().len() == 2;
        renamed.insert(name, Weight { tensor, is_transposed });
    }
    Ok((file, config, Weights::Stored { model: path.display().to_string(), tensors: renamed }))
}

fn rename(name: &str, names: Names) -> Option<String> {
    let (stem, kind) = name.rsplit_once('.').filter(|it| ["weight", "bias"].contains(&it.1))?;
    let number = stem.strip_prefix("blk.").and_then(|it| it.split('.').next()).unwrap_or_default();
    let known = names.iter().find(|it| it.0.replace('#', number) == stem)?;
    Some(format!("{}.{kind}", known.1.replace('#', number)))
}

/// The numbers, flags and strings whose keys start with `prefix`, without that.
pub(crate) fn section(path: &Path, file: &Gguf, prefix: &str) -> Config {
    let own = file.metadata().filter_map(|(key, value)| {
        let value = match value {
            Value::Bool(it) => json!(it),
            Value::Number(it) => json!(it),
            Value::String(it) => json!(it),
            _ => json!("a list"),
        };
        Some((key.strip_prefix(prefix)?.to_owned(), value))
    });
    Config::new(path, serde_json::Value::Object(own.collect()))
}

fn translate(
    path: &Path,
    file: &Gguf,
    architecture: &str,
    tensors: &[StoredTensor],
) -> Result<Config> {
    let own = section(path, file, &format!("{architecture}."));
    for (key, value) in own.values().as_object().into_iter().flatten() {
        if !KNOWN_KEYS.contains(&&**key)
            && value.as_f64() != Some(0.0)
            && !key.starts_with("classifier.")
        {
            return Err(own.unimplemented(key, "to leave it out"));
        }
    }
    let find = |name: &str| tensors.iter().find(|it| it.name() == name);
    let rows = |name: &str| find(name).and_then(|it| it.shape().first().copied());
    let (layers, context) = (own.layers("block_count")?, own.size("context_length")?);
    let (width, inner) = (own.size("embedding_length")?, own.size("feed_forward_length")?);
    let (heads, epsilon) = (own.size("attention.head_count")?, "attention.layer_norm_epsilon");
    own.only("attention.causal", if architecture == "bert" { "false" } else { "true" })?;
    let mut values = match architecture {
        "gpt2" => json!({
            "n_layer": layers, "n_positions": context, "n_embd": width, "n_inner": inner, "n_head": heads,
            "layer_norm_epsilon": own.number_or(epsilon, 1e-5)?,
        }),
        _ => json!({
            "num_hidden_layers": layers, "max_position_embeddings": context, "hidden_size": width,
            "intermediate_size": inner, "num_attention_heads": heads,
        }),
    };
    let size = own.size_or("attention.key_length", width / heads)?;
    let more = match architecture {
        "gpt2" => json!({}),
        "bert" => {
            json!({"layer_norm_eps": own.number_or(epsilon, 1e-12)?, "type_vocab_size": rows("token_types.weight")})
        }
        _ => {
            ["attention.value_length", "rope.dimension_count"]
                .iter()
                .try_for_each(|key| own.only(key, &size.to_string()))?;
            let window = own.index("attention.sliding_window")?.filter(|&it| it > 0);
            json!({
                "head_dim": size,
                "num_key_value_heads": own.size_or("attention.head_count_kv", heads)?,
                "rms_norm_eps": own.number_or("attention.layer_norm_rms_epsilon", 1e-6)?,
                "attention_bias": find("blk.0.attn_q.bias").is_some(),
                "mlp_bias": find("blk.0.ffn_up.bias").is_some(),
                "sliding_window": window,
                "rope_parameters": rotary(&own, find(DIVISORS))?,
            })
        }
    };
    let tokens = section(path, file, "tokenizer.ggml.");
    let ends = ["eos_token_id", "eot_token_id", "eom_token_id"].map(|key| tokens.index(key));
    let has_window = !more["sliding_window"].is_null();
    let shared = json!({
        "model_type": if architecture == "llama" && has_window { "mistral" } else { architecture },
        "vocab_size": rows("token_embd.weight"),
        "tie_word_embeddings": find("output.weight").is_none(),
        "eos_token_id": ends.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>>>()?,
        "pooling_type": own.index("pooling_type")?,
    });
    for (key, value) in [more, shared].iter().filter_map(|it| it.as_object()).flatten() {
        values[key] = value.clone();
    }
    Ok(Config::new(path, values))
}

fn rotary(own: &Config, divisors: Option<&StoredTensor>) -> Result<serde_json::Value> {
    let factor = own.number_or("rope.scaling.factor", 0.0)?;
    Ok(json!({
        "rope_theta": own.number_or("rope.freq_base", 10_000.0)?,
        "rope_type": match own.text("rope.scaling.type")? {
            _ if factor == 0.0 => "default",
            Some("none") => "default",
            kind => kind.unwrap_or("linear"),
        },
        "factor": factor,
        "original_max_position_embeddings": own.index("rope.scaling.original_context_length")?,
        "divisors": divisors.map(StoredTensor::read).transpose()?.map(|it| it.to_f64()),
    }))
}
