//! Small models with seeded weights, saved as transformers and llama.cpp save theirs.
//!
//! `xtask/python/seeded_models.py` makes the same weights, and wrote `transformers.jsonl`. Other crates'
//! tests borrow this file.

#![allow(dead_code, reason = "each borrower uses a part")]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use formats::{bf16, f16};
use serde_json::{Value, json};

/// The tokens before the 256 bytes.
const SPECIAL: [&str; 8] =
    ["<s>", "<pad>", "</s>", "<user>", "<assistant>", "<system>", "<6>", "<7>"];
const TEMPLATE: &str = "{% for it in messages %}<{{ it.role }}>{{ it.content }}</s>{% endfor %}\
    {% if add_generation_prompt %}<assistant>{% endif %}";

pub(crate) struct Seeded {
    pub(crate) name: String,
    pub(crate) config: Value,
    pub(crate) tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    /// What transformers gives: some logits, and the tokens that follow the first sequence.
    pub(crate) logits: Vec<f32>,
    pub(crate) greedy: Vec<u32>,
}

/// Numbers from 0 up to 1, which the name decides.
pub(crate) fn uniform(name: &str, count: usize) -> impl Iterator<Item = f32> + use<> {
    let first = crc32fast::hash(name.as_bytes());
    (0..count as u32).map(move |number| {
        let h = first.wrapping_add(number);
        let h = (h ^ h >> 16).wrapping_mul(0x7feb_352d);
        let h = (h ^ h >> 15).wrapping_mul(0x846c_a68b);
        ((h ^ h >> 16) >> 8) as f32 / (1 << 24) as f32
    })
}

/// GPT-2's spelling of each byte, after the special tokens.
fn vocabulary() -> Vec<String> {
    let mut spare = '\u{100}'..;
    let bytes = (0..=255u8).map(|byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff => char::from(byte),
        _ => spare.next().unwrap(),
    });
    SPECIAL.map(String::from).into_iter().chain(bytes.map(String::from)).collect()
}

pub(crate) fn write_json(path: impl AsRef<Path>, value: &Value) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, value.to_string()).unwrap();
}

impl Seeded {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        include_str!("transformers.jsonl").lines().map(Self::parse)
    }

    pub(crate) fn named(name: &str) -> Self {
        let start = format!(r#"{{"name":"{name}""#);
        Self::parse(
            include_str!("transformers.jsonl").lines().find(|it| it.starts_with(&start)).unwrap(),
        )
    }

    fn parse(line: &str) -> Self {
        let mut case: Value = serde_json::from_str(line).unwrap();
        let mut tensors = BTreeMap::new();
        for (pattern, shape) in case["tensors"].as_object().unwrap() {
            let shape: Vec<usize> = serde_json::from_value(shape.clone()).unwrap();
            for name in ["0", "1"].map(|layer| pattern.replace('#', layer)) {
                let middle = f32::from(shape.len() == 1 && name.ends_with("weight"));
                let values =
                    uniform(&name, shape.iter().product()).map(|it| (it - 0.5) * 0.5 + middle);
                tensors.insert(name, (shape.clone(), values.collect()));
            }
        }
        Self {
            name: case["name"].as_str().unwrap().into(),
            config: case["config"].take(),
            tensors,
            logits: serde_json::from_value(case["logits"].take()).unwrap(),
            greedy: serde_json::from_value(case["greedy"].take()).unwrap(),
        }
    }

    /// A Hugging Face folder, whose tokenizer has a token for each byte.
    pub(crate) fn save(&self, folder: impl AsRef<Path>) {
        let folder = folder.as_ref();
        write_json(folder.join("config.json"), &self.config);
        fs::write(folder.join("model.safetensors"), self.safetensors("F32", |_| true)).unwrap();
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
        let added = (0..).zip(SPECIAL).map(|(id, content)| {
            json!({"id": id, "content": content, "special": true, "single_word": false, "lstrip": false,
                "rstrip": false, "normalized": false})
        });
        let is_encoder = self.config["model_type"].as_str().is_some_and(|it| it.contains("bert"));
        let ends = json!({"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]});
        let tokenizer = json!({
            "added_tokens": Vec::from_iter(added),
            "pre_tokenizer": bytes,
            "post_processor": is_encoder.then_some(ends),
            "decoder": bytes,
            "model": {"type": "BPE", "vocab": BTreeMap::from_iter(vocabulary().into_iter().zip(0..)), "merges": []},
        });
        write_json(folder.join("tokenizer.json"), &tokenizer);
        write_json(folder.join("tokenizer_config.json"), &json!({"chat_template": TEMPLATE}));
    }

    /// A file of the tensors whose names are `wanted`, in `F32`, `F16` or `BF16`.
    pub(crate) fn safetensors(&self, dtype: &str, wanted: impl Fn(&str) -> bool) -> Vec<u8> {
        let (mut header, mut data) = (json!({"__metadata__": {"format": "pt"}}), Vec::new());
        for (name, (shape, values)) in self.tensors.iter().filter(|it| wanted(it.0)) {
            let start = data.len();
            match dtype {
                "F16" => data.extend(values.iter().flat_map(|&it| f16::from_f32(it).to_le_bytes())),
                "BF16" => {
                    data.extend(values.iter().flat_map(|&it| bf16::from_f32(it).to_le_bytes()))
                }
                _ => data.extend(values.iter().flat_map(|it| it.to_le_bytes())),
            }
            header[name] =
                json!({"dtype": dtype, "shape": shape, "data_offsets": [start, data.len()]});
        }
        let header = header.to_string();
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
    }

    /// A Llama as a GGUF file. Its matrices are Q8_0 if it `is_quantised`, and otherwise F32.
    pub(crate) fn gguf(&self, is_quantised: bool) -> Vec<u8> {
        #[rustfmt::skip]
        const NAMES: [(&str, &str); 10] = [
            ("model.layers", "blk"), ("model.embed_tokens", "token_embd"), ("model.norm", "output_norm"),
            ("input_layernorm", "attn_norm"), ("post_attention_layernorm", "ffn_norm"), ("lm_head", "output"),
            ("self_attn.o_proj", "attn_output"), ("self_attn.", "attn_"), ("mlp.", "ffn_"), ("_proj", ""),
        ];
        let text = |it: &str| [&(it.len() as u64).to_le_bytes(), it.as_bytes()].concat();
        let typed = |kind: u32, bytes: &[u8]| [&kind.to_le_bytes(), bytes].concat();
        let list = |kind: u32, items: Vec<Vec<u8>>| {
            typed(
                9,
                &typed(kind, &[&(items.len() as u64).to_le_bytes()[..], &items.concat()].concat()),
            )
        };
        let size = |key: &str| self.config[key].as_u64().unwrap() as u32;
        let count = |key: &str| typed(4, &size(key).to_le_bytes());
        let kinds = (0..SPECIAL.len() + 256).map(|id| if id < SPECIAL.len() { 3i32 } else { 1 });
        let keys = [
            ("general.architecture", typed(8, &text("llama"))),
            ("llama.block_count", count("num_hidden_layers")),
            ("llama.context_length", count("max_position_embeddings")),
            ("llama.embedding_length", count("hidden_size")),
            ("llama.feed_forward_length", count("intermediate_size")),
            ("llama.attention.head_count", count("num_attention_heads")),
            ("llama.attention.head_count_kv", count("num_key_value_heads")),
            ("llama.attention.layer_norm_rms_epsilon", typed(6, &1e-6f32.to_le_bytes())),
            ("tokenizer.ggml.model", typed(8, &text("gpt2"))),
            ("tokenizer.chat_template", typed(8, &text(TEMPLATE))),
            ("tokenizer.ggml.tokens", list(8, vocabulary().iter().map(|it| text(it)).collect())),
            (
                "tokenizer.ggml.token_type",
                list(5, kinds.map(|it| it.to_le_bytes().into()).collect()),
            ),
            ("tokenizer.ggml.merges", list(8, Vec::new())),
        ];
        let counts = [self.tensors.len(), keys.len()].map(|it| (it as u64).to_le_bytes());
        let (mut header, mut data) =
            ([&b"GGUF\x03\0\0\0"[..], &counts.concat()].concat(), Vec::new());
        header.extend(keys.iter().flat_map(|(key, value)| [text(key), value.clone()].concat()));
        for (name, (shape, values)) in &self.tensors {
            let mut values = values.clone();
            if name.contains("q_proj") || name.contains("k_proj") {
                // llama.cpp puts the two rows that turn together side by side.
                let (rows, head) = (
                    Vec::from_iter(values.chunks(values.len() / shape[0])),
                    size("head_dim") as usize,
                );
                let source =
                    |row: usize| rows[row / head * head + row % 2 * head / 2 + row % head / 2];
                values = (0..rows.len()).flat_map(source).copied().collect();
            }
            let is_blocks = is_quantised && shape.len() == 2;
            header.extend(text(
                &NAMES.iter().fold(name.clone(), |name, it| name.replace(it.0, it.1)),
            ));
            header.extend((shape.len() as u32).to_le_bytes());
            header.extend(shape.iter().rev().flat_map(|&it| (it as u64).to_le_bytes()));
            header.extend(typed(if is_blocks { 8 } else { 0 }, &(data.len() as u64).to_le_bytes()));
            for block in values.chunks(32) {
                if is_blocks {
                    let scale = block.iter().fold(0f32, |most, it| most.max(it.abs())) / 127.0;
                    data.extend(f16::from_f32(scale).to_le_bytes());
                    data.extend(block.iter().map(|it| (it / scale).round() as i8 as u8));
                } else {
                    data.extend(block.iter().flat_map(|it| it.to_le_bytes()));
                }
            }
            data.resize(data.len().next_multiple_of(32), 0);
        }
        header.resize(header.len().next_multiple_of(32), 0);
        [header, data].concat()
    }
}
