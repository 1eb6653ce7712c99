//! Training in 16 bits, with the weights kept in 32.

use std::collections::HashMap;

use ops_elementwise::Expr;
use tilegraph::DType;

use super::autodiff::KnownGradients;
use super::gradients::first_values;
use super::names;
use super::objective::WeightedSum;
use super::selection::Trainable;
use crate::compile::passes::narrow::{self, Narrow};
use crate::graph::{BodyId, Origin, Values, formula};
use crate::ops::elementwise::Cast;
use crate::ops::lookup::Gather;
use crate::{Aliasing, Array, Builder, Data, Graph, Op, Result, SessionOptions, Value, ValueInfo};

/// A longer chain of views over a weight is narrowed in each run.
const MAX_VIEW_DEPTH: usize = 8;

/// Makes each 16-bit weight an `f32` one, which its readers cast.
pub(super) fn widen_weights(graph: &mut Graph, weights: &[&Trainable]) -> Result<()> {
    let mut casts: HashMap<Value, (DType, Option<Value>)> = HashMap::new();
    for weight in weights.iter().filter(|weight| weight.dtype.size() == 2) {
        let value = graph.value(&weight.name)?;
        let record = &mut graph[value];
        record.info = ValueInfo::new(DType::F32, record.info.shape());
        if let Origin::Weight(data) = &mut record.origin {
            let narrow = data.clone();
            *data = match narrow.is_zeros() {
                true => Data::zeros(DType::F32, record.info.shape()),
                false => Data::deferred(DType::F32, record.info.shape(), move || {
                    Ok(narrow.load()?.convert(DType::F32)?)
                }),
            };
        }
        casts.insert(value, (weight.dtype, None));
    }
    if casts.is_empty() {
        return Ok(());
    }
    graph.rewrite(|b, id| {
        let mut inputs = b.graph()[id].inputs.clone();
        // Casting only the rows that are looked up keeps a table's gradient in rows.
        if let Some(&gather) = b.graph()[id].op_as::<Gather>()
            && let Some(&(dtype, _)) = casts.get(&inputs[0])
        {
            let rows = b.apply_one(gather, &inputs)?;
            return Ok(Some(Values::from_slice(&[b.cast(rows, dtype)?])));
        }
        for input in &mut inputs {
            if let Some((dtype, cast)) = casts.get_mut(input) {
                *input = cast.map_or_else(|| b.cast(*input, *dtype), Ok)?;
                *cast = Some(*input);
            }
        }
        b.graph_mut()[id].inputs = inputs;
        Ok(None)
    })
}

/// Runs the model in `dtype`, and its loss in `f32`.
pub(super) fn narrow(graph: &mut Graph, dtype: DType, options: &SessionOptions) -> Result<()> {
    narrow::narrow(graph, dtype, options, |node| {
        (node.op_as::<WeightedSum>().is_some() || node.op_as::<KnownGradients>().is_some())
            .then_some(false)
    })
}

/// Has whatever narrows one of `weights`, or looks rows up in it, read its *working copy* of type `dtype`. The
/// update refreshes that, so the weight itself can lie with the optimiser's state.
pub(super) fn read_working_copies(
    graph: &mut Graph,
    weights: &[Trainable],
    dtype: DType,
) -> Result<()> {
    let mut copies = HashMap::new();
    for weight in weights.iter().filter_map(|it| graph.value(&it.name).ok()) {
        copies.extend((graph[weight].info.dtype() == DType::F32).then_some((weight, None)));
    }
    let mut copies = WorkingCopies { copies, dtype };
    graph.rewrite(|b, id| {
        let node = b.graph()[id].clone();
        let narrows = node.op_as::<Narrow>().is_some() || node.op_as::<Cast>().is_some();
        let is_read = node.op_as::<Gather>().is_some()
            || narrows && b.info(node.outputs[0])?.dtype() == dtype;
        if b.body() != BodyId::MAIN
            || !is_read
            || !copies.cover(b.graph(), node.inputs[0], MAX_VIEW_DEPTH)
        {
            return Ok(None);
        }
        let mut read = copies.of(b, node.inputs[0])?;
        if let Some(&gather) = node.op_as::<Gather>() {
            read = b
                .apply_one(gather, &[read, node.inputs[1]])
                .and_then(|rows| b.cast(rows, DType::F32))?;
        }
        Ok(Some(Values::from_slice(&[read])))
    })
}

struct WorkingCopies {
    /// For each weight that may have one, its copy once that is made.
    copies: HashMap<Value, Option<Value>>,
    dtype: DType,
}

impl WorkingCopies {
    /// Whether `value` shows only such weights.
    fn cover(&self, graph: &Graph, value: Value, depth: usize) -> bool {
        match graph.producer(value).filter(|node| node.is_view() && depth > 0) {
            Some(view) => view.inputs.iter().all(|&input| self.cover(graph, input, depth - 1)),
            None => self.copies.contains_key(&value),
        }
    }

    fn of(&mut self, b: &mut Builder, value: Value) -> Result<Value> {
        if let Some(view) = b.graph().producer(value).cloned() {
            let inputs =
                view.inputs.iter().map(|&input| self.of(b, input)).collect::<Result<Values>>()?;
            return Ok(b.apply_shared(view.op, &inputs)?[0]);
        }
        if let Some(copy) = self.copies[&value] {
            return Ok(copy);
        }
        let name = names::working_copy(b.graph()[value].name.as_deref().unwrap_or_default());
        let (wide, dtype) = (first_values(b.graph(), value)?, self.dtype);
        let data = Data::deferred(dtype, b.shape(value)?, move || narrowed(&*wide.load()?, dtype));
        let copy = b.weight(&name, data)?;
        self.copies.insert(value, Some(copy));
        Ok(copy)
    }
}

/// The values that a working copy has.
pub(super) fn narrowed(weight: &Array, dtype: DType) -> Result<Array> {
    let formula = Narrow(dtype).formula(&[Expr::input(0)], &[]).expect("it has one");
    let narrow = formula::evaluate(&formula, &[weight], &ValueInfo::new(dtype, weight.shape()))?;
    narrow.map_or_else(|| Ok(weight.convert(dtype)?), Ok)
}

/// Takes a working copy and its weight. Each has a number, since a subgraph that held one would copy it in and out.
#[derive(Debug)]
pub(super) struct Refresh(
    #[allow(dead_code, reason = "an operator's text is its identity")] pub(super) usize,
);

impl Op for Refresh {
    fn formula(&self, x: &[Expr], types: &[DType]) -> Option<Expr> {
        Narrow(*types.first()?).formula(x.get(1..)?, types)
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::Updates(1)
    }
}
