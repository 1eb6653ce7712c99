//! Reductions, rankings, products and losses.

use ops_nn::Reduction;
use ops_reduce::ReduceOp;
use tilegraph::DType;

use super::{Export, Wire, Writer};
use crate::graph::info::Shape;
use crate::ops::cumsum::CumSum;
use crate::ops::loss::{CrossEntropy, Distance, IGNORED_LABEL};
use crate::ops::matmul::MatMul;
use crate::ops::ranking::{ArgExtreme, TopK};
use crate::ops::reduce::{Mean, Reduce};
use crate::{Error, Result};

impl Export for Reduce {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let operator = match self.op {
            ReduceOp::Add => "ReduceSum",
            ReduceOp::SquareAdd => "ReduceSumSquare",
            ReduceOp::Mul => "ReduceProd",
            ReduceOp::Max | ReduceOp::Or => "ReduceMax",
            ReduceOp::Min | ReduceOp::And => "ReduceMin",
            ReduceOp::LogAdd => "ReduceLogSumExp",
            _ => return Err(Error::NoExport),
        };
        let [x] = w.inputs()?;
        Ok(vec![w.reduce(operator, x, &self.dims)])
    }
}

impl Export for Mean {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let [x] = w.inputs()?;
        Ok(vec![w.reduce("ReduceMean", x, &self.dims)])
    }
}

impl Export for CumSum {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let ([x], axis) = (w.inputs()?, w.scalar(DType::I64, self.dim as i64)?);
        let node = w.node("CumSum", &[x, axis]).int("exclusive", self.exclusive.into());
        Ok(node.int("reverse", self.reverse.into()).outputs(1))
    }
}

impl Export for ArgExtreme {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let ([x], operator) = (w.inputs()?, if self.least { "ArgMin" } else { "ArgMax" });
        let indices =
            w.node(operator, &[x]).int("axis", self.dim as i64).int("keepdims", 0).output();
        Ok(vec![w.cast(indices, DType::U32)])
    }
}

impl Export for TopK {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let ([x], k) = (w.inputs()?, w.sizes(&[self.k]));
        let node = w.node("TopK", &[x, k]).int("axis", self.dim as i64);
        let found = node.int("largest", (!self.least).into()).outputs(2);
        Ok(vec![found[0], w.cast(found[1], DType::U32)])
    }
}

impl Export for MatMul {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let mut operands: [Wire; 2] = w.inputs()?;
        for index in (0..2).filter(|&index| self.transposed[index]) {
            let rank = w.input_info(index)?.rank();
            let order = Shape::from_iter((0..rank - 2).chain([rank - 1, rank - 2]));
            operands[index] = w.permute(operands[index], &order);
        }
        Ok(vec![w.apply("MatMul", &operands)])
    }
}

impl Export for Distance {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let inputs = w.all_inputs();
        let gap = if let [x] = inputs[..] { x } else { w.apply("Sub", &inputs) };
        Ok(vec![if *self == Self::L1 {
            w.apply("Abs", &[gap])
        } else {
            w.apply("Mul", &[gap, gap])
        }])
    }
}

impl Export for CrossEntropy {
    fn write(&self, w: &mut Writer<'_>) -> Result<Vec<Wire>> {
        let reduction = match self.0 {
            Reduction::Mean => "mean",
            Reduction::Sum => "sum",
            Reduction::None => "none",
            _ => return Err(Error::NoExport),
        };
        let ([logits, labels], rows) = (w.inputs()?, w.input_info(1)?);
        let (classes, labels) = (w.input_info(0)?.dim(rows.rank())?, w.cast(labels, DType::I64));
        let inputs = [w.reshape(logits, &[rows.len(), classes]), w.reshape(labels, &[rows.len()])];
        let node = w.node("SoftmaxCrossEntropyLoss", &inputs).int("ignore_index", IGNORED_LABEL);
        let loss = node.string("reduction", reduction).output();
        Ok(vec![w.reshape(loss, w.output_info(0)?.shape())])
    }
}
