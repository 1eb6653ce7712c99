//! Element-wise work fused onto a product.

use kernels::MapProgram;
use ops_elementwise::{Expr, UnaryOp};
use tilegraph::{DType, Tensor};

/// Element-wise steps that follow a product, done to each block while it is still in cache.
///
/// The steps run in the order in which they are added, on the element-wise kernels, and give the
/// bits that separate operations would. Their tensors, at most 8, broadcast to the output's shape.
///
/// ```
/// use ops_matmul::{Epilogue, MatMulOptions, UnaryOp, matmul_with};
/// use tilegraph::{Engine, Graph, Sequence, Target};
///
/// let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
/// let x = graph.add_constant([1, 2], &[1.0f32, 2.0], "x")?;
/// let w = graph.add_constant([2, 2], &[1.0f32, -1.0, 1.0, -1.0], "w")?;
/// let bias = graph.add_constant([2], &[0.5f32, 0.5], "bias")?;
/// let layer = MatMulOptions::new().epilogue(Epilogue::new().add(&bias).unary(UnaryOp::Relu));
/// let y = matmul_with(&mut graph, &x, &w, &layer, &mut program, "layer")?;
///
/// let result = graph.host_read(&y, "y")?;
/// let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<f32>(&result)?, [3.5, 0.0]);
/// # Ok::<(), ops_matmul::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Epilogue {
    /// Input 0 is the product, and input `i + 1` is operand `i`.
    expr: Option<Expr>,
    pub(crate) operands: Vec<Tensor>,
}

impl Epilogue {
    /// The most tensors that the steps can use, since a vertex keeps their views on the stack.
    #[doc(hidden)] // For the codelet of `ops-sparse`.
    pub const MAX_OPERANDS: usize = 8;

    /// No steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor: a bias if it is one row, or a residual if it has the output's shape.
    #[allow(clippy::should_implement_trait, reason = "it adds a step, not two epilogues")]
    pub fn add(self, tensor: &Tensor) -> Self {
        self.map([tensor], |x, [addend]| x + addend)
    }

    /// Applies a function, such as [`UnaryOp::Relu`]. For an `Activation` of `ops-nn`, give its
    /// expression to [`map`](Self::map).
    pub fn unary(self, op: UnaryOp) -> Self {
        self.map([], |x, []| x.unary(op))
    }

    /// Applies any expression of the value so far and of `tensors`. It must keep the value's type.
    pub fn map<const N: usize>(
        mut self,
        tensors: [&Tensor; N],
        step: impl FnOnce(Expr, [Expr; N]) -> Expr,
    ) -> Self {
        let inputs = std::array::from_fn(|i| Expr::input(1 + self.operands.len() + i));
        self.expr = Some(step(self.expr.unwrap_or_else(|| Expr::input(0)), inputs));
        self.operands.extend(tensors.map(Tensor::clone));
        self
    }

    /// All the steps as one expression, whose input 0 is the product and whose further inputs are
    /// the [operands](Self::operands). There is none if there are no steps.
    #[doc(hidden)] // For `ops-conv`, whose convolutions take the same epilogues.
    pub fn expr(&self) -> Option<&Expr> {
        self.expr.as_ref()
    }

    /// The tensors that the steps use, in order.
    #[doc(hidden)] // For `ops-sparse`, whose products take the same epilogues.
    pub fn operands(&self) -> &[Tensor] {
        &self.operands
    }

    /// The steps as a program that works in place on a product of this type and shape, if there are
    /// any. The error completes "the epilogue".
    #[doc(hidden)] // For `ops-sparse`, whose products take the same epilogues.
    pub fn compile(&self, dtype: DType, shape: &[usize]) -> Result<Option<MapProgram>, String> {
        let (Some(expr), operands, limit) = (&self.expr, &self.operands, Self::MAX_OPERANDS) else {
            return Ok(None);
        };
        if operands.len() > limit {
            return Err(format!("has {} tensors; the limit is {limit}", operands.len()));
        }
        if let Some(operand) = operands.iter().find(|x| x.broadcast_to(shape).is_err()) {
            return Err(format!("cannot broadcast {operand} to the output's shape {shape:?}"));
        }
        let types = Vec::from_iter([dtype].into_iter().chain(operands.iter().map(Tensor::dtype)));
        match expr.compile_in_place(&types) {
            Err(error) => Err(format!("does not suit the types {types:?}: {error}")),
            Ok(map) if map.result_type() != dtype => {
                Err(format!("gives {}, but the output is {dtype}; cast it", map.result_type()))
            }
            Ok(map) if map.reads_position() => {
                Err("uses positions or random numbers; apply it with `map` instead".into())
            }
            Ok(map) => Ok(Some(map)),
        }
    }
}
