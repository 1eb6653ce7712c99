//! The core through its public interface, against brute force.
//!
//! The random tests are seeded. `TILEGRAPH_CASES=100` runs a hundred times as many cases.

mod array;
mod clones;
mod codelets;
mod extents;
mod mappings;
mod programs;
mod queries;
mod races;
mod random;
mod views;
mod world;
