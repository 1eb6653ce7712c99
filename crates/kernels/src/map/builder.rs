//! Building an expression: checking its types and sharing what repeats.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use super::bytes::{ByteOp, join_steps};
use super::cast::{self, computed_in};
use super::kernel::Kernel;
use super::pair::{PairedOp, pair_products};
use super::random::RandomOp;
use super::{BinaryOp, MapProgram, Scalar, TernaryOp, UnaryOp};
use crate::{DType, Error, Result};

/// Builds a [`MapProgram`], which has an example.
///
/// Asking twice for the same value gives the same [`MapValue`], which is computed once. A value
/// that the result does not need is not computed at all.
#[derive(Debug)]
pub struct MapBuilder {
    id: u64,
    inputs: Vec<DType>,
    /// Each node comes after its arguments.
    nodes: Vec<Node>,
    known: HashMap<Node, usize>,
}

/// A value in the expression of one [`MapBuilder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MapValue {
    builder: u64,
    node: usize,
    dtype: DType,
}

impl MapValue {
    /// The value's type.
    pub fn dtype(self) -> DType {
        self.dtype
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub source: Source,
    pub dtype: DType,
    /// On a tile, which needs no widening of 16-bit floats.
    pub quarter_cycles: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Input(usize),
    OldOutput,
    Position,
    Constant(Scalar),
    Step(Opcode, Vec<usize>),
}

/// What a step computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Opcode {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Ternary(TernaryOp),
    Cast(DType),
    RoundToOdd,
    Random(RandomOp),
    Paired(PairedOp),
    Bytes(ByteOp),
}

impl Opcode {
    /// The loop for a first argument of type `dtype`.
    pub(super) fn kernel(self, dtype: DType) -> Result<Kernel> {
        match self {
            Self::Unary(op) => op.kernel(dtype),
            Self::Binary(op) => op.kernel(dtype),
            Self::Ternary(op) => op.kernel(dtype),
            Self::Cast(to) => Ok(cast::cast(dtype, to)),
            Self::RoundToOdd => Ok(cast::round_to_odd(dtype)),
            Self::Random(op) => Ok(op.kernel()),
            Self::Paired(op) => Ok(op.kernel()),
            Self::Bytes(op) => Ok(op.kernel(dtype)),
        }
    }
}

impl Default for MapBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl MapBuilder {
    /// An empty expression.
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { id, inputs: Vec::new(), nodes: Vec::new(), known: HashMap::default() }
    }

    /// The program's next input. [`MapProgram::run`] takes a view for each, in this order.
    pub fn input(&mut self, dtype: DType) -> MapValue {
        self.inputs.push(dtype);
        self.node(Source::Input(self.inputs.len() - 1), dtype, 0.0)
    }

    /// What the output held before the run, for updates in place. The result must have this type.
    pub fn old_output(&mut self, dtype: DType) -> MapValue {
        self.node(Source::OldOutput, dtype, 0.0)
    }

    /// Each element's position as a `u64`: see [`MapProgram::run_at`]. Cast it for an iota.
    pub fn position(&mut self) -> MapValue {
        self.node(Source::Position, DType::U64, 1.0)
    }

    /// `value`, cast to `dtype`.
    pub fn constant(&mut self, dtype: DType, value: impl Into<Scalar>) -> MapValue {
        self.node(Source::Constant(value.into().cast(dtype)), dtype, 0.0)
    }

    /// `op(x)`.
    pub fn unary(&mut self, op: UnaryOp, x: MapValue) -> Result<MapValue> {
        let result = op.result_type(x.dtype)?;
        self.arithmetic(Opcode::Unary(op), &[x], result, op.cycles_per_element(x.dtype))
    }

    /// `op(x, y)`, where both have one type.
    pub fn binary(&mut self, op: BinaryOp, x: MapValue, y: MapValue) -> Result<MapValue> {
        expect_type(op.name(), x.dtype, y)?;
        let result = op.result_type(x.dtype)?;
        // Exporters spell a square as a power, and the bits are the same.
        if op == BinaryOp::Pow && self.constant_of(y)?.is_some_and(|y| y.to_f64() == 2.0) {
            return self.unary(UnaryOp::Square, x);
        }
        self.arithmetic(Opcode::Binary(op), &[x, y], result, op.cycles_per_element(x.dtype))
    }

    /// `op(x, y, z)`, where all have one type but for the condition of a select.
    pub fn ternary(
        &mut self,
        op: TernaryOp,
        x: MapValue,
        y: MapValue,
        z: MapValue,
    ) -> Result<MapValue> {
        expect_type(op.name(), x.dtype, y)?;
        let (result, cycles) = (op.result_type(x.dtype)?, op.cycles_per_element(x.dtype));
        if op == TernaryOp::Select {
            expect_type("the condition of select", DType::Bool, z)?;
            return self.step(Opcode::Ternary(op), &[x, y, z], cycles);
        }
        expect_type(op.name(), x.dtype, z)?;
        self.arithmetic(Opcode::Ternary(op), &[x, y, z], result, cycles)
    }

    /// `x` as type `to`.
    ///
    /// | cast | rule |
    /// |---|---|
    /// | to a float | rounds once, to nearest and ties to even; overflows to infinity, or to NaN in a type that has none |
    /// | float to integer | rounds towards zero and saturates; NaN gives 0 |
    /// | to 4 bits | keeps the low bits of a cast to `i8` |
    /// | integer to integer | keeps the low bits |
    /// | to `bool` | anything but zero is true, NaN included |
    pub fn cast(&mut self, x: MapValue, to: DType) -> Result<MapValue> {
        let by_vector = computed_in(x.dtype) == DType::F32 && computed_in(to) == DType::F32;
        self.convert(x, to, if by_vector { 0.5 } else { 2.0 })
    }

    /// The program that writes `result` to its output.
    pub fn finish(mut self, result: MapValue) -> Result<MapProgram> {
        self.nodes.truncate(self.index_of(result)? + 1);
        join_steps(&mut self.nodes);
        pair_products(&mut self.nodes);
        MapProgram::compile(&self.nodes, &self.inputs)
    }

    /// Casts a narrow type on either side through the type that it is computed in.
    fn convert(&mut self, x: MapValue, to: DType, cycles: f64) -> Result<MapValue> {
        if let Some(value) = self.constant_of(x)? {
            return Ok(self.constant(to, value));
        }
        if x.dtype == to {
            return Ok(x);
        }
        let (wide, mut from) = (computed_in(to), x);
        if ![x.dtype, to].contains(&computed_in(x.dtype)) {
            from = self.step(Opcode::Cast(computed_in(x.dtype)), &[from], 0.0)?;
        }
        if to == DType::U4 && from.dtype.is_float() {
            from = self.step(Opcode::Cast(DType::I8), &[from], 0.0)?;
        }
        if wide != to && wide != from.dtype {
            // An integer that `f32` rounds is too large for `f16` either way.
            let is_exact = from.dtype.size() <= 2 || (to == DType::F16 && from.dtype.is_integer());
            let opcode = if is_exact || wide != DType::F32 {
                Opcode::Cast(wide)
            } else {
                Opcode::RoundToOdd
            };
            from = self.step(opcode, &[from], 0.0)?;
        }
        self.step(Opcode::Cast(to), &[from], cycles)
    }

    /// A step between widening and narrowing, so that a chain rounds as its separate ops would.
    fn arithmetic(
        &mut self,
        opcode: Opcode,
        args: &[MapValue],
        result: DType,
        cycles: f64,
    ) -> Result<MapValue> {
        let widened = args.iter().map(|&arg| self.convert(arg, computed_in(arg.dtype), 0.0));
        let args = widened.collect::<Result<Vec<_>>>()?;
        let wide = self.step(opcode, &args, cycles)?;
        self.convert(wide, result, 0.0)
    }

    /// One kernel. The caller has checked the types of all arguments after the first.
    pub(super) fn step(
        &mut self,
        opcode: Opcode,
        args: &[MapValue],
        cycles: f64,
    ) -> Result<MapValue> {
        let dtype = opcode.kernel(args[0].dtype)?.result;
        let args = args.iter().map(|&arg| self.index_of(arg)).collect::<Result<_>>()?;
        Ok(self.node(Source::Step(opcode, args), dtype, cycles))
    }

    fn node(&mut self, source: Source, dtype: DType, cycles: f64) -> MapValue {
        let node = Node { source, dtype, quarter_cycles: (cycles * 4.0) as u64 };
        let node = *self.known.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        });
        MapValue { builder: self.id, node, dtype }
    }

    fn index_of(&self, value: MapValue) -> Result<usize> {
        if value.builder == self.id { Ok(value.node) } else { Err(Error::ForeignValue) }
    }

    fn constant_of(&self, value: MapValue) -> Result<Option<Scalar>> {
        Ok(match self.nodes[self.index_of(value)?].source {
            Source::Constant(value) => Some(value),
            _ => None,
        })
    }
}

pub(super) fn expect_type(kernel: &'static str, expected: DType, value: MapValue) -> Result<()> {
    if value.dtype == expected {
        return Ok(());
    }
    Err(Error::TypeMismatch { kernel, expected, found: value.dtype })
}
