//! The codelets. Their fields start with the dimensions that are kept, and follow any strides.

use kernels::Scalar;
use kernels::internal::{Fold, FoldOp, FoldOrder, Ranking, RunningSum, TopK};
use tilegraph::{Codelet, CodeletError, DType, Field, Vertex, VertexInfo, View, with_element};

use crate::cost::{fold_cycles, line_cycles};

/// One stage of a reduction: the output, the input, and the scale if that is a tensor.
#[derive(Debug)]
pub(crate) struct Reduce {
    pub op: FoldOp,
    pub order: FoldOrder,
    pub input: DType,
    pub output: DType,
    pub scale: f64,
    pub scale_field: Option<DType>,
    pub update: bool,
}

impl Codelet for Reduce {
    fn fields(&self) -> Vec<Field> {
        let output = if self.update { Field::in_out } else { Field::output };
        let fields = [output("output", self.output), Field::input("input", self.input)];
        let scale = self.scale_field.map(|dtype| Field::input("scale", dtype));
        fields.into_iter().chain(scale).map(Field::strided).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let scale = match self.scale_field {
            Some(dtype) => {
                let scale = vertex.view(2)?;
                with_element!(dtype, T => Scalar::from(scale.get::<T>(&[])?)).to_f64()
            }
            None => self.scale,
        };
        let fold = Fold::new(self.op, self.order).scale(scale).accumulate(self.update);
        let mut output = vertex.view_mut(0)?;
        let input = within(vertex.view(1)?, output.shape())?;
        // An extent that the output could not take over leaves some outputs with no elements.
        for dim in 0..output.shape().len() {
            if !input.is_empty() && input.shape()[dim] < output.shape()[dim] {
                let rest;
                (output, rest) = output.split_at(dim, input.shape()[dim])?;
                fold.run(vertex.simd(), input.slice(dim, 0..0)?, rest)?;
            }
        }
        Ok(fold.run(vertex.simd(), input, output)?)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (outputs, depth) = (vertex.len(0), vertex.len(1) / vertex.len(0).max(1));
        fold_cycles(vertex.target(), self.op, self.order, self.input, outputs, depth)
    }
}

/// A running sum: the output, the input, and what each line starts from if that is not 0.
#[derive(Debug)]
pub(crate) struct Cumsum {
    pub sum: RunningSum,
    pub dtype: DType,
    pub starts: Option<DType>,
}

impl Codelet for Cumsum {
    fn fields(&self) -> Vec<Field> {
        let fields = [Field::output("output", self.dtype), Field::input("input", self.dtype)];
        let starts = self.starts.map(|dtype| Field::input("starts", dtype));
        fields.into_iter().chain(starts).map(Field::strided).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let output = vertex.view_mut(0)?;
        let input = within(vertex.view(1)?, output.shape())?;
        let starts = self.starts.map(|_| within(vertex.view(2)?, output.shape())).transpose()?;
        Ok(self.sum.run(vertex.simd(), input, starts, output)?)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (lines, len) = lines_of(vertex, 0);
        line_cycles(vertex.target(), lines, len, 3.0, 5.0)
    }
}

/// The best of each line: their values, their indices, the input, and its indices if it holds
/// earlier results. The vertex's argument is the index of its first element.
#[derive(Debug)]
pub(crate) struct Select {
    pub ranking: Ranking,
    pub dtype: DType,
    pub merges: bool,
}

impl Codelet for Select {
    fn fields(&self) -> Vec<Field> {
        let fields = [
            Field::output("values", self.dtype),
            Field::output("indices", DType::U32),
            Field::input("input", self.dtype),
        ];
        let labels = self.merges.then(|| Field::input("input indices", DType::U32));
        fields.into_iter().chain(labels).map(Field::strided).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let outputs = (vertex.view_mut(0)?, vertex.view_mut(1)?);
        let labels = self.merges.then(|| vertex.view(3)).transpose()?;
        let first = vertex.args().first().map_or(0, |&first| first as u32);
        let search = TopK::new(self.ranking).first_index(first);
        Ok(search.run(vertex.simd(), vertex.view(2)?, labels, outputs, vertex.scratch()?)?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        TopK::scratch_len(lines_of(vertex, 0).1).saturating_mul(size_of::<u64>())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let ((lines, len), k) = (lines_of(vertex, 2), lines_of(vertex, 0).1 as f64);
        // In random order, about k (1 + ln(len / k)) elements enter the heap.
        let entering = k * (1.0 + (len as f64 / k).ln().max(0.0)) / len.max(1) as f64;
        let sifting = 10.0 * entering * (1.0 + k.log2());
        line_cycles(vertex.target(), lines, len, 6.0 + sifting, 0.5 + sifting)
    }
}

/// The part of `view` that lies within `live`, the shape of its leading dimensions in the output.
fn within<'a>(mut view: View<'a>, live: &[usize]) -> Result<View<'a>, tilegraph::Error> {
    for (dim, &size) in live.iter().enumerate() {
        if view.shape().get(dim).is_some_and(|&has| has > size) {
            view = view.slice(dim, 0..size)?;
        }
    }
    Ok(view)
}

/// The number of lines along a field's last dimension, and their length.
fn lines_of(vertex: &VertexInfo<'_>, field: usize) -> (usize, usize) {
    let split = vertex.shape(field).split_last();
    split.map_or((1, 1), |(&len, outer)| (outer.iter().product(), len))
}
