//! The innermost loop: a tile of sums held in registers.

use crate::DType;
use crate::vector::{Float, LINE, Vector, prefetch, prefetch_far, prefetch_to_write, with_float};

/// Steps along the inner dimension in one turn of the loop.
pub(super) const UNROLL: usize = 4;
/// The most matrices that are added to a product: a bias and a residual.
pub(super) const MAX_ADDENDS: usize = 2;
const F32: isize = size_of::<f32>() as isize;

/// Rows of tiles, for one call of a microkernel. Strides are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    /// Tiles side by side.
    pub(super) count: usize,
    /// Rows of them. The left operand, the sums and the prefetches all move down for each.
    pub(super) strips: usize,
    /// Steps along the inner dimension.
    pub(super) depth: usize,
    pub(super) lhs: Strip,
    /// `depth` rows of the first panel.
    pub(super) rhs: Rows,
    pub(super) panel_stride: isize,
    /// The sums so far, unless this is the start of the inner dimension.
    pub(super) carried: Option<Rows>,
    /// `f32`s that are added to the sums, in order, once the last step is done.
    pub(super) addends: [Option<Rows>; MAX_ADDENDS],
    /// Where the sums go, as `f32`s.
    pub(super) sums: Rows,
    /// What is done to them on the way, unless they are stored whole and as they are.
    pub(super) finish: Option<Finish>,
    pub(super) ahead: Ahead,
    /// Whether to prefetch the panel itself, where the vector has a lead for that.
    pub(super) fetches_panel: bool,
}

impl Tiles {
    /// Whether the fewest prefetches will do.
    #[inline(always)]
    fn is_lean(&self) -> bool {
        !self.fetches_panel && self.ahead.lines == FEW_LINES
    }
}

/// Rows of `f32`s of the left operand.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub(super) rows: Rows,
    /// Bytes from one step of the inner dimension to the next.
    pub(super) step: isize,
}

impl Strip {
    /// A packed strip, which holds a tile's height of each step in turn.
    #[inline(always)]
    pub(super) fn packed<V: Vector>(first: *mut u8) -> Self {
        Self { rows: Rows { first, stride: F32 }, step: V::TILE_ROWS as isize * F32 }
    }
}

/// How finished sums reach the output.
#[derive(Clone, Copy)]
pub(super) struct Finish {
    pub(super) scale: f32,
    pub(super) accumulate: bool,
    /// The lanes of each tile's last vector that lie within the output.
    pub(super) last_lanes: usize,
}

/// Memory that later calls need, to be prefetched a little at a time.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    /// The first tile takes one of these in each turn of its loop.
    pub(super) addresses: Rows,
    /// How many lines a turn fetches from its address: [`FEW_LINES`] or [`many_lines`].
    pub(super) lines: usize,
    /// How far apart they are.
    pub(super) spread: isize,
    /// How far they move for each panel after that.
    pub(super) panel_stride: isize,
}

impl Ahead {
    /// Fetches only `address`, again and again, which is cheaper than a test in the loop.
    #[inline(always)]
    pub(super) fn idle(address: *mut u8) -> Self {
        let addresses = Rows { first: address, stride: 0 };
        Self { addresses, lines: FEW_LINES, spread: 0, panel_stride: 0 }
    }

    /// What the tiles from `panel` on fetch.
    #[inline(always)]
    pub(super) fn skip(self, panel: usize) -> Self {
        self.shift(self.panel_stride.wrapping_mul(panel as isize))
    }

    #[inline(always)]
    pub(super) fn shift(self, bytes: isize) -> Self {
        Self { addresses: self.addresses.shift(bytes), ..self }
    }
}

/// Evenly spaced addresses.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub(crate) first: *mut u8,
    pub(crate) stride: isize,
}

impl Rows {
    #[inline(always)]
    pub(crate) fn row(self, index: usize) -> *mut u8 {
        self.first.wrapping_offset((index as isize).wrapping_mul(self.stride))
    }

    /// The rows from `index` on.
    #[inline(always)]
    pub(crate) fn skip(self, index: usize) -> Self {
        Self { first: self.row(index), ..self }
    }

    /// The same rows, each from `bytes` further on.
    #[inline(always)]
    pub(crate) fn shift(self, bytes: isize) -> Self {
        Self { first: self.first.wrapping_offset(bytes), ..self }
    }
}

/// How many lines a tile usually prefetches in a turn. Each costs as much as a load, which counts
/// whenever two threads share a core.
pub(super) const FEW_LINES: usize = 2;

/// The most lines that a tile prefetches in a turn: half as many as it reads of a panel.
pub(super) const fn many_lines<V: Vector>() -> usize {
    UNROLL * V::WIDTH * size_of::<f32>() / LINE / 2
}

/// The most vectors across a tile of `rows`. A short tile spans several panels, so that it has
/// enough independent sums to hide the latency of a multiply-add.
pub(super) const fn widest<V: Vector>(rows: usize) -> usize {
    match rows {
        1 => 8,
        _ if 2 * rows <= V::TILE_ROWS => 2 * V::TILE_VECTORS,
        _ => V::TILE_VECTORS,
    }
}

/// How many tiles of how many vectors start a strip that is `rows` by `columns`. They are whole
/// tiles if any fit, and otherwise one that is padded.
#[inline(always)]
pub(super) fn next_tiles<V: Vector>(rows: usize, columns: usize, dtype: DType) -> (usize, usize) {
    let (whole, wide) = (columns / V::LANES, widest::<V>(rows));
    if whole >= wide {
        (whole >> wide.trailing_zeros(), wide)
    } else if whole >= V::TILE_VECTORS || dtype != DType::F32 {
        ((whole / V::TILE_VECTORS).max(1), V::TILE_VECTORS)
    } else {
        (1, columns.div_ceil(V::LANES))
    }
}

/// Computes tiles of `rows` by `vectors`, whose right operand has type `dtype`.
///
/// `vectors` is [`widest`] or one panel's worth; for `f32` it may also be less than a panel.
///
/// # Safety
/// The CPU must have `V`'s instructions, and `tiles` must address that many rows and vectors in each.
pub(super) unsafe fn run<V: Vector>(tiles: &Tiles, dtype: DType, rows: usize, vectors: usize) {
    // The `const` conditions keep shapes that `V` never uses from being compiled.
    macro_rules! shapes {
        ($($rows:literal: $($vectors:literal)*;)*) => {
            match (rows, vectors) {
                $($(($rows, $vectors) => {
                    if const { $rows == V::TILE_ROWS && $vectors == V::TILE_VECTORS }
                        && dtype == DType::F32
                        && if const { V::PREFETCH_STEPS.is_some() } && tiles.is_lean() {
                            with_known_strides::<V, $rows, $vectors, true>(tiles)
                        } else {
                            with_known_strides::<V, $rows, $vectors, false>(tiles)
                        }
                    {
                        return;
                    }
                    if const { $rows <= V::TILE_ROWS && $vectors < V::TILE_VECTORS } {
                        return V::enter(
                            #[inline(always)] || multiply::<V, f32, $rows, $vectors, false>(tiles)
                        );
                    }
                    if const {
                        $rows <= V::TILE_ROWS
                            && ($vectors == V::TILE_VECTORS || $vectors == widest::<V>($rows))
                    } {
                        return with_float!(dtype, T => V::enter(
                            #[inline(always)] || multiply::<V, T, $rows, $vectors, false>(tiles)
                        ));
                    }
                })*)*
                _ => {}
            }
        };
    }
    // SAFETY: the caller's promise is the same.
    unsafe {
        shapes! { 1: 1 2 3 4 8; 2: 1 2 3 4 8; 3: 1 2 3 4 8; 4: 1 2 3 4; 5: 1 2 3 4; 6: 1 2 3 4; }
    }
    unreachable!("no microkernel has this shape");
}

/// Computes whole tiles if their strides are the usual ones, and says whether it did. Constant
/// strides save instructions, which are the limit whenever two threads share a core.
#[inline(always)]
unsafe fn with_known_strides<
    V: Vector,
    const ROWS: usize,
    const VECTORS: usize,
    const LEAN: bool,
>(
    tiles: &Tiles,
) -> bool {
    macro_rules! run_with {
        ($($field:ident: $value:expr),*) => {
            // SAFETY: the caller vouches for the tiles, and each new value equals the old.
            unsafe {
                V::enter(#[inline(always)] || {
                    multiply::<V, f32, ROWS, VECTORS, LEAN>(&Tiles { $($field: $value,)* ..*tiles })
                })
            }
        };
    }
    let packed = |tiles: &Tiles| Strip::packed::<V>(tiles.lhs.rows.first);
    let dense = |tiles: &Tiles| Strip { step: F32, ..tiles.lhs };
    let panel = |tiles: &Tiles| Rows { stride: V::WIDTH as isize * F32, ..tiles.rhs };
    let is_packed = (tiles.lhs.rows.stride, tiles.lhs.step) == (F32, packed(tiles).step);
    match (is_packed, tiles.lhs.step == F32, tiles.rhs.stride == panel(tiles).stride) {
        (true, _, true) => run_with!(lhs: packed(tiles), rhs: panel(tiles)),
        (true, _, false) => run_with!(lhs: packed(tiles)),
        (_, true, true) => run_with!(lhs: dense(tiles), rhs: panel(tiles)),
        (_, true, false) => run_with!(lhs: dense(tiles)),
        _ => return false,
    }
    true
}

/// Each sum is one chain of multiply-adds in the order of the inner dimension, so its bits do not
/// depend on the tile's shape. A `LEAN` loop prefetches only [`FEW_LINES`]: as a test within the
/// loop, that choice makes the compiler spill the sums.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn multiply<
    V: Vector,
    T: Float,
    const ROWS: usize,
    const VECTORS: usize,
    const LEAN: bool,
>(
    tiles: &Tiles,
) {
    // The first row of a tile, and its number within that row.
    let mut next = (0, 0);
    for _ in 0..tiles.strips * tiles.count {
        let (top, tile) = next;
        next = if tile + 1 < tiles.count { (top, tile + 1) } else { (top + ROWS, 0) };
        let Tiles { depth, lhs, panel_stride, carried, sums: to, ahead, .. } = *tiles;
        let (mut lhs, lhs_step, spread) = (lhs.rows.skip(top), lhs.step, ahead.spread);
        let panel = tile * VECTORS / V::TILE_VECTORS;
        let mut rhs = tiles.rhs.shift(panel_stride.wrapping_mul(panel as isize));
        let mut ahead = ahead.skip(panel).shift(spread.wrapping_mul(top as isize)).addresses;
        let of_tile = |(top, tile): (usize, usize), rows: Rows, row: usize, vector: usize| {
            rows.row(top + row).cast::<f32>().wrapping_add((tile * VECTORS + vector) * V::LANES)
        };
        let at = |rows, row, vector| of_tile((top, tile), rows, row, vector);
        // SAFETY: the caller vouches for the instructions and for every address within the tiles.
        unsafe {
            let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
            if let Some(carried) = carried {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] = V::load(at(carried, row, vector));
                    }
                }
            }
            // What the next tile reads and writes, unless this one is too short to repay it. After the last in a
            // row comes the first below, in this call or the next.
            if depth > 4 * UNROLL {
                let read = carried.or(tiles.addends[MAX_ADDENDS - 1]).unwrap_or(to);
                for row in 0..ROWS {
                    for vector in (0..VECTORS).step_by((LINE / size_of::<V>()).max(1)) {
                        prefetch_to_write(of_tile(next, to, row, vector));
                        prefetch(of_tile(next, read, row, vector));
                    }
                }
            }
            for _ in 0..depth / UNROLL {
                for line in 0..if LEAN { FEW_LINES } else { many_lines::<V>() } {
                    prefetch_far(Rows { stride: spread, ..ahead }.row(line));
                }
                ahead = ahead.skip(1);
                // Prefetches between the steps would make the compiler spill the sums.
                if let Some(lead) = V::PREFETCH_STEPS.filter(|_| !LEAN) {
                    for index in lead..lead + UNROLL {
                        for vector in (0..VECTORS).step_by(LINE / size_of::<T>() / V::LANES) {
                            prefetch(across::<V, T>(rhs.row(index), panel_stride, vector));
                        }
                    }
                }
                for _ in 0..UNROLL {
                    step::<V, T, ROWS, VECTORS>(&mut sums, lhs, rhs, panel_stride);
                    (lhs, rhs) = (lhs.shift(lhs_step), rhs.skip(1));
                }
            }
            for _ in 0..depth % UNROLL {
                step::<V, T, ROWS, VECTORS>(&mut sums, lhs, rhs, panel_stride);
                (lhs, rhs) = (lhs.shift(lhs_step), rhs.skip(1));
            }
            for &addend in tiles.addends.iter().flatten() {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] = sums[row][vector].add(V::load(at(addend, row, vector)));
                    }
                }
            }
            let Some(Finish { scale, accumulate, last_lanes }) = tiles.finish else {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector].store(at(to, row, vector));
                    }
                }
                continue;
            };
            for row in 0..ROWS {
                for vector in 0..VECTORS - 1 {
                    finish(sums[row][vector], scale, accumulate, at(to, row, vector), V::LANES);
                }
                let last = VECTORS - 1;
                finish(sums[row][last], scale, accumulate, at(to, row, last), last_lanes);
            }
        }
    }
}

/// Scales a vector of sums, and stores or adds its first `lanes`.
#[inline(always)]
pub(super) unsafe fn finish<V: Vector>(
    sums: V,
    scale: f32,
    accumulate: bool,
    to: *mut f32,
    lanes: usize,
) {
    // SAFETY: the caller vouches for the instructions, and for `lanes` elements at `to`.
    unsafe {
        let old = match (accumulate, lanes == V::LANES) {
            // Adding -0 changes no value, not even a zero.
            (false, _) => V::splat(-0.0),
            (true, true) => V::load(to),
            (true, false) => V::load_first(to, lanes),
        };
        let new = sums.mul_add(V::splat(scale), old);
        if lanes == V::LANES { new.store(to) } else { new.store_first(to, lanes) }
    }
}

/// Adds the outer product of the first column of `lhs` and the first row of `rhs`.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices also make addresses")]
unsafe fn step<V: Vector, T: Float, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    lhs: Rows,
    rhs: Rows,
    panel_stride: isize,
) {
    let right = |vector| across::<V, T>(rhs.first, panel_stride, vector);
    // SAFETY: as in `multiply`.
    unsafe {
        // The shorter side is held in registers while the longer one passes through a single one.
        if VECTORS <= ROWS {
            let mut held = [V::splat(0.0); VECTORS];
            for vector in 0..VECTORS {
                held[vector] = T::load(right(vector));
            }
            for row in 0..ROWS {
                let left = V::splat(lhs.row(row).cast::<f32>().read());
                for vector in 0..VECTORS {
                    sums[row][vector] = left.mul_add(held[vector], sums[row][vector]);
                }
            }
        } else {
            let mut held = [V::splat(0.0); ROWS];
            for row in 0..ROWS {
                held[row] = V::splat(lhs.row(row).cast::<f32>().read());
            }
            for vector in 0..VECTORS {
                let right = T::load(right(vector));
                for row in 0..ROWS {
                    sums[row][vector] = held[row].mul_add(right, sums[row][vector]);
                }
            }
        }
    }
}

/// The address of a vector in the row of panels that starts at `first`.
#[inline(always)]
fn across<V: Vector, T>(first: *mut u8, panel_stride: isize, vector: usize) -> *const T {
    let panel = Rows { first, stride: panel_stride }.row(vector / V::TILE_VECTORS);
    panel.cast::<T>().wrapping_add(vector % V::TILE_VECTORS * V::LANES)
}
