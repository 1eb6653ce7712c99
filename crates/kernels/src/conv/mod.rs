//! Convolution on tensors whose channels lie side by side.
//!
//! No method writes out the matrix of patches. A tile of a few output pixels reads its inputs through
//! a small [table](taps) of addresses, in which padding is a row of zeros.

mod depthwise;
mod direct;
mod taps;
#[cfg(test)]
mod tests;
mod tile;
mod winograd;

use crate::cache::CacheSizes;
use crate::vector::{LINE, Vector, with_vector};
use crate::{DType, Error, Result, SimdLevel, View, ViewMut};

/// How a convolution is computed. Each gives the same bits however the output is cut into calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvMethod {
    /// Every output channel sums over every input channel.
    Direct,
    /// The same by Winograd's F(4x4, 3x3), for a 1 x 3 x 3 kernel with no stride or dilation and a
    /// multiple of 16 input channels. Cuts must be at multiples of 4 rows and columns.
    Winograd,
    /// Each output channel reads only its own input channel.
    Depthwise,
}

/// `output = clamp(convolution + bias + residual)`, in `f32` and three spatial dimensions.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    /// How it is computed.
    pub method: ConvMethod,
    /// Input positions from one output to the next.
    pub strides: [usize; 3],
    /// Input positions from one tap of the kernel to the next.
    pub dilations: [usize; 3],
    /// The input position of the first output's first tap. All that is outside the input is zero.
    pub origin: [i64; 3],
    /// The least and the greatest result. A NaN stays one.
    pub bounds: [f32; 2],
}

/// What a [`Conv`] reads. The last dimension of each is dense.
#[derive(Clone, Copy, Debug)]
pub struct ConvInputs<'a> {
    /// `[batch, depth, height, width, channels]`.
    pub input: View<'a>,
    /// `[panels, depth, height, width, input channels, columns]`, dense in the last two. The columns
    /// are whole vectors, and at most a [panel's width](crate::Gemm::panel_width); those past the
    /// output's channels are read and ignored. A depthwise kernel is `[1, .., 1, channels]`.
    pub weights: View<'a>,
    /// One for each output channel.
    pub bias: Option<&'a [f32]>,
    /// Of the output's shape.
    pub residual: Option<View<'a>>,
}

/// The most that a stride, a dilation, a size or the origin may be, so that no position overflows.
const MAX_REACH: u64 = 1 << 30;

impl Conv {
    /// Bytes of scratch for weights of this shape.
    pub fn scratch_bytes(&self, weights: [usize; 6]) -> usize {
        let [_, depth, height, width, channels, columns] = weights;
        let taps = depth.saturating_mul(height).saturating_mul(width);
        LINE.saturating_add(match self.method {
            _ if channels.max(columns) as u64 > MAX_REACH => usize::MAX,
            ConvMethod::Winograd => winograd::scratch_floats(channels, columns) * size_of::<f32>(),
            ConvMethod::Depthwise => depthwise::scratch_bytes(taps),
            ConvMethod::Direct => taps::scratch_bytes(taps, width.saturating_mul(channels)),
        })
    }

    /// Fills `output`, which is `[batch, depth, height, width, channels]`.
    ///
    /// # Errors
    /// Operands that are not as [`ConvInputs`] and the method ask, or too little scratch.
    pub fn run(
        &self,
        level: SimdLevel,
        inputs: &ConvInputs<'_>,
        output: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        // SAFETY: holding a level proves that the CPU has its instructions.
        unsafe { with_vector!(level, V => self.run_with::<V>(inputs, output, scratch)) }
    }

    /// # Safety
    /// The CPU must have `V`'s instructions.
    unsafe fn run_with<V: Vector>(
        &self,
        inputs: &ConvInputs<'_>,
        mut output: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let Some(job) = self.check::<V>(inputs, &mut output)? else { return Ok(()) };
        let needed = self.scratch_bytes(job.weights.shape);
        if scratch.len() < needed {
            return Err(Error::ScratchTooSmall { kernel: "conv", needed, given: scratch.len() });
        }
        let skipped = scratch.as_ptr().addr().wrapping_neg() % LINE;
        let scratch = &mut scratch[skipped..][..needed - LINE];
        // SAFETY: the job was checked, and its views are borrowed until this returns.
        unsafe {
            match self.method {
                ConvMethod::Direct => {
                    direct::run::<V>(&job.in_one_row(), CacheSizes::detect(), scratch)
                }
                ConvMethod::Winograd => winograd::run::<V>(&job, bytemuck::cast_slice_mut(scratch)),
                ConvMethod::Depthwise => depthwise::run::<V>(&job, scratch),
            }
        }
        Ok(())
    }

    /// Gives nothing if the output is empty.
    fn check<V: Vector>(
        &self,
        inputs: &ConvInputs<'_>,
        output: &mut ViewMut<'_>,
    ) -> Result<Option<Job>> {
        let refuse = |problem| Error::NotAConvolution {
            input: inputs.input.shape().into(),
            weights: inputs.weights.shape().into(),
            output: output.shape().into(),
            problem,
        };
        if output.is_empty() {
            return Ok(None);
        }
        let unsuited = || refuse("each must be of f32, and dense in its last dimension");
        let input = Grid::<5>::of(&inputs.input).ok_or_else(unsuited)?;
        let weights = Grid::<6>::of(&inputs.weights).ok_or_else(unsuited)?;
        let mut result = Grid::<5>::of(&output.as_view()).ok_or_else(unsuited)?;
        let residual = inputs.residual.map(|it| Grid::<5>::of(&it).ok_or_else(unsuited));
        let residual = residual.transpose()?;

        let ([panels, kernel @ .., rows, columns], channels) = (weights.shape, result.shape[4]);
        let fits_weights = match self.method {
            ConvMethod::Depthwise => {
                [panels, rows, columns, input.shape[4]] == [1, 1, channels, channels]
            }
            _ => {
                rows == input.shape[4]
                    && (rows <= 1 || kernel.contains(&0) || weights.strides[4] == columns as isize)
                    && (1..=V::WIDTH).contains(&columns)
                    && columns % V::LANES == 0
                    && panels == channels.div_ceil(columns)
            }
        };
        let suits_method = self.method != ConvMethod::Winograd
            || (kernel, self.strides, self.dilations) == ([1, 3, 3], [1; 3], [1; 3])
                && rows > 0
                && rows % winograd::CHANNEL_GRAIN == 0;
        let sizes = [self.strides, self.dilations, kernel].into_iter().flatten();
        let mut reaches = (sizes.chain(result.shape[1..4].iter().copied()).map(|it| it as u64))
            .chain(self.origin.map(i64::unsigned_abs));
        if !fits_weights || !suits_method {
            return Err(refuse("the weights do not suit the channels or the method"));
        } else if input.shape[0] != result.shape[0]
            || inputs.bias.is_some_and(|bias| bias.len() != channels)
            || residual.is_some_and(|residual| residual.shape != result.shape)
        {
            return Err(refuse("the batch, the bias or the residual differs from the output"));
        } else if reaches.any(|reach| reach > MAX_REACH) {
            return Err(refuse("a size, stride, dilation or padding is over 2^30"));
        }
        result.first = output.as_mut_ptr().cast();
        let bias = inputs.bias.map(<[f32]>::as_ptr);
        Ok(Some(Job { conv: *self, input, weights, bias, residual, output: result }))
    }
}

/// A view of `f32`s whose last dimension is dense.
#[derive(Clone, Copy)]
struct Grid<const RANK: usize> {
    first: *mut f32,
    shape: [usize; RANK],
    strides: [isize; RANK],
}

impl<const RANK: usize> Grid<RANK> {
    fn of(view: &View<'_>) -> Option<Self> {
        let (shape, strides): ([usize; RANK], [isize; RANK]) =
            (view.shape().try_into().ok()?, view.strides().try_into().ok()?);
        let is_dense = view.is_empty() || shape[RANK - 1] == 1 || strides[RANK - 1] == 1;
        let first = view.as_ptr().cast_mut().cast();
        (view.dtype() == DType::F32 && is_dense).then_some(Self { first, shape, strides })
    }

    /// The address that these leading indices would have, even outside the grid.
    #[inline(always)]
    fn at(&self, indices: [i64; 4]) -> *mut f32 {
        let steps = indices.iter().zip(self.strides);
        steps.fold(self.first, |at, (&index, stride)| {
            at.wrapping_offset((index as isize).wrapping_mul(stride))
        })
    }

    #[inline(always)]
    fn has(&self, dim: usize, index: i64) -> bool {
        (index as u64) < self.shape[dim] as u64
    }
}

impl Grid<5> {
    fn in_one_row(mut self) -> Option<Self> {
        for dim in (0..3).rev() {
            let pitch = self.strides[3].checked_mul(self.shape[3] as isize)?;
            if self.shape[dim] > 1 && self.strides[dim] != pitch {
                return None;
            }
            self.shape[3] *= std::mem::replace(&mut self.shape[dim], 1);
        }
        Some(self)
    }
}

/// A convolution whose operands have been checked against each other. The output is not empty.
#[derive(Clone, Copy)]
struct Job {
    conv: Conv,
    input: Grid<5>,
    weights: Grid<6>,
    bias: Option<*const f32>,
    residual: Option<Grid<5>>,
    output: Grid<5>,
}

/// The addresses of one pixel's channels in the output and in the residual, if there is one.
#[derive(Clone, Copy)]
struct Pixel {
    output: *mut f32,
    residual: *const f32,
}

impl Job {
    /// The same work with all pixels in one row, if each reads only its own input and they are evenly
    /// spaced. Tiles then follow each other without looking for the padding.
    fn in_one_row(&self) -> Self {
        let Self { conv, input, weights, residual, output, .. } = *self;
        let is_pointwise = weights.shape[1..4] == [1; 3]
            && (conv.strides, conv.origin) == ([1; 3], [0; 3])
            && input.shape[..4] == output.shape[..4];
        let joined = || {
            let residual = residual.map_or(Some(None), |it| it.in_one_row().map(Some))?;
            Some(Self {
                input: input.in_one_row()?,
                output: output.in_one_row()?,
                residual,
                ..*self
            })
        };
        is_pointwise.then(joined).flatten().unwrap_or(*self)
    }

    #[inline(always)]
    fn pixel(&self, place: [i64; 4]) -> Pixel {
        let residual = self.residual.as_ref().map_or(std::ptr::null_mut(), |grid| grid.at(place));
        Pixel { output: self.output.at(place), residual }
    }

    /// Finishes one vector of sums for each pixel, and stores its first `lanes` at `channel`.
    ///
    /// # Safety
    /// The CPU must have `V`'s instructions, and those pixels and channels must be the job's.
    #[inline(always)]
    unsafe fn finish<V: Vector>(
        &self,
        sums: impl Iterator<Item = (V, Pixel)>,
        channel: usize,
        lanes: usize,
    ) {
        // SAFETY: the bias and the residual have every channel that the output has.
        unsafe {
            // Adding -0 changes no value, not even a zero.
            let bias = match self.bias {
                Some(bias) => V::load_lanes(bias.add(channel), lanes),
                None => V::splat(-0.0),
            };
            let (low, high) = (V::splat(self.conv.bounds[0]), V::splat(self.conv.bounds[1]));
            let has_residual = self.residual.is_some();
            for (sum, pixel) in sums {
                let mut result = sum.add(bias);
                if has_residual {
                    result = result.add(V::load_lanes(pixel.residual.add(channel), lanes));
                }
                result.clamp(low, high).store_lanes(pixel.output.add(channel), lanes);
            }
        }
    }
}
