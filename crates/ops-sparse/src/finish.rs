//! What a vertex does with the finished sums of a sparse product.

use kernels::MapProgram;
use kernels::internal::scale_and_shift_rows;
use ops_elementwise::Expr;
use smallvec::SmallVec;
use tilegraph::{DType, Field, SimdLevel, Tensor, Vertex, View, ViewMut};

use crate::Result;

/// How `f32` sums reach an output. Its fields are the output and then its operands.
#[derive(Clone, Debug)]
pub(crate) struct Finish {
    /// The operands, each with one number for a row, that scale and then shift the sums where they lie.
    by_row: [Option<usize>; 2],
    /// The rest.
    program: MapProgram,
    cycles_per_element: f64,
}

impl Finish {
    /// Rounds the sums to `dtype`.
    pub(crate) fn store(dtype: DType) -> Result<Self> {
        Self::new(dtype, None, &[], false)
    }

    /// Scales the sums by the last of the `operands` if asked, rounds them to `dtype`, and applies the epilogue.
    pub(crate) fn new(
        dtype: DType,
        epilogue: Option<&Expr>,
        operands: &[Tensor],
        is_scaled: bool,
    ) -> Result<Self> {
        let is_by_row = |operand: &usize| {
            let operand = &operands[*operand];
            operand.dtype() == DType::F32 && operand.strides().is_some_and(|of| of[2] == 0)
        };
        let types = [DType::F32].into_iter().chain(operands.iter().map(Tensor::dtype));
        let types = Vec::from_iter(types);
        let compile = |scales: Option<usize>, epilogue: Option<&Expr>| {
            let sums = Expr::input(0);
            let product =
                scales.iter().fold(sums, |sums, at| sums * Expr::input(1 + at)).cast(dtype);
            epilogue.map_or(product.clone(), |it| it.after(&product).cast(dtype)).compile(&types)
        };
        let scales = is_scaled.then(|| operands.len() - 1);
        let whole = compile(scales, epilogue)?;
        let cycles_per_element = match (epilogue, is_scaled, dtype) {
            (None, false, DType::F32) => 0.0,
            (None, false, _) => 0.5,
            _ => whole.cycles_per_element(),
        };
        if dtype != DType::F32 || !scales.iter().all(is_by_row) {
            return Ok(Self { by_row: [None; 2], program: whole, cycles_per_element });
        }
        let (bias, program) = match epilogue.and_then(Expr::without_first_addition) {
            Some((input, rest)) if is_by_row(&(input - 1)) => {
                (Some(input - 1), compile(None, Some(&rest))?)
            }
            _ => (None, compile(None, epilogue)?),
        };
        Ok(Self { by_row: [scales, bias], program, cycles_per_element })
    }

    /// Adds the sums to an output of `f32`s.
    pub(crate) fn add() -> Result<Self> {
        let program = (Expr::input(0) + Expr::input(1)).compile_in_place(&[DType::F32; 2])?;
        Ok(Self { by_row: [None; 2], program, cycles_per_element: 0.0 })
    }

    pub(crate) fn adds_to_output(&self) -> bool {
        self.program.reads_output()
    }

    fn operand_types(&self) -> &[DType] {
        &self.program.input_types()[1..]
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = Field> {
        let access = if self.program.reads_output() { Field::in_out } else { Field::output };
        let operands = self.operand_types().iter().map(|&dtype| Field::input("operand", dtype));
        [access("out", self.program.result_type())].into_iter().chain(operands).map(Field::strided)
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.program.scratch_bytes().next_multiple_of(size_of::<f32>())
    }

    pub(crate) fn cycles(&self, len: usize) -> u64 {
        (self.cycles_per_element * len as f64) as u64
    }

    pub(crate) fn operands<'a>(
        &self,
        vertex: &'a Vertex<'_>,
        out: usize,
    ) -> tilegraph::Result<Operands<'a>> {
        (1..=self.operand_types().len()).map(|operand| vertex.view(out + operand)).collect()
    }

    /// Finishes `sums`, whose rows are dense, and may change them.
    pub(crate) fn run(
        &self,
        simd: SimdLevel,
        mut sums: ViewMut<'_>,
        operands: &[View<'_>],
        out: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> kernels::Result<()> {
        if self.by_row != [None; 2] {
            scale_and_shift_rows(simd, sums.reborrow(), self.by_row.map(|at| Some(operands[at?])))?;
        }
        self.map(simd, sums.as_view(), operands, out, scratch)
    }

    /// The part of [`Self::run`] that only reads the sums.
    pub(crate) fn map(
        &self,
        simd: SimdLevel,
        sums: View<'_>,
        operands: &[View<'_>],
        out: ViewMut<'_>,
        scratch: &mut [u8],
    ) -> kernels::Result<()> {
        let inputs = Operands::from_iter([sums].into_iter().chain(operands.iter().copied()));
        self.program.run(simd, &inputs, out, scratch)
    }
}

/// Room for the sums, the scales and an epilogue's tensors.
pub(crate) type Operands<'a> = SmallVec<[View<'a>; 2 + crate::Epilogue::MAX_OPERANDS]>;
