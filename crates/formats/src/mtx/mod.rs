//! Matrix Market's `.mtx` files.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("a.mtx");
//! std::fs::write(&path, "%%MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 0.5\n")?;
//! let matrix = formats::mtx::read(&path)?;
//! assert_eq!((matrix.shape(), matrix.entries()), ([2, 2], &[(0, 1, 0.5), (1, 0, 0.5)][..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod banner;
mod defect;
mod lines;
mod number;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use kernels::memory::{self, Reservation, Shortage};

use self::banner::{Banner, Field, Symmetry};
use self::defect::Defect;
use self::lines::Lines;
use crate::error::Failure;
use crate::{Error, ForeignFormat, Result};

/// A row, a column and a value. Rows and columns count from 0.
pub type Entry = (u32, u32, f64);

/// The whole matrix that a file describes.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    shape: [usize; 2],
    entries: Vec<Entry>,
}

impl Matrix {
    /// The numbers of rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The entries in order of row and then column, with no position twice.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The [entries](Self::entries), without a copy.
    pub fn into_entries(self) -> Vec<Entry> {
        self.entries
    }
}

/// Reads a real, integer or pattern matrix from a file or a pipe, compressed with gzip or not.
///
/// A symmetric or skew-symmetric matrix is mirrored, duplicates are summed, and a pattern's entries
/// are 1. Zeros are kept if the file lists coordinates, and dropped if it lists a whole array.
/// Memory is allocated only for entries that are really there, whatever the header claims.
///
/// Letter case, line endings, a byte-order mark, blank lines, comments, the kind of spaces and the
/// order of entries do not matter, and exponents may be Fortran's: `1.5D+3` or `1.5+300`.
pub fn read(path: impl AsRef<Path>) -> Result<Matrix> {
    let path = path.as_ref();
    let (start, text) = open(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    let mut lines = Lines::new(text);
    let parsed = match foreign_defect(&start) {
        Some(defect) => Err(defect.into()),
        None => parse(&mut lines),
    };
    parsed.map_err(|failure| failure.in_file(path, Some(lines.number()).filter(|&line| line > 0)))
}

/// The first bytes of the file's contents, and all of them as text.
fn open(path: &Path) -> io::Result<(Vec<u8>, impl BufRead + use<>)> {
    let (mut start, mut bytes) = peek(Box::new(File::open(path)?))?;
    if ForeignFormat::recognise(&start) == Some(ForeignFormat::Gzip) {
        (start, bytes) = peek(Box::new(MultiGzDecoder::new(bytes)))?;
    }
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok((start, BufReader::with_capacity(1 << 16, text)))
}

fn peek(mut reader: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let start = ForeignFormat::prefix(&mut reader)?;
    Ok((start.clone(), Box::new(io::Cursor::new(start).chain(reader))))
}

fn foreign_defect(start: &[u8]) -> Option<Defect> {
    if start.get(257..263).is_some_and(|magic| matches!(magic, b"ustar\0" | b"ustar ")) {
        return Some(Defect::Archive);
    }
    Some(match ForeignFormat::recognise(start)? {
        ForeignFormat::Zip => Defect::Archive,
        ForeignFormat::Npy => Defect::Python("a dense NumPy array"),
        ForeignFormat::Npz => Defect::Python("an .npz archive"),
        ForeignFormat::PyTorch => Defect::Python("a PyTorch file"),
        ForeignFormat::Pickle => Defect::Python("a Python pickle"),
        format => Defect::Foreign(format),
    })
}

fn parse(lines: &mut Lines<impl BufRead>) -> Result<Matrix, Failure> {
    let banner = Banner::find(lines)?;
    let size_line = lines.next_data()?.ok_or(Defect::NoSize)?;
    let (shape, expected) = banner.sizes(&size_line)?;
    let mut entries = Entries {
        symmetry: banner.symmetry,
        list: Vec::new(),
        counted: Reservation::default(),
        listed: 0,
        expected,
    };
    // An array lists its columns in turn, each from the first row that symmetry does not imply.
    let mut next = [banner.symmetry.first_row(0), 0];
    while let Some(line) = lines.next_data()? {
        if !banner.is_array {
            entries.add(coordinate_entry(&line, banner.field, shape)?)?;
            continue;
        }
        for word in line.split_whitespace() {
            entries.add((next[0] as u32, next[1] as u32, number::value(word, banner.field)?))?;
            entries.drop_trailing_zeros();
            next[0] += 1;
            if next[0] == shape[0] {
                next = [banner.symmetry.first_row(next[1] + 1), next[1] + 1];
            }
        }
    }
    Ok(Matrix { shape, entries: entries.finish()? })
}

fn coordinate_entry(line: &str, field: Field, shape: [usize; 2]) -> Result<Entry, Defect> {
    let mut words = line.split_whitespace();
    let (row, column, value) = match (std::array::from_fn(|_| words.next()), field) {
        ([Some(row), Some(column), None, None], Field::Pattern) => (row, column, None),
        ([Some(row), Some(column), Some(value), None], Field::Real | Field::Integer) => {
            (row, column, Some(value))
        }
        (_, Field::Pattern) => return Err(Defect::fields(line, "a row and a column")),
        _ => return Err(Defect::fields(line, "a row, a column and a value")),
    };
    Ok((
        number::index(row, "row", shape[0])?,
        number::index(column, "column", shape[1])?,
        value.map_or(Ok(1.0), |value| number::value(value, field))?,
    ))
}

/// The entries read so far, with their mirror images.
struct Entries {
    symmetry: Symmetry,
    list: Vec<Entry>,
    counted: Reservation,
    listed: u64,
    expected: u64,
}

impl Entries {
    fn add(&mut self, (row, column, value): Entry) -> Result<(), Failure> {
        if self.listed == self.expected {
            return Err(Defect::TooManyEntries { expected: self.expected }.into());
        }
        self.listed += 1;
        if self.list.capacity() - self.list.len() < 2 {
            let what = || "the entries".into();
            self.grow().map_err(|cause| Error::OutOfMemory { what: what(), cause })?;
        }
        self.list.push((row, column, value));
        match self.symmetry {
            Symmetry::Skew if row == column && value != 0.0 => {
                return Err(Defect::SkewDiagonal.into());
            }
            Symmetry::Skew if row != column => self.list.push((column, row, -value)),
            Symmetry::Symmetric if row != column => self.list.push((column, row, value)),
            _ => {}
        }
        Ok(())
    }

    /// Makes room for half as many entries again, and counts that with the room to sort them.
    fn grow(&mut self) -> Result<(), Shortage> {
        let more = self.list.len() / 2 + 1024;
        let bytes = (self.list.len() + more) * size_of::<Entry>() / 2 * 3;
        self.counted = Reservation::default();
        self.counted = memory::reserve(bytes)?;
        self.list.try_reserve_exact(more).map_err(|_| Shortage::of(bytes))
    }

    fn drop_trailing_zeros(&mut self) {
        while self.list.pop_if(|entry| entry.2 == 0.0).is_some() {}
    }

    fn finish(self) -> Result<Vec<Entry>, Defect> {
        let Self { mut list, listed, expected, .. } = self;
        if listed < expected {
            return Err(Defect::TooFewEntries { expected, found: listed });
        }
        // A stable sort sums duplicates in the file's order.
        list.sort_by_key(|&(row, column, _)| u64::from(row) << 32 | u64::from(column));
        list.dedup_by(|next, kept| {
            ((next.0, next.1) == (kept.0, kept.1)).then(|| kept.2 += next.2).is_some()
        });
        list.shrink_to_fit();
        Ok(list)
    }
}
