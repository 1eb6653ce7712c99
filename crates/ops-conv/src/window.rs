//! How a kernel slides over a field.

use std::ops::Range;

use crate::{Error, Result};

/// The most that any size, stride, dilation or padding may be.
const MAX_SIZE: usize = 1 << 28;

/// A kernel's size and how it slides, with one entry for each of one to three spatial dimensions.
///
/// ```
/// use ops_conv::Window;
///
/// let halving = Window::new([3, 3]).strides([2, 2]).padding([1, 1], [1, 1]);
/// assert_eq!(ops_conv::pool_shape([1, 8, 224, 225], &halving)?, [1, 8, 112, 113]);
/// # Ok::<(), ops_conv::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Window {
    kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    padding: [Vec<i64>; 2],
    rounds_up: bool,
}

impl Window {
    /// A kernel of this size that visits every position, with no padding.
    pub fn new(kernel: impl AsRef<[usize]>) -> Self {
        let (kernel, rank) = (kernel.as_ref().to_vec(), kernel.as_ref().len());
        let (strides, dilations) = (vec![1; rank], vec![1; rank]);
        Self {
            kernel,
            strides,
            dilations,
            padding: [vec![0; rank], vec![0; rank]],
            rounds_up: false,
        }
    }

    /// How far it moves from one output to the next.
    pub fn strides(self, strides: impl AsRef<[usize]>) -> Self {
        Self { strides: strides.as_ref().into(), ..self }
    }

    /// How far apart the kernel's taps are.
    pub fn dilations(self, dilations: impl AsRef<[usize]>) -> Self {
        Self { dilations: dilations.as_ref().into(), ..self }
    }

    /// Positions added at each end of the input. A negative number takes some away.
    pub fn padding(self, before: impl AsRef<[i64]>, after: impl AsRef<[i64]>) -> Self {
        Self { padding: [before.as_ref().into(), after.as_ref().into()], ..self }
    }

    /// Whether to keep a last window that hangs over the padded input, if it starts before the
    /// padding at the end. This is ONNX's `ceil_mode`.
    pub fn round_up(self, rounds_up: bool) -> Self {
        Self { rounds_up, ..self }
    }

    /// The kernel's size.
    pub fn kernel(&self) -> &[usize] {
        &self.kernel
    }

    /// The strides, the dilations, the padding, and whether it rounds up.
    #[doc(hidden)] // For writing it to a file.
    pub fn parts(&self) -> (&[usize], &[usize], &[Vec<i64>; 2], bool) {
        (&self.strides, &self.dilations, &self.padding, self.rounds_up)
    }

    /// Its three axes over an input of `[batch, channels, field…]`. Those that it lacks come first.
    pub(crate) fn axes(&self, input: &[usize]) -> Result<[Axis; 3]> {
        let Self { kernel, strides, dilations, padding: [before, after], rounds_up } = self;
        let refuse = |problem: String| {
            Err(Error::BadWindow { input: input.into(), kernel: kernel.clone(), problem })
        };
        let rank = kernel.len();
        if !(1..=3).contains(&rank) || input.len() != rank + 2 {
            return refuse("it takes a batch, channels, and one to three more dimensions, as many as the window has".into());
        }
        let all = format_args!(
            "the strides are {strides:?}, the dilations {dilations:?} and the padding {before:?} and {after:?}"
        );
        if [strides.len(), dilations.len(), before.len(), after.len()] != [rank; 4] {
            return refuse(format!("{all}, but each must have {rank} entries"));
        }
        let sizes = || kernel.iter().chain(strides).chain(dilations).copied();
        if sizes().any(|size| size == 0) {
            return refuse(format!("{all}, but no size, stride or dilation may be 0"));
        }
        let pads = before.iter().chain(after).map(|pad| pad.unsigned_abs());
        if sizes()
            .chain(input.iter().copied())
            .map(|it| it as u64)
            .chain(pads)
            .any(|it| it > MAX_SIZE as u64)
        {
            return refuse(format!("{all}, but the limit of every size is {MAX_SIZE}"));
        }
        let mut axes = [Axis::UNIT; 3];
        for (dim, axis) in axes[3 - rank..].iter_mut().enumerate() {
            let (size, stride) = (input[2 + dim] as i64, strides[dim] as i64);
            let padded = size + before[dim] + after[dim];
            let span = (kernel[dim] as i64 - 1) * dilations[dim] as i64 + 1;
            let room = padded - span + if *rounds_up { stride - 1 } else { 0 };
            if room < 0 {
                return refuse(format!(
                    "along dimension {} it spans {span}, but the padded input has {padded}; give a larger input or more padding",
                    2 + dim
                ));
            }
            let starts_in_padding = *rounds_up && room / stride * stride >= size + before[dim];
            *axis = Axis {
                input: input[2 + dim],
                output: (room / stride) as usize + usize::from(!starts_in_padding),
                kernel: kernel[dim],
                stride: strides[dim],
                dilation: dilations[dim],
                origin: -before[dim],
            };
        }
        Ok(axes)
    }

    /// Where the padded input ends along each of the three axes.
    pub(crate) fn padded_ends(&self, axes: &[Axis; 3]) -> [i64; 3] {
        let after = |dim: usize| {
            (dim + self.kernel.len()).checked_sub(3).map_or(0, |own| self.padding[1][own])
        };
        [0, 1, 2].map(|dim| axes[dim].input as i64 + after(dim))
    }
}

/// One spatial dimension: tap `k` of output `o` reads position `origin + o * stride + k * dilation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub(crate) input: usize,
    pub(crate) output: usize,
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) origin: i64,
}

impl Axis {
    pub(crate) const UNIT: Self =
        Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, origin: 0 };

    pub(crate) fn position(&self, output: usize, tap: usize) -> i64 {
        self.origin + output as i64 * self.stride as i64 + tap as i64 * self.dilation as i64
    }

    /// The positions from the first that so many outputs and taps read to the last, padding included.
    pub(crate) fn span(&self, outputs: usize, taps: usize) -> usize {
        match outputs.min(taps) {
            0 => 0,
            _ => (self.position(outputs - 1, taps - 1) - self.origin + 1) as usize,
        }
    }

    /// The inputs that these outputs read through these taps.
    pub(crate) fn halo(&self, outputs: &Range<usize>, taps: &Range<usize>) -> Range<usize> {
        let first = self.position(outputs.start, taps.start);
        let within = |position: i64| position.clamp(0, self.input as i64) as usize;
        within(first)..within(first + self.span(outputs.len(), taps.len()) as i64)
    }

    /// The outputs that may read these inputs.
    pub(crate) fn readers(&self, inputs: &Range<usize>) -> Range<usize> {
        let first_from = |position: i64| {
            let steps =
                (position - self.origin + self.stride as i64 - 1).div_euclid(self.stride as i64);
            steps.clamp(0, self.output as i64) as usize
        };
        first_from(inputs.start as i64 + 1 - self.span(1, self.kernel) as i64)
            ..first_from(inputs.end as i64)
    }

    /// The taps of one output that fall within `positions`.
    pub(crate) fn taps_within(&self, output: usize, positions: Range<i64>) -> Range<usize> {
        let first_from = |position: i64| {
            let distance = (position - self.position(output, 0)).max(0) as usize;
            if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) }
                .min(self.kernel)
        };
        first_from(positions.start)..first_from(positions.end)
    }
}

/// `[batch, channels, field…]` for the outputs of `axes`, with a field of `rank` dimensions.
pub(crate) fn output_shape(
    batch: usize,
    channels: usize,
    axes: &[Axis; 3],
    rank: usize,
) -> Vec<usize> {
    [batch, channels].into_iter().chain(axes[3 - rank..].iter().map(|axis| axis.output)).collect()
}
