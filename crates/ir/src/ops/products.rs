//! The operators that are made of [matrix products](super::matmul).

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::view::Slice;
use crate::error::require;
use crate::graph::info::Shape;
use crate::{Builder, Error, Result, Size, Value};

/// A dimension in an equation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of those under `...`, which are numbered from the last.
    Unnamed(Reverse<usize>),
    Letter(char),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unnamed(_) => f.write_str("`...`"),
            Self::Letter(letter) => write!(f, "`{letter}`"),
        }
    }
}

/// The labels of `term`, with `unnamed(letters)` dimensions in place of any `...`.
fn labels(term: &str, unnamed: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (head, tail) = term.split_once("...").unwrap_or((term, ""));
    let is_letters = head.chars().chain(tail.chars()).all(|c| c.is_ascii_alphabetic());
    require!(is_letters, "the term `{term}` may hold only letters and one `...`");
    let count = if head.len() < term.len() { unnamed(head.len() + tail.len()) } else { 0 };
    let unnamed = (0..count).rev().map(|place| Label::Unnamed(Reverse(place)));
    Ok(head
        .chars()
        .map(Label::Letter)
        .chain(unnamed)
        .chain(tail.chars().map(Label::Letter))
        .collect())
}

/// A tensor with a label for each dimension.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

/// The state of an einsum.
#[derive(Default)]
struct Contraction {
    sizes: BTreeMap<Label, Size>,
    /// How often each label stands in the output and in the operands that are still to come.
    uses: BTreeMap<Label, usize>,
}

impl Contraction {
    fn note(&mut self, label: Label, size: Size) -> Result<()> {
        let common = self.sizes.entry(label).or_insert(size.clone());
        require!(
            size == 1 || *common == 1 || size.equals(&*common),
            "the dimension {label} has the sizes {common} and {size}"
        );
        if *common == 1 {
            *common = size;
        }
        *self.uses.entry(label).or_default() += 1;
        Ok(())
    }

    /// Takes an operand's diagonals, and drops the dimensions that it broadcasts.
    fn admit(&mut self, b: &mut Builder, Term { mut value, mut labels }: Term) -> Result<Term> {
        labels.iter().for_each(|label| _ = self.uses.entry(*label).and_modify(|uses| *uses -= 1));
        for later in (0..labels.len()).rev() {
            let (label, shape) = (labels[later], b.sizes(value)?);
            if let Some(dim) = labels[..later].iter().position(|&other| other == label) {
                let len = shape[dim].pin();
                require!(shape[later].equals(len), "the diagonal of {label} must be square");
                value = b.move_dim(value, later, dim + 1)?;
                value = b.flatten_dims(value, dim..dim + 2)?;
                value =
                    b.apply_one(Slice { dim, start: 0, step: len as isize + 1, len }, &[value])?;
                labels.remove(later);
            } else if shape[later] == 1 && self.sizes[&label] != 1 {
                value = b.reshape_dims(value, later..later + 1, &[])?;
                labels.remove(later);
            }
        }
        Ok(Term { value, labels })
    }

    /// Sums over the dimensions that neither `other` nor anything later has.
    fn sum_out(
        &self,
        b: &mut Builder,
        Term { value, labels }: Term,
        other: &[Label],
    ) -> Result<Term> {
        let needed = |label: &Label| self.uses[label] > 0 || other.contains(label);
        let dims = Shape::from_iter((0..labels.len()).filter(|&dim| !needed(&labels[dim])));
        let value = if dims.is_empty() { value } else { b.reduce(ReduceOp::Add, value, dims)? };
        Ok(Term { value, labels: labels.into_iter().filter(needed).collect() })
    }

    fn multiply(&self, b: &mut Builder, lhs: Term, rhs: Term) -> Result<Term> {
        let lhs = self.sum_out(b, lhs, &rhs.labels)?;
        let rhs = self.sum_out(b, rhs, &lhs.labels)?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            lhs.labels.iter().partition(|label| rhs.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|&label| self.uses[label] > 0);
        let columns = Vec::from_iter(rhs.labels.iter().copied().filter(|l| !shared.contains(l)));
        let mut matrices = |term: &Term, rows: &[Label], columns: &[Label]| {
            let value = arrange(b, term, &[&batch, rows, columns].concat())?;
            let value = b.flatten_dims(value, batch.len() + rows.len()..term.labels.len())?;
            b.flatten_dims(value, batch.len()..batch.len() + rows.len())
        };
        let (left, right) = (matrices(&lhs, &rows, &inner)?, matrices(&rhs, &inner, &columns)?);
        let dtype = b.info(left)?.dtype();
        let product = if inner.is_empty() {
            b.mul(left, right)?
        } else if dtype.is_integer() && dtype.size() < 4 && dtype == b.info(right)?.dtype() {
            // No product takes narrow integers, but wider ones have the same low bits.
            let right = b.cast(right, DType::I32)?;
            b.computed_as(DType::I32, left, |b, left| b.matmul(left, right))?
        } else {
            b.matmul(left, right)?
        };
        let labels = [batch, rows, columns].concat();
        let value =
            b.reshape_to(product, Vec::from_iter(labels.iter().map(|l| self.sizes[l].clone())))?;
        Ok(Term { value, labels })
    }
}

/// `term` with its dimensions in this order.
fn arrange(b: &mut Builder, term: &Term, order: &[Label]) -> Result<Value> {
    let place = |label| term.labels.iter().position(|own| own == label);
    b.permute(term.value, Shape::from_iter(order.iter().filter_map(place)))
}

impl Builder {
    /// The sum of products that `equation` spells in Einstein's notation, as in NumPy's `einsum`:
    /// `"bik,bkj->bij"` is a batch of matrix products. Operands are multiplied from left to right.
    pub fn einsum(&mut self, equation: &str, operands: &[Value]) -> Result<Value> {
        let equation = equation.replace(' ', "");
        let (inputs, output) = match equation.split_once("->") {
            Some((inputs, output)) => (inputs, Some(output)),
            None => (&*equation, None),
        };
        let count = inputs.split(',').count();
        require!(
            count == operands.len(),
            "`{equation}` takes {count} operands, not {}",
            operands.len()
        );
        let (mut state, mut terms) = (Contraction::default(), Vec::new());
        for (term, &value) in inputs.split(',').zip(operands) {
            let info = self.info(value)?;
            let labels = labels(term, |letters| info.rank().saturating_sub(letters))?;
            require!(labels.len() == info.rank(), "the term `{term}` does not suit {info}");
            labels
                .iter()
                .zip(info.sizes())
                .try_for_each(|(&label, size)| state.note(label, size))?;
            terms.push(Term { value, labels });
        }

        let is_unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
        let known = state.uses.keys().copied();
        let output = match output {
            Some(term) => labels(term, |_| known.filter(is_unnamed).count())?,
            None => known.filter(|label| is_unnamed(label) || state.uses[label] == 1).collect(),
        };
        for (place, label) in output.iter().enumerate() {
            let uses = state.uses.get_mut(label).filter(|_| !output[..place].contains(label));
            let stray = || Error::invalid(format_args!("`{equation}` repeats or invents {label}"));
            *uses.ok_or_else(stray)? += 1;
        }

        let mut result = state.admit(self, terms.remove(0))?;
        for term in terms {
            let term = state.admit(self, term)?;
            result = state.multiply(self, result, term)?;
        }
        let result = state.sum_out(self, result, &[])?;
        arrange(self, &result, &output)
    }
}
