//! The declaration of an ONNX operator.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{Reader, readers};
use crate::graph::Values;
use crate::{Result, Value};

/// The newest version of ONNX's own operator set whose meaning the declarations follow.
pub(crate) const NEWEST_OPSET: i64 = 29;

/// How to read one ONNX operator, for a range of versions of its operator set.
///
/// Give your own to [`LoadOptions::operator`](super::LoadOptions::operator).
///
/// ```
/// use ir::onnx::{LoadOptions, Operator};
///
/// const DOUBLE: Operator = Operator::new("Double", 1, |r| {
///     let [x] = r.inputs()?;
///     r.add(x, x)
/// });
/// let options = LoadOptions::new().operator(DOUBLE.domain("com.example"));
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Operator {
    domain: &'static str,
    name: &'static str,
    since: i64,
    until: i64,
    entry: TableEntry,
    read: Read,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(test), expect(dead_code, reason = "a test writes the manual's table"))]
struct TableEntry {
    note: &'static str,
    has_gradient: bool,
}

#[derive(Clone, Copy, Debug)]
enum Read {
    One(fn(&mut Reader<'_>) -> Result<Value>),
    Many(fn(&mut Reader<'_>) -> Result<Vec<Value>>),
}

impl Operator {
    /// An operator with one output, from version `since` of its operator set onwards.
    pub const fn new(
        name: &'static str,
        since: i64,
        read: fn(&mut Reader<'_>) -> Result<Value>,
    ) -> Self {
        Self::reading(name, since, Read::One(read))
    }

    /// An operator with several outputs. `read` returns them in order, and may leave off those at
    /// the end that the node does not [want](Reader::wants).
    pub const fn multiple(
        name: &'static str,
        since: i64,
        read: fn(&mut Reader<'_>) -> Result<Vec<Value>>,
    ) -> Self {
        Self::reading(name, since, Read::Many(read))
    }

    /// The last version that this declaration covers.
    pub const fn until(self, until: i64) -> Self {
        Self { until, ..self }
    }

    /// Its domain, if that is not ONNX's own.
    pub const fn domain(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    /// What the table in `docs/operators.md` says of it.
    pub(crate) const fn note(self, note: &'static str) -> Self {
        Self { entry: TableEntry { note, ..self.entry }, ..self }
    }

    /// Tells the table in `docs/operators.md` that no gradient passes through it.
    pub(crate) const fn without_gradient(self) -> Self {
        Self { entry: TableEntry { has_gradient: false, ..self.entry }, ..self }
    }

    const fn reading(name: &'static str, since: i64, read: Read) -> Self {
        let entry = TableEntry { note: "", has_gradient: true };
        Self { domain: "", name, since, until: i64::MAX, entry, read }
    }

    pub(super) fn read(&self, reader: &mut Reader<'_>) -> Result<Values> {
        match self.read {
            Read::One(read) => Ok(Values::from_iter([read(reader)?])),
            Read::Many(read) => read(reader).map(Values::from_vec),
        }
    }

    fn opsets(&self) -> RangeInclusive<i64> {
        let own = super::prepare::canonical_domain(self.domain).is_empty();
        self.since..=if own { self.until.min(NEWEST_OPSET) } else { self.until }
    }
}

/// Declarations by domain and name, the user's first.
pub(super) struct Registry<'a>(HashMap<(&'a str, &'a str), Vec<&'a Operator>>);

impl<'a> Registry<'a> {
    pub(super) fn new(own: &'a [Operator]) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for operator in own.iter().chain(readers::FAMILIES.iter().copied().flatten()) {
            let key = (super::prepare::canonical_domain(operator.domain), operator.name);
            by_name.entry(key).or_default().push(operator);
        }
        Self(by_name)
    }

    pub(super) fn find(&self, domain: &str, name: &str, opset: i64) -> Option<Operator> {
        let mut versions = self.0.get(&(domain, name))?.iter();
        versions.find(|operator| operator.opsets().contains(&opset)).map(|&&operator| operator)
    }

    /// The versions of an operator that are declared, in words.
    pub(super) fn supported(&self, domain: &str, name: &str) -> Option<String> {
        self.0.get(&(domain, name)).map(|versions| opsets_in_words(versions))
    }
}

fn opsets_in_words(versions: &[&Operator]) -> String {
    let mut ranges: Vec<_> = versions.iter().map(|o| o.opsets().into_inner()).collect();
    ranges.sort();
    ranges.dedup_by(|next, kept| {
        let adjoins = next.0 <= kept.1.saturating_add(1);
        if adjoins {
            kept.1 = kept.1.max(next.1);
        }
        adjoins
    });
    let words = ranges.iter().map(|&(since, until)| match until {
        i64::MAX => format!("{since} onwards"),
        _ if since == until => since.to_string(),
        _ => format!("{since} to {until}"),
    });
    words.collect::<Vec<_>>().join(", ")
}

pub(super) fn qualified(domain: &str, name: &str) -> String {
    if domain.is_empty() { name.into() } else { format!("{domain}.{name}") }
}

#[cfg(test)]
mod tests;
