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
/// Rows of a transposed left operand that are packed at once: whole tiles and whole cache lines.
const TRANSPOSED_ROWS: usize = 48;
/// Up to this many strips, a product is bound by reading its right operand.
pub(super) const FEW_STRIPS: usize = 3;
/// Rows of a streamed right operand that are read side by side.
const STREAMS: usize = 8;
/// Up to this many strips, widening a 16-bit panel in each costs less than packing it once.
const WIDENING_STRIPS: usize = 12;

/// The largest blocks that the caches allow, in `f32`s.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The depth at which a strip and a panel share the first-level cache.
    shallow: usize,
    /// The depth at which a strip alone fills most of it.
    deep: usize,
    columns: usize,
    streamed_columns: usize,
    rhs: usize,
    sums: usize,
}

impl Limits {
    pub(super) fn new<V: Vector>(caches: CacheSizes) -> Self {
        let (l1, l2) = (caches.l1() / size_of::<f32>(), caches.l2() / size_of::<f32>());
        let shallow = (l1 / 32).next_multiple_of(4 * STREAMS);
        let deep = 4 * shallow;
        let columns = (l1 / 8).next_multiple_of(V::WIDTH);
        let streamed_columns = (l1 / 2).next_multiple_of(V::WIDTH);
        let rhs = (l2 / 2).max(deep * V::WIDTH);
        let sums = l2.max(V::TILE_ROWS * (streamed_columns + SKEW));
        Self { shallow, deep, columns, streamed_columns, rhs, sums }
    }

    /// `f32`s of scratch that serve every plan for these or smaller sizes.
    pub(super) fn scratch<V: Vector>(self, m: usize, k: usize, n: usize) -> usize {
        let strip =
            |rows: usize, depth: usize| m.min(rows) * (k.min(depth).next_multiple_of(SKEW) + SKEW);
        let lhs = strip(TRANSPOSED_ROWS, self.shallow).max(strip(V::TILE_ROWS, self.deep));
        let padded = |limit: usize| n.min(limit).next_multiple_of(V::WIDTH);
        let packed = padded(self.columns);
        let rhs = k.saturating_mul(packed).min(self.rhs) + packed / V::WIDTH * 2 * SKEW;
        lhs + rhs + m.saturating_mul(padded(self.streamed_columns) + SKEW).min(self.sums)
    }

    /// Whether `matrix` spans no more than the first-level cache, so that packing gains nothing.
    #[inline(always)]
    pub(super) fn is_small(self, matrix: &Matrix) -> bool {
        let row_bytes = matrix
            .row_stride
            .unsigned_abs()
            .max(matrix.columns.saturating_mul(matrix.dtype.size()));
        matrix.rows.saturating_mul(row_bytes) <= self.shallow * 2 * LINE
    }

    /// The depth at which all `n` columns fit one block, kept between `shallow` and `deep`.
    fn depth_for<V: Vector>(self, n: usize) -> usize {
        (self.rhs / n.next_multiple_of(V::WIDTH) / STREAMS * STREAMS).clamp(self.shallow, self.deep)
    }
}

/// How the right operand reaches the registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// Copied into scratch, a block at a time.
    Packed,
    /// Read where it lies, as it is prepacked or small.
    InPlace,
    /// Read where it lies, a few long rows at a time, as it is used only once.
    Streamed,
    /// Read where it lies, down its columns, for a left operand of one row.
    Transposed,
}

impl Route {
    fn choose<V: Vector>(limits: Limits, strips: usize, lhs: &Matrix, rhs: &Matrix) -> Self {
        let whole_panel =
            rhs.panels.map_or(rhs.columns >= V::WIDTH, |panels| panels.width == V::WIDTH);
        let compact =
            rhs.row_stride.unsigned_abs() <= V::WIDTH * size_of::<f32>() || limits.is_small(rhs);
        let cheap_to_reread = rhs.dtype == DType::F32 || strips <= WIDENING_STRIPS;
        match (whole_panel, rhs.has_dense_rows()) {
            (true, true) if compact && cheap_to_reread => Self::InPlace,
            (true, true) if strips <= 1 => Self::Streamed,
            (true, false) if lhs.rows == 1 && rhs.has_dense_columns() && rhs.panels.is_none() => {
                Self::Transposed
            }
            _ => Self::Packed,
        }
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
    /// Rows of the left operand that are packed at once, unless it is read where it lies.
    pub(super) packed_rows: Option<usize>,
    pub(super) route: Route,
    /// The columns before this one take the route, and any short panel after them is packed.
    pub(super) first_packed_column: usize,
}

impl Plan {
    /// The plan for operands that are not empty.
    #[inline(always)]
    pub(super) fn new<V: Vector>(limits: Limits, lhs: &Matrix, rhs: &Matrix) -> Self {
        let (m, k, n) = (lhs.rows, lhs.columns, rhs.columns);
        let strips = m.div_ceil(V::TILE_ROWS);
        let route = Route::choose::<V>(limits, strips, lhs, rhs);
        let packed_rows = match lhs.has_dense_rows() {
            true if lhs.dtype == DType::F32 => None,
            true => Some(V::TILE_ROWS),
            false => Some(TRANSPOSED_ROWS.min(m)),
        };

        let Limits { shallow, deep, columns: wide, .. } = limits;
        let few = strips <= FEW_STRIPS;
        let row_major = rhs.has_dense_rows() && rhs.panels.is_none();
        let (depth, columns) = match route {
            Route::Streamed => (STREAMS, limits.streamed_columns),
            Route::Transposed if packed_rows.is_some() => (deep, V::WIDTH),
            Route::Transposed => (limits.rhs / V::WIDTH / STREAMS * STREAMS, V::WIDTH),
            // The fewer the strips, the more it matters to read memory in few and long runs.
            Route::Packed if row_major && few => (shallow / 4, wide),
            Route::Packed if row_major && strips <= 4 * FEW_STRIPS => (shallow / 2, wide),
            Route::Packed if row_major => (shallow, wide),
            _ if k <= shallow => (shallow, wide),
            Route::Packed if few => (shallow, V::WIDTH),
            Route::InPlace if few => (shallow, widest::<V>(m) * V::LANES),
            // Deep blocks carry their sums less often, but pass over the left operand more often,
            // and a packed one is packed again each time.
            _ if packed_rows.is_none() => (deep, wide),
            _ if lhs.has_dense_rows() => (limits.depth_for::<V>(n), wide),
            _ => (shallow, wide),
        };
        let depth = even_share(k, depth, STREAMS);
        let columns = match route {
            Route::Packed | Route::InPlace if depth * columns > limits.rhs => {
                limits.rhs / depth / V::WIDTH * V::WIDTH
            }
            _ => columns,
        };
        let columns = even_share(n, columns, V::WIDTH).next_multiple_of(V::WIDTH);
        let carried_rows = || limits.sums / (columns + SKEW) / V::TILE_ROWS * V::TILE_ROWS;
        Self {
            rows: if depth == k { m } else { even_share(m, carried_rows(), V::TILE_ROWS) },
            depth,
            columns,
            packed_rows,
            route,
            first_packed_column: match route {
                Route::Packed => 0,
                _ if rhs.panels.is_some() => n,
                _ => n / V::WIDTH * V::WIDTH,
            },
        }
    }

    /// Panels of the right operand that scratch holds.
    pub(super) fn packed_panels<V: Vector>(&self) -> usize {
        if self.route == Route::Packed { self.columns / V::WIDTH } else { 1 }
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
