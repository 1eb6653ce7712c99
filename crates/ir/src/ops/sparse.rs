//! Pruned weights as sparse matrices, each stored once.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use ops_sparse::{
    Coo, Epilogue, SharedSparse, SparseOptions, SparsePlan, SparseProblem, SparseTensor,
    dense_sparse_into_with, sparse_dense_into_with,
};
use tilegraph::{DType, Tensor, bf16, f16};

use super::view::Concat;
use crate::error::require;
use crate::graph::Origin;
use crate::{Data, Graph, Lowering, Result, Value};

/// The rows of activations that a stored matrix is planned for. It works with any number.
pub(crate) const TYPICAL_ROWS: usize = 128;

/// The weights or constants that make up `matrix`: itself, or the parts of a concatenation.
pub(crate) fn parts(graph: &Graph, matrix: Value) -> Option<Vec<(Value, &Data)>> {
    let joined = graph.producer(matrix).filter(|node| node.op_as::<Concat>().is_some());
    let data = |&part: &Value| match &graph[part].origin {
        Origin::Weight(data) | Origin::Constant(data) if data.info().rank() == 2 => {
            Some((part, data))
        }
        _ => None,
    };
    joined.map_or(std::slice::from_ref(&matrix), |node| &node.inputs).iter().map(data).collect()
}

/// The sparse matrices of a session.
#[derive(Default)]
pub(crate) struct SparseStore {
    /// Each with the constants that it was made from, whose identities so cannot be reused.
    matrices: IndexMap<Key, (Stored, Vec<Data>)>,
    weights: IndexSet<Arc<str>>,
}

struct Stored {
    matrix: SharedSparse,
    /// One for each row, if the values are bytes.
    scales: Option<Vec<f32>>,
}

impl Stored {
    fn import(&self, graph: &mut tilegraph::Graph) -> Result<SparseMatrix> {
        let scales = self.scales.as_ref().map(|it| graph.add_constant([it.len(), 1], it, "scales"));
        Ok(SparseMatrix { scales: scales.transpose()?, values: self.matrix.import(graph)? })
    }
}

/// A stored matrix in one graph, with a row for each feature of the result.
pub(super) struct SparseMatrix {
    values: SparseTensor,
    scales: Option<Tensor>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    parts: Vec<Part>,
    joined_along: usize,
    transposed: bool,
    dtype: DType,
}

/// What tells a part from others in every graph of the session.
#[derive(PartialEq, Eq, Hash)]
enum Part {
    Weight(Option<Arc<str>>),
    Constant(usize),
}

impl SparseStore {
    /// An error if the weight is part of a sparse matrix, whose pattern programs are compiled for.
    pub(crate) fn check_writable(&self, name: &str) -> Result<()> {
        require!(
            !self.weights.contains(name),
            "the weight `{name}` was mostly zeros, so it is compiled in as a sparse matrix and \
             cannot be written; turn `SessionOptions::sparse_weights` off"
        );
        Ok(())
    }
}

/// An input, or its transpose, as a sparse matrix of `dtype`. There is none if it has become a subgraph's
/// parameter, or if part of it is stored dense already.
pub(super) fn input(
    cx: &mut Lowering<'_>,
    index: usize,
    transposed: bool,
    dtype: DType,
) -> Result<Option<SparseMatrix>> {
    let (ir, node) = cx.node();
    let matrix = node.inputs[index];
    let Some(parts) = parts(ir, matrix) else { return Ok(None) };
    let weights = parts.iter().filter(|part| ir.constant(part.0).is_none());
    let names = Vec::from_iter(weights.filter_map(|part| ir[part.0].name.clone()));
    let (graph, store) = cx.graph_and_weights();
    if names.iter().any(|name| store.tensor(name).is_some()) {
        return Ok(None);
    }
    let joined = ir.producer(matrix).and_then(|node| node.op_as::<Concat>());
    let identify = |&(part, _): &(Value, _)| match ir.constant(part) {
        Some(data) => Part::Constant(data.identity()),
        None => Part::Weight(ir[part].name.clone()),
    };
    let key = Key {
        parts: parts.iter().map(identify).collect(),
        joined_along: joined.map_or(0, |concat| concat.dim),
        transposed,
        dtype,
    };
    let store = &mut store.sparse;
    store.weights.extend(names.iter().cloned());
    if let Some((shared, _)) = store.matrices.get(&key) {
        return Ok(Some(shared.import(graph)?));
    }

    let (info, data) = (&ir[matrix].info, Vec::from_iter(parts.iter().map(|part| part.1.clone())));
    let entries = entries(&data, &key, [info.shape()[0], info.shape()[1]])?;
    let (dtype, entries, scales) = match dtype {
        DType::I8 if entries.values().iter().all(|value| value.is_finite()) => {
            let (levels, scales) = entries.to_levels()?;
            (dtype, levels, Some(scales))
        }
        DType::I8 => (info.dtype(), entries, None),
        _ => (dtype, entries, None),
    };
    let entries = in_best_blocks(entries)?;
    let problem =
        SparseProblem::new(dtype, entries.shape(), TYPICAL_ROWS).block_size(entries.block()[0]);
    let (entries, name) = ([entries], names.first().map_or("constant", |name| name));
    let plan = SparsePlan::for_pattern(graph, &problem, &entries, &SparseOptions::new())?;
    let shared = Stored { matrix: SharedSparse::new(graph, &plan, &entries, name)?, scales };
    let tensor = shared.import(graph)?;
    // Constants that were folded for a shape go when its graph does.
    store.matrices.retain(|_, (_, constants)| constants.iter().all(Data::is_shared));
    let constants = parts.iter().filter_map(|part| ir.constant(part.0).cloned());
    store.matrices.insert(key, (shared, constants.collect()));
    Ok(Some(tensor))
}

/// A product of a sparse matrix and a dense one.
pub(super) struct SparseProduct {
    pub(super) matrix: SparseMatrix,
    pub(super) dense: Tensor,
    /// Whether the product is `dense · matrixᵀ`, and not `matrix · dense`.
    pub(super) on_right: bool,
}

impl SparseProduct {
    /// Adds the work, and returns the result, of this `shape`, with its extents.
    pub(super) fn emit(
        &self,
        cx: &mut Lowering<'_>,
        shape: &[usize],
        destination: Option<Tensor>,
        epilogue: Epilogue,
    ) -> Result<Tensor> {
        let inward = |x: &Tensor| if self.on_right { x.transpose() } else { Ok(x.clone()) };
        let dense = inward(&self.dense)?;
        // The kernel has tokens along its vectors, and a sparse product that follows reads them so.
        // But a residual is quicker to add in its own order, which its next reader wants too.
        let by_token = |x: &Tensor| x.strides().is_some_and(|of| of[0] != 0 && of[1] == 1);
        let mut output = match destination {
            Some(destination) => destination.reshape(shape)?,
            None if self.on_right && !epilogue.operands().iter().any(by_token) => cx
                .graph
                .add_mapped_variable(dense.dtype(), [shape[1], shape[0]], cx.name)?
                .transpose()?,
            None => cx.graph.add_mapped_variable(dense.dtype(), shape, cx.name)?,
        };
        output = inward(&inward(&output)?.with_extents_of(&dense.slice(0, 0..1)?)?)?;
        output = epilogue.operands().iter().try_fold(output, |live, x| live.with_extents_of(x))?;
        let options = SparseOptions::new().epilogue(epilogue).multiply_zeros();
        let scales = self.matrix.scales.as_ref().map(inward).transpose()?;
        let options = scales.iter().fold(options, SparseOptions::scales);
        let graph = &mut *cx.graph;
        if self.on_right {
            let matrix = self.matrix.values.transpose();
            dense_sparse_into_with(
                graph,
                &self.dense,
                &matrix,
                &output,
                &options,
                cx.program,
                cx.name,
            )?;
        } else {
            sparse_dense_into_with(
                graph,
                &self.matrix.values,
                &dense,
                &output,
                &options,
                cx.program,
                cx.name,
            )?;
        }
        Ok(output)
    }
}

/// The elements other than zero of the matrix that `key` describes.
fn entries(parts: &[Data], key: &Key, mut shape: [usize; 2]) -> Result<Coo<f32>> {
    let (mut indices, mut values, mut corner) = ([Vec::new(), Vec::new()], Vec::new(), [0; 2]);
    for data in parts {
        let (array, width) = (data.load()?, data.info().shape()[1].max(1));
        let mut add = |(position, value): (usize, f32)| {
            if value != 0.0 {
                indices[0].push((corner[0] + position / width) as u32);
                indices[1].push((corner[1] + position % width) as u32);
                values.push(value);
            }
        };
        match array.dtype() {
            DType::F16 => {
                array.as_slice::<f16>()?.iter().map(|x| x.to_f32()).enumerate().for_each(&mut add)
            }
            DType::BF16 => {
                array.as_slice::<bf16>()?.iter().map(|x| x.to_f32()).enumerate().for_each(&mut add)
            }
            _ => array.as_slice::<f32>()?.iter().copied().enumerate().for_each(&mut add),
        }
        corner[key.joined_along] += array.shape()[key.joined_along];
    }
    if key.transposed {
        shape.reverse();
        indices.reverse();
    }
    let [rows, columns] = indices;
    Ok(Coo::new(shape, rows, columns, values)?)
}

/// Sorted, and in the largest square blocks that are nearly full, since blocks multiply faster.
fn in_best_blocks(matrix: Coo<f32>) -> Result<Coo<f32>> {
    let nearly_fills = |&side: &usize| {
        let [down, across] = matrix.shape().map(|size| size / side);
        if [down * side, across * side] != matrix.shape() {
            return false;
        }
        let mut used = vec![false; down * across];
        for (&row, &column) in matrix.rows().iter().zip(matrix.columns()) {
            used[row as usize / side * across + column as usize / side] = true;
        }
        used.iter().filter(|&&used| used).count() * side * side <= matrix.values().len() * 5 / 4
    };
    let side = [4, 8, 16].into_iter().take_while(nearly_fills).last().unwrap_or(1);
    Ok(matrix.to_blocks([side; 2])?)
}
