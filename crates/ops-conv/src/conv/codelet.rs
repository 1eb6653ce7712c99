//! The vertex that convolves one block.

use kernels::internal::{Conv, ConvInputs, ConvMethod};
use kernels::{Gemm, MapProgram};
use smallvec::SmallVec;
use tilegraph::{
    Codelet, CodeletError, DType, Field, SimdLevel, Vertex, VertexInfo, View, ViewMut,
};

use super::problem::{Geometry, PerDim, product};
use super::{host, methods};
use crate::Epilogue;
use crate::staging::{Cast, Stage, bytes_for};

const INPUT: usize = 0;
const WEIGHTS: usize = 1;
const OUTPUT: usize = 2;

/// Its fields are the input and the output as [grouped](super::operands), with the weights
/// `[groups, panels, depth, height, width, inputs, columns]` between them; any bias and residual; and
/// the epilogue's operands. A depthwise block is one group, whose channels are the groups.
///
/// Its arguments are the kernel's [origin](Conv::origin), and then which operands are [`Staged`].
#[derive(Debug)]
pub(super) struct Convolve {
    pub(super) geometry: Geometry,
    pub(super) method: ConvMethod,
    pub(super) output_type: DType,
    pub(super) partials: DType,
    pub(super) has_bias: bool,
    pub(super) has_residual: bool,
    pub(super) bounds: [f32; 2],
    pub(super) epilogue: Option<MapProgram>,
    pub(super) widen: Cast,
    pub(super) narrow: Cast,
}

/// Which fields the kernel cannot use where they lie.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub(super) input: bool,
    pub(super) weights: bool,
    pub(super) output: bool,
    pub(super) residual: bool,
}

impl Staged {
    pub(super) fn to_argument(self) -> i64 {
        let flags = [self.input, self.weights, self.output, self.residual];
        flags.into_iter().rev().fold(0, |bits, flag| 2 * bits + i64::from(flag))
    }

    fn from_arguments(arguments: &[i64]) -> Self {
        let [input, weights, output, residual] = [1, 2, 4, 8].map(|bit| arguments[3] & bit != 0);
        Self { input, weights, output, residual }
    }
}

/// The shapes of one group's operands as the kernel gets them.
struct Shapes {
    input: [usize; 5],
    /// The columns of zeros that a staged input has in front.
    margin: usize,
    weights: [usize; 6],
    output: [usize; 5],
}

impl Convolve {
    fn kernel(&self, arguments: &[i64]) -> Conv {
        let axes = self.geometry.axes;
        Conv {
            method: self.method,
            strides: axes.map(|axis| axis.stride),
            dilations: axes.map(|axis| axis.dilation),
            origin: [arguments[0], arguments[1], arguments[2]],
            bounds: self.bounds,
        }
    }

    fn shapes(&self, level: SimdLevel, fields: [&[usize]; 3], arguments: &[i64]) -> Shapes {
        let [mut input, output] =
            [fields[INPUT], fields[OUTPUT]].map(|it| [it[0], it[1], it[2], it[3], it[5]]);
        let (mut weights, mut margin) = (std::array::from_fn(|dim| fields[WEIGHTS][1 + dim]), 0);
        let staged = Staged::from_arguments(arguments);
        // With the padding in place, the kernel can read each row of taps as one run.
        let span = self.geometry.axes[2].span(output[3], weights[3]);
        if staged.input && arguments[2] <= 0 && span <= 2 * input[3] + 8 {
            margin = (arguments[2].unsigned_abs() as usize).min(span);
            input[3] = span.max(margin + input[3]);
        }
        if staged.weights && self.method != ConvMethod::Depthwise {
            weights[5] =
                output[4].next_multiple_of(level.lanes()).clamp(1, Gemm::new(level).panel_width());
            weights[0] = output[4].div_ceil(weights[5]);
        }
        Shapes { input, margin, weights, output }
    }

    fn first_epilogue_field(&self) -> usize {
        OUTPUT + 1 + usize::from(self.has_bias) + usize::from(self.has_residual)
    }

    fn stage_input<'a>(
        &self,
        stage: &mut Stage<'a>,
        from: View<'_>,
        shapes: &Shapes,
    ) -> Result<View<'a>, CodeletError> {
        let (copy, [.., width, channels]) = (stage.take(product(&shapes.input)), shapes.input);
        let real = shapes.margin..shapes.margin + from.shape()[3];
        for row in copy.chunks_exact_mut((width * channels).max(1)) {
            row[..real.start * channels].fill(0.0);
            row[real.end * channels..].fill(0.0);
        }
        stage.cast(&self.widen, from, ViewMut::new(copy, &shapes.input)?.slice(3, real)?)?;
        Ok(View::new(copy, &shapes.input)?)
    }

    /// Takes one panel of any width, or several of the kernel's own.
    fn stage_weights<'a>(
        &self,
        stage: &mut Stage<'a>,
        from: View<'_>,
        shapes: &Shapes,
    ) -> Result<View<'a>, CodeletError> {
        let (copy, [panels, .., width]) = (stage.take(product(&shapes.weights)), shapes.weights);
        let (panel_len, columns) = (copy.len() / panels, from.shape()[5]);
        for (panel, to) in copy.chunks_exact_mut(panel_len.max(1)).enumerate() {
            let (source, first) = (panel * width / columns, panel * width % columns);
            let count = width.min(columns - first);
            if count < width {
                to.fill(0.0);
            }
            let to = ViewMut::new(to, &shapes.weights[1..])?.slice(4, 0..count)?;
            stage.cast(&self.widen, from.index(0, source)?.slice(4, first..first + count)?, to)?;
        }
        Ok(View::new(copy, &shapes.weights)?)
    }
}

impl Codelet for Convolve {
    fn fields(&self) -> Vec<Field> {
        let dtype = self.geometry.dtype;
        let mut fields = vec![Field::input("input", dtype), Field::input("weights", dtype)];
        fields.push(Field::output("output", self.output_type));
        fields.extend(self.has_bias.then(|| Field::input("bias", dtype)));
        fields.extend(self.has_residual.then(|| Field::input("residual", dtype)));
        let types = self.epilogue.iter().flat_map(MapProgram::input_types);
        fields.extend(types.map(|&dtype| Field::input("operand", dtype)));
        fields.into_iter().map(Field::strided).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (level, arguments, staged) =
            (vertex.simd(), vertex.args(), Staged::from_arguments(vertex.args()));
        let (inputs, all_weights, mut outputs) =
            (vertex.view(INPUT)?, vertex.view(WEIGHTS)?, vertex.view_mut(OUTPUT)?);
        let shapes =
            self.shapes(level, [inputs.shape(), all_weights.shape(), outputs.shape()], arguments);
        let biases = self.has_bias.then(|| vertex.view(OUTPUT + 1)).transpose()?;
        let residuals =
            self.has_residual.then(|| vertex.view(self.first_epilogue_field() - 1)).transpose()?;
        let (mut kernel, scratch) = (self.kernel(arguments), vertex.scratch::<f32>()?);
        kernel.origin[2] += shapes.margin as i64;

        for group in 0..outputs.shape()[4] {
            let stage = &mut Stage::new(level, scratch);
            let (mut input, mut weights) = (inputs.index(4, group)?, all_weights.index(0, group)?);
            let mut residual = residuals.map(|all| all.index(4, group)).transpose()?;
            if staged.input {
                input = self.stage_input(stage, input, &shapes)?;
            }
            if staged.weights {
                weights = self.stage_weights(stage, weights, &shapes)?;
            }
            if let Some(residual) = residual.as_mut().filter(|_| staged.residual) {
                *residual = View::new(stage.read(&self.widen, *residual)?, &shapes.output)?;
            }
            let bias =
                biases.map(|all| stage.read(&self.widen, all.index(0, group)?)).transpose()?;
            let (operands, output) = (
                ConvInputs { input, weights, bias, residual },
                outputs.reborrow().index(4, group)?,
            );
            if staged.output {
                let sums = stage.take(output.len());
                kernel.run(level, &operands, ViewMut::new(sums, &shapes.output)?, stage.rest())?;
                stage.cast(&self.narrow, View::new(sums, &shapes.output)?, output)?;
            } else {
                kernel.run(level, &operands, output, stage.rest())?;
            }
        }
        let Some(epilogue) = &self.epilogue else { return Ok(()) };
        let fields = (self.first_epilogue_field()..).take(epilogue.input_types().len());
        let operands: SmallVec<[View<'_>; Epilogue::MAX_OPERANDS]> =
            fields.map(|field| vertex.view(field)).collect::<Result<_, _>>()?;
        Ok(epilogue.run(level, &operands, outputs, bytemuck::cast_slice_mut(scratch))?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let fields = [INPUT, WEIGHTS, OUTPUT].map(|field| vertex.shape(field));
        let Shapes { input, weights, output, .. } =
            self.shapes(vertex.target().simd(), fields, vertex.args());
        let staged = Staged::from_arguments(vertex.args());
        let copies = [
            (staged.input, product(&input)),
            (staged.weights, product(&weights)),
            (staged.output, product(&output)),
            (staged.residual, product(&output)),
            (self.has_bias, output[4]),
        ];
        let kernels = [
            self.kernel(vertex.args()).scratch_bytes(weights),
            self.widen.scratch_bytes(),
            self.narrow.scratch_bytes(),
            self.epilogue.as_ref().map_or(0, MapProgram::scratch_bytes),
        ];
        let rest = kernels.into_iter().fold(0, usize::max).div_ceil(size_of::<f32>());
        bytes_for(copies.into_iter().filter(|copy| copy.0).map(|copy| copy.1).chain([rest]))
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let (target, y, w) = (vertex.target(), vertex.shape(OUTPUT), vertex.shape(WEIGHTS));
        let [groups, outputs] =
            if self.method == ConvMethod::Depthwise { [y[5], 1] } else { [y[4], y[5]] };
        let block: PerDim = [y[0], y[1], y[2], y[3], groups, outputs, w[5], w[2], w[3], w[4]];
        if target.follows_cpu() {
            return host::block_cycles(target, &self.geometry, self.method, &block);
        }
        // A tile casts its partials, and then takes a pass for each further step.
        let is_bounded = self.bounds != super::options::UNBOUNDED;
        let passes =
            [self.output_type != self.partials, self.has_bias, self.has_residual, is_bounded];
        let vectors = vertex.len(OUTPUT).div_ceil(target.vector_width(self.output_type));
        let finish = passes.into_iter().filter(|&pass| pass).count() * (100 + 2 * vectors);
        let epilogue = self.epilogue.as_ref().map_or(0.0, MapProgram::cycles_per_element);
        methods::fastest(target, &self.geometry, self.partials, &block).0
            + finish as u64
            + target.vector_cycles(epilogue * vertex.len(OUTPUT) as f64) as u64
    }

    fn products(&self, vertex: &VertexInfo<'_>) -> Option<(u64, DType)> {
        let each = product(&vertex.shape(WEIGHTS)[2..6]);
        Some((vertex.len(OUTPUT).saturating_mul(each) as u64, self.geometry.dtype))
    }
}
