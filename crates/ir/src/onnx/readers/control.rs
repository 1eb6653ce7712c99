//! Operators with subgraphs.

use crate::error::require;
use crate::graph::Origin;
use crate::onnx::{Operator, Reader};
use crate::{DType, Result, Value};

pub(super) const OPERATORS: &[Operator] = &[Operator::multiple("If", 1, branch)
    .note("If the branches give different shapes, the graph is specialised on the condition.")];

fn branch(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let [condition] = r.inputs()?;
    let (then, otherwise) = (r.subgraph("then_branch")?, r.subgraph("else_branch")?);
    let info = r.info(condition)?;
    require!((info.dtype(), info.len()) == (DType::Bool, 1), "its condition is {info}, not a bool");
    // Branches would pin every size that varies, so an input that only chooses one is fixed instead.
    let is_switch = r.sizes_vary() && matches!(r.graph()[condition].origin, Origin::Input);
    if !is_switch && r.known(condition)?.is_none() {
        let outputs = r.if_else(condition, |b| then.build(b, &[]), |b| otherwise.build(b, &[]));
        // A branch that is not taken may have other shapes, or make no sense for these.
        if outputs.is_ok() || r.will_restart() {
            return outputs;
        }
    }
    if r.int(0)? != 0 { then } else { otherwise }.build(r, &[])
}
