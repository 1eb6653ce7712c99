//! Slicing and updating tensors at indices that are known only when the program runs.
//!
//! | to | read | write |
//! |---|---|---|
//! | a window | [`dynamic_slice`] | [`dynamic_update`] |
//! | runs of rows | [`sequence_slice`] | [`sequence_slice`] |
//! | listed rows | [`multi_slice`] | [`multi_update`], [`multi_update_add`], [`multi_update_with`] |
//!
//! - Operands may be any views, with any tile mappings, and indices any type of integer. On a
//!   machine of tiles, [`create_sliceable`] and [`EmbeddingPlan`] give the layouts that exchange
//!   least.
//! - An index that is out of range fails the run, unless [`SliceOptions::out_of_range`] says
//!   otherwise. Where two entries write one element, the later wins.
//! - [Extents](tilegraph::Tensor::with_extent) count on indices and on the rows that go with them.
//!   They are ignored on the tensor that is indexed.
//!
//! [`pad`] is here too. It is a view, and costs nothing at run time.
//!
//! ```
//! use tilegraph::{Engine, Graph, Sequence, Target};
//!
//! let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
//! let table = graph.add_constant([3, 2], &[1, 2, 3, 4, 5, 6], "table")?;
//! let indices = graph.add_constant([2], &[2u32, 0], "indices")?;
//! let rows = ops_slice::multi_slice(&mut graph, &table, &indices, 0, &mut program, "rows")?;
//!
//! let result = graph.host_read(&rows, "rows")?;
//! let mut engine = Engine::new(&graph.compile(program)?)?;
//! engine.run()?;
//! assert_eq!(engine.read::<i32>(&result)?, [5, 6, 1, 2]);
//! # Ok::<(), ops_slice::Error>(())
//! ```

mod check;
mod cost;
mod embedding;
mod error;
mod lookup;
mod options;
mod pad;
mod runs;
mod sliceable;
mod strip;

pub use embedding::{EmbeddingOptions, EmbeddingPlan};
pub use error::{Error, Result};
pub use lookup::{
    multi_slice, multi_slice_into, multi_slice_into_with, multi_slice_with, multi_update,
    multi_update_add, multi_update_with,
};
pub use ops_elementwise::{Operand, Scalar};
pub use options::{OutOfRange, SliceOptions, Update};
pub use pad::{Padding, pad};
pub use runs::{
    dynamic_slice, dynamic_slice_with, dynamic_update, dynamic_update_with, sequence_slice,
    sequence_slice_with,
};
pub use sliceable::create_sliceable;

// The crates whose types appear in this one's, so that one dependency is enough.
pub use ops_elementwise;
pub use tilegraph;
