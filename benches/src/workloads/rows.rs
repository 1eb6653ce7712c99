//! Softmax and layer norm of the rows of a matrix.

use tilegraph::{DType, Engine, Graph, Input, Output, Sequence, Target, Tensor};

use crate::data::{self, Buffer};
use crate::{Prepared, Result};

const ROWS: usize = 8192;

struct Rowwise {
    engine: Engine,
    x: (Input, Buffer<f32>),
    y: (Output, Buffer<f32>),
}

pub(super) fn softmax(threads: usize) -> Result<Box<dyn Prepared>> {
    prepare(threads, data::uniform_in(1, ROWS * 512, -4.0, 4.0), |graph, x, program| {
        Ok(ops_nn::softmax(graph, x, 1, program, "y")?)
    })
}

pub(super) fn layer_norm(threads: usize) -> Result<Box<dyn Prepared>> {
    const LEN: usize = 1024;
    prepare(threads, data::uniform(1, ROWS * LEN), |graph, x, program| {
        let scale = graph.add_constant([LEN], &data::uniform(2, LEN), "scale")?;
        let bias = graph.add_constant([LEN], &data::uniform(3, LEN), "bias")?;
        Ok(ops_nn::layer_norm(graph, x, &scale, &bias, program, "y")?)
    })
}

fn prepare(
    threads: usize,
    values: Buffer<f32>,
    op: fn(&mut Graph, &Tensor, &mut Sequence) -> Result<Tensor>,
) -> Result<Box<dyn Prepared>> {
    let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
    let x = graph.add_mapped_variable(DType::F32, [ROWS, values.len() / ROWS], "x")?;
    let y = op(&mut graph, &x, &mut program)?;
    let y = (graph.bind_output(&y)?, Buffer::zeros(y.len()));
    let x = (graph.bind_input(&x)?, values);
    Ok(Box::new(Rowwise { engine: Engine::with_threads(&graph.compile(program)?, threads)?, x, y }))
}

impl Prepared for Rowwise {
    fn step(&mut self) -> Result<()> {
        Ok(self.engine.run_with(&mut [self.x.0.bind(&self.x.1)?, self.y.0.bind(&mut self.y.1)?])?)
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(data::sample(&self.y.1))
    }
}
