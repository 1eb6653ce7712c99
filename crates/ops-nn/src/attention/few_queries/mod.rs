//! The forward pass for sequences of a few queries each, as in decoding from a cache.
//!
//! The queries are too few to share out, so the keys are [cut](cut) into slots. A vertex of `partial`
//! takes one key head's slot, and writes a part for each query whose sequence has keys there. A vertex
//! of `merge` then joins each query's parts in order. On a tile machine the slots are fixed ranges:
//!
//! ```text
//! key tokens     |a a a a|a a . b|b b . .|. . . .|
//! parts written   a       a, b    b       none
//! ```
//!
//! The parts are `[slots, query tokens, heads, value_size + 2]`. Both steps know from the sequences
//! which of them exist, so the others are neither written nor read.

mod cut;
mod merge;
mod partial;

use std::ops::Range;
use std::sync::Arc;

use cut::KeyCut;
use kernels::internal::FewQueries;
use merge::Merge;
use partial::Partial;
use tilegraph::{Graph, Tensor};

use super::problem::Problem;
use crate::Result;
use crate::call::{Call, computed_in};
use crate::rows::map_in_memory_order;

/// With more queries in a sequence, it pays to lay them along the lanes.
const MOST_QUERIES: usize = 4;
/// On the host there are about this many vertices that write parts.
const HOST_VERTICES: usize = 32;
/// On the host there are at most this many blocks of queries to merge.
const HOST_BLOCKS: usize = 64;
/// On a tile, fewer keys than this would be all overhead.
const LEAST_KEYS: usize = 8;

/// How the work is cut. It depends on the shapes and the target, and never on the threads.
pub(super) struct KeySplit<'a> {
    problem: &'a Problem<'a>,
    cut: KeyCut,
    /// The query tokens and the heads that one vertex merges.
    merged: [usize; 2],
}

impl<'a> KeySplit<'a> {
    /// The plan, if the problem has few queries and its parts fit the tiles.
    pub(super) fn new(graph: &Graph, problem: &'a Problem<'a>) -> Option<Self> {
        let Problem { q, k, v, .. } = *problem;
        let is_empty = [q, k, v].iter().any(|operand| operand.is_empty());
        if !problem.cross || problem.most_queries > MOST_QUERIES || is_empty {
            return None;
        }
        let ([tokens, heads], [keys, key_heads]) =
            ([q.shape()[0], q.shape()[1]], [k.shape()[0], k.shape()[1]]);
        if graph.target().follows_cpu() {
            let most = problem.sides[1].longest.div_ceil(cut::LEAST_KEYS).max(tokens);
            let cut = KeyCut::Sequences((HOST_VERTICES / key_heads).clamp(2, 16).min(most));
            let merged = [tokens.div_ceil(HOST_BLOCKS).max(MOST_QUERIES), heads];
            return Some(Self { problem, cut, merged });
        }

        // One tile merges all of a query's parts, which outweighs the gain from shorter ranges.
        let shortest = (keys.isqrt() / 2).max(LEAST_KEYS);
        let range_len = keys.div_ceil((graph.tiles() / key_heads).max(1)).max(shortest);
        let merged = [tokens.div_ceil((graph.tiles() / heads).max(1)), 1];
        let split = Self { problem, cut: KeyCut::Ranges(range_len), merged };
        let room = graph.target().bytes_per_tile().map_or(usize::MAX, |bytes| bytes / 2);
        (split.tile_bytes() <= room).then_some(split)
    }

    fn slots(&self) -> usize {
        self.cut.count(self.problem.k.shape()[0])
    }

    fn part_len(&self) -> usize {
        self.problem.v.shape()[2] + FewQueries::STATISTICS
    }

    /// The bytes of the operands and parts of a vertex of either step, whichever are more.
    fn tile_bytes(&self) -> usize {
        let Problem { q, k, v, .. } = *self.problem;
        let [query, key, value] = [q, k, v].map(|it| it.shape()[2] * it.dtype().size());
        let part = self.part_len() * computed_in(q.dtype()).size();
        let rows = q.shape()[0] * (q.shape()[1] / k.shape()[1]);
        let partial = self.cut.most_keys(k.shape()[0]) * (key + value) + rows * (query + part);
        partial.max(self.slots() * self.merged[0] * part)
    }

    /// Adds both steps, which fill the unmapped output and log-sum-exp, and returns those with
    /// their extents.
    pub(super) fn emit(&self, call: &mut Call, results: [Tensor; 2]) -> Result<[Tensor; 2]> {
        let q = self.problem.q;
        let shape = [self.slots(), q.shape()[0], q.shape()[1], self.part_len()];
        let parts = call.variable(computed_in(q.dtype()), &shape, "parts")?;
        if !call.graph.target().has_exchange() {
            for tensor in results.iter().chain([&parts]) {
                map_in_memory_order(call.graph, tensor)?;
            }
        }
        self.emit_parts(call, &parts)?;
        self.emit_merge(call, &parts, results)
    }

    fn emit_parts(&self, call: &mut Call, parts: &Tensor) -> Result<()> {
        let problem @ Problem { q, k, v, masks, .. } = self.problem;
        let codelet = Arc::new(Partial {
            scale: problem.scale,
            causal: problem.causal,
            rules: problem.rules,
            cut: self.cut,
            most_keys: self.cut.most_keys(problem.sides[1].longest),
            most_queries: problem.most_queries,
            types: [q, k, v].map(|operand| operand.dtype()),
            masks: masks.fields(),
        });
        let mut set = call.graph.compute_set("parts");
        // The heads of a slot follow each other, since they tend to share pages of memory.
        for slot in 0..self.slots() {
            let keys = self.cut.window(slot, k.shape()[0]);
            for (key_head, heads) in cut(q.shape()[1], q.shape()[1] / k.shape()[1]).enumerate() {
                let tile = set.len() % call.graph.tiles();
                let written = parts.index(0, slot)?.slice(1, heads.clone())?;
                map_on_tile_machine(call.graph, &written, tile)?;
                let mut args = vec![keys.start as i64, keys.end as i64, slot as i64];
                let own = [keys.clone(), key_head..key_head + 1];
                let mut fields = vec![problem.tables[1].clone(), written];
                fields.extend([q.slice(1, heads.clone())?, k.block(&own)?, v.block(&own)?]);
                masks.connect(heads.clone(), &mut fields, &mut args)?;
                set.add_vertex_with(tile, &codelet, &Vec::from_iter(&fields), &args)?;
            }
        }
        call.steps.add(set);
        Ok(())
    }

    fn emit_merge(
        &self,
        call: &mut Call,
        parts: &Tensor,
        results: [Tensor; 2],
    ) -> Result<[Tensor; 2]> {
        let Problem { q, rules, sides, tables, .. } = self.problem;
        let live = sides[0].live.unsqueeze([1, 1])?;
        let results = [results[0].with_extents_of(&live)?, results[1].with_extents_of(&live)?];
        let codelet = Arc::new(Merge {
            nan_rows: rules.nan_rows,
            cut: self.cut,
            most_parts: self.cut.count(sides[1].longest) + 1,
            output_type: q.dtype(),
        });
        let mut set = call.graph.compute_set("merge");
        for heads in cut(q.shape()[1], self.merged[1]) {
            for tokens in cut(q.shape()[0], self.merged[0]) {
                let (tile, args) = (set.len() % call.graph.tiles(), [tokens.start as i64]);
                let parts = parts.slice(1, tokens.clone())?.slice(2, heads.clone())?;
                let own = [tokens, heads.clone()];
                let [output, log_sum_exp] = [results[0].block(&own)?, results[1].block(&own)?];
                map_on_tile_machine(call.graph, &output, tile)?;
                map_on_tile_machine(call.graph, &log_sum_exp, tile)?;
                let fields = [&tables[0], &parts, &output, &log_sum_exp];
                set.add_vertex_with(tile, &codelet, &fields, &args)?;
            }
        }
        call.steps.add(set);
        Ok(results)
    }
}

/// Cuts `0..len` at every `size`.
fn cut(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

fn map_on_tile_machine(graph: &mut Graph, tensor: &Tensor, tile: usize) -> Result<()> {
    if graph.target().has_exchange() {
        graph.map_to_tile(&tensor.without_extents(), tile)?;
    }
    Ok(())
}
