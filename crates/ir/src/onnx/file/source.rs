//! An open file, whose parts are read when they are wanted.
//!
//! Reading, unlike mapping, leaves none of the file resident, and cannot fault if the file shrinks.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::{Buf, Bytes};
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
    /// While it is open, a file that is replaced under its name stays readable.
    Open(File, Stamp),
    Closed(Stamp),
    Memory(Bytes),
}

#[derive(Debug, PartialEq)]
struct Stamp(u64, Option<SystemTime>);

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|metadata| Self(metadata.len(), metadata.modified().ok()))
    }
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
            let stamp = Stamp::of(&file)?;
            let len = usize::try_from(stamp.0).map_err(io::Error::other)?;
            Ok(Self { path: path.into(), len, contents: Contents::Open(file, stamp) })
        };
        open().map_err(|cause| OnnxError::Read { path: path.into(), cause })
    }

    pub(crate) fn from_bytes(bytes: Bytes) -> Self {
        Self { path: "<memory>".into(), len: bytes.len(), contents: Contents::Memory(bytes) }
    }

    /// Gives up the descriptor. Each read then opens the file anew.
    pub(super) fn closed(self) -> Self {
        match self.contents {
            Contents::Open(_, stamp) => Self { contents: Contents::Closed(stamp), ..self },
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
        let unreadable = |cause| OnnxError::Read { path: self.path.clone(), cause };
        let mut read = |file: &File, stamp: &Stamp| {
            let outcome = read_at(file, offset as u64, bytes);
            if Stamp::of(file).map_err(unreadable)? != *stamp {
                return Err(OnnxError::FileChanged { path: self.path.clone() });
            }
            outcome.map_err(unreadable)
        };
        match &self.contents {
            Contents::Open(file, stamp) => read(file, stamp),
            Contents::Closed(stamp) => read(&File::open(&self.path).map_err(unreadable)?, stamp),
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

#[cfg(unix)]
fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(not(unix))]
use seek_and_read as read_at;

#[cfg(any(test, not(unix)))]
fn seek_and_read(mut file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    use std::sync::{Mutex, PoisonError};
    static CURSOR: Mutex<()> = Mutex::new(());
    let _held = CURSOR.lock().unwrap_or_else(PoisonError::into_inner);
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    file.read_exact(bytes)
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn the_portable_read_starts_at_its_offset() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"abcdef").unwrap();
        let mut bytes = [0; 3];
        super::seek_and_read(&file, 2, &mut bytes).unwrap();
        assert_eq!(&bytes, b"cde");
        assert!(super::seek_and_read(&file, 4, &mut bytes).is_err());
    }
}
