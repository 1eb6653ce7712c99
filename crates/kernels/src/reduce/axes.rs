//! Walking some dimensions of an input and an output together.

use crate::MAX_RANK;

/// An axis shorter than this is not worth a vector loop, however dense it is.
const SHORT: usize = 8;

/// A loop, with its strides in elements.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub len: usize,
    pub input: isize,
    pub output: isize,
}

impl Axis {
    const UNIT: Self = Self { len: 1, input: 0, output: 0 };

    /// The start and length of each piece of at most `size`.
    #[inline]
    pub(super) fn pieces(self, size: usize) -> impl Iterator<Item = (isize, usize)> {
        (0..self.len).step_by(size).map(move |at| (at as isize, size.min(self.len - at)))
    }
}

/// Nested loops, from the outermost.
#[derive(Clone, Copy)]
pub(super) struct Axes {
    axes: [Axis; MAX_RANK],
    rank: usize,
}

impl Axes {
    /// Merges the dimensions that line up, which keeps their row-major order. No size may be 0.
    #[inline(always)]
    pub(super) fn new(shape: &[usize], input: &[isize], output: &[isize]) -> Self {
        let mut all = Self { axes: [Axis::UNIT; MAX_RANK], rank: 0 };
        for (dim, &len) in shape.iter().enumerate().filter(|&(_, &len)| len > 1) {
            let axis = Axis { len, input: input[dim], output: output[dim] };
            let span = |stride: isize| stride.wrapping_mul(len as isize);
            match all.axes[..all.rank].last_mut() {
                Some(outer)
                    if (outer.input, outer.output) == (span(axis.input), span(axis.output)) =>
                {
                    *outer = Axis { len: outer.len * len, ..axis };
                }
                _ => {
                    all.axes[all.rank] = axis;
                    all.rank += 1;
                }
            }
        }
        all
    }

    /// Removes the innermost loop.
    pub(super) fn take_last(&mut self) -> Axis {
        self.take(self.rank.checked_sub(1))
    }

    /// Removes the loop that suits vectors best: the densest in the input that is not short, or
    /// else the longest.
    pub(super) fn take_densest(&mut self) -> Axis {
        let merit = |&index: &usize| {
            let Axis { len, input, .. } = self.axes[index];
            (len.min(SHORT), std::cmp::Reverse(input.unsigned_abs()))
        };
        self.take((0..self.rank).max_by_key(merit))
    }

    fn take(&mut self, index: Option<usize>) -> Axis {
        let Some(index) = index else { return Axis::UNIT };
        for at in index + 1..self.rank {
            self.axes.swap(at - 1, at);
        }
        self.rank -= 1;
        self.axes[self.rank]
    }

    /// Visits the offsets into the input and the output, in order.
    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(isize, isize)) {
        let (mut index, mut input, mut output) = ([0; MAX_RANK], 0isize, 0isize);
        'next: loop {
            visit(input, output);
            for (axis, at) in self.axes[..self.rank].iter().zip(&mut index).rev() {
                let step = if *at + 1 < axis.len as isize { 1 } else { -*at };
                *at += step;
                input += step * axis.input;
                output += step * axis.output;
                if step == 1 {
                    continue 'next;
                }
            }
            return;
        }
    }
}
