//! Splitting the stages into runs, so that the fullest chip holds as little as it can.

use std::collections::{HashMap, HashSet};

use crate::Graph;
use crate::compile::passes::views::memory_under;
use crate::graph::{NodeId, Origin, Phase};

/// The bytes that a stage adds to its chip.
#[derive(Clone, Copy, Debug, Default)]
struct Load {
    /// Weights, optimiser state, and what waits for a later phase.
    resident: u128,
    /// What is gone before another stage runs.
    passing: u128,
}

/// The chip of each stage.
pub(super) fn split(graph: &Graph, steps: &[NodeId], stages: usize, chips: usize) -> Vec<usize> {
    if stages == 0 {
        return Vec::new();
    }
    balance(&loads(graph, steps, stages), chips)
}

fn loads(graph: &Graph, steps: &[NodeId], stages: usize) -> Vec<Load> {
    let mut loads = vec![Load::default(); stages];
    // Each buffer's stage, and how often the optimiser has read it.
    let mut buffers: HashMap<_, (usize, u32)> = HashMap::new();
    let mut resident = HashSet::new();
    for node in steps.iter().map(|&node| &graph[node]) {
        let read = memory_under(graph, node.inputs.iter().copied());
        let inherited = || node.inputs.iter().chain(&read).find_map(|it| Some(buffers.get(it)?.0));
        let stage = node.tags.stage.map(|stage| stage as usize).or_else(inherited).unwrap_or(0);
        for value in read {
            let maker = graph.producer(value).map(|maker| maker.tags.phase);
            if maker.is_none() && !matches!(graph[value].origin, Origin::Weight(_)) {
                continue;
            }
            let (home, updates) = buffers.entry(value).or_insert((stage, 0));
            *updates += u32::from(node.tags.phase == Phase::Update);
            // A gradient that the optimiser reads twice waits for the norm of them all.
            let waits = maker == Some(Phase::Forward) && node.tags.phase != Phase::Forward;
            if (maker.is_none() || waits || *updates > 1) && resident.insert(value) {
                loads[*home].resident += graph[value].info.bytes() as u128;
            }
        }
        buffers.extend(node.outputs.iter().map(|&output| (output, (stage, 0))));
    }
    for node in steps.iter().map(|&node| &graph[node]).filter(|node| node.overwrites.is_empty()) {
        for output in node.outputs.iter().filter(|output| !resident.contains(output)) {
            loads[buffers[output].0].passing += graph[*output].info.bytes() as u128;
        }
    }
    loads
}

fn balance(loads: &[Load], chips: usize) -> Vec<usize> {
    let all = loads.iter().map(|load| load.resident + load.passing);
    let (mut low, mut high) = (all.clone().max().unwrap_or(0), all.sum::<u128>());
    while low < high {
        let middle = low.midpoint(high);
        match fill(loads, middle).last() {
            Some(&last) if last >= chips => low = middle + 1,
            _ => high = middle,
        }
    }
    fill(loads, low)
}

/// Fills one chip after another up to `capacity`, which no stage exceeds alone.
fn fill(loads: &[Load], capacity: u128) -> Vec<usize> {
    let (mut chip, mut held) = (0, Load::default());
    let place = |&load: &Load| {
        held = Load {
            resident: held.resident + load.resident,
            passing: held.passing.max(load.passing),
        };
        if held.resident + held.passing > capacity {
            (chip, held) = (chip + 1, load);
        }
        chip
    };
    loads.iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::{Load, balance};
    use crate::compile::passes::testing::Random;

    #[test]
    fn no_two_cuts_leave_the_fullest_of_three_chips_with_less() {
        let mut random = Random::new(2);
        for _ in 0..100 {
            let mut draw = || random.below(20) as u128;
            let loads = [(); 9].map(|()| Load { resident: draw(), passing: draw() });
            let held = |run: &[Load]| {
                let passing = run.iter().map(|load| load.passing).max().unwrap_or(0);
                passing + run.iter().map(|load| load.resident).sum::<u128>()
            };
            let fullest = |a, b| held(&loads[..a]).max(held(&loads[a..b])).max(held(&loads[b..]));
            let cuts = (0..=9).flat_map(|a| (a..=9).map(move |b| (a, b)));
            let chips = balance(&loads, 3);
            let [a, b, end] = [1, 2, 3].map(|chip| chips.partition_point(|&it| it < chip));
            assert_eq!((Some(fullest(a, b)), end), (cuts.map(|(a, b)| fullest(a, b)).min(), 9));
        }
    }
}
