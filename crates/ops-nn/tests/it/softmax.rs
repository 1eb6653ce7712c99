use ops_nn as nn;
use tilegraph::{DType, Target};

use crate::case::{Case, Outcome, for_cases, log_softmax, rows_along};

fn softmax(x: &[f64], rows: &[Vec<usize>]) -> Vec<f64> {
    let mut y = log_softmax(x, rows);
    rows.iter().flatten().for_each(|&at| y[at] = y[at].exp());
    y
}

#[test]
fn values_and_gradients_along_any_dimension() {
    for_cases(48, |case| {
        let mut shape = Vec::from_iter((0..1 + case.below(3)).map(|_| 1 + case.below(4)));
        let dim = case.below(shape.len());
        shape[dim] = case.pick(&[1, 5, 32, 67, 300]);
        let ((x, values), (grad, weights)) = (case.random(&shape, 4.0), case.random(&shape, 1.0));
        let (graph, program) = (&mut case.graph, &mut case.program);
        let y = nn::softmax(graph, &x, dim, program, "y")?;
        let log = nn::log_softmax(graph, &x, dim, program, "log")?;
        let y_grad = nn::softmax_grad(graph, &y, &grad, dim, program, "y_grad")?;
        let log_grad = nn::log_softmax_grad(graph, &log, &grad, dim, program, "log_grad")?;
        let [y, log, y_grad, log_grad] = case.run([&y, &log, &y_grad, &log_grad])?;

        let (rows, point) = (rows_along(&shape, dim), (&values[..], &weights[..]));
        case.assert_close("softmax", &y, &softmax(&values, &rows));
        case.assert_close("log-softmax", &log, &log_softmax(&values, &rows));
        let largest = y.iter().copied().fold(0.0, f64::max);
        case.assert_gradient("softmax", (&y_grad, largest), point, |x| softmax(x, &rows));
        case.assert_gradient("log-softmax", (&log_grad, 1.0), point, |x| log_softmax(x, &rows));
        Ok(())
    });
}

#[test]
fn layouts_and_writing_in_place_change_no_bit() {
    for_cases(36, |case| {
        let shape = [3, case.pick(&[7, 290]), 2];
        let (x, values) = case.random(&shape, 9.0);
        let [first, second] = [(); 2].map(|()| case.tensor(case.dtype, &shape, &values));
        let [third, fourth] = [(); 2].map(|()| case.view(case.dtype, &shape));
        let (graph, program) = (&mut case.graph, &mut case.program);
        let y = nn::softmax(graph, &x, 1, program, "y")?;
        let log = nn::log_softmax(graph, &x, 1, program, "log")?;
        nn::softmax_into(graph, &second, 1, &third, program, "into")?;
        nn::log_softmax_into(graph, &first, 1, &fourth, program, "log_into")?;
        nn::softmax_in_place(graph, &first, 1, program, "in_place")?;
        nn::log_softmax_in_place(graph, &second, 1, program, "log_in_place")?;
        let [y, log, rest @ ..] = case.run([&y, &log, &first, &second, &third, &fourth])?;
        assert_eq!(rest, [y.clone(), log.clone(), y, log], "{case}");
        Ok(())
    });
}

#[test]
fn infinities_and_nan_behave_as_in_pytorch() {
    const INF: f64 = f64::INFINITY;
    for_cases(36, |case| {
        // Each row is one value throughout, but for its last element.
        let kinds =
            [(-INF, -INF), (0.0, INF), (0.0, f64::NAN), (-INF, 3.0), (-6e4, 6e4), (f64::NAN, -INF)];
        let len = case.pick(&[3, 333]);
        let row = |&(most, last): &(f64, f64)| [vec![most; len - 1], vec![last]].concat();
        let x = case.tensor(case.dtype, &[6, len], &Vec::from_iter(kinds.iter().flat_map(row)));
        let y = nn::softmax(&mut case.graph, &x, 1, &mut case.program, "y")?;
        let log = nn::log_softmax(&mut case.graph, &x, 1, &mut case.program, "log")?;
        let [y, log] = case.run([&y, &log])?;
        for index in [0, 1, 2, 5] {
            let mut both = y[index * len..][..len].iter().chain(&log[index * len..][..len]);
            assert!(both.all(|value| value.is_nan()), "{case}: row {index}");
        }
        assert_eq!(y[3 * len..5 * len], row(&(0.0, 1.0)).repeat(2), "{case}");
        assert_eq!(log[3 * len..4 * len], row(&(-INF, 0.0)), "{case}");
        Ok(())
    });
}

#[test]
fn extents_shorten_the_rows_and_their_number() {
    for_cases(36, |case| {
        let shape @ [_, height, len] = [3, 4, case.pick(&[6, 270])];
        let (lengths, live_rows) = ([len, case.below(len), case.below(3)], case.below(height + 1));
        let mut rows = rows_along(&shape, 2);
        for (number, row) in rows.iter_mut().enumerate() {
            row.truncate(if number % height < live_rows { lengths[number / height] } else { 0 });
        }
        let (drawn, mut values) = (case.values(12 * len, 3.0), vec![f64::NAN; 12 * len]);
        rows.iter().flatten().for_each(|&at| values[at] = drawn[at]);
        let (x, counts) = (
            case.tensor(case.dtype, &shape, &values),
            case.integers(&[3], &lengths.map(|n| n as i64)),
        );
        let x = case.shorten(&x, 1, live_rows).with_extent(2, &counts)?;
        let (grad, weights) = case.random(&shape, 1.0);
        let y = nn::softmax(&mut case.graph, &x, 2, &mut case.program, "y")?;
        let x_grad = nn::softmax_grad(&mut case.graph, &y, &grad, 2, &mut case.program, "grad")?;
        let [y, x_grad] = case.run([&y, &x_grad])?;
        case.assert_close("softmax", &y, &softmax(&values, &rows));
        case.assert_gradient("gradient", (&x_grad, 1.0), (&drawn, &weights), |x| softmax(x, &rows));
        Ok(())
    });
}

#[test]
fn a_row_longer_than_the_cache_or_a_tile() -> Outcome {
    for target in [Target::host(), Target::mk2()] {
        let (mut case, shape) = (Case::new(target, DType::F32, 1), [1, 370_001]);
        let (x, values) = case.random(&shape, 10.0);
        let y = nn::softmax(&mut case.graph, &x, 1, &mut case.program, "y")?;
        assert!(case.graph.tile_mapping(&y)?.used_tiles().count() > 8);
        let [y] = case.run([&y])?;
        case.assert_close("softmax", &y, &softmax(&values, &rows_along(&shape, 1)));
    }
    Ok(())
}

#[test]
fn scalars_empty_tensors_and_many_dimensions() {
    for_cases(3, |case| {
        let mut results = Vec::new();
        for shape in [&[][..], &[0, 3], &[3, 0]] {
            let (x, _) = case.random(shape, 1.0);
            results.push(nn::softmax(&mut case.graph, &x, 0, &mut case.program, "y")?);
        }
        let values = case.values(1 << 10, 2.0);
        let deep = case.tensor(case.dtype, &[1 << 10], &values).reshape([2; 10])?;
        let deep = deep.permute(Vec::from_iter((0..10).rev()))?;
        let y = nn::softmax(&mut case.graph, &deep, 9, &mut case.program, "y")?;
        let [one, none, nothing, x, y] =
            case.run([&results[0], &results[1], &results[2], &deep, &y])?;
        assert_eq!((one, none, nothing), (vec![1.0], vec![], vec![]));
        case.assert_close("softmax", &y, &softmax(&x, &rows_along(&[2; 10], 9)));
        Ok(())
    });
}
