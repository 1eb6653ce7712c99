//! Puts a file's bytes and elements in the order that an [`Array`] promises.

use bytemuck::Pod;
use kernels::with_element;

use crate::{Array, Result};

pub(super) fn swap_bytes(array: &mut Array) {
    let size = array.dtype().size();
    array.as_mut_bytes().chunks_exact_mut(size).for_each(<[u8]>::reverse);
}

/// Reorders an array whose elements were stored with the first index varying fastest.
pub(super) fn from_column_major(stored: &Array) -> Result<Array> {
    let mut array = Array::zeros(stored.dtype(), stored.shape())?;
    let sizes: Vec<usize> = stored.shape().iter().copied().filter(|&size| size != 1).collect();
    if !array.is_empty() {
        with_element!(array.dtype(), T => {
            gather::<T>(array.elements_mut(), stored.elements(), &sizes, 1);
        });
    }
    Ok(array)
}

/// Fills row-major `out` from column-major `stored`, whose first dimension has stride `stride`.
fn gather<T: Pod>(out: &mut [T], stored: &[T], sizes: &[usize], stride: usize) {
    match sizes {
        [] | [_] => out.iter_mut().zip(stored.iter().step_by(stride)).for_each(|(o, s)| *o = *s),
        [size, inner @ ..] => {
            for (index, part) in out.chunks_exact_mut(out.len() / size).enumerate() {
                gather(part, &stored[index * stride..], inner, stride * size);
            }
        }
    }
}
