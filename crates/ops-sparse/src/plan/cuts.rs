//! Cutting a side of a matrix into bands.

use std::ops::Range;

/// Ascending boundaries from 0 to a side's size. No band is empty unless the side is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cuts(Vec<usize>);

impl Cuts {
    /// At most `bands` of nearly one size, cut at multiples of `grain`.
    pub(crate) fn even(size: usize, bands: usize, grain: usize) -> Self {
        let grains = size.div_ceil(grain);
        let bands = bands.min(grains).max(1);
        Self((0..=bands).map(|band| size.min(share(grains, band, bands) * grain)).collect())
    }

    /// At most `bands` with nearly equal work, given the sorted index of each stored block.
    pub(super) fn balanced(size: usize, bands: usize, indices: &[u32]) -> Self {
        // A line costs something even if it is empty, which also bounds a band's size.
        let per_line = (indices.len() / size.max(1) / 8).max(1);
        let work = |end: usize| indices.partition_point(|&at| (at as usize) < end) + per_line * end;
        let mut cuts = vec![0];
        for band in 1..bands {
            let (goal, mut low, mut high) = (share(work(size), band, bands), 0, size);
            while low < high {
                let middle = low.midpoint(high);
                if work(middle) < goal { low = middle + 1 } else { high = middle }
            }
            cuts.extend(Some(low).filter(|&cut| cut > cuts[cuts.len() - 1] && cut < size));
        }
        cuts.push(size);
        Self(cuts)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len() - 1
    }

    pub(crate) fn band(&self, index: usize) -> Range<usize> {
        self.0[index]..self.0[index + 1]
    }

    pub(crate) fn bands(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        (0..self.len()).map(|index| self.band(index))
    }

    /// The index of the band that holds `position`.
    pub(crate) fn band_of(&self, position: u32) -> usize {
        self.0.partition_point(|&cut| cut <= position as usize) - 1
    }

    pub(crate) fn widest(&self) -> usize {
        self.bands().map(|band| band.len()).max().unwrap_or(0)
    }

    /// The same cuts with neighbouring bands joined, until there are at most `bands`.
    pub(crate) fn merged(&self, bands: usize) -> Self {
        Self(Self::even(self.len(), bands, 1).0.into_iter().map(|cut| self.0[cut]).collect())
    }
}

/// `part / parts` of `total`, rounded down.
fn share(total: usize, part: usize, parts: usize) -> usize {
    (total as u128 * part as u128 / parts as u128) as usize
}

/// `range` with both ends multiplied by `factor`.
pub(crate) fn scaled(range: &Range<usize>, factor: usize) -> Range<usize> {
    range.start * factor..range.end * factor
}

/// `range`, moved up by `offset`.
pub(crate) fn shifted(range: Range<usize>, offset: usize) -> Range<usize> {
    range.start + offset..range.end + offset
}
