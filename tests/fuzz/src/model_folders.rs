//! The text files of a Hugging Face folder: its settings, its tokenizer and its chat template.

use std::fs;
use std::path::Path;

use anyhow::Result;
use ir::SessionOptions;
use models::{Embedder, EncoderOptions, Generator, GeneratorOptions, Message, Model, Sampling};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::seeded::Seeded;
use crate::{Input, Kind, Random, mutate};

pub(crate) const CONFIG: Kind = Kind {
    name: "config",
    seeds: || Ok(Seeded::all().map(|case| case.config.to_string().into_bytes()).collect()),
    mutate: mutate_json,
    consume: run_model,
};

pub(crate) const TOKENIZER: Kind = Kind {
    name: "tokenizer",
    seeds: || Ok(tokenizers().map(|it| it.to_string().into_bytes()).into()),
    mutate: mutate_json,
    consume: |input| {
        with_file("tokenizer.json", input, |model| {
            let tokenizer = model.tokenizer()?;
            for text in ["", " ab  a<s>bé 1\n", "ba"] {
                tokenizer.decode(&tokenizer.encode(text)?)?;
            }
            Ok(())
        })
    },
};

pub(crate) const TEMPLATE: Kind = Kind {
    name: "template",
    seeds: || {
        let seed = "{%- set all = namespace(n=0) %}{% for it in messages[0:9] %}{% set all.n = all.n + 1 %}\
            {% if loop.first and it.role != 'system' %}{{ '-' * 3 }}{% endif %}\
            {{ it['content'].strip().split(' ')[0] | upper | indent(2) }}{{ it | tojson(indent=1) }}\
            {% for _ in range(2) %}{{ 7 // all.n }}{% endfor %}{% endfor %}\
            {% if not add_generation_prompt %}{{ raise_exception('no') }}{% endif %}";
        Ok(vec![seed.into()])
    },
    mutate: mutate::text,
    consume: |input| {
        with_file("chat_template.jinja", input, |model| {
            Ok(model.tokenizer()?.render_chat(&[Message::user("é 1")]).map(drop)?)
        })
    },
};

thread_local! {
    /// Each seeded model's settings, and its folder.
    static FOLDERS: Vec<(Value, TempDir)> = Seeded::all().map(|case| {
        let folder = tempfile::tempdir().expect("a temporary folder");
        case.save(&folder);
        (case.config, folder)
    }).collect();
}

/// Uses the model in `folder` while `bytes` stand in for one of its files.
fn with_bytes(
    folder: &Path,
    name: &str,
    bytes: &[u8],
    use_model: impl FnOnce(&Model) -> Result<()>,
) -> Result<()> {
    let (path, original) = (folder.join(name), fs::read(folder.join(name)));
    fs::write(&path, bytes)?;
    let result = Model::load(folder).map_err(Into::into).and_then(|model| use_model(&model));
    original.map_or_else(|_| fs::remove_file(&path), |it| fs::write(&path, it))?;
    result
}

fn with_file(name: &str, input: &Input<'_>, use_model: fn(&Model) -> Result<()>) -> Result<()> {
    FOLDERS.with(|folders| with_bytes(folders[0].1.path(), name, input.bytes, use_model))
}

/// Takes the weights of the model whose settings are most like these.
fn run_model(input: &Input<'_>) -> Result<()> {
    let config: Value = serde_json::from_slice(input.bytes).unwrap_or_default();
    let alike = |own: &Value| {
        own.as_object().into_iter().flatten().filter(|(key, it)| config[key] == **it).count()
    };
    FOLDERS.with(|folders| {
        let (own, folder) = folders.iter().max_by_key(|it| alike(&it.0)).expect("there are seeds");
        with_bytes(folder.path(), "config.json", input.bytes, |model| {
            let session = SessionOptions::new().threads(1);
            if own["model_type"].as_str().is_some_and(|it| it.contains("bert") || it == "mpnet") {
                Embedder::new(model, &EncoderOptions::new().session_options(session))?
                    .embed(&["a b", ""])?;
                return Ok(());
            }
            let options = GeneratorOptions::new().session_options(session).chunk(8);
            let sampling = Sampling::new().max_tokens(2);
            Generator::new(model, &options)?.generate(&[9, 10, 11], &sampling, |_| {})?;
            Ok(())
        })
    })
}

/// Mostly drops one value of a document, or puts another of the donor's in its place.
fn mutate_json(bytes: &mut Vec<u8>, donor: &[u8], random: &mut Random) {
    let [Ok(mut document), Ok(mut other)] =
        [&bytes[..], donor].map(serde_json::from_slice::<Value>)
    else {
        return mutate::text(bytes, donor, random);
    };
    *somewhere(&mut document, random) = match random.below(6) {
        0 => Value::Null,
        1 => random.pick(&[json!(""), json!("é"), json!([]), json!({}), json!(true)]).clone(),
        2 => somewhere(&mut other, random).take(),
        _ => return mutate::text(bytes, donor, random),
    };
    *bytes = document.to_string().into_bytes();
}

fn somewhere<'a>(value: &'a mut Value, random: &mut Random) -> &'a mut Value {
    let count = value.as_object().map(|it| it.len()).or(value.as_array().map(Vec::len));
    let Some(place) = count.filter(|&it| it > 0).map(|count| random.below(count)) else {
        return value;
    };
    let part = match value {
        Value::Object(fields) => fields.values_mut().nth(place).expect("it was counted"),
        list => &mut list[place],
    };
    if random.below(5) == 0 { part } else { somewhere(part, random) }
}

/// The shapes of Llama's, BERT's and XLM-RoBERTa's.
fn tokenizers() -> [Value; 3] {
    let added = json!([{"id": 0, "content": "<s>", "special": true, "single_word": false, "lstrip": false,
        "rstrip": false, "normalized": false}]);
    let (start, text) = (
        json!({"SpecialToken": {"id": "<s>", "type_id": 0}}),
        json!({"Sequence": {"id": "A", "type_id": 0}}),
    );
    let spaces =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true});
    [
        json!({
            "added_tokens": added,
            "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
                {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
            "pre_tokenizer": {"type": "Split", "pattern": {"Regex": "\\d{1,3}"}, "behavior": "Isolated", "invert": false},
            "post_processor": {"type": "TemplateProcessing", "single": [start, text], "pair": [start, text],
                "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
            "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
            "model": {"type": "BPE", "unk_token": "<s>", "continuing_subword_prefix": null, "byte_fallback": true,
                "vocab": {"<s>": 0, "a": 1, "b": 2, "ab": 3, "▁": 4, "<0x0A>": 5}, "merges": [["a", "b"]]},
        }),
        json!({
            "added_tokens": added,
            "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["<s>", 0]},
            "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
            "model": {"type": "WordPiece", "unk_token": "<s>", "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100, "vocab": {"<s>": 0, "a": 1, "##b": 2}},
        }),
        json!({
            "added_tokens": added,
            "pre_tokenizer": spaces,
            "decoder": spaces,
            "model": {"type": "Unigram", "unk_id": 0, "vocab": [["<s>", 0.0], ["▁a", -1.5], ["b", -2.0]]},
        }),
    ]
}
