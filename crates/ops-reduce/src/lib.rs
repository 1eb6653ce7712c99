//! Reductions, running sums and top-k on the tensors of a [`tilegraph::Graph`].
//!
//! A reduction removes any set of dimensions. Where it has too few outputs to keep the tiles busy,
//! it runs in stages: each tile reduces a block near where that lies, and later stages combine the
//! partial results. A [`ReducePlan`] shows the stages.
//!
//! - The order of summation follows the shape, the types and the target. Views, tile mappings,
//!   threads and SIMD levels change no bit.
//! - Within a stage floats are summed in `f64`, and between stages they are kept as `f32` at
//!   least, so the error of a sum hardly grows with its length. Integers wrap.
//! - Only live elements count: see [`Tensor::with_extent`](tilegraph::Tensor::with_extent). The
//!   extents of the dimensions that remain pass to the result.
//!
//! ```
//! use ops_reduce::{ReduceOp, argmax, reduce, ReducePlan, ReduceOptions};
//! use tilegraph::{Engine, Graph, Sequence, Target};
//!
//! let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
//! let x = graph.add_constant([2, 3], &[1.0f32, 9.0, 3.0, 4.0, 5.0, 6.0], "x")?;
//! let sums = reduce(&mut graph, ReduceOp::Add, &x, [0], &mut program, "sums")?;
//! let best = argmax(&mut graph, &x, 1, &mut program, "best")?;
//!
//! let (sums, best) = (graph.host_read(&sums, "sums")?, graph.host_read(&best, "best")?);
//! let mut engine = Engine::new(&graph.compile(program)?)?;
//! engine.run()?;
//! assert_eq!(engine.read::<f32>(&sums)?, [5.0, 14.0, 9.0]);
//! assert_eq!(engine.read::<u32>(&best)?, [1, 2]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod codelet;
mod cost;
mod cumsum;
mod error;
mod log_add;
mod op;
mod place;
mod plan;
mod reduce;
mod request;
mod stages;
mod top_k;

pub use cumsum::{CumsumOptions, cumsum, cumsum_with};
pub use error::{Error, Result};
pub use op::ReduceOp;
pub use ops_elementwise::{Operand, Scalar};
pub use plan::{ReducePlan, partial_sum_cycles};
pub use reduce::{reduce, reduce_into, reduce_into_with, reduce_many, reduce_with};
pub use request::{ReduceOptions, ReduceRequest};
pub use top_k::{NO_INDEX, TopKOptions, argmax, argmin, top_k, top_k_with};

// The crates whose types appear in this one's, so that one dependency is enough.
pub use ops_elementwise;
pub use tilegraph;
