//! Reductions against plain loops.

mod errors;
#[path = "../../../ops-elementwise/tests/it/harness.rs"]
mod harness;
mod lines;
mod plans;
mod profiles;
mod reduce;
mod reference;
