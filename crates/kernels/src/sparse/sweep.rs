//! Covering the columns of a panel with passes, each a fixed number of registers wide.

use half::{bf16, f16};

use crate::gemm::microkernel::Rows;
use crate::vector::Vector;

/// The most lanes that a vector has.
pub(super) const MAX_LANES: usize = 16;

/// Columns in a panel: eight vectors hide a multiply-add's latency, and more than 64 columns leave
/// too few rows in the first-level cache.
pub(super) const fn panel_width<V: Vector>() -> usize {
    if V::LANES > 8 { 64 } else { 8 * V::LANES }
}

/// One section's work on some columns of a panel.
pub(super) trait Pass {
    /// Does `N` vectors from `column` on. It must be `#[inline(always)]`.
    ///
    /// # Safety
    /// The CPU must have `V`'s instructions, and those columns must exist in every row that the
    /// section names.
    unsafe fn run<V: Vector, const N: usize>(&self, column: usize);
}

/// Runs `pass` over `width` columns, at most a panel, with the widest passes first.
///
/// # Safety
/// As for [`Pass::run`], for all the columns.
pub(super) unsafe fn sweep<V: Vector>(pass: &impl Pass, width: usize) {
    let mut column = 0;
    macro_rules! passes {
        ($($V:ty: $N:literal),*) => {$(
            if const { $N * <$V>::LANES <= panel_width::<V>() } {
                while width - column >= $N * <$V>::LANES {
                    // SAFETY: these columns lie below `width`.
                    unsafe { V::enter(#[inline(always)] || pass.run::<$V, $N>(column)) };
                    column += $N * <$V>::LANES;
                }
            }
        )*};
    }
    passes!(V: 8, V: 4, V: 2, V: 1, Lane<V>: 4, Lane<V>: 2, Lane<V>: 1);
}

/// The address of a vector in a row of `f32`s.
#[inline(always)]
pub(super) fn vector_at<V: Vector>(rows: Rows, row: usize, vector: usize) -> *mut f32 {
    rows.row(row).cast::<f32>().wrapping_add(vector * V::LANES)
}

/// The same rows of `f32`s, from `column` on.
#[inline(always)]
pub(super) fn from_column(rows: Rows, column: usize) -> Rows {
    rows.shift((column * size_of::<f32>()) as isize)
}

/// A vector of one element. It uses `V`'s arithmetic, so a column has the same bits in either.
#[derive(Clone, Copy)]
struct Lane<V>(V);

// SAFETY, for each block: the caller vouches for the instructions and for one element behind the
// pointer, and the arrays are as long as any vector.
#[allow(clippy::undocumented_unsafe_blocks, reason = "they share the comment above")]
impl<V: Vector> Vector for Lane<V> {
    const LANES: usize = 1;
    const TILE_ROWS: usize = V::TILE_ROWS;
    const TILE_VECTORS: usize = V::TILE_VECTORS;
    type Mover = V::Mover;

    unsafe fn enter(body: impl FnOnce()) {
        unsafe { V::enter(body) }
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        unsafe { Self(V::splat(value)) }
    }

    #[inline(always)]
    unsafe fn clamp(self, low: Self, high: Self) -> Self {
        unsafe { Self(self.0.clamp(low.0, high.0)) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        unsafe { Self::splat(from.read()) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        unsafe { Self(V::load_f16([from.read(); MAX_LANES].as_ptr())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        unsafe { Self::splat(f32::from_bits(u32::from(from.read().to_bits()) << 16)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        let mut lanes = [0.0; MAX_LANES];
        unsafe {
            self.0.store(lanes.as_mut_ptr());
            to.write(lanes[0]);
        }
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        unsafe { Self(self.0.mul_add(factor.0, addend.0)) }
    }
}
