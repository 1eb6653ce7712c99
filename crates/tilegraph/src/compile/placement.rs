//! Packing temporaries into the arena.
//!
//! Largest first, each takes the lowest offset that is free throughout its lifetime. A segment
//! tree over time holds the bytes taken, merged into runs, so finding that offset does not mean
//! going through everything else that is live.

use std::cmp::Reverse;

use super::Time;

/// A size, and the spans of time during which it is needed.
pub(super) type Request<'a> = (usize, &'a [(Time, Time)]);

/// An offset for each request, such that two overlap only if they are never live together. The
/// sizes must have a sum that fits.
pub(super) fn place(requests: &[Request<'_>]) -> Vec<usize> {
    // Two spans overlap exactly when one holds the other's start, so only starts matter.
    let mut starts: Vec<Time> = requests.iter().flat_map(|r| r.1).map(|span| span.0).collect();
    starts.sort_unstable();
    starts.dedup();
    let leaves = starts.len().next_power_of_two();
    let mut tree = vec![Taken::default(); 2 * leaves];

    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&request| Reverse(requests[request].0));
    let mut offsets = vec![0; requests.len()];
    let (mut inside, mut above) = (Vec::new(), Vec::new());
    for request in order {
        let (size, spans) = requests[request];
        inside.clear();
        above.clear();
        for &(start, end) in spans {
            let span =
                (starts.partition_point(|&t| t < start), starts.partition_point(|&t| t <= end));
            decompose(1, (0, leaves), span, &mut inside, &mut above);
        }
        let obstacles = inside
            .iter()
            .map(|&n| &tree[n].sometimes)
            .chain(above.iter().map(|&n| &tree[n].throughout));
        let mut offset = 0;
        loop {
            let free = obstacles.clone().fold(offset, |offset, runs| runs.first_gap(offset, size));
            if free == std::mem::replace(&mut offset, free) {
                break;
            }
        }
        inside.iter().for_each(|&node| tree[node].throughout.insert(offset, size));
        inside.iter().chain(&above).for_each(|&node| tree[node].sometimes.insert(offset, size));
        offsets[request] = offset;
    }
    offsets
}

/// The bytes taken during a node's span of time, by requests recorded at the node or under it.
#[derive(Clone, Default)]
struct Taken {
    throughout: Runs,
    sometimes: Runs,
}

/// Finds the largest nodes that lie inside `span`, and their ancestors.
fn decompose(
    node: usize,
    (low, high): (usize, usize),
    span: (usize, usize),
    inside: &mut Vec<usize>,
    above: &mut Vec<usize>,
) {
    if span.0 <= low && high <= span.1 {
        inside.push(node);
    } else if span.0 < high && low < span.1 {
        above.push(node);
        let middle = low.midpoint(high);
        decompose(2 * node, (low, middle), span, inside, above);
        decompose(2 * node + 1, (middle, high), span, inside, above);
    }
}

/// Ascending half-open runs of bytes that do not touch.
#[derive(Clone, Default)]
struct Runs(Vec<(usize, usize)>);

impl Runs {
    fn first_gap(&self, mut offset: usize, size: usize) -> usize {
        for &(start, end) in &self.0[self.0.partition_point(|run| run.1 <= offset)..] {
            if offset + size <= start {
                break;
            }
            offset = end;
        }
        offset
    }

    fn insert(&mut self, offset: usize, size: usize) {
        let touched = self.0.partition_point(|run| run.1 < offset)
            ..self.0.partition_point(|run| run.0 <= offset + size);
        let union = self.0[touched.clone()]
            .iter()
            .fold((offset, offset + size), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.0.splice(touched, [union]);
    }
}
