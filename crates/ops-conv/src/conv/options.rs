//! The choices that a caller has.

use ops_elementwise::Expr;
use tilegraph::{DType, PlanCache, Tensor};

use crate::Epilogue;

/// Options for a convolution and its [`ConvPlan`](crate::ConvPlan).
///
/// The bias, the residual and the bounds apply in that order, while the sums are still in registers.
/// The epilogue follows them.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvOptions {
    pub(super) groups: usize,
    pub(super) bias: Option<Tensor>,
    pub(super) residual: Option<Tensor>,
    pub(super) bounds: [f32; 2],
    pub(super) epilogue: Epilogue,
    pub(super) winograd: bool,
    pub(super) partials_type: DType,
    pub(super) memory_proportion: f64,
    pub(super) cache: Option<PlanCache>,
}

pub(super) const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

impl Default for ConvOptions {
    fn default() -> Self {
        Self {
            groups: 1,
            bias: None,
            residual: None,
            bounds: UNBOUNDED,
            epilogue: Epilogue::new(),
            winograd: true,
            partials_type: DType::F32,
            memory_proportion: 0.6,
            cache: None,
        }
    }
}

impl ConvOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Divides the input and the output channels into this many groups, in place of 1. An output
    /// reads only its own group.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Adds a vector with one element for each channel of the result.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Adds a tensor of the result's shape.
    pub fn residual(self, residual: &Tensor) -> Self {
        Self { residual: Some(residual.clone()), ..self }
    }

    /// Keeps the result within bounds: 0 and infinity make a ReLU. A NaN stays one.
    pub fn clamp(self, low: f32, high: f32) -> Self {
        Self { bounds: [low, high], ..self }
    }

    /// Any other element-wise work, done to each block of the result while it is in cache. Its tensors
    /// broadcast to `[batch, channels, field…]`, so one with a value for each channel of an image is `[channels, 1, 1]`.
    pub fn epilogue(self, epilogue: Epilogue) -> Self {
        Self { epilogue, ..self }
    }

    /// Whether the host may use Winograd's method for a 3 x 3 kernel in `f32`, as by default it does
    /// where that is faster. Its rounding error is several times a plain sum's, and follows the
    /// largest inputs within five positions.
    pub fn winograd(self, winograd: bool) -> Self {
        Self { winograd, ..self }
    }

    /// The type that a tile machine keeps partial sums in: `f32`, as by default, or the 16-bit type of the
    /// operands. Any other is widened to `f32`. Sums within a vertex are in `f32` whatever this is.
    pub fn partials_type(self, partials_type: DType) -> Self {
        Self { partials_type, ..self }
    }

    /// The share of a tile's memory that temporaries may take, in place of 0.6. A plan that would
    /// need more does its work in several steps, as far as that helps.
    pub fn memory_proportion(self, memory_proportion: f64) -> Self {
        Self { memory_proportion, ..self }
    }

    /// Remembers plans in `cache`, which saves time and changes no plan.
    pub fn cache(self, cache: &PlanCache) -> Self {
        Self { cache: Some(cache.clone()), ..self }
    }

    /// `value` within the bounds.
    pub(super) fn bounded(&self, value: Expr) -> Expr {
        let [low, high] = self.bounds.map(f64::from);
        if self.bounds == UNBOUNDED { value } else { value.clamp(low, high) }
    }
}
