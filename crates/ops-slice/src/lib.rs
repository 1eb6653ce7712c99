//! Slicing and updating tensors at offsets that are known only when the program runs.
//!
//! ```
//! use tilegraph::{Engine, Graph, Sequence, Target};
//!
//! let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
//! let table = graph.add_constant([3, 2], &[1, 2, 3, 4, 5, 6], "table")?;
//! let offset = graph.add_constant([1], &[2u32], "offset")?;
//! let rows = ops_slice::dynamic_slice(&mut graph, &table, &offset, &[0], &[2], &mut program, "rows")?;
//!
//! let result = graph.host_read(&rows, "rows")?;
//! let mut engine = Engine::new(&graph.compile(program)?)?;
//! engine.run()?;
//! assert_eq!(engine.read::<i32>(&result)?, [5, 6, 1, 2]);
//! # Ok::<(), ops_slice::Error>(())
//! ```

mod check;
mod cost;
mod error;
mod options;
mod runs;
mod strip;

pub use error::{Error, Result};
pub use options::{OutOfRange, SliceOptions};
pub use runs::{
    dynamic_slice, dynamic_slice_with, dynamic_update, dynamic_update_with, sequence_slice,
    sequence_slice_with,
};
