//! Codelets, and the vertices that connect them to tensors.

mod codelet;
mod compute_set;
mod connection;

pub(crate) use codelet::{Access, MAX_FIELDS};
pub use codelet::{Codelet, CodeletError, Field, VertexInfo};
pub use compute_set::ComputeSet;
pub(crate) use compute_set::{VertexRecord, VertexSet};
pub(crate) use connection::{Connection, Source};
