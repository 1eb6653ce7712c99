//! Cutting a matrix to suit the CPU's caches.

use kernels::internal::{CacheSizes, Spmm};

use super::problem::Request;

/// Enough vertices to keep 64 cores busy.
const TASKS: usize = 64;
/// A band is not made so short that it uses each packed row of the dense operand less often.
const AMPLE_REUSE: f64 = 48.0;
/// Below this, reading the dense operand where it lies costs less than packing it for each band.
const LEAST_REUSE: f64 = 3.0;
/// No band is made so short that starting its vertex is much of its work.
const LEAST_VECTORS: f64 = 16_384.0;

/// How many bands each side has, and whether sections pack the dense operand.
pub(super) struct Blocking {
    pub(super) bands: [usize; 2],
    pub(super) packs: bool,
}

impl Blocking {
    pub(super) fn new(request: &Request) -> Self {
        let (problem, simd) = (&request.problem, request.target.simd());
        let (caches, panel) = (CacheSizes::detect(), Spmm::panel_width(simd));
        let [m, k] = problem.sides().map(|side| side.max(1) as f64);
        let stored = (request.blocks * problem.area()).max(1) as f64;
        let density = stored / m / k;
        let width = problem.columns.clamp(1, panel).next_multiple_of(simd.lanes());
        let rows_in = |bytes: usize| (bytes / (width * size_of::<f32>())) as f64;
        let (near, far) = (rows_in(caches.l1() * 3 / 4), rows_in(caches.l2() * 3 / 4));

        // A band's sums stay in the second-level cache. Shorter bands give more tasks.
        let panels = problem.columns.div_ceil(panel).max(1);
        let wanted = TASKS.div_ceil(panels * problem.groups().max(1)) as f64;
        let packs = far.min(m) * density >= LEAST_REUSE.min(m * density / 2.0);
        let for_reuse = if packs { AMPLE_REUSE / density } else { 0.0 };
        let for_start = LEAST_VECTORS / (density * k * (width / simd.lanes()) as f64);
        let height = (m / wanted).max(for_reuse).max(for_start).min(far);

        // A section's dense rows stay in the nearest cache that leaves each row of sums enough work.
        let steps = if problem.block == 1 { 13.0 } else { 64.0 };
        let depth =
            if packs { (steps / density).clamp(near, far) } else { (steps / density).max(far) };
        let bands = [(m / height).ceil().min(request.tiles as f64), (k / depth).ceil()];
        Self { bands: bands.map(|bands| bands as usize), packs }
    }
}
