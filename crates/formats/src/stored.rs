//! A tensor that stays in its file until it is read.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::gguf::BlockType;
use crate::{Array, BlockFormat, Blocks, DType, Error, OpenFile, Result};

/// How a [`StoredTensor`] holds its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// As they are.
    Plain(DType),
    /// Quantised along the last dimension.
    Blocks(BlockFormat),
    /// In a way that cannot be read.
    Unsupported,
}

#[derive(Clone, Debug)]
pub(crate) enum FileType {
    Plain(DType),
    Blocks(BlockType),
    Unsupported(String),
}

/// A tensor of a [safetensors](crate::safetensors) or [GGUF](crate::gguf) file, which lies wholly within
/// that file. It is cheap to clone, and any threads may read it.
#[derive(Clone, Debug)]
pub struct StoredTensor {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) file_type: FileType,
    pub(crate) file: Arc<OpenFile>,
    pub(crate) start: u64,
    /// The rows in each group whose halves the file interleaves.
    pub(crate) interleaved: Option<usize>,
}

impl StoredTensor {
    /// Its name in the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its sizes, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The file that holds it.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// How it holds its elements.
    pub fn encoding(&self) -> Encoding {
        match self.file_type {
            FileType::Plain(dtype) => Encoding::Plain(dtype),
            FileType::Blocks(kind) => Encoding::Blocks(kind.format()),
            FileType::Unsupported(_) => Encoding::Unsupported,
        }
    }

    /// The name of its type, such as `bf16` or `Q4_K`.
    pub fn type_name(&self) -> &str {
        match &self.file_type {
            FileType::Plain(dtype) => dtype.name(),
            FileType::Blocks(kind) => kind.name,
            FileType::Unsupported(name) => name,
        }
    }

    /// The bytes that it takes in the file, or 0 if its type is not supported.
    pub fn bytes(&self) -> u64 {
        self.checked_bytes().unwrap_or(0)
    }

    /// All its values. Those of blocks become `f32`.
    pub fn read(&self) -> Result<Array> {
        if let FileType::Plain(dtype) = self.file_type {
            let mut array = Array::zeros(dtype, &self.shape)?;
            return self.read_bytes(0, array.as_mut_bytes()).map(|()| array);
        }
        let rows = self.shape.iter().rev().skip(1).product();
        Array::from_vec(&self.shape, self.read_blocks(0..rows)?.to_floats())
    }

    /// Fills `bytes` with those of a [plain](Encoding::Plain) tensor from `offset` on.
    pub fn read_bytes(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let is_within =
            offset.checked_add(bytes.len()).is_some_and(|end| end as u64 <= self.bytes());
        if !is_within || !matches!(self.file_type, FileType::Plain(_)) {
            return Err(self.refuse(format_args!("has no {} plain bytes at {offset}", bytes.len())));
        }
        self.read_at(offset as u64, bytes)
    }

    /// Some rows of a tensor in [blocks](Encoding::Blocks). A row runs along the last dimension.
    pub fn read_blocks(&self, rows: Range<usize>) -> Result<Blocks> {
        let all: usize = self.shape.iter().rev().skip(1).product();
        let (FileType::Blocks(kind), Some(width), true) =
            (&self.file_type, self.shape.last(), rows.start <= rows.end && rows.end <= all)
        else {
            return Err(
                self.refuse(format_args!("has no rows {rows:?} of blocks that can be read"))
            );
        };
        let row_bytes = width / kind.elements * kind.bytes;
        let mut bytes = Array::zeros(DType::U8, &[rows.len(), row_bytes])?;
        self.read_at(rows.start as u64 * row_bytes as u64, bytes.as_mut_bytes())?;
        Ok(kind.decode(bytes.as_bytes()))
    }

    /// The tensor in which each `group` of positions along the first dimension has its even ones first. That
    /// undoes what GGUF does to the heads of a Llama's queries and keys.
    #[doc(hidden)] // For `models`.
    pub fn deinterleaved(self, group: usize) -> Result<Self> {
        let least_rank = if let FileType::Blocks(_) = self.file_type { 2 } else { 1 };
        let rows = self.shape.first().filter(|_| self.shape.len() >= least_rank);
        if group == 0 || !group.is_multiple_of(2) || rows.is_none_or(|it| !it.is_multiple_of(group))
        {
            return Err(self.refuse(format_args!(
                "has the shape {:?}, and so no heads of {group}",
                self.shape
            )));
        }
        Ok(Self { interleaved: Some(group), ..self })
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let Some(group) = self.interleaved.filter(|_| !bytes.is_empty()) else {
            return self.file.read(self.start + offset, bytes);
        };
        let row = (self.bytes() / self.shape[0] as u64) as usize;
        let skipped = (offset % (group * row) as u64) as usize;
        let mut stored = vec![0; (skipped + bytes.len()).next_multiple_of(group * row)];
        self.file.read(self.start + offset - skipped as u64, &mut stored)?;
        let mut done = 0;
        while done < bytes.len() {
            let (number, within) = ((skipped + done) / row, (skipped + done) % row);
            let (place, len) = (number % group, (row - within).min(bytes.len() - done));
            let source = number - place + place % (group / 2) * 2 + place / (group / 2);
            bytes[done..][..len].copy_from_slice(&stored[source * row + within..][..len]);
            done += len;
        }
        Ok(())
    }

    /// Gives nothing if its sizes overflow, even where one of them is 0.
    pub(crate) fn checked_bytes(&self) -> Option<u64> {
        let mut sizes = self.shape.iter().filter(|&&size| size > 0);
        let len = sizes.try_fold(1usize, |all, &size| all.checked_mul(size))?;
        let len = if self.shape.contains(&0) { 0 } else { len as u64 };
        match self.file_type {
            FileType::Plain(dtype) => len.checked_mul(dtype.size() as u64),
            FileType::Blocks(kind) => (len / kind.elements as u64).checked_mul(kind.bytes as u64),
            FileType::Unsupported(_) => Some(0),
        }
    }

    /// Says what is wrong, unless it lies within its file.
    pub(crate) fn check_fits(&self) -> Result<(), String> {
        let (name, len) = (self.name.escape_debug(), self.file.bytes());
        match self.checked_bytes().and_then(|bytes| bytes.checked_add(self.start)) {
            Some(end) if end <= len => Ok(()),
            Some(end) => Err(format!(
                "it has {len} bytes, but the tensor `{name}` ends at {end}; it is cut short, so copy or \
                 download it again"
            )),
            None => Err(format!("the tensor `{name}` has the impossible shape {:?}", self.shape)),
        }
    }

    fn refuse(&self, problem: std::fmt::Arguments<'_>) -> Error {
        let problem =
            format!("the tensor `{}`, of type {}, {problem}", self.name, self.type_name());
        Error::BadFile { path: self.path().into(), line: None, problem }
    }
}
