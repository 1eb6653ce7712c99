//! The crate's integration tests.

mod building;
mod support;
