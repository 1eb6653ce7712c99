//! Running an `f32` graph in 16 bits.

use std::collections::HashMap;

use ops_elementwise::{BinaryOp, Expr, UnaryOp};
use tilegraph::{DType, bf16, f16};

use super::fixed::{deferred, fixed_values, sources};
use super::quantise::derived;
use crate::graph::{BodyId, Node, Origin, Values};
use crate::ops::attention::Attention;
use crate::ops::conv::Conv;
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::lookup::Gather;
use crate::ops::loss::{CrossEntropy, Distance};
use crate::ops::matmul::MatMul;
use crate::ops::quantised_product::QuantisedProduct;
use crate::ops::reduce::{Mean, Reduce};
use crate::{Backward, Builder, Graph, Op, Result, SessionOptions, Value};

/// Inference on a tile machine. What follows from the weights alone is narrowed as it loads.
pub(super) fn run(graph: &mut Graph, options: &SessionOptions) -> Result<()> {
    let Some(dtype) = options.precision.filter(|_| !options.target.follows_cpu()) else {
        return Ok(());
    };
    let is_fixed = fixed_values(graph, &[]);
    let is_table = |node: &Node| {
        node.op_as::<Gather>().is_some() && is_fixed.get(node.inputs[0].index()) == Some(&true)
    };
    narrow(graph, dtype, options, |node| is_table(node).then_some(true))?;
    let is_fixed = fixed_values(graph, &[]);
    graph.rewrite(|b, id| {
        let (node, graph) = (&b.graph()[id], b.graph());
        let is_stored = node.op_as::<Narrow>().is_some() && is_fixed[node.outputs[0].index()];
        let Some(sources) = is_stored.then(|| sources(graph, node.outputs[0])).flatten() else {
            return Ok(None);
        };
        let data = deferred(graph, &sources);
        Ok(Some(Values::from_slice(&[derived(b, &sources, dtype.name(), data)?])))
    })?;
    super::prune::run(graph, options)
}

/// Runs the main body's products in `dtype`, and each node that follows from them until one needs
/// the range of `f32`. The casts that nothing reads are left to be pruned. `decide` may say otherwise.
pub(crate) fn narrow(
    graph: &mut Graph,
    dtype: DType,
    options: &SessionOptions,
    decide: impl Fn(&Node) -> Option<bool>,
) -> Result<()> {
    // For `f32` values: the 16-bit results that they are casts of, and the casts made of them.
    let (mut results, mut casts) = (HashMap::<Value, Value>::new(), HashMap::new());
    graph.rewrite(|b, id| {
        let node = b.graph()[id].clone();
        let follows = node.inputs.iter().any(|input| results.contains_key(input));
        let is_narrow =
            decide(&node).unwrap_or_else(|| is_product(&node) || follows && !needs_range(&node));
        if b.body() != BodyId::MAIN {
            return Ok(None);
        }
        if !is_narrow {
            // On tiles a model is narrow from its first lookup. The table's gradient stays in rows.
            let is_lookup = !options.target.follows_cpu()
                && node.op_as::<Gather>().is_some()
                && matches!(b.graph()[node.inputs[0]].origin, Origin::Weight(_))
                && b.info(node.outputs[0])?.dtype() == DType::F32;
            if !is_lookup {
                return Ok(None);
            }
            let rows = b.apply_shared(node.op, &node.inputs)?[0];
            let narrow = b.apply_one(Narrow(dtype), &[rows])?;
            let wide = b.cast(narrow, DType::F32)?;
            results.insert(wide, narrow);
            return Ok(Some(Values::from_slice(&[wide])));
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
    node.op_as::<MatMul>().is_some_and(|product| !product.is_mixed)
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
        || node.op_as::<QuantisedProduct>().is_some()
        || node.op_as::<Distance>().is_some()
        || node.op_as::<CrossEntropy>().is_some()
        || !node.overwrites.is_empty()
}

/// A cast from `f32` that keeps finite values finite, since masks often hold the least `f32`.
#[derive(Debug)]
pub(crate) struct Narrow(pub(crate) DType);

impl Op for Narrow {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let most = if self.0 == DType::F16 { f16::MAX.to_f64() } else { bf16::MAX.to_f64() };
        Some(x[0].is_finite().select(x[0].clamp(-most, most), &x[0]).cast(self.0))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        cx.set(0, b.cast(cx.grad()?, DType::F32)?)
    }
}
