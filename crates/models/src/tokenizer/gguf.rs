//! The tokenizer that a GGUF file holds.

use std::collections::BTreeMap;
use std::path::Path;

use formats::gguf::{Gguf, Strings, Value};
use serde_json::json;
use tokenizers::AddedToken;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::wordpiece::WordPiece;

use super::{Tokenizer, assemble, byte_level, word_piece_parts};
use crate::source::gguf::section;
use crate::{Config, Error, Result};

/// The kinds of token that are found in a text before it is split. The first two are special.
const UNKNOWN: f64 = 2.0;
const CONTROL: f64 = 3.0;
const USER_DEFINED: f64 = 4.0;

/// How Llama 3 and Qwen2 split a text, where `#` is the most digits in a piece.
const WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,#}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// How Mistral's later models do, where `U` and `W` are the letters that may be capital and small.
const CASED_WORDS: &str = r"[^\r\n\p{L}\p{N}]?U*W+|[^\r\n\p{L}\p{N}]?U+W*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

struct Vocabulary<'a> {
    file: &'a Gguf,
    settings: Config,
    tokens: &'a Strings,
}

impl Tokenizer {
    pub(crate) fn of_gguf(path: &Path, file: &Gguf) -> Result<Self> {
        let Some(Value::Strings(tokens)) = file.get("tokenizer.ggml.tokens") else {
            return Err(Error::bad_file(path, "it holds no tokenizer"));
        };
        let own = Vocabulary { file, settings: section(path, file, "tokenizer.ggml."), tokens };
        let mut inner = match own.settings.text("model")? {
            Some("gpt2") => own.byte_pairs(),
            Some("llama") => own.sentence_piece(),
            Some("bert") => own.word_piece(),
            _ => {
                return Err(own
                    .settings
                    .unimplemented("model", "the tokenizers gpt2, llama and bert"));
            }
        }
        .map_err(|cause| {
            cause.downcast().map_or_else(
                |it| Error::bad_file(path, format_args!("its tokenizer is damaged: {it}")),
                |it| *it,
            )
        })?;
        let added = tokens
            .iter()
            .zip(own.numbers("token_type"))
            .filter(|it| [UNKNOWN, CONTROL, USER_DEFINED].contains(it.1));
        inner.add_tokens(&Vec::from_iter(added.map(|(token, &kind)| {
            AddedToken::from(token, kind != USER_DEFINED).normalized(false)
        })));
        let mut special_tokens = BTreeMap::new();
        for (role, key) in [
            ("bos_token", "bos"),
            ("eos_token", "eos"),
            ("unk_token", "unknown"),
            ("pad_token", "padding"),
        ] {
            special_tokens.extend(own.special(key)?.map(|it| (role.to_owned(), it.0.to_owned())));
        }
        let template =
            file.get("tokenizer.chat_template").and_then(Value::as_str).map(String::from);
        Ok(Self { inner, template, special_tokens, max_tokens: None, truncates_left: false })
    }
}

impl<'a> Vocabulary<'a> {
    fn numbers(&self, key: &str) -> &'a [f64] {
        if let Some(Value::Numbers(all)) = self.file.get(&format!("tokenizer.ggml.{key}")) {
            all
        } else {
            &[]
        }
    }

    fn special(&self, role: &str) -> Result<Option<(&'a str, u32)>> {
        let id = self.settings.index(&format!("{role}_token_id"))?;
        Ok(id.and_then(|id| Some((self.tokens.get(id)?, id as u32))))
    }

    fn by_spelling(&self) -> Vocab {
        self.tokens.iter().map(String::from).zip(0..).collect()
    }

    /// What puts the first and the last token around a text, if the file asks for them.
    fn wrapping(&self, usually_begins: bool) -> Result<serde_json::Value> {
        let (mut single, mut known) =
            (vec![json!({"Sequence": {"id": "A", "type_id": 0}})], json!({}));
        for (role, default) in [("bos", usually_begins), ("eos", false)] {
            if let (true, Some((token, id))) =
                (self.settings.flag_or(&format!("add_{role}_token"), default)?, self.special(role)?)
            {
                single.insert(
                    if role == "bos" { 0 } else { single.len() },
                    json!({"SpecialToken": {"id": role, "type_id": 0}}),
                );
                known[role] = json!({"id": role, "ids": [id], "tokens": [token]});
            }
        }
        let pair = [&single[..], &[json!({"Sequence": {"id": "B", "type_id": 1}})]].concat();
        Ok(
            json!({"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": known}),
        )
    }

    fn byte_pairs(&self) -> tokenizers::Result<tokenizers::Tokenizer> {
        let split = |pattern: &str| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        let kind = self.settings.text("pre")?.unwrap_or("gpt-2");
        let (steps, has_whole_words) = match kind {
            "gpt-2" => (vec![byte_level(true, false)], false),
            "smollm" => (
                vec![json!({"type": "Digits", "individual_digits": true}), byte_level(true, false)],
                false,
            ),
            "qwen2" | "deepseek-r1-qwen" => {
                (vec![split(&WORDS.replace('#', "1")), byte_level(false, false)], false)
            }
            "llama-bpe" | "llama3" | "llama-v3" => {
                (vec![split(&WORDS.replace('#', "3")), byte_level(false, false)], true)
            }
            "tekken" => {
                let words = CASED_WORDS
                    .replace('U', r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]")
                    .replace('W', r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
                (vec![split(&words), byte_level(false, false)], true)
            }
            _ => {
                return Err(self
                    .settings
                    .unimplemented("pre", "gpt-2, llama-bpe, qwen2, smollm and tekken")
                    .into());
            }
        };
        let Some(Value::Strings(merges)) = self.file.get("tokenizer.ggml.merges") else {
            return Err("it has no merges".into());
        };
        let merges =
            merges.iter().map(|it| it.split_once(' ').map(|it| (it.0.into(), it.1.into())));
        let merges = merges.collect::<Option<_>>().ok_or("a merge is not two tokens")?;
        let model = BPE::builder()
            .vocab_and_merges(self.by_spelling(), merges)
            .ignore_merges(has_whole_words)
            .build()?;
        assemble(
            model,
            &json!({
                "normalizer": kind.contains("qwen").then(|| json!({"type": "NFC"})),
                "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
                "post_processor": self.wrapping(has_whole_words)?,
                "decoder": byte_level(true, false),
            }),
        )
    }

    /// Any two tokens that make a third are merged, those that make the highest score first.
    fn sentence_piece(&self) -> tokenizers::Result<tokenizers::Tokenizer> {
        /// Longer tokens are not made by merging, and looking would take time by the square.
        const LONGEST: usize = 256;
        let (ids, scores) = (self.by_spelling(), self.numbers("scores"));
        let mut merges = Vec::new();
        for (token, &score) in self.tokens.iter().zip(scores).filter(|it| it.0.len() <= LONGEST) {
            let halves = token.char_indices().skip(1).map(|it| token.split_at(it.0));
            merges.extend(
                halves.filter_map(|it| Some((score, (*ids.get(it.0)?, *ids.get(it.1)?), it))),
            );
        }
        merges.sort_by(|x, y| y.0.total_cmp(&x.0).then(x.1.cmp(&y.1)));
        let merges = merges.into_iter().map(|(.., it)| (it.0.into(), it.1.into())).collect();
        let unknown = self.special("unknown")?.map_or("<unk>", |it| it.0);
        let model = BPE::builder()
            .vocab_and_merges(ids, merges)
            .unk_token(unknown.into())
            .fuse_unk(true)
            .byte_fallback(true);
        let adds_space = self.settings.flag_or("add_space_prefix", true)?;
        let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let prefix = adds_space.then(|| json!({"type": "Prepend", "prepend": "▁"}));
        let strip =
            json!({"type": "Strip", "content": " ", "start": u8::from(adds_space), "stop": 0});
        assemble(
            model.build()?,
            &json!({
                "normalizer": {"type": "Sequence", "normalizers": Vec::from_iter(prefix.into_iter().chain([replace(" ", "▁")]))},
                "post_processor": self.wrapping(true)?,
                "decoder": {"type": "Sequence", "decoders": [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]},
            }),
        )
    }

    /// The file marks the pieces that start a word, where BERT marks the others.
    fn word_piece(&self) -> tokenizers::Result<tokenizers::Tokenizer> {
        let respelt = self.tokens.iter().zip(self.numbers("token_type")).map(|(token, &kind)| {
            match token.strip_prefix('▁') {
                Some(start) => start.to_owned(),
                None if kind == CONTROL || token.starts_with('[') && token.ends_with(']') => {
                    token.into()
                }
                None => format!("##{token}"),
            }
        });
        let unknown = self.special("unknown")?.map_or("[UNK]", |it| it.0);
        let model = WordPiece::builder()
            .vocab(Vocab::from_iter(respelt.zip(0..)))
            .unk_token(unknown.into())
            .build()?;
        // The format misspells this key.
        let ends = self
            .special("cls")?
            .or(self.special("bos")?)
            .zip(self.special("seperator")?.or(self.special("eos")?));
        let is_cased = self.tokens.iter().any(|it| it == "▁The");
        let lowers = self.settings.flag_or("normalizer.lowercase", !is_cased)?;
        let normalizer = json!({
            "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": lowers,
            "strip_accents": self.settings.flag_or("normalizer.strip_accents", lowers)?,
        });
        assemble(
            model,
            &word_piece_parts(
                normalizer,
                ends.ok_or("it has no tokens to go around a text")?.into(),
            ),
        )
    }
}
