//! Planning for a tile machine: the fewest cycles of exchange, convolving and summing that fit.

use kernels::internal::ConvMethod;
use ops_reduce::partial_sum_cycles;
use tilegraph::Graph;

use super::methods;
use super::plan::Choice;
use super::problem::{BATCH, DIMS, FIELD, GROUPS, INPUTS, OUTPUTS, PerDim, Problem, product};
use crate::split::Split;

/// Only so many of the best splits by a quick estimate get the cost of their sum from its planner.
const FINALISTS: usize = 12;
const MOST_STEPS: usize = 64;

pub(super) fn choose(graph: &Graph, problem: &Problem) -> Choice {
    let mut steps = [1; DIMS];
    let mut best = in_steps(graph, problem, steps);
    while best.temporary_bytes > problem.budget && product(&steps) < MOST_STEPS {
        let halved = [OUTPUTS, BATCH, FIELD + 1, FIELD + 2, GROUPS].into_iter().filter_map(|dim| {
            let mut more = steps;
            more[dim] *= 2;
            (more[dim] <= best.split.units(dim)).then(|| in_steps(graph, problem, more))
        });
        let Some(next) = halved.min_by_key(|choice| rank(problem, choice)) else { break };
        // Steps that save little are not worth their time.
        if next.temporary_bytes > problem.budget.max(best.temporary_bytes / 8 * 7) {
            break;
        }
        (steps, best) = (next.steps, next);
    }
    best
}

/// What fits comes first, and then what is fast.
fn rank(problem: &Problem, choice: &Choice) -> (usize, u64) {
    (choice.temporary_bytes.max(problem.budget), choice.total_cycles())
}

fn in_steps(graph: &Graph, problem: &Problem, steps: PerDim) -> Choice {
    let (geometry, mut grains) = (&problem.geometry, [1; DIMS]);
    let vector = problem.target.vector_width(geometry.dtype);
    match geometry.is_depthwise() {
        true => grains[GROUPS] = vector,
        false => [grains[OUTPUTS], grains[INPUTS]] = [2 * vector, vector],
    }
    let start = Split { parts: steps, ..Split::whole(geometry.sizes(), grains) };
    let (dims, mut finalists) = (Vec::from_iter(0..DIMS), Vec::<Choice>::new());
    start.for_each_cut(&dims, problem.tiles, &mut |split, block| {
        let choice = estimate(problem, split, steps, block);
        let place =
            finalists.partition_point(|other| rank(problem, other) <= rank(problem, &choice));
        if place < FINALISTS {
            finalists.insert(place, choice);
            finalists.truncate(FINALISTS);
        }
    });
    for choice in finalists.iter_mut().filter(|choice| choice.partials() > 1) {
        let (outputs, partials) = (product(&choice.split.block()[..INPUTS]), choice.partials());
        let whole = product(&choice.split.sizes[..INPUTS]).div_ceil(product(&steps));
        let share = outputs.div_ceil(partials).next_multiple_of(vector);
        let cycles = partial_sum_cycles(graph, problem.partials, partials, [1, 1, whole], share);
        choice.cycles[2] = choice.cycles[2].max(cycles.saturating_mul(product(&steps) as u64));
    }
    finalists.into_iter().min_by_key(|choice| rank(problem, choice)).expect("the whole is a split")
}

fn estimate(problem: &Problem, split: &Split<DIMS>, steps: PerDim, block: &PerDim) -> Choice {
    let (target, geometry) = (&problem.target, &problem.geometry);
    let [input, weights, outputs] = geometry.elements(block);
    let received = product(&[input.saturating_add(weights), geometry.dtype.size()]);
    let (sums, partials) =
        (outputs.saturating_mul(problem.partials.size()), product(&split.parts[INPUTS..]));
    let moved = sums - sums / partials;
    let finish = match partials {
        1 if geometry.dtype == problem.partials => 0,
        1 => 100 + 2 * outputs.div_ceil(target.vector_width(geometry.dtype)) as u64,
        _ => target.exchange_cycles(moved as u64, 0).saturating_add(300 + outputs as u64 / 2),
    };
    let each = [
        target.exchange_cycles(0, received as u64),
        methods::fastest(target, geometry, problem.partials, block).0,
        finish,
    ];
    Choice {
        method: if geometry.is_depthwise() { ConvMethod::Depthwise } else { ConvMethod::Direct },
        split: *split,
        steps,
        cycles: each.map(|cycles| cycles.saturating_mul(product(&steps) as u64)),
        temporary_bytes: received.max(moved).saturating_add(sums),
    }
}
