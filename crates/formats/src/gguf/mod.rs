//! GGUF, the format of llama.cpp: metadata, and tensors that may be quantised.
//!
//! Versions 2 and 3 are read, in little-endian order. A tensor may be F32, F16, BF16, Q8_0, Q4_0, Q4_1,
//! Q5_0, Q5_1, Q4_K, Q5_K, Q6_K or IQ4_NL. The three K types have scales of scales, whose products are
//! rounded to `f16`.
//!
//! ```no_run
//! let file = formats::gguf::Gguf::open("model.gguf")?;
//! for tensor in file.tensors() {
//!     println!("{} is {:?}", tensor.name(), tensor.read()?.shape());
//! }
//! # Ok::<(), formats::Error>(())
//! ```

mod block_types;
mod metadata;

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

pub(crate) use block_types::BlockType;
use indexmap::IndexMap;
use metadata::Header;
pub use metadata::{Strings, Value};

use crate::error::Failure;
use crate::stored::FileType;
use crate::{ForeignFormat, OpenFile, Result, StoredTensor};

/// What every such file starts with.
#[doc(hidden)] // For `models`.
pub const MAGIC: [u8; 4] = *b"GGUF";
/// The most tensors, and the most keys.
const MAX_ENTRIES: u64 = 1 << 16;
const MAX_RANK: u32 = 4;

/// The header of a GGUF file.
#[derive(Debug)]
pub struct Gguf {
    metadata: IndexMap<String, Value>,
    tensors: Vec<StoredTensor>,
}

impl Gguf {
    /// Reads the metadata and the list of tensors. Together they may take 256 MiB.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref()).map_err(|failure| failure.in_file(path.as_ref(), None))
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.get(key)
    }

    /// Every key with its value, in the file's order.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.metadata.iter().map(|(key, value)| (&**key, value))
    }

    /// The tensors, whose shapes are outermost first, as in NumPy.
    pub fn tensors(&self) -> &[StoredTensor] {
        &self.tensors
    }

    fn read(path: &Path) -> Result<Self, Failure> {
        let mut file = File::open(path)?;
        let open = Arc::new(OpenFile::new(path, file.try_clone()?)?);
        let prefix = ForeignFormat::prefix(&mut file)?;
        if !prefix.starts_with(&MAGIC) {
            return Err(match ForeignFormat::recognise(&prefix) {
                Some(it @ (ForeignFormat::GitLfsPointer | ForeignFormat::Html)) => {
                    Failure::defect(it)
                }
                _ => Failure::defect("it is not a GGUF file"),
            });
        }
        let mut reader = BufReader::with_capacity(1 << 16, prefix.chain(file));
        let mut header = Header::new(&mut reader, open.bytes());
        let (_magic, version) = (header.u32()?, header.u32()?);
        if !(2..=3).contains(&version) {
            return Err(Failure::defect(match version.swap_bytes() {
                2..=3 => "it is big-endian; convert it to little-endian".into(),
                _ => format!("it has GGUF version {version}, but only 2 and 3 can be read"),
            }));
        }
        let (tensors, keys) = (header.u64()?, header.u64()?);
        if tensors.max(keys) > MAX_ENTRIES {
            return Err(Failure::defect(format_args!(
                "it claims {tensors} tensors and {keys} keys, but the limit is {MAX_ENTRIES} of each"
            )));
        }
        let mut metadata = IndexMap::new();
        for _ in 0..keys {
            let key = header.string()?;
            if metadata.insert(key.clone(), header.value()?).is_some() {
                return Err(Failure::defect(format_args!("the key {key:?} appears twice")));
            }
        }
        let tensors = (0..tensors).map(|_| tensor(&mut header, &open));
        let mut tensors = tensors.collect::<Result<Vec<_>, _>>()?;
        let alignment = metadata.get("general.alignment").map_or(Some(32), Value::as_count);
        let alignment = alignment.filter(|it| it.is_power_of_two() && *it <= 1 << 31);
        let alignment =
            alignment.ok_or_else(|| Failure::defect("`general.alignment` is no power of two"))?;
        let (start, mut names) =
            (header.position().next_multiple_of(alignment as u64), HashSet::new());
        for tensor in &mut tensors {
            tensor.start = tensor.start.saturating_add(start);
            tensor.check_fits().map_err(Failure::Defect)?;
            if !names.insert(tensor.name.clone()) {
                return Err(Failure::defect(format_args!(
                    "the tensor {:?} appears twice",
                    tensor.name
                )));
            }
        }
        Ok(Self { metadata, tensors })
    }
}

/// Its start counts from that of the data.
fn tensor(header: &mut Header<'_>, file: &Arc<OpenFile>) -> Result<StoredTensor, Failure> {
    let (name, rank) = (header.string()?, header.u32()?);
    if rank > MAX_RANK {
        return Err(Failure::defect(format_args!(
            "the tensor {name:?} has {rank} dimensions, but the limit is {MAX_RANK}"
        )));
    }
    let size = |_| Ok(usize::try_from(header.u64()?).unwrap_or(usize::MAX));
    let mut shape = (0..rank).map(size).collect::<Result<Vec<_>, Failure>>()?;
    shape.reverse();
    let (file_type, width) =
        (block_types::file_type(header.u32()?), shape.last().map_or(1, |&it| it));
    if let FileType::Blocks(kind) = file_type
        && (width == 0 || !width.is_multiple_of(kind.elements))
    {
        return Err(Failure::defect(format_args!(
            "the tensor {name:?} has rows of {width}, but a block of {} has {}",
            kind.name, kind.elements
        )));
    }
    Ok(StoredTensor {
        name,
        shape,
        file_type,
        file: file.clone(),
        start: header.u64()?,
        interleaved: None,
    })
}
