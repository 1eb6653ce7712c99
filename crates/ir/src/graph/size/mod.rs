//! Sizes that vary from run to run.
//!
//! A graph is made with one run's inputs at hand, so every question about a size has an answer.
//! Each answer that is not true for all inputs is noted as a *guard*, and the graph serves the runs
//! for which all its guards hold. Code that knows nothing of this asks for a plain number, which
//! *pins* the size: that is always right, and only makes the graph serve fewer runs.

mod polynomial;
mod symbols;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub(crate) use polynomial::{Monomial, Polynomial};
use symbols::Sign;
pub(crate) use symbols::{Assumptions, LEAST_SYMBOL, Symbols};

/// A size with more terms than this, or of a higher degree, is pinned.
const MAX_TERMS: usize = 64;

/// The size of a dimension: a number, or an expression of symbols such as `past + length`.
///
/// A [`Runner`](crate::Runner) gives the dimensions of its inputs symbols, and a graph that is built
/// from their [sizes](crate::ValueInfo::sizes) is compiled once for many shapes. `==` says whether
/// two sizes are equal in every run. The other questions are answered for the run at hand, and the
/// runner makes the graph again for a run whose answer would differ.
///
/// ```
/// use ir::{Array, Builder, Runner, RunnerOptions};
///
/// let differences = Runner::from_fn(
///     |inputs| {
///         let mut b = Builder::new();
///         let x = b.input_like("x", &inputs[0].1)?;
///         let pairs = b.info(x)?.size(0)? - 1;
///         let (earlier, later) = (b.narrow(x, 0, 0, &pairs)?, b.narrow(x, 0, 1, &pairs)?);
///         let y = b.sub(later, earlier)?;
///         b.output("y", y)?;
///         b.finish()
///     },
///     &RunnerOptions::new(),
/// )?;
/// for squares in [&[1, 4, 9][..], &[1, 4, 9, 16, 25]] {
///     let y = differences.run(&[("x", &Array::from_slice(&[squares.len()], squares)?)])?;
///     assert_eq!(y["y"].as_slice::<i32>()?, &[3, 5, 7, 9][..squares.len() - 1]);
/// }
/// assert_eq!(differences.compilations(), 1);
/// # Ok::<(), ir::Error>(())
/// ```
#[derive(Clone)]
pub struct Size {
    current: i64,
    varying: Option<Arc<(Polynomial, Symbols)>>,
}

impl Size {
    /// The number, if it is the same in every run and is not negative.
    pub fn fixed(&self) -> Option<usize> {
        usize::try_from(self.constant()?).ok()
    }

    /// The number for the run at hand, or 0 if that is negative. The graph then serves no other.
    pub fn pin(&self) -> usize {
        self.pin_signed().max(0) as usize
    }

    /// Whether it equals `other` in the run at hand.
    pub fn equals(&self, other: impl Into<Size>) -> bool {
        let other = other.into();
        let holds = self.current == other.current;
        if *self != other {
            (self - other).assume(if holds { Sign::Zero } else { Sign::NotZero });
        }
        holds
    }

    /// Whether it is no greater than `other` in the run at hand.
    pub fn is_at_most(&self, other: impl Into<Size>) -> bool {
        let other = other.into();
        let holds = self.current <= other.current;
        if self.varies() || other.varies() {
            if holds { other - self } else { self - other - 1 }.assume(Sign::NotNegative);
        }
        holds
    }

    /// The quotient, rounded towards zero. Dividing by 0 gives 0.
    pub fn divided_by(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        if divisor.equals(0) {
            return 0.into();
        }
        if let Some(exact) = self.exactly_divided_by(&divisor) {
            return exact;
        }
        let current = self.current.saturating_div(divisor.current);
        match self.symbols().or(divisor.symbols()) {
            Some(symbols) if !self.is_negative() && !divisor.is_negative() => {
                let operands = [self, &divisor].map(|it| it.polynomial_in(symbols).into_owned());
                symbols.quotient(operands, current)
            }
            _ => Self::signed(self.pin_signed().saturating_div(divisor.pin_signed())),
        }
    }

    pub(crate) fn signed(number: i64) -> Self {
        Self { current: number, varying: None }
    }

    pub(crate) fn varies(&self) -> bool {
        self.varying.is_some()
    }

    pub(crate) fn constant(&self) -> Option<i64> {
        (!self.varies()).then_some(self.current)
    }

    /// The number for the run at hand, for a message or for a choice that cannot change a result.
    pub(crate) fn current(&self) -> i64 {
        self.current
    }

    pub(crate) fn pin_signed(&self) -> i64 {
        if let Some((polynomial, symbols)) = self.varying.as_deref() {
            symbols.pin(polynomial);
        }
        self.current
    }

    pub(crate) fn is_negative(&self) -> bool {
        !Self::from(0).is_at_most(self)
    }

    /// Whether it is zero. One that only the run will know is not, so every operator that keeps
    /// such a size must allow for zero.
    pub(crate) fn is_known_zero(&self) -> bool {
        !self.has_count() && self.equals(0)
    }

    /// Whether it depends on a number that only the run finds out.
    pub(crate) fn has_count(&self) -> bool {
        self.varying.as_deref().is_some_and(|(own, symbols)| symbols.lock().has_count(own))
    }

    /// The size itself, or where it has a count, a size without one that it never passes.
    pub(crate) fn bound(&self) -> Size {
        let Some((own, symbols)) = self.varying.as_deref().filter(|_| self.has_count()) else {
            return self.clone();
        };
        let (bound, current) = symbols.lock().bound_and_current(own);
        Self::new(bound, current, symbols)
    }

    /// Whether it differs from `other` in every run.
    pub(crate) fn always_differs_from(&self, other: &Self) -> bool {
        let gap = self - other;
        match gap.varying.as_deref() {
            Some((gap, symbols)) => symbols.lock().is_never_zero(gap),
            None => gap.current != 0,
        }
    }

    pub(crate) fn min(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        // Where the two are equal, the one that varies is the more likely to stay the least.
        let is_least =
            if self.varies() { self.is_at_most(&other) } else { !other.is_at_most(self) };
        if is_least { self.clone() } else { other }
    }

    pub(crate) fn max(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        let is_greatest =
            if self.varies() { other.is_at_most(self) } else { !self.is_at_most(&other) };
        if is_greatest { self.clone() } else { other }
    }

    /// The quotient, if there is no remainder in any run.
    pub(crate) fn exactly_divided_by(&self, divisor: &Self) -> Option<Size> {
        if *self == *divisor && *self != 0 {
            return Some(1.into());
        }
        let Some(symbols) = self.symbols().or(divisor.symbols()) else {
            let is_exact = self.current.checked_rem(divisor.current)? == 0;
            return is_exact.then(|| Self::signed(self.current / divisor.current));
        };
        let quotient = self.polynomial_in(symbols).divided_by(&divisor.polynomial_in(symbols))?;
        Some(Self::new(quotient, self.current.checked_div(divisor.current)?, symbols))
    }

    pub(crate) fn product<'a>(sizes: impl IntoIterator<Item = &'a Size>) -> Size {
        sizes.into_iter().fold(1.into(), |product, size| product * size)
    }

    pub(crate) fn list(numbers: &[usize]) -> Vec<Size> {
        numbers.iter().map(|&number| number.into()).collect()
    }

    pub(crate) fn polynomial(&self) -> Cow<'_, Polynomial> {
        match self.varying.as_deref() {
            Some((polynomial, _)) => Cow::Borrowed(polynomial),
            None => Cow::Owned(Polynomial::constant(self.current)),
        }
    }

    /// Its value where the atoms have these.
    pub(crate) fn evaluate(&self, values: &[i64]) -> i64 {
        self.varying.as_deref().map_or(self.current, |it| it.0.evaluate(|atom| values[atom]))
    }

    fn new(polynomial: Polynomial, current: i64, symbols: &Symbols) -> Self {
        let terms = polynomial.terms();
        if terms.len() > MAX_TERMS || terms.first().is_some_and(|it| it.0.len() > MAX_TERMS) {
            symbols.pin(&polynomial);
            return Self::signed(current);
        }
        match polynomial.as_constant() {
            Some(number) => Self::signed(number),
            None => Self { current, varying: Some(Arc::new((polynomial, symbols.clone()))) },
        }
    }

    fn symbols(&self) -> Option<&Symbols> {
        self.varying.as_deref().map(|it| &it.1)
    }

    /// A size that was kept from another graph counts as the number that it had there.
    fn polynomial_in(&self, symbols: &Symbols) -> Cow<'_, Polynomial> {
        match symbols.owns(self) {
            true => self.polynomial(),
            false => Cow::Owned(Polynomial::constant(self.pin_signed())),
        }
    }

    fn assume(&self, sign: Sign) {
        if let Some((polynomial, symbols)) = self.varying.as_deref() {
            symbols.assume(polynomial.clone(), sign);
        }
    }

    fn combine(
        &self,
        other: &Self,
        numbers: fn(i64, i64) -> i64,
        polynomials: fn(&Polynomial, &Polynomial) -> Polynomial,
    ) -> Self {
        let current = numbers(self.current, other.current);
        let Some(symbols) = self.symbols().or(other.symbols()) else {
            return Self::signed(current);
        };
        Self::new(polynomials(&self.polynomial(), &other.polynomial_in(symbols)), current, symbols)
    }
}

macro_rules! arithmetic {
    ($($Trait:ident $method:ident $identity:literal $commutes:literal: $numbers:expr, $polynomials:expr;)*) => {$(
        impl<T: Into<Size>> std::ops::$Trait<T> for &Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                match other.into() {
                    other if other == $identity => self.clone(),
                    other if $commutes && *self == $identity => other,
                    other => self.combine(&other, $numbers, $polynomials),
                }
            }
        }

        impl<T: Into<Size>> std::ops::$Trait<T> for Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                (&self).$method(other)
            }
        }
    )*};
}

arithmetic! {
    Add add 0 true: i64::saturating_add, |a, b| a.plus(1, b);
    Sub sub 0 false: i64::saturating_sub, |a, b| a.plus(-1, b);
    Mul mul 1 true: i64::saturating_mul, Polynomial::times;
}

impl From<usize> for Size {
    fn from(number: usize) -> Self {
        Self::signed(i64::try_from(number).unwrap_or(i64::MAX))
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

impl PartialEq for Size {
    fn eq(&self, other: &Self) -> bool {
        self.current == other.current
            && match (self.varying.as_deref(), other.varying.as_deref()) {
                (Some(a), Some(b)) => a.0 == b.0 && a.1.is(&b.1),
                (a, b) => a.is_none() && b.is_none(),
            }
    }
}

impl Eq for Size {}

impl PartialEq<usize> for Size {
    fn eq(&self, other: &usize) -> bool {
        self.fixed() == Some(*other)
    }
}

impl Hash for Size {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.current.hash(state);
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.varying.as_deref() {
            Some((polynomial, symbols)) => f.write_str(&symbols.lock().text(polynomial)),
            None => self.current.fmt(f),
        }
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
