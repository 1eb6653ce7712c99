//! Expressions as values.

mod lower;
mod rewrite;
mod sugar;

use std::fmt;
use std::sync::Arc;

use kernels::{BinaryOp, Distribution, Scalar, TernaryOp, UnaryOp};
use tilegraph::DType;

/// An element-wise formula over numbered inputs, written with Rust's operators and methods.
///
/// It is immutable and cheap to clone, and knows nothing of shapes or types until it is
/// [mapped](crate::map) over tensors. A part that appears twice is computed once.
///
/// The operands of an operation must have one type. A plain number takes the type of the other
/// operand: it is rounded to a float type, and must fit any other exactly. Where there is no other
/// operand it takes the output's type, or else `f32` or `i32`. On the left of an operator it is an
/// `f64` or an `i32`. `&`, `|`, `^` and `!` are logical on `bool`, and `>>` keeps the sign of a
/// signed integer, as in Rust.
///
/// ```
/// use ops_elementwise::Expr;
/// use tilegraph::DType;
///
/// let x = Expr::input(0);
/// let leaky = x.gt(0).select(&x, 0.01 * &x).cast(DType::F16);
/// assert_eq!(leaky.result_type(&[DType::F32])?, DType::F16);
/// # Ok::<(), ops_elementwise::Error>(())
/// ```
#[derive(Clone)]
pub struct Expr(Arc<Node>);

struct Node {
    kind: Kind,
    args: Vec<Expr>,
    /// Present if only plain numbers decide the type: that to use when nothing else gives one.
    default_type: Option<DType>,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Input(usize),
    Literal(Scalar),
    Constant(DType, Scalar),
    Position,
    Unary(UnaryOp),
    Binary(BinaryOp),
    Ternary(TernaryOp),
    /// One of Rust's operators whose meaning depends on the type.
    Overloaded(Overloaded),
    Cast(DType),
    Random(Distribution, DType),
}

#[derive(Clone, Copy, Debug)]
enum Overloaded {
    Not,
    And,
    Or,
    Xor,
    ShiftRight,
}

impl Expr {
    /// The element of input number `index`, counting from 0.
    pub fn input(index: usize) -> Self {
        Self::new(Kind::Input(index), [])
    }

    /// `value`, cast to `dtype`.
    pub fn constant(dtype: DType, value: impl Into<Scalar>) -> Self {
        Self::new(Kind::Constant(dtype, value.into()), [])
    }

    /// The element's row-major position in the output, as a `u64`.
    pub fn position() -> Self {
        Self::new(Kind::Position, [])
    }

    /// A random number of type `dtype`, which depends only on `seed`, `stream` and the
    /// [position](Self::position). The first two have any integer types. Values that should be
    /// independent need different streams.
    pub fn random(
        distribution: Distribution,
        dtype: DType,
        seed: impl Into<Expr>,
        stream: impl Into<Expr>,
    ) -> Self {
        Self::new(Kind::Random(distribution, dtype), [seed.into(), stream.into()])
    }

    /// `op(self)`.
    pub fn unary(&self, op: UnaryOp) -> Self {
        Self::new(Kind::Unary(op), [self.clone()])
    }

    /// `op(self, y)`.
    pub fn binary(&self, op: BinaryOp, y: impl Into<Expr>) -> Self {
        Self::new(Kind::Binary(op), [self.clone(), y.into()])
    }

    /// `op(self, y, z)`.
    pub fn ternary(&self, op: TernaryOp, y: impl Into<Expr>, z: impl Into<Expr>) -> Self {
        Self::new(Kind::Ternary(op), [self.clone(), y.into(), z.into()])
    }

    /// `then` where this `bool` is true, and `otherwise` elsewhere.
    pub fn select(&self, then: impl Into<Expr>, otherwise: impl Into<Expr>) -> Self {
        then.into().ternary(TernaryOp::Select, otherwise, self)
    }

    /// `min(max(self, low), high)`.
    pub fn clamp(&self, low: impl Into<Expr>, high: impl Into<Expr>) -> Self {
        self.ternary(TernaryOp::Clamp, low, high)
    }

    /// The value as type `dtype`.
    ///
    /// | cast | rule |
    /// |---|---|
    /// | to a float | rounds once, to nearest and ties to even; overflows to infinity |
    /// | float to integer | rounds towards zero and saturates; NaN gives 0 |
    /// | integer to integer | keeps the low bits |
    /// | to `bool` | anything but zero is true, NaN included |
    pub fn cast(&self, dtype: DType) -> Self {
        match self.0.kind {
            Kind::Literal(value) => Self::constant(dtype, value),
            _ => Self::new(Kind::Cast(dtype), [self.clone()]),
        }
    }

    fn new<const N: usize>(kind: Kind, args: [Expr; N]) -> Self {
        let mut node = Node { kind, args: args.into(), default_type: None };
        let gives_bool = |result| result == Ok(DType::Bool);
        node.default_type = match kind {
            Kind::Literal(value) if value.to_integer().is_some() => Some(DType::I32),
            Kind::Literal(_) => Some(DType::F32),
            Kind::Unary(op) if gives_bool(op.result_type(DType::F32)) => None,
            Kind::Binary(op) if gives_bool(op.result_type(DType::F32)) => None,
            Kind::Cast(_) | Kind::Random(..) => None,
            _ => node.default_operand_type(),
        };
        Self(Arc::new(node))
    }

    /// Writes the expression, with only `depth` levels in full.
    fn write(&self, depth: usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.kind {
            Kind::Input(index) => return write!(f, "input{index}"),
            Kind::Literal(value) => return write!(f, "{value}"),
            Kind::Constant(dtype, value) => return write!(f, "{value}{dtype}"),
            Kind::Position => return f.write_str("position"),
            _ if depth == 0 => return f.write_str(".."),
            Kind::Unary(op) => write!(f, "{op}"),
            Kind::Binary(op) => write!(f, "{op}"),
            Kind::Ternary(op) => write!(f, "{op}"),
            Kind::Overloaded(op) => write!(f, "{op:?}"),
            Kind::Cast(dtype) => write!(f, "{dtype}"),
            Kind::Random(distribution, dtype) => write!(f, "random<{dtype}, {distribution:?}>"),
        }?;
        for (index, arg) in self.0.args.iter().enumerate() {
            f.write_str(if index == 0 { "(" } else { ", " })?;
            arg.write(depth - 1, f)?;
        }
        f.write_str(")")
    }
}

impl Node {
    /// The arguments that must share one type.
    fn peers(&self) -> &[Expr] {
        match self.kind {
            Kind::Ternary(TernaryOp::Select) => &self.args[..2],
            Kind::Random(..) => &[],
            _ => &self.args,
        }
    }

    /// The type for peers that are all plain numbers: a float if any of them is.
    fn default_operand_type(&self) -> Option<DType> {
        let types: Option<Vec<DType>> = self.peers().iter().map(|arg| arg.0.default_type).collect();
        types?.into_iter().max_by_key(|dtype| dtype.is_float())
    }
}

impl Drop for Node {
    /// Unlinks a long chain without recursion.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.args);
        while let Some(orphan) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(orphan.0) {
                orphans.append(&mut node.args);
            }
        }
    }
}

impl<T: Into<Scalar>> From<T> for Expr {
    fn from(number: T) -> Self {
        Self::new(Kind::Literal(number.into()), [])
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Self {
        expr.clone()
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(8, f)
    }
}
