//! Copying a two-dimensional array of runs.

use super::nest::Axis;

/// Bytes in a cache line.
pub(super) const LINE: usize = 64;

/// Two loops around a copy of `run` neighbouring bytes.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub(super) run: usize,
    /// The axis along which the destination advances least.
    pub(super) inner: Axis,
    pub(super) outer: Axis,
}

/// Copies a plane from one address to another. The plane must be the one that the mover was
/// selected for, readable at the first address and writable at the second, without overlap.
pub(super) type Mover = unsafe fn(&Plane, *const u8, *mut u8);

/// A mover that suits any plane.
#[inline]
pub(super) fn select(plane: &Plane) -> Mover {
    let repeats = plane.inner.from == 0 && plane.inner.to == plane.run as isize;
    match plane.run {
        1 if repeats => repeat::<1>,
        2 if repeats => repeat::<2>,
        4 if repeats => repeat::<4>,
        8 if repeats => repeat::<8>,
        1 => exact::<1>,
        2 => exact::<2>,
        4 => exact::<4>,
        8 => exact::<8>,
        16 => exact::<16>,
        32 => exact::<32>,
        64 => exact::<64>,
        3 => both_ends::<2>,
        5..8 => both_ends::<4>,
        9..16 => both_ends::<8>,
        17..32 => both_ends::<16>,
        33..64 => both_ends::<32>,
        65..=128 => both_ends::<64>,
        _ => long,
    }
}

/// Runs of `N` bytes.
unsafe fn exact<const N: usize>(plane: &Plane, from: *const u8, to: *mut u8) {
    // SAFETY: each call copies one of the plane's runs.
    for_each_run(*plane, from, to, |from, to| unsafe { to.copy_from_nonoverlapping(from, N) });
}

/// Runs of between `N` and `2 * N` bytes, as two moves that overlap.
unsafe fn both_ends<const N: usize>(plane: &Plane, from: *const u8, to: *mut u8) {
    let tail = plane.run - N;
    // SAFETY: both moves lie within one of the plane's runs.
    for_each_run(*plane, from, to, |from, to| unsafe {
        to.copy_from_nonoverlapping(from, N);
        to.add(tail).copy_from_nonoverlapping(from.add(tail), N);
    });
}

/// Runs that repay a call of `memcpy`.
unsafe fn long(plane: &Plane, from: *const u8, to: *mut u8) {
    let run = plane.run;
    // SAFETY: each call copies one of the plane's runs.
    for_each_run(*plane, from, to, |from, to| unsafe { to.copy_from_nonoverlapping(from, run) });
}

/// Dense rows that each repeat one run of `N` bytes.
unsafe fn repeat<const N: usize>(plane: &Plane, from: *const u8, to: *mut u8) {
    let Plane { inner, outer, .. } = *plane;
    for row in 0..outer.count as isize {
        // SAFETY: the destination's row is `inner.count` neighbouring runs of the plane.
        unsafe {
            let value = from.offset(row * outer.from).cast::<[u8; N]>().read();
            std::slice::from_raw_parts_mut(to.offset(row * outer.to).cast(), inner.count)
                .fill(value);
        }
    }
}

#[inline(always)]
fn for_each_run(plane: Plane, from: *const u8, to: *mut u8, copy: impl Fn(*const u8, *mut u8)) {
    /// Runs of the inner axis in a band, and so source lines in use at once.
    const BAND: usize = 16;
    let Plane { run, mut inner, mut outer } = plane;
    if inner.count < 4 && outer.count > inner.count && outer.to <= LINE as isize {
        // A loop of two or three turns costs more than it copies.
        std::mem::swap(&mut inner, &mut outer);
    }
    // Where the source is denser along the outer axis, a band's lines serve several turns of it.
    let crosses = outer.count > 1 && outer.from != 0 && outer.from.abs() < inner.from.abs();
    let band = if crosses {
        BAND.max(LINE / run)
    } else if outer.to < inner.to {
        BAND * BAND
    } else {
        inner.count
    };
    let mut first = 0;
    while first < inner.count {
        let count = band.min(inner.count - first);
        for row in 0..outer.count as isize {
            let mut from = from.wrapping_offset(row * outer.from + first as isize * inner.from);
            let mut to = to.wrapping_offset(row * outer.to + first as isize * inner.to);
            for _ in 0..count {
                copy(from, to);
                (from, to) = (from.wrapping_offset(inner.from), to.wrapping_offset(inner.to));
            }
        }
        first += count;
    }
}
