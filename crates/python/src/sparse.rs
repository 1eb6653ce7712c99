//! A sparse matrix times dense ones of one width.

use std::sync::Mutex;

use ir::ops_sparse::{Coo, SparseOptions, SparsePlan, SparseProblem, sparse_dense};
use ir::tilegraph::{self, Engine, Graph, Sequence};
use ir::{Array, DType, Target};
use pyo3::prelude::*;

use crate::arrays::{Input, to_numpy};
use crate::call::{detached, lock};
use crate::errors::{Result, invalid};

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct SparseProduct {
    engine: Mutex<Engine>,
    ports: (tilegraph::Input, tilegraph::Output),
    result: [usize; 2],
}

fn elements<'a, T: tilegraph::Element>(input: &'a Input<'_>) -> Result<&'a [T]> {
    let view = input.view()?;
    match view.dtype() == T::DTYPE {
        true if view.as_bytes().is_empty() => Ok(&[]),
        true => Ok(bytemuck::cast_slice(view.as_bytes())),
        false => {
            Err(invalid(format_args!("an array is {}, but must be {}", view.dtype(), T::DTYPE)))
        }
    }
}

#[pymethods]
impl SparseProduct {
    #[new]
    fn new(
        shape: [usize; 2],
        rows: &Bound<'_, PyAny>,
        columns: &Bound<'_, PyAny>,
        values: &Bound<'_, PyAny>,
        width: usize,
        threads: Option<usize>,
    ) -> Result<Self> {
        let [rows_given, columns] = [rows, columns]
            .map(|it| -> Result<_> { Ok(elements::<u32>(&Input::new("indices", it)?)?.to_vec()) });
        let matrices = [Coo::new(
            shape,
            rows_given?,
            columns?,
            elements::<f32>(&Input::new("values", values)?)?.to_vec(),
        )?];
        detached(rows.py(), || {
            let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
            let problem = SparseProblem::new(DType::F32, shape, width);
            let a = SparsePlan::for_pattern(&graph, &problem, &matrices, &SparseOptions::new())?
                .create_sparse(&mut graph, "matrix")?;
            let x = graph.add_mapped_variable(DType::F32, [shape[1], width], "dense")?;
            let y = sparse_dense(&mut graph, &a, &x, &mut program, "product")?;
            let (ports, write) = (
                (graph.bind_input(&x)?, graph.bind_output(&y)?),
                a.host_write(&mut graph, "matrix")?,
            );
            let executable = graph.compile(program)?;
            let mut engine = threads.map_or_else(
                || Engine::new(&executable),
                |it| Engine::with_threads(&executable, it),
            )?;
            write.write(&mut engine, &matrices)?;
            Ok(Self { engine: Mutex::new(engine), ports, result: [shape[0], width] })
        })
    }

    fn multiply<'py>(&self, dense: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let input = Input::new("the dense operand", dense)?;
        let x = elements::<f32>(&input)?;
        let product = detached(dense.py(), || {
            let mut y = Array::zeros(DType::F32, &self.result)?;
            lock(&self.engine).run_with(&mut [
                self.ports.0.bind(x)?,
                self.ports.1.bind(y.as_mut_slice::<f32>()?)?,
            ])?;
            Ok(y)
        })?;
        to_numpy(dense.py(), product)
    }
}
