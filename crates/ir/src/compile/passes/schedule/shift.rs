//! Local search: swaps neighbouring blocks of tasks while that lowers sum-liveness.
//!
//! Left alone, the search would let a small task drift to wherever least memory is live: every
//! bias update to the end of the backward pass, say. That saves next to nothing and makes each
//! layer differ from the next. So nothing moves past a *waist*, a task that has no rival when it
//! runs. The stretches between waists are improved apart, and equal stretches end up equal.

use std::ops::Range;

use super::problem::Problem;

/// The longest block that moves.
const MAX_BLOCK: usize = 8;
/// A task that stays ready for longer than this is no rival of those that it lets pass.
const MAX_WAIT: usize = 32;
/// A graph of up to this many tasks has no layers to keep alike, and so no waists.
const SMALL_GRAPH: usize = 2 * MAX_BLOCK;
const MAX_SWEEPS: usize = 8;

pub(super) fn improve(problem: &Problem, order: &mut [u32]) {
    let mut search = Search::new(problem, order);
    let mut start = 0;
    for waist in search.waists() {
        search.settle(start..waist);
        start = waist + 1;
    }
    search.settle(start..problem.tasks.len());
}

struct Search<'a> {
    problem: &'a Problem,
    order: &'a mut [u32],
    position: Vec<usize>,
    /// For each buffer, the position of its last reader.
    last_read: Vec<usize>,
    /// For each buffer, the trial in which the earlier block last read it, and at what position.
    earlier_read: Vec<(u64, usize)>,
    trial: u64,
    /// For each position, whether a swap about it might still help.
    unsettled: Vec<bool>,
}

impl<'a> Search<'a> {
    fn new(problem: &'a Problem, order: &'a mut [u32]) -> Self {
        let (tasks, buffers) = (order.len(), problem.bytes.len());
        let mut search = Self {
            problem,
            order,
            position: vec![0; tasks],
            last_read: vec![0; buffers],
            earlier_read: vec![(0, 0); buffers],
            trial: 0,
            unsettled: vec![true; tasks],
        };
        search.renumber(0..tasks);
        search
    }

    fn renumber(&mut self, window: Range<usize>) {
        for at in window.clone() {
            let task = self.order[at] as usize;
            self.position[task] = at;
            for &buffer in &self.problem.tasks[task].reads {
                let last_read = &mut self.last_read[buffer as usize];
                if *last_read < window.end {
                    *last_read = at;
                }
            }
        }
    }

    fn waists(&self) -> Vec<usize> {
        let mut is_waist = vec![self.order.len() > SMALL_GRAPH; self.order.len()];
        for (at, &task) in self.order.iter().enumerate() {
            let task = &self.problem.tasks[task as usize];
            match task.after.iter().map(|&before| self.position[before as usize] + 1).max() {
                None => is_waist[at] = false,
                Some(ready) if task.late || at - ready > MAX_WAIT => {}
                Some(ready) => is_waist[ready..at].fill(false),
            }
        }
        (0..is_waist.len()).filter(|&at| is_waist[at]).collect()
    }

    fn settle(&mut self, stretch: Range<usize>) {
        for _ in 0..MAX_SWEEPS {
            for middle in stretch.start + 1..stretch.end {
                if !std::mem::take(&mut self.unsettled[middle]) {
                    continue;
                }
                if let Some(window) = self.best_swap(middle, &stretch) {
                    self.order[window.clone()].rotate_left(middle - window.start);
                    let first = window.start.saturating_sub(MAX_BLOCK).max(stretch.start);
                    self.unsettled[first..stretch.end.min(window.end + MAX_BLOCK)].fill(true);
                    self.renumber(window);
                }
            }
        }
    }

    /// The window whose parts before and after `middle` gain most by changing places.
    fn best_swap(&mut self, middle: usize, stretch: &Range<usize>) -> Option<Range<usize>> {
        let problem = self.problem;
        self.trial += 1;
        let (mut best, mut best_gain) = (None, 0);
        let mut limit = stretch.end.min(middle + MAX_BLOCK);
        let (mut earlier_growth, mut earlier_is_late) = (0, true);
        for start in (middle.saturating_sub(MAX_BLOCK).max(stretch.start)..middle).rev() {
            let task = self.order[start] as usize;
            let dependants = problem.successors[task].iter().map(|&t| self.position[t as usize]);
            limit = dependants.filter(|&at| at >= middle).fold(limit, usize::min);
            if limit == middle {
                break;
            }
            earlier_is_late &= problem.tasks[task].late;
            earlier_growth += problem.makes[task];
            for buffer in problem.tasks[task].reads.iter().map(|&buffer| buffer as usize) {
                if self.last_read[buffer] == start {
                    earlier_growth -= problem.bytes[buffer];
                } else if self.earlier_read[buffer].0 != self.trial {
                    self.earlier_read[buffer] = (self.trial, start);
                }
            }

            // A buffer that both blocks read, and that the later one frees, changes hands.
            let (mut later_growth, mut handed_bytes, mut handed_gain) = (0, 0, 0);
            for last in middle..limit {
                let task = self.order[last] as usize;
                if problem.tasks[task].late && !earlier_is_late {
                    break;
                }
                later_growth += problem.makes[task];
                let reads = problem.tasks[task].reads.iter().map(|&buffer| buffer as usize);
                for buffer in reads.filter(|&buffer| self.last_read[buffer] == last) {
                    match self.earlier_read[buffer] {
                        (trial, at) if trial == self.trial => {
                            handed_bytes += problem.bytes[buffer];
                            handed_gain += problem.bytes[buffer] * (last - at) as i64;
                        }
                        _ => later_growth -= problem.bytes[buffer],
                    }
                }
                let (earlier, later) = ((middle - start) as i64, (last + 1 - middle) as i64);
                let gain =
                    later * (earlier_growth - handed_bytes) - earlier * later_growth + handed_gain;
                if gain > best_gain {
                    (best, best_gain) = (Some(start..last + 1), gain);
                }
            }
        }
        best
    }
}
