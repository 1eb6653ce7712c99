//! Normalisation of each sample.

use tilegraph::DType;

use crate::graph::formula::computed_in;
use crate::onnx::{Operator, Reader};
use crate::ops::norm::NormKind;
use crate::{Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("GroupNormalization", 18, group_norm),
    Operator::new("InstanceNormalization", 6, |r| {
        let ([x, scale, bias], epsilon) = (r.inputs()?, r.number("epsilon", 1e-5)?);
        let channels = r.info(x)?.dim(1)?;
        r.group_norm(x, scale, bias, channels.max(1), epsilon)
    }),
    Operator::multiple("LayerNormalization", 1, layer_norm)
        .note("Below opset 17 it is onnxruntime's, which means the same."),
    Operator::new("RMSNormalization", 23, rms_norm),
    Operator::new("SimplifiedLayerNormalization", 1, rms_norm)
        .note("It is onnxruntime's RMS norm, in the default domain. Its second output is refused."),
];

/// The type that a node asks its statistics to have. They are never computed in less than `f32`.
fn stash_type(r: &Reader<'_>) -> Result<DType> {
    r.attribute_or("stash_type", DType::F32)
}

fn layer_norm(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let ([x, scale], bias, stash) = (r.inputs()?, r.optional_input(2), stash_type(r)?);
    let (dim, epsilon, rank) = (r.axis(x, -1)?, r.number("epsilon", 1e-5)?, r.info(x)?.rank());
    let mut outputs = r.norm(NormKind::Layer(dim), x, Some(scale), bias, epsilon)?;
    outputs.truncate(r.output_count().max(1));
    for statistic in &mut outputs[1..] {
        *statistic = r.cast(*statistic, stash)?;
        *statistic = r.reshape_dims(*statistic, dim..dim, &vec![1; rank - dim])?;
    }
    Ok(outputs)
}

fn rms_norm(r: &mut Reader<'_>) -> Result<Value> {
    let ([mut x, scale], _) = (r.inputs()?, stash_type(r)?);
    let (kind, epsilon) = (NormKind::Rms(r.axis(x, -1)?), r.number("epsilon", 1e-5)?);
    // The result has the type of the scale.
    let (own, dtype) = (r.info(x)?.dtype(), r.info(scale)?.dtype());
    if own != dtype && own.is_float() && own != DType::F64 {
        x = r.cast(x, computed_in(dtype))?;
    }
    let y = r.norm(kind, x, Some(scale), None, epsilon)?[0];
    r.cast(y, dtype)
}

fn group_norm(r: &mut Reader<'_>) -> Result<Value> {
    let ([x, mut scale, mut bias], groups) = (r.inputs()?, r.attribute::<usize>("num_groups")?);
    if r.opset() >= 21 {
        stash_type(r)?;
    } else if groups > 0
        && [r.shape(scale)?, r.shape(bias)?].iter().all(|shape| **shape == [groups])
    {
        // Before opset 21 they were given for each group.
        let channels = r.info(x)?.dim(1)? / groups;
        (scale, bias) = (r.upsample(scale, 0, channels)?, r.upsample(bias, 0, channels)?);
    }
    let epsilon = r.number("epsilon", 1e-5)?;
    r.group_norm(x, scale, bias, groups, epsilon)
}
