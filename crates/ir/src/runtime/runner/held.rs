//! One tensor of a state, kept so that it can grow where it lies.

use formats::{Array, ArrayView};
use tilegraph::with_element;

use crate::Result;

#[derive(Clone)]
pub(super) struct HeldTensor {
    pub(super) shape: Vec<usize>,
    /// The dimension that is stored first. The others keep their order.
    first: usize,
    /// The elements, and then any spare room.
    buffer: Array,
}

impl HeldTensor {
    pub(super) fn new(array: Array) -> Self {
        Self { shape: array.shape().into(), first: 0, buffer: array }
    }

    /// Its type and shape. The elements are in row-major order only if dimension 0 is first.
    pub(super) fn view(&self) -> Result<ArrayView<'_>> {
        let len = self.shape.iter().product();
        with_element!(self.buffer.dtype(), T => Ok(ArrayView::new(&self.shape, &self.buffer.as_slice::<T>()?[..len])?))
    }

    pub(super) fn to_array(&self) -> Result<Array> {
        let mut array = Array::zeros(self.buffer.dtype(), &self.shape)?;
        if !array.is_empty() && self.first > 0 {
            let (rows, columns) =
                (self.shape[self.first], self.shape[..self.first].iter().product());
            transpose(self.view()?.as_bytes(), [rows, columns], array.as_mut_bytes());
        } else {
            array.as_mut_bytes().copy_from_slice(self.view()?.as_bytes());
        }
        Ok(array)
    }

    /// Stores dimension `dim` first, which changes no value.
    pub(super) fn put_first(&mut self, dim: usize) -> Result<()> {
        if self.first != dim && self.first > 0 {
            *self = Self::new(self.to_array()?);
        }
        if self.first != dim && !self.shape.contains(&0) {
            let (mut buffer, rows) = (
                Array::zeros(self.buffer.dtype(), &self.shape)?,
                self.shape[..dim].iter().product(),
            );
            transpose(self.view()?.as_bytes(), [rows, self.shape[dim]], buffer.as_mut_bytes());
            self.buffer = buffer;
        }
        self.first = dim;
        Ok(())
    }

    /// Its first `bytes`, for which it makes room if need be. Doubling keeps the copying linear.
    pub(super) fn room_for(&mut self, bytes: usize) -> Result<&mut [u8]> {
        let (dtype, has) = (self.buffer.dtype(), self.buffer.as_bytes().len());
        if has < bytes {
            let mut buffer = Array::zeros(dtype, &[bytes.max(2 * has) / dtype.size()])?;
            let kept = self.view()?.as_bytes();
            buffer.as_mut_bytes()[..kept.len()].copy_from_slice(kept);
            self.buffer = buffer;
        }
        Ok(&mut self.buffer.as_mut_bytes()[..bytes])
    }
}

/// Transposes a matrix whose elements are equal runs of bytes.
fn transpose(from: &[u8], [rows, columns]: [usize; 2], to: &mut [u8]) {
    let run = from.len() / (rows * columns);
    for (index, element) in from.chunks_exact(run).enumerate() {
        to[(index % columns * rows + index / columns) * run..][..run].copy_from_slice(element);
    }
}
