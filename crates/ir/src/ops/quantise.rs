//! Turning floats into integers or FP8 with a scale, and back.

use formats::Array;
use ops_elementwise::{BinaryOp, Expr, UnaryOp};
use tilegraph::DType;

use crate::error::require;
use crate::graph::Values;
use crate::graph::op::exactly;
use crate::{Backward, Builder, Graph, Lowering, Op, Result, Value, ValueInfo};

/// The least and the greatest finite value of a type that can be quantised to.
pub(crate) fn bounds(dtype: DType) -> Option<[f64; 2]> {
    Some(match dtype {
        DType::I4 => [-8.0, 7.0],
        DType::U4 => [0.0, 15.0],
        DType::I8 => [-128.0, 127.0],
        DType::U8 => [0.0, 255.0],
        DType::I16 => [-32_768.0, 32_767.0],
        DType::U16 => [0.0, 65_535.0],
        DType::F8E4M3 => [-448.0, 448.0],
        DType::F8E4M3Fnuz => [-240.0, 240.0],
        DType::F8E5M2 | DType::F8E5M2Fnuz => [-57_344.0, 57_344.0],
        _ => return None,
    })
}

/// Takes values, a scale and perhaps a zero point, all of one float type, and gives
/// `values / scale + zero point`. An integer is rounded to even before the sum, and saturates.
#[derive(Debug)]
pub(crate) struct Quantise {
    pub(crate) dtype: DType,
    /// Whether FP8 saturates too.
    pub(crate) saturates: bool,
}

impl Quantise {
    /// The bounds to clamp to, where a cast does not by itself.
    pub(crate) fn clamp(&self) -> Option<[f64; 2]> {
        bounds(self.dtype)
            .filter(|_| self.dtype.is_stored_only() && (self.saturates || !self.dtype.is_fp8()))
    }
}

impl Op for Quantise {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let mut y = (x.first()? / x.get(1)?).cast(DType::F32);
        if !self.dtype.is_fp8() {
            y = y.unary(UnaryOp::RoundEven);
        }
        // With a sum in it, the formula of bytes has a kernel of its own.
        y = y + x.get(2).map_or(Expr::constant(DType::F32, -0.0), |it| it.cast(DType::F32));
        Some(self.clamp().map_or(y.clone(), |[low, high]| y.clamp(low, high)).cast(self.dtype))
    }
}

/// Takes quantised values, and then any zero point and any scale, which are `f32`. It gives
/// `(values - zero point) × scale`. Without a scale the result is `i32`, and so is the zero point.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dequantise {
    pub(crate) has_zero_point: bool,
    pub(crate) has_scale: bool,
}

impl Dequantise {
    /// The values, the zero point and the scale.
    pub(crate) fn operands<T: Clone>(&self, inputs: &[T]) -> (T, Option<T>, Option<T>) {
        let scale = inputs.last().filter(|_| self.has_scale).cloned();
        (inputs[0].clone(), inputs.get(1).filter(|_| self.has_zero_point).cloned(), scale)
    }

    pub(crate) fn result_type(&self) -> DType {
        if self.has_scale { DType::F32 } else { DType::I32 }
    }
}

impl Op for Dequantise {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        let (values, zero_point, scale) = self.operands(x);
        let centred = values.cast(self.result_type())
            - zero_point.unwrap_or(Expr::constant(self.result_type(), 0));
        Some(scale.into_iter().fold(centred, |y, it| y * it))
    }

    fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
        let (values, zero_point, _) = self.operands(cx.inputs());
        let (last, one) = (cx.inputs().len() - 1, b.scalar(DType::F32, 1)?);
        if zero_point.is_some() && cx.wants(1) {
            let rise = b.mul(cx.grad()?, cx.input(last)?)?;
            cx.set(1, b.unary(UnaryOp::Neg, rise)?)?;
        }
        if cx.wants(last) {
            let centred = b.dequantise(values, zero_point, Some(one))?;
            cx.set(last, b.mul(cx.grad()?, centred)?)?;
        }
        Ok(())
    }
}

/// Takes a stored matrix, its scales as `f32`, and perhaps its zero points, and gives floats. Each run of
/// `block` positions along `dim` has one of each.
///
/// A product takes the operands as they are. For any other reader a pass [spells it out](Self::spell_out).
#[derive(Clone, Copy, Debug)]
pub(crate) struct DequantiseBlocks {
    pub(crate) dim: usize,
    pub(crate) block: usize,
    /// The result's size along `dim`. The last block may be stored with padding.
    pub(crate) len: usize,
    /// If the values are unsigned fields of bytes along the last dimension, the bits of each. The zero
    /// point is then half their range, unless it is given.
    pub(crate) bits: Option<usize>,
    /// Whether a product may round its other operand to bytes.
    pub(crate) may_round: bool,
}

impl DequantiseBlocks {
    pub(crate) fn spell_out_all(graph: &mut Graph) -> Result<()> {
        graph.rewrite(|b, id| {
            let Some(&op) = b.graph()[id].op_as::<Self>() else { return Ok(None) };
            let inputs = b.graph()[id].inputs.clone();
            Ok(Some(Values::from_slice(&[op.spell_out(b, &inputs)?])))
        })
    }

    /// The same function, as views and formulas. The operands may have any rank.
    pub(crate) fn spell_out(&self, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
        let (&Self { dim, block, len, bits, .. }, mut values) = (self, inputs[0]);
        let spread = |b: &mut Builder, numbers: Value| {
            b.upsample(numbers, dim, block.min(len)).and_then(|all| b.slice(all, dim, 0..len))
        };
        let mut zero_point = inputs
            .get(2)
            .map(|&it| b.cast(it, DType::F32).and_then(|it| spread(b, it)))
            .transpose()?;
        if let Some(bits) = bits {
            values = b.unpack(values, bits).and_then(|all| b.slice(all, dim, 0..len))?;
            zero_point =
                Some(zero_point.map_or_else(|| b.scalar(DType::F32, 1 << (bits - 1)), Ok)?);
        }
        let scale = spread(b, inputs[1])?;
        b.dequantise(values, zero_point, Some(scale))
    }
}

impl Op for DequantiseBlocks {
    fn takes_stored_types(&self) -> bool {
        true
    }

    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].with_size(self.dim, self.len).with_dtype(DType::F32)])
    }

    fn grad(&self, _: &mut Builder, _: &mut Backward) -> Result<()> {
        Err(crate::Error::invalid(
            "the scales of a matrix in blocks cannot be trained; freeze them",
        ))
    }
}

/// The least and the greatest of some `f32`s and zero. Only their first dimension may vary.
#[derive(Debug)]
pub(crate) struct ValueRange;

impl Op for ValueRange {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [x] = exactly(inputs)?;
        require!(x.dtype() == DType::F32, "it takes f32, not {x}");
        Ok(vec![x.with_shape([2])])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let x = cx.input(0)?;
        let range = ops_matmul::value_range(cx.graph, &x, cx.program, cx.name)?;
        cx.set_output(0, range)
    }

    fn grad(&self, _: &mut Builder, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Builder {
    /// See [`Dequantise`]. The zero point and the scale may have any types.
    pub(crate) fn dequantise(
        &mut self,
        values: Value,
        zero_point: Option<Value>,
        scale: Option<Value>,
    ) -> Result<Value> {
        let op = Dequantise { has_zero_point: zero_point.is_some(), has_scale: scale.is_some() };
        let mut inputs = vec![values];
        for numbers in zero_point.into_iter().chain(scale) {
            inputs.push(self.cast(numbers, op.result_type())?);
        }
        self.apply_one(op, &inputs)
    }

    /// The fields of `bits` in each byte, lowest first, along the last dimension.
    pub(crate) fn unpack(&mut self, bytes: Value, bits: usize) -> Result<Value> {
        if bits == 8 {
            return Ok(bytes);
        }
        let (rank, shifts) = (self.info(bytes)?.rank(), Vec::from_iter((0..8).step_by(bits)));
        let shifts = self.constant(Array::from_vec::<u8>(&[shifts.len()], shifts)?)?;
        let fields = self.reshape_dims(bytes, rank..rank, &[1])?;
        let fields = self.binary(BinaryOp::ShiftRight, fields, shifts)?;
        let fields = self.with_number(BinaryOp::BitAnd, fields, (1 << bits) - 1)?;
        self.flatten_dims(fields, rank - 1..rank + 1)
    }
}
