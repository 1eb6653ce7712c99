//! Moving matrices of any float type and strides to and from dense rows in scratch.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::arithmetic::Real;
use crate::math::{narrow_bf16, narrow_f16, widen_bf16, widen_f16};
use crate::{DType, Element, Error, Layout, Result, SimdLevel, View, ViewMut, copy};

/// The alignment of each buffer: a cache line.
pub(super) const ALIGNMENT: usize = 64;

/// Scratch that is handed out a buffer at a time.
pub(super) struct Scratch<'a>(pub(super) &'a mut [u8]);

impl<'a> Scratch<'a> {
    /// `bytes`, unless there are fewer than `needed`.
    pub(super) fn new(kernel: &'static str, bytes: &'a mut [u8], needed: usize) -> Result<Self> {
        if bytes.len() < needed {
            return Err(Error::ScratchTooSmall { kernel, needed, given: bytes.len() });
        }
        Ok(Self(bytes))
    }

    /// Uses up `len` elements and less than [`ALIGNMENT`] bytes more.
    pub(super) fn take<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        let skipped = self.0.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let taken = self.0.split_off_mut(..skipped + len * size_of::<T>());
        cast_slice_mut(&mut taken.expect("the scratch was measured")[skipped..])
    }
}

/// Converts between views and rows that start `pitch` elements apart.
pub(super) struct Stager<'a> {
    pub(super) level: SimdLevel,
    /// Room for a 16-bit copy of the largest buffer.
    pub(super) halves: &'a mut [u16],
}

impl Stager<'_> {
    /// Fills the start of `to` from a matrix, with zeros between the rows.
    #[inline(never)]
    pub(super) fn read<S: Real>(&mut self, from: View, to: &mut [S], pitch: usize) -> Result<()> {
        let (level, dtype) = (self.level, from.dtype());
        let to = &mut to[..from.shape()[0] * pitch];
        if dtype == S::DTYPE {
            return gather(level, from, to, pitch);
        }
        let from = from.reinterpret(DType::U16)?;
        let halves = if from.layout().is_contiguous() && from.shape()[1] == pitch {
            from.as_slice::<u16>()?
        } else {
            let halves = &mut self.halves[..to.len()];
            gather(level, from, halves, pitch)?;
            halves
        };
        match dtype {
            DType::F16 => widen_f16(level, cast_slice(halves), cast_slice_mut(to)),
            _ => widen_bf16(level, cast_slice(halves), cast_slice_mut(to)),
        }
        Ok(())
    }

    /// Fills a matrix from the start of `from`.
    #[inline(never)]
    pub(super) fn write<S: Real>(&mut self, from: &[S], pitch: usize, to: ViewMut) -> Result<()> {
        let (level, dtype, layout) = (self.level, to.dtype(), pitched(to.shape(), pitch)?);
        let from = &from[..to.shape()[0] * pitch];
        if dtype == S::DTYPE {
            return copy(level, View::strided(from, 0, layout)?, to);
        }
        let narrow = |halves: &mut [u16]| match dtype {
            DType::F16 => narrow_f16(level, cast_slice(from), cast_slice_mut(halves)),
            _ => narrow_bf16(level, cast_slice(from), cast_slice_mut(halves)),
        };
        let to = to.reinterpret(DType::U16)?;
        if to.layout().is_contiguous() && to.shape()[1] == pitch {
            narrow(to.into_slice()?);
            return Ok(());
        }
        narrow(self.halves);
        copy(level, View::strided(self.halves, 0, layout)?, to)
    }
}

fn gather<T: Element>(level: SimdLevel, from: View, to: &mut [T], pitch: usize) -> Result<()> {
    if from.shape()[1] < pitch {
        to.fill(T::zeroed());
    }
    copy(level, from, ViewMut::strided(to, 0, pitched(from.shape(), pitch)?)?)
}

fn pitched(shape: &[usize], pitch: usize) -> Result<Layout> {
    Layout::new(shape, &[pitch as isize, 1])
}
