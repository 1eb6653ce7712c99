//! Reading a `tokenizer.json`, after refusing by name the faults on which the library is known to panic.

use serde::Deserialize;
use serde_json::Value;
use tokenizers::normalizers::Precompiled;

/// The small parts of the file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Parts {
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    decoder: Value,
    model: Prefix,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Prefix {
    continuing_subword_prefix: Option<String>,
}

pub(super) fn parse(text: &str) -> tokenizers::Result<tokenizers::Tokenizer> {
    let Parts { normalizer, pre_tokenizer, post_processor, decoder, model } =
        serde_json::from_str(text)?;
    [normalizer, pre_tokenizer, post_processor, decoder].iter().try_for_each(check_step)?;
    if let Some(prefix) = model.continuing_subword_prefix.filter(|it| !it.is_empty()) {
        let whole: Value = serde_json::from_str(text)?;
        for merge in whole["model"]["merges"].as_array().into_iter().flatten() {
            let second = merge[1].as_str().or_else(|| Some(merge.as_str()?.split_once(' ')?.1));
            if second.is_some_and(|it| !it.is_char_boundary(prefix.len())) {
                return Err(format!("the merge {merge} lacks the prefix `{prefix}`").into());
            }
        }
    }
    super::guarded(|| text.parse())
}

/// Checks a step, and those of a sequence.
fn check_step(step: &Value) -> tokenizers::Result<()> {
    if step["type"] == "Precompiled" {
        serde_json::from_str::<Precompiled>(&step.to_string())?;
    }
    if step["type"] == "FixedLength" && step["length"] == 0 {
        return Err("it cuts texts into pieces of no length".into());
    }
    if step["stop"].as_u64().is_some_and(|stop| stop > 0) {
        return Err("a decoder that strips the ends of tokens is not supported".into());
    }
    for (template, texts) in [("single", &["A"][..]), ("pair", &["A", "B"])] {
        for piece in step[template].as_array().into_iter().flatten() {
            let [token, text] = ["SpecialToken", "Sequence"].map(|kind| piece[kind]["id"].as_str());
            if token.is_some_and(|it| step["special_tokens"][it].is_null())
                || text.is_some_and(|it| !texts.contains(&it))
            {
                return Err(format!("its `{template}` template has the unknown {piece}").into());
            }
        }
    }
    let lists =
        ["normalizers", "pretokenizers", "processors", "decoders"].map(|key| step[key].as_array());
    lists.into_iter().flatten().flatten().try_for_each(check_step)
}
