//! A schedule as the search for repeats sees it: symbols, and the values that they mention.

use std::ops::Range;

/// One step of a schedule, as it is given.
#[derive(Clone, Copy)]
pub(super) struct ScheduledNode {
    /// Equal for steps that do the same to their operands, and numbered from zero. `None` for a
    /// step that no repeat may contain.
    pub(super) symbol: Option<u32>,
    /// How much is gained by having its code only once.
    pub(super) worth: f64,
}

impl ScheduledNode {
    pub(super) const FIXED: Self = Self { symbol: None, worth: 0.0 };
}

/// A use or the making of a value by a step, chained to the other mentions of that value.
#[derive(Clone, Copy)]
pub(super) struct Mention {
    pub(super) value: u32,
    pub(super) bytes: u64,
    pub(super) is_result: bool,
    pub(super) previous: Option<u32>,
    pub(super) next: Option<u32>,
}

/// The steps of every body, one body after another.
#[derive(Default)]
pub(super) struct Sequence {
    pub(super) steps: Vec<ScheduledNode>,
    pub(super) mentions: Vec<Mention>,
    /// For each step, where its mentions start.
    starts: Vec<usize>,
    /// For each value, its first and its last mention.
    ends: Vec<Option<(u32, u32)>>,
}

impl Sequence {
    /// Adds a step. Steps with one symbol must mention values in the same pattern.
    pub(super) fn push(&mut self, step: ScheduledNode) {
        self.steps.push(step);
        self.starts.push(self.mentions.len());
    }

    /// Adds a mention to the latest step: first its operands, then its results.
    pub(super) fn mention(&mut self, value: u32, bytes: u64, is_result: bool) {
        if self.ends.len() <= value as usize {
            self.ends.resize(value as usize + 1, None);
        }
        let (ends, this) = (&mut self.ends[value as usize], self.mentions.len() as u32);
        let previous = ends.map(|(_, last)| last);
        *ends = Some((ends.map_or(this, |(first, _)| first), this));
        if let Some(previous) = previous {
            self.mentions[previous as usize].next = Some(this);
        }
        self.mentions.push(Mention { value, bytes, is_result, previous, next: None });
    }

    /// The mentions of a run of steps.
    pub(super) fn span(&self, steps: Range<usize>) -> Range<usize> {
        let start = |step: usize| self.starts.get(step).copied().unwrap_or(self.mentions.len());
        start(steps.start)..start(steps.end)
    }

    /// Whether this is the first mention, within `span`, of a value that comes from outside it.
    pub(super) fn enters(&self, mention: usize, span: &Range<usize>) -> bool {
        let Mention { is_result, previous, .. } = self.mentions[mention];
        !is_result && previous.is_none_or(|previous| (previous as usize) < span.start)
    }

    /// Whether this mention makes a value that is still needed after `span`.
    pub(super) fn leaves(&self, mention: usize, span: &Range<usize>) -> bool {
        self.mentions[mention].is_result && self.extent(mention).end > span.end
    }

    /// From the first to the last mention of the same value.
    pub(super) fn extent(&self, mention: usize) -> Range<usize> {
        let value = self.mentions[mention].value as usize;
        let (first, last) = self.ends[value].expect("the value has been mentioned");
        first as usize..last as usize + 1
    }
}
