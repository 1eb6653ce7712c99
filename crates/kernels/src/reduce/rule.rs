//! The arithmetic of each fold, for each wide type.

use std::convert::identity as same;

use super::block::{Total, Wide};

/// How elements read as `S` are combined.
pub(super) trait Rule<S: Wide> {
    type State: Copy;
    type Total: Total;

    /// The state before any element.
    fn start(identity: S) -> Self::State;
    fn take(state: Self::State, x: S) -> Self::State;
    fn merge(a: Self::State, b: Self::State) -> Self::State;
    fn total(state: Self::State) -> Self::Total;
}

pub(super) struct Sum;
pub(super) struct SumOfSquares;
pub(super) struct Product;
pub(super) struct Max;
pub(super) struct Min;

/// A sum with the rounding error that it has lost so far.
#[derive(Clone, Copy)]
pub(super) struct Compensated {
    sum: f64,
    lost: f64,
}

impl Compensated {
    /// Knuth's two-sum.
    #[inline(always)]
    fn plus(self, x: f64, lost: f64) -> Self {
        let sum = self.sum + x;
        let from_x = sum - self.sum;
        let error = (self.sum - (sum - from_x)) + (x - from_x);
        Self { sum, lost: self.lost + (error + lost) }
    }

    #[inline(always)]
    fn value(self) -> f64 {
        if self.lost.is_finite() { self.sum + self.lost } else { self.sum }
    }
}

/// The greater, or NaN if either is.
#[inline(always)]
fn greater<T: PartialOrd>(a: T, b: T) -> T {
    if (b > a) | b.partial_cmp(&b).is_none() { b } else { a }
}

/// The lesser, or NaN if either is.
#[inline(always)]
fn lesser<T: PartialOrd>(a: T, b: T) -> T {
    if (b < a) | b.partial_cmp(&b).is_none() { b } else { a }
}

macro_rules! rules {
    ($(
        $Rule:ident($S:ty => $State:ty => $Total:ty): $start:expr, $take:expr, $merge:expr, $total:expr;
    )*) => {$(
        #[allow(clippy::redundant_closure_call, reason = "the table is written in closures")]
        impl Rule<$S> for $Rule {
            type State = $State;
            type Total = $Total;
            #[inline(always)]
            fn start(identity: $S) -> $State {
                ($start)(identity)
            }
            #[inline(always)]
            fn take(state: $State, x: $S) -> $State {
                ($take)(state, x)
            }
            #[inline(always)]
            fn merge(a: $State, b: $State) -> $State {
                ($merge)(a, b)
            }
            #[inline(always)]
            fn total(state: $State) -> $Total {
                ($total)(state)
            }
        }
    )*};
}

// Each row gives `start`, `take`, `merge` and `total`.
rules! {
    Sum(f32 => f64 => f64): f64::from, |sum, x| sum + f64::from(x), f64::plus, same;
    SumOfSquares(f32 => f64 => f64):
        f64::from, |sum, x| sum + f64::from(x) * f64::from(x), f64::plus, same;
    Product(f32 => f64 => f64): f64::from, |product, x| product * f64::from(x), |a, b| a * b, same;
    Max(f32 => f32 => f64): same, greater, greater, f64::from;
    Min(f32 => f32 => f64): same, lesser, lesser, f64::from;

    Sum(f64 => Compensated => f64):
        |sum| Compensated { sum, lost: 0.0 }, |sum: Compensated, x| sum.plus(x, 0.0),
        |a: Compensated, b: Compensated| a.plus(b.sum, b.lost), Compensated::value;
    SumOfSquares(f64 => Compensated => f64):
        |sum| Compensated { sum, lost: 0.0 }, |sum: Compensated, x| sum.plus(x * x, 0.0),
        |a: Compensated, b: Compensated| a.plus(b.sum, b.lost), Compensated::value;
    Product(f64 => f64 => f64): same, |a, b| a * b, |a, b| a * b, same;
    Max(f64 => f64 => f64): same, greater, greater, same;
    Min(f64 => f64 => f64): same, lesser, lesser, same;

    Sum(u64 => u64 => u64): same, u64::wrapping_add, u64::wrapping_add, same;
    SumOfSquares(u64 => u64 => u64):
        same, |sum: u64, x: u64| sum.wrapping_add(x.wrapping_mul(x)), u64::wrapping_add, same;
    Product(u64 => u64 => u64): same, u64::wrapping_mul, u64::wrapping_mul, same;
    Max(u64 => u64 => u64): same, greater, greater, same;
    Min(u64 => u64 => u64): same, lesser, lesser, same;
    Max(i64 => i64 => u64): same, greater, greater, i64::cast_unsigned;
    Min(i64 => i64 => u64): same, lesser, lesser, i64::cast_unsigned;
}
