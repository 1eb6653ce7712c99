//! An open file, whose parts are read when they are wanted.
//!
//! Reading, unlike mapping, leaves none of the file resident, and cannot fault if the file shrinks.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::{Error, Result};

/// A regular file that any threads may read, for as long as nobody changes it.
#[derive(Debug)]
pub struct OpenFile {
    path: PathBuf,
    /// While it is open, a file that is replaced under its name stays readable.
    file: Option<File>,
    stamp: Stamp,
}

#[derive(Debug, PartialEq)]
struct Stamp(u64, Option<SystemTime>);

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|metadata| Self(metadata.len(), metadata.modified().ok()))
    }
}

impl OpenFile {
    /// Takes the file that was opened at `path`.
    pub fn new(path: &Path, file: File) -> io::Result<Self> {
        Ok(Self { path: path.into(), stamp: Stamp::of(&file)?, file: Some(file) })
    }

    /// Gives up the descriptor. Each read then opens the file anew.
    pub fn closed(self) -> Self {
        Self { file: None, ..self }
    }

    /// Where it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its length.
    pub fn bytes(&self) -> u64 {
        self.stamp.0
    }

    /// Fills `bytes` from `offset` on.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let unreadable = |cause| Error::Read { path: self.path.clone(), cause };
        let mut read = |file: &File| {
            let outcome = read_at(file, offset, bytes);
            if Stamp::of(file).map_err(unreadable)? != self.stamp {
                return Err(Error::FileChanged { path: self.path.clone() });
            }
            outcome.map_err(unreadable)
        };
        match &self.file {
            Some(file) => read(file),
            None => read(&File::open(&self.path).map_err(unreadable)?),
        }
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
    io::Read::read_exact(&mut file, bytes)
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
