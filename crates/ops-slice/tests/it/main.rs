//! Each operation against plain loops, on random views, mappings and targets.

mod dynamic;
mod embedding;
mod errors;
mod lookup;
mod pad;
mod profiles;
mod sequence;
mod support;
