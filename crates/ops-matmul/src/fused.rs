//! How a product's vertices do its epilogue: the first additions in registers, and the rest as a map.

use kernels::{Gemm, MapProgram};
use ops_elementwise::Expr;
use tilegraph::{DType, Tensor};

use crate::Result;

/// An epilogue, as a vertex has it. The default does nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct FusedEpilogue {
    /// The number and type of each operand that is a field: all but the output itself.
    pub(crate) fields: Vec<(usize, DType)>,
    /// Which of those the kernel adds to its sums.
    pub(crate) addends: Vec<usize>,
    /// Whether the last step is to add what the output holds, which the kernel does too.
    pub(crate) adds_old_output: bool,
    /// What is left. It has an input for each field.
    pub(crate) program: Option<MapProgram>,
    /// Whether that reads what the output holds. The product then goes to scratch, and is its first input.
    pub(crate) reads_old_output: bool,
}

impl FusedEpilogue {
    /// `old_output` is the operand that is `output` itself. Unless `kernel_adds`, the map does everything.
    pub(crate) fn new(
        mut expr: Expr,
        output: &Tensor,
        operands: &[Tensor],
        old_output: Option<usize>,
        kernel_adds: bool,
    ) -> Result<Self> {
        let fields = operands.iter().map(Tensor::dtype).enumerate();
        let fields = Vec::from_iter(fields.filter(|field| Some(field.0) != old_output));
        let mut fused = Self { fields, ..Self::default() };
        let can_add = |x: &Tensor| {
            kernel_adds && x.dtype() == DType::F32 && x.strides().is_some_and(|of| of[2] == 1)
        };
        while let Some((input, rest)) = expr.without_first_addition()
            && can_add(output)
            && can_add(&operands[input - 1])
        {
            match fused.fields.iter().position(|field| field.0 == input - 1) {
                Some(field) if fused.addends.len() < Gemm::MAX_ADDENDS => fused.addends.push(field),
                None if rest.is_input(0) => return Ok(Self { adds_old_output: true, ..fused }),
                _ => break,
            }
            expr = rest;
        }
        if !expr.is_input(0) {
            let types = Vec::from_iter([output].into_iter().chain(operands).map(Tensor::dtype));
            fused.program = Some(expr.compile_over(old_output.map_or(0, |it| 1 + it), &types)?);
            fused.reads_old_output = old_output.is_some();
        }
        Ok(fused)
    }
}
