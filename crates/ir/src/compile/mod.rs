//! From a graph of operators to a `tilegraph` program: passes, the plan of aliases, and lowering.

pub(crate) mod alias;
pub(crate) mod lower;
pub(crate) mod options;
pub(crate) mod passes;
