//! A model's settings, as its JSON files hold them.

use std::path::{Path, PathBuf};

use ir::Activation;
use serde_json::Value;

use crate::{Error, Result};

/// No size of a model is larger.
const MAX_COUNT: usize = 1 << 24;
const MAX_LAYERS: usize = 1024;

/// The settings in `config.json`, or a part of them. A GGUF file's are translated to the same names.
///
/// A setting that is `null` counts as absent. Each error names the file, the key and its value.
#[derive(Clone, Debug, Default)]
pub struct Config {
    path: PathBuf,
    values: Value,
}

impl Config {
    pub(crate) fn new(path: &Path, values: Value) -> Self {
        Self { path: path.into(), values }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = formats::texts::read_whole(path)?;
        let values = serde_json::from_str(&text);
        Ok(Self::new(
            path,
            values.map_err(|it| Error::bad_file(path, format_args!("it is not JSON: {it}")))?,
        ))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn values(&self) -> &Value {
        &self.values
    }

    /// Whether it has this setting.
    pub fn has(&self, key: &str) -> bool {
        !self.values[key].is_null()
    }

    /// The settings under a key, of which there may be none.
    pub fn section(&self, key: &str) -> Self {
        Self::new(&self.path, self.values[key].clone())
    }

    /// A size from 1 to 2²⁴, which must be there.
    pub fn size(&self, key: &str) -> Result<usize> {
        let size = self.index(key)?.filter(|&it| it > 0);
        size.ok_or_else(|| {
            self.refuse(key, format_args!("but must be a number from 1 to {MAX_COUNT}"))
        })
    }

    /// A size, or `default` if it is absent.
    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        if self.has(key) { self.size(key) } else { Ok(default) }
    }

    /// A number of layers, of which there may be up to 1,024.
    pub fn layers(&self, key: &str) -> Result<usize> {
        let layers = self.index(key)?.filter(|&it| it <= MAX_LAYERS);
        layers.ok_or_else(|| {
            self.refuse(key, format_args!("but must be a number up to {MAX_LAYERS}"))
        })
    }

    /// A whole number from 0 to 2²⁴, such as a token's.
    pub fn index(&self, key: &str) -> Result<Option<usize>> {
        let whole = |it: &f64| it.fract() == 0.0 && (0.0..=MAX_COUNT as f64).contains(it);
        self.typed(key, "a whole number up to 16777216", |it| {
            it.as_f64().filter(whole).map(|it| it as usize)
        })
    }

    /// A number that is not negative, or `default`.
    pub fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        let number = self
            .typed(key, "a number that is not negative", |it| it.as_f64().filter(|&it| it >= 0.0));
        Ok(number?.unwrap_or(default))
    }

    /// `true` or `false`, or `default`.
    pub fn flag_or(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.typed(key, "true or false", Value::as_bool)?.unwrap_or(default))
    }

    /// A string.
    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.typed(key, "a string", Value::as_str)
    }

    /// A list of strings, or one alone. It is empty if it is absent.
    pub fn texts(&self, key: &str) -> Result<Vec<&str>> {
        let all = self
            .typed(key, "a list of strings", |it| items(it).iter().map(Value::as_str).collect());
        Ok(all?.unwrap_or_default())
    }

    /// A list of numbers, or one alone. It is empty if it is absent.
    pub fn numbers(&self, key: &str) -> Result<Vec<f64>> {
        let all = self
            .typed(key, "a list of numbers", |it| items(it).iter().map(Value::as_f64).collect());
        Ok(all?.unwrap_or_default())
    }

    /// An activation function, by its name in transformers.
    pub fn activation_or(&self, key: &str, default: Activation) -> Result<Activation> {
        Ok(match self.text(key)? {
            None => default,
            Some("gelu" | "gelu_python") => Activation::GeluErf,
            Some("gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "gelu_accurate") => {
                Activation::GeluTanh
            }
            Some("relu") => Activation::Relu,
            Some("silu" | "swish") => Activation::Swish,
            Some("tanh") => Activation::Tanh,
            Some("sigmoid") => Activation::Sigmoid,
            Some(_) => {
                return Err(self.unimplemented(key, "gelu, gelu_new, relu, silu, tanh and sigmoid"));
            }
        })
    }

    /// Refuses a setting that would change the result, unless it is absent or has the value that is
    /// implemented. That is given as JSON, such as `false` or `"absolute"`.
    pub fn only(&self, key: &str, implemented: &str) -> Result<()> {
        let (value, wanted) =
            (&self.values[key], serde_json::from_str(implemented).unwrap_or(Value::Null));
        let is_same = *value == wanted || value.is_number() && value.as_f64() == wanted.as_f64();
        if is_same || value.is_null() { Ok(()) } else { Err(self.unimplemented(key, implemented)) }
    }

    /// The error for a setting whose value is none of those that are `implemented`.
    pub fn unimplemented(&self, key: &str, implemented: &str) -> Error {
        self.refuse(
            key,
            format_args!("which would change the result; what is implemented is {implemented}"),
        )
    }

    pub(crate) fn refuse(&self, key: &str, problem: impl std::fmt::Display) -> Error {
        const SHOWN: usize = 200;
        let mut value = if self.has(key) { self.values[key].to_string() } else { "absent".into() };
        if value.len() > SHOWN {
            value.replace_range(value.floor_char_boundary(SHOWN).., "…");
        }
        Error::Setting {
            path: self.path.clone(),
            key: key.into(),
            value,
            problem: problem.to_string(),
        }
    }

    fn typed<'a, T>(
        &'a self,
        key: &str,
        kind: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || self.refuse(key, format_args!("but must be {kind}"));
        self.has(key).then(|| read(&self.values[key]).ok_or_else(wrong)).transpose()
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
