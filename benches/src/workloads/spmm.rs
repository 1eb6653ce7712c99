//! A sparse weight times a dense matrix.

use ops_sparse::{Coo, SparseOptions, SparsePlan, SparseProblem, sparse_dense};
use tilegraph::{DType, Engine, Graph, Input, Output, Sequence, Target};

use crate::data::{self, Buffer};
use crate::{Prepared, Result};

const SIDE: usize = 4096;
const COLUMNS: usize = 256;

struct Product {
    engine: Engine,
    input: (Input, Buffer<f32>),
    output: (Output, Buffer<f32>),
}

/// Keeps `PERCENT` of the blocks, in a pattern that is known when compiling.
pub(super) fn fixed<const PERCENT: u32, const BLOCK: usize>(
    threads: usize,
) -> Result<Box<dyn Prepared>> {
    prepare(threads, PERCENT, BLOCK, false)
}

/// The same pattern, written after compiling.
pub(super) fn dynamic<const PERCENT: u32, const BLOCK: usize>(
    threads: usize,
) -> Result<Box<dyn Prepared>> {
    prepare(threads, PERCENT, BLOCK, true)
}

fn prepare(
    threads: usize,
    percent: u32,
    block: usize,
    is_dynamic: bool,
) -> Result<Box<dyn Prepared>> {
    let (values, draws) =
        (data::uniform(1, SIDE * SIDE), data::integers(3, (SIDE / block).pow(2), 100));
    let kept = (0..SIDE * SIDE)
        .filter(|at| draws[at / SIDE / block * (SIDE / block) + at % SIDE / block] < percent);
    let entries = kept.map(|at| ((at / SIDE) as u32, (at % SIDE) as u32, values[at]));
    let weight = Coo::from_entries([SIDE; 2], entries)?.to_blocks([block; 2])?;

    let (graph, mut program, options) =
        (&mut Graph::new(Target::host()), Sequence::new(), SparseOptions::new());
    let problem = SparseProblem::new(DType::F32, [SIDE; 2], COLUMNS).block_size(block);
    let plan = match is_dynamic {
        true => SparsePlan::dynamic(graph, &problem, weight.rows().len(), &options)?,
        false => SparsePlan::for_pattern(graph, &problem, &[&weight], &options)?,
    };
    let a = plan.create_sparse(graph, "a")?;
    let b = a.create_dense(graph, "b")?;
    let y = sparse_dense(graph, &a, &b, &mut program, "y")?;
    let input = (graph.bind_input(&b)?, data::uniform(2, b.len()));
    let (output, port) =
        ((graph.bind_output(&y)?, Buffer::zeros(y.len())), a.host_write(graph, "a")?);
    let mut engine = Engine::with_threads(&graph.compile(program)?, threads)?;
    port.write(&mut engine, &[weight])?;
    Ok(Box::new(Product { engine, input, output }))
}

impl Prepared for Product {
    fn step(&mut self) -> Result<()> {
        let Self { engine, input, output } = self;
        Ok(engine.run_with(&mut [input.0.bind(&input.1)?, output.0.bind(&mut output.1)?])?)
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(data::sample(&self.output.1))
    }
}
