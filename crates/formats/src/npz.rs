//! NumPy's `.npz` archives of named arrays.
//!
//! ```no_run
//! let archive = formats::npz::Archive::open("batch.npz")?;
//! for name in archive.names() {
//!     println!("{name}: {:?}", archive.read(name)?);
//! }
//! # Ok::<(), formats::Error>(())
//! ```

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::DeflateDecoder;
use indexmap::IndexMap;
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipArchiveEntryWayfinder};

use crate::error::Failure;
use crate::{Array, Error, ForeignFormat, Result, npy};

/// Deflate makes at most this many bytes of one, so an entry that claims more is refused unread.
const MAX_EXPANSION: u64 = 1032;

/// An open file of `numpy.savez` or `numpy.savez_compressed`. Each array is read when it is asked
/// for, so one that cannot be read does not keep the others from it.
pub struct Archive {
    path: PathBuf,
    len: u64,
    zip: ZipArchive<FileReader>,
    entries: IndexMap<String, (ZipArchiveEntryWayfinder, CompressionMethod)>,
}

impl Archive {
    /// Reads the list of arrays. Entries that are not `.npy` files are left out of it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::list(path).map_err(|failure| failure.in_file(path, None))
    }

    /// The names of the arrays, in the order in which they were saved.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// One array, as [`npy::read`] would give it. Its checksum is checked.
    pub fn read(&self, name: &str) -> Result<Array> {
        let &(place, method) = self.entries.get(name).ok_or_else(|| Error::UnknownArray {
            path: self.path.clone(),
            name: name.into(),
            names: self.entries.keys().cloned().collect(),
        })?;
        let within = |problem| Failure::Defect(format!("in `{}`, {problem}", name.escape_debug()));
        let failure = |failure| match failure {
            Failure::Io(cause) if cause.raw_os_error().is_none() => within(damaged(cause)),
            Failure::Defect(problem) => within(problem),
            other => other,
        };
        self.read_entry(place, method).map_err(|it| failure(it).in_file(&self.path, None))
    }

    fn list(path: &Path) -> Result<Self, Failure> {
        let file = File::open(path)?;
        let (metadata, prefix) = (file.metadata()?, ForeignFormat::prefix(&file)?);
        let foreign = ForeignFormat::recognise(&prefix);
        match foreign {
            None if prefix.is_empty() => return Err(Failure::defect("it is empty")),
            None => return Err(Failure::defect("it is no .npz archive; use `numpy.savez`")),
            Some(ForeignFormat::Npz | ForeignFormat::Zip) if metadata.is_file() => {}
            Some(ForeignFormat::Npz | ForeignFormat::Zip) => {
                return Err(Failure::defect("an archive cannot be read from a pipe"));
            }
            Some(other) => return Err(Failure::defect(other)),
        }
        let damaged = |cause| Failure::Defect(damaged(cause));
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let zip = ZipArchive::from_file(file, &mut buffer).map_err(damaged)?;
        let (mut records, mut count, mut entries) = (zip.entries(&mut buffer), 0, IndexMap::new());
        while let Some(record) = records.next_entry().map_err(damaged)? {
            count += 1;
            let file = String::from_utf8_lossy(record.file_path().as_bytes());
            // macOS adds a shadow of each file to a folder that it compresses.
            if let Some(name) = file.strip_suffix(".npy").filter(|it| !it.starts_with("__MACOSX/"))
            {
                // As in NumPy, the last of a name wins.
                entries.insert(name.to_owned(), (record.wayfinder(), record.compression_method()));
            }
        }
        if count < zip.entries_hint() {
            return Err(Failure::defect("it is damaged: its list of arrays ends early"));
        }
        if count > 0 && entries.is_empty() {
            return Err(Failure::defect(ForeignFormat::Zip));
        }
        Ok(Self { path: path.into(), len: metadata.len(), zip, entries })
    }

    fn read_entry(
        &self,
        place: ZipArchiveEntryWayfinder,
        method: CompressionMethod,
    ) -> Result<Array, Failure> {
        let entry = self.zip.get_entry(place).map_err(|it| Failure::Defect(damaged(it)))?;
        let (bytes, expansion): (Box<dyn Read>, _) = match method {
            CompressionMethod::STORE => (Box::new(entry.reader()), 1),
            CompressionMethod::DEFLATE => {
                (Box::new(DeflateDecoder::new(entry.reader())), MAX_EXPANSION)
            }
            _ => {
                let remedy = "save it with `numpy.savez_compressed`";
                return Err(Failure::Defect(format!("the compression is {method}; {remedy}")));
            }
        };
        let (claimed, stored) =
            (place.uncompressed_size_hint(), place.compressed_size_hint().min(self.len));
        if claimed > stored.saturating_mul(expansion) {
            return Err(Failure::Defect(format!(
                "{stored} bytes cannot hold the {claimed} claimed"
            )));
        }
        let mut bytes = entry.verifying_reader(bytes);
        let array = npy::decode(&mut bytes, Some(claimed))?;
        // The checksum is compared at the end of the entry.
        io::copy(&mut bytes, &mut io::sink())?;
        Ok(array)
    }
}

fn damaged(cause: impl fmt::Display) -> String {
    format!("the archive is cut short or damaged ({cause})")
}

impl fmt::Debug for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Archive({}, {:?})", self.path.display(), self.entries.keys())
    }
}
