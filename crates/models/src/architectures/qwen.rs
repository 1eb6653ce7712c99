//! Qwen2, which is Llama with biases on its projections, and Qwen3, which has norms on its heads.

use super::llama::{Biases, Llama};
use crate::{Config, Result};

pub(super) fn qwen2(config: &Config) -> Result<Llama> {
    let mut model = with_windows(config, None)?;
    model.biases.projections = true;
    Ok(model)
}

pub(super) fn qwen3(config: &Config) -> Result<Llama> {
    let (mut model, has_biases) =
        (with_windows(config, Some(128))?, config.flag_or("attention_bias", false)?);
    model.biases = Biases { projections: has_biases, output: has_biases, feed_forward: false };
    model.norms_heads = true;
    Ok(model)
}

fn with_windows(config: &Config, head_size: Option<usize>) -> Result<Llama> {
    let (mut model, kinds) = (Llama::new(config, head_size)?, config.texts("layer_types")?);
    ["use_mrope", "use_bidirectional_attention"]
        .iter()
        .try_for_each(|key| config.only(key, "false"))?;
    config.only("dual_chunk_attention_config", "null")?;
    let is_off = config.values().get("sliding_window").is_some_and(|it| it.is_null());
    let slides = config.flag_or("use_sliding_window", false)? && !is_off;
    let (window, first) =
        (config.size_or("sliding_window", 4096)?, config.index("max_window_layers")?.unwrap_or(28));
    for (layer, own) in model.windows.iter_mut().enumerate() {
        *own = match kinds.get(layer) {
            None if kinds.is_empty() => (slides && layer >= first).then_some(window),
            Some(&"full_attention") => None,
            Some(&"sliding_attention") if slides => Some(window),
            _ => {
                let implemented =
                    "full_attention for each layer, or sliding_attention with `use_sliding_window`";
                return Err(config.unimplemented("layer_types", implemented));
            }
        };
    }
    Ok(model)
}
