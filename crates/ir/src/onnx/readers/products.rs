//! Matrix products and Einstein sums.

use tilegraph::DType;

use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::{Builder, Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Einsum", 12, |r| {
        let (equation, operands) = (r.attribute("equation")?, r.all_inputs()?);
        r.einsum(equation, &operands)
    })
    .note("Operands are multiplied from left to right."),
    Operator::new("Gemm", 7, gemm),
    Operator::new("MatMul", 1, |r| {
        let [lhs, rhs] = r.inputs()?;
        r.matmul(lhs, rhs)
    }),
];

pub(super) fn gemm(r: &mut Reader<'_>) -> Result<Value> {
    let mut operands = r.inputs::<2>()?;
    for (operand, name) in operands.iter_mut().zip(["transA", "transB"]) {
        let (info, takes_any_rank) = (r.info(*operand)?, name == "transA" && r.opset() >= 29);
        require!(info.rank() == 2 || takes_any_rank && info.rank() > 0, "{info} is not a matrix");
        if r.flag(name, 1, false)? && info.rank() > 1 {
            *operand = r.transpose(*operand)?;
        }
    }
    let (alpha, beta) = (r.number("alpha", 1.0)?, r.number("beta", 1.0)?);
    let addend = r.optional_input(2).filter(|_| beta != 0.0);
    let product = r.matmul(operands[0], operands[1])?;
    let info = r.info(product)?.clone();
    let holds = |factor: f64| info.dtype().is_float() || factor >= 0.0 && factor.fract() == 0.0;
    let dtype = if holds(alpha) && holds(beta) { info.dtype() } else { DType::F64 };
    let scaled =
        |b: &mut Builder, x, factor| if factor == 1.0 { Ok(x) } else { b.scale(x, factor) };
    r.computed_as(dtype, product, |b, product| {
        let product = scaled(b, product, alpha)?;
        let Some(addend) = addend else { return Ok(product) };
        let given = b.info(addend)?.clone();
        let addend = b.cast(addend, dtype).and_then(|addend| scaled(b, addend, beta))?;
        let sum = b.add(product, addend)?;
        let fits = given.with_sizes(b.sizes(sum)?) == info;
        require!(fits, "the addend {given} does not broadcast to the product {info}");
        Ok(sum)
    })
}
