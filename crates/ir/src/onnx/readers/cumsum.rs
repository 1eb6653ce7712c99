//! Running sums.

use super::axes::dim_of;
use crate::onnx::Operator;
use crate::ops::cumsum::CumSum;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("CumSum", 11, |r| {
    let [x] = r.inputs()?;
    let dim = dim_of(r.int(1)?, r.info(x)?.rank())?;
    let (exclusive, reverse) = (r.flag("exclusive", 11, false)?, r.flag("reverse", 11, false)?);
    r.apply_one(CumSum { dim, exclusive, reverse }, &[x])
})];
