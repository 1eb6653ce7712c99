//! What attention does with extreme scores, where a model's own graph says more than a mask can.

use std::ops::Range;

use super::Attention;
use crate::Result;
use crate::magnitude::largest_magnitude;
use crate::nn::arithmetic::Real;

/// A score that is this far below its row's maximum has a weight of zero, even in `f64`.
const UNDERFLOW: f64 = 750.0;
/// Products below this do not overflow on their way to a score.
const SAFE_SCORE: f64 = 1e30;

/// With these, the kernel gives what a spelled-out attention does for every input, finite or not.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ScoreRules {
    /// What a query gets if its softmax is not a number.
    pub nan_rows: NanRows,
    /// Masked scores are raised to at least this. The gradients do not allow for it.
    pub floor: Option<f64>,
    /// For causal attention, the scores of the keys that are hidden from a query: those after it,
    /// and those before its window. Without it, hidden keys take no part at all.
    pub future: Option<FutureKeys>,
}

/// A softmax is NaN if a score is NaN or infinity, or if all are minus infinity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NanRows {
    /// The weights are zeros if every score is minus infinity, and otherwise NaN.
    #[default]
    ZeroIfHidden,
    /// The weights are NaN.
    Kept,
    /// The weights are zeros.
    Zeroed,
}

/// The mask of the keys after a query or before its window, in place of what the mask tensors hold
/// there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FutureKeys {
    /// What is added to their scores.
    pub added: f64,
    /// Whether their scores are set to zero first.
    pub erased: bool,
}

impl ScoreRules {
    #[inline(always)]
    pub(super) fn raise_to_floor<S: Real>(&self, scores: &mut [S]) {
        if let Some(floor) = self.floor.map(S::from_f64) {
            for score in scores {
                *score = if *score < floor { floor } else { *score };
            }
        }
    }
}

impl Attention<'_> {
    /// Whether hidden `keys` add exactly nothing to the results of `queries`, none of whose maximum
    /// scores is below `least_maximum`. That holds for all but extreme operands.
    #[inline(never)]
    pub(super) fn may_skip(
        &self,
        queries: &Range<usize>,
        keys: &Range<usize>,
        least_maximum: f64,
    ) -> Result<bool> {
        let Some(future) = self.rules.future else { return Ok(true) };
        let [q, k, v] = [(self.q, queries), (self.k, keys), (self.v, keys)]
            .map(|(view, tokens)| largest_magnitude(self.level, view.slice(0, tokens.clone())?));
        let product = q? * k? * self.size() as f64;
        let score = if future.erased { 0.0 } else { product * self.scale.abs() };
        let highest = (score + future.added).max(self.rules.floor.unwrap_or(f64::NEG_INFINITY));
        let is_outweighed = highest == f64::NEG_INFINITY || highest - least_maximum < -UNDERFLOW;
        Ok(product.max(score) < SAFE_SCORE && (product + v?).is_finite() && is_outweighed)
    }
}
