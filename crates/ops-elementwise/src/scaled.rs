//! Adding one tensor to another, with scales.

use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::codelet::TileRate;
use crate::map::map_at_rate;
use crate::{BinaryOp, Error, Expr, Operand, Result, binary_in_place};

/// `a += b`, where `b` broadcasts to the shape of `a`.
pub fn add_in_place(
    graph: &mut Graph,
    a: &Tensor,
    b: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    binary_in_place(graph, BinaryOp::Add, a, b, program, name)
}

/// `a += scale * b`, where `scale` is a number or a tensor of one element. To subtract, negate it.
///
/// Float tensors and scales may have any mix of types. The arithmetic is in `f32`, or `f64` if `a`
/// is, so a 16-bit result is rounded once and its scale not at all.
pub fn scaled_add_in_place(
    graph: &mut Graph,
    a: &Tensor,
    b: &Tensor,
    scale: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    combine(graph, [(a, None), (b, Some(scale.into()))], program, name)
}

/// `a = a_scale * a + b_scale * b`, with types as in [`scaled_add_in_place`].
pub fn scale_and_add_in_place(
    graph: &mut Graph,
    a: &Tensor,
    a_scale: impl Into<Operand>,
    b: &Tensor,
    b_scale: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    combine(graph, [(a, Some(a_scale.into())), (b, Some(b_scale.into()))], program, name)
}

/// Sets the first tensor to the sum of the two, each times its scale.
fn combine(
    graph: &mut Graph,
    terms: [(&Tensor, Option<Operand>); 2],
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let ([(a, a_scale), (b, b_scale)], full_name) = (terms, graph.debug_name(name));
    let checked = |scale: Operand| match scale.tensor() {
        Some(tensor) if !(tensor.dtype() == a.dtype() || both_float(tensor, a)) => {
            let (scale, tensor) = (tensor.info(), a.info());
            Err(Error::ScaleType { name: full_name.clone(), scale, tensor })
        }
        _ => scale.into_scalar(&full_name),
    };
    let scales = [a_scale.map(checked).transpose()?, b_scale.map(checked).transpose()?];
    let wide = if a.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let widen = |expr: Expr, source: Option<&Tensor>| match source {
        Some(tensor) if both_float(tensor, a) => expr.cast(wide),
        _ => expr,
    };
    let mut inputs = vec![a, b];
    let [first, second] = [0, 1].map(|index| {
        let term = widen(Expr::input(index), Some(inputs[index]));
        match &scales[index] {
            Some(scale) => term * widen(scale.to_expr(&mut inputs), scale.tensor()),
            None => term,
        }
    });
    // A tile scales and adds floats in one instruction, so this costs what an addition does.
    let widest = if b.dtype().size() > a.dtype().size() { b.dtype() } else { a.dtype() };
    let rate = match both_float(a, b) {
        true => TileRate::Fused(BinaryOp::Add.cycles_per_element(widest)),
        false => TileRate::OfProgram,
    };
    map_at_rate(graph, &(first + second).cast(a.dtype()), rate, &inputs, a, program, name)
}

fn both_float(a: &Tensor, b: &Tensor) -> bool {
    a.dtype().is_float() && b.dtype().is_float()
}
