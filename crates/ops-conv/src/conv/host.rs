//! Planning for the host's threads and caches.
//!
//! The method and any cut of a sum follow the problem alone, so the bits do not depend on the threads.

use kernels::Gemm;
use kernels::internal::ConvMethod;
use tilegraph::{DType, Target};

use super::plan::Choice;
use super::problem::{
    BATCH, DIMS, FIELD, GROUPS, Geometry, INPUTS, KERNEL, OUTPUTS, PerDim, Problem, product,
};
use crate::split::{Split, host_time};

/// Bytes of a block's operands beyond which they no longer stay in a core's cache.
const CACHED_BYTES: usize = 512 << 10;
/// Taps times input channels beyond which the kernel is cut, so that one panel stays in cache.
const LONGEST_SUM: usize = 4096;
/// Patches of Winograd's method that share one transformation of the weights.
const PATCHES_AT_ONCE: usize = 54;

pub(super) fn choose(problem: &Problem) -> Choice {
    let (geometry, method) = (&problem.geometry, method_for(problem));
    let (width, mut grains) = (Gemm::new(problem.target.simd()).panel_width(), [1; DIMS]);
    grains[if method == ConvMethod::Depthwise { GROUPS } else { OUTPUTS }] = width;
    if method == ConvMethod::Winograd {
        grains[FIELD + 1..GROUPS].fill(4);
    }
    let mut start = Split::whole(geometry.sizes(), grains);
    // Only a weight gradient has such a kernel, which is then a whole field, and so few outputs.
    let taps = product(&start.sizes[KERNEL..]);
    if taps > product(&start.sizes[FIELD..GROUPS]) && taps > 25 {
        let mut wanted =
            (taps.saturating_mul(geometry.inputs) / LONGEST_SUM).clamp(1, 32.min(problem.tiles));
        for dim in KERNEL..DIMS {
            start.parts[dim] = wanted.min(start.units(dim));
            wanted /= start.parts[dim];
        }
    }
    let mut best = (u64::MAX, start);
    let (dims, most) =
        ([BATCH, FIELD, FIELD + 1, FIELD + 2, GROUPS, OUTPUTS], problem.tiles / start.blocks());
    start.for_each_cut(&dims, most.min(32 * problem.threads), &mut |split, block| {
        let each = block_cycles(&problem.target, geometry, method, block);
        let time = host_time(split.blocks(), problem.threads, each);
        if time < best.0 {
            best = (time, *split);
        }
    });
    let cycles = block_cycles(&problem.target, geometry, method, &best.1.block());
    Choice { method, split: best.1, steps: [1; DIMS], cycles: [0, cycles, 0], temporary_bytes: 0 }
}

fn method_for(problem: &Problem) -> ConvMethod {
    let Geometry { dtype, inputs, outputs, axes, .. } = problem.geometry;
    if problem.geometry.is_depthwise() {
        return ConvMethod::Depthwise;
    }
    let is_eligible = problem.may_use_winograd
        && dtype == DType::F32
        && axes.map(|axis| [axis.kernel, axis.stride, axis.dilation])
            == [[1, 1, 1], [3, 1, 1], [3, 1, 1]]
        && inputs.min(outputs) >= 16
        && inputs % 16 == 0;
    let [direct, winograd] = [ConvMethod::Direct, ConvMethod::Winograd]
        .map(|method| vector_operations(method, &problem.geometry.sizes(), 16));
    if is_eligible && winograd < direct / 5 * 4 { ConvMethod::Winograd } else { ConvMethod::Direct }
}

/// The work of a block, in multiply-adds of whole vectors.
fn vector_operations(method: ConvMethod, block: &PerDim, lanes: usize) -> usize {
    let [groups, outputs, inputs] = [GROUPS, OUTPUTS, INPUTS].map(|dim| block[dim]);
    let (vectors, taps) = (outputs.div_ceil(lanes), product(&block[KERNEL..]));
    let pixels = product(&block[..GROUPS]).saturating_add(1) & !1;
    match method {
        ConvMethod::Direct => {
            product(&[groups, pixels, taps.saturating_mul(inputs).saturating_add(8), vectors])
        }
        ConvMethod::Depthwise => product(&[pixels, 2 * taps + 4, groups.div_ceil(lanes) + 1]),
        ConvMethod::Winograd => {
            let [down, across] = [1, 2].map(|dim| block[FIELD + dim].div_ceil(4));
            let patches = product(&[block[BATCH], block[FIELD], down, across]);
            let each_weight = product(&[36, patches.saturating_add(1) & !1])
                .saturating_add(product(&[100, patches.div_ceil(PATCHES_AT_ONCE)]));
            let transforms = product(&[250, patches, inputs.div_ceil(lanes) + vectors]);
            product(&[groups, product(&[inputs, vectors, each_weight]).saturating_add(transforms)])
        }
    }
}

/// Two vectors of multiply-adds a cycle, and fetching the operands from the shared cache.
pub(super) fn block_cycles(
    target: &Target,
    geometry: &Geometry,
    method: ConvMethod,
    block: &PerDim,
) -> u64 {
    const CALL_CYCLES: usize = 8000;
    const ROW_CYCLES: usize = 200;
    const FETCH_BYTES_PER_CYCLE: usize = 10;
    let [input, weights, output] =
        geometry.elements(block).map(|len| len.saturating_mul(size_of::<f32>()));
    let activations = input.saturating_add(output);
    let fetched = [activations, weights, activations.saturating_sub(CACHED_BYTES) / 2];
    let fetched = fetched.into_iter().fold(0, usize::saturating_add);
    // A block that lacks some of each pixel's channels starts a run of memory at every pixel.
    let is_whole = (block[GROUPS], block[OUTPUTS]) == (geometry.groups, geometry.outputs);
    let runs = product(&block[..FIELD + 2]).saturating_add(if is_whole {
        0
    } else {
        product(&block[..GROUPS]) / 4
    });
    let parts = [
        CALL_CYCLES,
        vector_operations(method, block, target.simd().lanes()) / 2,
        fetched / FETCH_BYTES_PER_CYCLE,
        runs.saturating_mul(ROW_CYCLES),
    ];
    parts.into_iter().fold(0, usize::saturating_add) as u64
}
