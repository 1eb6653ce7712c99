//! Running compiled graphs: a session for fixed shapes, and a runner for any.

pub(crate) mod arrays;
pub(crate) mod padding;
pub(crate) mod runner;
pub(crate) mod session;
