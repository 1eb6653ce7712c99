//! The simplest nest of loops that visits the same pairs of elements.

use super::plane::Plane;
use crate::{MAX_RANK, View, ViewMut};

/// One loop, with its steps in bytes.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) count: usize,
    pub(super) from: isize,
    pub(super) to: isize,
}

impl Axis {
    const EMPTY: Self = Self { count: 0, from: 0, to: 0 };
    const ONCE: Self = Self { count: 1, from: 0, to: 0 };
}

/// Loops, innermost first, around a copy of `run` neighbouring bytes.
pub(super) struct Nest {
    from: *const u8,
    to: *mut u8,
    run: usize,
    axes: [Axis; MAX_RANK],
    rank: usize,
}

impl Nest {
    /// No loops yet: a copy of the first element.
    #[inline(always)]
    pub(super) fn new(source: &View<'_>, destination: &mut ViewMut<'_>) -> Self {
        let (from, to, run) = (source.as_ptr(), destination.as_mut_ptr(), source.dtype().size());
        Self { from, to, run, axes: [Axis::EMPTY; MAX_RANK], rank: 0 }
    }

    /// Adds the dimensions of the two views, which have one shape and are not empty. It orders
    /// them as the destination lies in memory, and merges those that follow on from each other.
    ///
    /// This is apart from `new` because moving a finished nest costs as much as a small copy.
    #[inline]
    pub(super) fn add_loops(&mut self, source: &View<'_>, destination: &ViewMut<'_>) {
        let size = self.run;
        let strides = source.strides().iter().zip(destination.strides());
        for (&count, (&from, &to)) in source.shape().iter().zip(strides).rev() {
            if count > 1 {
                self.insert(Axis { count, from: from * size as isize, to: to * size as isize });
            }
        }
        self.merge();
    }

    /// The source, the destination and the length, if there is only one run.
    #[inline]
    pub(super) fn as_run(&self) -> Option<(*const u8, *mut u8, usize)> {
        (self.rank == 0).then_some((self.from, self.to, self.run))
    }

    #[inline]
    fn insert(&mut self, mut axis: Axis) {
        if axis.to < 0 {
            let last = axis.count as isize - 1;
            self.from = self.from.wrapping_offset(last * axis.from);
            self.to = self.to.wrapping_offset(last * axis.to);
            (axis.from, axis.to) = (-axis.from, -axis.to);
        }
        let mut slot = self.rank;
        while slot > 0 && self.axes[slot - 1].to > axis.to {
            self.axes[slot] = self.axes[slot - 1];
            slot -= 1;
        }
        self.axes[slot] = axis;
        self.rank += 1;
    }

    #[inline]
    fn merge(&mut self) {
        for index in 0..std::mem::take(&mut self.rank) {
            let axis = self.axes[index];
            let follows = |inner: &Axis| {
                let span = |step: isize| step.checked_mul(inner.count as isize);
                span(inner.from) == Some(axis.from) && span(inner.to) == Some(axis.to)
            };
            match self.axes[..self.rank].last_mut() {
                None if axis.from == self.run as isize && axis.to == axis.from => {
                    self.run *= axis.count
                }
                Some(inner) if follows(inner) => inner.count *= axis.count,
                _ => {
                    self.axes[self.rank] = axis;
                    self.rank += 1;
                }
            }
        }
    }

    /// Removes the innermost loop, and of the others the one that reads most densely.
    #[inline]
    pub(super) fn take_plane(&mut self) -> Plane {
        let inner = self.remove(0);
        let reach = |&index: &usize| self.axes[index].from.unsigned_abs().wrapping_sub(1);
        let densest = (0..self.rank).min_by_key(reach);
        let crosses = densest.filter(|index| reach(index) < inner.from.unsigned_abs());
        Plane { run: self.run, inner, outer: self.remove(crosses.unwrap_or(0)) }
    }

    #[inline]
    fn remove(&mut self, index: usize) -> Axis {
        if index >= self.rank {
            return Axis::ONCE;
        }
        self.rank -= 1;
        for slot in index..self.rank {
            self.axes.swap(slot, slot + 1);
        }
        self.axes[self.rank]
    }

    /// Calls `visit` with the source and the destination of each turn of the loops.
    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(*const u8, *mut u8)) {
        let (mut from, mut to, mut turns) = (self.from, self.to, [0; MAX_RANK]);
        'turns: loop {
            visit(from, to);
            for (axis, turn) in self.axes[..self.rank].iter().zip(&mut turns) {
                let advances = *turn + 1 < axis.count;
                let steps = if advances { 1 } else { -(*turn as isize) };
                *turn = turn.wrapping_add_signed(steps);
                from = from.wrapping_offset(steps * axis.from);
                to = to.wrapping_offset(steps * axis.to);
                if advances {
                    continue 'turns;
                }
            }
            return;
        }
    }
}
