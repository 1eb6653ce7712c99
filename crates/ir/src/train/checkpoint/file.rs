//! Reading a checkpoint's file, a tensor at a time.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::num::NonZeroU32;
use std::path::Path;
use std::str::FromStr;

use formats::{Array, ForeignFormat};
use safetensors::tensor::TensorInfo;

use super::{CHECKSUM, CHECKSUM_BYTES, FORMAT, METADATA, VERSION, stored_type};
use crate::error::require;
use crate::{DataOrder, Error, Result, ValueInfo};

/// The limit of safetensors itself.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The metadata of a checkpoint.
pub(super) struct Notes(pub(super) HashMap<String, String>);

impl Notes {
    pub(super) fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        let text = self.0.get(key).map_or("", String::as_str);
        text.parse()
            .map_err(|cause| Error::invalid(format_args!("its `{key}` is unreadable: {cause}")))
    }

    pub(super) fn optional<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        self.0.contains_key(key).then(|| self.get(key)).transpose()
    }

    pub(super) fn data_order(&self) -> Result<Option<DataOrder>> {
        let Some(samples) = self.optional("samples")? else { return Ok(None) };
        let (batch_size, seed) = (self.get("batch_size")?, self.optional("shuffle_seed")?);
        Ok(Some(DataOrder { checksum: self.optional("data_checksum")?, samples, batch_size, seed }))
    }
}

fn damaged(cause: impl Display) -> Error {
    Error::invalid(format_args!("it is cut short, damaged or no safetensors file ({cause})"))
}

/// An open file whose header says that it is a checkpoint.
pub(super) struct Checkpoint {
    file: File,
    pub(super) notes: Notes,
    /// A later version may have types of tensor that this one does not know.
    entries: BTreeMap<String, serde_json::Value>,
    /// Where the tensors start.
    start: u64,
}

impl Checkpoint {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path).map_err(Error::invalid)?;
        let mut bytes = ForeignFormat::prefix(&mut file).map_err(Error::invalid)?;
        // A header's length may begin as a pickle or gzip does.
        match ForeignFormat::recognise(&bytes).filter(|_| bytes.get(8) != Some(&b'{')) {
            Some(it @ (ForeignFormat::GitLfsPointer | ForeignFormat::Html)) => {
                Err(Error::invalid(it))
            }
            Some(ForeignFormat::PyTorch) => Err(Error::invalid("it is PyTorch's, not tilegraph's")),
            _ => Ok(()),
        }?;
        let header_len = bytes.first_chunk().map_or(u64::MAX, |&length| u64::from_le_bytes(length));
        if header_len > MAX_HEADER_BYTES {
            return Err(damaged("it has no header"));
        }
        (&mut file).take(header_len).read_to_end(&mut bytes).map_err(Error::invalid)?;
        let header =
            bytes[8..].get(..header_len as usize).ok_or_else(|| damaged("in its header"))?;
        let mut entries: BTreeMap<String, serde_json::Value> =
            serde_json::from_slice(header).map_err(damaged)?;
        let notes = entries.remove(METADATA).map(serde_json::from_value).transpose();
        let notes = Notes(notes.map_err(damaged)?.unwrap_or_default());
        require!(
            notes.0.get("format").is_some_and(|format| format == FORMAT),
            "it is a safetensors file, but not a checkpoint of tilegraph's"
        );
        entries.remove(CHECKSUM);
        Ok(Self { file, notes, entries, start: 8 + header_len })
    }

    /// An error unless this release can read it, and it is whole.
    pub(super) fn verify(&self) -> Result<()> {
        let version: NonZeroU32 = self.notes.get("version")?;
        require!(
            version.get() <= VERSION,
            "it has format version {version}, but this release reads up to {VERSION}; upgrade tilegraph"
        );
        let (mut end, len) = (0, self.file.metadata().map_err(Error::invalid)?.len());
        for name in self.names() {
            end = end.max(self.entry(name)?.data_offsets.1 as u64);
        }
        let end = end.saturating_add(self.start);
        if len.checked_sub(end) != Some(CHECKSUM_BYTES as u64) {
            return Err(damaged(format_args!("it has {len} bytes, but its tensors end at {end}")));
        }
        let (mut sum, mut buffer, mut stated) =
            (crc32fast::Hasher::new(), vec![0; 1 << 18], [0; CHECKSUM_BYTES]);
        for start in (0..end).step_by(buffer.len()) {
            let len = (end - start).min(buffer.len() as u64) as usize;
            self.read_at(start, &mut buffer[..len])?;
            sum.update(&buffer[..len]);
        }
        self.read_at(end, &mut stated)?;
        require!(sum.finalize().to_le_bytes() == stated, "it is damaged: its checksum is wrong");
        Ok(())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// An error unless the tensor `name`, which it has, is of this type and shape. Returns its place.
    pub(super) fn locate(&self, name: &str, info: &ValueInfo) -> Result<u64> {
        let TensorInfo { dtype, shape, data_offsets: (start, end) } = self.entry(name)?;
        require!(
            (dtype, &shape[..]) == (stored_type(info.dtype())?, info.shape()),
            "it is for another model: its `{name}` is {}{shape:?}, not {info}",
            dtype.to_string().to_lowercase()
        );
        let fits = end.checked_sub(start) == Some(info.bytes());
        fits.then(|| self.start + start as u64).ok_or_else(|| damaged(format_args!("in `{name}`")))
    }

    pub(super) fn read(&self, name: &str, info: &ValueInfo) -> Result<Array> {
        let (place, mut array) =
            (self.locate(name, info)?, Array::zeros(info.dtype(), info.shape())?);
        self.read_at(place, array.as_mut_bytes()).map(|()| array)
    }

    fn entry(&self, name: &str) -> Result<TensorInfo> {
        serde_json::from_value(self.entries[name].clone()).map_err(damaged)
    }

    fn read_at(&self, place: u64, bytes: &mut [u8]) -> Result<()> {
        let mut file = &self.file;
        file.seek(SeekFrom::Start(place))
            .and_then(|_| file.read_exact(bytes))
            .map_err(Error::invalid)
    }
}
