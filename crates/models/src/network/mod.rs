//! The layers that architectures are made of.

mod attention;
mod rotary;
mod tensors;
mod tokens;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

pub(crate) use attention::Cache;
use ir::{Builder, DType, Value};
pub use rotary::{Rotary, Rotation};
pub(crate) use tensors::{Tensor, Tuning};
pub(crate) use tokens::{Sequences, Tokens};

use crate::source::Weights;
use crate::{Model, Result};

/// A [`Builder`] that knows a model's weights and the tokens that it is given.
///
/// Every value has a row for each token of each sequence, and is of `f32`. So one definition serves padded
/// batches, packed ones and a decoder's cache: only [`attention`](Self::attention) knows which it is. Apart
/// from that, a layer must treat each row alone.
///
/// Tensors are named as in transformers, from the current [module](Self::module) on.
pub struct Network<'a> {
    builder: &'a mut Builder,
    shared: &'a mut Shared,
    /// The current module's name, with a dot after it.
    path: String,
}

/// What lasts while one graph is built.
pub(crate) struct Shared {
    pub(crate) weights: Arc<Weights>,
    pub(crate) prefix: &'static str,
    pub(crate) tokens: Option<Tokens>,
    /// Whether 16-bit weights become `f32` as they load.
    pub(crate) widens: bool,
    /// How many attention layers have been added.
    pub(crate) attentions: usize,
    /// The model, if its adapter is to apply.
    pub(crate) adapted: Option<Model>,
    pub(crate) tuning: Option<Tuning>,
}

impl Shared {
    pub(crate) fn new(weights: Arc<Weights>, prefix: &'static str) -> Self {
        Self {
            weights,
            prefix,
            tokens: None,
            widens: false,
            attentions: 0,
            adapted: None,
            tuning: None,
        }
    }

    pub(crate) fn of(model: &Model) -> Result<Self> {
        let (architecture, weights) = model.defined()?;
        Ok(Self {
            adapted: Some(model.clone()),
            ..Self::new(weights.clone(), architecture.outline().prefix)
        })
    }
}

impl<'a> Network<'a> {
    pub(crate) fn new(builder: &'a mut Builder, shared: &'a mut Shared) -> Self {
        Self { builder, shared, path: String::new() }
    }

    /// Runs `build` inside the module with this name, which its tensors and its steps in a profile then have.
    pub fn module<T>(
        &mut self,
        name: &str,
        build: impl FnOnce(&mut Network<'_>) -> Result<T>,
    ) -> Result<T> {
        let (shared, path) = (&mut *self.shared, format!("{}{name}.", self.path));
        self.builder.scope(name, |builder| Ok(build(&mut Network { builder, shared, path })))?
    }

    /// A tensor of the model, which must have this shape.
    pub fn parameter(&mut self, name: &str, shape: impl AsRef<[usize]>) -> Result<Value> {
        let (stored, is_transposed) = self.stored(name, shape.as_ref())?;
        let floats = self.cast(stored, DType::F32)?;
        Ok(if is_transposed { self.transpose(floats)? } else { floats })
    }

    /// The rows that `indices` lists of the table `name.weight`.
    pub fn embedding(&mut self, name: &str, shape: [usize; 2], indices: Value) -> Result<Value> {
        self.module(name, |net| {
            let table = net.stored("weight", &shape)?.0;
            Ok(net.gather(table, indices, 0).and_then(|rows| net.cast(rows, DType::F32))?)
        })
    }

    /// PyTorch's `Linear`: `x` times the transpose of `name.weight`, and then plus any `name.bias`.
    pub fn linear(
        &mut self,
        name: &str,
        x: Value,
        outputs: usize,
        has_bias: bool,
    ) -> Result<Value> {
        self.module(name, |net| {
            let weight = net.parameter("weight", [outputs, net.width(x)?])?;
            let y = net.transpose(weight).and_then(|weight| net.matmul(x, weight))?;
            let y = if has_bias { net.add_bias(y)? } else { y };
            net.adapt(x, y, false)
        })
    }

    /// GPT-2's `Conv1D`: a linear layer with a bias, whose matrix is not transposed.
    pub fn plain_linear(&mut self, name: &str, x: Value, outputs: usize) -> Result<Value> {
        self.module(name, |net| {
            let weight = net.parameter("weight", [net.width(x)?, outputs])?;
            let y = net.matmul(x, weight)?;
            let y = net.add_bias(y)?;
            net.adapt(x, y, true)
        })
    }

    /// Dropout while the model is [fine-tuned](crate::FineTuner), and otherwise `x`.
    pub fn dropout(&mut self, x: Value, probability: f64) -> Result<Value> {
        Ok(if self.shared.tuning.is_some() { self.builder.dropout(x, probability)? } else { x })
    }

    /// `x` plus the current module's `bias`.
    pub fn add_bias(&mut self, x: Value) -> Result<Value> {
        let bias = self.parameter("bias", [self.width(x)?])?;
        Ok(self.add(x, bias)?)
    }

    /// A layer norm of the last dimension, with `name.weight` and `name.bias`.
    pub fn layer_norm(&mut self, name: &str, x: Value, epsilon: f64) -> Result<Value> {
        self.module(name, |net| {
            let shape = [net.width(x)?];
            let (scale, bias) = (net.parameter("weight", shape)?, net.parameter("bias", shape)?);
            Ok(net.builder.layer_norm(x, scale, bias, epsilon)?)
        })
    }

    /// An RMS norm of the last dimension, with `name.weight`.
    pub fn rms_norm(&mut self, name: &str, x: Value, epsilon: f64) -> Result<Value> {
        self.module(name, |net| {
            let scale = net.parameter("weight", [net.width(x)?])?;
            Ok(net.builder.rms_norm(x, scale, epsilon)?)
        })
    }

    /// A score for each word of the vocabulary, from the linear layer `name`. If the model `is_tied`, that
    /// is the table of embeddings `table`, unless the file holds other values for it.
    pub fn vocabulary_scores(
        &mut self,
        [name, table]: [&str; 2],
        is_tied: bool,
        x: Value,
        words: usize,
    ) -> Result<Value> {
        let Shared { weights, prefix, .. } = &*self.shared;
        let find = |name: &str| weights.find(prefix, &format!("{}{name}.weight", self.path));
        let is_tied = match (find(name), find(table)) {
            (Some(own), Some(table)) if is_tied => own.is_copy_of(table)?,
            _ => is_tied,
        };
        self.module(name, |net| {
            if is_tied {
                net.path = format!("{}{table}.", &net.path[..net.path.len() - name.len() - 1]);
            }
            let weight = net.parameter("weight", [words, net.width(x)?])?;
            Ok(net.transpose(weight).and_then(|weight| net.matmul(x, weight))?)
        })
    }

    /// `[tokens, heads × size]` as `[tokens, heads, size]`.
    pub fn split_heads(&mut self, x: Value, heads: usize) -> Result<Value> {
        let (tokens, width) = (self.info(x)?.size(0)?, self.width(x)?);
        crate::error::require!(
            heads > 0 && width.is_multiple_of(heads),
            "{heads} heads do not divide a width of {width}; check the model's settings"
        );
        Ok(self.reshape_to(x, [tokens, heads.into(), (width / heads).into()])?)
    }

    /// The size of the last dimension of `x`.
    pub fn width(&self, x: Value) -> Result<usize> {
        let info = self.info(x)?;
        Ok(info.dim(info.rank().saturating_sub(1))?)
    }
}

impl Deref for Network<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Network<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

impl fmt::Debug for Network<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Network(in `{}`)", self.path.trim_end_matches('.'))
    }
}
