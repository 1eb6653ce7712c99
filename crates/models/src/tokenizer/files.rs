//! The tokenizer of a Hugging Face folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokenizers::models::bpe::BPE;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{AddedToken, Model, NormalizerWrapper, PreTokenizerWrapper};

use super::{Tokenizer, assemble, byte_level, word_piece_parts};
use crate::source::Folder;
use crate::{Config, Error, Result};

const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
/// The tokens with those roles, where the files name none.
const BERT_TOKENS: [&str; 7] = ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"];
const ROBERTA_TOKENS: [&str; 7] = ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"];
const GPT2_TOKENS: [&str; 7] = ["<|endoftext|>", "<|endoftext|>", "<|endoftext|>", "", "", "", ""];

pub(crate) enum Files {
    Whole(PathBuf),
    /// Models from before `tokenizer.json` have a vocabulary, and perhaps merges.
    WordPiece(PathBuf),
    BytePairs([PathBuf; 2]),
}

impl Tokenizer {
    pub(crate) fn files(folder: &Folder) -> Result<Option<Files>> {
        if let Some(path) = folder.file("tokenizer.json")? {
            return Ok(Some(Files::Whole(path)));
        }
        folder.file("added_tokens.json")?;
        if let Some(path) = folder.file("vocab.txt")? {
            return Ok(Some(Files::WordPiece(path)));
        }
        Ok(folder
            .file("vocab.json")?
            .zip(folder.file("merges.txt")?)
            .map(|it| Files::BytePairs(it.into())))
    }

    pub(crate) fn of_folder(folder: &Folder, model: &Config) -> Result<Self> {
        let (settings, roles) =
            (folder.config("tokenizer_config.json")?, folder.config("special_tokens_map.json")?);
        let kind = model.text("model_type")?.unwrap_or_default();
        let defaults = match kind {
            "bert" | "distilbert" => BERT_TOKENS,
            "roberta" | "xlm-roberta" | "mpnet" => ROBERTA_TOKENS,
            "gpt2" => GPT2_TOKENS,
            _ => [""; 7],
        };
        let spelling =
            |value: &Value| value.as_str().or(value["content"].as_str()).map(String::from);
        let special_tokens =
            BTreeMap::from_iter(ROLES.into_iter().zip(defaults).filter_map(|(role, default)| {
                let given =
                    [&settings, &roles].into_iter().find_map(|it| spelling(&it.values()[role]));
                Some((role.to_owned(), given.or((!default.is_empty()).then(|| default.into()))?))
            }));
        let remedy = "save the tokenizer there with a recent release of transformers";
        let mut inner = match (Self::files(folder)?, kind) {
            (Some(Files::Whole(path)), _) => {
                let text = formats::texts::read_whole(&path)?;
                let whole = super::whole::parse(&text).map_err(|it| {
                    Error::bad_file(path, format_args!("it is no tokenizer: {it}"))
                })?;
                with_settings(whole, &settings)?
            }
            (Some(Files::WordPiece(path)), "bert" | "distilbert") => with_added_tokens(
                word_piece(&path, &settings, &special_tokens)?,
                folder,
                &settings,
                &special_tokens,
            )?,
            (Some(Files::BytePairs(paths)), "gpt2" | "roberta") => with_added_tokens(
                byte_pairs(&paths, &settings, &special_tokens)?,
                folder,
                &settings,
                &special_tokens,
            )?,
            _ => return Err(folder.missing("tokenizer.json", remedy)),
        };
        inner.with_padding(None).with_truncation(None).map_err(super::failed)?;
        let template =
            match (folder.file("chat_template.jinja")?, &settings.values()["chat_template"]) {
                (Some(path), _) => Some(formats::texts::read_whole(path)?),
                (_, Value::Array(named)) => named
                    .iter()
                    .find(|it| it["name"] == "default")
                    .and_then(|it| it["template"].as_str())
                    .map(String::from),
                _ => settings.text("chat_template")?.map(String::from),
            };
        // Those that have no limit state 10³⁰.
        let max_tokens = settings.size("model_max_length").ok();
        let truncates_left = settings.text("truncation_side")? == Some("left");
        Ok(Self { inner, template, special_tokens, max_tokens, truncates_left })
    }
}

/// As in transformers, some settings of BERT's and GPT-2's tokenizers come before what `tokenizer.json` says.
fn with_settings(
    mut whole: tokenizers::Tokenizer,
    settings: &Config,
) -> Result<tokenizers::Tokenizer> {
    let class = settings.text("tokenizer_class")?.unwrap_or_default();
    let is_of = |names: &[&str]| names.iter().any(|it| class.starts_with(it));
    if let Some(&NormalizerWrapper::BertNormalizer(mut own)) = whole.get_normalizer()
        && is_of(&["Bert", "DistilBert", "MPNet"])
    {
        own.lowercase = settings.flag_or("do_lower_case", own.lowercase)?;
        own.handle_chinese_chars =
            settings.flag_or("tokenize_chinese_chars", own.handle_chinese_chars)?;
        own.strip_accents = settings.values()["strip_accents"].as_bool().or(own.strip_accents);
        whole.with_normalizer(Some(own));
    }
    if let Some(&PreTokenizerWrapper::ByteLevel(own)) = whole.get_pre_tokenizer()
        && is_of(&["GPT2", "Roberta"])
    {
        whole.with_pre_tokenizer(Some(
            own.add_prefix_space(settings.flag_or("add_prefix_space", own.add_prefix_space)?),
        ));
    }
    Ok(whole)
}

fn word_piece(
    path: &Path,
    settings: &Config,
    special: &BTreeMap<String, String>,
) -> Result<tokenizers::Tokenizer> {
    if settings.text("tokenizer_class")?.is_some_and(|it| !it.contains("BertTokenizer")) {
        return Err(settings
            .unimplemented("tokenizer_class", "BertTokenizer, or any that has a tokenizer.json"));
    }
    settings.only("do_basic_tokenize", "true")?;
    let normalizer = json!({
        "type": "BertNormalizer",
        "clean_text": true,
        "handle_chinese_chars": settings.flag_or("tokenize_chinese_chars", true)?,
        "strip_accents": settings.values()["strip_accents"].as_bool(),
        "lowercase": settings.flag_or("do_lower_case", true)?,
    });
    let text = formats::texts::read_whole(path)?;
    let build = || {
        let vocabulary =
            tokenizers::models::bpe::Vocab::from_iter(text.lines().map(String::from).zip(0..));
        let model = WordPiece::builder()
            .vocab(vocabulary)
            .unk_token(special["unk_token"].clone())
            .build()?;
        let ends = ends(&model, special)?;
        assemble(model, &word_piece_parts(normalizer, ends))
    };
    build().map_err(|cause| Error::bad_file(path, cause))
}

fn byte_pairs(
    paths: &[PathBuf; 2],
    settings: &Config,
    special: &BTreeMap<String, String>,
) -> Result<tokenizers::Tokenizer> {
    let (vocabulary, merges) =
        (formats::texts::read_whole(&paths[0])?, formats::texts::read_whole(&paths[1])?);
    let bytes = byte_level(true, settings.flag_or("add_prefix_space", false)?);
    settings.only("add_bos_token", "false")?;
    let build = || {
        let merges = merges
            .lines()
            .filter(|it| !it.starts_with("#version"))
            .filter_map(|it| it.split_once(' '));
        let vocabulary: tokenizers::models::bpe::Vocab = serde_json::from_str(&vocabulary)?;
        let model = BPE::builder()
            .vocab_and_merges(vocabulary, merges.map(|it| (it.0.into(), it.1.into())).collect())
            .build()?;
        let processor = special.contains_key("cls_token").then(|| ends(&model, special)).transpose()?.map(|[first, last]| {
            json!({"type": "RobertaProcessing", "cls": first, "sep": last, "trim_offsets": false, "add_prefix_space": false})
        });
        assemble(
            model,
            &json!({"pre_tokenizer": bytes, "post_processor": processor, "decoder": bytes}),
        )
    };
    build().map_err(|cause| Error::bad_file(&paths[0], cause))
}

/// The tokens that go before and after a text.
fn ends<'a>(
    model: &impl Model,
    special: &'a BTreeMap<String, String>,
) -> tokenizers::Result<[(&'a str, u32); 2]> {
    let [first, last] = ["cls_token", "sep_token"].map(|role| {
        let token = special.get(role).map_or("", String::as_str);
        model
            .token_to_id(token)
            .map(|id| (token, id))
            .ok_or_else(|| format!("it lacks the token `{token}`"))
    });
    Ok([first?, last?])
}

fn with_added_tokens(
    mut tokenizer: tokenizers::Tokenizer,
    folder: &Folder,
    settings: &Config,
    special: &BTreeMap<String, String>,
) -> Result<tokenizers::Tokenizer> {
    let (listed, mut added) = (folder.config("added_tokens.json")?, BTreeMap::new());
    for (token, id) in listed.values().as_object().into_iter().flatten() {
        added.insert(id.as_u64(), AddedToken::from(token.clone(), false));
    }
    for (id, token) in settings.values()["added_tokens_decoder"].as_object().into_iter().flatten() {
        let token = serde_json::from_value(token.clone())
            .map_err(|it| Error::bad_file(settings.path(), it))?;
        added.insert(id.parse().ok(), token);
    }
    for (role, token) in special {
        // RoBERTa's mask takes the space before it.
        let takes_space = role == "mask_token" && token == "<mask>";
        added
            .entry(tokenizer.token_to_id(token).map(u64::from))
            .or_insert(AddedToken::from(token.clone(), true).lstrip(takes_space));
    }
    added.remove(&None);
    tokenizer.add_tokens(&Vec::from_iter(added.values().cloned()));
    match added
        .into_iter()
        .find(|(id, it)| tokenizer.token_to_id(&it.content).map(u64::from) != *id)
    {
        Some((_, token)) => Err(Error::bad_file(
            folder.name(),
            format_args!("the added token `{}` is out of order", token.content),
        )),
        None => Ok(tokenizer),
    }
}
