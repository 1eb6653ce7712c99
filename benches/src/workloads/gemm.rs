//! Dense products.

use ops_matmul::{MatMulOptions, MatMulPlan, matmul};
use tilegraph::{Element, Engine, Graph, Input, Output, Sequence, Target, f16};

use crate::data::{self, Buffer};
use crate::{Prepared, Result};

struct Product<T> {
    engine: Engine,
    inputs: Vec<(Input, Buffer<T>)>,
    output: (Output, Buffer<T>),
}

/// f32, with the right operand packed beforehand.
pub(super) fn by_weight<const M: usize, const K: usize, const N: usize>(
    threads: usize,
) -> Result<Box<dyn Prepared>> {
    prepare(threads, [1, M, K, N], true, |x| x)
}

pub(super) fn grouped(threads: usize) -> Result<Box<dyn Prepared>> {
    prepare(threads, [32, 512, 64, 512], false, |x| x)
}

pub(super) fn half(threads: usize) -> Result<Box<dyn Prepared>> {
    prepare(threads, [1, 2048, 1024, 3072], false, f16::from_f32)
}

fn prepare<T: Element + Into<f64>>(
    threads: usize,
    [g, m, k, n]: [usize; 4],
    is_weight: bool,
    narrow: fn(f32) -> T,
) -> Result<Box<dyn Prepared>> {
    let values = |stream, len| {
        let wide = data::uniform(stream, len);
        Buffer::from_fn(len, |i| narrow(wide[i]))
    };
    let (graph, mut program) = (&mut Graph::new(Target::host()), Sequence::new());
    let a = graph.add_mapped_variable(T::DTYPE, [g, m, k], "a")?;
    let mut inputs = vec![(graph.bind_input(&a)?, values(1, a.len()))];
    let b = if is_weight {
        let b = MatMulPlan::new(graph, T::DTYPE, [g, m, k], [g, k, n], &MatMulOptions::new())?
            .create_rhs(graph, "b")?;
        graph.share(&b)?.write(&values(2, b.len()))?;
        b
    } else {
        let b = graph.add_mapped_variable(T::DTYPE, [g, k, n], "b")?;
        inputs.push((graph.bind_input(&b)?, values(2, b.len())));
        b
    };
    let y = matmul(graph, &a, &b, &mut program, "y")?;
    let output = (graph.bind_output(&y)?, Buffer::zeros(y.len()));
    let engine = Engine::with_threads(&graph.compile(program)?, threads)?;
    Ok(Box::new(Product { engine, inputs, output }))
}

impl<T: Element + Into<f64>> Prepared for Product<T> {
    fn step(&mut self) -> Result<()> {
        let inputs = self.inputs.iter().map(|(input, values)| input.bind(values));
        let mut bindings = inputs
            .chain([self.output.0.bind(&mut self.output.1)])
            .collect::<tilegraph::Result<Vec<_>>>()?;
        Ok(self.engine.run_with(&mut bindings)?)
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(data::sample(&self.output.1))
    }
}
