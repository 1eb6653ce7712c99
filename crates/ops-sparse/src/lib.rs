//! Products of sparse and dense matrices for [`tilegraph`], planned for the tiles of a target.
//!
//! 1. A [`SparsePlan`] is made for a [`SparseProblem`]. A [dynamic](SparsePlan::dynamic) one fixes
//!    only the shape and a capacity, so one compiled program takes any pattern. A
//!    [static](SparsePlan::for_pattern) one knows the pattern, and balances the tiles by it.
//! 2. The plan [creates](SparsePlan::create_sparse) a [`SparseTensor`]: two ordinary tensors, of
//!    indices and of values.
//! 3. [`sparse_dense`] and [`dense_sparse`] multiply by it or by its transpose, and
//!    [`input_grad`] and [`weight_grad`] give the gradients.
//! 4. The host writes a [`Coo`], [`Csr`] or [`Csc`] matrix, which a [`Partitioner`] puts in buckets.
//!
//! f16, bf16 and f32 mix freely and are summed in f32.
//! [Run-time extents](tilegraph::Tensor::with_extent) work on the dimension of a dense operand that
//! the sparse one lacks, and on groups.
//!
//! ```
//! use ops_sparse::{Csr, SparseOptions, SparsePlan, SparseProblem, sparse_dense};
//! use tilegraph::{DType, Engine, Graph, Sequence, Target};
//!
//! let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
//! let problem = SparseProblem::new(DType::F32, [2, 3], 1);
//! let plan = SparsePlan::dynamic(&graph, &problem, 4, &SparseOptions::new())?;
//! let a = plan.create_sparse(&mut graph, "a")?;
//! let x = graph.add_constant([3, 1], &[1.0f32, 10.0, 100.0], "x")?;
//! let y = sparse_dense(&mut graph, &a, &x, &mut program, "y")?;
//! let (matrix, result) = (a.host_write(&mut graph, "a")?, graph.host_read(&y, "y")?);
//!
//! // The pattern comes after compiling: [[1, 0, 2], [0, 3, 0]].
//! let mut engine = Engine::new(&graph.compile(program)?)?;
//! let csr = Csr::new([2, 3], vec![0, 2, 3], vec![0, 2, 1], vec![1.0, 2.0, 3.0])?;
//! matrix.write(&mut engine, &[csr])?;
//! engine.run()?;
//! assert_eq!(engine.read::<f32>(&result)?, [201.0, 30.0]);
//! # Ok::<(), ops_sparse::Error>(())
//! ```

mod codelet;
mod emit;
mod error;
mod finish;
mod host;
mod options;
mod partitioner;
mod plan;
mod product;
mod shared;
mod tensor;

pub use error::{Error, Result};
pub use host::{Coo, Csc, Csr, HostMatrix, Value};
pub use ops_matmul::Epilogue;
pub use options::SparseOptions;
pub use partitioner::{Buckets, Partitioner};
pub use plan::{SparsePlan, SparseProblem};
pub use product::{
    dense_sparse, dense_sparse_into, dense_sparse_into_with, dense_sparse_with, input_grad,
    sparse_dense, sparse_dense_into, sparse_dense_into_with, sparse_dense_with, weight_grad,
};
pub use shared::SharedSparse;
pub use tensor::{SparseRead, SparseTensor, SparseWrite};

// The crates whose types appear in this one's, so that one dependency is enough.
pub use ops_elementwise;
pub use tilegraph;
