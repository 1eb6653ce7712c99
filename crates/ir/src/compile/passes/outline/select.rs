//! Chooses the repeats that are worth a call, and trims their ends.

use std::ops::Range;

use super::repeats::Repeat;
use super::sequence::Sequence;

/// How deep outlined calls nest at most. Each level copies its arguments again.
const MAX_NESTING: usize = 8;
/// Pruning never trims off a step that is worth more than this, and counts its code three times.
const PRECIOUS_WORTH: f64 = 1.0;
/// Pruning refuses a repeat if less than one step in this many lies outside its nested calls.
const OWN_SHARE: usize = 8;
/// What it is worth to make two calls one: a step that copies in, and one that copies out.
const JOINED_CALL_WORTH: f64 = 2.0;

/// Which repeats become bodies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    /// A repeat must be worth more than this, not counting the steps of the repeats within it.
    pub(super) threshold: f64,
    /// Whether to weigh the code that a repeat saves against the bytes that its calls copy.
    pub(super) copy_cost_pruning: bool,
}

/// A step, or a chosen repeat, as a part of a longer repeat.
#[derive(Clone, Copy)]
struct Part {
    len: usize,
    /// Zero for a step.
    nesting: usize,
    /// The number of the chosen repeat.
    callee: Option<usize>,
}

/// Keeps the order of `repeats`, in which each comes before all that contain it.
pub(super) fn select(sequence: &Sequence, repeats: Vec<Repeat>, policy: Policy) -> Vec<Repeat> {
    // For each step, the longest part that starts there.
    let mut parts = vec![Part { len: 1, nesting: 0, callee: None }; sequence.steps.len()];
    let mut chosen = Vec::new();
    for repeat in repeats {
        let (first, end) = (repeat.starts[0], repeat.starts[0] + repeat.len);
        let next_cut = |&cut: &usize| (cut < end).then(|| cut + parts[cut].len);
        let all_cuts: Vec<_> = std::iter::successors(Some(first), next_cut).collect();
        let precious =
            |at: usize| parts[at].nesting > 0 || sequence.steps[at].worth > PRECIOUS_WORTH;
        let cuts =
            if policy.copy_cost_pruning { trim(sequence, &all_cuts, precious) } else { &all_cuts };
        let (&end, starts) = cuts.split_last().expect("a repeat is not empty");

        let own_steps = starts.iter().filter(|&&start| parts[start].callee.is_none());
        let mut callees = Vec::from_iter(starts.iter().filter_map(|&start| parts[start].callee));
        let calls = callees.len();
        callees.sort_unstable();
        callees.dedup();
        // Calls to different bodies can pass their slots on as the new body's own, so joining
        // them saves their copying steps. Calls to one body would copy everything twice.
        let joined = if callees.len() == calls { calls.saturating_sub(1) } else { 0 };
        let own_worth: f64 = own_steps.clone().map(|&start| sequence.steps[start].worth).sum();
        let worth = own_worth + JOINED_CALL_WORTH * joined as f64;
        let copies_again = policy.copy_cost_pruning
            && joined == 0
            && own_steps.count() * OWN_SHARE < end - starts[0];
        let nesting = starts.iter().map(|&start| parts[start].nesting + 1).fold(1, usize::max);
        let is_lone_call = starts.len() == 1 && calls == 1;
        if worth > policy.threshold && nesting <= MAX_NESTING && !is_lone_call && !copies_again {
            let (skipped, len) = (starts[0] - first, end - starts[0]);
            let starts: Vec<_> = repeat.starts.iter().map(|start| start + skipped).collect();
            let part = Part { len, nesting, callee: Some(chosen.len()) };
            starts.iter().for_each(|&start| parts[start] = part);
            chosen.push(Repeat { len, starts });
        }
    }
    if policy.copy_cost_pruning {
        drop_rarely_called(sequence, &mut chosen);
    }
    chosen
}

/// Drops each nested repeat that the longer ones leave with so few calls that the steps which
/// copy for those would outnumber the steps saved.
fn drop_rarely_called(sequence: &Sequence, chosen: &mut Vec<Repeat>) {
    // Of each repeat that is kept, only the first instance remains as code.
    let mut is_gone = vec![false; sequence.steps.len()];
    chosen.reverse();
    chosen.retain(|&Repeat { len, ref starts }| {
        let calls = Vec::from_iter(starts.iter().copied().filter(|&start| !is_gone[start]));
        let steps = sequence.steps[starts[0]..][..len].iter();
        let size = len + 2 * steps.filter(|step| step.worth > PRECIOUS_WORTH).count();
        let keep = calls.len() == starts.len() || (calls.len() - 1) * size > 2 * calls.len();
        if keep {
            calls[1..].iter().for_each(|&start| is_gone[start..][..len].fill(true));
        }
        keep
    });
    chosen.reverse();
}

/// The cuts of the part of a run that is best outlined. A part is dropped from an end if it takes
/// away a larger share of the bytes copied than of the steps, unless it is `precious`.
///
/// It finds the best end for the whole run's start, and then the best start for that end.
fn trim<'a>(
    sequence: &Sequence,
    cuts: &'a [usize],
    precious: impl Fn(usize) -> bool,
) -> &'a [usize] {
    let parts = cuts.len() - 1;
    let mut run = Run::empty(sequence, cuts[0]);
    let ends = Vec::from_iter((1..=parts).map(|cut| (cut, run.grow_to_end(cuts[cut]))));
    let whole = ends[parts - 1].1;
    let score = |size: Size| size.steps * whole.bytes - size.bytes * whole.steps;
    // Ties go to the longer run, which comes later.
    let best = |runs: &[(usize, Size)]| runs.iter().max_by_key(|run| score(run.1)).map(|run| run.0);

    let last_precious = (0..parts).rfind(|&part| precious(cuts[part]));
    let last = best(&ends[last_precious.unwrap_or(0)..]).unwrap_or(parts);
    let mut run = Run::empty(sequence, cuts[last]);
    let starts = Vec::from_iter((0..last).rev().map(|cut| (cut, run.grow_to_start(cuts[cut]))));
    let first_precious = (0..last).find(|&part| precious(cuts[part]));
    let first = best(&starts[first_precious.map_or(0, |part| last - 1 - part)..]).unwrap_or(0);
    &cuts[first..=last]
}

#[derive(Clone, Copy)]
struct Size {
    steps: i128,
    /// Of the values that enter or leave.
    bytes: i128,
}

/// A growing run of steps.
struct Run<'a> {
    sequence: &'a Sequence,
    steps: Range<usize>,
    bytes: i128,
}

impl<'a> Run<'a> {
    fn empty(sequence: &'a Sequence, at: usize) -> Self {
        Self { sequence, steps: at..at, bytes: 0 }
    }

    fn grow_to_end(&mut self, end: usize) -> Size {
        let added = self.steps.end..end;
        self.steps.end = end;
        let (sequence, span) = (self.sequence, self.sequence.span(self.steps.clone()));
        for at in sequence.span(added) {
            let (mention, first) = (&sequence.mentions[at], sequence.extent(at).start);
            let is_made_here = span.contains(&first) && sequence.mentions[first].is_result;
            // A result is charged for when it is made, and repaid when it turns out to die here.
            let charged = mention.is_result || sequence.enters(at, &span);
            let repaid = is_made_here && mention.next.is_none();
            self.bytes += (i128::from(charged) - i128::from(repaid)) * i128::from(mention.bytes);
        }
        self.size()
    }

    fn grow_to_start(&mut self, start: usize) -> Size {
        let added = start..self.steps.start;
        self.steps.start = start;
        let (sequence, span) = (self.sequence, self.sequence.span(self.steps.clone()));
        for at in sequence.span(added) {
            let mention = &sequence.mentions[at];
            // Only the earliest use of a value from outside stays charged for.
            let charged = !mention.is_result || sequence.leaves(at, &span);
            let repaid = mention.next.is_some_and(|next| span.contains(&(next as usize)));
            self.bytes += (i128::from(charged) - i128::from(repaid)) * i128::from(mention.bytes);
        }
        self.size()
    }

    fn size(&self) -> Size {
        Size { steps: self.steps.len() as i128, bytes: self.bytes }
    }
}
