//! The vertex that joins the parts of each query.

use kernels::internal::{MergeParts, NanRows};
use tilegraph::{Codelet, CodeletError, DType, Field, Vertex, VertexInfo};

use super::cut::KeyCut;
use crate::attention::codelet::{UNATTENDED, fill_tokens};
use crate::attention::sequences::{Entry, Span};
use crate::call::computed_in;

const TABLE: usize = 0;
const PARTS: usize = 1;
const OUTPUT: usize = 2;
const LOG_SUM_EXP: usize = 3;

/// Writes the results of some heads for a block of query tokens, whose first is the argument.
#[derive(Debug)]
pub(super) struct Merge {
    pub(super) nan_rows: NanRows,
    pub(super) cut: KeyCut,
    /// No sequence has more slots.
    pub(super) most_parts: usize,
    pub(super) output_type: DType,
}

impl Codelet for Merge {
    fn name(&self) -> &str {
        "AttentionMerge"
    }

    fn fields(&self) -> Vec<Field> {
        let wide = computed_in(self.output_type);
        vec![
            Field::input("sequences", DType::U32),
            Field::input("parts", wide).strided(),
            Field::output("output", self.output_type).strided(),
            Field::output("log_sum_exp", wide).strided(),
        ]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let table: &[Entry] = bytemuck::cast_slice(vertex.read::<u32>(TABLE)?);
        let mut results = [vertex.view_mut(OUTPUT)?, vertex.view_mut(LOG_SUM_EXP)?];
        let (parts, scratch, level) = (vertex.view(PARTS)?, vertex.scratch()?, vertex.simd());
        let first = vertex.args()[0] as usize;
        let own = first..first + results[0].shape()[0];

        let mut done = 0;
        for entry in Entry::meeting(table, own.clone()) {
            let Some(Span { in_field: tokens, .. }) = Span::new(entry.own(), &own) else {
                continue;
            };
            fill_tokens(level, &mut results, done..tokens.start, UNATTENDED)?;
            done = tokens.end;
            let parts = parts.slice(0, self.cut.slots(entry.number(), &entry.opposite()))?;
            for token in tokens {
                let [output, log_sum_exp] =
                    results.each_mut().map(|it| it.reborrow().index(0, token));
                let merge = MergeParts::new(level, self.nan_rows);
                merge.run(parts.index(1, token)?, output?, log_sum_exp?, scratch)?;
            }
        }
        Ok(fill_tokens(level, &mut results, done..own.len(), UNATTENDED)?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let shape = vertex.shape(OUTPUT);
        MergeParts::scratch_bytes(self.output_type, shape[1], shape[2])
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (target, shape) = (vertex.target(), vertex.shape(OUTPUT));
        // A tile reads eight bytes in a cycle.
        let on_tile = 8 / computed_in(self.output_type).size();
        let lanes = if target.follows_cpu() { target.simd().lanes() } else { on_tile };
        // Each part takes an exponential and a scaled sum, and the division is like one more.
        let passes = vertex.shape(PARTS)[0].min(self.most_parts) + 1;
        (130 + shape[0] * shape[1] * passes * (20 + shape[2].div_ceil(lanes))) as u64
    }
}
