//! Strided copies.

use crate::{Error, Result, SimdLevel, View, ViewMut, with_element};

/// Copies `source` to `destination`, which has the same type and shape.
pub fn copy(_level: SimdLevel, source: View<'_>, mut destination: ViewMut<'_>) -> Result<()> {
    if source.shape() != destination.shape() {
        let (left, right) = (source.shape().into(), destination.shape().into());
        return Err(Error::ShapeMismatch { kernel: "copy", left, right });
    }
    with_element!(source.dtype(), T => {
        destination.iter_mut::<T>()?.zip(source.iter::<T>()?).for_each(|(to, from)| *to = from);
    });
    Ok(())
}
