//! The safetensors format, in which Hugging Face's models keep their weights.
//!
//! ```
//! use formats::{Error, safetensors};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("model.safetensors");
//! safetensors::write::<Error>(&path, &[("bias", &[2])], |_| Ok(vec![1.0, 2.0]))?;
//! assert_eq!(safetensors::open(&path)?[0].read()?.as_slice::<f32>()?, [1.0, 2.0]);
//! assert!(safetensors::write::<Error>(&path, &[("bias", &[][..]); 2], |_| Ok(vec![0.0])).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::error::Failure;
use crate::stored::FileType;
use crate::{DType, Error, ForeignFormat, OpenFile, Result, StoredTensor, write_atomically};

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

/// Writes a file whole or not at all, as PyTorch's. Its tensors have these names and shapes, and are of `f32`.
/// `values` gives each one's by its number, so only one is in memory at a time.
pub fn write<E: From<Error>>(
    path: impl AsRef<Path>,
    tensors: &[(&str, &[usize])],
    mut values: impl FnMut(usize) -> Result<Vec<f32>, E>,
) -> Result<(), E> {
    let (mut header, mut end) = (json!({"__metadata__": {"format": "pt"}}), 0);
    let len = |shape: &[usize]| shape.iter().product::<usize>();
    for &(name, shape) in tensors {
        if !header[name].is_null() {
            let problem = format_args!("the name `{name}` is taken; give each tensor its own");
            return Err(Failure::defect(problem).in_file(path.as_ref(), None).into());
        }
        header[name] =
            json!({"dtype": "F32", "shape": shape, "data_offsets": [end, end + 4 * len(shape)]});
        end += 4 * len(shape);
    }
    let (mut header, mut failure) = (header.to_string().into_bytes(), None);
    header.resize(header.len().next_multiple_of(8), b' ');
    let written = write_atomically(path, |writer| {
        writer.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header].concat())?;
        tensors.iter().enumerate().try_for_each(|(number, &(name, shape))| {
            let own =
                values(number).map_err(|it| failure = Some(it)).or(Err(io::ErrorKind::Other))?;
            match own.len() == len(shape) {
                true => writer.write_all(bytemuck::cast_slice(&own)),
                false => Err(io::Error::other(format!(
                    "{} values were given for `{name}` {shape:?}",
                    own.len()
                ))),
            }
        })
    });
    failure.map_or_else(|| Ok(written?), Err)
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
