//! Dense matrix products for [`tilegraph`], planned for the tiles of the graph's target.
//!
//! A product is `[m, k]` by `[k, n]`, or `[groups, m, k]` by `[groups, k, n]`. Transposes are
//! views, not flags. Any mapped views give the right answer; operands from [`create_lhs`] and
//! [`create_rhs`] give it soonest. f16, bf16 and f32 mix freely and are summed in f32; an FP8
//! operand is widened first. f64 and the 32- and 64-bit integers have plain loops. Weights of 8 or 4
//! bits take [`quantised_matmul`].
//!
//! [Run-time extents](tilegraph::Tensor::with_extent) work on every dimension, and can differ from
//! group to group. Only the live rows and columns are computed, only the live part of the inner
//! dimension is summed, and the result carries the extents of its rows, columns and groups.
//!
//! ```
//! use tilegraph::{DType, Engine, Graph, Sequence, Target};
//!
//! let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
//! let x = graph.add_constant([2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], "x")?;
//! let w = ops_matmul::create_rhs(&mut graph, DType::F32, [2, 3], [3, 1], "w")?;
//! let y = ops_matmul::matmul(&mut graph, &x, &w, &mut program, "y")?;
//! let (weights, result) = (graph.host_write(&w, "w")?, graph.host_read(&y, "y")?);
//!
//! let mut engine = Engine::new(&graph.compile(program)?)?;
//! engine.write(&weights, &[1.0f32, 10.0, 100.0])?;
//! engine.run()?;
//! assert_eq!(engine.read::<f32>(&result)?, [321.0, 654.0]);
//! # Ok::<(), ops_matmul::Error>(())
//! ```

mod codelet;
mod emit;
mod epilogue;
mod error;
mod fused;
mod layout;
mod options;
mod plan;
mod product;
mod quantised;

pub use epilogue::Epilogue;
pub use error::{Error, Result};
pub use layout::{create_lhs, create_output, create_rhs};
pub use ops_elementwise::{Expr, Operand, UnaryOp};
pub use options::MatMulOptions;
pub use plan::MatMulPlan;
#[doc(hidden)] // For the planner of `ops-conv`.
pub use plan::cost::product_cycles;
pub use product::{
    matmul, matmul_accumulate, matmul_accumulate_with, matmul_into, matmul_into_with, matmul_with,
};
pub use quantised::{
    Activations, QuantisedFormat, QuantisedOptions, quantised_matmul, value_range,
};
#[doc(hidden)]
pub use quantised::{quantised_columns, unpacked_columns};

// The crates whose types appear in this one's, so that one dependency is enough.
pub use ops_elementwise;
pub use ops_reduce;
pub use tilegraph;
