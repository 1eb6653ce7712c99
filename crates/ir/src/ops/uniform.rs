//! Random numbers, from the seed that [dropout](super::dropout) uses.

use ops_elementwise::Expr;
use tilegraph::DType;

use super::dropout::SplitStream;
use crate::random::mix_expr;
use crate::{Builder, Graph, Op, Result, Size, Value};

/// The distance between the states of neighbouring positions, as in SplitMix64.
const SPACING: u64 = 0x9E37_79B9_7F4A_7C15;

/// Takes positions and a stream, and gives an `f32` or `f64` from 0 up to 1 for each position.
///
/// The positions are an operand, so that it can be fused freely and their number can vary.
#[derive(Debug)]
pub(crate) struct Uniform(pub(crate) DType);

impl Op for Uniform {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let [position, stream] = x else { return None };
        let digits = if self.0 == DType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
        let bits =
            mix_expr(&(stream + position.cast(DType::U64) * Expr::constant(DType::U64, SPACING)));
        Some((bits >> (u64::BITS - digits)).cast(self.0) * (-f64::from(digits)).exp2())
    }
}

impl Graph {
    /// Whether each run of it should have a seed of its own.
    pub(crate) fn draws_numbers(&self) -> bool {
        let mut nodes = self.bodies().into_iter().flat_map(|body| &self[body].nodes);
        nodes.any(|&node| self[node].op_as::<Uniform>().is_some())
    }
}

impl Builder {
    /// Numbers from 0 up to 1, of type `f32` or `f64`. They follow from the setting `dropout_seed`
    /// and from `salt`, and each use of this method has its own.
    pub(crate) fn uniform(&mut self, dtype: DType, sizes: &[Size], salt: u32) -> Result<Value> {
        let ([seed, stream], salt) = (self.randomness()?, self.scalar(DType::U64, salt)?);
        let split = |stream, number| self.apply_one(SplitStream, &[stream, number]);
        let stream = [salt, seed].into_iter().try_fold(stream, split)?;
        let positions = self.range(Size::product(sizes))?;
        let positions = self.reshape_to(positions, sizes)?;
        self.apply_one(Uniform(dtype), &[positions, stream])
    }
}
