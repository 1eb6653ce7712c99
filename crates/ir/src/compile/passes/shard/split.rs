//! Cutting the forward pass into a run for each chip.
//!
//! First the best that any cuts allow is found: the fullest chip, or in a pipeline the slowest. Of the cuts
//! that come near it, those across the narrowest tensors win, and of those the most even.

use super::loads::{Load, Loads};
use crate::SessionOptions;

/// How much worse than the best a chip may be, for the sake of a narrower cut.
const SLACK: f64 = 1.2;
/// The same for the memory of a pipeline that is short of it.
const TIGHT_SLACK: f64 = 1.05;
/// A cut that is at most this much wider than the narrowest counts as narrow too.
const NARROW_SLACK: f64 = 1.25;
/// The share of a chip that a pipeline may fill to gain speed. Code and unevenness need the rest.
const ROOM: f64 = 0.85;
/// Products seldom take more of a chip than this, whatever their memory proportion.
const USUAL_PROPORTION: f64 = 0.3;
/// Only the narrowest of each of this many stretches is tried.
const MAX_CUTS: usize = 400;

/// The chip of each position.
pub(super) fn chips(Loads { each, tied }: &Loads, options: &SessionOptions) -> Vec<usize> {
    let (target, mut loads) = (&options.target, each.clone());
    if let Some([start, first]) = *tied {
        // The head's gradients follow it at once, so nothing of it waits in a stash.
        let mut head = Load::default();
        loads.split_off(start).iter().for_each(|load| head.add(load));
        let waiting = if options.pipeline { std::mem::take(&mut head.waiting) } else { 0.0 };
        loads[first].add(&Load { passing: head.passing + waiting, ..head });
    }
    let capacity = target.bytes_per_tile().unwrap_or(0) as f64 * target.tiles_per_chip() as f64;
    let for_products =
        |chip| capacity * options.memory_proportion_on(Some(chip)).min(USUAL_PROPORTION);
    let problem = Problem {
        reserved: (0..target.chips())
            .map(|chip| if options.pipeline { for_products(chip) } else { 0.0 })
            .collect(),
        turn: (options.pipeline && options.is_training)
            .then_some(target.chips() - usize::from(tied.is_none())),
        room: options.pipeline.then_some(ROOM * capacity),
    };
    let mut chips = problem.solve(&loads);
    chips.resize(each.len(), tied.map_or(0, |[_, first]| chips[first]));
    chips
}

struct Problem {
    /// For each chip, the bytes that are left to its products.
    reserved: Vec<f64>,
    /// In a pipeline that trains, the last forward stage.
    turn: Option<usize>,
    /// In a pipeline, the bytes that a chip may hold while speed decides.
    room: Option<f64>,
}

/// Compared in order.
type Cost = [f64; 2];

impl Problem {
    fn bytes(&self, chip: usize, run: &Load) -> f64 {
        let in_flight = self.turn.map_or(0, |turn| 2 * (turn - chip)) + 1;
        run.resident + run.waiting * in_flight as f64 + run.passing + self.reserved[chip]
    }

    fn solve(&self, loads: &[Load]) -> Vec<usize> {
        let (starts, pieces) = pieces(loads);
        let worst = |a: Cost, b: Cost| [a[0].max(b[0]), 0.0];
        let least_bytes =
            self.cheapest(&pieces, worst, |chip, run| Some([self.bytes(chip, run), 0.0])).0[0];
        let most_bytes =
            self.room.map_or(least_bytes * SLACK, |room| room.max(least_bytes * TIGHT_SLACK));
        let fits = |chip, run: &Load| self.bytes(chip, run) <= most_bytes;
        let measure =
            |chip, run: &Load| if self.room.is_some() { run.cycles } else { self.bytes(chip, run) };
        let best = self
            .cheapest(&pieces, worst, |chip, run| {
                fits(chip, run).then(|| [measure(chip, run), 0.0])
            })
            .0[0];

        // A cut at either end sends next to nothing, and must not win by that.
        let (middle, total) =
            (&pieces[pieces.len() / 4..pieces.len() - pieces.len() / 4], |a: Cost, b: Cost| {
                [a[0] + b[0], a[1] + b[1]]
            });
        let narrow = middle.iter().map(|piece| piece.crossing).fold(f64::INFINITY, f64::min);
        let (_, ends) = self.cheapest(&pieces, total, |chip, run| {
            let own = measure(chip, run);
            (fits(chip, run) && own <= best * SLACK)
                .then(|| [(run.crossing - NARROW_SLACK * narrow).max(0.0), own * own])
        });
        let piece = |position| starts.partition_point(|&start| start <= position) - 1;
        (0..loads.len())
            .map(|position| ends.partition_point(|&end| end <= piece(position)))
            .collect()
    }

    /// The least cost of a run of pieces for each chip, and where each run ends. Only the last may be empty.
    fn cheapest(
        &self,
        pieces: &[Load],
        combine: impl Fn(Cost, Cost) -> Cost,
        cost: impl Fn(usize, &Load) -> Option<Cost>,
    ) -> (Cost, Vec<usize>) {
        const NEVER: Cost = [f64::INFINITY; 2];
        let (count, mut starts) = (pieces.len(), Vec::new());
        let mut best =
            Vec::from_iter((0..=count).map(|end| if end == 0 { [0.0; 2] } else { NEVER }));
        for chip in 0..self.reserved.len().min(count) {
            let (mut next, mut from) = (vec![NEVER; count + 1], vec![count; count + 1]);
            next[count] = best[count];
            for start in (0..count).filter(|&start| best[start] != NEVER) {
                let mut run = Load { crossing: pieces[start].crossing, ..Load::default() };
                for end in start + 1..=count {
                    run.add(&pieces[end - 1]);
                    let total = cost(chip, &run).map_or(NEVER, |own| combine(best[start], own));
                    if total < next[end] {
                        (next[end], from[end]) = (total, start);
                    }
                }
            }
            best = next;
            starts.push(from);
        }
        let mut ends = vec![count; starts.len()];
        (1..ends.len()).rev().for_each(|chip| ends[chip - 1] = starts[chip][ends[chip]]);
        (best[count], ends)
    }
}

/// The positions at which a cut is tried, and the load from each to the next.
fn pieces(loads: &[Load]) -> (Vec<usize>, Vec<Load>) {
    let busy = Vec::from_iter((1..loads.len()).filter(|&position| loads[position].cycles > 0.0));
    let narrowest = |stretch: &[usize]| {
        stretch.iter().copied().min_by(|&a, &b| loads[a].crossing.total_cmp(&loads[b].crossing))
    };
    let stretches = busy.chunks(busy.len().div_ceil(MAX_CUTS).max(1));
    let starts = Vec::from_iter([0].into_iter().chain(stretches.filter_map(narrowest)));
    let ends = starts[1..].iter().copied().chain([loads.len()]);
    let piece = |(&start, end): (&usize, usize)| {
        let mut piece = Load { crossing: loads[start].crossing, ..Load::default() };
        loads[start..end].iter().for_each(|load| piece.add(load));
        piece
    };
    let pieces = starts.iter().zip(ends).map(piece).collect();
    (starts, pieces)
}

#[cfg(test)]
mod tests {
    use super::{Load, Problem, SLACK};
    use crate::compile::passes::testing::Random;

    #[test]
    fn no_two_cuts_leave_the_fullest_of_three_chips_with_much_less() {
        let mut random = Random::new(2);
        for turn in [None, Some(2)].into_iter().cycle().take(200) {
            let mut draw = || random.below(20) as f64;
            let mut load = |()| Load {
                resident: draw(),
                waiting: draw(),
                passing: draw(),
                crossing: draw(),
                cycles: 1.0,
            };
            let (loads, problem) =
                ([(); 9].map(&mut load), Problem { reserved: vec![0.0; 3], turn, room: None });
            let held = |chip, run: &[Load]| {
                let in_flight = if turn.is_some() { [5.0, 3.0, 1.0][chip] } else { 1.0 };
                let passing = run.iter().map(|load| load.passing).fold(0.0, f64::max);
                passing
                    + run.iter().map(|load| load.resident + in_flight * load.waiting).sum::<f64>()
            };
            let fullest =
                |a, b| held(0, &loads[..a]).max(held(1, &loads[a..b])).max(held(2, &loads[b..]));
            let cuts = (1..9).flat_map(|a| (a + 1..9).map(move |b| (a, b)));
            let least = cuts.map(|(a, b)| fullest(a, b)).fold(f64::INFINITY, f64::min);
            let chips = problem.solve(&loads);
            let [a, b, end] = [1, 2, 3].map(|chip| chips.partition_point(|&it| it < chip));
            assert!(fullest(a, b) <= least * SLACK && end == 9, "{chips:?}");
        }
    }

    #[test]
    fn a_cut_avoids_a_wide_tensor_although_that_would_be_more_even() {
        let load = |at| Load {
            resident: 10.0,
            cycles: 1.0,
            crossing: if at == 7 { 1.0 } else { 4.0 },
            ..Load::default()
        };
        let chips = Problem { reserved: vec![0.0; 2], turn: None, room: None }
            .solve(&Vec::from_iter((0..12).map(load)));
        assert_eq!(chips.partition_point(|&chip| chip == 0), 7);
    }
}
