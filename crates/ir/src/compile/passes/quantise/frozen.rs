//! Products with weights that training leaves alone. Those stay in few bits, and each product widens its own
//! copy for as long as it runs. So the activations and their gradients are never rounded.

use tilegraph::DType;

use super::Pass;
use super::floats::mixed_product;
use super::packing::Packed;
use crate::graph::Node;
use crate::ops::matmul::MatMul;
use crate::ops::quantised_product::Unpack;
use crate::{Builder, Result, Value};

pub(super) fn replace(pass: &Pass<'_>, b: &mut Builder, node: &Node) -> Result<Option<Value>> {
    let (Some(&product), DType::F32) = (node.op_as::<MatMul>(), b.info(node.outputs[0])?.dtype())
    else {
        return Ok(None);
    };
    // The forward and the backward product must share one packed copy, whichever way each reads it.
    let Some(Packed { format, weights, .. }) = Packed::new(pass, b, node.inputs[1], true)? else {
        return mixed_product(pass, b, node, product);
    };
    let matrix = b.apply_one(Unpack(format), &[weights])?;
    b.apply_one(product, &[node.inputs[0], matrix]).map(Some)
}
