//! Every kind of pooling and its gradient.

use ops_conv::{Pooling, Result, max_pool_with_positions, pool, pool_grad, pool_shape};
use tilegraph::{DType, Target};

use crate::support::{Bench, Choices, Sliding, targets};

/// The result of one window, and its slope along each element.
fn reference(pooling: Pooling, values: &[f64], counted_taps: usize) -> (f64, Vec<f64>) {
    let scaled = |count: usize| {
        let count = count.max(1) as f64;
        (values.iter().sum::<f64>() / count, vec![1.0 / count; values.len()])
    };
    match pooling {
        Pooling::Max => {
            let most = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let first = values.iter().position(|&value| value == most);
            (most, (0..values.len()).map(|place| f64::from(Some(place) == first)).collect())
        }
        Pooling::Average => scaled(values.len()),
        Pooling::AverageWithPadding => scaled(counted_taps),
        Pooling::Lp(p) => {
            let norm = values.iter().map(|x| x.abs().powf(p)).sum::<f64>().powf(1.0 / p);
            let slope =
                |&x: &f64| if x == 0.0 { 0.0 } else { x.signum() * (x.abs() / norm).powf(p - 1.0) };
            (norm, values.iter().map(slope).collect())
        }
        _ => scaled(1),
    }
}

fn check(seed: u64, target: &Target) -> Result<()> {
    use Pooling::{Average, AverageWithPadding, Lp, Max, Sum};
    let (c, mut bench) = (&mut Choices(seed), Bench::new(target));
    let pooling = c.pick(&[Max, Max, Sum, Average, AverageWithPadding, Lp(1.0), Lp(2.0), Lp(3.0)]);
    let (dtype, sliding) = (c.pick(&[DType::F32, DType::F16, DType::BF16]), Sliding::random(c));
    let window = sliding.window().round_up(c.below(2) == 0);
    let x_shape =
        [&[c.pick(&[0, 1, 1, 2, 2]), c.pick(&[1, 3, 10, 70])], &sliding.field[..]].concat();
    let y_shape = pool_shape(&x_shape, &window)?;
    let (x, dy) = (c.numbers(&x_shape), c.numbers(&y_shape));

    let (mut y, mut positions, mut dx) = (Vec::new(), Vec::new(), vec![0.0; x.len()]);
    let (reads, field) =
        (sliding.positions(&y_shape[2..]), sliding.field.iter().product::<usize>());
    for (plane, taps) in
        (0..x_shape[0] * x_shape[1]).flat_map(|it| reads.iter().map(move |taps| (it * field, taps)))
    {
        let is_counted = |at: &&Vec<i64>| {
            (0..at.len()).all(|dim| at[dim] < sliding.field[dim] as i64 + sliding.padding[1][dim])
        };
        let real = Vec::from_iter(taps.iter().filter_map(|at| sliding.number_of(at)));
        let values = Vec::from_iter(real.iter().map(|at| x[plane + at]));
        let (result, slopes) = reference(pooling, &values, taps.iter().filter(is_counted).count());
        real.iter().zip(&slopes).for_each(|(at, slope)| dx[plane + at] += slope * dy[y.len()]);
        positions.push(
            slopes.iter().position(|&slope| slope == 1.0).map_or(-1.0, |tap| real[tap] as f64),
        );
        y.push(result);
    }

    let (x, dy) = (bench.tensor(dtype, &x_shape, &x)?, bench.tensor(dtype, &y_shape, &dy)?);
    let pooled = pool(&mut bench.graph, pooling, &x, &window, &mut bench.program, "y")?;
    let grad = pool_grad(&mut bench.graph, pooling, &x, &dy, &window, &mut bench.program, "dx")?;
    if pooling == Max {
        let found =
            max_pool_with_positions(&mut bench.graph, &x, &window, &mut bench.program, "at")?;
        bench.expect(&found.0, y.clone(), 0.0);
        bench.expect(&found.1, positions, 0.0);
    }
    bench.expect(&pooled, y, 1e-5);
    bench.expect(&grad, dx, 1e-5);
    bench.check(2, &format!("seed {seed}: {pooling:?} {window:?} of {x} on {target}")).map(drop)
}

#[test]
fn pooling_and_its_gradient_agree_with_plain_loops() -> Result<()> {
    let targets = targets();
    (0..240).try_for_each(|seed| check(seed, &targets[seed as usize % targets.len()]))
}
