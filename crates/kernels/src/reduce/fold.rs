//! Combining the trailing dimensions of a view into one value for each position of the others.

use super::axes::{Axes, Axis};
use super::block::{Block, CAPACITY, Grid, Loader, Total, Wide};
use super::rule::{Max, Min, Product, Rule, Sum, SumOfSquares};
use super::{check_same_kind, check_shape, vectorised};
use crate::{DType, Error, MAX_RANK, Result, Scalar, SimdLevel, View, ViewMut};

/// The running values of one output in [`FoldOrder::Interleaved`], at every SIMD level.
const LANES: usize = 16;
/// The running values in use at a time.
const STATES: usize = 512;
const FEW_STATES: usize = 16;
/// The rows that are read side by side when they are long: few enough for the prefetcher.
const STREAMS: usize = 8;

/// How a [`Fold`] combines elements. Integers wrap, and `bool` counts as 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FoldOp {
    /// The sum.
    Sum,
    /// The sum of the squares.
    SumOfSquares,
    /// The product.
    Product,
    /// The greatest, or NaN if there is one.
    Max,
    /// The least, or NaN if there is one.
    Min,
}

impl FoldOp {
    /// The result for no elements of type `dtype`.
    pub fn identity(self, dtype: DType) -> Scalar {
        let value = match self {
            Self::Max if dtype == DType::Bool => 0.0,
            Self::Sum | Self::SumOfSquares => 0.0,
            Self::Product => 1.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::from(value).cast(dtype)
    }
}

/// The order in which a [`Fold`] takes each output's elements. Either works on any strides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FoldOrder {
    /// One after another. It is fastest where neighbouring outputs have neighbouring elements.
    Sequential,
    /// Dealt in turn to 16 running values, which are then combined in pairs. It is fastest where
    /// an output's own elements are neighbours.
    Interleaved,
}

/// Reduces the trailing dimensions of a view.
///
/// The bits of a result depend on its elements in row-major order and on the [`FoldOrder`], and
/// not on strides or the SIMD level. Sums and products of floats are kept in `f64`, and sums of
/// `f64` are compensated, so the error of a sum hardly grows with its length.
///
/// ```
/// use kernels::internal::{Fold, FoldOp, FoldOrder};
/// use kernels::{SimdLevel, View, ViewMut};
///
/// let rows = View::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3])?;
/// let mut means = [0.0f32; 2];
/// let fold = Fold::new(FoldOp::Sum, FoldOrder::Interleaved).scale(1.0 / 3.0);
/// fold.run(SimdLevel::detect(), rows, ViewMut::new(&mut means, &[2])?)?;
/// assert_eq!(means, [2.0, 5.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fold {
    op: FoldOp,
    order: FoldOrder,
    scale: f64,
    accumulate: bool,
}

impl Fold {
    /// A fold that replaces its output.
    pub fn new(op: FoldOp, order: FoldOrder) -> Self {
        Self { op, order, scale: 1.0, accumulate: false }
    }

    /// Multiplies each result, which must be a float, by `scale`.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale, ..self }
    }

    /// Adds each result to what the output holds.
    pub fn accumulate(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }

    /// Folds the dimensions of `input` that follow those of `output`. Both have float types, or
    /// neither has. An input with no elements, of any shape, gives the identity.
    pub fn run(self, level: SimdLevel, input: View<'_>, mut output: ViewMut<'_>) -> Result<()> {
        let (dtype, shape) = (input.dtype(), input.shape());
        check_same_kind("the output of a fold", dtype, output.dtype())?;
        let fits = input.is_empty() || shape.starts_with(output.shape());
        check_shape("fold", fits, shape, output.shape())?;
        if self.scale != 1.0 && !dtype.is_float() {
            return Err(Error::UnsupportedType { kernel: "a scaled fold", dtype });
        }
        if output.is_empty() {
            return Ok(());
        }
        let job = Job::new(self, level, &input, &mut output);
        macro_rules! arithmetic {
            ($S:ty) => {
                match self.op {
                    FoldOp::Sum => job.run::<$S, Sum>(),
                    FoldOp::SumOfSquares => job.run::<$S, SumOfSquares>(),
                    FoldOp::Product => job.run::<$S, Product>(),
                    FoldOp::Max => job.run::<$S, Max>(),
                    FoldOp::Min => job.run::<$S, Min>(),
                }
            };
        }
        match (dtype, self.op) {
            (DType::F64, _) => arithmetic!(f64),
            _ if dtype.is_float() => arithmetic!(f32),
            (_, FoldOp::Max) if dtype.is_signed_integer() => job.run::<i64, Max>(),
            (_, FoldOp::Min) if dtype.is_signed_integer() => job.run::<i64, Min>(),
            _ => arithmetic!(u64),
        }
        Ok(())
    }
}

/// A checked fold. The views that it was made from stay borrowed while it lives.
struct Job {
    fold: Fold,
    level: SimdLevel,
    input: (*const u8, DType),
    output: (*const u8, DType),
    /// The kept axis along which outputs are worked on together, and the others.
    kept: (Axis, Axes),
    /// The innermost reduced axis, and the others, unless the input is empty.
    reduced: Option<(Axis, Axes)>,
}

impl Job {
    #[inline(always)]
    fn new(fold: Fold, level: SimdLevel, input: &View<'_>, output: &mut ViewMut<'_>) -> Self {
        let (rank, still) = (output.shape().len(), &[0; MAX_RANK][..]);
        let strides = if input.is_empty() { still } else { input.strides() };
        let mut kept = Axes::new(output.shape(), strides, output.strides());
        let reduced = (!input.is_empty()).then(|| {
            let mut reduced = Axes::new(&input.shape()[rank..], &strides[rank..], still);
            (reduced.take_last(), reduced)
        });
        Self {
            fold,
            level,
            input: (input.as_ptr(), input.dtype()),
            output: (output.as_mut_ptr(), output.dtype()),
            kept: (kept.take_densest(), kept),
            reduced,
        }
    }

    #[inline(never)]
    fn run<S: Wide, R: Rule<S>>(&self) {
        let start = R::start(self.fold.op.identity(self.input.1).to_element());
        // Setting up all the states would be most of the work of a small fold.
        if self.kept.0.len <= FEW_STATES / self.lanes() {
            self.run_in::<S, R>(&mut [start; FEW_STATES], &mut [R::Total::default(); FEW_STATES]);
        } else {
            self.run_in::<S, R>(&mut [start; STATES], &mut [R::Total::default(); STATES]);
        }
    }

    /// The running values of one output.
    fn lanes(&self) -> usize {
        if self.fold.order == FoldOrder::Interleaved { LANES } else { 1 }
    }

    /// `states` all hold the start, and are enough for a piece of the kept axis.
    #[inline(never)]
    fn run_in<S: Wide, R: Rule<S>>(&self, states: &mut [R::State], totals: &mut [R::Total]) {
        let ((kept, outer), lanes, start) = (&self.kept, self.lanes(), states[0]);
        let (mut loader, mut old) = (Loader::<S>::new(self.level), Loader::new(self.level));
        outer.for_each(|input, output| {
            for (at, len) in kept.pieces(STATES / lanes) {
                let (states, totals) = (&mut states[..len * lanes], &mut totals[..len]);
                self.take_all::<S, R>(&mut loader, states, input + at * kept.input);
                vectorised::<S, _>(
                    self.level,
                    #[inline(always)]
                    || finish::<S, R>(states, totals, start),
                );
                let (base, dtype) = self.output;
                let to = Grid::line(base, dtype, output + at * kept.output, len, kept.output);
                // SAFETY: the line is part of the output.
                unsafe { self.store(totals, &mut old, to) };
            }
        });
    }

    /// Takes every element of the outputs whose states these are. The first lies at `offset`.
    fn take_all<S: Wide, R: Rule<S>>(
        &self,
        loader: &mut Loader<S>,
        states: &mut [R::State],
        offset: isize,
    ) {
        let Some((inner, outer)) = &self.reduced else { return };
        let ((base, dtype), kept) = (self.input, self.kept.0.input);
        let interleaved = self.fold.order == FoldOrder::Interleaved;
        let outputs = if interleaved { states.len() / LANES } else { states.len() };
        let depth = match (interleaved, CAPACITY / outputs) {
            (true, _) if Loader::<S>::is_direct(dtype, inner.input) => inner.len,
            (true, depth) => depth / LANES * LANES,
            (false, depth) if Loader::<S>::is_direct(dtype, kept) => depth.max(STREAMS),
            (false, depth) => depth,
        };
        outer.for_each(|start, _| {
            for (at, len) in inner.pieces(depth) {
                let offset = offset + start + at * inner.input;
                let grid = match interleaved {
                    true => {
                        Grid::line(base, dtype, offset, len, inner.input).stacked(outputs, kept)
                    }
                    false => {
                        Grid::line(base, dtype, offset, outputs, kept).stacked(len, inner.input)
                    }
                };
                // SAFETY: the grid is part of the input.
                let block = unsafe { loader.load(grid) };
                vectorised::<S, _>(
                    self.level,
                    #[inline(always)]
                    || match interleaved {
                        true => take_rows::<S, R>(states, block),
                        false => take_columns::<S, R>(states, block),
                    },
                );
            }
        });
    }

    /// # Safety
    /// `to` must be a line of the output, with an element for each total.
    unsafe fn store<T: Total>(&self, totals: &mut [T], old: &mut Loader<T>, to: Grid) {
        if self.fold.scale != 1.0 {
            totals.iter_mut().for_each(|total| *total = total.scaled(self.fold.scale));
        }
        if self.fold.accumulate {
            // SAFETY: the output is readable, and is not written while the block is in use.
            let old = unsafe { old.load(to) }.row(0);
            totals.iter_mut().zip(old).for_each(|(total, old)| *total = old.plus(*total));
        }
        // SAFETY: by this function's contract.
        unsafe { T::store(self.level, totals, to) }
    }
}

/// Turns states into totals, and resets them.
#[inline(always)]
fn finish<S: Wide, R: Rule<S>>(states: &mut [R::State], totals: &mut [R::Total], start: R::State) {
    if states.len() == totals.len() {
        for (state, total) in states.iter_mut().zip(totals) {
            *total = R::total(std::mem::replace(state, start));
        }
        return;
    }
    for (lanes, total) in states.as_chunks_mut().0.iter_mut().zip(totals) {
        let mut lanes = std::mem::replace(lanes, [start; LANES]);
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                lanes[lane] = R::merge(lanes[lane], lanes[lane + half]);
            }
        }
        *total = R::total(lanes[0]);
    }
}

/// Deals each row to its own lanes.
#[inline(always)]
fn take_rows<S: Wide, R: Rule<S>>(states: &mut [R::State], block: Block<'_, S>) {
    for (row, saved) in states.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
        let (chunks, tail) = block.row(row).as_chunks::<LANES>();
        let mut lanes = *saved;
        for chunk in chunks {
            for lane in 0..LANES {
                lanes[lane] = R::take(lanes[lane], chunk[lane]);
            }
        }
        *saved = lanes;
        if !tail.is_empty() {
            for (lane, &x) in saved.iter_mut().zip(tail) {
                *lane = R::take(*lane, x);
            }
            // The lane whose turn is next comes first, wherever strides have cut the elements.
            let twice = [*saved; 2];
            saved.copy_from_slice(&twice.as_flattened()[tail.len()..][..LANES]);
        }
    }
}

/// Takes each column, from the top, into its own state.
#[inline(always)]
fn take_columns<S: Wide, R: Rule<S>>(states: &mut [R::State], block: Block<'_, S>) {
    let done = take_strips::<S, R, 32>(states, block, 0);
    let done = take_strips::<S, R, 8>(states, block, done);
    take_strips::<S, R, 1>(states, block, done);
}

/// Takes as many whole strips as lie from column `at`, and returns the column after them.
#[inline(always)]
fn take_strips<S: Wide, R: Rule<S>, const WIDTH: usize>(
    states: &mut [R::State],
    block: Block<'_, S>,
    mut at: usize,
) -> usize {
    for saved in states[at..block.cols].as_chunks_mut::<WIDTH>().0 {
        let mut strip = *saved;
        for row in 0..block.rows {
            let values = &block.row(row)[at..][..WIDTH];
            for col in 0..WIDTH {
                strip[col] = R::take(strip[col], values[col]);
            }
        }
        *saved = strip;
        at += WIDTH;
    }
    at
}
