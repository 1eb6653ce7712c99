//! Chooses the repeats that are worth a call, and trims their ends.

use std::ops::Range;

use super::repeats::Repeat;
use super::sequence::Sequence;

/// How deep outlined calls nest at most. Each level copies its arguments again.
const MAX_NESTING: usize = 8;

/// Which repeats become bodies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    /// A repeat must be worth more than this, not counting the calls that it contains.
    pub(super) threshold: f64,
    /// Whether to trim a repeat to the part that gains most over the copies that it needs.
    pub(super) copy_cost_pruning: bool,
}

/// A step, or a chosen repeat, as a part of a longer repeat.
#[derive(Clone, Copy)]
struct Part {
    len: usize,
    /// Zero for a step.
    nesting: usize,
}

/// Keeps the order of `repeats`, in which each comes before all that contain it.
pub(super) fn select(sequence: &Sequence, repeats: Vec<Repeat>, policy: Policy) -> Vec<Repeat> {
    // For each step, the longest part that starts there.
    let mut parts = vec![Part { len: 1, nesting: 0 }; sequence.steps.len()];
    let mut chosen = Vec::new();
    for repeat in repeats {
        let (first, end) = (repeat.starts[0], repeat.starts[0] + repeat.len);
        let next_cut = |&cut: &usize| (cut < end).then(|| cut + parts[cut].len);
        let all_cuts: Vec<_> = std::iter::successors(Some(first), next_cut).collect();
        let cuts = if policy.copy_cost_pruning { trim(sequence, &all_cuts) } else { &all_cuts };
        let (&end, starts) = cuts.split_last().expect("a repeat is not empty");

        let own_steps = starts.iter().filter(|&&start| parts[start].nesting == 0);
        let worth: f64 = own_steps.map(|&start| sequence.steps[start].worth).sum();
        let nesting = starts.iter().map(|&start| parts[start].nesting + 1).fold(1, usize::max);
        let is_lone_call = starts.len() == 1 && nesting > 1;
        if worth > policy.threshold && nesting <= MAX_NESTING && !is_lone_call {
            let (skipped, len) = (starts[0] - first, end - starts[0]);
            let starts: Vec<_> = repeat.starts.iter().map(|start| start + skipped).collect();
            starts.iter().for_each(|&start| parts[start] = Part { len, nesting });
            chosen.push(Repeat { len, starts });
        }
    }
    chosen
}

/// The cuts of the part of a run that has the best balance of worth and copying: first the best
/// end for the whole run's start, then the best start for that end. Ties go to the longer.
fn trim<'a>(sequence: &Sequence, cuts: &'a [usize]) -> &'a [usize] {
    let mut run = Run::empty(sequence, cuts[0]);
    let last = best((1..cuts.len()).map(|cut| (cut, run.grow_to_end(cuts[cut]))));
    let mut run = Run::empty(sequence, cuts[last]);
    let first = best((0..last).rev().map(|cut| (cut, run.grow_to_start(cuts[cut]))));
    &cuts[first..=last]
}

fn best(scores: impl Iterator<Item = (usize, f64)>) -> usize {
    scores.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a run has a part").0
}

/// A growing run of steps and its score: the worth of each step times the root of the bytes that
/// it reads, less the root of the bytes of each value that enters or leaves.
struct Run<'a> {
    sequence: &'a Sequence,
    steps: Range<usize>,
    score: f64,
}

impl<'a> Run<'a> {
    fn empty(sequence: &'a Sequence, at: usize) -> Self {
        Self { sequence, steps: at..at, score: 0.0 }
    }

    fn grow_to_end(&mut self, end: usize) -> f64 {
        let added = self.steps.end..end;
        self.steps.end = end;
        let (sequence, span) = (self.sequence, self.sequence.span(self.steps.clone()));
        for at in sequence.span(added.clone()) {
            let (mention, extent) = (&sequence.mentions[at], sequence.extent(at));
            let is_made_here =
                span.contains(&extent.start) && sequence.mentions[extent.start].is_result;
            // A result is charged for when it is made, and repaid when it turns out to die here.
            let charged = mention.is_result || sequence.enters(at, &span);
            let repaid = is_made_here && mention.next.is_none();
            self.score += (f64::from(repaid) - f64::from(charged)) * root(mention.bytes);
        }
        self.add_worth(added)
    }

    fn grow_to_start(&mut self, start: usize) -> f64 {
        let added = start..self.steps.start;
        self.steps.start = start;
        let (sequence, span) = (self.sequence, self.sequence.span(self.steps.clone()));
        for at in sequence.span(added.clone()) {
            let mention = &sequence.mentions[at];
            // Only the earliest use of a value from outside stays charged for.
            let charged = !mention.is_result || sequence.leaves(at, &span);
            let repaid = mention.next.is_some_and(|next| span.contains(&(next as usize)));
            self.score += (f64::from(repaid) - f64::from(charged)) * root(mention.bytes);
        }
        self.add_worth(added)
    }

    fn add_worth(&mut self, steps: Range<usize>) -> f64 {
        for step in steps {
            let mentions = self.sequence.mentions[self.sequence.span(step..step + 1)].iter();
            let bytes =
                mentions.filter(|m| !m.is_result).map(|m| m.bytes).fold(0, u64::saturating_add);
            self.score += self.sequence.steps[step].worth * root(bytes);
        }
        self.score
    }
}

fn root(bytes: u64) -> f64 {
    (bytes as f64).sqrt()
}
