//! The updates that change several tensors. A map writes only one, and would pass over memory once
//! for each.

use std::sync::Arc;

use tilegraph::{
    Codelet, CodeletError, DType, Element, Field, Graph, Sequence, Tensor, Vertex, VertexInfo,
    ViewMut,
};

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
    /// Whether the tensors that it changes are matrices with gaps between their rows.
    is_by_rows: bool,
}

impl Rule {
    /// The name of its update in a profile.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sgd | Self::Momentum | Self::Nesterov => "SgdUpdate",
            Self::Adam | Self::AdamW => "AdamUpdate",
            Self::Lamb => "LambUpdate",
        }
    }

    /// What it keeps beside each weight.
    pub(super) fn state(self) -> impl Iterator<Item = &'static str> {
        self.changed().iter().copied().filter(|&part| part != "weight")
    }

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
    let (dtype, has_gradient, mut set) =
        (changed[0].dtype(), gradient.is_some(), graph.compute_set(name));
    let codelets =
        [false, true].map(|is_by_rows| Arc::new(Update { rule, dtype, has_gradient, is_by_rows }));
    let operands = Vec::from_iter(changed.iter().chain(gradient));
    for (tile, region) in graph.tile_mapping(&changed[0])?.iter() {
        for part in region.split_strided(&operands[..1])? {
            let parts = operands.iter().map(|operand| operand.select(&part));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            let (changed, gradient) = parts.split_at(changed.len());
            let fields = changed.iter().chain([coefficients, factor]).chain(gradient);
            // A tile's block of a table would otherwise be copied, to close those gaps.
            let has_rows = |it: &Tensor| it.strides().is_some_and(|it| matches!(it[..], [_, 1]));
            let is_by_rows = !changed[0].is_contiguous() && changed.iter().all(has_rows);
            set.add_vertex(tile, &codelets[usize::from(is_by_rows)], &Vec::from_iter(fields))?;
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
            let gradient = if self.has_gradient { vertex.read::<$T>(count + 2)? } else { &[] };
            let step = |a: &mut [$T], b: &mut [$T], third: &mut [$T], gradient: &[$T]| {
                let mut third = third.chunks_mut(BLOCK);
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
                            for (((w, m), &g), v) in elements.zip(third.next().unwrap_or_default())
                            {
                                advance(m, v, g * factor + decay * *w);
                                *w = *w * kept - rate * *m / (v.sqrt() * correction + epsilon);
                            }
                        }
                        Rule::Lamb => elements.for_each(|((m, v), &g)| advance(m, v, g * factor)),
                    }
                }
            };
            if !self.is_by_rows {
                let third = if count > 2 { vertex.write::<$T>(2)? } else { &mut [] };
                step(vertex.write(0)?, vertex.write(1)?, third, gradient);
                return Ok(());
            }
            let (mut a, mut b) = (vertex.view_mut(0)?, vertex.view_mut(1)?);
            let mut third = (count > 2).then(|| vertex.view_mut(2)).transpose()?;
            let mut gradient = gradient.chunks(a.shape()[1]);
            for at in 0..a.shape()[0] {
                let third = third.as_mut().map_or(Ok(&mut [][..]), |it| row(it, at))?;
                let gradient = gradient.next().unwrap_or_default();
                step(row(&mut a, at)?, row(&mut b, at)?, third, gradient);
            }
            Ok(())
        }
    };
}

fn row<'a, T: Element>(
    matrix: &'a mut ViewMut<'_>,
    at: usize,
) -> Result<&'a mut [T], CodeletError> {
    Ok(matrix.reborrow().index(0, at)?.into_slice()?)
}

impl Update {
    arithmetic!(run_f32, f32);
    arithmetic!(run_f64, f64);
}

impl Codelet for Update {
    fn fields(&self) -> Vec<Field> {
        let changed = self.rule.changed().iter().map(|&name| Field::in_out(name, self.dtype));
        let changed = changed.map(|it| if self.is_by_rows { it.strided() } else { it });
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
        if vertex.target().follows_cpu() {
            return (100 + len * each / 4) as u64;
        }
        let work = vertex.target().vector_cycles((each * len.div_ceil(workers)) as f64);
        (20 + workers * (40 + work as usize)) as u64
    }
}
