//! Tensors whose elements are sizes, and the shape arithmetic that models do on them.

use formats::Array;
use ops_elementwise::{BinaryOp, UnaryOp};
use ops_reduce::ReduceOp;
use tilegraph::{DType, with_element};

use super::elementwise::{Binary, Cast, Select, Unary};
use super::integers;
use super::lookup::Gather;
use super::reduce::Reduce;
use super::view::{Broadcast, Concat, Permute, Reshape, Slice};
use crate::graph::Node;
use crate::{Builder, Graph, Lowering, Op, Result, Size, Value, ValueInfo};

/// The most elements of a tensor that is followed as sizes.
const MAX_SIZES: usize = 64;

/// The most nodes that are followed back from one. A reader adds only a few at a time.
const MAX_DEPTH: usize = 4;

/// Takes nothing, and gives these sizes, of which some vary.
#[derive(Debug)]
pub(crate) struct SizeTensor(pub(crate) ValueInfo, pub(crate) Vec<Size>);

impl Op for SizeTensor {
    fn infer(&self, _: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![self.0.clone()])
    }

    fn sizes(&self) -> &[Size] {
        &self.1
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let array = pinned(&self.0, &self.1)?;
        let tensor = with_element!(array.dtype(), T => {
            cx.graph.add_constant(array.shape(), array.as_slice::<T>()?, cx.name)?
        });
        cx.set_output(0, tensor)
    }

    fn evaluate(&self, _: &[&Array], _: &ValueInfo) -> Result<Option<Array>> {
        pinned(&self.0, &self.1).map(Some)
    }
}

pub(crate) fn pinned(info: &ValueInfo, sizes: &[Size]) -> Result<Array> {
    integers::write(info, &Vec::from_iter(sizes.iter().map(|size| size.pin_signed().into())))
}

impl Builder {
    /// An `i64` of rank 0 that holds `size` in each run.
    pub fn size_value(&mut self, size: impl Into<Size>) -> Result<Value> {
        self.size_tensor(ValueInfo::new(DType::I64, []), vec![size.into()])
    }

    /// A vector of `i64`.
    pub(crate) fn size_vector(&mut self, sizes: Vec<Size>) -> Result<Value> {
        self.size_tensor(ValueInfo::new(DType::I64, [sizes.len()]), sizes)
    }

    /// `op(x, size)`, where the size is cast to the type of `x`.
    pub(crate) fn with_size(&mut self, op: BinaryOp, x: Value, size: &Size) -> Result<Value> {
        let (dtype, size) = (self.info(x)?.dtype(), self.size_value(size)?);
        self.cast(size, dtype).and_then(|size| self.binary(op, x, size))
    }

    /// If `value` is arithmetic on sizes, its result as a constant or a [`SizeTensor`].
    pub(crate) fn fold_sizes(&mut self, value: Value) -> Result<Value> {
        let graph = self.graph();
        let is_computed = graph.producer(value).is_some_and(|node| !node.inputs.is_empty());
        match is_computed.then(|| graph.sizes_in(value)).flatten() {
            Some(sizes) => self.size_tensor(graph[value].info.clone(), sizes),
            None => Ok(value),
        }
    }

    fn size_tensor(&mut self, info: ValueInfo, sizes: Vec<Size>) -> Result<Value> {
        match sizes.iter().any(Size::varies) {
            true => self.apply_one(SizeTensor(info, sizes), &[]),
            false => self.constant(pinned(&info, &sizes)?),
        }
    }
}

impl Graph {
    /// The elements of a small tensor of integers or bools, if sizes and constants decide them.
    pub(crate) fn sizes_in(&self, value: Value) -> Option<Vec<Size>> {
        self.follow_sizes(value, MAX_DEPTH)
    }

    fn follow_sizes(&self, value: Value, depth: usize) -> Option<Vec<Size>> {
        let info = &self[value].info;
        let suits = [DType::I64, DType::I32, DType::Bool].contains(&info.dtype());
        if !suits || info.varies() || info.len() > MAX_SIZES {
            return None;
        }
        if let Some(data) = self.constant(value) {
            let numbers = integers::read(&*data.load().ok()?).ok()??;
            return Some(numbers.into_iter().map(|number| Size::signed(number as i64)).collect());
        }
        let node = self.producer(value)?;
        if let Some(SizeTensor(_, sizes)) = node.op_as() {
            return Some(sizes.clone());
        }
        let depth = depth.checked_sub(1).filter(|_| node.inputs.len() <= MAX_SIZES)?;
        let inputs = node.inputs.iter().map(|&input| self.follow_sizes(input, depth));
        let sizes = self.apply_to_sizes(node, inputs.collect::<Option<_>>()?)?;
        // What would wrap round in a run is left to the run.
        let limit =
            Size::signed(if info.dtype() == DType::I32 { i32::MAX.into() } else { 1 << 62 });
        let fits = |size: &Size| size.is_at_most(&limit) && !(size + &limit).is_negative();
        let is_arithmetic = node.is_elementwise(self) || node.op_as::<Reduce>().is_some();
        (!is_arithmetic || node.op_as::<Select>().is_some() || sizes.iter().all(fits))
            .then_some(sizes)
    }

    fn apply_to_sizes(&self, node: &Node, inputs: Vec<Vec<Size>>) -> Option<Vec<Size>> {
        let (infos, output) = (self.infos(&node.inputs), &self[node.outputs[0]].info);
        let is_gather = node.op_as::<Gather>().is_some();
        if is_gather
            || node.op_as::<Reshape>().is_some()
            || node.op_as::<Permute>().is_some()
            || node.op_as::<Slice>().is_some()
            || node.op_as::<Broadcast>().is_some()
            || node.op_as::<Concat>().is_some()
        {
            let moved = if is_gather { 1 } else { inputs.len() };
            let indices = is_gather.then(|| pinned(infos[1], &inputs[1])).transpose().ok()?;
            return rearranged(&*node.op, &infos[..moved], &inputs, indices.as_ref(), output);
        }
        if let Some(&Reduce { op, .. }) = node.op_as().filter(|_| output.len() == 1) {
            let op = match op {
                ReduceOp::Add => BinaryOp::Add,
                ReduceOp::Mul => BinaryOp::Mul,
                ReduceOp::Max | ReduceOp::Or => BinaryOp::Max,
                ReduceOp::Min | ReduceOp::And => BinaryOp::Min,
                _ => return None,
            };
            let (first, rest) = inputs[0].split_first()?;
            return Some(vec![rest.iter().try_fold(first.clone(), |x, y| binary(op, &x, y))?]);
        }
        node.is_elementwise(self).then_some(())?;
        let spread = (0..inputs.len()).map(|i| {
            rearranged(&Broadcast(output.sizes()), &infos[i..=i], &inputs[i..], None, output)
        });
        let x = spread.collect::<Option<Vec<_>>>()?;
        let element = |i: usize| match (node.op_as(), node.op_as(), node.op_as(), node.op_as()) {
            (Some(&Binary(op)), ..) => binary(op, &x[0][i], &x[1][i]),
            (_, Some(Unary(UnaryOp::Neg)), ..) => Some(Size::from(0) - &x[0][i]),
            (_, Some(Unary(UnaryOp::Abs)), ..) => Some(x[0][i].max(Size::from(0) - &x[0][i])),
            (_, Some(Unary(UnaryOp::Not)), ..) => Some(truth(x[0][i].equals(0))),
            (_, _, Some(Cast(DType::Bool)), _) => Some(truth(!x[0][i].equals(0))),
            (_, _, Some(Cast(_)), _) => Some(x[0][i].clone()),
            (.., Some(Select)) => Some(x[if x[0][i].equals(0) { 2 } else { 1 }][i].clone()),
            _ => None,
        };
        (0..output.len()).map(element).collect()
    }
}

/// Finds where `op` moves the elements of its first operands, by running it on their numbers.
fn rearranged(
    op: &dyn Op,
    infos: &[&ValueInfo],
    operands: &[Vec<Size>],
    indices: Option<&Array>,
    output: &ValueInfo,
) -> Option<Vec<Size>> {
    let (all, mut next) = (operands.concat(), 0..);
    let numbered = |info: &&ValueInfo| {
        Array::from_vec::<i64>(info.shape(), next.by_ref().take(info.len()).collect()).ok()
    };
    let arrays = infos.iter().map(numbered).collect::<Option<Vec<_>>>()?;
    let arrays = Vec::from_iter(arrays.iter().chain(indices));
    let places = op.evaluate(&arrays, &output.with_dtype(DType::I64)).ok()??;
    Some(places.as_slice::<i64>().ok()?.iter().map(|&place| all[place as usize].clone()).collect())
}

fn binary(op: BinaryOp, x: &Size, y: &Size) -> Option<Size> {
    let is_bool = |size: &Size| *size == 0 || *size == 1;
    Some(match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Div => x.divided_by(y),
        BinaryOp::Mod | BinaryOp::Rem if !x.is_negative() && !y.is_at_most(0) => {
            x - x.divided_by(y) * y
        }
        BinaryOp::Min => x.min(y),
        BinaryOp::Max => x.max(y),
        BinaryOp::And if is_bool(x) && is_bool(y) => x.min(y),
        BinaryOp::Or if is_bool(x) && is_bool(y) => x.max(y),
        BinaryOp::Equal => truth(x.equals(y)),
        BinaryOp::NotEqual => truth(!x.equals(y)),
        BinaryOp::LessEqual => truth(x.is_at_most(y)),
        BinaryOp::Greater => truth(!x.is_at_most(y)),
        BinaryOp::GreaterEqual => truth(y.is_at_most(x)),
        BinaryOp::Less => truth(!y.is_at_most(x)),
        _ => return None,
    })
}

fn truth(holds: bool) -> Size {
    usize::from(holds).into()
}
