//! Constants that a reader works out for itself, such as the weights of a filter.

use ops_elementwise::Scalar;
use tilegraph::{DType, with_element};

use crate::error::require;
use crate::limits::MAX_KNOWN_BYTES;
use crate::{Array, Builder, Result, Value, ValueInfo};

/// Refuses a table that would take too long to fill.
pub(super) fn check_table(what: &str, shape: &[usize]) -> Result<()> {
    let bytes = shape.iter().fold(size_of::<f64>(), |bytes, &n| bytes.saturating_mul(n.max(1)));
    require!(
        bytes <= MAX_KNOWN_BYTES,
        "the table of {what} would have the shape {shape:?}, which passes the limit of \
         {MAX_KNOWN_BYTES} bytes; check the node's sizes"
    );
    Ok(())
}

/// A constant that holds `element(position)` at each row-major position. `what` names its contents.
pub(super) fn table(
    b: &mut Builder,
    what: &str,
    info: &ValueInfo,
    element: impl Fn(usize) -> f64,
) -> Result<Value> {
    check_table(what, info.shape())?;
    // Only this much is compiled for each type.
    fn filled(info: &ValueInfo, element: &dyn Fn(usize) -> f64) -> Result<Array> {
        let mut array = Array::zeros(info.dtype(), info.shape())?;
        with_element!(info.dtype(), T => {
            for (position, place) in array.as_mut_slice::<T>()?.iter_mut().enumerate() {
                *place = Scalar::from(element(position)).to_element();
            }
        });
        Ok(array)
    }
    b.constant(filled(info, &element)?)
}

/// The type of `x`, which must hold floats.
pub(super) fn float_type(b: &Builder, x: Value) -> Result<DType> {
    let info = b.info(x)?;
    require!(info.dtype().is_float(), "it takes floats, not {info}; cast it first");
    Ok(info.dtype())
}
