//! The vertex of every row-wise operation.

use kernels::internal::{RowFn, RowOperands, is_worth_streaming};
use tilegraph::{Codelet, CodeletError, DType, Field, Target, Tensor, Vertex, VertexInfo};

use super::try_map;
use crate::Result;
use crate::call::computed_in;

/// Elements of each operand that the host stages at once.
const HOST_BLOCK: usize = 1 << 13;

/// Something for each of the [`RowOperands`] that is present.
#[derive(Clone, Debug)]
pub(super) struct Slots<T> {
    pub(super) inputs: [Option<T>; 3],
    pub(super) values: [Option<T>; 2],
    pub(super) sums: Option<T>,
    pub(super) output: Option<T>,
    pub(super) results: [Option<T>; 2],
    pub(super) new_sums: Option<T>,
    /// Whether the first input is the output, and so is no field of its own.
    pub(super) in_place: bool,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        let (inputs, values, sums, output, results, new_sums, in_place) = Default::default();
        Self { inputs, values, sums, output, results, new_sums, in_place }
    }
}

impl<T> Slots<T> {
    fn read(&self) -> impl Iterator<Item = &Option<T>> {
        self.inputs[usize::from(self.in_place)..].iter().chain(&self.values).chain([&self.sums])
    }

    pub(super) fn written(&self) -> impl Iterator<Item = &T> {
        [&self.output, &self.results[0], &self.results[1], &self.new_sums].into_iter().flatten()
    }

    /// In the order of the codelet's fields.
    pub(super) fn fields(&self) -> impl Iterator<Item = &T> {
        self.read().flatten().chain(self.written())
    }

    /// Converts each of [`Self::fields`], in their order.
    pub(super) fn try_map<U>(&self, mut convert: impl FnMut(&T) -> Result<U>) -> Result<Slots<U>> {
        let mut one = |slot: &Option<T>| slot.as_ref().map(&mut convert).transpose();
        let [first, second, third] = &self.inputs;
        let inputs = [if self.in_place { None } else { one(first)? }, one(second)?, one(third)?];
        let values = [one(&self.values[0])?, one(&self.values[1])?];
        let (sums, output) = (one(&self.sums)?, one(&self.output)?);
        let results = try_map(&self.results, &mut convert)?;
        let new_sums = self.new_sums.as_ref().map(convert).transpose()?;
        Ok(Slots { inputs, values, sums, output, results, new_sums, in_place: self.in_place })
    }
}

/// The number and type of a field.
#[derive(Clone, Copy, Debug)]
struct Slot {
    field: usize,
    dtype: DType,
}

/// A [`RowFn`] on rows along the last dimension of its fields. Its argument is their first column.
#[derive(Debug)]
pub(super) struct Rows {
    op: RowFn,
    slots: Slots<Slot>,
    /// Whether the whole output is too large for the CPU's caches.
    streams: bool,
}

impl Rows {
    pub(super) fn new(op: RowFn, tensors: &Slots<Tensor>) -> Self {
        let mut fields = 0;
        let slots = tensors.try_map(|tensor| {
            fields += 1;
            Ok(Slot { field: fields - 1, dtype: tensor.dtype() })
        });
        // Under an extent, most runs write far less.
        let output = tensors.output.as_ref().filter(|output| !output.has_extents());
        let streams = output.is_some_and(|it| is_worth_streaming(it.len() * it.dtype().size()));
        Self { op, slots: slots.expect("numbering cannot fail"), streams }
    }

    /// The fields that hold whole rows.
    fn wide(&self) -> impl Iterator<Item = &Slot> {
        self.slots.inputs.iter().chain([&self.slots.output]).flatten()
    }

    /// A tile's cycles for each element, leaving aside what a row and a step cost.
    pub(super) fn cycles_per_element(&self, target: &Target, dtype: DType) -> f64 {
        target.vector_cycles(self.worker_cycles()[usize::from(dtype.size() == 2)])
    }

    /// The rows, and their length. A vertex that only merges has its sums for a row.
    fn size(&self, vertex: &VertexInfo) -> (usize, usize) {
        let field = self.wide().chain(&self.slots.sums).next().map_or(0, |slot| slot.field);
        let len = vertex.shape(field).last().copied().unwrap_or(0);
        (vertex.len(field) / len.max(1), len)
    }

    /// A tile's worker cycles for each element, as `[float, half]`: the element-wise operations and
    /// reductions that the row's sums, and then its output, are made of.
    fn worker_cycles(&self) -> [f64; 2] {
        const ARITHMETIC: [f64; 2] = [1.5, 0.75];
        const EXP: [f64; 2] = [3.0, 1.0];
        const REDUCTION: [f64; 2] = [1.5, 1.0];
        let (measures, applies) = (self.slots.sums.is_none(), self.slots.output.is_some());
        // Counts of arithmetic, exponentials and reductions.
        let (measure, apply) = match self.op {
            RowFn::Softmax | RowFn::CrossEntropyGrad if measures => ([1, 1, 2], [1, 0, 0]),
            RowFn::Softmax | RowFn::CrossEntropyGrad => ([0, 0, 0], [2, 1, 0]),
            RowFn::LogSoftmax | RowFn::CrossEntropy => ([1, 1, 2], [2, 0, 0]),
            RowFn::SoftmaxGrad => ([1, 0, 1], [2, 0, 0]),
            RowFn::LogSoftmaxGrad => ([0, 0, 1], [2, 1, 0]),
            RowFn::Norm { centred: false, .. } => ([0, 0, 1], [2, 0, 0]),
            RowFn::Norm { .. } => ([1, 0, 2], [4, 0, 0]),
            _ => ([4, 0, 2], [7, 0, 0]),
        };
        let count =
            |i: usize| f64::from(measure[i] * u8::from(measures) + apply[i] * u8::from(applies));
        [0, 1].map(|t| count(0) * ARITHMETIC[t] + count(1) * EXP[t] + count(2) * REDUCTION[t])
    }
}

impl Codelet for Rows {
    fn name(&self) -> &str {
        match self.op {
            RowFn::Softmax => "Softmax",
            RowFn::LogSoftmax => "LogSoftmax",
            RowFn::SoftmaxGrad => "SoftmaxGrad",
            RowFn::LogSoftmaxGrad => "LogSoftmaxGrad",
            RowFn::CrossEntropy => "CrossEntropy",
            RowFn::CrossEntropyGrad => "CrossEntropyGrad",
            RowFn::Norm { .. } => "Norm",
            _ => "NormGrad",
        }
    }

    fn fields(&self) -> Vec<Field> {
        type Declare = fn(&'static str, DType) -> Field;
        let Slots { inputs, values, sums, output, results, new_sums, in_place } = self.slots;
        let (input, written): (Declare, Declare) = (Field::input, Field::output);
        let fields = [
            ("input0", inputs[0], input),
            ("input1", inputs[1], input),
            ("input2", inputs[2], input),
            ("value0", values[0], input),
            ("value1", values[1], input),
            ("sums", sums, input),
            ("output", output, if in_place { Field::in_out } else { written }),
            ("result0", results[0], written),
            ("result1", results[1], written),
            ("new_sums", new_sums, written),
        ];
        let present =
            fields.into_iter().filter_map(|(name, slot, new)| Some(new(name, slot?.dtype)));
        present.map(Field::strided).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let view = |slot: Option<Slot>| slot.map(|slot| vertex.view(slot.field)).transpose();
        let lend = |slot: Option<Slot>| slot.map(|slot| vertex.view_mut(slot.field)).transpose();
        let Slots { inputs, values, sums, output, results, new_sums, in_place } = self.slots;
        let mut operands = RowOperands::default();
        operands.inputs = [view(inputs[0])?, view(inputs[1])?, view(inputs[2])?];
        operands.values = [view(values[0])?, view(values[1])?];
        operands.sums = view(sums)?;
        operands.output = lend(output)?;
        operands.results = [lend(results[0])?, lend(results[1])?];
        operands.new_sums = lend(new_sums)?;
        operands.in_place = in_place;
        operands.streams = self.streams;
        operands.first_column = vertex.args()[0] as usize;
        Ok(self.op.run(vertex.simd(), operands, vertex.scratch()?)?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let Some(slot) = self.wide().next() else { return RowFn::scratch_bytes(DType::F64, 0, 0) };
        let (rows, len) = self.size(vertex);
        let block =
            if vertex.target().follows_cpu() { HOST_BLOCK.div_ceil(len).min(rows) } else { 1 };
        let operands = self.wide().count() + usize::from(self.slots.in_place);
        RowFn::scratch_bytes(computed_in(slot.dtype), operands, block * len)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let ((rows, len), target) = (self.size(vertex), vertex.target());
        let dtype = self.wide().next().map(|slot| slot.dtype);
        // Merging takes an exponential or a division for each part.
        let [float, half] = if dtype.is_some() { self.worker_cycles() } else { [8.0; 2] };
        if target.follows_cpu() {
            let lanes = if dtype == Some(DType::F64) { 0.5 } else { target.simd().lanes() as f64 };
            return (rows as f64 * (80.0 + len as f64 * float / lanes)) as u64;
        }
        let each = target.vector_cycles(if dtype.is_some_and(|dtype| dtype.size() == 2) {
            half
        } else {
            float
        });
        let workers = target.workers();
        // Workers take whole rows, or share each row and then combine their sums.
        let by_rows = rows.div_ceil(workers) as f64 * (60.0 + each * len as f64);
        let by_columns = rows as f64 * (120.0 + each * len.div_ceil(workers) as f64);
        20 + (workers as f64 * (33.0 + by_rows.min(by_columns))) as u64
    }
}
