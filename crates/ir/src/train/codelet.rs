//! The updates that change several tensors. A map writes only one, and would pass over memory once
//! for each.

use std::sync::Arc;

use tilegraph::{Codelet, CodeletError, DType, Field, Graph, Sequence, Tensor, Vertex, VertexInfo};

use super::optimizer::Rule;
use super::optimizer::coefficient::{DECAY, EPSILON, FIRST, KEPT, RATE, SECOND};
use crate::Result;

/// Elements of a zero gradient that are kept on the stack.
const BLOCK: usize = 1024;

/// Its fields are the tensors that the rule changes, the coefficients, the factor on the gradient,
/// and the gradient unless that is zero. A factor of NaN changes nothing.
#[derive(Debug)]
struct Update {
    rule: Rule,
    dtype: DType,
    has_gradient: bool,
}

impl Rule {
    /// The tensors that the codelet changes. LAMB's weight must wait for two norms.
    pub(super) fn changed(self) -> &'static [&'static str] {
        match self {
            Self::Sgd => &["weight"],
            Self::Momentum | Self::Nesterov => &["weight", "velocity"],
            Self::Adam | Self::AdamW => &["weight", "first_moment", "second_moment"],
            Self::Lamb => &["first_moment", "second_moment"],
        }
    }
}

/// Adds one step, on the tiles of the first of `changed`.
pub(super) fn emit(
    graph: &Graph,
    rule: Rule,
    changed: &[Tensor],
    [coefficients, factor]: [&Tensor; 2],
    gradient: Option<&Tensor>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let codelet = Update { rule, dtype: changed[0].dtype(), has_gradient: gradient.is_some() };
    let (codelet, mut set) = (Arc::new(codelet), graph.compute_set(name));
    let operands = Vec::from_iter(changed.iter().chain(gradient));
    for (tile, region) in graph.tile_mapping(&changed[0])?.iter() {
        for part in region.split_strided(&operands[..1])? {
            let parts = operands.iter().map(|operand| operand.select(&part));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            let (changed, gradient) = parts.split_at(changed.len());
            let fields = changed.iter().chain([coefficients, factor]).chain(gradient);
            set.add_vertex(tile, &codelet, &Vec::from_iter(fields))?;
        }
    }
    program.add(set);
    Ok(())
}

macro_rules! arithmetic {
    ($name:ident, $T:ty) => {
        fn $name(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
            let count = self.rule.changed().len();
            let (c, factor) = (vertex.read::<$T>(count)?, vertex.read::<$T>(count + 1)?[0]);
            if factor.is_nan() {
                return Ok(());
            }
            let (rate, decay, kept, epsilon) = (c[RATE], c[DECAY], c[KEPT], c[EPSILON]);
            let [first, second] = [FIRST, SECOND].map(|at| [c[at], c[at + 1], c[at + 2]]);
            // What an unused row's state decays to would otherwise stay subnormal, which is slow.
            let flush = |x: $T| if x.abs() < <$T>::MIN_POSITIVE { 0.0 } else { x };
            let advance = |m: &mut $T, v: &mut $T, g: $T| {
                *m = flush(first[0] * *m + first[1] * g);
                *v = flush(second[0] * *v + second[1] * g * g);
            };
            let (a, b) = (vertex.write::<$T>(0)?, vertex.write::<$T>(1)?);
            let mut third =
                if count > 2 { vertex.write::<$T>(2)? } else { &mut [] }.chunks_mut(BLOCK);
            let gradient = if self.has_gradient { vertex.read::<$T>(count + 2)? } else { &[] };
            let mut gradient = gradient.chunks(BLOCK);
            for (a, b) in a.chunks_mut(BLOCK).zip(b.chunks_mut(BLOCK)) {
                let g = gradient.next().unwrap_or(&[0.0; BLOCK]);
                let elements = a.iter_mut().zip(b).zip(g);
                match self.rule {
                    Rule::Sgd | Rule::Momentum | Rule::Nesterov => {
                        let looks_ahead = self.rule == Rule::Nesterov;
                        for ((w, velocity), &g) in elements {
                            let g = g * factor + decay * *w;
                            *velocity = flush(first[0] * *velocity + g);
                            let ahead = g + first[0] * *velocity;
                            *w -= rate * if looks_ahead { ahead } else { *velocity };
                        }
                    }
                    Rule::Adam | Rule::AdamW => {
                        let (decay, kept) =
                            if self.rule == Rule::Adam { (decay, 1.0) } else { (0.0, kept) };
                        let (rate, correction) = (rate * first[2], second[2].sqrt());
                        for (((w, m), &g), v) in elements.zip(third.next().unwrap_or_default()) {
                            advance(m, v, g * factor + decay * *w);
                            *w = *w * kept - rate * *m / (v.sqrt() * correction + epsilon);
                        }
                    }
                    Rule::Lamb => elements.for_each(|((m, v), &g)| advance(m, v, g * factor)),
                }
            }
            Ok(())
        }
    };
}

impl Update {
    arithmetic!(run_f32, f32);
    arithmetic!(run_f64, f64);
}

impl Codelet for Update {
    fn fields(&self) -> Vec<Field> {
        let changed = self.rule.changed().iter().map(|&name| Field::in_out(name, self.dtype));
        let read =
            ["coefficients", "factor"].into_iter().chain(self.has_gradient.then_some("gradient"));
        changed.chain(read.map(|name| Field::input(name, self.dtype))).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        if self.dtype == DType::F64 { self.run_f64(vertex) } else { self.run_f32(vertex) }
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        // A worker does one operation on two elements in a cycle, but takes three for each
        // element's square root, and three for its division.
        let each = if self.rule.changed().len() > 2 { 12 } else { 4 };
        let (len, workers) = (vertex.len(0), vertex.target().workers());
        if vertex.target().is_host() {
            return (100 + len * each / 4) as u64;
        }
        (20 + workers * (40 + each * len.div_ceil(workers))) as u64
    }
}
