//! Choosing the blocks of a product, and the scratch that they need.
//!
//! A block of the right operand stays in the second-level cache while strips of the left one, each
//! a tile high, pass over it from the first-level cache. So a left operand with dense `f32` rows
//! needs no packing, and the output is written along its rows.

use super::matrix::Matrix;
use super::microkernel::widest;
use super::vector::{LINE, Vector};
use crate::{CacheSizes, DType};

/// `f32`s in a cache line. Rows and panels in scratch are this much longer than they need be, so
/// that their starts fall in different cache sets.
const SKEW: usize = LINE / size_of::<f32>();
/// Rows of the left operand that are packed at once: whole tiles, and whole lines of a transpose.
pub(super) const PACKED_ROWS: usize = 48;
/// Up to this many strips, a product is bound by reading its right operand.
const FEW_STRIPS: usize = 3;
/// Rows of an unpacked right operand that are read side by side. More would share a cache set.
const STREAMS: usize = 8;

/// The largest blocks that the caches allow, in `f32`s.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    depth: usize,
    columns: usize,
    rhs: usize,
    sums: usize,
}

impl Limits {
    pub(super) fn new<V: Vector>(caches: CacheSizes) -> Self {
        let (l1, l2) = (caches.l1() / size_of::<f32>(), caches.l2() / size_of::<f32>());
        let depth = (l1 / 32).next_multiple_of(SKEW);
        let columns = (l1 / 8).next_multiple_of(V::WIDTH);
        let rhs = (l2 / 2).max(depth * V::WIDTH);
        Self { depth, columns, rhs, sums: l2.max(V::TILE_ROWS * (columns + SKEW)) }
    }

    /// `f32`s of scratch that serve every plan for these or smaller sizes.
    pub(super) fn scratch<V: Vector>(self, m: usize, k: usize, n: usize) -> usize {
        let depth = k.min(self.depth);
        let columns = n.min(self.columns).next_multiple_of(V::WIDTH);
        let lhs = m.min(PACKED_ROWS) * (depth.next_multiple_of(SKEW) + SKEW);
        let rhs = (depth * columns).min(self.rhs) + columns / V::WIDTH * 2 * SKEW;
        lhs + rhs + m.saturating_mul(columns + SKEW).min(self.sums)
    }
}

/// How one product is cut up.
pub(super) struct Plan {
    /// Rows whose sums are carried from one block of the inner dimension to the next.
    pub(super) rows: usize,
    /// Steps of the inner dimension in a block.
    pub(super) depth: usize,
    /// Columns in a block: whole panels.
    pub(super) columns: usize,
    /// Whether the left operand goes through scratch.
    pub(super) packs_lhs: bool,
    /// The columns of the right operand before this one are read where they lie: whole panels.
    pub(super) first_packed_column: usize,
}

impl Plan {
    /// The plan for operands that are not empty.
    pub(super) fn new<V: Vector>(limits: Limits, lhs: &Matrix, rhs: &Matrix) -> Self {
        let (m, k, n) = (lhs.rows, lhs.columns, rhs.columns);
        let few_strips = m <= FEW_STRIPS * V::TILE_ROWS;
        let packs_lhs = lhs.dtype != DType::F32 || !lhs.has_dense_rows();
        let readable = match rhs.panels {
            _ if !rhs.has_dense_rows() => 0,
            Some(panels) if panels.width == V::WIDTH => n.next_multiple_of(V::WIDTH),
            Some(_) => 0,
            None => n / V::WIDTH * V::WIDTH,
        };
        let compact = rhs.row_stride.unsigned_abs() <= V::WIDTH * size_of::<f32>();
        let small = k.saturating_mul(rhs.row_stride.unsigned_abs()) <= limits.depth * 2 * LINE;
        let in_place = (compact || small) && (few_strips || rhs.dtype == DType::F32);
        let streamed = !in_place && readable > 0 && m <= V::TILE_ROWS;

        let depth = even_share(k, if streamed { STREAMS } else { limits.depth }, STREAMS);
        let widest_block = if few_strips
            && !streamed
            && !packs_lhs
            && (in_place && readable > 0 || !rhs.has_dense_rows())
        {
            // Little is reused, so few and long runs of memory matter most.
            widest::<V>(m) * V::LANES
        } else {
            limits.columns
        };
        let fitting = widest_block.min(limits.columns).min(limits.rhs / depth);
        let columns =
            even_share(n, fitting / V::WIDTH * V::WIDTH, V::WIDTH).next_multiple_of(V::WIDTH);
        let carried_rows = limits.sums / (columns + SKEW) / V::TILE_ROWS * V::TILE_ROWS;
        Self {
            rows: if depth == k { m } else { even_share(m, carried_rows, V::TILE_ROWS) },
            depth,
            columns,
            packs_lhs,
            first_packed_column: if in_place || streamed { readable } else { 0 },
        }
    }

    /// `f32`s from one packed row of the left operand to the next.
    pub(super) fn lhs_stride(&self) -> usize {
        self.depth.next_multiple_of(SKEW) + SKEW
    }

    /// `f32`s from one packed panel of the right operand to the next.
    pub(super) fn panel_stride<V: Vector>(&self) -> usize {
        (self.depth * V::WIDTH).next_multiple_of(SKEW) + SKEW
    }

    /// `f32`s from one row of sums to the next.
    pub(super) fn sums_stride(&self) -> usize {
        self.columns + SKEW
    }
}

/// The size that cuts `total` into the fewest near-equal parts of at most `limit`. It is `total`
/// or, like `limit`, a multiple of `grain`.
#[inline(always)]
fn even_share(total: usize, limit: usize, grain: usize) -> usize {
    if total <= limit {
        total
    } else {
        total.div_ceil(total.div_ceil(limit)).next_multiple_of(grain)
    }
}
