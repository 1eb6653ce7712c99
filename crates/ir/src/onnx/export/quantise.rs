//! Quantising and dequantising, as arithmetic. Their scales broadcast, which those of ONNX's own operators do not.

use tilegraph::DType;

use super::built_in::Export;
use super::{Wire, Writer};
use crate::Result;
use crate::ops::quantise::{Dequantise, Quantise, ValueRange, bounds};

impl Export for Quantise {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let inputs = w.all_inputs();
        let quotient = w.apply("Div", &inputs[..2]);
        let mut y = w.cast(quotient, DType::F32);
        if !self.dtype.is_fp8() {
            y = w.apply("Round", &[y]);
        }
        for &zero_point in &inputs[2..] {
            let zero_point = w.cast(zero_point, DType::F32);
            y = w.apply("Add", &[y, zero_point]);
        }
        if let Some([low, high]) =
            bounds(self.dtype).filter(|_| self.saturates || !self.dtype.is_fp8())
        {
            let (low, high) = (w.scalar(DType::F32, low)?, w.scalar(DType::F32, high)?);
            y = w.apply("Clip", &[y, low, high]);
        }
        Ok(vec![w.cast(y, self.dtype)])
    }
}

impl Export for Dequantise {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let (values, zero_point, scale) = self.operands(&w.all_inputs());
        let mut y = w.cast(values, self.result_type());
        for (operator, numbers) in [("Sub", zero_point), ("Mul", scale)] {
            y = numbers.map_or(y, |numbers| w.apply(operator, &[y, numbers]));
        }
        Ok(vec![y])
    }
}

impl Export for ValueRange {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let ([x], zero) = (w.inputs()?, w.scalar(DType::F32, 0)?);
        let dims = Vec::from_iter(0..w.input_info(0)?.rank());
        let ends = [("ReduceMin", "Min"), ("ReduceMax", "Max")].map(|(reduction, widening)| {
            let end = w.reduce(reduction, x, &dims);
            let end = w.apply(widening, &[end, zero]);
            w.reshape(end, &[1])
        });
        Ok(vec![w.node("Concat", &ends).int("axis", 0).output()])
    }
}
