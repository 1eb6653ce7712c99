//! The core through its public interface, against brute force.
//!
//! The random tests are seeded. `TILEGRAPH_CASES=100` runs a hundred times as many cases.

mod array;
mod blocked_copy;
mod clones;
mod codelets;
mod engine;
mod extents;
mod mappings;
mod messages;
mod profile;
mod programs;
mod queries;
mod races;
mod random;
mod scaling;
mod stress;
mod views;
mod world;
