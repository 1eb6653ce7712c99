//! Each operation against plain loops, on random views, mappings and targets.

mod dynamic;
mod sequence;
mod support;
