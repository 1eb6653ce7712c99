//! From text to tokens and back.

mod answers;
mod files;
mod gguf;
mod stream;
mod template;
mod whole;

use std::collections::BTreeMap;
use std::fmt;

pub(crate) use stream::TextStream;
pub use template::Message;
use tokenizers::utils::truncation::truncate_encodings;
use tokenizers::{PostProcessor, TruncationDirection, TruncationParams};

use crate::error::require;
use crate::{Error, Result};

/// A model's tokenizer, with its chat template.
///
/// As in transformers, a text that spells a special token, such as `<|im_end|>`, gets that token.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    template: Option<String>,
    /// By their roles, such as `eos_token`.
    special_tokens: BTreeMap<String, String>,
    /// The most tokens that its files allow.
    pub(crate) max_tokens: Option<usize>,
    truncates_left: bool,
}

/// A text or a pair, as an encoder takes it.
pub(crate) struct Encoded {
    pub(crate) ids: Vec<u32>,
    pub(crate) types: Vec<u32>,
    pub(crate) is_truncated: bool,
}

fn failed(cause: tokenizers::Error) -> Error {
    Error::invalid(format_args!("the tokenizer failed: {cause}"))
}

/// Calls the library, which panics on some tokenizers that it has accepted.
fn guarded<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> tokenizers::Result<T> {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call));
    result.unwrap_or_else(|_| Err("its file is damaged; get it again".into()))
}

impl Tokenizer {
    /// The tokens of a text, with the special ones that the model expects around it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(guarded(|| self.inner.encode_fast(text, true)).map_err(failed)?.get_ids().to_vec())
    }

    /// The tokens of a text alone.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>> {
        Ok(guarded(|| self.inner.encode_fast(text, false)).map_err(failed)?.get_ids().to_vec())
    }

    /// Whether it knows how a conversation is written.
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    /// A conversation as the model's template writes it, up to where the next answer starts.
    ///
    /// A template is a program that came with the model. It is stopped if it takes far more steps or memory
    /// than these messages call for.
    pub fn render_chat(&self, messages: &[Message]) -> Result<String> {
        let missing = || {
            Error::invalid(
                "the model has no chat template; give it a text to continue, and no system message",
            )
        };
        template::render(
            self.template.as_deref().ok_or_else(missing)?,
            messages,
            &self.special_tokens,
            true,
        )
    }

    /// The tokens of [`render_chat`](Self::render_chat)'s text.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode_plain(&self.render_chat(messages)?)
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        guarded(|| self.inner.decode(tokens, true)).map_err(failed)
    }

    /// The number of a token, by its spelling in the vocabulary.
    pub fn token(&self, spelling: &str) -> Option<u32> {
        self.inner.token_to_id(spelling)
    }

    pub(crate) fn is_special(&self, token: u32) -> bool {
        self.inner
            .get_added_vocabulary()
            .get_added_tokens_decoder()
            .get(&token)
            .is_some_and(|it| it.special)
    }

    /// The token with a role such as `eos_token`.
    pub(crate) fn special(&self, role: &str) -> Option<u32> {
        self.token(self.spelling(role)?)
    }

    pub(crate) fn spelling(&self, role: &str) -> Option<&str> {
        self.special_tokens.get(role).map(String::as_str)
    }

    /// The tokens of a text, or more than `limit` of those at the end that truncating keeps. All those of a long
    /// one would take a hundred times its size.
    fn encode_enough(&self, text: &str, limit: usize) -> Result<tokenizers::Encoding> {
        /// A cut in the text changes no more tokens than this before it.
        const MARGIN: usize = 256;
        let enough = limit.saturating_add(MARGIN);
        let mut bytes = enough.saturating_mul(32);
        loop {
            let part = match self.truncates_left {
                true => &text[text.floor_char_boundary(text.len().saturating_sub(bytes))..],
                false => &text[..text.floor_char_boundary(bytes)],
            };
            let tokens = guarded(|| self.inner.encode_fast(part, false)).map_err(failed)?;
            if part.len() == text.len() || tokens.len() > enough {
                return Ok(tokens);
            }
            bytes = bytes.saturating_mul(4);
        }
    }

    /// Cuts the longer text first, until the whole has at most `limit` tokens.
    pub(crate) fn encode_within(
        &self,
        text: &str,
        pair: Option<&str>,
        limit: usize,
    ) -> Result<Encoded> {
        let added = self.inner.get_post_processor().map_or(0, |it| it.added_tokens(pair.is_some()));
        require!(
            limit > added,
            "a limit of {limit} tokens leaves no room beside the {added} special ones"
        );
        let encode = |text| self.encode_enough(text, limit);
        let (first, second) = (encode(text)?, pair.map(encode).transpose()?);
        let is_truncated = first.len() + second.as_ref().map_or(0, |it| it.len()) > limit - added;
        let direction = if self.truncates_left {
            TruncationDirection::Left
        } else {
            TruncationDirection::Right
        };
        let limits = TruncationParams {
            max_length: limit - added,
            direction,
            ..TruncationParams::default()
        };
        let (mut first, mut second) = truncate_encodings(first, second, &limits).map_err(failed)?;
        // What was cut off would be joined with all that was cut off the other text.
        [&mut first].into_iter().chain(&mut second).for_each(|it| drop(it.take_overflowing()));
        let whole = guarded(|| self.inner.post_process(first, second, true)).map_err(failed)?;
        Ok(Encoded {
            ids: whole.get_ids().to_vec(),
            types: whole.get_type_ids().to_vec(),
            is_truncated,
        })
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({:?})", self.special_tokens)
    }
}

/// Puts a tokenizer together from a model and the JSON of its other parts, as `tokenizer.json` has them.
fn assemble(
    model: impl Into<tokenizers::ModelWrapper>,
    parts: &serde_json::Value,
) -> tokenizers::Result<tokenizers::Tokenizer> {
    let (mut tokenizer, part) =
        (tokenizers::Tokenizer::new(model), |key: &str| parts[key].to_string());
    tokenizer.with_normalizer(serde_json::from_str::<Option<tokenizers::NormalizerWrapper>>(
        &part("normalizer"),
    )?);
    tokenizer.with_pre_tokenizer(serde_json::from_str::<Option<tokenizers::PreTokenizerWrapper>>(
        &part("pre_tokenizer"),
    )?);
    tokenizer.with_post_processor(
        serde_json::from_str::<Option<tokenizers::PostProcessorWrapper>>(&part("post_processor"))?,
    );
    tokenizer.with_decoder(serde_json::from_str::<Option<tokenizers::DecoderWrapper>>(&part(
        "decoder",
    ))?);
    Ok(tokenizer)
}

/// The step that maps bytes to printable characters. If it `splits`, it first does so as GPT-2 does.
fn byte_level(splits: bool, adds_space: bool) -> serde_json::Value {
    serde_json::json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": false, "use_regex": splits})
}

/// The parts of BERT's tokenizer, given the spelling and the number of the tokens before and after a text.
fn word_piece_parts(
    normalizer: serde_json::Value,
    [first, last]: [(&str, u32); 2],
) -> serde_json::Value {
    serde_json::json!({
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": first, "sep": last},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    })
}
