//! The choices that a caller has.

use tilegraph::{DType, PlanCache, Tensor};

use crate::Epilogue;

/// Options for a [`SparsePlan`](crate::SparsePlan) and for the products that follow it. A product reads only
/// the output type, the scales and the epilogue, and a plan only the rest.
#[derive(Clone, Debug)]
#[must_use]
pub struct SparseOptions {
    pub(crate) memory_proportion: f64,
    pub(crate) oversize_proportion: f64,
    pub(crate) gradients: bool,
    pub(crate) cache: Option<PlanCache>,
    pub(crate) output_type: Option<DType>,
    pub(crate) scales: Option<Tensor>,
    pub(crate) epilogue: Epilogue,
    pub(crate) multiplies_zeros: bool,
}

impl Default for SparseOptions {
    fn default() -> Self {
        Self {
            memory_proportion: 0.6,
            oversize_proportion: 0.3,
            gradients: false,
            cache: None,
            output_type: None,
            scales: None,
            epilogue: Epilogue::new(),
            multiplies_zeros: false,
        }
    }
}

impl SparseOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The share of a tile's memory that a product may use for temporaries, in place of 0.6. If no
    /// plan fits, the one that needs least is taken.
    pub fn memory_proportion(self, memory_proportion: f64) -> Self {
        Self { memory_proportion, ..self }
    }

    /// How much larger each bucket of a dynamic plan is than an even share of the capacity, in place
    /// of 0.3. Larger buckets spill less often. Any pattern within the capacity fits, even with 0.
    pub fn oversize_proportion(self, oversize_proportion: f64) -> Self {
        Self { oversize_proportion, ..self }
    }

    /// Whether to weigh the transposed product and the weight's gradient too, in choosing a plan for
    /// a tile machine. They work with any plan, but may need far more memory without this.
    pub fn gradients(self, gradients: bool) -> Self {
        Self { gradients, ..self }
    }

    /// Remembers dynamic plans in `cache`, which saves time and changes no plan.
    pub fn cache(self, cache: &PlanCache) -> Self {
        Self { cache: Some(cache.clone()), ..self }
    }

    /// The type of a new output, in place of the dense operand's.
    pub fn output_type(self, dtype: DType) -> Self {
        Self { output_type: Some(dtype), ..self }
    }

    /// Multiplies the sums by `scales`, before they are rounded and before the epilogue. This gives the
    /// [levels](crate::Coo::to_levels) of an `i8` matrix their sizes.
    ///
    /// They are `f32`, and broadcast to the output's shape. So one for each of a matrix's `m` rows has the shape
    /// `[m, 1]` in `sparse_dense(a, x)`, and `[m]` in `dense_sparse(x, a.transpose())`. For a gradient, scale
    /// the output's gradient first.
    pub fn scales(self, scales: &Tensor) -> Self {
        Self { scales: Some(scales.clone()), ..self }
    }

    /// Has a static matrix stand for a dense one: where a zero meets an element that is not finite,
    /// the sum is NaN.
    #[doc(hidden)]
    pub fn multiply_zeros(self) -> Self {
        Self { multiplies_zeros: true, ..self }
    }

    /// Work to do on each block of the product while it is still in cache.
    pub fn epilogue(self, epilogue: Epilogue) -> Self {
        Self { epilogue, ..self }
    }
}
