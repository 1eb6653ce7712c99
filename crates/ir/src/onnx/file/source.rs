//! The bytes of a model, in a file or in memory, and decoding them without reading the large tensors.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use formats::OpenFile;
use prost::Message;

use crate::onnx::OnnxError;

const WINDOW_BYTES: usize = 1 << 14;
/// A window always shows this much, unless the file ends, so that a length can be peeked at.
const LOOKAHEAD: usize = 10;

#[derive(Debug)]
pub(crate) struct FileReader {
    path: PathBuf,
    len: usize,
    contents: Contents,
}

#[derive(Debug)]
enum Contents {
    File(OpenFile),
    Memory(Bytes),
}

impl FileReader {
    pub(crate) fn open(path: &Path) -> Result<Self, OnnxError> {
        let open = || {
            let mut file = File::open(path)?;
            if !file.metadata()?.is_file() {
                // A pipe cannot be read twice. No protobuf message is longer than this.
                let mut bytes = Vec::new();
                (&mut file).take(1 << 31).read_to_end(&mut bytes)?;
                return Ok(Self { path: path.into(), ..Self::from_bytes(bytes.into()) });
            }
            let file = OpenFile::new(path, file)?;
            let len = usize::try_from(file.bytes()).map_err(io::Error::other)?;
            Ok(Self { path: path.into(), len, contents: Contents::File(file) })
        };
        open().map_err(|cause| OnnxError::Read { path: path.into(), cause })
    }

    pub(crate) fn from_bytes(bytes: Bytes) -> Self {
        Self { path: "<memory>".into(), len: bytes.len(), contents: Contents::Memory(bytes) }
    }

    /// Gives up the descriptor. Each read then opens the file anew.
    pub(super) fn closed(self) -> Self {
        match self.contents {
            Contents::File(file) => Self { contents: Contents::File(file.closed()), ..self },
            _ => self,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Fills `bytes` from `offset`, which the caller has checked against the length.
    pub(crate) fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), OnnxError> {
        match &self.contents {
            Contents::File(file) => file.read(offset as u64, bytes).map_err(|error| match error {
                formats::Error::Read { path, cause, .. } => OnnxError::Read { path, cause },
                _ => OnnxError::FileChanged { path: self.path.clone() },
            }),
            Contents::Memory(all) => {
                bytes.copy_from_slice(&all[offset..][..bytes.len()]);
                Ok(())
            }
        }
    }

    /// Decodes the whole file. The inner error is for bytes that are not such a message.
    pub(crate) fn decode<M: Message + Default>(&self) -> Result<Result<M, String>, OnnxError> {
        let mut window = Window { source: self, bytes: Vec::new(), start: 0, at: 0, failure: None };
        window.advance(0);
        let message = M::decode(&mut window).map_err(|error| error.to_string());
        window.failure.map_or(Ok(message), Err)
    }
}

/// A file as a `Buf`. What is stepped over is never read.
struct Window<'a> {
    source: &'a FileReader,
    bytes: Vec<u8>,
    start: usize,
    at: usize,
    /// A `Buf` cannot fail, so after an error it shows zeros, which no message accepts for long.
    failure: Option<OnnxError>,
}

impl Buf for Window<'_> {
    fn remaining(&self) -> usize {
        self.source.len - self.at
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.at - self.start..]
    }

    fn advance(&mut self, count: usize) {
        self.at += count;
        if self.at + LOOKAHEAD.min(self.remaining()) > self.start + self.bytes.len()
            || self.remaining() == 0
        {
            self.start = self.at;
            self.bytes.resize(WINDOW_BYTES.min(self.remaining()), 0);
            if let Err(error) = self.source.read(self.start, &mut self.bytes) {
                self.bytes.fill(0);
                self.failure.get_or_insert(error);
            }
        }
    }
}
