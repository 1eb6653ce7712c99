//! What reductions should give, from loops over `f64`.

use ops_reduce::ReduceOp;
use tilegraph::{DType, Tensor};

use crate::harness::{Case, index_of, rounded};

/// For each output, in row-major order, the positions that it combines.
pub(crate) fn groups(shape: &[usize], dims: &[usize]) -> Vec<Vec<usize>> {
    let kept = || (0..shape.len()).filter(|dim| !dims.contains(dim));
    let mut groups = vec![vec![]; kept().map(|dim| shape[dim]).product()];
    for position in 0..shape.iter().product() {
        let index = index_of(position, shape);
        groups[kept().fold(0, |at, dim| at * shape[dim] + index[dim])].push(position);
    }
    groups
}

pub(crate) fn combine(op: ReduceOp, dtype: DType, values: impl Iterator<Item = f64>) -> f64 {
    let (least, greatest) =
        match (dtype.is_float(), dtype.is_signed_integer(), dtype.size() as i32 * 8) {
            (true, ..) => (f64::NEG_INFINITY, f64::INFINITY),
            (_, true, bits) => (-2f64.powi(bits - 1), 2f64.powi(bits - 1) - 1.0),
            (_, _, bits) => (0.0, 2f64.powi(bits) - 1.0),
        };
    match op {
        ReduceOp::Add => values.sum(),
        ReduceOp::SquareAdd => values.map(|x| x * x).sum(),
        ReduceOp::Mul => values.product(),
        ReduceOp::Max => values.fold(least, |a, x| if x > a || x.is_nan() { x } else { a }),
        ReduceOp::Min => values.fold(greatest, |a, x| if x < a || x.is_nan() { x } else { a }),
        ReduceOp::And => values.fold(1.0, f64::min),
        ReduceOp::Or => values.fold(0.0, f64::max),
        ReduceOp::LogAdd => values.map(f64::exp).sum::<f64>().ln(),
        _ => unreachable!("no reference for {op}"),
    }
}

/// Random elements, changed so that the result of `op` is telling and has no rounding to speak of.
pub(crate) fn values_for(
    case: &mut Case,
    op: ReduceOp,
    dtype: DType,
    shape: &[usize],
    depth: usize,
) -> Vec<f64> {
    let mut values = case.rng.values(dtype, shape);
    for value in &mut values {
        let is_rare = case.rng.below(depth.max(1)) == 0;
        *value = match op {
            ReduceOp::Mul if is_rare => {
                rounded(if dtype.is_unsigned_integer() { 3.0 } else { -2.0 }, dtype)
            }
            ReduceOp::Mul => 1.0,
            ReduceOp::And => f64::from(!is_rare),
            ReduceOp::Or => f64::from(is_rare),
            ReduceOp::Max | ReduceOp::Min if is_rare && dtype.is_float() && *value > 6.0 => {
                f64::NAN
            }
            ReduceOp::Max | ReduceOp::Min if !is_rare => (*value / 8.0).trunc(),
            _ => *value,
        };
    }
    values
}

/// Gives `x` up to two random extents, and says which of its positions are live. Counts differ by
/// group only along dimensions that `may_group` allows.
pub(crate) fn with_extents(
    case: &mut Case,
    x: &Tensor,
    may_group: impl Fn(usize) -> bool,
) -> (Tensor, Vec<Extent>) {
    let (mut x, mut extents) = (x.clone(), vec![]);
    for _ in 0..if x.is_empty() || x.rank() == 0 { 0 } else { 1 + case.rng.below(2) } {
        let dim = case.rng.below(x.rank());
        let groups = (0..case.rng.below(dim + 1))
            .take_while(|&dim| may_group(dim) && x.shape()[dim] < 20)
            .count();
        let shape = x.shape()[..groups].to_vec();
        let count = |_| case.rng.below(x.shape()[dim] + 1) as f64;
        let counts: Vec<f64> = (0..shape.iter().product::<usize>()).map(count).collect();
        x = x.with_extent(dim, &case.tensor(DType::U32, &shape, &counts)).unwrap();
        extents.push(Extent { dim, shape, counts });
    }
    (x, extents)
}

#[derive(Debug)]
pub(crate) struct Extent {
    dim: usize,
    shape: Vec<usize>,
    counts: Vec<f64>,
}

impl Extent {
    pub(crate) fn allows(&self, position: usize, shape: &[usize]) -> bool {
        let index = index_of(position, shape);
        let group = self.shape.iter().zip(&index).fold(0, |at, (size, i)| at * size + i);
        (index[self.dim] as f64) < self.counts[group]
    }

    /// Whether it passes to the result of a reduction over `dims`.
    pub(crate) fn survives(&self, dims: &[usize]) -> bool {
        dims.iter().all(|&dim| dim != self.dim && self.shape.get(dim).is_none_or(|&size| size == 1))
    }
}
