//! A trainer's state in a safetensors file.
//!
//! The header's metadata holds the numbers. The last tensor is a CRC-32 of all the bytes before it.
//! `docs/large-models.md` specifies the format, and `tests/stored` keeps files of each version.

mod file;
mod first_weights;
mod restore;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub(super) use first_weights::FirstWeights;
use indexmap::IndexMap;
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use tilegraph::DType;

use super::optimizer::Rule;
use super::{DataOrder, Progress, Trainer};
use crate::error::require;
use crate::sink::Sink;
use crate::{Data, Error, Result, ValueInfo};

const FORMAT: &str = "tilegraph-checkpoint";
const VERSION: u32 = 1;
const METADATA: &str = "__metadata__";
const CHECKSUM: &str = "train.checksum";
const CHECKSUM_BYTES: usize = size_of::<u32>();
/// Release 0.1.0 did not write this key.
const FIRST_WEIGHTS: &str = "first_weights";
const INHERITED: &str = "inherited";
const VALIDATIONS: &str = "validations";
const BEST_VALIDATION: &str = "best_validation";
/// What follows a weight's name, for its values at the best validation.
const BEST: &str = ".best";

impl Trainer {
    /// Writes all the [state](Self::state) and [progress](Self::progress), and the order of the
    /// data if there is one. Whatever goes wrong, the file is afterwards whole: the old or the new.
    /// Only a small part of the state is copied at a time.
    ///
    /// State that training has left not finite is refused, to spare the last good checkpoint.
    pub fn save_checkpoint(
        &mut self,
        path: impl AsRef<Path>,
        order: Option<&DataOrder>,
    ) -> Result<()> {
        let state = self.state.iter().map(|(name, info)| (name, info.dtype()));
        let inherited = self.inherited.iter().map(|(name, &dtype)| (name, widened(dtype)));
        let tensors = state
            .chain(inherited)
            .map(|(name, it)| Ok((name.clone(), self.finite_data(name, it)?)));
        let tensors = tensors.collect::<Result<IndexMap<_, _>>>()?;
        let header = self.header(&tensors, order)?;
        Sink::fill(path.as_ref(), false, |file| {
            let mut sum = crc32fast::Hasher::new();
            let mut write = |bytes: &[u8]| {
                sum.update(bytes);
                file.write(bytes)
            };
            write(&header)?;
            tensors.values().try_for_each(|data| data.for_each_part(&mut write))?;
            self.validations.weights.values().try_for_each(|array| write(array.as_bytes()))?;
            file.write(&sum.finalize().to_le_bytes())
        })
    }

    /// Whether the file at `path` says that it is a checkpoint, of any model and any version.
    pub fn is_checkpoint(path: impl AsRef<Path>) -> bool {
        file::Checkpoint::open(path.as_ref()).is_ok()
    }

    /// The bytes before the first tensor.
    fn header(
        &mut self,
        tensors: &IndexMap<Arc<str>, Data>,
        order: Option<&DataOrder>,
    ) -> Result<Vec<u8>> {
        require!(cfg!(target_endian = "little"), "checkpoints need a little-endian machine");
        let Progress { steps, updates, loss_scale, steps_at_scale, seed } = self.progress;
        let notes = [
            ("format", FORMAT.into()),
            ("version", VERSION.to_string()),
            ("steps", steps.to_string()),
            ("updates", updates.to_string()),
            ("optimizer", self.optimizer_name().into()),
            ("steps_at_scale", steps_at_scale.to_string()),
            ("seed", seed.to_string()),
            (
                "untrained_weights",
                self.first_weights.checksum(|it| !tensors.contains_key(it))?.to_string(),
            ),
            (FIRST_WEIGHTS, self.first_weights.checksum(|_| true)?.to_string()),
        ];
        let inherited = Vec::from_iter(self.inherited.keys().map(|name| &**name));
        let optional = [
            self.plan.loss_scale.map(|_| ("loss_scale", loss_scale.to_string())),
            order.map(|order| ("samples", order.samples.to_string())),
            order.map(|order| ("batch_size", order.batch_size.to_string())),
            order.and_then(|order| Some(("shuffle_seed", order.seed?.to_string()))),
            order.and_then(|order| Some(("data_checksum", order.checksum?.to_string()))),
            self.census().map(|census| ("operators", census.into())),
            (!inherited.is_empty())
                .then(|| (INHERITED, serde_json::Value::from(inherited).to_string())),
            self.best_validation().map(|_| (VALIDATIONS, self.validations.to_text())),
            self.best_validation().map(|_| (BEST_VALIDATION, self.validations.best.to_string())),
        ];
        let notes = notes.into_iter().chain(optional.into_iter().flatten());
        // Sorted maps, so that the same state always gives the same file.
        let notes = serde_json::to_value(BTreeMap::from_iter(notes)).map_err(Error::invalid)?;
        let (mut entries, mut end) = (BTreeMap::from([(METADATA, notes)]), 0);
        let checksum = ValueInfo::new(DType::U8, [CHECKSUM_BYTES]);
        let best = self.validations.weights.iter();
        let best =
            Vec::from_iter(best.map(|(name, it)| {
                (format!("{name}{BEST}"), ValueInfo::new(it.dtype(), it.shape()))
            }));
        let stored = tensors.iter().map(|(name, data)| (&**name, data.info()));
        for (name, info) in
            stored.chain(best.iter().map(|it| (&*it.0, &it.1))).chain([(CHECKSUM, &checksum)])
        {
            let (dtype, shape) = (stored_type(info.dtype())?, info.shape().into());
            let entry = TensorInfo { dtype, shape, data_offsets: (end, end + info.bytes()) };
            end += info.bytes();
            let old = entries.insert(name, serde_json::to_value(entry).map_err(Error::invalid)?);
            require!(old.is_none(), "checkpoints reserve the name `{name}`; rename that weight");
        }
        let mut json = serde_json::to_vec(&entries).map_err(Error::invalid)?;
        json.resize(json.len().next_multiple_of(8), b' ');
        Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
    }

    fn census(&self) -> Option<&str> {
        Some(&self.session().graph().provenance.as_ref()?.census)
    }

    fn optimizer_name(&self) -> &'static str {
        match self.plan.training.optimizer.rule() {
            Rule::Sgd | Rule::Momentum | Rule::Nesterov => "sgd",
            Rule::Adam => "adam",
            Rule::AdamW => "adamw",
            Rule::Lamb => "lamb",
        }
    }
}

/// The type in which a checkpoint holds a weight of the model.
fn widened(dtype: DType) -> DType {
    if dtype.size() == 2 { DType::F32 } else { dtype }
}

fn stored_type(dtype: DType) -> Result<Dtype> {
    match dtype {
        DType::Bool => Ok(Dtype::BOOL),
        DType::U8 => Ok(Dtype::U8),
        DType::F32 => Ok(Dtype::F32),
        DType::F64 => Ok(Dtype::F64),
        _ => Err(Error::invalid(format_args!("a checkpoint cannot hold state of type {dtype}"))),
    }
}
