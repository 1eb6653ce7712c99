//! The interpreter: for each block, find the operands, call each step's kernel, store the result.

use std::slice;

use super::kernel::Block;
use super::operand::{Operand, ROWS_AHEAD};
use super::program::{Body, CACHE_LINE, MapProgram, Step};
use super::transfer::{Grid, fill, transfer};
use super::walk::{Patch, Walk};
use crate::{Error, Layout, MAX_RANK, Result, SimdLevel, View, ViewMut};

/// Runs of at least this many elements are prefetched. Too much past a shorter one would be fetched.
const LONG_RUN: usize = 2048;

/// The position of the first element, and the strides from it.
type Positions<'a> = (u64, &'a [isize]);

impl MapProgram {
    /// Evaluates the expression for every element of `output`. Each input has the output's shape,
    /// with any strides. `scratch` has at least [`scratch_bytes`](Self::scratch_bytes) bytes, of
    /// any value. Positions count from 0 in row-major order.
    #[inline]
    pub fn run(
        &self,
        level: SimdLevel,
        inputs: &[View<'_>],
        output: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        if self.reads_position() {
            let order = Layout::row_major(output.shape())?;
            return self.run_at(level, inputs, output, 0, order.strides(), scratch);
        }
        let strides = &[0; MAX_RANK][..output.shape().len()];
        self.run_at(level, inputs, output, 0, strides, scratch)
    }

    /// Like [`run`](Self::run), for views that are part of a larger tensor. The element at
    /// `index` has the position `first_position + Σ index[d] * position_strides[d]`, modulo 2^64.
    pub fn run_at(
        &self,
        level: SimdLevel,
        inputs: &[View<'_>],
        mut output: ViewMut<'_>,
        first_position: u64,
        position_strides: &[isize],
        scratch: &mut [u8],
    ) -> Result<()> {
        self.check(inputs, &output, position_strides, scratch.len())?;
        match self.body {
            _ if output.is_empty() => {}
            Body::Copy { input } => crate::copy(level, inputs[input], output)?,
            Body::Fill(pattern) => fill_view(level, pattern, &mut output),
            // SAFETY: the arguments passed `check`, and the output has elements.
            Body::Steps(ref steps) => unsafe {
                let (output, positions) = (&mut output, (first_position, position_strides));
                match self.flat_scalars(inputs, output) {
                    Some(mask) => self.interpret_flat(level, steps, inputs, mask, output, scratch),
                    None => self.interpret(level, steps, inputs, output, positions, scratch),
                }
            },
        }
        Ok(())
    }

    #[inline]
    fn check(
        &self,
        inputs: &[View<'_>],
        output: &ViewMut<'_>,
        position_strides: &[isize],
        scratch: usize,
    ) -> Result<()> {
        let (kernel, shape) = ("map", output.shape());
        if inputs.len() != self.inputs.len() {
            return Err(Error::InputCount { expected: self.inputs.len(), found: inputs.len() });
        }
        for (input, &expected) in inputs.iter().zip(&self.inputs) {
            if input.dtype() != expected {
                let (kernel, found) = ("an input of a map", input.dtype());
                return Err(Error::TypeMismatch { kernel, expected, found });
            }
            if !input.shape().iter().eq(shape) {
                let (left, right) = (input.shape().into(), shape.into());
                return Err(Error::ShapeMismatch { kernel, left, right });
            }
        }
        if output.dtype() != self.result {
            let (kernel, found) = ("the output of a map", output.dtype());
            return Err(Error::TypeMismatch { kernel, expected: self.result, found });
        }
        if position_strides.len() != shape.len() {
            let (shape, strides) = (shape.into(), position_strides.into());
            return Err(Error::StrideCount { shape, strides });
        }
        let needed = self.scratch_bytes();
        if scratch < needed {
            return Err(Error::ScratchTooSmall { kernel, needed, given: scratch });
        }
        Ok(())
    }

    /// If no positions are needed and every view is one run or repeats one element, a bit for each
    /// of the [loads](Self::loads) that repeats one.
    #[inline]
    fn flat_scalars(&self, inputs: &[View<'_>], output: &ViewMut<'_>) -> Option<u64> {
        let is_flat = self.position.is_none() && output.layout().is_contiguous();
        let mut scalars = (is_flat && self.loads.len() <= u64::BITS as usize).then_some(0)?;
        for (load, &input) in self.loads.iter().enumerate() {
            let (mut is_run, mut repeats) = (true, true);
            let strides = inputs[input].strides().iter().zip(output.strides());
            for (&size, (&stride, &dense)) in output.shape().iter().zip(strides) {
                is_run &= size == 1 || stride == dense;
                repeats &= size == 1 || stride == 0;
            }
            scalars |= u64::from((is_run || repeats).then_some(!is_run)?) << load;
        }
        Some(scalars)
    }

    /// The commonest case of [`Self::interpret`], which has no walk to set up.
    ///
    /// # Safety
    /// As there, and `scalars` must come from [`Self::flat_scalars`].
    #[inline]
    unsafe fn interpret_flat(
        &self,
        level: SimdLevel,
        steps: &[Step],
        inputs: &[View<'_>],
        scalars: u64,
        output: &mut ViewMut<'_>,
        scratch: &mut [u8],
    ) {
        let is_scalar = |load: usize| scalars >> load & 1 == 1;
        let total = output.len();
        // SAFETY: as in `interpret`, with each patch a part of the views' runs.
        unsafe {
            let (runs, _) = self.lay_out(scratch);
            let len = total.min(self.block);
            self.fill_constants(level, runs, len);
            for load in (0..self.loads.len()).filter(|&load| is_scalar(load)) {
                let view = &inputs[self.loads[load]];
                let (first, size) = (view.as_ptr().cast_mut(), view.dtype().size());
                let element = Grid { first, row_stride: 0, col_stride: 0 };
                transfer(level, element, Grid::packed(runs[1 + load], len, size), (1, len), size);
            }
            let block = if self.has_only_views() && scalars == 0 { total } else { self.block };
            let mut at = 0;
            while at < total {
                runs[0] = output.as_mut_ptr().add(at * self.result.size());
                for (load, (run, &input)) in runs[1..].iter_mut().zip(&self.loads).enumerate() {
                    if !is_scalar(load) {
                        let view = &inputs[input];
                        *run = view.as_ptr().add(at * view.dtype().size()).cast_mut();
                    }
                }
                run_steps(level, steps, runs, block.min(total - at), total >= LONG_RUN);
                at += block;
            }
        }
    }

    /// Whether the program is a lone step on views. If they are runs, nothing limits its block.
    #[inline]
    fn has_only_views(&self) -> bool {
        self.registers.len() - 1 == 1 + self.loads.len()
    }

    /// # Safety
    /// `runs` must come from [`Self::lay_out`], and `len` be at most a block.
    #[inline]
    unsafe fn fill_constants(&self, level: SimdLevel, runs: &[*mut u8], len: usize) {
        for constant in &self.constants {
            let register = Grid::packed(runs[constant.register], len, constant.size);
            // SAFETY: a register holds a block.
            unsafe { fill(level, constant.bytes, register, (1, len), constant.size) };
        }
    }

    /// # Safety
    /// The arguments must pass [`Self::check`], and the output must have elements.
    unsafe fn interpret(
        &self,
        level: SimdLevel,
        steps: &[Step],
        inputs: &[View<'_>],
        output: &mut ViewMut<'_>,
        (first_position, position_strides): Positions<'_>,
        scratch: &mut [u8],
    ) {
        let output_first = output.as_mut_ptr();
        let loaded = self.loads.iter().map(|&input| &inputs[input]);
        let strides = loaded.clone().map(View::strides);
        let all_strides = strides.clone().chain(self.position.map(|_| position_strides));
        let mut walk = Walk::new(output.shape(), output.strides(), all_strides);
        let mut size = walk.choose_patch(self.block, strides);

        // SAFETY: the scratch has the size that the program asks for.
        let (runs, operands) = unsafe { self.lay_out(scratch) };
        for (operand, &register) in operands.iter_mut().zip(&*runs) {
            operand.register = register;
        }
        operands[0].describe(&walk, output.strides(), self.result.size());
        for (operand, view) in operands[1..].iter_mut().zip(loaded.clone()) {
            operand.describe(&walk, view.strides(), view.dtype().size());
        }
        // SAFETY: a register holds a patch.
        unsafe { self.fill_constants(level, runs, size.0 * size.1) };
        let are_runs = size.0 == 1 && operands.iter().all(|operand| operand.is_run(1, size.1));
        if are_runs && self.has_only_views() {
            size.1 = walk.plane_size().1;
        }

        let (all_rows, all_cols) = walk.plane_size();
        // The hardware foresees no short row, and the kernels prefetch only along long ones.
        let fetches_rows = size.0 == 1 && all_cols < LONG_RUN;
        let mut plane = [0; MAX_RANK];
        loop {
            operands[0].enter(output_first, walk.offset(&plane, output.strides()));
            for (operand, view) in operands[1..].iter_mut().zip(loaded.clone()) {
                operand.enter(view.as_ptr().cast_mut(), walk.offset(&plane, view.strides()));
            }
            // SAFETY: each patch lies in the views and fits any register that is used. No input
            // overlaps the output, which is borrowed exclusively.
            walk.for_each_patch(size, |patch| unsafe {
                if fetches_rows && patch.row + ROWS_AHEAD < all_rows {
                    operands.iter().for_each(|operand| operand.fetch_later_row(patch));
                }
                runs[0] = operands[0].destination(level, patch, self.reads_output);
                for (run, operand) in runs[1..].iter_mut().zip(&mut operands[1..]) {
                    *run = operand.source(level, patch);
                }
                let len = patch.rows * patch.cols;
                if let Some(register) = self.position {
                    let offset = walk.offset(&plane, position_strides);
                    let positions = (first_position.wrapping_add(offset as u64), position_strides);
                    let register = slice::from_raw_parts_mut(runs[register].cast(), len);
                    write_positions(register, &walk, patch, positions);
                }
                run_steps(level, steps, runs, len, patch.rows == 1 && all_cols >= LONG_RUN);
                operands[0].write_back(level, patch);
            });
            if !walk.advance(&mut plane) {
                return;
            }
        }
    }

    /// Divides the scratch into the registers, the table of where each one's elements are for the
    /// current block, and the table of operands: the output, then the inputs that are read.
    ///
    /// # Safety
    /// `scratch` must have [`Self::scratch_bytes`] bytes, and the program must have registers.
    #[inline]
    unsafe fn lay_out<'a>(&self, scratch: &'a mut [u8]) -> (&'a mut [*mut u8], &'a mut [Operand]) {
        let (count, first) = (self.registers.len() - 1, scratch.as_mut_ptr());
        // SAFETY: the parts are aligned and disjoint, and `scratch_bytes` counts them. Both tables
        // hold only words, so any bytes are valid in them and they leave no byte undefined.
        let (base, runs, operands) = unsafe {
            let base = first.add(first.addr().wrapping_neg() % CACHE_LINE);
            let runs = base.add(self.registers[count]).cast::<*mut u8>();
            let operands = runs.add(count).cast::<Operand>();
            let operands = slice::from_raw_parts_mut(operands, 1 + self.loads.len());
            (base, slice::from_raw_parts_mut(runs, count), operands)
        };
        for (run, &offset) in runs.iter_mut().zip(&self.registers) {
            *run = base.wrapping_add(offset);
        }
        (runs, operands)
    }
}

/// Calls each step's kernel on one block.
///
/// # Safety
/// Each register must have a run of `len` elements in `runs`, and no input's may overlap the
/// output's.
#[inline(always)]
unsafe fn run_steps(
    level: SimdLevel,
    steps: &[Step],
    runs: &[*mut u8],
    len: usize,
    prefetch: bool,
) {
    for step in steps {
        let args = step.args.map(|register| runs[register].cast_const());
        let streams = if prefetch { &runs[step.streams.clone()] } else { &[] };
        // SAFETY: the builder gave the step registers of its kernel's types.
        unsafe { (step.kernel.run)(level, &Block { args, out: runs[step.out], len, streams }) };
    }
}

/// The bytes of the two tables of [`MapProgram::lay_out`].
#[inline]
pub(super) fn table_bytes(program: &MapProgram) -> usize {
    program.registers.len() * size_of::<*mut u8>()
        + (1 + program.loads.len()) * size_of::<Operand>()
}

fn write_positions(
    register: &mut [u64],
    walk: &Walk,
    patch: Patch,
    (first, strides): Positions<'_>,
) {
    let (down, along) = (walk.rows().stride(strides) as u64, walk.cols().stride(strides) as u64);
    let first = first.wrapping_add(along.wrapping_mul(patch.col as u64));
    for (row, positions) in (patch.row as u64..).zip(register.chunks_exact_mut(patch.cols)) {
        let mut next = first.wrapping_add(down.wrapping_mul(row));
        for position in positions {
            *position = next;
            next = next.wrapping_add(along);
        }
    }
}

/// Fills a view that has elements.
fn fill_view(level: SimdLevel, pattern: [u8; 8], output: &mut ViewMut<'_>) {
    let (first, size) = (output.as_mut_ptr(), output.dtype().size());
    let (strides, bytes) = (output.strides(), size as isize);
    let walk = Walk::new(output.shape(), strides, std::iter::empty());
    let mut plane = [0; MAX_RANK];
    loop {
        let grid = Grid {
            first: first.wrapping_offset(walk.offset(&plane, strides) * bytes),
            row_stride: walk.rows().stride(strides) * bytes,
            col_stride: walk.cols().stride(strides) * bytes,
        };
        // SAFETY: the grid is one plane of the view.
        unsafe { fill(level, pattern, grid, walk.plane_size(), size) };
        if !walk.advance(&mut plane) {
            return;
        }
    }
}
