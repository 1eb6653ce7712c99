//! The tasks that one thread has yet to claim.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};

/// A range of tasks, with its start in the low half of a word and its end in the high half. Any
/// thread may shorten it. Only its owner fills it, and only when it is empty.
#[derive(Default)]
pub(super) struct Queue(AtomicU64);

impl Queue {
    pub(super) fn fill(&self, tasks: Range<u32>) {
        self.0.store(Self::pack(tasks), SeqCst);
    }

    pub(super) fn is_empty(&self) -> bool {
        Self::unpack(self.0.load(SeqCst)).is_empty()
    }

    pub(super) fn take_first(&self) -> Option<u32> {
        self.shorten(|tasks| tasks.start + 1..tasks.end).map(|tasks| tasks.start)
    }

    pub(super) fn take_upper_half(&self) -> Option<Range<u32>> {
        let middle = |tasks: &Range<u32>| tasks.start.midpoint(tasks.end);
        self.shorten(|tasks| tasks.start..middle(&tasks)).map(|tasks| middle(&tasks)..tasks.end)
    }

    /// Replaces a range that is not empty with a part of it, and returns what it was.
    fn shorten(&self, part: impl Fn(Range<u32>) -> Range<u32>) -> Option<Range<u32>> {
        let shortened = |word| {
            Some(Self::unpack(word)).filter(|tasks| !tasks.is_empty()).map(&part).map(Self::pack)
        };
        self.0.fetch_update(AcqRel, Relaxed, shortened).ok().map(Self::unpack)
    }

    fn pack(tasks: Range<u32>) -> u64 {
        u64::from(tasks.end) << 32 | u64::from(tasks.start)
    }

    fn unpack(word: u64) -> Range<u32> {
        word as u32..(word >> 32) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::Queue;

    #[test]
    fn a_thief_takes_the_upper_half_and_at_least_one_task() {
        let queue = Queue::default();
        queue.fill(3..8);
        assert_eq!((queue.take_upper_half(), queue.take_first()), (Some(5..8), Some(3)));
        assert_eq!((queue.take_upper_half(), queue.take_first()), (Some(4..5), None));
        assert!(queue.is_empty() && queue.take_upper_half().is_none());
    }
}
