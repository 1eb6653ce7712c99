//! Training in 16 bits, with the weights kept in 32.

use std::collections::HashMap;

use ops_elementwise::{BinaryOp, Expr, UnaryOp};
use tilegraph::{DType, bf16, f16};

use super::objective::WeightedSum;
use super::selection::Trainable;
use crate::graph::{BodyId, Node, Origin, Values};
use crate::ops::attention::Attention;
use crate::ops::conv::Conv;
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::lookup::Gather;
use crate::ops::loss::{CrossEntropy, Distance};
use crate::ops::matmul::MatMul;
use crate::ops::reduce::{Mean, Reduce};
use crate::{Backward, Builder, Data, Graph, Op, Result, Value, ValueInfo};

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

/// Runs the main body's products in `dtype`, and each node that follows from them until one needs
/// the range of `f32`. The casts that nothing reads are left to be pruned.
pub(super) fn narrow(graph: &mut Graph, dtype: DType) -> Result<()> {
    // For `f32` values: the 16-bit results that they are casts of, and the casts made of them.
    let (mut results, mut casts) = (HashMap::<Value, Value>::new(), HashMap::new());
    graph.rewrite(|b, id| {
        let node = b.graph()[id].clone();
        let follows = node.inputs.iter().any(|input| results.contains_key(input));
        if b.body() != BodyId::MAIN || !(is_product(&node) || follows && !needs_range(&node)) {
            return Ok(None);
        }
        let mut inputs = node.inputs.clone();
        for input in &mut inputs {
            if b.info(*input)?.dtype() == DType::F32 {
                let wide = *input;
                *input = match results.get(&wide).or(casts.get(&wide)) {
                    Some(&narrow) => narrow,
                    None => b.apply_one(Narrow(dtype), &[wide])?,
                };
                casts.insert(wide, *input);
            }
        }
        // An operator that refuses 16 bits stays as it is.
        let Ok(outputs) = b.apply_shared(node.op.clone(), &inputs) else { return Ok(None) };
        let mut replacements = Values::new();
        for (narrow, &old) in outputs.into_iter().zip(&node.outputs) {
            let wide = b.cast(narrow, b.info(old)?.dtype())?;
            if wide != narrow {
                results.insert(wide, narrow);
            }
            replacements.push(wide);
        }
        Ok(Some(replacements))
    })
}

fn is_product(node: &Node) -> bool {
    node.op_as::<MatMul>().is_some()
        || node.op_as::<Conv>().is_some()
        || node.op_as::<Attention>().is_some()
}

fn needs_range(node: &Node) -> bool {
    use UnaryOp::{Exp, Exp2, Expm1, Log, Log1p, Reciprocal, Rsqrt, Square};
    let unary = node.op_as::<Unary>().map(|unary| unary.0);
    matches!(unary, Some(Exp | Exp2 | Expm1 | Log | Log1p | Reciprocal | Rsqrt | Square))
        || node.op_as::<Binary>().is_some_and(|binary| binary.0 == BinaryOp::Pow)
        || node.op_as::<Reduce>().is_some()
        || node.op_as::<Mean>().is_some()
        || node.op_as::<Distance>().is_some()
        || node.op_as::<CrossEntropy>().is_some()
        || node.op_as::<WeightedSum>().is_some()
        || node.op_as::<super::autodiff::KnownGradients>().is_some()
        || !node.overwrites.is_empty()
}

/// A cast from `f32` that keeps finite values finite, since masks often hold the least `f32`.
#[derive(Debug)]
struct Narrow(DType);

impl Op for Narrow {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let most = if self.0 == DType::F16 { f16::MAX.to_f64() } else { bf16::MAX.to_f64() };
        Some(x[0].is_finite().select(x[0].clamp(-most, most), &x[0]).cast(self.0))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        cx.set(0, b.cast(cx.grad()?, DType::F32)?)
    }
}
