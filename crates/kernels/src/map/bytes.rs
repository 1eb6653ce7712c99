//! Running the steps that quantise floats to bytes, or dequantise them, as one. No bit changes.

use rten_simd::{Isa, SimdOp};

use super::builder::{Node, Opcode, Source};
use super::cast::truncated;
use super::kernel::{Block, Kernel, kernel};
use super::{BinaryOp, UnaryOp};
use crate::{DType, Element, SimdLevel};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ByteOp {
    /// `cast(round(x / scale) + zero point)` to this type. It takes those three.
    Quantise(DType),
    /// `(cast(x) - zero point) × scale`. It takes those three.
    Dequantise,
}

impl ByteOp {
    /// For a first argument of type `dtype`.
    pub(super) fn kernel(self, dtype: DType) -> Kernel {
        match (self, dtype) {
            (Self::Quantise(DType::I8), _) => {
                kernel!(levelled f32, (x, scale, zero), truncated((x / scale).round_ties_even() + zero, -128.0, 127.0) as i8)
            }
            (Self::Quantise(_), _) => {
                kernel!(levelled f32, (x, scale, zero), truncated((x / scale).round_ties_even() + zero, 0.0, 255.0) as u8)
            }
            (Self::Dequantise, DType::I8) => Kernel::new(dequantise::<i8>, DType::F32),
            (Self::Dequantise, _) => Kernel::new(dequantise::<u8>, DType::F32),
        }
    }
}

fn dequantise<T: Element + Into<f32>>(level: SimdLevel, block: &Block) {
    struct Loop<'a, T>(&'a Block<'a>, std::marker::PhantomData<T>);
    impl<T: Element + Into<f32>> SimdOp for Loop<'_, T> {
        type Output = ();
        #[inline(always)]
        fn eval<I: Isa>(self, _: I) {
            let Block { args: [bytes, zero_points, scales], out, len, .. } = *self.0;
            for i in 0..len {
                // SAFETY: only `Kernel::run` makes this loop, so `i` is inside each run.
                unsafe {
                    let centred =
                        (*bytes.cast::<T>().add(i)).into() - *zero_points.cast::<f32>().add(i);
                    out.cast::<f32>().add(i).write(centred * *scales.cast::<f32>().add(i));
                }
            }
        }
    }
    level.dispatch(Loop::<T>(block, std::marker::PhantomData));
}

/// Joins each such run of steps. A step that something else reads stays too.
pub(super) fn join_steps(nodes: &mut [Node]) {
    for index in 0..nodes.len() {
        let step = |node: usize, opcode: Opcode| match &nodes[node].source {
            Source::Step(own, args)
                if *own == opcode && (node == index || nodes[node].dtype == DType::F32) =>
            {
                Some(&args[..])
            }
            _ => None,
        };
        let dtype = nodes[index].dtype;
        let quantise = || {
            let sum = step(index, Opcode::Cast(dtype))
                .filter(|_| matches!(dtype, DType::I8 | DType::U8))?[0];
            let terms = step(sum, Opcode::Binary(BinaryOp::Add))?;
            let quotient = step(terms[0], Opcode::Unary(UnaryOp::RoundEven))?[0];
            let operands = step(quotient, Opcode::Binary(BinaryOp::Div))?;
            Some((
                ByteOp::Quantise(dtype),
                vec![operands[0], operands[1], terms[1]],
                vec![sum, terms[0], quotient],
            ))
        };
        let dequantise = || {
            let factors = step(index, Opcode::Binary(BinaryOp::Mul))?;
            let terms = step(factors[0], Opcode::Binary(BinaryOp::Sub))?;
            let bytes = step(terms[0], Opcode::Cast(DType::F32))?[0];
            matches!(nodes[bytes].dtype, DType::I8 | DType::U8).then(|| {
                (ByteOp::Dequantise, vec![bytes, terms[1], factors[1]], vec![factors[0], terms[0]])
            })
        };
        if let Some((op, args, joined)) = quantise().or_else(dequantise) {
            nodes[index].quarter_cycles +=
                joined.iter().map(|&node| nodes[node].quarter_cycles).sum::<u64>();
            nodes[index].source = Source::Step(Opcode::Bytes(op), args);
        }
    }
}
