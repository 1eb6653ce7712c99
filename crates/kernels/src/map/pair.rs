//! Running an `f32` product and the sum that uses it as one step.
//!
//! Such steps are bound by their loads and stores, so a pair costs little more than either half.
//! The product is still rounded, so no bit changes.

use super::BinaryOp;
use super::builder::{Node, Opcode, Source};
use super::kernel::{Kernel, kernel};
use crate::DType;

/// What is done with the product of the first two arguments and with the third.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum PairedOp {
    Add,
    Sub,
    SubFrom,
}

impl PairedOp {
    pub(super) fn kernel(self) -> Kernel {
        match self {
            Self::Add => kernel!(vector, (x, y, z), x * y + z),
            Self::Sub => kernel!(vector, (x, y, z), x * y - z),
            Self::SubFrom => kernel!(vector, (x, y, z), z - x * y),
        }
    }
}

/// Moves each product that has one reader, a sum or a difference, into that reader.
pub(super) fn pair_products(nodes: &mut [Node]) {
    let mut readers = vec![0usize; nodes.len()];
    for node in &*nodes {
        if let Source::Step(_, args) = &node.source {
            args.iter().for_each(|&arg| readers[arg] += 1);
        }
    }
    for index in 0..nodes.len() {
        let choices = match binary_f32(&nodes[index]) {
            Some((BinaryOp::Add, x, y)) => [(PairedOp::Add, x, y), (PairedOp::Add, y, x)],
            Some((BinaryOp::Sub, x, y)) => [(PairedOp::Sub, x, y), (PairedOp::SubFrom, y, x)],
            _ => continue,
        };
        for (op, product, other) in choices {
            if let (Some((BinaryOp::Mul, x, y)), 1) =
                (binary_f32(&nodes[product]), readers[product])
            {
                nodes[index].source = Source::Step(Opcode::Paired(op), vec![x, y, other]);
                nodes[index].quarter_cycles += nodes[product].quarter_cycles;
                break;
            }
        }
    }
}

fn binary_f32(node: &Node) -> Option<(BinaryOp, usize, usize)> {
    match node.source {
        Source::Step(Opcode::Binary(op), ref args) if node.dtype == DType::F32 => {
            Some((op, args[0], args[1]))
        }
        _ => None,
    }
}
