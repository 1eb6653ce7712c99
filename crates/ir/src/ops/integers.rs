//! Constant integers and bools, on which any order of arithmetic gives the bits that a run would.

use formats::Array;
use ops_elementwise::Scalar;
use tilegraph::with_element;

use crate::{Result, ValueInfo};

/// The elements, unless they are floats.
pub(crate) fn read(array: &Array) -> Result<Option<Vec<i128>>> {
    if array.dtype().is_float() {
        return Ok(None);
    }
    Ok(with_element!(array.dtype(), T => {
        array.as_slice::<T>()?.iter().map(|&x| Scalar::from(x).to_integer()).collect()
    }))
}

/// An array of the low bits of `values`.
pub(super) fn write(info: &ValueInfo, values: &[i128]) -> Result<Array> {
    let values = values.iter().map(|&value| Scalar::from(value as i64));
    Ok(with_element!(info.dtype(), T => {
        Array::from_vec(info.shape(), values.map(Scalar::to_element::<T>).collect())?
    }))
}
