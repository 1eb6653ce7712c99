//! The greatest elements and their places.

use tilegraph::DType;

use crate::onnx::{Operator, Reader};
use crate::ops::ranking::{ArgExtreme, TopK};
use crate::{Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("ArgMax", 1, |r| arg_extreme(r, false)).without_gradient(),
    Operator::new("ArgMin", 1, |r| arg_extreme(r, true)).without_gradient(),
    Operator::multiple("TopK", 1, top_k).note("Always sorted. NaN is greater than any number."),
];

fn arg_extreme(r: &mut Reader<'_>, least: bool) -> Result<Value> {
    let [x] = r.inputs()?;
    let (dim, last) = (r.axis(x, 0)?, r.flag("select_last_index", 12, false)?);
    let searched = if last { r.reverse(x, dim)? } else { x };
    let found = r.apply_one(ArgExtreme { dim, least }, &[searched])?;
    let mut indices = r.cast(found, DType::I64)?;
    if last {
        let end = r.info(x)?.dim(dim)? as i64 - 1;
        indices = r.scalar(DType::I64, end).and_then(|end| r.sub(end, indices))?;
    }
    if r.flag("keepdims", 1, true)? { r.reshape_dims(indices, dim..dim, &[1]) } else { Ok(indices) }
}

fn top_k(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let [x] = r.inputs()?;
    let k = if r.opset() < 10 { r.attribute("k")? } else { r.int(1)? };
    let (k, dim) = (super::axes::sizes_of("k", &[k])?[0], r.axis(x, -1)?);
    r.flag("sorted", 11, true)?;
    let op = TopK { dim, k, least: !r.flag("largest", 11, true)? };
    let found = r.apply(op, &[x])?;
    Ok(vec![found[0], r.cast(found[1], DType::I64)?])
}
