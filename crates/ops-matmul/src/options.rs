//! The choices that a caller has.

use tilegraph::{DType, PlanCache};

use crate::Epilogue;

/// Options for a product and its [`MatMulPlan`](crate::MatMulPlan).
#[derive(Clone, Debug)]
#[must_use]
pub struct MatMulOptions {
    pub(crate) output_type: Option<DType>,
    pub(crate) partials_type: Option<DType>,
    pub(crate) memory_proportion: f64,
    pub(crate) cache: Option<PlanCache>,
    pub(crate) epilogue: Epilogue,
}

impl Default for MatMulOptions {
    fn default() -> Self {
        Self {
            output_type: None,
            partials_type: None,
            memory_proportion: 0.6,
            cache: None,
            epilogue: Epilogue::new(),
        }
    }
}

impl MatMulOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The type of a new output, in place of the left operand's. Products of f16, bf16 and f32 may
    /// give any of the three.
    pub fn output_type(self, dtype: DType) -> Self {
        Self { output_type: Some(dtype), ..self }
    }

    /// The type that a tile machine keeps partial sums in, in place of f32. It is widened if the
    /// output is wider. A tile's matrix unit may be faster with 16-bit partials, and they take less
    /// memory. Sums within a vertex are in f32 whatever this is, and the host always stores f32.
    pub fn partials_type(self, dtype: DType) -> Self {
        Self { partials_type: Some(dtype), ..self }
    }

    /// The share of a tile's memory that the product may use for temporaries, in place of 0.6.
    ///
    /// A plan that would need more does its work in several steps. If none fits, the share is
    /// doubled until one does. With 0, the plan is the one that needs least.
    pub fn memory_proportion(self, memory_proportion: f64) -> Self {
        Self { memory_proportion, ..self }
    }

    /// Remembers plans in `cache`, which saves time and changes no plan.
    pub fn cache(self, cache: &PlanCache) -> Self {
        Self { cache: Some(cache.clone()), ..self }
    }

    /// Work to do on each block of the product while it is still in cache.
    pub fn epilogue(self, epilogue: Epilogue) -> Self {
        Self { epilogue, ..self }
    }
}
