//! The algebra of strided sets, on which views, mappings and the race proof stand.
//!
//! There is one structure, the [`Nest`], and one hard operation, the [`Join`] of two nests. An
//! [`Index`] finds the pairs worth joining, and a [`RegionMap`] keeps disjoint nests with values.
//! Nothing here knows of tensors.

mod index;
mod join;
mod nest;
mod region_map;

pub(crate) use index::{Index, first_overlap};
pub(crate) use join::{Join, Meter, Part, compose_uncut, gcd, intersects};
pub(crate) use nest::{Axis, Map, Nest, Set};
pub(crate) use region_map::RegionMap;
