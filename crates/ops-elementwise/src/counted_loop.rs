//! A loop whose body can read its counter.

use std::ops::Range;

use tilegraph::{DType, Graph, Program, Sequence, Tensor};

use crate::{BinaryOp, Error, binary_in_place, fill};

/// Runs a body once for each value of `range`, in steps of `step`.
///
/// `body` is called once, now. It gets the counter, a `u32` of rank 0 that it should only read,
/// and the sequence to add to. It may fail with any error that this crate's converts to.
///
/// ```
/// use ops_elementwise::{add_in_place, counted_loop};
/// use tilegraph::{DType, Engine, Graph, Sequence, Target};
///
/// let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
/// let sum = graph.add_mapped_variable(DType::U32, [], "sum")?;
/// counted_loop(
///     &mut graph,
///     1..10,
///     2,
///     |graph, counter, body| add_in_place(graph, &sum, counter, body, "add"),
///     &mut program,
///     "odd numbers",
/// )?;
/// let result = graph.host_read(&sum, "sum")?;
/// let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<u32>(&result)?, [25]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn counted_loop<E: From<Error>>(
    graph: &mut Graph,
    range: Range<u32>,
    step: u32,
    body: impl FnOnce(&mut Graph, &Tensor, &mut Sequence) -> Result<(), E>,
    program: &mut Sequence,
    name: &str,
) -> Result<(), E> {
    if step == 0 {
        return Err(Error::ZeroStep { name: graph.debug_name(name) }.into());
    }
    let graph = &mut *graph.scope(name);
    let counter = graph.add_mapped_variable(DType::U32, [], "counter").map_err(Error::from)?;
    let mut each = Sequence::new();
    body(graph, &counter, &mut each)?;
    binary_in_place(graph, BinaryOp::Add, &counter, step, &mut each, "advance")?;
    fill(graph, &counter, range.start, program, "start")?;
    program.add(Program::repeat(range.len().div_ceil(step as usize), each));
    Ok(())
}
