use super::{Size, Symbols};
use crate::random::unit;

/// Random arithmetic and questions, done on sizes or on plain numbers. Gives the answers, and the
/// results.
fn exercise(seed: u64, mut sizes: Vec<Size>) -> (Vec<bool>, Vec<Size>) {
    let (mut answers, mut draws) = (Vec::new(), 0..);
    let mut below = |limit: usize| (unit(seed, draws.next().unwrap()) * limit as f64) as usize;
    sizes.extend(Size::list(&[1, 2, 3]));
    for _ in 0..8 {
        let (x, y) = (sizes[below(sizes.len())].clone(), sizes[below(sizes.len())].clone());
        match below(9) {
            0 | 1 => sizes.push(x + y),
            2 => sizes.push(x - y),
            3 | 4 => sizes.push(x * y),
            5 => sizes.push(x.divided_by(y)),
            6 => sizes.extend([x.min(&y), x.max(&y)]),
            7 => answers.push(x.equals(y)),
            _ => answers.push(x.is_at_most(y)),
        }
    }
    (answers, sizes)
}

#[test]
fn wherever_the_guards_hold_numbers_give_the_same_results() {
    let mut shared = 0;
    for seed in 0..300 {
        let (symbols, traced) = (Symbols::default(), [2 + seed as usize % 3, 3]);
        let inputs = [0, 1].map(|dim| symbols.dimension(["a", "b"][dim], [0, dim], traced[dim]));
        let (answers, results) = exercise(seed, inputs.into());
        let assumptions = symbols.assumptions();
        assert!(assumptions.bind(|[_, dim]| traced[dim]).is_some(), "seed {seed}");
        for shape in (0..36).map(|index| [index / 6, index % 6]) {
            let Some(values) = assumptions.bind(|[_, dim]| shape[dim]) else { continue };
            let results =
                Vec::from_iter(results.iter().map(|it| Size::signed(it.evaluate(&values))));
            assert_eq!(
                (answers.clone(), results),
                exercise(seed, Size::list(&shape)),
                "seed {seed}"
            );
            shared += 1;
        }
    }
    assert!(shared > 300 * 10, "the guards let only {shared} shapes through");
}

#[test]
fn equalities_remove_symbols() {
    let symbols = Symbols::default();
    let inputs = [("total", 9), ("length", 4), ("past", 5), ("batch", 2)];
    let [total, length, past, batch] =
        [0, 1, 2, 3].map(|dim| symbols.dimension(inputs[dim].0, [0, dim], inputs[dim].1));
    assert!(!symbols.can_simplify());
    assert!(total.equals(&past + &length) && batch.pin() == 2);
    let (_, restate) = symbols.restart();
    let (rows, half) = (restate(&total) * restate(&batch), (restate(&past) - 1).divided_by(2) + 1);
    assert_eq!(format!("{rows}; {half}"), "2 * length + 2 * past; ((past - 1) / 2) + 1");
    assert_eq!(rows.exactly_divided_by(&restate(&total)), Some(2.into()));
}
