use ops_slice::{dynamic_slice_with, dynamic_update_with};
use tilegraph::Tensor;

use crate::support::{Case, Outcome, Rule, flat, for_cases, indices};

struct Problem {
    rule: Rule,
    tensor: Tensor,
    values: Vec<f64>,
    offsets: Tensor,
    dims: Vec<usize>,
    sizes: Vec<usize>,
    window: Vec<usize>,
    /// Where each position of the window lies in the tensor.
    places: Vec<Option<usize>>,
}

fn problem(case: &mut Case) -> Outcome<Problem> {
    let (rank, dtype, rule) = (case.below(5), case.dtype(), case.rule());
    let shape = if case.below(20) == 0 { vec![210, 330] } else { case.shape(rank) };
    let (tensor, values) = case.data(dtype, &shape)?;
    let mut dims: Vec<usize> = (0..shape.len()).filter(|_| case.below(3) > 0).collect();
    if case.flip() {
        dims.reverse();
    }
    let mut window = shape.clone();
    for &dim in &dims {
        window[dim] =
            if case.below(20) == 0 { 0 } else { shape[dim] - case.below(shape[dim].max(1)) };
    }
    let starts: Vec<i64> = dims.iter().map(|&dim| case.index(shape[dim], rule)).collect();
    let place = |mut index: Vec<usize>| {
        for (&dim, &start) in dims.iter().zip(&starts) {
            index[dim] = (index[dim] + rule.position(start, shape[dim])?) % shape[dim];
        }
        Some(flat(&shape, &index))
    };
    let (places, sizes) =
        (indices(&window).map(place).collect(), dims.iter().map(|&d| window[d]).collect());
    let offsets = case.integers(&[dims.len()], &starts)?;
    Ok(Problem { rule, tensor, values, offsets, dims, sizes, window, places })
}

#[test]
fn a_slice_is_the_wrapped_window() {
    for_cases(300, |case| {
        let p = problem(case)?;
        let (Case { graph, program, .. }, options) = (&mut *case, p.rule.options());
        let slice = dynamic_slice_with(
            graph, &p.tensor, &p.offsets, &p.dims, &p.sizes, &options, program, "s",
        )?;
        assert_eq!(slice.shape(), p.window);
        let expected = p.places.iter().map(|place| place.map_or(0.0, |at| p.values[at]));
        assert_eq!(case.run(&slice)?, Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
fn an_update_writes_its_live_part_to_the_wrapped_window() {
    for_cases(300, |case| {
        let mut p = problem(case)?;
        let (mut update, new) = case.data(p.tensor.dtype(), &p.window)?;
        let mut live = p.window.clone();
        if !live.is_empty() && case.below(3) == 0 {
            let dim = case.below(live.len());
            live[dim] = case.below(live[dim] + 1);
            update = update.with_extent(dim, &case.integers(&[], &[live[dim] as i64])?)?;
        }
        let (Case { graph, program, .. }, options) = (&mut *case, p.rule.options());
        dynamic_update_with(
            graph, &p.tensor, &update, &p.offsets, &p.dims, &options, program, "u",
        )?;
        for at in indices(&live).map(|index| flat(&p.window, &index)) {
            if let Some(place) = p.places[at] {
                p.values[place] = new[at];
            }
        }
        assert_eq!(case.run(&p.tensor)?, p.values);
        Ok(())
    });
}
