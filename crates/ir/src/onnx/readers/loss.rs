//! ONNX's classification losses, which weigh classes and take them along dimension 1.

use ops_elementwise::{BinaryOp, UnaryOp};
use ops_reduce::ReduceOp;
use tilegraph::DType;

use crate::error::require;
use crate::graph::formula::computed_in;
use crate::graph::info::Shape;
use crate::onnx::{Operator, Reader};
use crate::{Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("NegativeLogLikelihoodLoss", 12, |r| r.input(0).and_then(|logs| loss(r, logs))),
    Operator::multiple("SoftmaxCrossEntropyLoss", 12, |r| {
        let logs = r.input(0).and_then(|scores| r.log_softmax(scores, 1))?;
        Ok(vec![loss(r, logs)?, logs])
    }),
];

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Mean,
    Sum,
    None,
}

fn loss(r: &mut Reader<'_>, logs: Value) -> Result<Value> {
    let choices = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let (reduction, mut labels) = (r.choice("reduction", &choices)?, r.input(1)?);
    let (info, given) = (r.info(logs)?.clone(), r.info(labels)?.clone());
    let (classes, shape, wide) = (info.dim(1)?, given.shape(), computed_in(info.dtype()));
    require!(
        info.dtype().is_float()
            && given.dtype().is_integer()
            && [&info.shape()[..1], &info.shape()[2..]].concat() == shape,
        "it takes floats and an integer for each row of classes, not {info} and {given}"
    );
    let mut counted = r.scalar(DType::Bool, 1)?;
    if let Some(ignored) = r.optional_attribute::<i64>("ignore_index")? {
        let (given, zero) = (r.cast(labels, DType::I64)?, r.scalar(DType::I64, 0)?);
        counted = r.with_number(BinaryOp::NotEqual, given, ignored)?;
        labels = r.select(counted, given, zero)?;
    }
    let weights = match r.optional_input(2) {
        Some(weights) => {
            require!(r.shape(weights)?[..] == [classes], "it needs {classes} weights, one a class");
            r.gather(weights, labels, 0).and_then(|weights| r.cast(weights, wide))?
        }
        None => r.full(wide, shape, 1)?,
    };

    let labels = r.reshape_dims(labels, 1..1, &[1])?;
    let picked = r.gather_elements(logs, labels, 1).and_then(|picked| r.reshape(picked, shape))?;
    r.computed_as(wide, picked, |b, picked| {
        let (zero, all) = (b.scalar(wide, 0)?, Shape::from_iter(0..shape.len()));
        // The stand-in for an ignored label may have an infinite logarithm.
        let terms = b.unary(UnaryOp::Neg, picked).and_then(|x| b.select(counted, x, zero))?;
        let weights = b.select(counted, weights, zero)?;
        let terms = b.mul(terms, weights)?;
        if reduction == Reduction::None {
            return Ok(terms);
        }
        let sum = b.reduce(ReduceOp::Add, terms, &all)?;
        if reduction == Reduction::Sum {
            return Ok(sum);
        }
        b.reduce(ReduceOp::Add, weights, &all).and_then(|total| b.div(sum, total))
    })
}
