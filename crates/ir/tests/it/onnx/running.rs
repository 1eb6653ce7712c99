//! One loaded model at several shapes.

use ir::{Array, Result, Runner, RunnerOptions};

use super::wire::{FLOAT, INT64, attribute, graph, model, node, port, tensor};
use super::{ints, load};
use crate::support::floats;

#[test]
fn large_weights_and_constants_are_read_in_parts_and_kept_once() -> Result<()> {
    const ROWS: usize = 1031;
    const WIDTH: usize = 131;
    let values = Vec::from_iter((0..ROWS * WIDTH).map(|i| (i % 1009) as f32));
    let table = floats(&[ROWS, WIDTH], &values);
    let constant =
        node("table = Constant()").bytes(5, attribute("value", 4).bytes(5, tensor("", &table)));
    let nodes = [constant, node("rows = Gather(table, ids)"), node("y = MatMul(x, w)")];
    let inputs = [port("ids", INT64, "n"), port("x", FLOAT, "n 1031")];
    let model = load(model(17, graph(&inputs, &nodes, "rows y").initialised("w", &table)))?;
    let runner = Runner::new(&model, &RunnerOptions::new())?;
    for picked in [&[1030, 0, 500][..], &[499, 1000]] {
        let ids = ints(&[picked.len()], &Vec::from_iter(picked.iter().map(|&row| row as i64)));
        let one_hot = picked.iter().flat_map(|&row| (0..ROWS).map(move |i| f32::from(i == row)));
        let x = Array::from_vec(&[picked.len(), ROWS], one_hot.collect())?;
        let rows = picked.iter().flat_map(|row| &values[row * WIDTH..][..WIDTH]);
        let expected = Array::from_vec(&[picked.len(), WIDTH], rows.copied().collect())?;

        let prepared = runner.prepare(&[("ids", &ids), ("x", &x)])?;
        let outputs = prepared.run()?;
        assert_eq!([&outputs["rows"], &outputs["y"]], [&expected; 2]);
        let weights = Vec::from_iter(prepared.graph().weights().map(|weight| weight.0));
        assert_eq!(weights, ["w", "table (constant 0)"]);
    }
    Ok(())
}

#[test]
fn only_values_that_decide_a_shape_compile_again() -> Result<()> {
    let inputs = [port("x", FLOAT, "n"), port("shape", INT64, "2")];
    let model = load(model(17, graph(&inputs, &[node("y = Reshape(x, shape)")], "y")))?;
    let runner = Runner::new(&model, &RunnerOptions::new())?;
    for (first, shape, compilations) in
        [(1.0, [1, 2], 1), (5.0, [1, 2], 1), (1.0, [2, 1], 2), (7.0, [1, 2], 2)]
    {
        let (x, target) = (floats(&[2], &[first, 2.0]), ints(&[2], &shape.map(|size| size as i64)));
        assert_eq!(
            runner.run(&[("x", &x), ("shape", &target)])?["y"],
            floats(&shape, &[first, 2.0])
        );
        assert_eq!(runner.compilations(), compilations);
    }
    Ok(())
}
