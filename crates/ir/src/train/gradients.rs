//! The gradient that each trained weight is given.
//!
//! An exporter may store one parameter more than once: a table and its transpose, or one row at many
//! positions. Every copy gets the sum of all their gradients, and so they stay equal.

use std::collections::HashMap;

use formats::Array;
use ops_elementwise::BinaryOp;
use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::rows::{self, AddRows};
use super::selection::Trainable;
use crate::graph::provenance::Repeats;
use crate::graph::{Origin, Phase, Tags};
use crate::train::autodiff::{RowGradients, Sweep};
use crate::{Builder, Data, Error, Graph, Result, Value};

/// A weight with its gradient.
pub(super) struct Change<'a> {
    pub(super) trainable: &'a Trainable,
    pub(super) weight: Value,
    /// The whole gradient, or the rows that `indices` lists.
    pub(super) gradient: Value,
    pub(super) indices: Option<Value>,
}

pub(super) fn tags(weight: &Trainable, phase: Phase) -> Tags {
    let label = weight.layer.as_ref().unwrap_or(&weight.name).clone();
    Tags { label, phase, chip: weight.chip, ..Tags::default() }
}

pub(super) fn first_values(graph: &Graph, weight: Value) -> Result<Data> {
    match &graph[weight].origin {
        Origin::Weight(data) => Ok(data.clone()),
        _ => Err(Error::invalid(format_args!("{} is no weight", graph.describe_value(weight)))),
    }
}

pub(super) fn squared_norm(b: &mut Builder, x: Value) -> Result<Value> {
    b.reduce(ReduceOp::SquareAdd, x, Vec::from_iter(0..b.info(x)?.rank()))
}

/// The changes of those `weights` that the sweep has reached.
pub(super) fn changes<'a>(
    b: &mut Builder,
    sweep: &Sweep,
    weights: &'a [Trainable],
) -> Result<Vec<Change<'a>>> {
    let places: HashMap<&str, usize> =
        weights.iter().zip(0..).map(|(it, i)| (&*it.name, i)).collect();
    let original = |place: usize| match &weights[place].repeats {
        Some(Repeats::TransposeOf(name)) => Some([*places.get(&**name)?, place]),
        _ => None,
    };
    let ties = Vec::from_iter((0..weights.len()).filter_map(original));
    let mut changes = Vec::new();
    for (place, trainable) in weights.iter().enumerate() {
        let is_whole = trainable.is_pruned
            || trainable.repeats.is_some()
            || ties.iter().any(|it| it[0] == place);
        changes.push(b.tagged(tags(trainable, Phase::Backward), |b| {
            Change::new(b, sweep, trainable, is_whole)
        })?);
    }
    for &[original, copy] in &ties {
        let Some(part) = changes[copy].as_ref().map(|change| change.gradient) else { continue };
        b.tagged(tags(&weights[original], Phase::Backward), |b| -> Result<()> {
            let (part, own) = (b.transpose(part)?, changes[original].take());
            let sum = own.map_or(Ok(part), |own| b.add(own.gradient, part))?;
            changes[original] = Some(Change::whole(b, &weights[original], sum)?);
            Ok(())
        })?;
    }
    for &[original, copy] in &ties {
        if let Some(sum) = changes[original].as_ref().map(|change| change.gradient) {
            let turned = b.tagged(tags(&weights[copy], Phase::Backward), |b| b.transpose(sum))?;
            changes[copy] = Some(Change::whole(b, &weights[copy], turned)?);
        }
    }
    let mut changes = Vec::from_iter(changes.into_iter().flatten());
    for change in &mut changes {
        b.tagged(tags(change.trainable, Phase::Backward), |b| change.constrain(b))?;
    }
    Ok(changes)
}

impl<'a> Change<'a> {
    fn whole(b: &Builder, trainable: &'a Trainable, gradient: Value) -> Result<Self> {
        Ok(Self { trainable, weight: b.graph().value(&trainable.name)?, gradient, indices: None })
    }

    /// The weight's own gradient. That of a table stays in rows, unless it must be whole.
    fn new(
        b: &mut Builder,
        sweep: &Sweep,
        trainable: &'a Trainable,
        is_whole: bool,
    ) -> Result<Option<Self>> {
        let weight = b.graph().value(&trainable.name)?;
        let (info, mut dense) = (b.info(weight)?.clone(), sweep.grad(weight));
        if !sweep.rows(weight).is_empty() {
            let mut rows = rows::join(b, &info, sweep.rows(weight))?;
            if let Some(padding) = trainable.padding_row {
                rows.values = without_row(b, rows, padding)?;
            }
            let are_few = b.info(rows.indices)?.len() < info.dim(0)?;
            if are_few && dense.is_none() && !is_whole {
                let (gradient, indices) = (rows.values, Some(rows.indices));
                return Ok(Some(Self { trainable, weight, gradient, indices }));
            }
            let table = dense.map_or_else(|| b.filled(&info, 0), Ok)?;
            let sum =
                b.apply_one(AddRows { to_weight: false }, &[table, rows.indices, rows.values])?;
            _ = b.name(&format!("{}.grad", trainable.name), sum);
            dense = Some(sum);
        }
        Ok(dense.map(|gradient| Self { trainable, weight, gradient, indices: None }))
    }

    /// Keeps repeated rows equal, and pruned elements at zero.
    fn constrain(&mut self, b: &mut Builder) -> Result<()> {
        let info = b.info(self.weight)?.clone();
        if let Some(Repeats::Rows(firsts)) = &self.trainable.repeats {
            let (rows, firsts) =
                (self.as_rows(b, firsts.len())?, indices(b, firsts.iter().copied())?);
            let zeros = b.filled(&b.info(rows)?.clone(), 0)?;
            let sums = b.apply_one(AddRows { to_weight: false }, &[zeros, firsts, rows])?;
            self.gradient = b.gather(sums, firsts, 0).and_then(|it| b.reshape(it, info.shape()))?;
        }
        if self.trainable.is_pruned {
            // With no gradient and no state, every optimiser leaves a zero where it is.
            let mask = nonzeros(first_values(b.graph(), self.weight)?);
            let mask = b.weight(&format!("{}.mask", self.trainable.name), mask)?;
            let zero = b.scalar(info.dtype(), 0)?;
            self.gradient = b.select(mask, self.gradient, zero)?;
        }
        Ok(())
    }

    /// The gradient with each element of the parameter once, unless another weight's has them all.
    pub(super) fn counted_once(&self, b: &mut Builder, all: &[Trainable]) -> Result<Option<Value>> {
        match &self.trainable.repeats {
            Some(Repeats::TransposeOf(original)) if all.iter().any(|it| it.name == *original) => {
                Ok(None)
            }
            Some(Repeats::Rows(firsts)) => {
                let own = (0..).zip(firsts.iter()).filter(|(row, first)| row == *first);
                let (rows, own) = (self.as_rows(b, firsts.len())?, indices(b, own.map(|it| it.0))?);
                b.gather(rows, own, 0).map(Some)
            }
            _ => Ok(Some(self.gradient)),
        }
    }

    fn as_rows(&self, b: &mut Builder, rows: usize) -> Result<Value> {
        b.reshape(self.gradient, [rows, b.info(self.gradient)?.len() / rows])
    }
}

fn indices(b: &mut Builder, rows: impl Iterator<Item = u32>) -> Result<Value> {
    let rows = Vec::from_iter(rows.map(i64::from));
    b.constant(Array::from_vec(&[rows.len()], rows)?)
}

/// The values of `rows`, with zeros for those that belong to row `number` of the table.
fn without_row(b: &mut Builder, rows: RowGradients, number: usize) -> Result<Value> {
    let (indices, info) = (b.cast(rows.indices, DType::I64)?, b.info(rows.values)?.clone());
    let (number, zero) = (b.scalar(DType::I64, number)?, b.scalar(info.dtype(), 0)?);
    let is_left_out = b.binary(BinaryOp::Equal, indices, number)?;
    let by_row = [&info.shape()[..1], &vec![1; info.rank() - 1]].concat();
    b.reshape(is_left_out, by_row).and_then(|it| b.select(it, zero, rows.values))
}

fn nonzeros(data: Data) -> Data {
    Data::deferred(DType::Bool, data.info().clone().shape(), move || {
        let values = data.load()?;
        let mut mask = Array::zeros(DType::Bool, values.shape())?;
        let pairs = mask.as_mut_bytes().iter_mut().zip(values.to_f64());
        pairs.for_each(|(kept, value)| *kept = u8::from(value != 0.0));
        Ok(mask)
    })
}
