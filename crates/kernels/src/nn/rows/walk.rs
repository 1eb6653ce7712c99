//! Presenting the rows of strided operands to the formulas as slices.

use std::slice;

use super::formulas::{self, Row, Sums};
use super::{KERNEL, RowFn, RowOperands};
use crate::nn::arithmetic::{Arithmetic, Job, Real};
use crate::nn::staging::{Scratch, Stager};
use crate::{DType, Element, Layout, Result, SimdLevel, View, ViewMut, bf16, f16};

/// A call whose operands have been checked: each has all of `rows`, and is wide enough.
pub(super) struct Walk<'a, 'b> {
    pub(super) op: RowFn,
    pub(super) level: SimdLevel,
    pub(super) operands: RowOperands<'a>,
    pub(super) in_place: bool,
    /// The rows are all but the last dimension of this.
    pub(super) rows: Layout,
    pub(super) len: usize,
    pub(super) scratch: &'b mut [u8],
}

/// The last two dimensions of an operand. Strides are in elements.
#[derive(Clone, Copy)]
struct Plane {
    first: *mut u8,
    dtype: DType,
    row_stride: isize,
    column_stride: isize,
}

impl Plane {
    /// Plane `number` of `view`, counting through the `outer` sizes.
    fn new(view: &View, outer: &[usize], mut number: usize) -> Self {
        let (strides, dtype, mut offset) = (view.strides(), view.dtype(), 0);
        for (&size, stride) in outer.iter().zip(strides).rev() {
            offset += (number % size) as isize * stride;
            number /= size;
        }
        let mut inner = strides.iter().rev().copied();
        let column_stride = inner.next().unwrap_or(0);
        let first = view.as_ptr().cast_mut().wrapping_offset(offset * dtype.size() as isize);
        Self { first, dtype, row_stride: inner.next().unwrap_or(0), column_stride }
    }

    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> *mut u8 {
        let offset = row as isize * self.row_stride + column as isize * self.column_stride;
        self.first.wrapping_offset(offset * self.dtype.size() as isize)
    }

    /// The rows from `row` on, if they can be used where they lie.
    #[inline(always)]
    fn direct<S: Element>(&self, row: usize) -> Option<Runs<S>> {
        let runs = Runs { first: self.at(row, 0).cast(), stride: self.row_stride };
        (self.dtype == S::DTYPE && self.column_stride == 1).then_some(runs)
    }

    fn layout(&self, rows: usize, columns: usize) -> Result<Layout> {
        Layout::new(&[rows, columns], &[self.row_stride, self.column_stride])
    }

    /// # Safety
    /// The element must be readable, and a float or an `i32`.
    #[inline(always)]
    unsafe fn get(&self, row: usize, column: usize) -> f64 {
        let element = self.at(row, column);
        // SAFETY: by this function's contract.
        unsafe {
            match self.dtype {
                DType::F32 => element.cast::<f32>().read().into(),
                DType::F64 => element.cast::<f64>().read(),
                DType::F16 => element.cast::<f16>().read().into(),
                DType::BF16 => element.cast::<bf16>().read().into(),
                _ => element.cast::<i32>().read().into(),
            }
        }
    }

    /// # Safety
    /// The element must be writable, and a float.
    #[inline(always)]
    unsafe fn set(&self, row: usize, column: usize, value: f64) {
        let element = self.at(row, column);
        // SAFETY: by this function's contract.
        unsafe {
            match self.dtype {
                DType::F32 => element.cast::<f32>().write(value as f32),
                DType::F16 => element.cast::<f16>().write(f16::from_f32(value as f32)),
                DType::BF16 => element.cast::<bf16>().write(bf16::from_f32(value as f32)),
                _ => element.cast::<f64>().write(value),
            }
        }
    }
}

/// Evenly spaced dense rows, in an operand or in scratch.
#[derive(Clone, Copy)]
struct Runs<S> {
    first: *mut S,
    stride: isize,
}

impl<S> Runs<S> {
    #[inline(always)]
    fn row(self, row: usize) -> *mut S {
        self.first.wrapping_offset((row as isize).wrapping_mul(self.stride))
    }
}

/// An input's scratch.
struct Buffer<'a, S> {
    elements: &'a mut [S],
    /// The broadcast row that it holds, if any, which need not be staged again.
    held: *mut u8,
}

impl<S: Real> Buffer<'_, S> {
    /// Copies `rows` rows of `len` elements, from `start` on.
    ///
    /// # Safety
    /// They must be readable.
    unsafe fn stage(
        &mut self,
        stager: &mut Stager,
        plane: &Plane,
        (start, rows, len): (usize, usize, usize),
    ) -> Result<Runs<S>> {
        let (first, repeats) = (plane.at(start, 0), plane.row_stride == 0);
        if !(repeats && self.held == first) {
            let layout = plane.layout(if repeats { 1 } else { rows }, len)?;
            // SAFETY: by this function's contract.
            let view = unsafe { View::from_raw(first, plane.dtype, layout) };
            stager.read(view, self.elements, len)?;
            self.held = first;
        }
        let stride = if repeats { 0 } else { len as isize };
        Ok(Runs { first: self.elements.as_mut_ptr(), stride })
    }
}

impl Job for Walk<'_, '_> {
    #[inline(always)]
    fn run<A: Arithmetic>(self, a: A) -> Result<()> {
        let Self { op, level, operands, in_place, rows, len, scratch } = self;
        let RowOperands { mut inputs, values, sums, first_column, .. } = operands;
        let [output, new_sums, first_result, second_result] =
            [&operands.output, &operands.new_sums, &operands.results[0], &operands.results[1]]
                .map(|view| view.as_ref().map(ViewMut::as_view));
        if in_place {
            inputs[0] = output;
        }
        let inputs = inputs.map(|input| input.filter(|_| len > 0));
        let parts = sums.and_then(|sums| sums.shape().last().copied()).unwrap_or(0) / RowFn::SUMS;
        let (outer, rows) = match rows.shape() {
            [outer @ .., rows, _] => (outer, *rows),
            _ => (&[][..], 1),
        };

        let buffers = inputs.iter().chain([&output]).flatten().count();
        let bytes = |rows: usize| RowFn::scratch_bytes(A::Scalar::DTYPE, buffers, rows * len);
        let mut scratch = Scratch::new(KERNEL, scratch, bytes(1))?;
        let block = (scratch.0.len() - bytes(0)).checked_div(bytes(1) - bytes(0)).unwrap_or(rows);
        let block = block.min(rows);
        let mut stager = Stager { level, halves: scratch.take(block * len) };
        let mut take = |view: Option<View>| scratch.take(view.map_or(0, |_| block * len));
        let staged_output: &mut [A::Scalar] = take(output);
        let mut buffers = inputs.map(|x| Buffer { elements: take(x), held: std::ptr::null_mut() });

        for number in 0..outer.iter().product() {
            let plane = |view: Option<View>| view.map(|view| Plane::new(&view, outer, number));
            let (inputs, values, sums) = (inputs.map(plane), values.map(plane), plane(sums));
            let (output, new_sums) = (plane(output), plane(new_sums));
            let results = [first_result, second_result].map(plane);
            for start in (0..rows).step_by(block) {
                let count = block.min(rows - start);
                let mut sources: [Option<Runs<A::Scalar>>; 3] = [None; 3];
                for (index, input) in inputs.iter().enumerate() {
                    let Some(input) = input else { continue };
                    let direct = input.direct(start).filter(|_| !(in_place && index == 0));
                    sources[index] = Some(match direct {
                        Some(runs) => runs,
                        // SAFETY: the input has these rows.
                        None => unsafe {
                            buffers[index].stage(&mut stager, input, (start, count, len))?
                        },
                    });
                }
                let direct = output.and_then(|output| output.direct(start));
                let staged = Runs { first: staged_output.as_mut_ptr(), stride: len as isize };
                let target = output.map(|_| direct.unwrap_or(staged));
                let streams = operands.streams && direct.is_some() && !in_place;

                for index in 0..count {
                    let next = |runs: Option<Runs<A::Scalar>>| {
                        runs.map_or(staged.first, |runs| runs.row(index + 1)).cast_const()
                    };
                    // SAFETY: every operand has this row, with the columns that are used here, and
                    // a type that was checked. The written ones are exclusively borrowed, and an
                    // input that is also the output was copied to scratch.
                    unsafe {
                        let at = start + index;
                        let run = |runs: Runs<_>| slice::from_raw_parts(runs.row(index), len);
                        let value = |value: Option<Plane>| value.map_or(0.0, |v| v.get(at, 0));
                        let row = Row {
                            inputs: sources.map(|runs| runs.map_or(&[][..], run)),
                            values: values.map(value),
                            first_column,
                            next_inputs: [next(sources[0]), next(sources[1])],
                            next_output: next(target),
                            streams,
                        };
                        let known = sums.map(|sums| {
                            let part = |part: usize| -> Sums {
                                std::array::from_fn(|i| sums.get(at, part * RowFn::SUMS + i))
                            };
                            (1..parts).fold(part(0), |sum, i| formulas::merge(op, sum, part(i)))
                        });
                        let out = target.map(|to| slice::from_raw_parts_mut(to.row(index), len));
                        let (sums, answers) = formulas::compute(a, op, &row, known, out);
                        for (result, answer) in results.iter().zip(answers) {
                            result.inspect(|result| result.set(at, 0, answer));
                        }
                        if let Some(new_sums) = new_sums {
                            (0..RowFn::SUMS).for_each(|i| new_sums.set(at, i, sums[i]));
                        }
                    }
                }

                if streams {
                    crate::streaming::fence();
                }
                if let (Some(output), None) = (output, direct) {
                    let (first, layout) = (output.at(start, 0), output.layout(count, len)?);
                    // SAFETY: these are rows of the output, which is exclusively borrowed.
                    let rows = unsafe { ViewMut::from_raw(first, output.dtype, layout) };
                    stager.write(staged_output, len, rows)?;
                }
            }
        }
        Ok(())
    }
}
