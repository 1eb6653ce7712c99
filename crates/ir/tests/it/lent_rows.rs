//! Programs that use only some of their rows, and write some of a state's.

use ir::{Array, Builder, DType, Graph, ReduceOp, Result, Session, SessionOptions, Target, Value};

/// Doubles the first rows of `x`, writes them to a state, and gives `then` of them.
fn graph(then: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Result<Graph> {
    let mut b = Builder::new();
    let (x, count) = (b.input("x", DType::F32, [4, 2])?, b.input("count", DType::I64, [])?);
    let (log, at) = (b.state("log", DType::F32, [6, 2])?, b.input("at", DType::I64, [4])?);
    let (x, at, all) =
        (b.first_rows(x, count)?, b.first_rows(at, count)?, b.scalar(DType::I64, 6)?);
    let doubled = b.add(x, x)?;
    b.write_rows(log, all, at, doubled)?;
    let y = then(&mut b, doubled)?;
    b.output("y", y)?;
    b.finish()
}

#[test]
fn only_the_rows_in_use_are_written() -> Result<()> {
    let graph = graph(|b, x| {
        let swap = b.weight("swap", Array::from_slice(&[2, 2], &[0f32, 1.0, 1.0, 0.0])?)?;
        b.matmul(x, swap)
    })?;
    for target in [Target::host(), Target::mk2().with_tiles_per_chip(3)?] {
        let mut session = Session::new(&graph, &SessionOptions::new().target(target))?;
        let (x, mut y, mut log) =
            ([1f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], [0f32; 8], [9f32; 12]);
        let mut run = |count: i64, at: [i64; 4]| {
            let count = [count];
            let mut run = session.bind();
            run.input("x", &x)?.input("count", &count)?.input("at", &at)?;
            run.state("log", &mut log)?.output("y", &mut y)?.run()
        };
        assert!(run(1, [6, 0, 0, 0]).is_err());
        run(2, [5, 1, 0, 99])?;
        assert_eq!(log, [9.0, 9.0, 6.0, 8.0, 9.0, 9.0, 9.0, 9.0, 9.0, 9.0, 2.0, 4.0]);
        assert_eq!(y[..4], [4.0, 2.0, 8.0, 6.0]);
    }
    Ok(())
}

#[test]
fn an_operator_that_would_read_the_other_rows_is_refused() -> Result<()> {
    let graph = graph(|b, x| b.reduce(ReduceOp::Add, x, [0]))?;
    let error = Session::new(&graph, &SessionOptions::new()).unwrap_err().to_string();
    assert!(error.contains("rows"), "{error}");
    Ok(())
}
