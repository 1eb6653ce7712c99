//! Choosing the blocks of a product, and the scratch that they need.
//!
//! A *sweep* of the right operand, a few panels wide, stays in the second-level cache while strips
//! of the left one, each a tile high, pass over it. The left operand is packed once for all the
//! sweeps of a block, or is read where it lies if they are too few to repay that.

use super::matrix::Matrix;
use super::microkernel::widest;
use crate::DType;
use crate::internal::CacheSizes;
use crate::vector::{LINE, Vector};

/// `f32`s in a cache line. Rows and panels in scratch are this much longer than they need be, so
/// that their starts fall in different cache sets.
const SKEW: usize = LINE / size_of::<f32>();
/// From this many panels on, packing dense `f32` rows of the left operand saves more than it costs.
const PACKING_PANELS: usize = 12;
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
    lhs: usize,
    rhs: usize,
    sums: usize,
    /// Whether the core is of those that cannot stream a panel from the second level by themselves.
    /// They came before the first level grew past 32 KiB.
    lags: bool,
}

impl Limits {
    #[inline(always)]
    pub(super) fn new<V: Vector>(caches: CacheSizes) -> Self {
        let (l1, l2) = (caches.l1() / size_of::<f32>(), caches.l2() / size_of::<f32>());
        let shallow = (l1 / 32).next_multiple_of(4 * STREAMS);
        let deep = 4 * shallow;
        let columns = (l1 / 8).next_multiple_of(V::WIDTH);
        let streamed_columns = (l1 / 2).next_multiple_of(V::WIDTH);
        let lhs = l2.max(deep * V::TILE_ROWS);
        let rhs = (l2 / 4).max(deep * V::WIDTH);
        let sums = l2.max(V::TILE_ROWS * (streamed_columns + SKEW));
        Self {
            shallow,
            deep,
            columns,
            streamed_columns,
            lhs,
            rhs,
            sums,
            lags: caches.l1() <= 32 << 10,
        }
    }

    /// `f32`s of scratch that serve every plan for these or smaller sizes.
    #[inline(always)]
    pub(super) fn scratch<V: Vector>(self, m: usize, k: usize, n: usize) -> usize {
        let strip = strip_stride::<V>(k.min(self.deep));
        let lhs = m.div_ceil(V::TILE_ROWS).saturating_mul(strip).min(self.lhs + 2 * SKEW);
        let padded = |limit: usize| n.min(limit).next_multiple_of(V::WIDTH);
        let packed = padded(self.columns);
        let rhs = k.saturating_mul(packed).min(self.rhs) + packed / V::WIDTH * 2 * SKEW;
        lhs + rhs + m.saturating_mul(padded(self.streamed_columns) + SKEW).min(self.sums)
    }

    /// How many rows of `rhs` to read side by side: more if they are short, as a block must repay
    /// its setting up.
    fn streams(self, rhs: &Matrix) -> usize {
        let fitting = 4 * self.shallow * LINE / rhs.row_stride.unsigned_abs().max(LINE);
        (fitting / STREAMS * STREAMS).max(STREAMS)
    }

    /// Whether the scratch of a product has room for all of `rhs`, if that is small, in panels.
    #[inline(always)]
    pub(super) fn holds_packed<V: Vector>(self, rhs: &Matrix) -> bool {
        rhs.columns <= self.columns && rhs.rows * rhs.columns.next_multiple_of(V::WIDTH) <= self.rhs
    }

    /// Whether `matrix` spans no more than the first-level cache, so that packing gains nothing.
    #[inline(always)]
    pub(super) fn is_small(self, matrix: &Matrix) -> bool {
        matrix.span() <= self.shallow * 2 * LINE
    }

    /// Whether `matrix` spans no more than the second-level cache.
    #[inline(always)]
    pub(super) fn fits_l2(self, matrix: &Matrix) -> bool {
        matrix.span() <= self.lhs * size_of::<f32>()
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
        let panels_across = if strips <= FEW_STRIPS { 2 } else { 1 };
        let compact = rhs.row_stride.unsigned_abs() <= panels_across * V::WIDTH * size_of::<f32>()
            || limits.is_small(rhs);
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
    /// Rows in a block.
    pub(super) rows: usize,
    /// Steps of the inner dimension in a block.
    pub(super) depth: usize,
    /// Columns in a block: whole sweeps.
    pub(super) columns: usize,
    /// Columns in a sweep: whole panels.
    pub(super) sweep: usize,
    pub(super) packs_lhs: bool,
    pub(super) route: Route,
    /// Whether the microkernel prefetches the panel that it is reading.
    pub(super) fetches_panels: bool,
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
        let few = strips <= FEW_STRIPS;
        // Steps that lie far apart each take a cache line, and all in one set if they are aligned.
        let step = lhs.column_stride.unsigned_abs();
        let is_near = step <= 2 * LINE || limits.is_small(lhs);
        let seldom_read = n <= 2 * V::WIDTH && !step.is_multiple_of(8 * LINE);
        let legible = lhs.dtype == DType::F32 && (is_near || seldom_read);
        let packs_lhs = !legible || (!few && n >= PACKING_PANELS * V::WIDTH);

        let Limits { shallow, deep, columns: wide, .. } = limits;
        let row_major = rhs.has_dense_rows() && rhs.panels.is_none();
        let (depth, sweep) = match route {
            Route::Streamed => (limits.streams(rhs), limits.streamed_columns),
            Route::Transposed if packs_lhs => (deep, V::WIDTH),
            Route::Transposed => (limits.rhs / V::WIDTH / STREAMS * STREAMS, V::WIDTH),
            // The fewer the strips, the more it matters to read memory in few and long runs.
            Route::Packed if row_major && few => (shallow / 4, wide),
            Route::Packed if row_major && strips <= 4 * FEW_STRIPS => (shallow / 2, wide),
            Route::Packed if row_major => (shallow, wide),
            Route::Packed if few && k > shallow => (shallow, V::WIDTH),
            Route::InPlace if few && k > shallow => (2 * shallow, widest::<V>(m) * V::LANES),
            // Deep blocks carry their sums less often, and shallow ones leave room for more rows.
            _ if packs_lhs => (deep / 2, wide),
            _ => (deep, wide),
        };
        let depth = if packs_lhs || is_near { depth } else { depth.min(shallow / 2) };
        let depth = even_share(k, depth, STREAMS);
        let sweep = match route {
            Route::Packed | Route::InPlace if depth * sweep.min(n + V::WIDTH) > limits.rhs => {
                sweep.min(limits.rhs / depth / V::WIDTH * V::WIDTH)
            }
            _ => sweep,
        };
        let sweep = even_share(n, sweep, V::WIDTH).next_multiple_of(V::WIDTH);

        let (mut rows, mut columns) = (m, n.max(sweep));
        let stride = strip_stride::<V>(depth);
        if packs_lhs && strips.saturating_mul(stride) > limits.lhs {
            rows = even_share(m, (limits.lhs / stride).max(1) * V::TILE_ROWS, V::TILE_ROWS);
        }
        if depth < k {
            let fitting = limits.sums / (sweep + SKEW) / V::TILE_ROWS * V::TILE_ROWS;
            rows = even_share(rows, fitting, V::TILE_ROWS);
            // Only a packed left operand gains by meeting several sweeps in a row.
            let room = (limits.sums / rows - SKEW).min(limits.streamed_columns);
            let most = if packs_lhs && !few { (room / sweep).max(1) } else { 1 };
            columns = even_share(n, most * sweep, sweep).next_multiple_of(V::WIDTH);
        }
        let first_packed_column = match route {
            Route::Packed => 0,
            _ if rhs.panels.is_some() => n,
            _ => n / V::WIDTH * V::WIDTH,
        };
        // With few strips, a panel comes from further away, or is not one run.
        let fetches_panels = limits.lags || (few && route != Route::Packed);
        Self { rows, depth, columns, sweep, packs_lhs, route, fetches_panels, first_packed_column }
    }

    /// Panels of the right operand that scratch holds.
    pub(super) fn packed_panels<V: Vector>(&self) -> usize {
        if self.route == Route::Packed { self.sweep / V::WIDTH } else { 1 }
    }

    /// `f32`s from one packed panel of the right operand to the next.
    pub(super) fn panel_stride<V: Vector>(&self) -> usize {
        (self.depth * V::WIDTH).next_multiple_of(SKEW) + SKEW
    }

    /// The rows of sums in scratch, and the `f32`s from one to the next. When none are carried to
    /// another block of the `k` steps, each strip of each sweep reuses the same few.
    pub(super) fn sums<V: Vector>(&self, k: usize) -> (usize, usize) {
        match self.depth < k {
            true => (self.rows, self.columns + SKEW),
            false => (self.rows.min(V::TILE_ROWS), self.sweep + SKEW),
        }
    }
}

/// `f32`s from one packed strip of the left operand to the next. Packing spills into the skew.
#[inline(always)]
pub(super) fn strip_stride<V: Vector>(depth: usize) -> usize {
    (depth * V::TILE_ROWS).next_multiple_of(SKEW) + SKEW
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
