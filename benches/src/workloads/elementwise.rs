//! Element-wise functions, a cast, a fused expression, and sums.

use ops_elementwise::{Expr, map};
use ops_reduce::{ReduceOp, reduce};
use tilegraph::{DType, Element, Engine, Graph, Input, Output, Sequence, Target, Tensor, f16};

use crate::data::{self, Buffer};
use crate::{Prepared, Result};

struct Pass<T> {
    engine: Engine,
    inputs: Vec<(Input, Buffer<f32>)>,
    output: (Output, Buffer<T>),
}

pub(super) fn exp(threads: usize) -> Result<Box<dyn Prepared>> {
    unary::<f32>(threads, &Expr::input(0).exp())
}

pub(super) fn tanh(threads: usize) -> Result<Box<dyn Prepared>> {
    unary::<f32>(threads, &Expr::input(0).tanh())
}

pub(super) fn gelu_erf(threads: usize) -> Result<Box<dyn Prepared>> {
    unary::<f32>(threads, &Expr::input(0).gelu_erf())
}

pub(super) fn cast_to_half(threads: usize) -> Result<Box<dyn Prepared>> {
    unary::<f16>(threads, &Expr::input(0).cast(DType::F16))
}

pub(super) fn fused_chain(threads: usize) -> Result<Box<dyn Prepared>> {
    let [a, b, c] = [0, 1, 2].map(Expr::input);
    let values = (1..=3).map(|stream| data::uniform(stream, 1 << 24)).collect();
    mapping::<f32>(threads, &((&a * &b + c).tanh() * a - b), values)
}

/// The sums along dimension `DIM` of a matrix.
pub(super) fn sums<const ROWS: usize, const COLUMNS: usize, const DIM: usize>(
    threads: usize,
) -> Result<Box<dyn Prepared>> {
    prepare::<f32>(threads, vec![data::uniform(1, ROWS * COLUMNS)], |graph, inputs, program| {
        let x = inputs[0].reshape([ROWS, COLUMNS])?;
        Ok(reduce(graph, ReduceOp::Add, &x, [DIM], program, "y")?)
    })
}

fn unary<T: Element + Into<f64>>(threads: usize, expr: &Expr) -> Result<Box<dyn Prepared>> {
    mapping::<T>(threads, expr, vec![data::uniform_in(1, 1 << 20, -4.0, 4.0)])
}

fn mapping<T: Element + Into<f64>>(
    threads: usize,
    expr: &Expr,
    values: Vec<Buffer<f32>>,
) -> Result<Box<dyn Prepared>> {
    prepare::<T>(threads, values, |graph, inputs, program| {
        Ok(map(graph, expr, inputs, program, "y")?)
    })
}

fn prepare<T: Element + Into<f64>>(
    threads: usize,
    values: Vec<Buffer<f32>>,
    build: impl Fn(&mut Graph, &[&Tensor], &mut Sequence) -> Result<Tensor>,
) -> Result<Box<dyn Prepared>> {
    let (graph, mut program) = (&mut Graph::new(Target::host()), Sequence::new());
    let (mut tensors, mut inputs) = (Vec::new(), Vec::new());
    for values in values {
        let x = graph.add_mapped_variable(DType::F32, [values.len()], "x")?;
        inputs.push((graph.bind_input(&x)?, values));
        tensors.push(x);
    }
    let y = build(graph, &Vec::from_iter(&tensors), &mut program)?;
    let output = (graph.bind_output(&y)?, Buffer::<T>::zeros(y.len()));
    let engine = Engine::with_threads(&graph.compile(program)?, threads)?;
    Ok(Box::new(Pass { engine, inputs, output }))
}

impl<T: Element + Into<f64>> Prepared for Pass<T> {
    fn step(&mut self) -> Result<()> {
        let inputs = self.inputs.iter().map(|(input, values)| input.bind(values));
        let bindings = inputs.chain([self.output.0.bind(&mut self.output.1)]);
        Ok(self.engine.run_with(&mut bindings.collect::<tilegraph::Result<Vec<_>>>()?)?)
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(data::sample(&self.output.1))
    }
}
