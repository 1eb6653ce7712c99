//! Where to cut the forward pass into segments.
//!
//! The peak is about the bytes that cross all the cuts, plus those that the gradients of one
//! segment need. For each bound on the second, a shortest path finds the least of the first.

use std::collections::{HashMap, VecDeque};

use crate::Graph;
use crate::compile::passes::views::memory_under;
use crate::graph::{NodeId, Phase};

/// A segment for each of the `forward` nodes, whose backward pass is `delay` stages later. If that
/// is none, the last has no segment, as its gradients follow at once.
pub(super) fn choose(graph: &Graph, forward: &[NodeId], delay: u32) -> Vec<Option<u32>> {
    // For each forward value: where it is made and last read, and whether a gradient reads it.
    let mut lives = HashMap::new();
    for (place, &node) in forward.iter().enumerate() {
        for value in memory_under(graph, graph[node].inputs.iter().copied()) {
            lives.entry(value).and_modify(|(_, last, _)| *last = place);
        }
        lives.extend(graph[node].outputs.iter().map(|&value| (value, (place, place, false))));
    }
    let backward = graph.main().nodes.iter().map(|&node| &graph[node]);
    let read = backward.filter(|node| node.tags.phase == Phase::Backward).flat_map(|it| &it.inputs);
    for value in memory_under(graph, read.copied()) {
        lives.entry(value).and_modify(|(.., needed)| *needed = true);
    }
    let (mut needed, mut change) = (vec![0; forward.len()], vec![0i128; forward.len() + 1]);
    for (value, (made, last, is_needed)) in lives {
        let bytes = graph[value].info.bytes() as i128;
        needed[made] += if is_needed { bytes } else { 0 };
        // A stash holds what crosses a cut for each batch in flight.
        change[made + 1] += bytes * i128::from(delay + 1);
        change[last + 1] -= bytes * i128::from(delay + 1);
    }
    let starts = best_starts(&running_sums(change), &needed);
    let segment = |place| starts.partition_point(|&start| start <= place);
    (0..forward.len())
        .map(|i| Some(segment(i) as u32).filter(|&it| delay > 0 || it < starts.len() as u32))
        .collect()
}

fn running_sums(mut terms: Vec<i128>) -> Vec<i128> {
    (1..terms.len()).for_each(|i| terms[i] += terms[i - 1]);
    terms
}

/// The first node of each segment. `crossing[i]` bytes are live just before node `i`, and the
/// gradients read `needed[i]` bytes of its results.
fn best_starts(crossing: &[i128], needed: &[i128]) -> Vec<usize> {
    let before = running_sums([&[0], needed].concat());
    let (total, mut bound) = (before[needed.len()], needed.iter().copied().max().unwrap_or(0));
    let mut best = (total, vec![0]);
    while bound < best.0 {
        let (kept, starts) = cheapest_cuts(crossing, &before, bound);
        if kept + bound < best.0 {
            best = (kept + bound, starts);
        }
        bound += bound / 8 + 1;
    }
    best.1
}

/// The least sum of crossing bytes with which no segment needs more than `bound`, and its starts.
fn cheapest_cuts(crossing: &[i128], before: &[i128], bound: i128) -> (i128, Vec<usize>) {
    let count = before.len() - 1;
    let (mut costs, mut previous) = (vec![0; count + 1], vec![0; count + 1]);
    // The starts that are still in reach, with ascending costs.
    let mut window = VecDeque::from([0]);
    for end in 1..=count {
        while before[end] - before[window[0]] > bound {
            window.pop_front();
        }
        (costs[end], previous[end]) = (costs[window[0]] + crossing[end], window[0]);
        while window.back().is_some_and(|&start| costs[start] > costs[end]) {
            window.pop_back();
        }
        window.push_back(end);
    }
    let earlier = |&start: &usize| (start > 0).then(|| previous[start]);
    let mut starts = Vec::from_iter(std::iter::successors(Some(previous[count]), earlier));
    starts.reverse();
    (costs[count], starts)
}

#[cfg(test)]
mod tests {
    use super::{cheapest_cuts, running_sums};
    use crate::compile::passes::testing::Random;

    #[test]
    fn cuts_are_as_cheap_as_any_subset() {
        const NODES: usize = 8;
        let mut random = Random::new(1);
        for _ in 0..100 {
            let mut draw = || Vec::from_iter((0..=NODES).map(|_| random.below(10) as i128));
            let (mut crossing, mut needed) = (draw(), draw());
            (crossing[NODES], needed[0]) = (0, 0);
            let before = running_sums(needed);
            let cost = |starts: &[usize]| {
                let ends = starts[1..].iter().chain([&NODES]);
                let fits = starts.iter().zip(ends).all(|(&a, &b)| before[b] - before[a] <= 14);
                fits.then(|| starts[1..].iter().map(|&start| crossing[start]).sum::<i128>())
            };
            let subset = |bits: usize| Vec::from_iter((0..NODES).filter(|i| bits >> i & 1 == 1));
            let least = (1..1 << NODES).step_by(2).filter_map(|bits| cost(&subset(bits))).min();
            let (found, starts) = cheapest_cuts(&crossing, &before, 14);
            assert_eq!((Some(found), cost(&starts)), (least, least));
        }
    }
}
