//! The vertex that computes what a range of keys contributes to the queries that see it.

use kernels::internal::{FewQueries, ScoreRules};
use tilegraph::{Codelet, CodeletError, DType, Field, Vertex, VertexInfo};

use super::cut::KeyCut;
use crate::attention::causality::Causality;
use crate::attention::masks::{MaskFields, ScoreBlock};
use crate::attention::sequences::{Entry, Span};
use crate::call::computed_in;

const TABLE: usize = 0;
const PARTS: usize = 1;
const Q: usize = 2;
const K: usize = 3;
const V: usize = 4;
const MASKS: usize = 5;

/// One key head's work on a slot. The arguments are the start and end of its window, and the slot. It has all
/// the query tokens of the heads that share the key head.
#[derive(Debug)]
pub(super) struct Partial {
    pub(super) scale: f64,
    pub(super) causal: Option<Causality>,
    pub(super) rules: ScoreRules,
    pub(super) cut: KeyCut,
    /// The most keys in a part.
    pub(super) most_keys: usize,
    /// The most queries in a sequence.
    pub(super) most_queries: usize,
    /// Of `q`, `k` and `v`.
    pub(super) types: [DType; 3],
    pub(super) masks: MaskFields,
}

impl Partial {
    /// The most rows of scores for one sequence, the keys, and the sizes of a key and a value.
    fn measure(&self, vertex: &VertexInfo<'_>) -> (usize, usize, [usize; 2]) {
        let sizes = [K, V].map(|field| vertex.shape(field)[2]);
        (self.most_queries * vertex.shape(Q)[1], vertex.shape(K)[0].min(self.most_keys), sizes)
    }
}

impl Codelet for Partial {
    fn name(&self) -> &str {
        "AttentionParts"
    }

    fn fields(&self) -> Vec<Field> {
        let table = Field::input("sequences", DType::U32);
        // The merge reads only the parts that are written, so the old values do not matter.
        let parts = Field::output("parts", computed_in(self.types[0]));
        let inputs = ["q", "k", "v"].into_iter().zip(self.types);
        let operands = [parts].into_iter().chain(inputs.map(|(name, t)| Field::input(name, t)));
        let operands = operands.map(Field::strided);
        [table].into_iter().chain(operands).chain(self.masks.declare()).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let table: &[Entry] = bytemuck::cast_slice(vertex.read::<u32>(TABLE)?);
        let range = vertex.args()[0] as usize..vertex.args()[1] as usize;
        let part =
            |entry: &Entry| self.cut.keys(vertex.args()[2] as usize, entry.number(), &entry.own());
        let mut entries =
            Entry::meeting(table, range.clone()).filter_map(|it| Some((it, part(it)?))).peekable();
        // This is all that an empty slot costs.
        if entries.peek().is_none() {
            return Ok(());
        }
        let (q, k, v) = (vertex.view(Q)?, vertex.view(K)?, vertex.view(V)?);
        let (mut parts, scratch) = (vertex.view_mut(PARTS)?, vertex.scratch()?);
        for (entry, part) in entries {
            let queries = Span::new(entry.opposite(), &(0..parts.shape()[0]));
            let Some((queries, keys)) = queries.zip(Span::new(entry.own(), &part)) else {
                continue;
            };
            let block = ScoreBlock::new(entry.number(), q.shape()[1], [&queries, &keys]);
            let [mask, erased] = self.masks.views(vertex, MASKS, &block)?;
            let in_window = part.start - range.start..part.end - range.start;
            let [k, v] = [k, v].map(|view| view.slice(0, in_window.clone())?.index(1, 0));
            let q = q.slice(0, queries.in_field.clone())?;
            FewQueries::new(vertex.simd(), q, k?, v?, self.scale)?
                .masks(mask, erased)?
                .rules(self.rules)
                .causal(self.causal.map(|causal| causal.band([&queries, &keys])))
                .run(parts.reborrow().slice(0, queries.in_field)?, scratch)?;
        }
        Ok(())
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let (rows, keys, sizes) = self.measure(vertex);
        FewQueries::scratch_bytes(vertex.target().simd(), self.types[0], rows, keys, sizes)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (target, dtype) = (vertex.target(), self.types[1]);
        let (rows, keys, [size, value_size]) = self.measure(vertex);
        let (scores, features) = ((rows * keys) as f64, (size + value_size) as f64);
        if target.follows_cpu() {
            let lanes = if dtype == DType::F64 { 0.5 } else { target.simd().lanes() as f64 };
            // A core reads about eight bytes of memory in a cycle.
            let reading = keys as f64 * features * dtype.size() as f64 / 8.0;
            return 1000 + reading.max(scores * (0.6 * features + 12.0) / lanes) as u64;
        }

        // So few rows would not repay loading the matrix unit. Each multiplies what a tile reads in
        // a cycle, which is eight bytes, and a dot product ends with a sum across the vector.
        let products = (features * dtype.size() as f64 / 8.0).ceil() + 2.0;
        let softmax = 9.0 + 1.5 * self.masks.count() as f64;
        // Each sequence that meets the range starts its rows afresh, and writes their parts.
        let sequences = vertex.shape(TABLE)[0].min(vertex.shape(Q)[0]).min(keys);
        let each_sequence = 130 + rows * (40 + (size + value_size) / 2);
        50 + (sequences * each_sequence) as u64
            + target.vector_cycles(scores * (products + softmax)) as u64
    }

    fn products(&self, vertex: &VertexInfo<'_>) -> Option<(u64, DType)> {
        let (rows, keys, [size, value_size]) = self.measure(vertex);
        Some(((rows * keys * (size + value_size)) as u64, self.types[1]))
    }
}
