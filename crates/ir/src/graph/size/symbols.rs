//! The symbols of one graph, and all that has been assumed of them while it was made.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;

use super::{Monomial, Polynomial, Size};

/// Sizes of 0 and 1 are never symbols, since they are empty or broadcast.
pub(crate) const LEAST_SYMBOL: usize = 2;

/// A quotient with a longer text than this is known by its number.
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug)]
struct Atom {
    name: String,
    /// Its value for the inputs at hand. For a count, that is its bound's.
    current: i64,
    kind: AtomKind,
}

#[derive(Clone, Debug, PartialEq)]
enum AtomKind {
    /// A dimension of an input: the input's number, and then the dimension's.
    Dimension([usize; 2]),
    /// Rounded down. The first is not negative, and the second is positive.
    Quotient([Polynomial; 2]),
    /// A number from 0 to this bound, which only the run finds out.
    Count(Polynomial),
}

/// What a guard says of its polynomial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sign {
    Zero,
    NotZero,
    NotNegative,
}

/// The atoms that sizes are polynomials of, and the guards under which a graph is right.
#[derive(Clone, Debug, Default)]
pub(crate) struct Assumptions {
    atoms: Vec<Atom>,
    guards: IndexSet<(Polynomial, Sign), foldhash::fast::RandomState>,
    /// Whether a question was asked of a count that only a run could answer.
    has_guessed: bool,
}

/// A handle that every varying [`Size`] of one graph shares.
#[derive(Clone, Debug, Default)]
pub(crate) struct Symbols(Arc<Mutex<Assumptions>>);

impl Symbols {
    /// A new symbol for a dimension of an input, whose `current` size is at least [`LEAST_SYMBOL`].
    pub(crate) fn dimension(&self, name: &str, input_and_dim: [usize; 2], current: usize) -> Size {
        self.add(name, current as i64, AtomKind::Dimension(input_and_dim))
    }

    /// A new symbol that the run binds, to a number from 0 to `bound`.
    pub(crate) fn count(&self, name: &str, bound: &Size) -> Size {
        let bound = bound.bound();
        self.add(name, bound.current(), AtomKind::Count(bound.polynomial().into_owned()))
    }

    /// Whether the graph may be wrong, since it rests on a guess about a count.
    pub(crate) fn has_guessed(&self) -> bool {
        self.lock().has_guessed
    }

    pub(crate) fn assumptions(&self) -> Assumptions {
        self.lock().clone()
    }

    pub(crate) fn owns(&self, size: &Size) -> bool {
        size.symbols().is_none_or(|symbols| symbols.is(self))
    }

    /// The same dimensions with no guards, and a function that restates the size of an input in
    /// them. It leaves out the symbols that guards have pinned or equated, if there are any.
    pub(crate) fn restart(&self) -> (Self, impl Fn(&Size) -> Size + use<>) {
        let (atoms, solutions) = self.solve();
        let new = Self(Arc::new(Mutex::new(Assumptions { atoms, ..Assumptions::default() })));
        (new.clone(), move |size: &Size| {
            let restated = size.polynomial().substitute(|atom| solutions[atom].clone());
            Size::new(restated, size.current(), &new)
        })
    }

    /// Whether a [restart](Self::restart) would leave fewer symbols.
    pub(crate) fn can_simplify(&self) -> bool {
        self.solve().1.iter().any(Option::is_some)
    }

    /// The dimensions, and for each what it equals in terms of the others, if guards say so.
    fn solve(&self) -> (Vec<Atom>, Vec<Option<Polynomial>>) {
        let own = self.lock();
        let is_dimension = |atom: &Atom| matches!(atom.kind, AtomKind::Dimension(_));
        let atoms = Vec::from_iter(own.atoms.iter().take_while(|it| is_dimension(it)).cloned());
        let mut solutions: Vec<Option<Polynomial>> = vec![None; atoms.len()];
        for (equation, _) in own.guards.iter().filter(|guard| guard.1 == Sign::Zero) {
            if equation.atoms().any(|atom| atom >= atoms.len()) {
                continue;
            }
            let equation = equation.substitute(|atom| solutions[atom].clone());
            let unknowns = std::collections::BTreeSet::from_iter(equation.atoms());
            let found = unknowns.iter().rev().find_map(|&atom| match unknowns.len() {
                1 => Some((atom, Polynomial::constant(atoms[atom].current))),
                _ => Some((atom, equation.solved_for(atom)?)),
            });
            if let Some((atom, solution)) = found {
                for known in solutions.iter_mut().flatten() {
                    *known = known.substitute(|it| (it == atom).then(|| solution.clone()));
                }
                solutions[atom] = Some(solution);
            }
        }
        (atoms, solutions)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn quotient(&self, operands: [Polynomial; 2], current: i64) -> Size {
        let mut own = self.lock();
        own.has_guessed |= operands.iter().any(|it| own.has_count(it));
        let [top, bottom] = operands.each_ref().map(|operand| match own.text(operand) {
            text if text.contains(' ') => format!("({text})"),
            text => text,
        });
        let (name, kind) = (format!("({top} / {bottom})"), AtomKind::Quotient(operands));
        let known = own.atoms.iter().position(|atom| atom.kind == kind);
        drop(own);
        match known {
            Some(atom) => Size::new(Polynomial::atom(atom), current, self),
            None => self.add(
                if name.len() > MAX_NAME_BYTES { "quotient" } else { &name },
                current,
                kind,
            ),
        }
    }

    /// Notes that the graph is right only while `polynomial` has this sign, as it has now.
    pub(super) fn assume(&self, mut polynomial: Polynomial, sign: Sign) {
        let mut own = self.lock();
        if sign == Sign::NotNegative && own.has_count(&polynomial) {
            let least = own.worst_case(&polynomial, -1);
            if least.evaluate(|atom| own.atoms[atom].current) >= 0 {
                polynomial = least;
            }
        }
        let is_proved = match sign {
            Sign::Zero => false,
            Sign::NotZero => own.is_never_zero(&polynomial),
            Sign::NotNegative => own.least(&polynomial).is_some_and(|least| least >= 0),
        };
        if !is_proved {
            own.has_guessed |= own.has_count(&polynomial);
            own.guards.insert((polynomial, sign));
        }
    }

    /// Assumes that every symbol in `polynomial` keeps its value.
    pub(super) fn pin(&self, polynomial: &Polynomial) {
        let mut own = self.lock();
        let mut pending = std::collections::BTreeSet::from_iter(polynomial.atoms());
        while let Some(atom) = pending.pop_last() {
            match &own.atoms[atom].kind {
                AtomKind::Quotient(operands) => {
                    pending.extend(operands.iter().flat_map(Polynomial::atoms))
                }
                AtomKind::Count(_) => own.has_guessed = true,
                AtomKind::Dimension(_) => {
                    let value = Polynomial::constant(own.atoms[atom].current);
                    own.guards.insert((Polynomial::atom(atom).plus(-1, &value), Sign::Zero));
                }
            }
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Assumptions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, name: &str, current: i64, kind: AtomKind) -> Size {
        let mut own = self.lock();
        // Operators are told apart by their text, so no two atoms may print alike.
        let is_plain = name.starts_with(|c: char| c.is_alphabetic() || c == '(')
            && (matches!(kind, AtomKind::Quotient(_)) || !name.contains([' ', '(', '#', ',']));
        let atom = own.atoms.len();
        let name = match is_plain && own.atoms.iter().all(|atom| atom.name != name) {
            true => name.into(),
            false => format!("{}#{atom}", name.replace(|c: char| !c.is_alphanumeric(), "_")),
        };
        own.atoms.push(Atom { name, current, kind });
        Size::new(Polynomial::atom(atom), current, self)
    }
}

impl Assumptions {
    /// The value of each atom, given the size of each input's dimensions, if every guard holds. A
    /// count gets its bound.
    pub(crate) fn bind(&self, size_of: impl Fn([usize; 2]) -> usize) -> Option<Vec<i64>> {
        let mut values = Vec::<i64>::with_capacity(self.atoms.len());
        for atom in &self.atoms {
            let evaluate = |polynomial: &Polynomial| polynomial.evaluate(|atom| values[atom]);
            values.push(match &atom.kind {
                &AtomKind::Dimension(place) => size_of(place) as i64,
                AtomKind::Quotient([top, bottom]) => evaluate(top).checked_div(evaluate(bottom))?,
                AtomKind::Count(bound) => evaluate(bound),
            });
        }
        let is_in_range = |(atom, &value): (&Atom, &i64)| value >= atom.least();
        let holds = |(polynomial, sign): &(Polynomial, Sign)| {
            let value = polynomial.evaluate(|atom| values[atom]);
            match sign {
                Sign::Zero => value == 0,
                Sign::NotZero => value != 0,
                Sign::NotNegative => value >= 0,
            }
        };
        (self.atoms.iter().zip(&values).all(is_in_range) && self.guards.iter().all(holds))
            .then_some(values)
    }

    /// A polynomial with no counts and no negative terms that is never less than this one.
    pub(crate) fn upper_bound(&self, polynomial: &Polynomial) -> Polynomial {
        let positive =
            Polynomial::sum(polynomial.terms().iter().filter(|term| term.1 > 0).cloned());
        if !self.has_count(&positive) {
            return positive;
        }
        self.upper_bound(&positive.substitute(|atom| self.bound_of(atom)))
    }

    pub(super) fn bound_and_current(&self, polynomial: &Polynomial) -> (Polynomial, i64) {
        let bound = self.worst_case(polynomial, 1);
        let current = bound.evaluate(|atom| self.atoms[atom].current);
        (bound, current)
    }

    /// With each count at 0 or at its bound, whichever moves its term in this `direction`.
    fn worst_case(&self, polynomial: &Polynomial, direction: i64) -> Polynomial {
        let is_kept = |(atoms, factor): &&(Monomial, i64)| {
            factor.signum() == direction || atoms.iter().all(|&atom| self.bound_of(atom).is_none())
        };
        Polynomial::sum(polynomial.terms().iter().filter(is_kept).cloned())
            .substitute(|atom| self.bound_of(atom))
    }

    fn bound_of(&self, atom: usize) -> Option<Polynomial> {
        if let AtomKind::Count(bound) = &self.atoms[atom].kind { Some(bound.clone()) } else { None }
    }

    pub(crate) fn has_count(&self, polynomial: &Polynomial) -> bool {
        polynomial.atoms().any(|atom| matches!(self.atoms[atom].kind, AtomKind::Count(_)))
    }

    pub(super) fn is_never_zero(&self, polynomial: &Polynomial) -> bool {
        let opposite = Polynomial::default().plus(-1, polynomial);
        [polynomial, &opposite].into_iter().any(|it| self.least(it).is_some_and(|least| least > 0))
    }

    pub(super) fn text(&self, polynomial: &Polynomial) -> String {
        polynomial.text(|atom| self.atoms[atom].name.clone())
    }

    fn least(&self, polynomial: &Polynomial) -> Option<i64> {
        let rises =
            polynomial.terms().iter().all(|(atoms, factor)| atoms.is_empty() || *factor > 0);
        rises.then(|| polynomial.evaluate(|atom| self.atoms[atom].least()))
    }
}

impl Atom {
    fn least(&self) -> i64 {
        if let AtomKind::Dimension(_) = self.kind { LEAST_SYMBOL as i64 } else { 0 }
    }
}

impl std::fmt::Display for Assumptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let guard = |(polynomial, sign): &(Polynomial, Sign)| {
            format!("{} {} 0", self.text(polynomial), ["=", "!=", ">="][*sign as usize])
        };
        f.write_str(&Vec::from_iter(self.guards.iter().map(guard)).join(", "))
    }
}
