//! The inputs of the workloads, bit for bit those of the peers (see `peers.py --list`).

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use memmap2::MmapMut;

/// A slice in memory like that of the peers' arrays: on a cache line and, as NumPy asks of Linux
/// from 4 MiB up, in huge pages. Use it for every input and output of a workload.
#[derive(Debug)]
pub struct Buffer<T> {
    memory: MmapMut,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// `len` zeros.
    ///
    /// # Panics
    /// If memory runs out.
    pub fn zeros(len: usize) -> Self {
        let memory = MmapMut::map_anon(len.saturating_mul(size_of::<T>())).expect("out of memory");
        #[cfg(target_os = "linux")]
        if memory.len() >= 4 << 20 {
            // Where this is refused, it is refused to NumPy too.
            let _ = memory.advise(memmap2::Advice::HugePage);
        }
        Self { memory, element: PhantomData }
    }

    /// `len` elements, each computed from its position.
    pub fn from_fn(len: usize, mut element: impl FnMut(usize) -> T) -> Self {
        let mut buffer = Self::zeros(len);
        buffer.iter_mut().enumerate().for_each(|(i, slot)| *slot = element(i));
        buffer
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.memory)
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.memory)
    }
}

fn hash(stream: u32, index: usize) -> u32 {
    let h = (index as u32).wrapping_add(stream.wrapping_mul(0x9E37_79B9));
    let h = (h ^ h >> 16).wrapping_mul(0x7FEB_352D);
    let h = (h ^ h >> 15).wrapping_mul(0x846C_A68B);
    h ^ h >> 16
}

/// `U(stream)`: values between -1 and 1.
pub fn uniform(stream: u32, len: usize) -> Buffer<f32> {
    uniform_in(stream, len, -1.0, 1.0)
}

/// `U(stream, low, high)`. The bounds are `f64` because Python subtracts them before it rounds.
pub fn uniform_in(stream: u32, len: usize, low: f64, high: f64) -> Buffer<f32> {
    let (low, width) = (low as f32, (high - low) as f32);
    let unit = |i| ((hash(stream, i) >> 9) as f32 + 0.5) / (1 << 23) as f32;
    Buffer::from_fn(len, |i| low + width * unit(i))
}

/// `I(stream, limit)`: integers from 0 to `limit - 1`.
pub fn integers(stream: u32, len: usize, limit: u32) -> Buffer<u32> {
    Buffer::from_fn(len, |i| hash(stream, i) % limit)
}

/// The 256 values of a row-major, non-empty output that are compared with the peers'.
pub fn sample<T: Copy + Into<f64>>(output: &[T]) -> Vec<f64> {
    (0..256).map(|i| output[hash(9, i) as usize % output.len()].into()).collect()
}
