//! Products whose blocks are single elements.

#![expect(clippy::needless_range_loop, reason = "the indices also make addresses")]

use super::bucket::{Run, Section};
use super::sweep::{Pass, from_column, sweep, vector_at};
use super::values::{Values, WIDENED};
use crate::gemm::microkernel::Rows;
use crate::vector::{LINE, Vector, prefetch, prefetch_far};

/// How many turns ahead a pass prefetches its sums.
const LEAD: usize = 2;
/// How many bytes ahead it fetches indices: about a section, which is checked whole before its use.
const INDICES_AHEAD: usize = 16 << 10;

/// What a product's pass works on. Both sets of rows start at the section's corner.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub(super) section: Section<'a>,
    pub(super) values: Values,
    pub(super) dense: Rows,
    pub(super) sums: Rows,
}

/// Some of a run, whose values are `f32`s.
#[derive(Clone, Copy)]
struct Piece<'a> {
    length: usize,
    rows: &'a [u16],
    columns: &'a [u16],
    values: *const f32,
    dense: Rows,
    sums: Rows,
}

impl Piece<'_> {
    #[inline(always)]
    fn at_column(self, column: usize) -> Self {
        Self {
            dense: from_column(self.dense, column),
            sums: from_column(self.sums, column),
            ..self
        }
    }
}

/// Adds a section's product to `width` columns of the sums.
///
/// # Safety
/// As for [`sweep`], and the values must hold the section's slots.
pub(super) unsafe fn add<V: Vector>(operands: Operands<'_>, transposed: bool, width: usize) {
    let Operands { section, values, dense, sums } = operands;
    let mut floats = values.floats(section.end_slot());
    for Run { length, mut rows, mut columns, first_slot: mut slot } in section.runs() {
        // What is left of the first row.
        let mut left = length;
        while !rows.is_empty() {
            // SAFETY: these slots are the section's, in order, and the caller vouches for the rest.
            unsafe {
                let (values, ready) = floats.at::<V>(slot, left.min(WIDENED));
                // A piece is some whole rows, or a part of one long row.
                let (count, taken) = match left == length && ready >= length {
                    true if ready >= columns.len() => (rows.len(), length),
                    true => (ready / length, length),
                    false => (1, ready.min(left)),
                };
                let (own, later) = columns.split_at(count * taken);
                let piece = Piece {
                    length: taken,
                    rows: &rows[..count],
                    columns: own,
                    values,
                    dense,
                    sums,
                };
                match transposed {
                    false => sweep::<V>(&Gather(piece), width),
                    true => sweep::<V>(&Scatter(piece), width),
                }
                (columns, slot, left) = (later, slot + own.len(), left - taken);
                if left == 0 {
                    (rows, left) = (&rows[count..], length);
                }
            }
        }
    }
}

/// `sums[row] += value × dense[column]`, with the sums in registers.
struct Gather<'a>(Piece<'a>);

impl Pass for Gather<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize>(&self, column: usize) {
        let piece = self.0.at_column(column);
        // SAFETY: the caller's promise is the same.
        unsafe {
            // A narrow pass takes several rows, to keep enough independent sums in flight.
            let done = match N {
                8 => 0,
                4 => gather::<V, N, 2>(&piece, 0),
                _ => gather::<V, N, 4>(&piece, 0),
            };
            gather::<V, N, 1>(&piece, done);
        }
    }
}

/// Does the piece's rows from `next` on, `ROWS` at a time, and returns the first that is left.
#[inline(always)]
unsafe fn gather<V: Vector, const N: usize, const ROWS: usize>(
    piece: &Piece<'_>,
    mut next: usize,
) -> usize {
    let Piece { length, values, dense, sums: to, .. } = *piece;
    while let Some(&rows) = piece.rows[next..].first_chunk::<ROWS>() {
        // Sorting by length scatters the rows, so the hardware cannot foresee them.
        if let Some(later) =
            piece.rows.get(next + LEAD * ROWS..).and_then(<[_]>::first_chunk::<ROWS>)
        {
            for &row in later {
                for vector in (0..N).step_by(LINE / size_of::<f32>() / V::LANES) {
                    prefetch(vector_at::<V>(to, row.into(), vector));
                }
            }
        }
        // SAFETY: the section's check proved that the run has `length` columns and slots for each
        // row, and that its indices are those for which the caller vouches.
        unsafe {
            let columns = piece.columns.as_ptr().add(next * length);
            let values = values.add(next * length);
            prefetch(values.wrapping_byte_add(8 * LINE));
            prefetch_far(columns.wrapping_byte_add(INDICES_AHEAD));
            let mut sums = [[V::splat(0.0); N]; ROWS];
            for row in 0..ROWS {
                for vector in 0..N {
                    sums[row][vector] = V::load(vector_at::<V>(to, rows[row].into(), vector));
                }
            }
            for step in 0..length {
                for row in 0..ROWS {
                    let at = row * length + step;
                    let (value, column) = (V::splat(*values.add(at)), *columns.add(at));
                    for vector in 0..N {
                        let factor = V::load(vector_at::<V>(dense, column.into(), vector));
                        sums[row][vector] = value.mul_add(factor, sums[row][vector]);
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..N {
                    sums[row][vector].store(vector_at::<V>(to, rows[row].into(), vector));
                }
            }
        }
        next += ROWS;
    }
    next
}

/// `sums[column] += value × dense[row]`, with the dense row in registers: the transposed product.
struct Scatter<'a>(Piece<'a>);

impl Pass for Scatter<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector, const N: usize>(&self, column: usize) {
        let Piece { length, rows, columns, values, dense, sums } = self.0.at_column(column);
        for (index, &row) in rows.iter().enumerate() {
            // SAFETY: as in `gather`.
            unsafe {
                let mut held = [V::splat(0.0); N];
                for vector in 0..N {
                    held[vector] = V::load(vector_at::<V>(dense, row.into(), vector));
                }
                for at in index * length..(index + 1) * length {
                    let value = V::splat(*values.add(at));
                    let column = usize::from(*columns.get_unchecked(at));
                    for vector in 0..N {
                        let sum = vector_at::<V>(sums, column, vector);
                        value.mul_add(held[vector], V::load(sum)).store(sum);
                    }
                }
            }
        }
    }
}
