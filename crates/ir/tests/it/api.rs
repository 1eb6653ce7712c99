//! Promises of the public interface that no other test rests on.

use ir::onnx::{LoadOptions, Operator, Shapes};
use ir::{
    Builder, DType, Data, Error, Function, Graph, Model, NamedArrays, PreparedRun, Result, Runner,
    RunnerOptions, Session, SessionOptions, Trainer, Training,
};

use crate::onnx::wire::{FLOAT, graph, model, node, port};
use crate::support::floats;

/// These may be shared between threads, or at least moved to one.
const _: fn() = || {
    fn shared<T: Send + Sync>() {}
    fn moved<T: Send>() {}
    shared::<(Model, Runner, PreparedRun<'_>, Graph, Builder, Function, Data, NamedArrays, Error)>(
    );
    shared::<(SessionOptions, RunnerOptions, LoadOptions, Operator, Shapes<'_>, Training)>();
    moved::<(Session, Trainer)>();
};

#[test]
fn uniform_values_fill_their_range_and_follow_their_seed() -> Result<()> {
    let values = |seed| -> Result<_> {
        Ok(Data::uniform(DType::F64, [40, 100], -1.0..3.0, seed)?.load()?.to_f64())
    };
    let first = values(1)?;
    assert!(first == values(1)? && first != values(2)?);
    let counts = [-1.0, 0.0, 1.0, 2.0].map(|low| first.iter().filter(|x| x.floor() == low).count());
    // Five standard deviations.
    assert!(counts.iter().sum::<usize>() == 4000 && counts.iter().all(|n| n.abs_diff(1000) < 137));
    assert!(Data::uniform(DType::I32, [1], 0.0..1.0, 0).is_err());
    assert!(Data::uniform(DType::F32, [1], 0.0..f64::NAN, 0).is_err());
    Ok(())
}

#[test]
fn a_failure_of_ones_own_comes_back_whole() -> Result<()> {
    let mut b = Builder::new();
    let absent = || Err(Error::other(std::io::Error::from(std::io::ErrorKind::NotFound)));
    let w = b.weight("w", Data::deferred(DType::F32, [2], absent))?;
    b.relu(w).and_then(|y| b.output("y", y))?;
    let error = Session::new(&b.finish()?, &SessionOptions::new())?.run(&[]).unwrap_err();
    assert!(matches!(error.innermost(), Error::Other(own) if own.is::<std::io::Error>()));
    Ok(())
}

#[test]
fn a_node_that_fails_for_some_shapes_names_them() -> Result<()> {
    let inputs = [port("x", FLOAT, "batch length")];
    let main = graph(&inputs, &[node("y = Add(x, positions)")], "y");
    let main = main.initialised("positions", &floats(&[2], &[0.0; 2]));
    let runner = Runner::new(&Model::from_bytes(model(17, main))?, &RunnerOptions::new())?;
    let error = runner.run(&[("x", &floats(&[1, 3], &[0.0; 3]))]).unwrap_err();
    assert!(error.to_string().ends_with("\nthe inputs are `x` f32[1, 3]"), "{error}");
    assert!(matches!(error.innermost(), Error::Invalid { .. }));
    Ok(())
}

#[test]
fn a_sessions_own_graph_is_not_compiled_again() -> Result<()> {
    let (mut b, options) = (Builder::new(), SessionOptions::new());
    b.input("x", DType::F32, [2]).and_then(|x| b.relu(x)).and_then(|y| b.output("y", y))?;
    let session = Session::new(&b.finish()?, &options)?;
    let error = Session::new(session.graph(), &options).unwrap_err();
    assert!(error.to_string().contains("compiled already"), "{error}");
    Ok(())
}
