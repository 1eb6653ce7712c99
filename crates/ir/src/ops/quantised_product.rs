//! A product or a convolution with packed weights. Only a pass makes one, for fixed shapes.

use std::fmt;

use ops_conv::Window;
use ops_elementwise::BinaryOp;
use ops_matmul::{Activations, QuantisedFormat, QuantisedOptions};
use tilegraph::{DType, Tensor};

use super::elementwise::{Binary, Cast};
use super::fused::{Argument, Chain};
use super::quantise::Dequantise;
use crate::{Builder, Lowering, Op, Result, Value, ValueInfo};

/// Takes the left operand and the packed weights; for a left operand of bytes, any zero point of its
/// type and any scale; and then the inputs of any epilogue.
#[derive(Clone)]
pub(crate) struct QuantisedProduct {
    pub(crate) format: QuantisedFormat,
    pub(crate) activations: Activations,
    /// Which numbers a left operand of bytes has.
    pub(crate) bytes: Option<Dequantise>,
    /// If it is a convolution.
    pub(crate) window: Option<Window>,
    pub(crate) epilogue: Option<Chain>,
    /// A product has the elements of `[rows, columns]`, and its epilogue may see them in another shape.
    pub(crate) result: ValueInfo,
}

impl QuantisedProduct {
    /// Gives the kernel those first steps that it can do in registers, and says how many they are.
    fn in_registers(
        &self,
        chain: &Chain,
        operands: &[Tensor],
        mut options: QuantisedOptions,
    ) -> Result<(usize, QuantisedOptions)> {
        let (columns, after) = (
            self.format.shape()[1],
            if self.window.is_some() { self.result.rank() - 2 } else { 0 },
        );
        let fits_columns = self.result.shape().iter().rev().nth(after) == Some(&columns);
        let vector = |taken: usize, op: BinaryOp| {
            let (step, _, others) = chain.next_alone(taken)?;
            let (Some(&Binary(own)), &[Argument::Input(index)]) = (step.op_as(), &others[..])
            else {
                return None;
            };
            let operand = &operands[index];
            let is_by_column = operand.len() == columns
                && operand.shape().iter().rev().nth(after) == Some(&columns);
            let suits = operand.len() == 1 || fits_columns && is_by_column;
            (own == op && suits && !operand.has_extents())
                .then(|| operand.flatten().broadcast_to([columns]))
        };
        let mut taken = 0;
        // Exact sums, cast and then scaled, are how ONNX spells dynamic quantisation.
        if self.bytes.is_some_and(|it| !it.has_scale) {
            let is_cast = chain.next_alone(0).is_some_and(|next| next.0.op_as::<Cast>().is_some());
            let Some(scale) = vector(1, BinaryOp::Mul).filter(|_| is_cast) else {
                return Ok((0, options));
            };
            (options, taken) = (options.scale(&scale?), 2);
        }
        Ok(match vector(taken, BinaryOp::Add) {
            Some(bias) => (taken + 1, options.bias(&bias?)),
            None => (taken, options),
        })
    }
}

impl Op for QuantisedProduct {
    fn name(&self) -> &str {
        if self.window.is_some() { "QuantisedConv" } else { "QuantisedMatMul" }
    }

    fn takes_stored_types(&self) -> bool {
        true
    }

    fn infer(&self, _: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![self.result.clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (inputs, [inner, columns]) = (cx.inputs()?, self.format.shape());
        let (mut options, mut rest) = (
            QuantisedOptions::new()
                .activations(self.activations)
                .memory_proportion(cx.memory_proportion()),
            inputs[2..].iter(),
        );
        if let Some(Dequantise { has_zero_point, has_scale }) = self.bytes {
            options = rest
                .by_ref()
                .take(has_zero_point.into())
                .fold(options, QuantisedOptions::zero_point);
            options = rest.by_ref().take(has_scale.into()).fold(options, QuantisedOptions::scale);
        }
        let (shape, rows) = (self.result.shape(), self.result.len() / columns);
        let mut operands = Vec::from_iter(rest.cloned());
        if let Some(chain) = &self.epilogue {
            let taken;
            (taken, options) = self.in_registers(chain, &operands, options)?;
            for operand in operands.iter_mut().filter(|_| self.window.is_none()) {
                *operand = operand.broadcast_to(shape)?.reshape([rows, columns])?;
            }
            options = options.epilogue(chain.after(taken).as_epilogue(&operands));
        }
        let (format, weights) = (&self.format, &inputs[1]);
        let Some(window) = &self.window else {
            if let Some(destination) = cx.destination(0) {
                options = options.output(&destination.reshape([rows, columns])?);
            }
            let lhs = inputs[0].reshape([rows, inner])?;
            let y = ops_matmul::quantised_matmul(
                cx.graph, &lhs, weights, format, &options, cx.program, cx.name,
            )?;
            return cx.set_output(0, y.reshape(shape)?);
        };
        let y = ops_conv::quantised_convolution(
            cx.graph, &inputs[0], weights, format, window, &options, cx.program, cx.name,
        )?;
        cx.set_output(0, y)
    }
}

impl fmt::Debug for QuantisedProduct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name(), self.format)?;
        match self.bytes {
            Some(numbers) => write!(f, " of {numbers:?}")?,
            None => write!(f, " of {:?}", self.activations)?,
        }
        self.window.iter().try_for_each(|window| write!(f, " {window:?}"))?;
        self.epilogue.iter().try_for_each(|epilogue| write!(f, " then {epilogue:?}"))?;
        write!(f, " as {}", self.result)
    }
}

/// Takes indices of a packed matrix's columns, and the panel of each. Gives the columns, as rows of `f32`.
#[derive(Debug)]
pub(crate) struct QuantisedColumns(pub(crate) QuantisedFormat);

impl QuantisedColumns {
    /// Looks `indices` up as a gather from the matrix's transpose would.
    pub(crate) fn look_up(self, b: &mut Builder, packed: Value, indices: Value) -> Result<Value> {
        let (indices, columns) = (b.cast(indices, DType::I64)?, self.0.shape()[1] as i64);
        let (is_negative, wrapped) = (
            b.with_number(BinaryOp::Less, indices, 0)?,
            b.with_number(BinaryOp::Add, indices, columns)?,
        );
        // An index that is out of range is refused by the second step, which knows the columns.
        let (low, high) = (b.scalar(DType::I64, 0)?, b.scalar(DType::I64, columns - 1)?);
        let column =
            b.select(is_negative, wrapped, indices).and_then(|it| b.clamp(it, low, high))?;
        let panel = b.with_number(BinaryOp::Div, column, QuantisedFormat::PANEL_COLUMNS as i64)?;
        let panels = b.gather(packed, panel, 0)?;
        b.apply_one(self, &[indices, panels])
    }
}

impl Op for QuantisedColumns {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![ValueInfo::new(DType::F32, [inputs[0].shape(), &self.0.shape()[..1]].concat())])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (indices, panels) = (cx.input(0)?, cx.input(1)?);
        let panels = panels.reshape([indices.len(), self.0.packed_shape()?[1]])?;
        let rows = ops_matmul::quantised_columns(
            cx.graph, &panels, &indices, &self.0, cx.program, cx.name,
        )?;
        cx.set_output(0, rows.reshape(cx.output_info(0)?.shape())?)
    }
}

/// Takes a packed matrix, and gives its transpose as `f32`.
#[derive(Debug)]
pub(crate) struct Unpack(pub(crate) QuantisedFormat);

impl Op for Unpack {
    fn infer(&self, _: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [inner, columns] = self.0.shape();
        Ok(vec![ValueInfo::new(DType::F32, [columns, inner])])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let packed = cx.input(0)?;
        let rows = ops_matmul::unpacked_columns(cx.graph, &packed, &self.0, cx.program, cx.name)?;
        cx.set_output(0, rows)
    }
}
