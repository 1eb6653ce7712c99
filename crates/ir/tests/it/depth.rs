//! Nothing recurses as deep as the graph.

use ir::{Builder, DType, Graph, Result, Session, SessionOptions, UnaryOp, Value};

use crate::support::floats;

/// Runs `work` on a stack that a frame for each node would overflow.
fn on_a_small_stack(work: fn() -> Result<()>) -> Result<()> {
    std::thread::Builder::new().stack_size(512 << 10).spawn(work).unwrap().join().unwrap()
}

/// `links` applications of `link` to an input, and the gradient of their sum.
fn chain(links: usize, link: fn(&mut Builder, Value) -> Result<Value>) -> Result<Graph> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 2])?;
    let y = (0..links).try_fold(x, |x, _| link(&mut b, x))?;
    let gradient = b.gradients(y, &[x])?[0].unwrap();
    b.output("y", y)?;
    b.output("gradient", gradient)?;
    b.finish()
}

fn compile_run_and_drop(nodes: usize) -> Result<()> {
    let graph = chain(nodes / 2, |b, x| b.unary(UnaryOp::Relu, x))?;
    assert_eq!(graph.node_count(), nodes);
    let mut session = Session::new(&graph, &SessionOptions::new().outline_threshold(1.0))?;
    let outputs = session.run(&[("x", &floats(&[2, 2], &[1.0, -2.0, 3.0, 4.0]))])?;
    assert_eq!(outputs["y"], floats(&[2, 2], &[1.0, 0.0, 3.0, 4.0]));
    assert_eq!(outputs["gradient"], floats(&[2, 2], &[1.0, 0.0, 1.0, 1.0]));
    Ok(())
}

#[test]
fn a_long_chain_fits_a_small_stack() -> Result<()> {
    // The longer chain takes most of a minute unoptimised.
    on_a_small_stack(|| compile_run_and_drop(if cfg!(debug_assertions) { 5000 } else { 100_000 }))
}

#[test]
fn so_does_a_chain_of_views() -> Result<()> {
    on_a_small_stack(|| {
        let graph = chain(5001, Builder::transpose)?;
        let mut session = Session::new(&graph, &SessionOptions::new().outline_threshold(1.0))?;
        let outputs = session.run(&[("x", &floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]))])?;
        assert_eq!(outputs["y"], floats(&[2, 2], &[1.0, 3.0, 2.0, 4.0]));
        Ok(())
    })
}
