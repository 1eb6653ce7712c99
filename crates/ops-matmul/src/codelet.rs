//! The vertex that multiplies one block.

use kernels::{Gemm, MapProgram};
use smallvec::SmallVec;
use tilegraph::{
    Codelet, CodeletError, DType, Field, Vertex, VertexInfo, View, ViewMut, with_element,
};

use crate::epilogue::MAX_OPERANDS;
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
        let (lhs, rhs, mut out) = (vertex.view(LHS)?, vertex.view(RHS)?, vertex.view_mut(OUT)?);
        let scale = match self.constant_scale {
            Some(scale) => scale,
            None => vertex.view(OUT + 1)?.get(&[])?,
        };
        let gemm = Gemm::new(vertex.simd()).scale(scale).accumulate(self.accumulate);
        let (old, scratch) = vertex.scratch::<u64>()?.split_at_mut(self.old_words(out.shape()));
        let scratch = bytemuck::cast_slice_mut(scratch);
        for group in 0..out.shape()[0] {
            let mut out = out.reborrow().index(0, group)?;
            let (lhs, rhs) = live_operands(lhs, rhs, group, &out)?;
            let old = self.old_output.map(|_| set_aside(vertex, &out, old)).transpose()?;
            gemm.run(lhs, rhs, out.reborrow(), scratch)?;
            if let Some(epilogue) = &self.epilogue {
                let mut operands = SmallVec::<[View<'_>; MAX_OPERANDS]>::new();
                for field in (self.first_epilogue_field()..).take(self.operand_fields().count()) {
                    operands.push(vertex.view(field)?.index(0, group)?);
                }
                if let Some((index, old)) = self.old_output.zip(old) {
                    operands.insert(index, old);
                }
                epilogue.run(vertex.simd(), &operands, out, scratch)?;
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

/// One group's operands, cut to the live part of the output and of the inner dimension.
fn live_operands<'a>(
    lhs: View<'a>,
    rhs: View<'a>,
    group: usize,
    out: &ViewMut<'_>,
) -> kernels::Result<(View<'a>, View<'a>)> {
    let (rows, columns) = (out.shape()[0], out.shape()[1]);
    // The output has the operands' other extents, so only the inner dimension can be empty here.
    if lhs.is_empty() || rhs.is_empty() {
        let nothing = |view: View<'a>, shape: [usize; 2]| view.slice(0, 0..0)?.reshape(&shape);
        return Ok((nothing(lhs, [rows, 0])?, nothing(rhs, [0, columns])?));
    }
    let (lhs, rhs) = (lhs.index(0, group)?, rhs.index(0, group)?);
    let rhs_inner = rhs.shape().len() - 2;
    let inner = lhs.shape()[1].min(rhs.shape()[rhs_inner]);
    let rhs = if rhs_inner == 0 { rhs.slice(1, 0..columns)? } else { rhs };
    Ok((lhs.slice(0, 0..rows)?.slice(1, 0..inner)?, rhs.slice(rhs_inner, 0..inner)?))
}
