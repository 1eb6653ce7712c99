//! Fitting a batch to the graph's inputs.

use std::borrow::Cow;
use std::ops::Range;

use formats::Array;
use smallvec::{SmallVec, smallvec};

use super::loss::Terms;
use super::order::take_rows;
use super::{Plan, names};
use crate::error::require;
use crate::ops::loss::IGNORED_LABEL;
use crate::{Error, Result, ValueInfo};

/// An array for each of the plan's inputs, of the right type and shape but for the samples.
pub(super) struct Batch<'a> {
    pub(super) plan: &'a Plan,
    arrays: Vec<Cow<'a, Array>>,
    /// A graph with no dimension of samples takes one at a time.
    pub(super) samples: usize,
    /// What the sum of the terms is divided by. It is more if this is only a part of a step.
    pub(super) divisor: f64,
}

impl<'a> Batch<'a> {
    pub(super) fn new(plan: &'a Plan, given: &[(&str, &'a Array)]) -> Result<Self> {
        let known = || plan.inputs.iter().map(|input| &*input.0);
        for (place, &(name, _)) in given.iter().enumerate() {
            if known().all(|known| known != name) {
                return Err(Error::unknown_name("input", name, known()));
            }
            require!(given[..place].iter().all(|it| it.0 != name), "`{name}` is given twice");
        }
        let (mut arrays, mut first) = (Vec::new(), None);
        let mut counted = None;
        for (name, info) in &plan.inputs {
            let missing = || Error::invalid(format_args!("the input `{name}` {info} is missing"));
            let array = given.iter().find(|it| *it.0 == **name).ok_or_else(missing)?.1;
            let array = conform(plan, name, info, array)?;
            if plan.rows.is_some() {
                let samples = array.shape()[0];
                let (other, expected) = *first.get_or_insert((name, samples));
                require!(samples > 0, "`{name}` has no samples");
                require!(
                    samples == expected,
                    "`{name}` has {samples} samples, but `{other}` has {expected}"
                );
            }
            if **name == *names::LABELS
                && !matches!(plan.training.loss.terms, Terms::Magnitude | Terms::Output)
            {
                counted = check_labels(plan, &array)?.then(|| plan.training.loss.divisor(&array));
            }
            arrays.push(array);
        }
        let samples = first.map_or(1, |first| first.1);
        let runs = samples as f64 / plan.rows.unwrap_or(1) as f64;
        Ok(Self { plan, arrays, samples, divisor: counted.unwrap_or(plan.terms as f64 * runs) })
    }

    /// The labels, of a loss that has some.
    pub(super) fn labels(&self) -> &Array {
        self.arrays.last().expect("they are the last input")
    }

    /// The inputs of a run of `rows` that holds these samples. Copies of the first pad them out, so
    /// that a padded row is never the only one whose values are not finite.
    pub(super) fn inputs(
        &self,
        samples: Range<usize>,
        rows: Option<usize>,
    ) -> Result<Vec<Cow<'_, Array>>> {
        let Some(rows) = rows.filter(|&rows| samples.len() < rows.max(self.samples)) else {
            return Ok(self.arrays.iter().map(|array| Cow::Borrowed(&**array)).collect());
        };
        let padding = std::iter::repeat(samples.start);
        let rows = Vec::from_iter(samples.chain(padding).take(rows));
        self.arrays.iter().map(|array| take_rows(array, &rows).map(Cow::Owned)).collect()
    }

    /// The weight of each row's terms, when a graph with this plan runs so many samples.
    pub(super) fn row_weights(&self, plan: &Plan, samples: usize) -> SmallVec<[f64; 8]> {
        let rows = plan.rows.unwrap_or(1);
        let term_weight =
            if self.divisor > 0.0 { plan.training.loss.factor / self.divisor } else { 0.0 };
        if !plan.has_terms_by_sample {
            let share = rows as f64 / self.plan.rows.unwrap_or(1) as f64;
            return smallvec![term_weight * share * self.plan.terms as f64 / plan.terms as f64];
        }
        let mut weights = smallvec![term_weight; samples];
        weights.resize(rows, 0.0);
        weights
    }
}

fn conform<'a>(
    plan: &Plan,
    name: &str,
    info: &ValueInfo,
    array: &'a Array,
) -> Result<Cow<'a, Array>> {
    let (mut shape, given) = (info.shape().to_vec(), ValueInfo::new(array.dtype(), array.shape()));
    if let (Some(_), Some(&samples)) = (plan.rows, given.shape().first()) {
        shape[0] = samples;
    }
    let wanted = info.with_shape(&shape);
    if given == wanted {
        return Ok(Cow::Borrowed(array));
    }
    // Labels of [n] and of [n, 1] mean the same.
    let squeezed =
        |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1));
    let is_labels = name == names::LABELS && squeezed(given.shape()) == squeezed(&shape);
    let why =
        if name == names::LABELS { "; their shape follows from the model's output" } else { "" };
    require!(is_labels || given.shape() == shape, "`{name}` must be {wanted}, not {given}{why}");
    let converted = match info.dtype().is_float() && !given.dtype().is_float() {
        true => Array::from_vec(given.shape(), array.to_f64())?.convert(info.dtype()),
        false => array.convert(info.dtype()),
    };
    let explain = |cause| Error::invalid(format_args!("`{name}` must be {wanted}: {cause}"));
    let (converted, mut array) = (converted.map_err(explain)?, Array::zeros(info.dtype(), &shape)?);
    array.as_mut_bytes().copy_from_slice(converted.as_bytes());
    Ok(Cow::Owned(array))
}

/// Says whether the number of terms follows from their values.
fn check_labels(plan: &Plan, labels: &Array) -> Result<bool> {
    let per_row = labels.shape().iter().skip(1).product::<usize>();
    match (plan.training.loss.terms, plan.classes) {
        (Terms::CrossEntropy, Some(classes)) => {
            for (place, &label) in labels.as_slice::<i64>()?.iter().enumerate() {
                if label != IGNORED_LABEL && !usize::try_from(label).is_ok_and(|it| it < classes) {
                    return Err(Error::LabelOutOfRange { row: place / per_row, label, classes });
                }
            }
            Ok(true)
        }
        (Terms::SoftCrossEntropy | Terms::BinaryCrossEntropy, _) => {
            for (place, label) in labels.to_f64().into_iter().enumerate() {
                require!(
                    (0.0..=1.0).contains(&label),
                    "row {} of the labels has {label}, but this loss takes probabilities from 0 to 1",
                    place / per_row
                );
            }
            Ok(false)
        }
        (terms, _) => Ok(terms == Terms::Sum),
    }
}
