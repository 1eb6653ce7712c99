//! All that is done to attention's scores, as masks of the least shape.
//!
//! Any run of sums and fills leaves each score either shifted or replaced. So two tensors say it
//! all: which scores are erased, and what is then added.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_nn::FutureKeys;
use tilegraph::{DType, f16};

use super::band::{self, Band};
use crate::compile::passes::strides::{Walk, by_dimension};
use crate::graph::formula::computed_in;
use crate::ops::elementwise::Select;
use crate::ops::view::Broadcast;
use crate::{AttentionOptions, Builder, Result, Size, Value};

/// Future keys that are lowered by this much can usually be skipped. The kernel checks each time.
const WORTH_SKIPPING: f64 = -9e3;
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
    shape: [Size; 4],
    /// The type that attention computes in.
    dtype: DType,
    /// What has been added so far.
    sum: Option<Value>,
    /// One where a fill has replaced the score, and zero elsewhere.
    erased: Option<Value>,
    floor: Option<f64>,
}

/// A mask that has one number for all the keys outside a band.
struct Causal {
    band: Band,
    future: f64,
    /// What it has for the other keys, unless that is zero.
    past: Option<Value>,
}

impl Mask {
    pub(super) fn new(shape: [Size; 4], operands: DType) -> Self {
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
            let erasure =
                self.causal_form(b, erased)?.filter(|it| it.future == 1.0 && it.band == added.band);
            if erasure.is_some() == erased.is_some() {
                let future = FutureKeys { added: added.future, erased: erased.is_some() };
                (sum, erased) = (added.past, erasure.and_then(|it| it.past));
                options = options.causal(true).causal_from_end(added.band.from_end);
                options = added.band.window.into_iter().fold(options, AttentionOptions::window);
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
        let full = graph.sizes_of(scores);
        let mut own = vec![Size::from(1); full.len() - graph[x].info.rank()];
        own.extend(graph.sizes_of(x));
        let ((lead, matrix), full_lead) = (own.split_at(own.len() - 2), &full[..full.len() - 2]);
        let lead = match lead {
            [_, _] if full_lead == &self.shape[..2] => lead.to_vec(),
            _ if lead.iter().all(|size| *size == 1) => Size::list(&[1, 1]),
            _ => {
                x = b.expand(x, [full_lead, matrix].concat())?;
                self.shape[..2].to_vec()
            }
        };
        let sizes = [&lead, matrix].concat();
        x = b.reshape_to(x, sizes.clone())?;
        let walk = Walk::of(b.graph(), x, true);
        let (dims, mut least) =
            (by_dimension(&walk.factors, &sizes).unwrap_or_default(), sizes.clone());
        let mut is_tidy = true;
        for (size, factors) in least.iter_mut().zip(&dims) {
            match factors.iter().filter(|factor| factor.stride == 0).count() {
                0 => {}
                repeats if repeats == factors.len() => *size = 1.into(),
                _ => is_tidy = false,
            }
        }
        if is_tidy && least != sizes {
            return walk.without_repeats(b, least);
        }
        let mut repeated = (0..4).filter(|&dim| least[dim] != sizes[dim]);
        repeated.try_fold(x, |x, dim| b.slice(x, dim, 0..1))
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

    /// Takes apart a band, or a choice of a number by one.
    fn causal_form(&self, b: &mut Builder, mask: Option<Value>) -> Result<Option<Causal>> {
        let Some(mask) = mask else { return Ok(None) };
        let matrix = &[2, 3].map(|dim| self.shape[dim].clone());
        if let Some((band, [0.0, future])) = band::of(b, mask, matrix)? {
            return Ok(Some(Causal { band, future, past: None }));
        }
        let Some((Select, &[condition, kept, fill])) = b.graph().made_by(mask) else {
            return Ok(None);
        };
        let Some(future) = b.graph().number(fill) else { return Ok(None) };
        for [causal, rest] in b.graph().either_order(BinaryOp::And, condition) {
            if let Some((band, [1.0, 0.0])) = band::of(b, causal, matrix)? {
                return Ok(Some(Causal { band, future, past: Some(b.select(rest, kept, fill)?) }));
            }
        }
        Ok(None)
    }
}
