//! Copies of a vertex's operands in its scratch, as the dense `f32`s that the loops take.

use kernels::MapProgram;
use ops_elementwise::Expr;
use tilegraph::{CodeletError, DType, SimdLevel, View, ViewMut};

use crate::Result;

/// `f32`s in a cache line. Each copy starts on one.
const LINE: usize = 16;

/// The casts between one type and `f32`, which follow any strides.
#[derive(Clone, Debug)]
pub(crate) struct Cast(MapProgram);

impl Cast {
    pub(crate) fn new(from: DType, to: DType) -> Result<Self> {
        Ok(Self(Expr::input(0).cast(to).compile(&[from])?))
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes()
    }
}

/// The bytes of scratch that copies of these lengths take.
pub(crate) fn bytes_for(lens: impl IntoIterator<Item = usize>) -> usize {
    let lines = lens.into_iter().map(|len| len.div_ceil(LINE)).fold(0, usize::saturating_add);
    lines.saturating_mul(LINE * size_of::<f32>())
}

/// A vertex's scratch, from which copies are taken. The rest serves the kernels.
pub(crate) struct Stage<'a> {
    level: SimdLevel,
    free: &'a mut [f32],
}

impl<'a> Stage<'a> {
    pub(crate) fn new(level: SimdLevel, scratch: &'a mut [f32]) -> Self {
        Self { level, free: scratch }
    }

    pub(crate) fn take(&mut self, len: usize) -> &'a mut [f32] {
        let lines = self.free.split_off_mut(..len.next_multiple_of(LINE));
        &mut lines.expect("the codelet counted its copies")[..len]
    }

    pub(crate) fn rest(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self.free)
    }

    pub(crate) fn cast(
        &mut self,
        cast: &Cast,
        from: View<'_>,
        to: ViewMut<'_>,
    ) -> Result<(), CodeletError> {
        Ok(cast.0.run(self.level, &[from], to, self.rest())?)
    }

    /// The elements of `view` in row-major order: its own memory if that will do, or else a copy.
    pub(crate) fn read(&mut self, widen: &Cast, view: View<'a>) -> Result<&'a [f32], CodeletError> {
        if view.dtype() == DType::F32 && view.layout().is_contiguous() {
            return Ok(view.as_slice()?);
        }
        let copy = self.take(view.len());
        self.cast(widen, view, ViewMut::new(copy, view.shape())?)?;
        Ok(copy)
    }

    /// Lets `fill` write the elements of `view` in row-major order, through a copy if need be.
    pub(crate) fn write(
        &mut self,
        narrow: &Cast,
        view: ViewMut<'_>,
        fill: impl FnOnce(&mut [f32]),
    ) -> Result<(), CodeletError> {
        if view.dtype() == DType::F32 && view.layout().is_contiguous() {
            fill(view.into_slice()?);
            return Ok(());
        }
        let copy = self.take(view.len());
        fill(copy);
        self.cast(narrow, View::new(copy, view.shape())?, view)
    }
}
