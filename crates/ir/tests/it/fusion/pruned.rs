//! Weights that are mostly zeros.

use ir::{Array, Builder, DType, Graph, Result, Session, SessionOptions, Value, WeightType};

use super::{check, check_with, graph_of, input, listings, noise, weight};

pub(super) const SIDE: usize = 256;

/// About `density` of the square blocks of this side hold small numbers.
pub(super) fn pruned(density: f64, block: usize, seed: u64) -> Array {
    let (mut array, draws) = (noise(&[SIDE, SIDE], seed), noise(&[SIDE, SIDE], !seed).to_f64());
    for (i, x) in array.as_mut_slice::<f32>().unwrap().iter_mut().enumerate() {
        let draw = draws[i / SIDE / block * SIDE + i % SIDE / block];
        *x *= if draw.abs() < density { 0.25 } else { 0.0 };
    }
    array
}

fn on_rows(build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Graph {
    graph_of(|b| input(b, "x", &[2, 35, SIDE]).and_then(|x| build(b, x)))
}

fn times(b: &mut Builder, x: Value, name: &str, values: Array) -> Result<Value> {
    b.weight(name, values).and_then(|w| b.matmul(x, w))
}

#[test]
fn sparse_products_agree_with_dense_ones() {
    let cases = [
        (
            "two layers and a residual",
            on_rows(|b, x| {
                let (y, bias) =
                    (times(b, x, "up", pruned(0.1, 1, 1))?, weight(b, "bias", &[SIDE])?);
                let y = b.add(y, bias).and_then(|y| b.relu(y))?;
                let y = times(b, y, "down", pruned(0.1, 16, 2)).and_then(|y| b.add(y, x))?;
                b.softmax(y, 2)
            }),
        ),
        (
            "joined and transposed",
            on_rows(|b, x| {
                let parts = [("k", 3), ("v", 4)].map(|(name, seed)| {
                    let w = b.weight(name, pruned(0.05, 1, seed)).and_then(|w| b.transpose(w));
                    w.and_then(|w| b.matmul(x, w)).unwrap()
                });
                b.concat(&parts, 0)
            }),
        ),
        (
            "a constant on the left",
            on_rows(|b, x| {
                let (a, x) = (b.constant(pruned(0.1, 4, 5))?, b.reshape(x, [SIDE, 70])?);
                b.matmul(a, x)
            }),
        ),
        ("miss: too few zeros", on_rows(|b, x| times(b, x, "w", pruned(0.6, 1, 6)))),
        ("miss: nothing but zeros", on_rows(|b, x| times(b, x, "w", pruned(0.0, 1, 7)))),
        (
            "miss: another reader",
            on_rows(|b, x| {
                let w = b.weight("w", pruned(0.1, 1, 8))?;
                b.relu(w).and_then(|y| b.output("relu", y)).and_then(|()| b.matmul(x, w))
            }),
        ),
    ];
    let options = || crate::support::each_target()[0].clone();
    let cases = cases.map(|(name, graph)| (name, check_with(&graph, options(), 1e-5)));
    insta::assert_snapshot!(listings(cases));
}

#[test]
fn half_precision_weights_go_sparse_too() -> Result<()> {
    let halves = pruned(0.1, 1, 9).to_f64().into_iter().map(tilegraph::f16::from_f64);
    let halves = Array::from_vec(&[SIDE, SIDE], halves.collect())?;
    let graph = on_rows(|b, x| b.cast(x, DType::F16).and_then(|x| times(b, x, "w", halves)));
    assert!(check(&graph, 2e-3).contains("sparse"));
    Ok(())
}

#[test]
fn fewer_bits_keep_a_pruned_weight_sparse() -> Result<()> {
    let (mut weights, x) = (pruned(0.1, 1, 12), noise(&[2, 35, SIDE], 13));
    // Each column has a size of its own, which one scale for the matrix would lose.
    let size = |column: usize| 10f32.powi(column as i32 % 7 - 3);
    let values = weights.as_mut_slice::<f32>()?;
    values.iter_mut().enumerate().for_each(|(at, value)| *value *= size(at % SIDE));
    let (w, inputs) = (weights.to_f64(), x.to_f64());
    let int8 = SessionOptions::new().weights(WeightType::Int8);
    // The most that rounding changes a weight, as a share of the largest in its column.
    for (options, stored, step) in [
        (int8.clone(), "i8", 1.0 / 254.0),
        (SessionOptions::new().precision(DType::BF16), "bf16", 1.0 / 256.0),
    ] {
        let mut session =
            Session::new(&on_rows(|b, x| times(b, x, "w", weights.clone())), &options)?;
        assert!(session.graph().to_string().contains(&format!("sparse rhs of {stored}")));
        let mut errs = false;
        for (at, found) in session.run(&[("x", &x)])?["y"].to_f64().into_iter().enumerate() {
            let terms = (0..SIDE).map(|i| (inputs[at / SIDE * SIDE + i], w[i * SIDE + at % SIDE]));
            let exact: f64 = terms.clone().map(|(x, w)| x * w).sum();
            let reach: f64 = terms.filter(|term| term.1 != 0.0).map(|term| term.0.abs()).sum();
            let bound = reach * 0.25 * f64::from(size(at % SIDE)) * step;
            assert!((found - exact).abs() <= bound, "{found} is not {exact} in {stored}");
            errs |= (found - exact).abs() > bound / 50.0;
        }
        assert!(errs, "nothing was rounded to {stored}");

        let graph = on_rows(|b, x| times(b, x, "w", weights.clone()));
        let sessions = [
            session.beside(&graph, &SessionOptions::new())?,
            Session::new(&graph, &SessionOptions::new())?,
        ];
        let [beside, alone] = sessions.map(|mut it| it.run(&[("x", &x)]).unwrap());
        assert_eq!(beside["y"], alone["y"]);
    }

    weights.as_mut_slice::<f32>()?[3] = f32::INFINITY;
    let mut session = Session::new(&on_rows(|b, x| times(b, x, "w", weights)), &int8)?;
    let y = session.run(&[("x", &x)])?["y"].to_f64();
    assert!(y.iter().enumerate().all(|(at, y)| y.is_finite() != (at % SIDE == 3)));
    Ok(())
}

#[test]
fn a_profile_counts_the_operations_of_sparse_and_quantised_products() -> Result<()> {
    let int8 = SessionOptions::new().weights(WeightType::Int8);
    let on_tiles = int8.clone().target(tilegraph::Target::mk2());
    for (density, options) in [(0.1, SessionOptions::new()), (1.0, int8), (1.0, on_tiles)] {
        let weights = pruned(density, 1, 16);
        let expected = 2 * 70 * weights.to_f64().iter().filter(|&&it| it != 0.0).count() as u64;
        let session = Session::new(&on_rows(|b, x| times(b, x, "w", weights)), &options)?;
        let counted: u64 = session.profile().steps().iter().map(|step| step.operations).sum();
        assert!(counted.abs_diff(expected) <= expected / 100, "{counted} for {expected}");
    }
    Ok(())
}

#[test]
fn outlining_leaves_pruned_weights_sparse() -> Result<()> {
    let graph = on_rows(|b, x| {
        (0..3).try_fold(x, |x, layer| {
            times(b, x, &format!("w{layer}"), pruned(0.1, 1, layer)).and_then(|y| b.softmax(y, 2))
        })
    });
    let (int8, x) = (SessionOptions::new().weights(WeightType::Int8), noise(&[2, 35, SIDE], 14));
    let mut outlined = Session::new(&graph, &int8.clone().outline_threshold(0.0))?;
    let plain = Session::new(&graph, &int8)?.run(&[("x", &x)])?;
    assert_eq!(outlined.run(&[("x", &x)])?["y"], plain["y"]);
    assert!(outlined.write_weight("w1", &pruned(0.1, 1, 15)).is_err(), "it was stored dense");
    Ok(())
}

#[test]
fn a_sparse_weight_can_be_read_but_not_written() -> Result<()> {
    let (first, next) = (pruned(0.1, 1, 10), pruned(0.1, 1, 11));
    let graph = on_rows(|b, x| times(b, x, "w", first.clone()));
    let mut session = Session::new(&graph, &SessionOptions::new())?;
    insta::assert_snapshot!(session.write_weight("w", &next).unwrap_err());
    assert_eq!(session.read_weight("w")?, first);

    let mut dense = Session::new(&graph, &SessionOptions::new().sparse_weights(false))?;
    dense.write_weight("w", &next)?;
    assert_eq!(dense.read_weight("w")?, next);
    Ok(())
}
