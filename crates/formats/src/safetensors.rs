//! The safetensors format, in which Hugging Face's models keep their weights.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::error::Failure;
use crate::stored::FileType;
use crate::{DType, ForeignFormat, OpenFile, Result, StoredTensor};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

const TYPES: [(&str, DType); 13] = [
    ("F64", DType::F64),
    ("F32", DType::F32),
    ("F16", DType::F16),
    ("BF16", DType::BF16),
    ("I64", DType::I64),
    ("I32", DType::I32),
    ("I16", DType::I16),
    ("I8", DType::I8),
    ("U64", DType::U64),
    ("U32", DType::U32),
    ("U16", DType::U16),
    ("U8", DType::U8),
    ("BOOL", DType::Bool),
];

/// The tensors of a file. Only its header is read.
pub fn open(path: impl AsRef<Path>) -> Result<Vec<StoredTensor>> {
    list(path.as_ref()).map_err(|failure| failure.in_file(path.as_ref(), None))
}

fn list(path: &Path) -> Result<Vec<StoredTensor>, Failure> {
    let damaged = |why: &dyn std::fmt::Display| {
        Failure::defect(format_args!("it is cut short, damaged or no safetensors file ({why})"))
    };
    let mut file = File::open(path)?;
    let mut bytes = ForeignFormat::prefix(&mut file)?;
    // A header's length may begin as a pickle or gzip does.
    if let Some(foreign @ (ForeignFormat::GitLfsPointer | ForeignFormat::Html)) =
        ForeignFormat::recognise(&bytes)
    {
        return Err(Failure::defect(foreign));
    }
    let len = bytes.first_chunk().map(|&len| u64::from_le_bytes(len));
    let len =
        len.filter(|&it| it <= MAX_HEADER_BYTES).ok_or_else(|| damaged(&"it has no header"))?;
    (&mut file).take(len).read_to_end(&mut bytes)?;
    let header = bytes[8..].get(..len as usize).ok_or_else(|| damaged(&"in its header"))?;
    let mut entries: Map<String, Value> =
        serde_json::from_slice(header).map_err(|it| damaged(&it))?;
    entries.remove("__metadata__");

    let file = Arc::new(OpenFile::new(path, file)?);
    let tensor = |(name, entry): (String, Value)| {
        let numbers = |key: &str| -> Option<Vec<usize>> {
            entry[key].as_array()?.iter().map(|it| it.as_u64()?.try_into().ok()).collect()
        };
        let (Some(kind), Some(shape), Some(&[first, end])) =
            (entry["dtype"].as_str(), numbers("shape"), numbers("data_offsets").as_deref())
        else {
            return Err(damaged(&format_args!("in the entry of {name:?}")));
        };
        let known = TYPES.iter().find(|it| it.0 == kind).map(|it| FileType::Plain(it.1));
        let (is_known, start) = (known.is_some(), (first as u64).saturating_add(8 + len));
        let file_type = known.unwrap_or_else(|| FileType::Unsupported(kind.into()));
        let tensor =
            StoredTensor { name, shape, file_type, file: file.clone(), start, interleaved: None };
        tensor.check_fits().map_err(Failure::Defect)?;
        if is_known && end.checked_sub(first) != usize::try_from(tensor.bytes()).ok() {
            return Err(damaged(&format_args!("{:?} does not fill its place", tensor.name)));
        }
        Ok(tensor)
    };
    entries.into_iter().map(tensor).collect()
}
