//! The choices that the caller of a quantised product has.

use kernels::internal::Patches;
use tilegraph::Tensor;

use crate::Epilogue;

/// What becomes of a left operand of floats. Each row is treated alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// It stays as it is, and the weights are widened.
    #[default]
    Floats,
    /// It is rounded to bytes, with a scale for each row. The weights must have no blocks.
    Rows,
    /// The same, with a scale for each run of this many. That is the weights' block size if they have
    /// one, and otherwise a multiple of 8.
    Blocks(usize),
}

/// Options for [`quantised_matmul`](crate::quantised_matmul).
#[derive(Clone, Debug)]
#[must_use]
pub struct QuantisedOptions {
    pub(super) activations: Activations,
    pub(super) zero_point: Option<Tensor>,
    pub(super) scale: Option<Tensor>,
    pub(super) bias: Option<Tensor>,
    pub(super) epilogue: Epilogue,
    pub(super) output: Option<Tensor>,
    pub(super) memory_proportion: f64,
    pub(super) patches: Option<Patches>,
}

impl Default for QuantisedOptions {
    fn default() -> Self {
        Self {
            activations: Activations::Floats,
            zero_point: None,
            scale: None,
            bias: None,
            epilogue: Epilogue::new(),
            output: None,
            memory_proportion: 0.6,
            patches: None,
        }
    }
}

impl QuantisedOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// What becomes of a left operand of floats. By default it stays as it is.
    pub fn activations(self, activations: Activations) -> Self {
        Self { activations, ..self }
    }

    /// For a left operand of bytes: one element of its type, which stands for zero.
    pub fn zero_point(self, zero_point: &Tensor) -> Self {
        Self { zero_point: Some(zero_point.clone()), ..self }
    }

    /// For a left operand of bytes: its scale, as one `f32` or a vector for the columns. Without it the product gives exact sums as
    /// `i32`, and the weights' scales are not used either.
    pub fn scale(self, scale: &Tensor) -> Self {
        Self { scale: Some(scale.clone()), ..self }
    }

    /// Adds a vector of `f32` to each row of floats, while the sums are in registers.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Work to do on each block while it is still in cache. Here it may change the type, and so quantise
    /// the result for the next product.
    pub fn epilogue(self, epilogue: Epilogue) -> Self {
        Self { epilogue, ..self }
    }

    /// Writes this mapped tensor, in place of a new one.
    pub fn output(self, output: &Tensor) -> Self {
        Self { output: Some(output.clone()), ..self }
    }

    /// As [`MatMulOptions::memory_proportion`](crate::MatMulOptions::memory_proportion).
    pub fn memory_proportion(self, memory_proportion: f64) -> Self {
        Self { memory_proportion, ..self }
    }

    /// Takes an image of `[batch, height, width, channels]` for the left operand, with a row for each pixel
    /// of the output.
    #[doc(hidden)] // For `ops-conv`.
    pub fn patches(self, patches: Patches) -> Self {
        Self { patches: Some(patches), ..self }
    }

    /// The tensors of the epilogue, each as `view` shows it.
    #[doc(hidden)] // For `ops-conv`.
    pub fn viewing_output(
        mut self,
        view: impl Fn(&Tensor) -> tilegraph::Result<Tensor>,
    ) -> tilegraph::Result<Self> {
        for tensor in self.epilogue.operands.iter_mut().chain(&mut self.output) {
            *tensor = view(tensor)?;
        }
        Ok(self)
    }
}
