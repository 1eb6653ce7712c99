//! Running sums along the last dimension.

use super::axes::{Axes, Axis};
use super::block::{Grid, Loader, Total};
use super::rule::{Rule, Sum};
use super::{check_same_kind, check_shape};
use crate::{DType, Error, Result, SimdLevel, View, ViewMut};

const PIECE: usize = 256;

/// Sums each line of a view along its last dimension, and stores every partial sum.
///
/// Integers wrap. Floats are summed in order, in compensated `f64`, and each result is rounded.
///
/// ```
/// use kernels::internal::RunningSum;
/// use kernels::{SimdLevel, View, ViewMut};
///
/// let (lengths, mut offsets) = (View::new(&[3, 1, 4], &[3])?, [0; 3]);
/// let sum = RunningSum::new().exclusive(true);
/// sum.run(SimdLevel::detect(), lengths, None, ViewMut::new(&mut offsets, &[3])?)?;
/// assert_eq!(offsets, [0, 3, 4]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RunningSum {
    exclusive: bool,
    reverse: bool,
}

impl RunningSum {
    /// Sums from the start, up to and including each element.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves each element out of its own sum.
    pub fn exclusive(self, exclusive: bool) -> Self {
        Self { exclusive, ..self }
    }

    /// Sums from the end.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// `input` and `output` have one shape, of rank 1 or more. `starts` lacks its last dimension,
    /// and holds what each sum starts from in place of 0. All have float types, or none has.
    pub fn run(
        self,
        level: SimdLevel,
        input: View<'_>,
        starts: Option<View<'_>>,
        mut output: ViewMut<'_>,
    ) -> Result<()> {
        const KERNEL: &str = "running sum";
        let shape = input.shape();
        let last = shape.len().checked_sub(1).ok_or(Error::NoSuchDim { shape: vec![], dim: 0 })?;
        check_same_kind(KERNEL, input.dtype(), output.dtype())?;
        check_shape(KERNEL, shape == output.shape(), shape, output.shape())?;
        if let Some(starts) = &starts {
            check_same_kind(KERNEL, input.dtype(), starts.dtype())?;
            check_shape(KERNEL, starts.shape() == &shape[..last], shape, starts.shape())?;
        }
        if input.is_empty() {
            return Ok(());
        }
        let line =
            Axis { len: shape[last], input: input.strides()[last], output: output.strides()[last] };
        let mut scan = Scan {
            sum: self,
            level,
            input: (input.as_ptr(), input.dtype()),
            output: (output.as_mut_ptr(), output.dtype()),
            line,
            lines: Axes::new(&shape[..last], input.strides(), output.strides()),
        };
        if self.reverse {
            scan.turn_round();
        }
        if input.dtype().is_float() {
            scan.run::<f64>(starts)
        } else {
            scan.run::<u64>(starts)
        }
        Ok(())
    }
}

/// A checked running sum. The views that it was made from stay borrowed while it lives.
struct Scan {
    sum: RunningSum,
    level: SimdLevel,
    input: (*const u8, DType),
    output: (*const u8, DType),
    line: Axis,
    lines: Axes,
}

impl Scan {
    fn turn_round(&mut self) {
        let steps = self.line.len as isize - 1;
        let ends =
            [(&mut self.input, &mut self.line.input), (&mut self.output, &mut self.line.output)];
        for ((first, dtype), stride) in ends {
            *first = first.wrapping_offset(steps * *stride * dtype.size() as isize);
            *stride = stride.wrapping_neg();
        }
    }

    fn run<S: Total>(mut self, starts: Option<View<'_>>)
    where
        Sum: Rule<S, Total = S>,
    {
        let mut loader = Loader::<S>::new(self.level);
        let mut starts = starts.iter().flat_map(|view| {
            view.layout().offsets().map(|at| Grid::line(view.as_ptr(), view.dtype(), at, 1, 0))
        });
        // Where lines lie side by side and their own elements far apart, go across them.
        let mut others = self.lines;
        let beside = others.take_last();
        let across =
            beside.len >= 8 && beside.input.unsigned_abs() < self.line.input.unsigned_abs();
        let width = if across { PIECE } else { 1 };
        self.lines = others;
        let (mut states, mut totals) = ([Sum::start(S::default()); PIECE], [S::default(); PIECE]);
        self.lines.for_each(|input, output| {
            for (at, count) in beside.pieces(width) {
                for state in &mut states[..count] {
                    // SAFETY: each grid is one element of the starts.
                    let start = starts.next().map(|grid| unsafe { loader.load(grid) }.row(0)[0]);
                    *state = Sum::start(start.unwrap_or_default());
                }
                let (input, output) = (input + at * beside.input, output + at * beside.output);
                for (step, len) in self.line.pieces(PIECE / width) {
                    let (len, along) = if across { (count, beside) } else { (len, self.line) };
                    let (input, output) =
                        (input + step * self.line.input, output + step * self.line.output);
                    let from = Grid::line(self.input.0, self.input.1, input, len, along.input);
                    // SAFETY: the line is part of the input.
                    let pairs = unsafe { loader.load(from) }.row(0).iter().zip(&mut totals);
                    if across {
                        pairs
                            .zip(&mut states)
                            .for_each(|((&x, total), state)| *total = self.advance(state, x));
                    } else {
                        let mut state = states[0];
                        pairs.for_each(|(&x, total)| *total = self.advance(&mut state, x));
                        states[0] = state;
                    }
                    let to = Grid::line(self.output.0, self.output.1, output, len, along.output);
                    // SAFETY: the line is part of the output.
                    unsafe { S::store(self.level, &totals[..len], to) };
                }
            }
        });
    }

    #[inline(always)]
    fn advance<S: Total>(&self, state: &mut <Sum as Rule<S>>::State, x: S) -> S
    where
        Sum: Rule<S, Total = S>,
    {
        let before = std::mem::replace(state, Sum::take(*state, x));
        Sum::total(if self.sum.exclusive { before } else { *state })
    }
}
