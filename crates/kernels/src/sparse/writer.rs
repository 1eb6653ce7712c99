//! Writing a bucket of indices.

use std::cmp::Reverse;
use std::ops::Range;

use super::bucket::{Bucket, ENTRY_WORDS, HEADER_WORDS, VERSION, corrupt};
use crate::Result;

/// Builds the words of a [`Bucket`], a section at a time.
#[derive(Clone, Debug)]
pub struct BucketWriter {
    block: usize,
    directory: Vec<u16>,
    bodies: Vec<u16>,
}

impl BucketWriter {
    /// An empty bucket of blocks with `block` elements on a side.
    pub fn new(block: usize) -> Self {
        Self { block, directory: Vec::new(), bodies: Vec::new() }
    }

    /// The most words that any `blocks` take, in at most `sections` that have at most `height` rows.
    pub fn max_words(blocks: usize, sections: usize, height: usize) -> usize {
        let sections = sections.min(blocks);
        let rows = blocks.min(sections.saturating_mul(height));
        // A section with r runs has at least 1 + 2 + … + r blocks.
        let runs = (2 * blocks as u128 * sections as u128).isqrt().min(rows as u128) as usize;
        HEADER_WORDS + sections * ENTRY_WORDS + 2 * runs + rows + blocks
    }

    /// Adds a section for the blocks at `positions`, which are rows and columns counted in blocks,
    /// in ascending order. They take the next slots, in the order in which `place` is given ranges
    /// of them.
    ///
    /// # Errors
    /// The positions are out of order, or span more than [`Bucket::MAX_SECTION_SIDE`].
    pub fn add_section(
        &mut self,
        positions: &[[u32; 2]],
        place: &mut dyn FnMut(Range<usize>),
    ) -> Result<()> {
        let Some((&[top, _], &[bottom, _])) = positions.first().zip(positions.last()) else {
            return Ok(());
        };
        let (left, right) = positions
            .iter()
            .fold((u32::MAX, 0), |(low, high), at| (at[1].min(low), at[1].max(high)));
        if !positions.is_sorted_by(|a, b| a < b)
            || (bottom - top).max(right - left) as usize >= Bucket::MAX_SECTION_SIDE
        {
            return Err(corrupt(
                "a new section's blocks are out of order, or too far apart".into(),
            ));
        }
        let mut end = 0;
        let mut rows = Vec::from_iter(positions.chunk_by(|a, b| a[0] == b[0]).map(|row| {
            end += row.len();
            end - row.len()..end
        }));
        rows.sort_by_key(|row| Reverse(row.len()));

        let mut runs = 0;
        for run in rows.chunk_by(|a, b| a.len() == b.len()) {
            self.bodies.extend([run[0].len() as u16, run.len() as u16]);
            runs += 1;
        }
        self.bodies.extend(rows.iter().map(|row| (positions[row.start][0] - top) as u16));
        for row in &rows {
            self.bodies.extend(positions[row.clone()].iter().map(|at| (at[1] - left) as u16));
            place(row.clone());
        }
        let sizes = [bottom - top + 1, right - left + 1, runs, rows.len() as u32];
        self.directory.extend([split(top), split(left)].as_flattened());
        self.directory.extend(sizes.map(|size| size as u16));
        self.directory.extend(split(positions.len() as u32));
        Ok(())
    }

    /// The bucket's words.
    pub fn finish(self) -> Vec<u16> {
        let [low, high] = split((self.directory.len() / ENTRY_WORDS) as u32);
        [&[VERSION | self.block as u16, low, high], &*self.directory, &self.bodies].concat()
    }
}

fn split(number: u32) -> [u16; 2] {
    [number as u16, (number >> 16) as u16]
}
