//! A trainer's state in a safetensors file.
//!
//! The header's metadata holds the numbers. The last tensor is a CRC-32 of all the bytes before it.
//! `docs/large-models.md` specifies the format, and `tests/stored` keeps files of each version.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use formats::memory::{self, Reservation};
use formats::{Array, ForeignFormat};
use indexmap::IndexMap;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use tilegraph::DType;

use super::optimizer::Rule;
use super::{DataOrder, Progress, Trainer};
use crate::error::require;
use crate::{Data, Error, Graph, Result, ValueInfo};

const FORMAT: &str = "tilegraph-checkpoint";
const VERSION: u32 = 1;
const METADATA: &str = "__metadata__";
/// The limit of safetensors itself.
const MAX_HEADER_BYTES: u64 = 100_000_000;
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
        read(path)
            .and_then(|(notes, bytes, _counted)| self.restore(&notes, &bytes, order))
            .map_err(|cause| Error::BadCheckpoint { path: path.into(), problem: cause.to_string() })
    }

    fn restore(&mut self, notes: &Notes, bytes: &[u8], order: Option<&DataOrder>) -> Result<()> {
        let tensors = tensors(bytes)?;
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
            notes.get::<u32>("untrained_weights")? == self.untrained.checksum()?,
            "it is for another model: the weights that are not trained differ"
        );
        let census = self.session().graph().census.as_deref();
        if let Some((saved, own)) = notes.0.get("operators").zip(census) {
            require!(saved == own, "it is for another model, of {saved}; this one has {own}");
        }
        let (saved, own) = (notes.get::<String>("optimizer")?, self.optimizer_name());
        require!(saved == own, "it is for the optimiser {saved}, not {own}");
        if let Some((saved, given)) = notes.data_order()?.zip(order) {
            let [then, now] = [&saved, given].map(DataOrder::describe);
            require!(&saved == given, "its data came as {then}, but now as {now}; use the same");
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
            ("untrained_weights", self.untrained.checksum()?.to_string()),
        ];
        let optional = [
            self.plan.loss_scale.map(|_| ("loss_scale", loss_scale.to_string())),
            order.map(|order| ("samples", order.samples.to_string())),
            order.map(|order| ("batch_size", order.batch_size.to_string())),
            order.and_then(|order| Some(("shuffle_seed", order.seed?.to_string()))),
            self.session().graph().census.as_deref().map(|census| ("operators", census.into())),
        ];
        let notes = notes.into_iter().chain(optional.into_iter().flatten());
        // Sorted maps, so that the same state always gives the same file.
        let notes = serde_json::to_value(BTreeMap::from_iter(notes)).map_err(Error::invalid)?;
        let (mut entries, mut end) = (BTreeMap::from([(METADATA, notes)]), 0);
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
}

/// The weights that a checkpoint leaves out, whose first values tell models apart. They are those
/// of the caller's graph, which no pass has touched.
pub(super) struct Untrained {
    weights: BTreeMap<String, Data>,
    /// Worked out for the first checkpoint.
    checksum: Option<u32>,
}

impl Untrained {
    pub(super) fn new(graph: &Graph, state: &IndexMap<Arc<str>, ValueInfo>) -> Self {
        let weights = graph.weights().filter(|weight| !state.contains_key(weight.0));
        let weights = weights.map(|(name, data)| (name.into(), data.clone())).collect();
        Self { weights, checksum: None }
    }

    /// The CRC-32 of each name and its bytes, in order of name.
    fn checksum(&mut self) -> Result<u32> {
        if let Some(sum) = self.checksum {
            return Ok(sum);
        }
        let mut sum = crc32fast::Hasher::new();
        for (name, data) in &self.weights {
            sum.update(name.as_bytes());
            sum.update(data.load()?.as_bytes());
        }
        Ok(*self.checksum.insert(sum.finalize()))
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

    fn optional<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        self.0.contains_key(key).then(|| self.get(key)).transpose()
    }

    fn data_order(&self) -> Result<Option<DataOrder>> {
        let Some(samples) = self.optional("samples")? else { return Ok(None) };
        let (batch_size, seed) = (self.get("batch_size")?, self.optional("shuffle_seed")?);
        Ok(Some(DataOrder { samples, batch_size, seed }))
    }
}

fn damaged(cause: impl Display) -> Error {
    Error::invalid(format_args!("it is cut short, damaged or no safetensors file ({cause})"))
}

/// Reads a file once its start shows that it is a checkpoint which this release can read.
fn read(path: &Path) -> Result<(Notes, Vec<u8>, Reservation)> {
    let mut file = File::open(path).map_err(Error::invalid)?;
    let mut bytes = ForeignFormat::prefix(&mut file).map_err(Error::invalid)?;
    // A header's length may begin as a pickle or gzip does.
    match ForeignFormat::recognise(&bytes).filter(|_| bytes.get(8) != Some(&b'{')) {
        Some(it @ (ForeignFormat::GitLfsPointer | ForeignFormat::Html)) => Err(Error::invalid(it)),
        Some(ForeignFormat::PyTorch) => Err(Error::invalid("it is PyTorch's, not tilegraph's")),
        _ => Ok(()),
    }?;
    let header_len = bytes.first_chunk().map_or(u64::MAX, |&length| u64::from_le_bytes(length));
    if header_len > MAX_HEADER_BYTES {
        return Err(damaged("it has no header"));
    }
    (&mut file).take(header_len).read_to_end(&mut bytes).map_err(Error::invalid)?;
    let header = bytes[8..].get(..header_len as usize).ok_or_else(|| damaged("in its header"))?;
    // A later version may have types of tensor that this one does not know.
    let mut header: BTreeMap<String, serde_json::Value> =
        serde_json::from_slice(header).map_err(damaged)?;
    let notes = header.remove(METADATA).map(serde_json::from_value).transpose();
    let notes = Notes(notes.map_err(damaged)?.unwrap_or_default());
    require!(
        notes.0.get("format").is_some_and(|format| format == FORMAT),
        "it is a safetensors file, but not a checkpoint of tilegraph's"
    );
    let version: NonZeroU32 = notes.get("version")?;
    require!(
        version.get() <= VERSION,
        "it has format version {version}, but this release reads up to {VERSION}; upgrade tilegraph"
    );

    let len = file.metadata().map_err(Error::invalid)?.len();
    let counted = memory::reserve(len.try_into().unwrap_or(usize::MAX)).map_err(Error::invalid)?;
    file.read_to_end(&mut bytes).map_err(Error::invalid)?;
    Ok((notes, bytes, counted))
}

/// The tensors of a checkpoint, if it is whole.
fn tensors(bytes: &[u8]) -> Result<SafeTensors<'_>> {
    let tensors = SafeTensors::deserialize(bytes).map_err(damaged)?;
    let (contents, sum) = bytes.split_at(bytes.len() - CHECKSUM_BYTES);
    require!(
        crc32fast::hash(contents).to_le_bytes() == sum,
        "it is damaged: its checksum is wrong"
    );
    Ok(tensors)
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
