//! Operators that make tensors from nothing.

use formats::{Array, Element};

use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::{Data, Error, Result, Value};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("Constant", 1, constant).note("Not strings.").without_gradient()];

fn constant(r: &mut Reader<'_>) -> Result<Value> {
    fn data<T: Element>(shape: &[usize], values: &[T]) -> Result<Data> {
        Ok(Array::from_vec(shape, values.to_vec())?.into())
    }
    for unsupported in ["value_string", "value_strings"] {
        require!(!r.has_attribute(unsupported), "its attribute `{unsupported}` is not supported");
    }
    let forms = [
        r.optional_attribute::<Data>("value")?.map(Ok),
        r.optional_attribute::<Data>("sparse_value")?.map(Ok),
        r.optional_attribute::<i64>("value_int")?.map(|n| data(&[], &[n])),
        r.optional_attribute::<f32>("value_float")?.map(|x| data(&[], &[x])),
        r.optional_attribute::<&[i64]>("value_ints")?.map(|list| data(&[list.len()], list)),
        r.optional_attribute::<&[f32]>("value_floats")?.map(|list| data(&[list.len()], list)),
    ];
    let mut given = forms.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(data), None) => r.constant(data?),
        _ => Err(Error::invalid("it must have exactly one `value` attribute")),
    }
}
