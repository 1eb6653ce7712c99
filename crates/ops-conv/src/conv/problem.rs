//! A convolution's sizes, as the planner sees them.

use tilegraph::{DType, Graph, Target};

use crate::window::Axis;
use crate::{ConvOptions, Error, Result};

// The dimensions that work is cut along. The first six are the output's, and the rest are summed.
pub(super) const BATCH: usize = 0;
/// The first of the output's depth, height and width.
pub(super) const FIELD: usize = 1;
pub(super) const GROUPS: usize = 4;
pub(super) const OUTPUTS: usize = 5;
pub(super) const INPUTS: usize = 6;
/// The first of the kernel's depth, height and width.
pub(super) const KERNEL: usize = 7;
pub(super) const DIMS: usize = 10;

/// A number for each of those dimensions.
pub(super) type PerDim = [usize; DIMS];

/// What is computed, whatever it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Geometry {
    pub(super) dtype: DType,
    pub(super) batch: usize,
    pub(super) groups: usize,
    /// The channels of one group.
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    pub(super) axes: [Axis; 3],
}

impl Geometry {
    pub(super) fn sizes(&self) -> PerDim {
        let [d, h, w] = self.axes;
        [
            self.batch,
            d.output,
            h.output,
            w.output,
            self.groups,
            self.outputs,
            self.inputs,
            d.kernel,
            h.kernel,
            w.kernel,
        ]
    }

    pub(super) fn is_depthwise(&self) -> bool {
        self.groups > 1 && (self.inputs, self.outputs) == (1, 1)
    }

    /// Where each group has one input and a few outputs, every output is made a group of its own.
    pub(super) fn as_depthwise(&self) -> Option<Self> {
        (self.groups > 1 && self.inputs == 1 && (2..8).contains(&self.outputs)).then(|| Self {
            groups: self.groups * self.outputs,
            outputs: 1,
            ..*self
        })
    }

    /// The elements of the input, the weights and the output that a block touches at most.
    pub(super) fn elements(&self, block: &PerDim) -> [usize; 3] {
        let halo = |dim: usize| {
            self.axes[dim].span(block[FIELD + dim], block[KERNEL + dim]).min(self.axes[dim].input)
        };
        let input =
            product(&[block[BATCH], halo(0), halo(1), halo(2), block[GROUPS], block[INPUTS]]);
        [input, product(&block[GROUPS..]), product(&block[..INPUTS])]
    }
}

pub(super) fn product(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |product, &size| size.saturating_mul(product))
}

/// All that a plan depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Problem {
    pub(super) geometry: Geometry,
    pub(super) target: Target,
    pub(super) tiles: usize,
    pub(super) threads: usize,
    pub(super) may_use_winograd: bool,
    pub(super) partials: DType,
    /// The bytes of a tile that temporaries should keep within.
    pub(super) budget: usize,
}

impl Problem {
    pub(super) fn new(graph: &Graph, geometry: Geometry, options: &ConvOptions) -> Result<Self> {
        let (target, proportion) = (graph.target(), options.memory_proportion);
        if proportion.is_nan() || proportion < 0.0 {
            let problem = format!("is {proportion}; give a number of at least 0");
            return Err(Error::BadOption { option: "memory proportion", problem });
        }
        Ok(Self {
            geometry: geometry.as_depthwise().unwrap_or(geometry),
            target: target.clone(),
            tiles: graph.tiles(),
            threads: 2 * graph.host_fineness(),
            may_use_winograd: options.winograd && target.follows_cpu(),
            partials: match options.partials_type == geometry.dtype && !target.follows_cpu() {
                true => geometry.dtype,
                false => DType::F32,
            },
            budget: target
                .bytes_per_tile()
                .map_or(usize::MAX, |bytes| (bytes as f64 * proportion) as usize),
        })
    }
}
