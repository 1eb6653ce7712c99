//! Cutting a pass into blocks of tokens, and on a tile machine into stages.
//!
//! A vertex writes one head's results for a block of tokens. Sequences are known only at run time,
//! so it is connected to every opposite token that one of them could reach: its window. Where that
//! would not fit a tile, each stage brings a part of the window and adds to the results so far.

use std::ops::Range;
use std::sync::Arc;

use ops_elementwise::{Expr, map_into};
use tilegraph::{Graph, Tensor};

use super::codelet::{Attend, Pass};
use super::problem::Problem;
use crate::Result;
use crate::call::{Call, computed_in};

/// The tokens that the kernel works on at once.
const KERNEL_BLOCK: usize = 64;
/// On the host, longer blocks cut fewer sequences in two. They grow while this many remain.
const HOST_BLOCKS: usize = 128;
/// A stage with fewer tokens than this would be all overhead.
const LEAST_STAGE: usize = 8;

/// One head's block of tokens, which stays on one tile through all stages.
struct Block {
    tile: usize,
    head: usize,
    tokens: Range<usize>,
    window: Range<usize>,
}

impl Problem<'_> {
    /// Adds a pass that fills the two unmapped variables `results`, and returns them with their
    /// extents. `saved` holds the further operands on the queries' side.
    pub(super) fn emit(
        &self,
        call: &mut Call,
        pass: Pass,
        saved: &[&Tensor],
        results: [Tensor; 2],
    ) -> Result<[Tensor; 2]> {
        let live = self.sides[pass.side()].live.unsqueeze([1, 1])?;
        let results = [results[0].with_extents_of(&live)?, results[1].with_extents_of(&live)?];
        let group = self.q.shape()[1].checked_div(self.k.shape()[1]).unwrap_or(0);
        let queries = [&[self.q], saved].concat();
        let blocks = self.blocks(call.graph, pass);
        let stage_len = match pass {
            Pass::KeyGrads => stage_len(call.graph, &queries, group, self.memory_proportion),
            _ => stage_len(call.graph, &[self.k, self.v], 1, self.memory_proportion),
        };
        let stages = blocks.iter().map(|block| block.window.len().div_ceil(stage_len)).max();
        let stages = stages.unwrap_or(0).max(1);

        // What is added to more than once is rounded to 16 bits only at the end.
        let accumulates = stages > 1 || (pass == Pass::KeyGrads && group > 1);
        let mut written = results.clone();
        for written in &mut written {
            let wide = computed_in(written.dtype());
            if accumulates && wide != written.dtype() {
                *written = call.variable(wide, written.shape(), "sums")?.with_extents_of(&live)?;
            }
            map_where_written(call.graph, written, &blocks)?;
        }

        for stage in 0..stages {
            let mut set = call.graph.compute_set(pass.step_name());
            let codelet = Arc::new(Attend {
                pass,
                scale: self.scale,
                causal: self.causal,
                cross: self.cross,
                rules: self.rules,
                partials: self.partials,
                resumes: stage > 0,
                longest: self.sides[1 - pass.side()].longest,
                query_types: queries.iter().map(|tensor| tensor.dtype()).collect(),
                key_types: [self.k.dtype(), self.v.dtype()],
                masks: self.masks.fields(),
                written_types: written.each_ref().map(Tensor::dtype),
            });
            for Block { tile, head, tokens, window } in &blocks {
                let start = window.start.saturating_add(stage.saturating_mul(stage_len));
                if stage > 0 && start >= window.end {
                    continue;
                }
                let opposite = start..window.end.min(start.saturating_add(stage_len));
                let own = [tokens.clone(), *head..head + 1];
                let (query_part, key_part) = match pass {
                    Pass::KeyGrads => ([opposite, head * group..(head + 1) * group], own.clone()),
                    _ => (own.clone(), [opposite, head / group..head / group + 1]),
                };
                let mut fields = vec![self.tables[pass.side()].clone()];
                for tensor in &written {
                    fields.push(tensor.block(&own)?);
                }
                fields.extend([self.k.block(&key_part)?, self.v.block(&key_part)?]);
                for tensor in &queries {
                    fields.push(tensor.block(&query_part)?);
                }
                let is_last = start.saturating_add(stage_len) >= window.end;
                let mut args = vec![tokens.start as i64, start as i64, is_last.into()];
                self.masks.connect(query_part[1].clone(), &mut fields, &mut args)?;
                set.add_vertex_with(*tile, &codelet, &Vec::from_iter(&fields), &args)?;
            }
            call.steps.add(set);
        }

        for (result, written) in results.iter().zip(&written) {
            if result.dtype() != written.dtype() {
                let round = Expr::input(0).cast(result.dtype());
                map_into(call.graph, &round, &[written], result, &mut call.steps, "round")?;
            }
        }
        Ok(results)
    }

    fn blocks(&self, graph: &Graph, pass: Pass) -> Vec<Block> {
        let (own, opposite) =
            if pass == Pass::KeyGrads { (self.k, self.q) } else { (self.q, self.k) };
        let (tokens, heads, tiles) = (own.shape()[0], own.shape()[1], graph.tiles());
        // No block reaches across a multiple of this.
        let spacing = self.sides[0].spacing.unwrap_or(tokens).max(1);
        let len = if graph.target().follows_cpu() {
            KERNEL_BLOCK * (tokens * heads / (HOST_BLOCKS * KERNEL_BLOCK)).clamp(1, 4)
        } else {
            let (sequences, spacing) =
                ((heads * tokens.div_ceil(spacing)).max(1), spacing.min(tokens).max(1));
            // The busiest tile's tokens decide, and each of its blocks is sent its keys afresh.
            let cost = |len: &usize| {
                (sequences * spacing.div_ceil(*len)).div_ceil(tiles) * (len + LEAST_STAGE)
            };
            (1..=KERNEL_BLOCK).min_by_key(cost).unwrap_or(1)
        };
        // How far before and after itself a token can have a partner in its own sequence.
        let reach = self.sides[0].longest.saturating_sub(1);
        let (before, after) = match self.causal.filter(|_| self.rules.future.is_none()) {
            None => (reach, reach),
            Some(causal) => {
                let reach = causal.window.map_or(reach, |keys| reach.min(keys - 1));
                if pass == Pass::KeyGrads { (0, reach) } else { (reach, 0) }
            }
        };
        let mut blocks = Vec::new();
        for head in 0..heads {
            let firsts =
                (0..tokens).step_by(spacing).map(|first| first..tokens.min(first + spacing));
            for (start, all) in
                firsts.flat_map(|all| all.clone().step_by(len).map(move |it| (it, all.clone())))
            {
                let end = all.end.min(start + len);
                let window = match self.cross {
                    true => 0..opposite.shape()[0],
                    false => start.saturating_sub(before).max(all.start)..all.end.min(end + after),
                };
                blocks.push(Block { tile: 0, head, tokens: start..end, window });
            }
        }
        // On a tile machine, neighbours share a tile and so the keys that it is sent.
        let each = if graph.target().has_exchange() { blocks.len().div_ceil(tiles) } else { 1 };
        for (number, block) in blocks.iter_mut().enumerate() {
            block.tile = number / each % tiles;
        }
        blocks
    }
}

/// How many tokens of `heads` heads of the `opposite` operands fill this `share` of a tile.
fn stage_len(graph: &Graph, opposite: &[&Tensor], heads: usize, share: f64) -> usize {
    let token_bytes: usize = opposite.iter().map(|t| heads * t.shape()[2] * t.dtype().size()).sum();
    let tokens =
        |bytes: usize| ((bytes as f64 * share) as usize / token_bytes.max(1)).max(LEAST_STAGE);
    graph.target().bytes_per_tile().map_or(usize::MAX, tokens)
}

fn map_where_written(graph: &mut Graph, tensor: &Tensor, blocks: &[Block]) -> Result<()> {
    if !graph.target().has_exchange() {
        return crate::rows::map_in_memory_order(graph, tensor);
    }
    let tensor = tensor.without_extents();
    for Block { tile, head, tokens, .. } in blocks {
        graph.map_to_tile(&tensor.block([tokens.clone(), *head..head + 1])?, *tile)?;
    }
    Ok(())
}
