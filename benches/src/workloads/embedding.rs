//! Reading and updating random rows of a table that is far larger than the caches.

use ops_slice::{multi_slice, multi_update_add};
use tilegraph::{DType, Engine, Graph, Input, Output, Sequence, Target};

use crate::data::{self, Buffer};
use crate::{Prepared, Result};

const ROWS: usize = 200_000;
const WIDTH: usize = 256;
const LOOKUPS: usize = 65_536;

struct Lookup {
    engine: Engine,
    indices: (Input, Buffer<i64>),
    input: (Input, Buffer<f32>),
    output: (Output, Buffer<f32>),
}

pub(super) fn gather(threads: usize) -> Result<Box<dyn Prepared>> {
    prepare(threads, false)
}

pub(super) fn scatter_add(threads: usize) -> Result<Box<dyn Prepared>> {
    prepare(threads, true)
}

fn prepare(threads: usize, updates: bool) -> Result<Box<dyn Prepared>> {
    let (graph, mut program) = (&mut Graph::new(Target::host()), Sequence::new());
    let table = graph.add_mapped_variable(DType::F32, [ROWS, WIDTH], "table")?;
    let index = graph.add_mapped_variable(DType::I64, [LOOKUPS], "index")?;
    let (values, rows) = (data::uniform(1, table.len()), data::integers(2, LOOKUPS, ROWS as u32));
    let (input, output) = if updates {
        let x = graph.add_mapped_variable(DType::F32, [LOOKUPS, WIDTH], "x")?;
        multi_update_add(graph, &table, &x, &index, 0, 1.0, &mut program, "add")?;
        ((graph.bind_input(&x)?, data::uniform(3, x.len())), (graph.bind_output(&table)?, values))
    } else {
        let y = multi_slice(graph, &table, &index, 0, &mut program, "y")?;
        ((graph.bind_input(&table)?, values), (graph.bind_output(&y)?, Buffer::zeros(y.len())))
    };
    let indices = (graph.bind_input(&index)?, Buffer::from_fn(LOOKUPS, |i| rows[i].into()));
    let engine = Engine::with_threads(&graph.compile(program)?, threads)?;
    Ok(Box::new(Lookup { engine, indices, input, output }))
}

impl Prepared for Lookup {
    fn step(&mut self) -> Result<()> {
        let Self { engine, indices, input, output } = self;
        let output = output.0.bind(&mut output.1)?;
        Ok(engine.run_with(&mut [indices.0.bind(&indices.1)?, input.0.bind(&input.1)?, output])?)
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(data::sample(&self.output.1))
    }
}
