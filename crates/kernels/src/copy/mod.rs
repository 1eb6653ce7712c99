//! Strided copies.
//!
//! A copy is simplified to the fewest dimensions, and then becomes a loop over planes. A plane's
//! two axes are those along which the destination and the source advance least, so that both are
//! walked in whole cache lines.

mod nest;
mod plane;
mod transpose;

use nest::Nest;

use crate::{Error, Result, SimdLevel, View, ViewMut};

/// Copies `source` to `destination`, which has the same type and shape, bit for bit.
///
/// # Errors
/// The types or the shapes differ.
pub fn copy(level: SimdLevel, source: View<'_>, mut destination: ViewMut<'_>) -> Result<()> {
    let kernel = "copy";
    if !source.shape().iter().eq(destination.shape()) {
        let (left, right) = (source.shape().into(), destination.shape().into());
        return Err(Error::ShapeMismatch { kernel, left, right });
    }
    if source.dtype() != destination.dtype() {
        let (expected, found) = (source.dtype(), destination.dtype());
        return Err(Error::TypeMismatch { kernel, expected, found });
    }
    if source.is_empty() {
        return Ok(());
    }
    let mut nest = Nest::new(&source, &mut destination);
    nest.add_loops(&source, &destination);
    if let Some((from, to, bytes)) = nest.as_run() {
        // SAFETY: the run is all of each view, and they cannot overlap since one is exclusive.
        unsafe { to.copy_from_nonoverlapping(from, bytes) };
        return Ok(());
    }
    let plane = nest.take_plane();
    let mover = transpose::select(level, &plane).unwrap_or_else(|| plane::select(&plane));
    // SAFETY: the planes together are the views' elements, which cannot overlap since one view is
    // exclusive, and the mover was selected for this plane and this CPU.
    nest.for_each(|from, to| unsafe { mover(&plane, from, to) });
    Ok(())
}
