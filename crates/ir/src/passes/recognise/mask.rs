//! All that is done to attention's scores, as one additive mask of the least shape.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_reduce::ReduceOp;
use tilegraph::{DType, f16};

use crate::info::Shape;
use crate::ops::elementwise::{Binary, Cast, Select};
use crate::ops::formula::computed_in;
use crate::ops::view::Broadcast;
use crate::passes::simplify::strides::Walk;
use crate::{AttentionOptions, Builder, Graph, Result, Value};

/// Adding a score to a number below this changes nothing, so adding it is the same as filling.
const ABSORBS: f64 = -1e30;
/// A key with a score below this has no weight beside one that is not masked.
const HIDES: f64 = -9e3;
/// How far back a mask is followed to show that it is finite.
const MAX_DEPTH: usize = 10;

/// One step between the scores and the softmax.
#[derive(Clone, Copy)]
pub(super) enum Adjustment {
    /// A cast or a reshape.
    None,
    Scale(f64),
    Add(Value),
    Subtract(Value),
    /// Puts a number in place of the scores where `condition` is not `keep_if`.
    Fill {
        condition: Value,
        keep_if: bool,
        with: f64,
    },
    /// Raises the scores to at least this.
    Floor(f64),
}

impl Adjustment {
    pub(super) fn operand(&self) -> Option<Value> {
        match *self {
            Self::Add(x) | Self::Subtract(x) | Self::Fill { condition: x, .. } => Some(x),
            _ => None,
        }
    }
}

pub(super) struct Mask {
    /// `[batch, heads, queries, keys]`.
    shape: [usize; 4],
    /// The type that attention computes in.
    dtype: DType,
    /// What has been added so far.
    sum: Option<Value>,
}

impl Mask {
    pub(super) fn new(shape: [usize; 4], operands: DType) -> Self {
        Self { shape, dtype: computed_in(operands), sum: None }
    }

    /// Whether an additive mask has the effect of these steps, even in a row that is all hidden.
    pub(super) fn can_express(steps: &[(Adjustment, Value)]) -> bool {
        let only_masks = steps.iter().filter(|step| step.0.operand().is_some()).count() == 1;
        let mut steps = steps.iter().map(|step| step.0).rev();
        let mut is_last = true;
        steps.all(|step| {
            let expressible = match step {
                Adjustment::None => return true,
                // A moderate number can give way to a huge one if nothing else meets it.
                Adjustment::Fill { with, .. } => {
                    with <= ABSORBS || with <= HIDES && only_masks && is_last
                }
                Adjustment::Floor(floor) => floor <= ABSORBS,
                _ => true,
            };
            is_last = false;
            expressible
        })
    }

    /// Takes in a step whose result was `scores`.
    pub(super) fn apply(&mut self, b: &mut Builder, step: Adjustment, scores: Value) -> Result<()> {
        self.sum = Some(match (step, self.sum) {
            (Adjustment::None, _) | (Adjustment::Scale(_) | Adjustment::Floor(_), None) => {
                return Ok(());
            }
            (Adjustment::Scale(factor), Some(sum)) => b.scale(sum, factor)?,
            (Adjustment::Floor(floor), Some(sum)) => {
                let floor = b.scalar(self.dtype, floor)?;
                b.binary(BinaryOp::Max, sum, floor)?
            }
            (Adjustment::Add(term) | Adjustment::Subtract(term), sum) => {
                let mut term = self.aligned(b, term, scores)?;
                if let Adjustment::Subtract(_) = step {
                    term = b.unary(UnaryOp::Neg, term)?;
                }
                let term = self.widened(b, term)?;
                sum.map_or(Ok(term), |sum| b.add(sum, term))?
            }
            (Adjustment::Fill { condition, keep_if, with }, sum) => {
                let condition = self.aligned(b, condition, scores)?;
                let kept = sum.map_or_else(|| b.scalar(self.dtype, 0), Ok)?;
                let fill =
                    b.scalar(self.dtype, if with <= ABSORBS { with } else { f32::MIN.into() })?;
                let [then, otherwise] = if keep_if { [kept, fill] } else { [fill, kept] };
                b.select(condition, then, otherwise)?
            }
        });
        Ok(())
    }

    /// Adds the mask to `options`. `guarded` says that a row of minus infinity is to give zeros.
    pub(super) fn finish(
        self,
        b: &mut Builder,
        guarded: bool,
        mut options: AttentionOptions,
    ) -> Result<AttentionOptions> {
        let Some(mut mask) = self.sum else { return Ok(options) };
        if b.graph().number(mask) == Some(0.0) {
            return Ok(options);
        }
        if self.is_causal(b, mask, |x| (x == 0.0, x <= HIDES))? {
            return Ok(options.causal(true));
        }
        if guarded && let Some(rest) = self.without_causal_part(b, mask)? {
            (mask, options) = (rest, options.causal(true));
        }
        if !guarded && !is_finite(b.graph(), mask, MAX_DEPTH) {
            // A softmax gives NaN for a row of minus infinity, where attention would give zeros.
            let (shape, lowest) = (b.info(mask)?.clone(), b.scalar(self.dtype, f64::NEG_INFINITY)?);
            let highest = b.reduce(ReduceOp::Max, mask, [3])?;
            let highest = b.reshape(highest, [&shape.shape()[..3], &[1]].concat())?;
            let (hidden, nan) =
                (b.binary(BinaryOp::Equal, highest, lowest)?, b.scalar(self.dtype, f64::NAN)?);
            mask = b.select(hidden, nan, mask)?;
        }
        Ok(options.mask(mask))
    }

    /// `operand`, which broadcasts to `scores`, with rank 4 and with size 1 where it does not vary.
    fn aligned(&self, b: &mut Builder, operand: Value, scores: Value) -> Result<Value> {
        let graph = b.graph();
        let mut x = graph.made_by::<Broadcast>(operand).map_or(operand, |made| made.1[0]);
        let full = Shape::from(graph.shape_of(scores));
        let mut own = Shape::from_elem(1, full.len() - graph[x].info.rank());
        own.extend_from_slice(graph.shape_of(x));
        let ((lead, matrix), full_lead) = (own.split_at(own.len() - 2), &full[..full.len() - 2]);
        let lead = match lead {
            &[batch, heads] if full_lead == &self.shape[..2] => [batch, heads],
            _ if lead.iter().all(|&size| size == 1) => [1, 1],
            _ => {
                x = b.broadcast_to(x, [full_lead, matrix].concat())?;
                [self.shape[0], self.shape[1]]
            }
        };
        let shape = [&lead, matrix].concat();
        x = b.reshape(x, &shape)?;
        let dims = Walk::of(b.graph(), x, true).by_dimension(&shape).unwrap_or_default();
        for (dim, factors) in dims.iter().enumerate() {
            if factors.iter().all(|factor| factor.stride == 0) {
                x = b.slice(x, dim, 0..1)?;
            }
        }
        Ok(x)
    }

    /// In `f16` the lowest number swallows a score, so it must do so in the wider type too.
    fn widened(&self, b: &mut Builder, term: Value) -> Result<Value> {
        let wide = b.cast(term, self.dtype)?;
        if b.info(term)?.dtype() != DType::F16 {
            return Ok(wide);
        }
        let (lowest, wide_lowest) =
            (b.scalar(DType::F16, f16::MIN)?, b.scalar(self.dtype, f32::MIN)?);
        let is_lowest = b.binary(BinaryOp::Equal, term, lowest)?;
        b.select(is_lowest, wide_lowest, wide)
    }

    /// Whether `mask` is a constant that shows each query the keys up to its own, and hides the
    /// rest. `meaning` says whether an element shows and whether it hides.
    fn is_causal(
        &self,
        b: &mut Builder,
        mask: Value,
        meaning: impl Fn(f64) -> (bool, bool),
    ) -> Result<bool> {
        let [.., queries, keys] = self.shape;
        let info = b.info(mask)?;
        if !info.shape().ends_with(&[queries, keys]) || info.len() > 1 << 24 {
            return Ok(false);
        }
        let Some(data) = b.known(mask)? else { return Ok(false) };
        let elements = data.load()?.to_f64();
        Ok(elements.chunks(keys).enumerate().all(|(row, elements)| {
            let (past, future) = elements.split_at(keys.min(row % queries + 1));
            past.iter().all(|&x| meaning(x).0) && future.iter().all(|&x| meaning(x).1)
        }))
    }

    /// `select(rest, x, -inf)`, if the mask is `select(causal & rest, x, -inf)`. With a finite
    /// number in its place, a query that `rest` leaves no key would see the future too.
    fn without_causal_part(&self, b: &mut Builder, mask: Value) -> Result<Option<Value>> {
        let Some((Select, &[condition, kept, fill])) = b.graph().made_by(mask) else {
            return Ok(None);
        };
        if b.graph().number(fill) != Some(f64::NEG_INFINITY) {
            return Ok(None);
        }
        for [causal, rest] in b.graph().either_order(BinaryOp::And, condition) {
            if self.is_causal(b, causal, |x| (x != 0.0, x == 0.0))? {
                return b.select(rest, kept, fill).map(Some);
            }
        }
        Ok(None)
    }
}

/// Whether `mask` is never infinite, if the integers that it is made from are 0 and 1.
fn is_finite(graph: &Graph, mask: Value, depth: usize) -> bool {
    if !graph[mask].info.dtype().is_float() {
        return true;
    }
    if let Some(data) = graph.readable_constant(mask) {
        return data.load().is_ok_and(|array| array.to_f64().iter().all(|x| x.is_finite()));
    }
    let Some(node) = graph.producer(mask).filter(|_| depth > 0) else { return false };
    let keeps_finite = match (node.op_as(), node.op_as()) {
        (Some(Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)), _) => {
            node.inputs.iter().any(|&x| graph.number(x).is_some())
        }
        (_, Some(Cast(to))) => {
            let from = graph[node.inputs[0]].info.dtype();
            !from.is_float() || from.size() < to.size()
        }
        _ => node.op_as::<Select>().is_some() || node.is_view() && node.inputs.len() == 1,
    };
    keeps_finite && node.inputs.iter().all(|&x| is_finite(graph, x, depth - 1))
}
