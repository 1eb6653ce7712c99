//! Running sums, top-k and the indices of extremes.

use ops_reduce::{
    CumsumOptions, NO_INDEX, ReduceOp, TopKOptions, argmax, argmin, cumsum_with, top_k_with,
};
use tilegraph::{DType, Tensor};

use crate::harness::{Case, assert_close, rounded};
use crate::reference::{combine, groups, with_extents};

/// A random tensor and one of its dimensions. Odd seeds have extents.
struct Lines {
    x: Tensor,
    dim: usize,
    values: Vec<f64>,
    /// The live positions of each line, unless the line as a whole is dead.
    live: Vec<Option<Vec<usize>>>,
}

fn lines(case: &mut Case, seed: u64, special: &[f64]) -> Lines {
    let mut shape = case.rng.shape(3000);
    shape.resize(shape.len().max(1), 900);
    let types =
        [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I8, DType::U16, DType::I64];
    let (dtype, dim) = (case.rng.pick(&types), case.rng.below(shape.len()));
    let mut values = case.rng.values(dtype, &shape);
    for value in values.iter_mut().filter(|_| dtype.is_float()) {
        *value = special.get(case.rng.below(4 * shape[dim] + 8)).copied().unwrap_or(*value);
    }
    let x = case.tensor(dtype, &shape, &values);
    let (x, extents) =
        if seed % 2 == 1 { with_extents(case, &x, |d| d != dim) } else { (x, vec![]) };
    let live = groups(&shape, &[dim]).into_iter().map(|mut line| {
        let is_dead = extents.iter().any(|e| e.survives(&[dim]) && !e.allows(line[0], &shape));
        line.retain(|&at| extents.iter().all(|extent| extent.allows(at, &shape)));
        (!is_dead).then_some(line)
    });
    Lines { live: live.collect(), x, dim, values }
}

#[test]
fn running_sums_match_a_plain_loop() {
    for seed in 0..300 {
        let mut case = Case::new(seed);
        let Lines { x, dim, values, live } = lines(&mut case, seed, &[f64::INFINITY]);
        let (exclusive, reverse) = (seed & 2 != 0, seed & 4 != 0);
        let options = CumsumOptions::new().exclusive(exclusive).reverse(reverse);
        let sums = cumsum_with(&mut case.graph, &x, dim, &options, &mut case.program, "sums");
        let mut expected = vec![0.0; values.len()];
        for mut line in live.into_iter().flatten() {
            if reverse {
                line.reverse();
            }
            line.into_iter().fold(0.0, |sum, at| {
                expected[at] = rounded(if exclusive { sum } else { sum + values[at] }, x.dtype());
                sum + values[at]
            });
        }
        assert_close(&case.run(&[&sums.unwrap()])[0], &expected, 0.0, &format!("seed {seed}"));
    }
}

#[test]
fn top_k_matches_a_stable_sort() {
    for seed in 0..300 {
        let mut case = Case::new(seed);
        let Lines { x, dim, values, live } =
            lines(&mut case, seed, &[f64::NAN, -0.0, f64::NEG_INFINITY]);
        let (size, smallest) = (x.shape()[dim], seed & 2 != 0);
        let k = case.rng.pick(&[0, 1, 1, 2, 5, 20, size]).min(size);
        let options = TopKOptions::new().smallest(smallest);
        let (best, places) =
            top_k_with(&mut case.graph, &x, dim, k, &options, &mut case.program, "top").unwrap();
        let [best, places] = [best, places].map(|t| t.move_dim(dim, x.rank() - 1).unwrap());
        let worst = combine(
            if smallest { ReduceOp::Min } else { ReduceOp::Max },
            x.dtype(),
            [].into_iter(),
        );
        let (mut expected, mut indices) = (vec![], vec![]);
        for line in live {
            let filler = if line.is_some() { (f64::from(NO_INDEX), worst) } else { (0.0, 0.0) };
            let mut sorted: Vec<_> =
                (0..).map(f64::from).zip(line.iter().flatten().map(|&at| values[at])).collect();
            sorted.sort_by(|(_, a), (_, b)| {
                let order = (a + 0.0).total_cmp(&(b + 0.0));
                if smallest { order } else { order.reverse() }
            });
            sorted.resize(k, filler);
            indices.extend(sorted.iter().map(|entry| entry.0));
            expected.extend(sorted.iter().map(|entry| entry.1));
        }
        let (found, context) = (case.run(&[&best, &places]), format!("seed {seed}: {k} of {x}"));
        assert_close(&found[0], &expected, 0.0, &context);
        assert_close(&found[1], &indices, 0.0, &context);
    }
}

#[test]
fn the_first_extreme_or_nan_is_found() {
    for seed in 0..200 {
        let mut case = Case::new(seed);
        let Lines { x, dim, values, live } = lines(&mut case, seed, &[f64::NAN]);
        if x.shape()[dim] == 0 {
            continue;
        }
        let results = [argmax, argmin]
            .map(|find| find(&mut case.graph, &x, dim, &mut case.program, "arg").unwrap());
        for (found, op) in case.run(&results.each_ref()).iter().zip([ReduceOp::Max, ReduceOp::Min])
        {
            let expected = live.iter().map(|line| {
                let Some(line) = line else { return 0.0 };
                let extreme = combine(op, x.dtype(), line.iter().map(|&at| values[at]));
                let first =
                    line.iter().position(|&at| values[at] == extreme || values[at].is_nan());
                first.unwrap_or(NO_INDEX as usize) as f64
            });
            assert_close(found, &Vec::from_iter(expected), 0.0, &format!("seed {seed}: {op}"));
        }
    }
}
