//! Replaces repeated runs of the schedule by calls, so that their code exists once.
//!
//! `encode` turns the graph into a `sequence` of symbols, `repeats` finds the isomorphic runs in
//! it, `select` keeps those that are worth a call, and `extract` makes their bodies.

mod encode;
mod extract;
mod labels;
mod repeats;
mod select;
mod sequence;
#[cfg(test)]
mod tests;

use select::Policy;

use super::views::Views;
use crate::{Graph, Result, SessionOptions};

pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    // The host has no code memory to save, so there a call would only cost.
    let default = options.target.bytes_per_tile().map_or(f64::INFINITY, |_| 1.0);
    let threshold = options.outline_threshold.unwrap_or(default);
    crate::error::require!(!threshold.is_nan(), "the outline threshold must be a number, not NaN");
    if threshold == f64::INFINITY {
        return Ok(());
    }
    let views = Views::new(graph);
    let encoding = encode::encode(graph, &views);
    let policy = Policy { threshold, copy_cost_pruning: options.copy_cost_pruning };
    let repeats = select::select(&encoding.sequence, repeats::find(&encoding.sequence), policy);
    extract::extract(graph, views, &encoding, &repeats)
}
