//! The vertex that multiplies one block.

use kernels::{Gemm, MapProgram};
use smallvec::SmallVec;
use tilegraph::{
    Codelet, CodeletError, DType, Field, Vertex, VertexInfo, View, ViewMut, with_element,
};

use crate::Epilogue;
use crate::fused::FusedEpilogue;
use crate::plan::{Dim, PerDim, Types, cost};

const LHS: usize = 0;
const RHS: usize = 1;
const OUT: usize = 2;

/// `out = epilogue([out +] scale × (lhs·rhs + addends))`, for each of a few groups.
///
/// The fields are `lhs` [groups, m, k]; `rhs` [groups, k, n], or [groups, panels, k, width];
/// `out` [groups, m, n]; the scale, if it is not a constant; and the epilogue's operands.
#[derive(Clone, Debug)]
pub(crate) struct MatMul {
    /// `output` is the type of the `out` field, which may be that of the partials.
    pub(crate) types: Types,
    /// Which operands a tile has to turn round first. The host's kernel follows any strides.
    pub(crate) transposed: [bool; 2],
    /// As the whole product has it.
    pub(crate) held: Option<Dim>,
    pub(crate) accumulate: bool,
    /// The order of the sums, which is one for the whole product.
    pub(crate) interleaved: bool,
    pub(crate) constant_scale: Option<f64>,
    pub(crate) epilogue: FusedEpilogue,
    /// For each operand of FP8, its cast to a type that the kernel reads.
    pub(crate) widen: [Option<MapProgram>; 2],
}

impl MatMul {
    /// The words of scratch for one group of the product.
    fn product_words(&self, out: &[usize]) -> usize {
        let bytes = usize::from(self.epilogue.reads_old_output)
            * out[1]
            * out[2]
            * self.types.output.size();
        bytes.div_ceil(size_of::<u64>())
    }

    fn first_epilogue_field(&self) -> usize {
        OUT + 1 + usize::from(self.constant_scale.is_none())
    }

    /// Runs the epilogue on `out`, which is one group, with the `product` if that lies elsewhere.
    #[inline(always)]
    fn finish<'a>(
        &self,
        vertex: &'a Vertex<'_>,
        group: usize,
        product: Option<View<'a>>,
        out: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<(), CodeletError> {
        let Some(epilogue) = &self.epilogue.program else { return Ok(()) };
        let mut inputs = SmallVec::<[View<'_>; Epilogue::MAX_OPERANDS]>::new();
        if let Some(product) = product {
            inputs.push(product);
        }
        for field in
            (self.first_epilogue_field()..).take(epilogue.input_types().len() - inputs.len())
        {
            inputs.push(vertex.view(field)?);
            inputs.last_mut().map(|input| keep_group(input, group)).transpose()?;
        }
        Ok(epilogue.run(vertex.simd(), &inputs, out, scratch)?)
    }
}

impl Codelet for MatMul {
    fn fields(&self) -> Vec<Field> {
        let Types { lhs, rhs, output, .. } = self.types;
        let out = if self.accumulate || self.epilogue.reads_old_output {
            Field::in_out("out", output)
        } else {
            Field::output("out", output)
        };
        let scale = self.constant_scale.is_none().then(|| Field::input("scale", DType::F32));
        let operands =
            self.epilogue.fields.iter().map(|&(_, dtype)| Field::input("operand", dtype));
        let fields = [Field::input("lhs", lhs), Field::input("rhs", rhs), out].into_iter();
        fields.chain(scale).chain(operands).map(Field::strided).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (mut lhs, mut rhs, mut scratch) =
            (vertex.view(LHS)?, vertex.view(RHS)?, vertex.scratch::<u64>()?);
        for (operand, widen) in [&mut lhs, &mut rhs].into_iter().zip(&self.widen) {
            let Some(widen) = widen else { continue };
            let (copy, rest) = scratch.split_at_mut(operand.len().div_ceil(2));
            let copy: &mut [f32] = bytemuck::cast_slice_mut(copy);
            widen.run(
                vertex.simd(),
                &[*operand],
                ViewMut::new(copy, operand.shape())?,
                bytemuck::cast_slice_mut(rest),
            )?;
            (*operand, scratch) = (View::new(copy, operand.shape())?, rest);
        }
        let mut out = vertex.view_mut(OUT)?;
        let scale = match self.constant_scale {
            Some(scale) => scale,
            None => vertex.view(OUT + 1)?.get::<f32>(&[])?.into(),
        };
        let gemm = Gemm::new(vertex.simd())
            .scale(scale)
            .accumulate(self.accumulate)
            .interleaved(self.interleaved);
        let (room, scratch) = scratch.split_at_mut(self.product_words(out.shape()));
        let scratch = bytemuck::cast_slice_mut(scratch);
        let mut addends = SmallVec::<[View<'_>; Gemm::MAX_ADDENDS]>::new();
        for &field in &self.epilogue.addends {
            addends.push(vertex.view(self.first_epilogue_field() + field)?);
        }
        for group in 0..out.shape()[0] {
            if !self.epilogue.reads_old_output {
                gemm.run_group(group, &lhs, &rhs, &addends, &mut out, scratch)?;
                if self.epilogue.program.is_some() {
                    self.finish(
                        vertex,
                        group,
                        None,
                        out.reborrow().slice(0, group..group + 1)?,
                        scratch,
                    )?;
                }
                continue;
            }
            let (mut lhs, mut rhs, shape) = (lhs, rhs, [1, out.shape()[1], out.shape()[2]]);
            let mut addends = addends.clone();
            for view in [&mut lhs, &mut rhs].into_iter().chain(&mut addends) {
                keep_group(view, group)?;
            }
            let mut product = with_element!(out.dtype(), T => {
                ViewMut::new(bytemuck::cast_slice_mut::<u64, T>(room), &shape)?
            });
            gemm.run_group(0, &lhs, &rhs, &addends, &mut product, scratch)?;
            let out = out.reborrow().slice(0, group..group + 1)?;
            self.finish(vertex, group, Some(product.as_view()), out, scratch)?;
        }
        Ok(())
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let PerDim([_, m, k, n]) = block(vertex);
        let gemm = Gemm::new(vertex.target().simd()).scratch_bytes(m, k, n);
        let maps = self.widen.iter().chain([&self.epilogue.program]).flatten();
        let shared = maps.map(MapProgram::scratch_bytes).fold(gemm, usize::max);
        let widened = [LHS, RHS]
            .map(|field| self.widen[field].as_ref().map_or(0, |_| vertex.len(field).div_ceil(2)));
        (widened[0]
            + widened[1]
            + self.product_words(vertex.shape(OUT))
            + shared.div_ceil(size_of::<u64>()))
            * size_of::<u64>()
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let epilogue = self.epilogue.program.as_ref().map_or(0.0, MapProgram::cycles_per_element);
        let turn = |field: usize, dtype: DType| match self.transposed[field] {
            true => cost::transpose_cycles(vertex.target(), vertex.len(field) * dtype.size()),
            false => 0,
        };
        cost::block_cycles(vertex.target(), self.types, block(vertex), self.held)
            + turn(LHS, self.types.lhs)
            + turn(RHS, self.types.rhs)
            + vertex.target().vector_cycles(epilogue * vertex.len(OUT) as f64) as u64
    }

    fn products(&self, vertex: &VertexInfo<'_>) -> Option<(u64, DType)> {
        Some((block(vertex).product() as u64, self.types.data()))
    }
}

/// Cuts a view down to one of its groups, unless it has no more than one.
#[inline(always)]
fn keep_group(view: &mut View<'_>, group: usize) -> kernels::Result<()> {
    if view.shape()[0] > 1 {
        *view = view.slice(0, group..group + 1)?;
    }
    Ok(())
}

fn block(vertex: &VertexInfo<'_>) -> PerDim {
    let (lhs, out) = (vertex.shape(LHS), vertex.shape(OUT));
    PerDim([out[0], out[1], lhs[2], out[2]])
}
