//! Element-wise operations on the tensors of a [`tilegraph::Graph`].
//!
//! Everything here is a [`map`]: an [`Expr`] evaluated at each position, in one pass over memory,
//! on the tiles that hold the output.
//!
//! - Operands may be any views, with any tile mappings. Their shapes broadcast as in NumPy, which
//!   copies nothing. Their types never change unless the expression casts them.
//! - A new result has the tiles and memory order of its best-spread operand.
//! - An input that is the very view being written is updated in place. Any other overlap with the
//!   output is an error.
//! - A position is live only if it is live in the output and in every operand: see
//!   [`Tensor::with_extent`](tilegraph::Tensor::with_extent).
//! - A fused expression gives the bits that its operations would give one at a time.
//!
//! ```
//! use ops_elementwise::{Expr, map};
//! use tilegraph::{Engine, Graph, Sequence, Target};
//!
//! let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
//! let x = graph.add_constant([2, 2], &[1.0f32, 2.0, 3.0, 4.0], "x")?;
//! let bias = graph.add_constant([2], &[-4.0f32, 1.0], "bias")?;
//! let expr = (2.0 * Expr::input(0) + Expr::input(1)).relu();
//! let y = map(&mut graph, &expr, &[&x, &bias], &mut program, "y")?;
//!
//! let result = graph.host_read(&y, "y")?;
//! let mut engine = Engine::new(&graph.compile(program)?)?;
//! engine.run()?;
//! assert_eq!(engine.read::<f32>(&result)?, [0.0, 5.0, 2.0, 9.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod codelet;
mod counted_loop;
mod error;
mod expr;
mod generate;
mod map;
mod operand;
mod scaled;
mod single;

pub use counted_loop::counted_loop;
pub use error::{Error, Result};
pub use expr::Expr;
pub use generate::{fill, iota, random, random_into};
pub use kernels::{BinaryOp, Distribution, Scalar, TernaryOp, UnaryOp};
pub use map::{broadcast_shape, map, map_cycles, map_in_place, map_into};
pub use operand::Operand;
pub use scaled::{add_in_place, scale_and_add_in_place, scaled_add_in_place};
pub use single::{
    binary, binary_in_place, cast, cast_into, clamp, clamp_in_place, select, select_in_place,
    ternary, ternary_in_place, unary, unary_in_place,
};

// The crates whose types appear in this one's, so that one dependency is enough.
pub use tilegraph;
