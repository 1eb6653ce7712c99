//! A trainer's state in a safetensors file.
//!
//! The header's metadata holds the numbers. The last tensor is a CRC-32 of all the bytes before it.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::str::FromStr;

use formats::Array;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use tilegraph::DType;

use super::optimizer::Rule;
use super::{DataOrder, Progress, Trainer, names};
use crate::error::require;
use crate::{Error, Result, ValueInfo};

const FORMAT: &str = "tilegraph-checkpoint";
const VERSION: u32 = 1;
const CHECKSUM: &str = "train.checksum";
const CHECKSUM_BYTES: usize = size_of::<u32>();

impl Trainer {
    /// Writes all the [state](Self::state) and [progress](Self::progress), and the order of the
    /// data if there is one. Whatever goes wrong, the file is afterwards whole: the old or the new.
    ///
    /// State that training has left not finite is refused, to spare the last good checkpoint.
    pub fn save_checkpoint(
        &mut self,
        path: impl AsRef<Path>,
        order: Option<&DataOrder>,
    ) -> Result<()> {
        let (header, mut failure) = (self.header(order)?, None);
        let names = Vec::from_iter(self.state.keys().cloned());
        let written = formats::write_atomically(path, |file| {
            let mut sum = crc32fast::Hasher::new();
            sum.update(&header);
            file.write_all(&header)?;
            for name in &names {
                let array = self.read_finite(name).map_err(|error| {
                    failure = Some(error);
                    io::Error::from(io::ErrorKind::InvalidData)
                })?;
                sum.update(array.as_bytes());
                file.write_all(array.as_bytes())?;
            }
            file.write_all(&sum.finalize().to_le_bytes())
        });
        failure.map_or(written.map_err(Error::from), Err)
    }

    /// Takes up the state that [`save_checkpoint`](Self::save_checkpoint) wrote, so that training
    /// goes on with the same bits. If `order` is given, it must be the one that was saved.
    ///
    /// A file that is cut short, damaged, too new or for another model changes nothing.
    pub fn restore_checkpoint(
        &mut self,
        path: impl AsRef<Path>,
        order: Option<&DataOrder>,
    ) -> Result<()> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(Error::invalid);
        bytes
            .and_then(|bytes| self.restore(&bytes, order))
            .map_err(|cause| Error::BadCheckpoint { path: path.into(), problem: cause.to_string() })
    }

    fn restore(&mut self, bytes: &[u8], order: Option<&DataOrder>) -> Result<()> {
        let (notes, tensors) = open(bytes)?;
        let other_training = "it is for another model, optimiser or set of frozen weights";
        for (name, info) in &self.state {
            let absent = |_| Error::invalid(format_args!("{other_training}: it has no `{name}`"));
            let stored = tensors.tensor(name).map_err(absent)?;
            require!(
                (stored.dtype(), stored.shape()) == (stored_type(info.dtype())?, info.shape()),
                "it is for another model: its `{name}` is {}{:?}, not {info}",
                stored.dtype().to_string().to_lowercase(),
                stored.shape()
            );
        }
        let is_extra = |name: &&str| *name != CHECKSUM && !self.state.contains_key(*name);
        if let Some(name) = tensors.names().into_iter().filter(is_extra).min() {
            return Err(Error::invalid(format_args!("{other_training}: it also has `{name}`")));
        }
        require!(
            notes.get::<u32>("untrained_weights")? == self.untrained_checksum()?,
            "it is for another model: the weights that are not trained differ"
        );
        let census = self.session().graph().census.as_deref();
        if let Some((saved, own)) = notes.0.get("operators").zip(census) {
            require!(saved == own, "it is for another model, of {saved}; this one has {own}");
        }
        let (saved, own) = (notes.get::<String>("optimizer")?, self.optimizer_name());
        require!(saved == own, "it is for the optimiser {saved}, not {own}");
        if let Some((saved, given)) = notes.0.get("data_order").zip(order.map(DataOrder::describe))
        {
            require!(*saved == given, "its data came as {saved}, but now as {given}; use the same");
        }
        // A scale means something only to training that scales its loss, both then and now.
        let scales = self.plan.loss_scale.is_some() && notes.0.contains_key("loss_scale");
        self.set_progress(Progress {
            steps: notes.get("steps")?,
            updates: notes.get("updates")?,
            loss_scale: if scales { notes.get("loss_scale")? } else { self.progress.loss_scale },
            steps_at_scale: notes.get("steps_at_scale")?,
            seed: notes.get("seed")?,
        })?;
        for (name, info) in self.state.clone() {
            let mut array = Array::zeros(info.dtype(), info.shape())?;
            array
                .as_mut_bytes()
                .copy_from_slice(tensors.tensor(&name).map_err(Error::invalid)?.data());
            self.write_weight(&name, &array)?;
        }
        Ok(())
    }

    /// The bytes before the first tensor.
    fn header(&mut self, order: Option<&DataOrder>) -> Result<Vec<u8>> {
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
            ("untrained_weights", self.untrained_checksum()?.to_string()),
        ];
        let optional = [
            self.plan.loss_scale.map(|_| ("loss_scale", loss_scale.to_string())),
            order.map(|order| ("data_order", order.describe())),
            self.session().graph().census.as_deref().map(|census| ("operators", census.into())),
        ];
        let notes = notes.into_iter().chain(optional.into_iter().flatten());
        // Sorted maps, so that the same state always gives the same file.
        let notes = serde_json::to_value(BTreeMap::from_iter(notes)).map_err(Error::invalid)?;
        let (mut entries, mut end) = (BTreeMap::from([("__metadata__", notes)]), 0);
        let checksum = ValueInfo::new(DType::U8, [CHECKSUM_BYTES]);
        for (name, info) in self.state().chain([(CHECKSUM, &checksum)]) {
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

    fn optimizer_name(&self) -> &'static str {
        match self.plan.training.optimizer.rule() {
            Rule::Sgd | Rule::Momentum | Rule::Nesterov => "sgd",
            Rule::Adam => "adam",
            Rule::AdamW => "adamw",
            Rule::Lamb => "lamb",
        }
    }

    /// Tells models apart by what a checkpoint leaves out: the first values of untrained weights.
    fn untrained_checksum(&mut self) -> Result<u32> {
        if let Some(sum) = self.untrained_checksum {
            return Ok(sum);
        }
        let is_untrained = |name: &str| {
            !self.state.contains_key(name) && !name.ends_with(&names::gradient_sum(""))
        };
        let weights = self.session().graph().weights().filter(|weight| is_untrained(weight.0));
        let mut sum = crc32fast::Hasher::new();
        for (name, data) in BTreeMap::from_iter(weights) {
            sum.update(name.as_bytes());
            sum.update(data.load()?.as_bytes());
        }
        Ok(*self.untrained_checksum.insert(sum.finalize()))
    }
}

/// The metadata of a checkpoint.
struct Notes(HashMap<String, String>);

impl Notes {
    fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        let text = self.0.get(key).map_or("", String::as_str);
        text.parse()
            .map_err(|cause| Error::invalid(format_args!("its `{key}` is unreadable: {cause}")))
    }
}

/// Checks that `bytes` are a whole checkpoint that this version can read.
fn open(bytes: &[u8]) -> Result<(Notes, SafeTensors<'_>)> {
    let damaged = |cause: &dyn Display| {
        Error::invalid(format_args!("it is cut short, damaged or no safetensors file ({cause})"))
    };
    let (_, header): (_, Metadata) =
        SafeTensors::read_metadata(bytes).map_err(|it| damaged(&it))?;
    let notes = Notes(header.metadata().clone().unwrap_or_default());
    require!(
        notes.0.get("format").is_some_and(|format| format == FORMAT),
        "it is a safetensors file, but not a checkpoint of tilegraph's"
    );
    let version: u32 = notes.get("version")?;
    require!(
        version <= VERSION,
        "it has format version {version}, but this release reads up to {VERSION}; upgrade tilegraph"
    );
    let (contents, sum) = bytes.split_at(bytes.len() - CHECKSUM_BYTES);
    require!(
        crc32fast::hash(contents).to_le_bytes() == sum,
        "it is damaged: its checksum is wrong"
    );
    Ok((notes, SafeTensors::deserialize(bytes).map_err(|it| damaged(&it))?))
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
