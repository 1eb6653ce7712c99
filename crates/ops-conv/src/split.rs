//! Cutting work into blocks along several dimensions, and finding the best way to.

use std::array::from_fn;
use std::ops::Range;

/// Each of `N` dimensions cut into nearly equal parts of whole grains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Split<const N: usize> {
    pub(crate) sizes: [usize; N],
    pub(crate) grains: [usize; N],
    pub(crate) parts: [usize; N],
}

impl<const N: usize> Split<N> {
    pub(crate) fn whole(sizes: [usize; N], grains: [usize; N]) -> Self {
        Self { sizes, grains, parts: [1; N] }
    }

    pub(crate) fn blocks(&self) -> usize {
        self.parts.iter().product()
    }

    /// The most parts that a dimension can have.
    pub(crate) fn units(&self, dim: usize) -> usize {
        self.sizes[dim].div_ceil(self.grains[dim]).max(1)
    }

    /// The largest block's size along one dimension.
    pub(crate) fn longest(&self, dim: usize) -> usize {
        (self.units(dim).div_ceil(self.parts[dim]) * self.grains[dim]).min(self.sizes[dim])
    }

    pub(crate) fn block(&self) -> [usize; N] {
        from_fn(|dim| self.longest(dim))
    }

    pub(crate) fn span(&self, dim: usize, part: usize) -> Range<usize> {
        let edge = |part: usize| {
            (part * self.units(dim) / self.parts[dim] * self.grains[dim]).min(self.sizes[dim])
        };
        edge(part)..edge(part + 1)
    }

    /// The edges of a dimension's parts.
    pub(crate) fn cuts(&self, dim: usize) -> Vec<usize> {
        (0..self.parts[dim])
            .map(|part| self.span(dim, part).start)
            .chain([self.sizes[dim]])
            .collect()
    }

    /// Calls `visit` with every useful way of cutting `dims` further into at most `most` blocks in
    /// all, and with the largest block of each.
    pub(crate) fn for_each_cut(
        &self,
        dims: &[usize],
        most: usize,
        visit: &mut impl FnMut(&Self, &[usize; N]),
    ) {
        let choices = Vec::from_iter(dims.iter().map(|&dim| (dim, self.choices(dim, most))));
        let mut split = *self;
        split.descend(&mut self.block(), &choices, most, visit);
    }

    /// Numbers of parts, with the longest part of each. Each shortens that by an eighth or more.
    fn choices(&self, dim: usize, most: usize) -> Vec<[usize; 2]> {
        let (mut split, mut choices, units) = (*self, Vec::new(), self.units(dim));
        let first = self.parts[dim];
        while split.parts[dim] <= (most * first).min(units) {
            choices.push([split.parts[dim] / first, split.longest(dim)]);
            let longest = units.div_ceil(split.parts[dim]);
            match longest - longest.div_ceil(8) {
                0 => break,
                shorter => split.parts[dim] = units.div_ceil(shorter).next_multiple_of(first),
            }
        }
        choices
    }

    fn descend(
        &mut self,
        block: &mut [usize; N],
        choices: &[(usize, Vec<[usize; 2]>)],
        most: usize,
        visit: &mut impl FnMut(&Self, &[usize; N]),
    ) {
        let [(dim, own), rest @ ..] = choices else { return visit(self, block) };
        let first = self.parts[*dim];
        for &[parts, longest] in own.iter().take_while(|choice| choice[0] <= most) {
            (self.parts[*dim], block[*dim]) = (first * parts, longest);
            self.descend(block, rest, most / parts, visit);
        }
        self.parts[*dim] = first;
    }
}

/// Every index below `counts`, the last varying fastest.
pub(crate) fn indices<const N: usize>(counts: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..counts.iter().product()).map(move |mut number: usize| {
        let mut index = [0; N];
        for dim in (0..N).rev() {
            (index[dim], number) = (number % counts[dim], number / counts[dim]);
        }
        index
    })
}

/// The number of `index` among [`indices`].
pub(crate) fn number_of<const N: usize>(index: [usize; N], counts: [usize; N]) -> usize {
    index.iter().zip(counts).fold(0, |number, (index, count)| number * count + index)
}

/// How long the host's threads take over equal blocks. One of them may be held up a little.
pub(crate) fn host_time(blocks: usize, threads: usize, each: u64) -> u64 {
    each.saturating_mul(blocks.div_ceil(threads) as u64).saturating_add(each / 4)
}
