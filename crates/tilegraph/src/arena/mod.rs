//! Memory, and every access to it. All of the crate's pointers are here.
//!
//! What makes them sound:
//! - **Bounds.** Compiling checks every strided access against its variable, and gives each
//!   variable that can be reached an aligned range of a buffer.
//! - **Races.** A [`Step`](crate::compile::Step) exists only if no element that one field writes
//!   is used by another. Variables used by one step are live together, so they share no bytes.
//!   Between steps, only the thread that holds the [`Frame`] touches memory.
//! - **Other runs.** A frame has its arena and state to itself, holds the locks of shared buffers,
//!   and borrows the caller's slices. Constants and inputs are never written.
//! - **Values.** Buffers start as zeros and every bit pattern is a valid element, so stale memory
//!   can give a wrong number but never undefined behaviour.

#![allow(unsafe_code)]

mod binding;
mod buffer;
mod frame;
mod shared;
mod vertex;

pub use binding::Binding;
pub(crate) use buffer::{ALIGNMENT, Buffer, zeroed_vec};
pub(crate) use frame::{Frame, Memory, panic_message};
pub(crate) use shared::{SharedBuffer, Slabs};
pub use vertex::Vertex;

use kernels::{SimdLevel, View, ViewMut};

use crate::Result;
use crate::graph::Transfer;
use crate::tensor::VariableId;

/// Copies a tensor's elements to `dense`, in row-major order.
///
/// # Safety
/// `base` gives the start of each variable, whose elements in the transfer nothing is writing.
/// `dense` is aligned, has room for the tensor, and is not otherwise in use.
unsafe fn gather(
    simd: SimdLevel,
    transfer: &Transfer,
    base: impl Fn(VariableId) -> *mut u8,
    dense: *mut u8,
) -> Result<()> {
    let (dtype, size) = (transfer.info.dtype(), transfer.info.dtype().size());
    transfer.moves.iter().try_for_each(|step| {
        let from = base(step.place.variable).wrapping_add(step.place.offset * size);
        let to = dense.wrapping_add(step.first_position * size);
        // SAFETY: the caller vouches for both sides, and a move names each position once.
        let (from, to) = unsafe {
            (
                View::from_raw(from, dtype, step.place.layout),
                ViewMut::from_raw(to, dtype, step.positions),
            )
        };
        Ok(kernels::copy(simd, from, to)?)
    })
}

/// Copies `dense`, in row-major order, to a tensor's elements.
///
/// # Safety
/// `base` gives the start of each variable. The transfer is of a writable tensor, whose elements
/// are not otherwise in use. `dense` is aligned and holds the tensor, and nothing is writing it.
unsafe fn scatter(
    simd: SimdLevel,
    transfer: &Transfer,
    base: impl Fn(VariableId) -> *mut u8,
    dense: *const u8,
) -> Result<()> {
    let (dtype, size) = (transfer.info.dtype(), transfer.info.dtype().size());
    transfer.moves.iter().try_for_each(|step| {
        let from = dense.wrapping_add(step.first_position * size);
        let to = base(step.place.variable).wrapping_add(step.place.offset * size);
        // SAFETY: the caller vouches for both sides.
        let (from, to) = unsafe {
            (
                View::from_raw(from, dtype, step.positions),
                ViewMut::from_raw(to, dtype, step.place.layout),
            )
        };
        Ok(kernels::copy(simd, from, to)?)
    })
}

/// Panics unless `dense` is exactly the row-major form of the transfer's tensor.
fn assert_holds(dense: &[u8], transfer: &Transfer) {
    let aligned =
        dense.is_empty() || dense.as_ptr().addr().is_multiple_of(transfer.info.dtype().size());
    assert!(aligned && dense.len() == transfer.bytes(), "a buffer does not suit {}", transfer.info);
}
