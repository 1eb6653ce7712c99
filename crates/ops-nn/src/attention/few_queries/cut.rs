//! Which keys of a sequence each slot of the parts stands for.

use std::ops::Range;

/// On the host a part has at least this many keys, and a multiple of [`GRAIN`].
pub(super) const LEAST_KEYS: usize = 128;
const GRAIN: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) enum KeyCut {
    /// Each slot is a fixed range of this many key tokens, which suits a tile's own memory.
    Ranges(usize),
    /// Each sequence is cut by its own length into at most this many parts. So its result does not
    /// depend on where it lies, on the other sequences, or on how much room the keys have.
    Sequences(usize),
}

impl KeyCut {
    /// The slots for all of this many key tokens.
    pub(super) fn count(self, tokens: usize) -> usize {
        match self {
            Self::Ranges(len) => tokens.div_ceil(len),
            Self::Sequences(parts) => parts,
        }
    }

    /// The key tokens that a slot's vertex must be connected to, of so many in all.
    pub(super) fn window(self, slot: usize, tokens: usize) -> Range<usize> {
        match self {
            Self::Ranges(len) => slot * len..tokens.min((slot + 1) * len),
            Self::Sequences(_) => 0..tokens,
        }
    }

    /// The most keys in a part of a sequence that has at most this many.
    pub(super) fn most_keys(self, keys: usize) -> usize {
        match self {
            Self::Ranges(len) => len,
            Self::Sequences(parts) => keys.div_ceil(parts).next_multiple_of(GRAIN).max(LEAST_KEYS),
        }
    }

    /// The slots, in order, of the sequence with this number and these key tokens.
    pub(super) fn slots(self, number: usize, keys: &Range<usize>) -> Range<usize> {
        match self {
            _ if keys.is_empty() => 0..0,
            Self::Ranges(len) => keys.start / len..keys.end.div_ceil(len),
            Self::Sequences(parts) => {
                // Short sequences start at different slots, so that they go to different threads.
                let count = keys.len().div_ceil(self.most_keys(keys.len()));
                let first = number % (parts / count) * count;
                first..first + count
            }
        }
    }

    /// The key tokens of that sequence in one of its slots.
    pub(super) fn keys(
        self,
        slot: usize,
        number: usize,
        keys: &Range<usize>,
    ) -> Option<Range<usize>> {
        let (slots, len) = (self.slots(number, keys), self.most_keys(keys.len()));
        let start = match self {
            _ if !slots.contains(&slot) => return None,
            Self::Ranges(_) => slot * len,
            Self::Sequences(_) => keys.start + (slot - slots.start) * len,
        };
        Some(start.max(keys.start)..keys.end.min(start + len))
    }
}
