//! All that is done to attention's scores, as masks of the least shape.
//!
//! Any run of sums and fills leaves each score either shifted or replaced. So two tensors say it
//! all: which scores are erased, and what is then added.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_nn::FutureKeys;
use tilegraph::{DType, f16};

use super::diagonals;
use crate::compile::passes::simplify::strides::Walk;
use crate::graph::formula::computed_in;
use crate::graph::info::Shape;
use crate::ops::elementwise::Select;
use crate::ops::view::Broadcast;
use crate::{AttentionOptions, Builder, Result, Value};

/// Future keys that are lowered by this much can usually be skipped. The kernel checks each time.
const WORTH_SKIPPING: f64 = -9e3;
/// A mask whose structure does not show whether it is causal is worked out to see, up to this size.
const MAX_EXAMINED: usize = 1 << 24;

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
    /// One where a fill has replaced the score, and zero elsewhere.
    erased: Option<Value>,
    floor: Option<f64>,
}

/// A mask that has one number for all the keys after each query.
struct Causal {
    future: f64,
    /// What it has for the other keys, unless that is zero.
    past: Option<Value>,
}

impl Mask {
    pub(super) fn new(shape: [usize; 4], operands: DType) -> Self {
        Self { shape, dtype: computed_in(operands), sum: None, erased: None, floor: None }
    }

    /// Whether the kernel can take these steps. It raises scores last, and has no gradient for that.
    pub(super) fn can_express(steps: &[(Adjustment, Value)], is_training: bool) -> bool {
        let steps = steps.iter().map(|step| step.0).filter(|it| !matches!(it, Adjustment::None));
        steps.rev().skip((!is_training).into()).all(|step| !matches!(step, Adjustment::Floor(_)))
    }

    /// Takes in a step whose result was `scores`.
    pub(super) fn apply(&mut self, b: &mut Builder, step: Adjustment, scores: Value) -> Result<()> {
        // In `f16` the lowest number swallows a score, so it must do so in the wider type too.
        let is_half = b.info(scores)?.dtype() == DType::F16;
        let widen = |x: f64| if is_half && x == f16::MIN.to_f64() { f32::MIN.into() } else { x };
        match step {
            Adjustment::None => {}
            Adjustment::Scale(factor) => {
                self.sum = self.sum.map(|sum| b.scale(sum, factor)).transpose()?;
            }
            Adjustment::Floor(floor) => self.floor = Some(widen(floor)),
            Adjustment::Add(term) | Adjustment::Subtract(term) => {
                let mut term = self.aligned(b, term, scores)?;
                if let Adjustment::Subtract(_) = step {
                    term = b.unary(UnaryOp::Neg, term)?;
                }
                let term = self.widened(b, term)?;
                self.sum = Some(self.sum.map_or(Ok(term), |sum| b.add(sum, term))?);
            }
            Adjustment::Fill { condition, keep_if, with } => {
                let condition = self.aligned(b, condition, scores)?;
                for (mask, fill) in [(&mut self.sum, widen(with)), (&mut self.erased, 1.0)] {
                    let kept = mask.map_or_else(|| b.scalar(self.dtype, 0), Ok)?;
                    let fill = b.scalar(self.dtype, fill)?;
                    let [then, otherwise] = if keep_if { [kept, fill] } else { [fill, kept] };
                    *mask = Some(b.select(condition, then, otherwise)?);
                }
            }
        }
        Ok(())
    }

    /// Adds the masks to `options`.
    pub(super) fn finish(
        self,
        b: &mut Builder,
        mut options: AttentionOptions,
    ) -> Result<AttentionOptions> {
        let unless_zero =
            |mask: Option<Value>| mask.filter(|&it| b.graph().number(it) != Some(0.0));
        let (mut sum, mut erased) = (unless_zero(self.sum), unless_zero(self.erased));
        if let Some(added) = self.causal_form(b, sum)?.filter(|it| it.future <= WORTH_SKIPPING) {
            let erasure = self.causal_form(b, erased)?.filter(|it| it.future == 1.0);
            if erasure.is_some() == erased.is_some() {
                let future = FutureKeys { added: added.future, erased: erased.is_some() };
                (sum, erased) = (added.past, erasure.and_then(|it| it.past));
                options = options.causal(true);
                options.rules.future = Some(future);
            }
        }
        (options.erased, options.rules.floor) = (erased, self.floor);
        Ok(sum.into_iter().fold(options, AttentionOptions::mask))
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

    /// `term` in the type that attention computes in, where `f16`'s lowest number is `f32`'s.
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

    /// Takes apart a constant triangle, or a choice of a number by one.
    fn causal_form(&self, b: &mut Builder, mask: Option<Value>) -> Result<Option<Causal>> {
        let Some(mask) = mask else { return Ok(None) };
        if let Some([0.0, future]) = self.triangles(b, mask)? {
            return Ok(Some(Causal { future, past: None }));
        }
        let Some((Select, &[condition, kept, fill])) = b.graph().made_by(mask) else {
            return Ok(None);
        };
        let Some(future) = b.graph().number(fill) else { return Ok(None) };
        for [causal, rest] in b.graph().either_order(BinaryOp::And, condition) {
            if self.triangles(b, causal)? == Some([1.0, 0.0]) {
                return Ok(Some(Causal { future, past: Some(b.select(rest, kept, fill)?) }));
            }
        }
        Ok(None)
    }

    /// If `mask` is a constant with one number for each query's keys up to its own, and another
    /// for those after, these two.
    fn triangles(&self, b: &mut Builder, mask: Value) -> Result<Option<[f64; 2]>> {
        let [.., queries, keys] = self.shape;
        if !b.info(mask)?.shape().ends_with(&[queries, keys]) || keys < 2 {
            return Ok(None);
        }
        if let Some(diagonals) = diagonals::of(b, mask, queries, keys)? {
            let (past, future) = diagonals.split_at(queries);
            let is_causal = [past, future].iter().all(|all| all.iter().all(|&x| x == all[0]));
            return Ok(is_causal.then_some([past[0], future[0]]));
        }
        if b.info(mask)?.len() > MAX_EXAMINED {
            return Ok(None);
        }
        let Some(data) = b.known(mask)? else { return Ok(None) };
        let elements = data.load()?.to_f64();
        let numbers = [elements[0], elements[1]];
        let is_causal = elements.chunks(keys).enumerate().all(|(row, elements)| {
            let (past, future) = elements.split_at(keys.min(row % queries + 1));
            past.iter().all(|&x| x == numbers[0]) && future.iter().all(|&x| x == numbers[1])
        });
        Ok(is_causal.then_some(numbers))
    }
}
