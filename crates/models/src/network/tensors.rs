//! Where each of a network's tensors comes from: the model, its adapter, or fine-tuning's own start.

use indexmap::IndexMap;
use ir::{DType, Data, Value};

use super::{Network, Shared};
use crate::{Lora, Result};

/// A new head's weights have a standard deviation of 0.02, as in transformers.
const HEAD_REACH: f64 = 0.034_641;

/// What fine-tuning asks of a network, and what it learns from it.
#[derive(Clone, Default)]
pub(crate) struct Tuning {
    pub(crate) lora: Option<Lora>,
    pub(crate) seed: u64,
    /// Whether a head of classes is being added. Its tensors start afresh where the model has none that fit.
    pub(crate) is_in_head: bool,
    /// The number of classes, if what the model has for as many does not fit either.
    pub(crate) renewed: Option<usize>,
    /// By their names in the graph.
    pub(crate) tensors: IndexMap<String, Tensor>,
}

#[derive(Clone)]
pub(crate) struct Tensor {
    /// Its name in transformers, without the model's prefix.
    pub(crate) path: String,
    pub(crate) data: Data,
    pub(crate) is_in_head: bool,
    pub(crate) is_new: bool,
    /// For LoRA's matrices, whether their layer's is `[inputs, outputs]`.
    pub(crate) is_of_plain_layer: bool,
}

impl Network<'_> {
    /// A tensor in its own type, and whether that is the transpose of `shape`.
    pub(super) fn stored(&mut self, name: &str, shape: &[usize]) -> Result<(Value, bool)> {
        let (Shared { weights, prefix, widens, adapted, tuning, .. }, path) =
            (&*self.shared, format!("{}{name}", self.path));
        let adapter = adapted.as_ref().and_then(|it| it.adapter()).map(|it| &it.weights);
        let weights = adapter.filter(|it| it.find(prefix, &path).is_some()).unwrap_or(weights);
        let is_in_head = tuning.as_ref().is_some_and(|it| it.is_in_head);
        let is_renewed = tuning
            .as_ref()
            .is_some_and(|it| it.renewed.is_some() && it.renewed.as_ref() == shape.first());
        if is_in_head
            && (is_renewed
                || weights.find(prefix, &path).is_none_or(|it| it.tensor.shape() != shape))
        {
            return Ok((
                self.start(path, shape, if shape.len() > 1 { HEAD_REACH } else { 0.0 })?,
                false,
            ));
        }
        let (name, data, is_transposed) =
            weights.get(prefix, &path, shape, *widens || is_in_head || path.contains(".lora_"))?;
        Ok((self.add_tensor(name, path, data, false)?, is_transposed))
    }

    /// The result `y` of the current module's linear layer on `x`, with any LoRA's term added.
    pub(super) fn adapt(&mut self, x: Value, y: Value, is_plain: bool) -> Result<Value> {
        let (Shared { prefix, adapted, tuning, .. }, sides) =
            (&*self.shared, [self.width(x)?, self.width(y)?]);
        let names = ["lora_A.weight", "lora_B.weight"];
        let paths = names.map(|it| format!("{}{it}", self.path));
        let stored = adapted
            .as_ref()
            .and_then(|it| it.adapter())
            .filter(|it| it.weights.find(prefix, &paths[0]).is_some());
        let new = tuning.as_ref().filter(|it| !it.is_in_head).and_then(|it| it.lora.as_ref());
        let (rank, scale, is_new) =
            match (stored, new.filter(|it| it.takes(self.path.trim_end_matches('.')))) {
                (Some(adapter), _) => (adapter.rank, adapter.scale, false),
                (None, Some(lora)) => (lora.rank, lora.scale(), true),
                (None, None) => return Ok(y),
            };
        let (shapes, reaches) =
            ([[rank, sides[0]], [sides[1], rank]], [(sides[0] as f64).sqrt().recip(), 0.0]);
        let mut term = x;
        for side in 0..2 {
            let matrix = match is_new {
                true => self.start(paths[side].clone(), &shapes[side], reaches[side])?,
                false => self.parameter(names[side], shapes[side])?,
            };
            term = self.transpose(matrix).and_then(|it| self.matmul(term, it))?;
            if side == 0 {
                term = self.scale(term, scale)?;
            }
        }
        let tensors =
            self.shared.tuning.iter_mut().flat_map(|it| it.tensors.values_mut().rev().take(2));
        tensors.for_each(|it| it.is_of_plain_layer = is_plain);
        Ok(self.add(y, term)?)
    }

    /// A new tensor, uniform within `reach` of zero.
    fn start(&mut self, path: String, shape: &[usize], reach: f64) -> Result<Value> {
        let seed = self.shared.tuning.as_ref().map_or(0, |it| it.seed)
            ^ u64::from(crc32fast::hash(path.as_bytes())) << 32;
        let data = if reach > 0.0 {
            Data::uniform(DType::F32, shape, -reach..reach, seed)?
        } else {
            Data::zeros(DType::F32, shape)
        };
        self.add_tensor(path.clone(), path, data, true)
    }

    fn add_tensor(
        &mut self,
        name: String,
        path: String,
        data: Data,
        is_new: bool,
    ) -> Result<Value> {
        let weight = match self.builder.weight(&name, data.clone()) {
            Err(ir::Error::DuplicateName { .. }) => return Ok(self.graph().value(&name)?),
            weight => weight?,
        };
        if let Some(Tuning { tensors, is_in_head, .. }) = &mut self.shared.tuning {
            tensors.insert(
                name,
                Tensor { path, data, is_in_head: *is_in_head, is_new, is_of_plain_layer: false },
            );
        }
        Ok(weight)
    }
}
