//! Reading a bucket of indices, none of which is trusted.

use std::ops::Range;

use crate::{Error, Result};

/// The upper byte of a bucket's first word. The lower byte is the block size.
pub(super) const VERSION: u16 = 1 << 8;
pub(super) const HEADER_WORDS: usize = 3;
pub(super) const ENTRY_WORDS: usize = 10;

/// The positions of some square blocks of a sparse matrix, as 16-bit words.
///
/// The values lie apart, in *slots* of one row-major block each. A bucket is a list of *sections*.
/// A section holds blocks from one rectangle of the matrix, and counts rows and columns from that
/// rectangle's corner. Its rows are grouped in *runs* of equal length, so that a kernel's loops are
/// predictable and it can work on several rows at once, with no padding.
///
/// | part | words; a `*` takes two, the low one first |
/// |---|---|
/// | header | 256 × version + block size, sections* |
/// | for each section | first row*, first column*, height, width, runs, rows, blocks* |
/// | then for each section | (blocks in a row, rows) for each run; each row; each block's column |
///
/// All counts are of blocks, and slots follow the order of the columns. Words after the last section
/// are ignored, and a bucket of zeros is empty. Nothing depends on the SIMD level. Any words at all
/// are safe to use: a section is checked each time, before a kernel follows its indices.
#[derive(Clone, Copy, Debug)]
pub struct Bucket<'a> {
    directory: &'a [[u16; ENTRY_WORDS]],
    bodies: &'a [u16],
    pub(super) shape: [usize; 2],
    pub(super) block: usize,
    pub(super) slots: usize,
}

/// A rectangle of a sparse matrix, in elements. It selects the sections whose corners it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Window {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// A section whose sizes fit its bucket and its matrix, but whose indices are unchecked.
pub(super) struct Entry<'a> {
    number: usize,
    pub(super) window: Window,
    pub(super) slots: Range<usize>,
    block: usize,
    runs: &'a [[u16; 2]],
    rows: &'a [u16],
    columns: &'a [u16],
}

/// The proof that an entry's runs add up, and that each of its indices lies within its window.
#[derive(Clone, Copy)]
pub(super) struct Section<'a>(&'a Entry<'a>);

/// Rows with `length` blocks each, in slots from `first_slot` on.
pub(super) struct Run<'a> {
    pub(super) length: usize,
    pub(super) rows: &'a [u16],
    /// `length` for each row.
    pub(super) columns: &'a [u16],
    pub(super) first_slot: usize,
}

impl<'a> Bucket<'a> {
    /// The block sizes that the kernels take.
    pub const BLOCK_SIZES: [usize; 4] = [1, 4, 8, 16];

    /// The most blocks along either side of a section.
    pub const MAX_SECTION_SIDE: usize = 1 << 15;

    /// The bucket that `words` hold, of a matrix of `shape` elements, with room for `slots` blocks.
    ///
    /// # Errors
    /// An unknown block size, or a corrupt header.
    pub fn new(words: &'a [u16], shape: [usize; 2], block: usize, slots: usize) -> Result<Self> {
        if !Self::BLOCK_SIZES.contains(&block) {
            return Err(Error::BlockSize { block });
        }
        let Some((&[tag, low, high], rest)) = words.split_first_chunk::<HEADER_WORDS>() else {
            return Err(corrupt(format!("{} words cannot hold a header", words.len())));
        };
        let (sections, expected) = (join(low, high), VERSION | block as u16);
        if tag != expected && (tag, sections) != (0, 0) {
            return Err(corrupt(format!("the first word is {tag:#06x}, not {expected:#06x}")));
        }
        let Some(directory) = rest.as_chunks().0.get(..sections) else {
            return Err(corrupt(format!("{} words cannot hold {sections} sections", words.len())));
        };
        Ok(Self { directory, bodies: &rest[sections * ENTRY_WORDS..], shape, block, slots })
    }

    /// Whether `window` selects any section.
    pub fn has_blocks_in(&self, window: &Window) -> Result<bool> {
        for entry in self.entries() {
            if entry?.is_selected_by(window)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The row and column of the block in each slot that is in use, counted in blocks.
    pub fn positions(&self) -> Result<Vec<[usize; 2]>> {
        let mut positions = Vec::new();
        for entry in self.entries() {
            let entry = entry?;
            let [top, left] =
                [&entry.window.rows, &entry.window.columns].map(|side| side.start / self.block);
            for run in entry.check()?.runs() {
                for (&row, columns) in run.rows.iter().zip(run.columns.chunks(run.length)) {
                    let row = top + usize::from(row);
                    positions.extend(columns.iter().map(|&at| [row, left + usize::from(at)]));
                }
            }
        }
        Ok(positions)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Result<Entry<'a>>> + use<'a> {
        let Self { directory, mut bodies, shape, block, slots: capacity } = *self;
        let mut next_slot = 0usize;
        directory.iter().enumerate().map(move |(number, words)| {
            let [top, left, blocks] = [0, 2, 8].map(|at| join(words[at], words[at + 1]));
            let [height, width, runs, rows] = [4, 5, 6, 7].map(|at| usize::from(words[at]));
            let side = |start: usize, len| {
                start.saturating_mul(block)..start.saturating_add(len).saturating_mul(block)
            };
            let window = Window { rows: side(top, height), columns: side(left, width) };
            if height.min(width) == 0 || window.rows.end > shape[0] || window.columns.end > shape[1]
            {
                return Err(window.misplaced(number, format_args!("a matrix of shape {shape:?}")));
            }
            let slots = next_slot..next_slot.saturating_add(blocks);
            let body = bodies.split_off(..blocks.saturating_add(2 * runs + rows));
            let Some(body) = body.filter(|_| slots.end <= capacity) else {
                return Err(corrupt(format!("section {number} reaches past the bucket's end")));
            };
            next_slot = slots.end;
            let (runs, indices) = body.split_at(2 * runs);
            let (rows, columns) = indices.split_at(rows);
            Ok(Entry { number, window, slots, block, runs: runs.as_chunks().0, rows, columns })
        })
    }
}

impl Window {
    #[cold]
    fn misplaced(&self, section: usize, outer: impl std::fmt::Display) -> Error {
        corrupt(format!("section {section} covers {self}, which is not a part of {outer}"))
    }
}

impl std::fmt::Display for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rows {:?} and columns {:?}", self.rows, self.columns)
    }
}

impl Entry<'_> {
    /// Whether `window` holds the corner. It is an error if it does, yet does not hold the rest.
    #[inline]
    pub(super) fn is_selected_by(&self, window: &Window) -> Result<bool> {
        let Window { rows, columns } = &self.window;
        let selected = window.rows.contains(&rows.start) && window.columns.contains(&columns.start);
        if selected && (rows.end > window.rows.end || columns.end > window.columns.end) {
            return Err(self.window.misplaced(self.number, window));
        }
        Ok(selected)
    }

    /// Checks every index at once, in loops that vectorise, so that kernels need check none.
    #[inline(always)]
    pub(super) fn check(&self) -> Result<Section<'_>> {
        let (mut rows, mut blocks, mut hollow) = (0u64, 0u64, false);
        for &[length, count] in self.runs {
            rows += u64::from(count);
            blocks += u64::from(count) * u64::from(length);
            hollow |= length == 0;
        }
        if hollow || [rows, blocks] != [self.rows.len() as u64, self.columns.len() as u64] {
            return Err(corrupt(format!("the runs of section {} do not add up", self.number)));
        }
        for (name, indices, side) in
            [("row", self.rows, &self.window.rows), ("column", self.columns, &self.window.columns)]
        {
            let highest = usize::from(indices.iter().fold(0, |highest, &at| at.max(highest)));
            if highest * self.block >= side.len() {
                let (number, count) = (self.number, side.len() / self.block);
                let problem =
                    format!("section {number} has {count} {name}s, but lists {name} {highest}");
                return Err(corrupt(problem));
            }
        }
        Ok(Section(self))
    }
}

impl<'a> Section<'a> {
    /// The slot after its last.
    #[inline(always)]
    pub(super) fn end_slot(self) -> usize {
        self.0.slots.end
    }

    #[inline(always)]
    pub(super) fn runs(self) -> impl Iterator<Item = Run<'a>> {
        let Entry { runs, mut rows, mut columns, ref slots, .. } = *self.0;
        runs.iter().map(
            #[inline(always)]
            move |&[length, count]| {
                let (length, count) = (usize::from(length), usize::from(count));
                let first_slot = slots.end - columns.len();
                let own = (rows.split_at(count), columns.split_at(count * length));
                (rows, columns) = (own.0.1, own.1.1);
                Run { length, rows: own.0.0, columns: own.1.0, first_slot }
            },
        )
    }
}

fn join(low: u16, high: u16) -> usize {
    usize::from(low) | usize::from(high) << 16
}

#[cold]
pub(super) fn corrupt(problem: String) -> Error {
    Error::CorruptBucket { problem }
}
