//! The vertex that multiplies one block by packed weights.

use kernels::MapProgram;
use kernels::internal::{
    PackedBytes, PackedElements, PackedFormat, PackedLhs, PackedProduct, Patches,
};
use smallvec::SmallVec;
use tilegraph::{Codelet, CodeletError, DType, Field, Target, Vertex, VertexInfo, View, ViewMut};

use crate::Epilogue;
use crate::plan::cost::{WIDENING_CYCLES, product_cycles};

const LHS: usize = 0;
const WEIGHTS: usize = 1;
const OUTPUT: usize = 2;

/// How the left operand is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lhs {
    Floats,
    /// The whole product has one row.
    Vector,
    Rounded(usize),
    Bytes {
        dtype: DType,
        has_zero_point: bool,
        has_scale: bool,
    },
}

/// Its fields are the left operand, the panels and the output; any zero point, scale and bias; and the
/// epilogue's operands. For an image, its arguments are the first pixel and the image's first line.
#[derive(Debug)]
pub(super) struct QuantisedMatMul {
    pub(super) format: PackedFormat,
    pub(super) lhs: Lhs,
    pub(super) patches: Option<Patches>,
    pub(super) has_bias: bool,
    /// From the sums, which are then in scratch, to the output.
    pub(super) epilogue: Option<MapProgram>,
}

impl Lhs {
    pub(super) fn dtype(self) -> DType {
        if let Self::Bytes { dtype, .. } = self { dtype } else { DType::F32 }
    }

    pub(super) fn sums_type(self) -> DType {
        if let Self::Bytes { has_scale: false, .. } = self { DType::I32 } else { DType::F32 }
    }

    fn stays_floats(self) -> bool {
        matches!(self, Self::Floats | Self::Vector)
    }
}

impl QuantisedMatMul {
    /// The type in which a matrix unit takes both operands.
    fn multiplied_type(&self) -> DType {
        match (self.lhs.stays_floats(), self.format.elements) {
            (true, PackedElements::Bf16) => DType::BF16,
            (true, _) => DType::F32,
            (false, _) => DType::I8,
        }
    }

    /// The cycles of a block of `rows` by `columns`.
    pub(super) fn block_cycles(&self, target: &Target, [rows, columns]: [usize; 2]) -> u64 {
        let (inner, outputs) = (self.format.inner, rows.saturating_mul(columns));
        let rounded = if let Lhs::Rounded(block) = self.lhs { inner.div_ceil(block) } else { 0 };
        let epilogue = self.epilogue.as_ref().map_or(0.0, MapProgram::cycles_per_element);
        if !target.follows_cpu() {
            let dtype = self.multiplied_type();
            let widening = if dtype == DType::F32 { inner * columns * WIDENING_CYCLES } else { 0 };
            let product = product_cycles(target, [dtype, DType::F32], [1, rows, inner, columns])
                + widening as u64;
            // A pass to scale each block's sums, and two over the activations that are rounded.
            let passes = outputs * rounded.max(1) + rows * inner * 2 * rounded.min(1);
            return product
                + target.vector_cycles(passes as f64 * 1.5 + epilogue * outputs as f64) as u64;
        }
        const CALL_CYCLES: usize = 4000;
        const FETCH_BYTES_PER_CYCLE: usize = 10;
        let (lanes, weights) = (target.simd().lanes(), self.format.panel_bytes() * columns / 16);
        let (at_once, preparing) = match self.lhs {
            Lhs::Floats | Lhs::Vector => (2 * lanes, inner * columns / 4 + rows * inner / 2),
            Lhs::Rounded(_) => (3 * lanes, rows * inner),
            Lhs::Bytes { .. } => (4 * lanes, rows * (inner / 3 + 30)),
        };
        let multiplying = outputs.saturating_mul(inner + 32) / at_once;
        (CALL_CYCLES + multiplying + preparing + weights / FETCH_BYTES_PER_CYCLE) as u64
    }

    /// Whether there is a field for a zero point, for a scale, and for a bias.
    fn numbers(&self) -> [bool; 3] {
        match self.lhs {
            Lhs::Bytes { has_zero_point, has_scale, .. } => {
                [has_zero_point, has_scale, self.has_bias]
            }
            _ => [false, false, self.has_bias],
        }
    }

    fn lhs<'a>(&self, vertex: &'a Vertex<'_>) -> Result<PackedLhs<'a>, CodeletError> {
        let bytes = |field: usize| match self.lhs.dtype() {
            DType::I8 => vertex.read::<i8>(field).map(bytemuck::cast_slice),
            _ => vertex.read::<u8>(field),
        };
        Ok(match self.lhs {
            Lhs::Floats => PackedLhs::Floats(vertex.read(LHS)?),
            Lhs::Vector => PackedLhs::Vector(vertex.read(LHS)?),
            Lhs::Rounded(block) => PackedLhs::Rounded(vertex.read(LHS)?, block),
            Lhs::Bytes { dtype, has_zero_point, has_scale } => {
                let patches = self.patches.map(|mut patches| -> Result<_, CodeletError> {
                    patches.origin[0] -= vertex.args()[1];
                    Ok((patches, vertex.view(LHS)?.shape().try_into()?, vertex.args()[0] as usize))
                });
                PackedLhs::Integers(PackedBytes {
                    patches: patches.transpose()?,
                    bytes: bytes(LHS)?,
                    are_signed: dtype == DType::I8,
                    zero_point: if has_zero_point { bytes(OUTPUT + 1)?[0] } else { 0 },
                    scales: if has_scale {
                        vertex.read(OUTPUT + 1 + usize::from(has_zero_point))?
                    } else {
                        &[]
                    },
                })
            }
        })
    }
}

impl Codelet for QuantisedMatMul {
    fn fields(&self) -> Vec<Field> {
        let result = self.epilogue.as_ref().map_or(self.lhs.sums_type(), MapProgram::result_type);
        let mut fields = vec![
            Field::input("lhs", self.lhs.dtype()),
            Field::input("weights", DType::U8),
            Field::output("out", result).strided(),
        ];
        let [has_zero_point, has_scale, has_bias] = self.numbers();
        fields.extend(has_zero_point.then(|| Field::input("zero point", self.lhs.dtype())));
        fields.extend(has_scale.then(|| Field::input("scale", DType::F32)));
        fields.extend(has_bias.then(|| Field::input("bias", DType::F32)));
        let types = self.epilogue.iter().flat_map(|epilogue| &epilogue.input_types()[1..]);
        fields.extend(types.map(|&dtype| Field::input("operand", dtype).strided()));
        fields
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let first = OUTPUT + 1 + self.numbers().into_iter().filter(|&it| it).count();
        let bias = if self.has_bias { vertex.read(first - 1)? } else { &[] };
        let product = PackedProduct { level: vertex.simd(), format: self.format, bias };
        let (lhs, weights, output) =
            (self.lhs(vertex)?, vertex.read(WEIGHTS)?, vertex.view_mut(OUTPUT)?);
        let scratch = vertex.scratch::<f32>()?;
        let Some(epilogue) = &self.epilogue else {
            return Ok(product.run(lhs, weights, output, bytemuck::cast_slice_mut(scratch))?);
        };
        let (sums, scratch) = scratch.split_at_mut(output.len());
        let mut sums = ViewMut::new(sums, output.shape())?.reinterpret(self.lhs.sums_type())?;
        let scratch = bytemuck::cast_slice_mut(scratch);
        product.run(lhs, weights, sums.reborrow(), scratch)?;
        let mut inputs =
            SmallVec::<[View<'_>; 1 + Epilogue::MAX_OPERANDS]>::from_iter([sums.as_view()]);
        for field in (first..).take(epilogue.input_types().len() - 1) {
            inputs.push(vertex.view(field)?);
        }
        Ok(epilogue.run(vertex.simd(), &inputs, output, scratch)?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let product =
            PackedProduct { level: vertex.target().simd(), format: self.format, bias: &[] };
        let own = product.scratch_bytes(vertex.shape(OUTPUT)[0], self.lhs.stays_floats());
        let with_epilogue =
            |it: &MapProgram| vertex.len(OUTPUT) * size_of::<f32>() + own.max(it.scratch_bytes());
        self.epilogue.as_ref().map_or(own, with_epilogue).next_multiple_of(size_of::<f32>())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        self.block_cycles(vertex.target(), [0, 1].map(|dim| vertex.shape(OUTPUT)[dim]))
    }

    fn products(&self, vertex: &VertexInfo<'_>) -> Option<(u64, DType)> {
        let count = vertex.len(OUTPUT).saturating_mul(self.format.inner);
        Some((count as u64, self.multiplied_type()))
    }
}
