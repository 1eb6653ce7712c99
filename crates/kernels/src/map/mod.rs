//! Element-wise expressions, and the interpreter that runs them a block at a time.
//!
//! `ops` declares the operations, `builder` checks and shares them, `program` gives each value a
//! register, `walk` cuts the views into blocks, `operand` makes each block one run of memory, and
//! `run` calls one `kernel` for each step.

mod builder;
mod bytes;
mod cast;
mod kernel;
mod operand;
mod ops;
mod pair;
mod program;
mod random;
mod run;
mod scalar;
mod transfer;
mod walk;

pub use builder::{MapBuilder, MapValue};
pub use ops::{BinaryOp, TernaryOp, UnaryOp};
pub use program::MapProgram;
pub use random::Distribution;
pub use scalar::Scalar;
