//! Operations that copy runs of consecutive rows.

mod dynamic;
mod layout;
mod mover;
mod sequence;

pub use dynamic::{dynamic_slice, dynamic_slice_with, dynamic_update, dynamic_update_with};
pub use sequence::{sequence_slice, sequence_slice_with};
