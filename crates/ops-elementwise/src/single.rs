//! Maps of a single operation.

use tilegraph::{DType, Graph, Sequence, Tensor};

use crate::{BinaryOp, Expr, Operand, Result, TernaryOp, UnaryOp, map, map_in_place, map_into};

/// `op(x)`.
pub fn unary(
    graph: &mut Graph,
    op: UnaryOp,
    x: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    map(graph, &Expr::input(0).unary(op), &[x], program, name)
}

/// `x = op(x)`.
pub fn unary_in_place(
    graph: &mut Graph,
    op: UnaryOp,
    x: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    map_in_place(graph, &Expr::input(0).unary(op), &[x], program, name)
}

/// `op(x, y)`. Either may be a number.
pub fn binary(
    graph: &mut Graph,
    op: BinaryOp,
    x: impl Into<Operand>,
    y: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let operands = [x.into(), y.into()];
    let ([x, y], inputs) = leaves(&operands);
    map(graph, &x.binary(op, y), &inputs, program, name)
}

/// `x = op(x, y)`.
pub fn binary_in_place(
    graph: &mut Graph,
    op: BinaryOp,
    x: &Tensor,
    y: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let operands = [x.into(), y.into()];
    let ([x, y], inputs) = leaves(&operands);
    map_in_place(graph, &x.binary(op, y), &inputs, program, name)
}

/// `op(x, y, z)`. Any of them may be a number.
pub fn ternary(
    graph: &mut Graph,
    op: TernaryOp,
    x: impl Into<Operand>,
    y: impl Into<Operand>,
    z: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let operands = [x.into(), y.into(), z.into()];
    let ([x, y, z], inputs) = leaves(&operands);
    map(graph, &x.ternary(op, y, z), &inputs, program, name)
}

/// `x = op(x, y, z)`.
pub fn ternary_in_place(
    graph: &mut Graph,
    op: TernaryOp,
    x: &Tensor,
    y: impl Into<Operand>,
    z: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    let operands = [x.into(), y.into(), z.into()];
    let ([x, y, z], inputs) = leaves(&operands);
    map_in_place(graph, &x.ternary(op, y, z), &inputs, program, name)
}

/// `then` where `condition` is true, and `otherwise` elsewhere.
pub fn select(
    graph: &mut Graph,
    condition: &Tensor,
    then: impl Into<Operand>,
    otherwise: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    ternary(graph, TernaryOp::Select, then, otherwise, condition, program, name)
}

/// Keeps `x` where `condition` is true, and elsewhere sets it to `otherwise`.
pub fn select_in_place(
    graph: &mut Graph,
    condition: &Tensor,
    x: &Tensor,
    otherwise: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    ternary_in_place(graph, TernaryOp::Select, x, otherwise, condition, program, name)
}

/// `min(max(x, low), high)`.
pub fn clamp(
    graph: &mut Graph,
    x: &Tensor,
    low: impl Into<Operand>,
    high: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    ternary(graph, TernaryOp::Clamp, x, low, high, program, name)
}

/// `x = min(max(x, low), high)`.
pub fn clamp_in_place(
    graph: &mut Graph,
    x: &Tensor,
    low: impl Into<Operand>,
    high: impl Into<Operand>,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    ternary_in_place(graph, TernaryOp::Clamp, x, low, high, program, name)
}

/// A new tensor with the values of `x` as `dtype`, by the rules of [`Expr::cast`].
pub fn cast(
    graph: &mut Graph,
    x: &Tensor,
    dtype: DType,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    map(graph, &Expr::input(0).cast(dtype), &[x], program, name)
}

/// Writes the values of `x` to `output`, whatever its type, by the rules of [`Expr::cast`].
pub fn cast_into(
    graph: &mut Graph,
    x: &Tensor,
    output: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<()> {
    map_into(graph, &Expr::input(0).cast(output.dtype()), &[x], output, program, name)
}

/// An expression for each operand, and the tensors that those read.
fn leaves<const N: usize>(operands: &[Operand; N]) -> ([Expr; N], Vec<&Tensor>) {
    let mut inputs = Vec::new();
    (operands.each_ref().map(|operand| operand.to_expr(&mut inputs)), inputs)
}
