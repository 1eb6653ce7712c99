//! The builder, subgraphs and the text form.

use ir::{BinaryOp, Builder, DType, ReduceOp, Result, ValueInfo};

use crate::support::{floats, run_on_each_target};

#[test]
fn calls_branches_and_loops_see_outer_values() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [1, 2])?;
    let w = b.weight("w", floats(&[2, 2], &[1.0, 1.0, 0.0, 1.0]))?;
    let row = ValueInfo::new(DType::F32, [1, 2]);
    let shear = b.function("shear", &[row], |b, x| Ok(vec![b.matmul(x[0], w)?]))?;
    let once = b.call(&shear, &[x])?[0];
    // The two carried values change places in each round.
    let looped = b.repeat(3, &[once, x], |b, round, carried| {
        let (sheared, round) = (b.call(&shear, &carried[..1])?[0], b.cast(round, DType::F32)?);
        Ok(vec![carried[1], b.add(sheared, round)?])
    })?;
    let (total, limit) = (b.reduce(ReduceOp::Add, x, [0, 1])?, b.scalar(DType::F32, 4)?);
    let small = b.binary(BinaryOp::Less, total, limit)?;
    let y = b.if_else(small, |_| Ok(vec![looped[0]]), |b| Ok(vec![b.scale(looped[1], 2.0)?]))?;
    b.output("y", y[0])?;
    let graph = b.finish()?;
    insta::assert_snapshot!(graph);

    for (x, y) in [([1.0, 2.0], [2.0, 4.0]), ([2.0, 3.0], [8.0, 22.0])] {
        for outputs in run_on_each_target(&graph, &[("x", &floats(&[1, 2], &x))]) {
            assert_eq!(outputs["y"], floats(&[1, 2], &y));
        }
    }
    Ok(())
}

#[test]
fn constants_fold_as_they_are_added_or_on_demand() -> Result<()> {
    let mut b = Builder::new();
    let matrix = b.constant(floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]))?;
    let (transposed, row) = (b.transpose(matrix)?, b.slice(matrix, 0, 1..2)?);
    let sum = b.add(transposed, row)?;
    let joined = b.concat(&[sum, matrix], 1)?;
    assert_eq!(b.graph().node_count(), 0);
    let product = b.matmul(matrix, joined)?;
    let expected = floats(&[2, 4], &[14.0, 23.0, 7.0, 10.0, 32.0, 53.0, 15.0, 22.0]);
    assert_eq!(*b.known(product)?.unwrap().load()?, expected);
    let x = b.input("x", DType::F32, [2, 4])?;
    let unknown = b.add(x, product)?;
    assert!(b.known(unknown)?.is_none());
    Ok(())
}

#[test]
fn mistakes_name_their_node() -> Result<()> {
    let mut b = Builder::new();
    let (x, y) = (b.input("x", DType::F32, [2, 3])?, b.input("y", DType::F32, [4, 5])?);
    let mut inner = x;
    b.function("f", &[], |b, _| {
        inner = b.relu(x)?;
        Ok(vec![inner])
    })?;
    let errors = [
        b.scope("layer", |b| b.matmul(x, y)),
        b.add(x, y),
        b.input("x", DType::F32, []),
        b.relu(inner),
        Builder::new().relu(x),
        b.graph().value("z"),
    ];
    insta::assert_snapshot!(errors.map(|error| error.unwrap_err().to_string()).join("\n"));
    Ok(())
}
