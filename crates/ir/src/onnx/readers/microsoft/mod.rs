//! The operators of the domain `com.microsoft` that onnxruntime's tools write, as compositions.

pub(super) mod attention;
pub(super) mod blocks;
pub(super) mod fused;
pub(super) mod grouped_queries;
pub(super) mod norms;
pub(super) mod quantised;

use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::{Builder, Result, Value};

const fn one(name: &'static str, read: fn(&mut Reader<'_>) -> Result<Value>) -> Operator {
    Operator::new(name, 1, read).domain("com.microsoft")
}

const fn several(name: &'static str, read: fn(&mut Reader<'_>) -> Result<Vec<Value>>) -> Operator {
    Operator::multiple(name, 1, read).domain("com.microsoft")
}

/// Refuses each of these integer attributes unless it has its default.
fn require_defaults(r: &Reader<'_>, attributes: &[(&str, i64)]) -> Result<()> {
    for &(name, default) in attributes {
        let value = r.attribute_or(name, default)?;
        require!(
            value == default,
            "its attribute `{name}` is {value}, but only {default} is supported; export without it"
        );
    }
    Ok(())
}

/// Refuses each of these inputs if it is given.
fn require_absent(r: &Reader<'_>, inputs: &[(usize, &str)]) -> Result<()> {
    for &(index, name) in inputs {
        require!(
            r.optional_input(index).is_none(),
            "its input `{name}` is not supported; export without it"
        );
    }
    Ok(())
}

/// `x` plus a vector along its last dimension, if there is one.
fn with_bias(b: &mut Builder, x: Value, bias: Option<Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(x) };
    let (info, given) = (b.info(x)?, b.info(bias)?);
    let fits =
        given.rank() == 1 && info.sizes().last().is_some_and(|size| size.equals(&given.sizes()[0]));
    require!(fits, "its bias is {given}, but must be a vector for the last dimension of {info}");
    b.add(x, bias)
}
