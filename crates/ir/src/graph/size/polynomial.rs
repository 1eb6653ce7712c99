//! Polynomials with integer coefficients, in a form where equal ones are identical.

use std::cmp::Ordering;

use smallvec::SmallVec;

/// A product of atoms, by their numbers in ascending order. The empty one is 1.
pub(crate) type Monomial = SmallVec<[usize; 2]>;

/// Terms of descending degree, none with a coefficient of zero. Arithmetic saturates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Polynomial(SmallVec<[(Monomial, i64); 2]>);

impl Polynomial {
    pub(super) fn constant(number: i64) -> Self {
        Self::sum([(Monomial::new(), number)])
    }

    pub(super) fn atom(atom: usize) -> Self {
        Self::sum([(Monomial::from_slice(&[atom]), 1)])
    }

    pub(crate) fn sum(terms: impl IntoIterator<Item = (Monomial, i64)>) -> Self {
        let mut terms = SmallVec::<[(Monomial, i64); 2]>::from_iter(terms);
        terms.sort_by(|a, b| leading_first(&a.0, &b.0));
        terms.dedup_by(|next, kept| {
            let is_like = next.0 == kept.0;
            kept.1 = kept.1.saturating_add(if is_like { next.1 } else { 0 });
            is_like
        });
        terms.retain(|term| term.1 != 0);
        Self(terms)
    }

    pub(crate) fn terms(&self) -> &[(Monomial, i64)] {
        &self.0
    }

    pub(crate) fn atoms(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|term| term.0.iter().copied())
    }

    pub(super) fn as_constant(&self) -> Option<i64> {
        match &self.0[..] {
            [] => Some(0),
            [(atoms, number)] if atoms.is_empty() => Some(*number),
            _ => None,
        }
    }

    /// `self + factor * other`.
    pub(super) fn plus(&self, factor: i64, other: &Self) -> Self {
        let scaled = other.0.iter().map(|(atoms, n)| (atoms.clone(), n.saturating_mul(factor)));
        Self::sum(self.0.iter().cloned().chain(scaled))
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        Self::sum(self.0.iter().flat_map(|(left, a)| {
            other.0.iter().map(move |(right, b)| {
                let mut atoms = Monomial::from_iter(left.iter().chain(right).copied());
                atoms.sort_unstable();
                (atoms, a.saturating_mul(*b))
            })
        }))
    }

    /// The quotient, if long division leaves no remainder.
    pub(super) fn divided_by(&self, divisor: &Self) -> Option<Self> {
        let ((lead, lead_factor), mut rest) = (divisor.0.first()?, self.clone());
        let mut quotient = Vec::new();
        // The bound ends a division that saturation has spoilt.
        while quotient.len() <= 4 * self.0.len() {
            let Some((mut atoms, factor)) = rest.0.first().cloned() else {
                return Some(Self::sum(quotient));
            };
            for atom in lead {
                atoms.remove(atoms.iter().position(|own| own == atom)?);
            }
            (factor.checked_rem(*lead_factor)? == 0).then_some(())?;
            let term = (atoms, factor / lead_factor);
            rest = rest.plus(-1, &divisor.times(&Self::sum([term.clone()])));
            quotient.push(term);
        }
        None
    }

    pub(crate) fn evaluate(&self, value_of: impl Fn(usize) -> i64) -> i64 {
        let term = |(atoms, factor): &(Monomial, i64)| {
            atoms.iter().fold(*factor, |product, &atom| product.saturating_mul(value_of(atom)))
        };
        self.0.iter().map(term).fold(0, i64::saturating_add)
    }

    /// Puts `replacement(atom)` in the place of each atom that has one.
    pub(super) fn substitute(&self, replacement: impl Fn(usize) -> Option<Self>) -> Self {
        self.0.iter().fold(Self::default(), |sum, (atoms, factor)| {
            let parts = atoms.iter().map(|&it| replacement(it).unwrap_or_else(|| Self::atom(it)));
            sum.plus(*factor, &parts.fold(Self::constant(1), |product, part| product.times(&part)))
        })
    }

    /// What `atom` is where the whole is zero, if that is a sum with no negative term.
    pub(super) fn solved_for(&self, atom: usize) -> Option<Self> {
        let &(_, sign) = self.0.iter().find(|term| term.0[..] == [atom] && term.1.abs() == 1)?;
        let solution = Self::atom(atom).plus(-sign, self);
        let is_plain = |(atoms, factor): &(Monomial, i64)| *factor > 0 && !atoms.contains(&atom);
        solution.0.iter().all(is_plain).then_some(solution)
    }

    pub(super) fn text(&self, name_of: impl Fn(usize) -> String) -> String {
        let mut text = String::new();
        for (atoms, factor) in &self.0 {
            let number = (factor.unsigned_abs() != 1 || atoms.is_empty())
                .then(|| factor.unsigned_abs().to_string());
            let factors =
                Vec::from_iter(number.into_iter().chain(atoms.iter().map(|&it| name_of(it))));
            text += [["", "-"], [" + ", " - "]][usize::from(!text.is_empty())]
                [usize::from(*factor < 0)];
            text += &factors.join(" * ");
        }
        if text.is_empty() { "0".into() } else { text }
    }
}

/// An order that multiplying keeps, as long division needs.
fn leading_first(a: &Monomial, b: &Monomial) -> Ordering {
    b.len().cmp(&a.len()).then_with(|| a.cmp(b))
}
