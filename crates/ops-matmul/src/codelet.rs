//! The vertex that multiplies one block.

use kernels::{Gemm, MapProgram};
use smallvec::SmallVec;
use tilegraph::{
    Codelet, CodeletError, DType, Field, Vertex, VertexInfo, View, ViewMut, with_element,
};

use crate::Epilogue;
use crate::plan::{PerDim, Types, cost};

const LHS: usize = 0;
const RHS: usize = 1;
const OUT: usize = 2;

/// `out = epilogue([out +] scale × lhs·rhs)`, for each of a few groups.
///
/// The fields are `lhs` [groups, m, k]; `rhs` [groups, k, n], or [groups, panels, k, width];
/// `out` [groups, m, n]; the scale, if it is not a constant; and the epilogue's operands.
#[derive(Clone, Debug)]
pub(crate) struct MatMul {
    /// `output` is the type of the `out` field, which may be that of the partials.
    pub(crate) types: Types,
    /// Which operands a tile has to turn round first. The host's kernel follows any strides.
    pub(crate) transposed: [bool; 2],
    pub(crate) accumulate: bool,
    /// Whether the whole product has one column, and so may sum in the order that suits that.
    pub(crate) is_column: bool,
    pub(crate) constant_scale: Option<f32>,
    pub(crate) epilogue: Option<MapProgram>,
    /// The operand that has no field, since it is what `out` held. That is set aside in scratch.
    pub(crate) old_output: Option<usize>,
}

impl MatMul {
    /// The number and type of each of the epilogue's operands that is a field.
    pub(crate) fn operand_fields(&self) -> impl Iterator<Item = (usize, DType)> {
        let types = self.epilogue.as_ref().map_or(&[][..], MapProgram::input_types);
        types.iter().copied().enumerate().filter(|&(index, _)| Some(index) != self.old_output)
    }

    /// The words of scratch for one group of the output's old values.
    fn old_words(&self, out: &[usize]) -> usize {
        let bytes = self.old_output.map_or(0, |_| out[1] * out[2] * self.types.output.size());
        bytes.div_ceil(size_of::<u64>())
    }

    fn first_epilogue_field(&self) -> usize {
        OUT + 1 + usize::from(self.constant_scale.is_none())
    }

    /// Runs the epilogue on one group of `out`, whose `old` values it may use.
    #[inline(never)]
    fn finish(
        &self,
        epilogue: &MapProgram,
        vertex: &Vertex<'_>,
        group: usize,
        old: Option<&View<'_>>,
        out: &mut ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<(), CodeletError> {
        let is_whole = out.shape()[0] == 1 && old.is_none();
        let mut operands = SmallVec::<[View<'_>; Epilogue::MAX_OPERANDS]>::new();
        for field in (self.first_epilogue_field()..).take(self.operand_fields().count()) {
            operands.push(vertex.view(field)?);
        }
        if is_whole {
            return Ok(epilogue.run(vertex.simd(), &operands, out.reborrow(), scratch)?);
        }
        for operand in &mut operands {
            *operand = operand.index(0, group)?;
        }
        if let Some((index, &old)) = self.old_output.zip(old) {
            operands.insert(index, old);
        }
        Ok(epilogue.run(vertex.simd(), &operands, out.reborrow().index(0, group)?, scratch)?)
    }
}

impl Codelet for MatMul {
    fn fields(&self) -> Vec<Field> {
        let Types { lhs, rhs, output, .. } = self.types;
        let out = if self.accumulate || self.old_output.is_some() {
            Field::in_out("out", output)
        } else {
            Field::output("out", output)
        };
        let scale = self.constant_scale.is_none().then(|| Field::input("scale", DType::F32));
        let operands = self.operand_fields().map(|(_, dtype)| Field::input("operand", dtype));
        let fields = [Field::input("lhs", lhs), Field::input("rhs", rhs), out].into_iter();
        fields.chain(scale).chain(operands).map(Field::strided).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let lhs = vertex.view(LHS)?;
        let rhs = vertex.view(RHS)?;
        let mut out = vertex.view_mut(OUT)?;
        let scale = match self.constant_scale {
            Some(scale) => scale,
            None => vertex.view(OUT + 1)?.get(&[])?,
        };
        let gemm = Gemm::new(vertex.simd())
            .scale(scale)
            .accumulate(self.accumulate)
            .interleaved(self.is_column);
        let (room, scratch) = vertex.scratch::<u64>()?.split_at_mut(self.old_words(out.shape()));
        let scratch = bytemuck::cast_slice_mut(scratch);
        for group in 0..out.shape()[0] {
            let old = match self.old_output {
                Some(_) => Some(set_aside(vertex, &out.reborrow().index(0, group)?, room)?),
                None => None,
            };
            gemm.run_group(group, &lhs, &rhs, &mut out, scratch)?;
            if let Some(epilogue) = &self.epilogue {
                self.finish(epilogue, vertex, group, old.as_ref(), &mut out, scratch)?;
            }
        }
        Ok(())
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let PerDim([_, m, k, n]) = block(vertex);
        let gemm = Gemm::new(vertex.target().simd()).scratch_bytes(m, k, n);
        let shared = gemm.max(self.epilogue.as_ref().map_or(0, MapProgram::scratch_bytes));
        (self.old_words(vertex.shape(OUT)) + shared.div_ceil(size_of::<u64>())) * size_of::<u64>()
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let epilogue = self.epilogue.as_ref().map_or(0.0, MapProgram::cycles_per_element);
        let turn = |field: usize, dtype: DType| match self.transposed[field] {
            true => cost::transpose_cycles(vertex.target(), vertex.len(field) * dtype.size()),
            false => 0,
        };
        cost::block_cycles(vertex.target(), self.types, block(vertex))
            + turn(LHS, self.types.lhs)
            + turn(RHS, self.types.rhs)
            + (epilogue * vertex.len(OUT) as f64) as u64
    }
}

/// A copy of `out` in `room`.
fn set_aside<'a>(
    vertex: &Vertex<'_>,
    out: &ViewMut<'_>,
    room: &'a mut [u64],
) -> kernels::Result<View<'a>> {
    with_element!(out.dtype(), T => {
        let room = &mut bytemuck::cast_slice_mut::<u64, T>(room)[..out.len()];
        kernels::copy(vertex.simd(), out.as_view(), ViewMut::new(room, out.shape())?)?;
        View::new(room, out.shape())
    })
}

fn block(vertex: &VertexInfo<'_>) -> PerDim {
    let (lhs, out) = (vertex.shape(LHS), vertex.shape(OUT));
    PerDim([out[0], out[1], lhs[2], out[2]])
}
