//! Finding the cheapest split that fits.

use tilegraph::Graph;

use super::cost::Estimate;
use super::problem::{Dim, FEW_THREADS, PerDim, Problem};
use super::split::Split;

/// Each step repeats every vertex, so their number is kept modest.
const STEP_COUNTS: [usize; 11] = [2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64];

pub(super) type Candidate = (Split, Estimate);

pub(super) fn best_split(graph: &Graph, problem: &Problem) -> Candidate {
    let whole = Split::whole(problem);
    let unsplit = (whole, Estimate::bound(problem, &whole));
    if problem.sizes.product() == 0 {
        return unsplit;
    }
    let mut candidates = Vec::new();
    add_parallel_splits(problem, whole, &mut candidates);
    if problem.threads > FEW_THREADS {
        // A cut of the sums changes their rounding, so it may not follow the number of threads.
        let for_few = best_split(graph, &Problem { threads: FEW_THREADS, ..problem.clone() }).0;
        candidates.retain(|it| it.0.parallel[Dim::Inner] == for_few.parallel[Dim::Inner]);
    }
    let fastest = fastest_within(graph, problem, &mut candidates, usize::MAX).unwrap_or(unsplit);
    let Some(budget) = problem.budget.filter(|&budget| fastest.1.most_bytes > budget) else {
        return fastest;
    };

    for dim in Dim::ALL {
        for steps in STEP_COUNTS.into_iter().filter(|&steps| steps <= whole.grain_count(dim)) {
            let mut split = whole;
            split.serial[dim] = steps;
            add_parallel_splits(problem, split, &mut candidates);
        }
    }
    let least = candidates.iter().map(|candidate| candidate.1.most_bytes).min().unwrap_or(0);
    let mut budget = if budget == 0 { least } else { budget };
    while budget < least {
        budget = budget.saturating_mul(2);
    }
    fastest_within(graph, problem, &mut candidates, budget).unwrap_or(fastest)
}

/// Completes the candidates' bounds, lowest first, until none of the rest can win. Of equal bounds
/// the earliest goes first, which has the fewest steps.
fn fastest_within(
    graph: &Graph,
    problem: &Problem,
    candidates: &mut Vec<Candidate>,
    bytes: usize,
) -> Option<Candidate> {
    candidates.retain(|candidate| candidate.1.most_bytes <= bytes);
    candidates.sort_by_key(|candidate| candidate.1.score);
    let mut best: Option<Candidate> = None;
    for (split, bound) in candidates {
        let beats_best = |estimate: &Estimate| best.is_none_or(|b| estimate.score < b.1.score);
        if !beats_best(bound) {
            break;
        }
        let estimate = bound.complete(graph, problem, split);
        if beats_best(&estimate) {
            best = Some((*split, estimate));
        }
    }
    best
}

fn add_parallel_splits(problem: &Problem, base: Split, candidates: &mut Vec<Candidate>) {
    let is_host = problem.target.follows_cpu();
    let tiles = problem.tiles;
    let most_partials = if is_host && !is_deep(&base) { 1 } else { tiles };
    let options = |dim: Dim, tiles| useful_counts(base.grain_count(dim) / base.serial[dim], tiles);
    for groups in options(Dim::Groups, tiles) {
        for rows in options(Dim::Rows, tiles / groups) {
            for inner in options(Dim::Inner, most_partials.min(tiles / groups / rows)) {
                // On a tile machine, leaving tiles idle never helps.
                let columns = options(Dim::Columns, tiles / groups / rows / inner);
                for columns in columns.take(if is_host { usize::MAX } else { 1 }) {
                    let split = Split { parallel: PerDim([groups, rows, inner, columns]), ..base };
                    candidates.push((split, Estimate::bound(problem, &split)));
                }
            }
        }
    }
}

/// Whether a product is worth cutting along its inner dimension on the host, which takes another
/// step and parts it from its epilogue: its output is too small to share, or is dwarfed by the depth.
fn is_deep(whole: &Split) -> bool {
    let PerDim([groups, rows, inner, columns]) = whole.sizes;
    let blocks = groups * rows.div_ceil(48) * columns.div_ceil(16);
    blocks < 16 || inner / 8 >= rows.max(columns)
}

/// In descending order, each count up to `limit` that is the least to give its largest part.
fn useful_counts(grains: usize, limit: usize) -> impl Iterator<Item = usize> {
    let least_alike = move |count: usize| grains.div_ceil(grains.div_ceil(count));
    let first = least_alike(limit.min(grains));
    std::iter::successors(Some(first), move |&count| (count > 1).then(|| least_alike(count - 1)))
}
