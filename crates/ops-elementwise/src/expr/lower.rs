//! Giving an expression types, and handing it to the kernels' builder.

use std::sync::Arc;

use foldhash::HashMap;
use kernels::{BinaryOp, MapBuilder, MapProgram, MapValue, Scalar, UnaryOp};
use tilegraph::DType;

use super::{Expr, Kind, Node, Overloaded};
use crate::{Error, Result};

impl Expr {
    /// The type of the result for inputs of these types, or why they do not suit the expression.
    pub fn result_type(&self, input_types: &[DType]) -> Result<DType> {
        Ok(self.lower(input_types, |_| false, None)?.1.dtype())
    }

    /// The kernel program, for a codelet of your own to run on inputs of these types.
    pub fn compile(&self, input_types: &[DType]) -> Result<MapProgram> {
        let (builder, result) = self.lower(input_types, |_| false, None)?;
        Ok(builder.finish(result)?)
    }

    /// Like [`compile`](Self::compile), where input 0 is the output's old value. The program is
    /// run with a view for each of the other inputs.
    pub fn compile_in_place(&self, input_types: &[DType]) -> Result<MapProgram> {
        self.compile_over(0, input_types)
    }

    /// Like [`compile_in_place`](Self::compile_in_place), for any of the inputs. It is public only
    /// for the epilogues of `ops-matmul`.
    #[doc(hidden)]
    pub fn compile_over(&self, input: usize, input_types: &[DType]) -> Result<MapProgram> {
        let output = input_types.get(input).copied();
        let (builder, result) = self.lower(input_types, |index| index == input, output)?;
        Ok(builder.finish(result)?)
    }

    /// `output_type` is what a result of plain numbers becomes.
    pub(crate) fn lower(
        &self,
        input_types: &[DType],
        is_output: impl Fn(usize) -> bool,
        output_type: Option<DType>,
    ) -> Result<(MapBuilder, MapValue)> {
        let mut builder = MapBuilder::new();
        let inputs = input_types.iter().enumerate().map(|(index, &dtype)| {
            if is_output(index) { builder.old_output(dtype) } else { builder.input(dtype) }
        });
        let inputs = inputs.collect();
        let mut lowering = Lowering { builder, inputs, done: HashMap::default() };
        let root = Task::new(self, output_type);
        // An explicit stack, since an expression made in a loop can be very deep.
        let mut pending = vec![root];
        while let Some(&task) = pending.last() {
            match lowering.arguments(task) {
                Err(needed) => pending.push(needed),
                Ok(args) => {
                    let value = lowering.build(task, &args)?;
                    lowering.done.insert(task.key(), value);
                    pending.pop();
                }
            }
        }
        Ok((lowering.builder, lowering.done[&root.key()]))
    }
}

/// A node to lower, with the type that it is to have if it is made of plain numbers.
#[derive(Clone, Copy)]
struct Task<'a> {
    expr: &'a Expr,
    dtype: Option<DType>,
}

type Key = (*const Node, Option<DType>);

impl<'a> Task<'a> {
    fn new(expr: &'a Expr, wanted: Option<DType>) -> Self {
        Self { expr, dtype: expr.0.default_type.map(|default| wanted.unwrap_or(default)) }
    }

    fn key(self) -> Key {
        (Arc::as_ptr(&self.expr.0), self.dtype)
    }
}

struct Lowering {
    builder: MapBuilder,
    inputs: Vec<MapValue>,
    done: HashMap<Key, MapValue>,
}

impl Lowering {
    /// The values of a node's arguments, or else the one to lower first.
    fn arguments<'a>(&self, task: Task<'a>) -> Result<Vec<MapValue>, Task<'a>> {
        let node = &*task.expr.0;
        let value = |task: Task<'a>| self.done.get(&task.key()).copied().ok_or(task);
        let shared = match node.peers().iter().find(|arg| arg.0.default_type.is_none()) {
            Some(typed) => Some(value(Task::new(typed, None))?.dtype()),
            None => task.dtype.or_else(|| node.default_operand_type()),
        };
        let other = if matches!(node.kind, Kind::Random(..)) { DType::U64 } else { DType::Bool };
        let wanted = |index| if index < node.peers().len() { shared } else { Some(other) };
        node.args.iter().enumerate().map(|(i, arg)| value(Task::new(arg, wanted(i)))).collect()
    }

    fn build(&mut self, task: Task<'_>, args: &[MapValue]) -> Result<MapValue> {
        let builder = &mut self.builder;
        Ok(match task.expr.0.kind {
            Kind::Input(index) => {
                let given = self.inputs.len();
                *self.inputs.get(index).ok_or(Error::NoSuchInput { index, given })?
            }
            Kind::Literal(value) => {
                let dtype = task.dtype.expect("a plain number is always given a type");
                if !fits(value, dtype) {
                    return Err(Error::BadLiteral { value, dtype });
                }
                builder.constant(dtype, value)
            }
            Kind::Constant(dtype, value) => builder.constant(dtype, value),
            Kind::Position => builder.position(),
            Kind::Unary(op) => builder.unary(op, args[0])?,
            Kind::Binary(op) => builder.binary(op, args[0], args[1])?,
            Kind::Ternary(op) => builder.ternary(op, args[0], args[1], args[2])?,
            Kind::Overloaded(op) => overloaded(builder, op, args)?,
            Kind::Cast(dtype) => builder.cast(args[0], dtype)?,
            Kind::Random(distribution, dtype) => {
                if let Some(bad) = args.iter().find(|arg| !arg.dtype().is_integer()) {
                    return Err(Error::BadSeed { dtype: bad.dtype() });
                }
                let seed = builder.cast(args[0], DType::U64)?;
                let stream = builder.cast(args[1], DType::U64)?;
                builder.random(distribution, dtype, seed, stream)?
            }
        })
    }
}

fn overloaded(
    builder: &mut MapBuilder,
    op: Overloaded,
    args: &[MapValue],
) -> kernels::Result<MapValue> {
    let dtype = args[0].dtype();
    let op = match (op, dtype) {
        (Overloaded::Not, DType::Bool) => return builder.unary(UnaryOp::Not, args[0]),
        (Overloaded::Not, _) => return builder.unary(UnaryOp::BitNot, args[0]),
        (Overloaded::And, DType::Bool) => BinaryOp::And,
        (Overloaded::And, _) => BinaryOp::BitAnd,
        (Overloaded::Or, DType::Bool) => BinaryOp::Or,
        (Overloaded::Or, _) => BinaryOp::BitOr,
        (Overloaded::Xor, DType::Bool) => BinaryOp::NotEqual,
        (Overloaded::Xor, _) => BinaryOp::BitXor,
        (Overloaded::ShiftRight, _) if dtype.is_signed_integer() => BinaryOp::ShiftRightSigned,
        (Overloaded::ShiftRight, _) => BinaryOp::ShiftRight,
    };
    builder.binary(op, args[0], args[1])
}

/// Whether `dtype` is a float, or holds `value` exactly.
fn fits(value: Scalar, dtype: DType) -> bool {
    let float = value.to_f64();
    let whole = value.to_integer().or((float.fract() == 0.0).then_some(float as i128));
    dtype.is_float() || value.cast(dtype).to_integer() == whole
}
