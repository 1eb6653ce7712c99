//! The vertices of sparse products.

use std::ops::Range;

use kernels::MapProgram;
use kernels::internal::{Bucket, Spmm, Window};
use ops_elementwise::Expr;
use smallvec::SmallVec;
use tilegraph::{
    Codelet, CodeletError, DType, Field, SimdLevel, Tensor, Vertex, VertexInfo, View, ViewMut,
};

use crate::plan::cost::{Work, sum_cycles};
use crate::{Result, SparseTensor};

/// A vertex's integers.
pub(crate) struct Args {
    /// The rows and the columns of the sparse matrix that it works on.
    pub(crate) window: [Range<usize>; 2],
    /// How many blocks it expects there.
    pub(crate) blocks: usize,
    /// Its bucket's slots, and the first of them whose gradient it computes.
    pub(crate) slots: [usize; 2],
}

impl Args {
    pub(crate) fn encode(self) -> [i64; 7] {
        let Self { window: [rows, columns], blocks, slots: [slots, first] } = self;
        [rows.start, rows.end, columns.start, columns.end, blocks, slots, first].map(|n| n as i64)
    }

    fn decode(args: &[i64]) -> Self {
        let [top, bottom, left, right, blocks, slots, first] =
            std::array::from_fn(|at| args[at] as usize);
        Self { window: [top..bottom, left..right], blocks, slots: [slots, first] }
    }

    fn window(&self) -> Window {
        let [rows, columns] = self.window.clone();
        Window { rows, columns }
    }
}

/// What a vertex must know of a sparse matrix to read a bucket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    dtype: DType,
    shape: [usize; 2],
    block: usize,
    section_limit: [usize; 2],
}

impl Format {
    pub(crate) fn of(sparse: &SparseTensor) -> Self {
        let (problem, section_limit) = (sparse.plan.problem(), sparse.plan.0.section_limit());
        Self {
            dtype: sparse.values.dtype(),
            shape: problem.sides(),
            block: problem.block,
            section_limit,
        }
    }

    /// The bucket in a vertex's first field.
    fn bucket<'a>(&self, vertex: &'a Vertex<'_>, args: &Args) -> Result<Bucket<'a>, CodeletError> {
        Ok(Bucket::new(vertex.read(0)?, self.shape, self.block, args.slots[0])?)
    }

    fn kernel(&self, simd: SimdLevel, args: &Args) -> Spmm {
        Spmm::new(simd, args.window()).section_limit(self.section_limit)
    }

    fn cycles(&self, vertex: &VertexInfo<'_>, rows: usize, columns: usize) -> u64 {
        let (Self { dtype, block, .. }, blocks) = (*self, Args::decode(vertex.args()).blocks);
        Work { dtype, block, blocks, rows, columns }.cycles(vertex.target())
    }
}

/// How `f32` sums reach an output, in one pass. Its fields are the output and then its operands.
#[derive(Clone, Debug)]
pub(crate) struct Finish {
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
        let sums = Expr::input(0);
        let product = if is_scaled { sums * Expr::input(operands.len()) } else { sums }.cast(dtype);
        let result = epilogue.map_or(product.clone(), |it| it.after(&product).cast(dtype));
        let types = [DType::F32].into_iter().chain(operands.iter().map(Tensor::dtype));
        let program = result.compile(&Vec::from_iter(types))?;
        let cycles_per_element = match (epilogue, is_scaled, dtype) {
            (None, false, DType::F32) => 0.0,
            (None, false, _) => 0.5,
            _ => program.cycles_per_element(),
        };
        Ok(Self { program, cycles_per_element })
    }

    /// Adds the sums to an output of `f32`s.
    pub(crate) fn add() -> Result<Self> {
        let program = (Expr::input(0) + Expr::input(1)).compile_in_place(&[DType::F32; 2])?;
        Ok(Self { program, cycles_per_element: 0.0 })
    }

    fn operand_types(&self) -> &[DType] {
        &self.program.input_types()[1..]
    }

    fn fields(&self) -> impl Iterator<Item = Field> {
        let access = if self.program.reads_output() { Field::in_out } else { Field::output };
        let operands = self.operand_types().iter().map(|&dtype| Field::input("operand", dtype));
        [access("out", self.program.result_type())].into_iter().chain(operands).map(Field::strided)
    }

    fn scratch_bytes(&self) -> usize {
        self.program.scratch_bytes().next_multiple_of(size_of::<f32>())
    }

    fn cycles(&self, len: usize) -> u64 {
        (self.cycles_per_element * len as f64) as u64
    }

    fn operands<'a>(&self, vertex: &'a Vertex<'_>, out: usize) -> tilegraph::Result<Operands<'a>> {
        (1..=self.operand_types().len()).map(|operand| vertex.view(out + operand)).collect()
    }

    fn run(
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
type Operands<'a> = SmallVec<[View<'a>; 2 + crate::Epilogue::MAX_OPERANDS]>;

/// A window of a bucket times some dense rows.
///
/// The fields are the bucket's `indices` and `values`, `dense` [k, n], and those of the finish,
/// [m, n].
#[derive(Clone, Debug)]
pub(crate) struct SparseMatMul {
    pub(crate) format: Format,
    pub(crate) transposed: bool,
    pub(crate) multiplies_zeros: bool,
    pub(crate) dense_type: DType,
    pub(crate) finish: Finish,
}

impl SparseMatMul {
    const DENSE: usize = 2;
    const OUT: usize = 3;
}

impl Codelet for SparseMatMul {
    fn fields(&self) -> Vec<Field> {
        let bucket =
            [Field::input("indices", DType::U16), Field::input("values", self.format.dtype)];
        let dense = Field::input("dense", self.dense_type).strided();
        bucket.into_iter().chain([dense]).chain(self.finish.fields()).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (args, simd) = (Args::decode(vertex.args()), vertex.simd());
        let bucket = self.format.bucket(vertex, &args)?;
        if self.finish.program.reads_output() && !bucket.has_blocks_in(&args.window())? {
            return Ok(());
        }
        let (mut out, operands) =
            (vertex.view_mut(Self::OUT)?, self.finish.operands(vertex, Self::OUT)?);
        let (dense, live) = (vertex.view(Self::DENSE)?, out.shape()[1]);
        let dense = if dense.is_empty() {
            View::new::<f32>(&[], &[0, live])?
        } else {
            dense.slice(1, 0..live)?
        };
        let (for_finish, scratch) = vertex.scratch()?.split_at_mut(self.finish.scratch_bytes());
        let kernel = self.format.kernel(simd, &args).transposed(self.transposed);
        let kernel = kernel.multiplies_zeros(self.multiplies_zeros);
        Ok(kernel.multiply(&bucket, vertex.view(1)?, dense, scratch, &mut |columns, sums| {
            let operands = operands.iter().map(|operand| operand.slice(1, columns.clone()));
            let operands: Operands<'_> = operands.collect::<kernels::Result<_>>()?;
            self.finish.run(simd, sums, &operands, out.reborrow().slice(1, columns)?, for_finish)
        })?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let kernel = self.format.kernel(vertex.target().simd(), &Args::decode(vertex.args()));
        let sums =
            kernel.transposed(self.transposed).multiply_scratch_bytes(vertex.shape(Self::OUT)[1]);
        sums.saturating_add(self.finish.scratch_bytes())
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        let out = vertex.shape(Self::OUT);
        self.format
            .cycles(vertex, out[0], out[1])
            .saturating_add(self.finish.cycles(vertex.len(Self::OUT)))
    }
}

/// `left·rightᵀ` at the blocks of a window of a bucket.
///
/// The fields are the bucket's `indices`, `left` [m, n], `right` [k, n], and `sums` for some slots.
#[derive(Clone, Debug)]
pub(crate) struct SampledMatMul {
    pub(crate) format: Format,
    pub(crate) dense_types: [DType; 2],
    pub(crate) accumulate: bool,
}

impl Codelet for SampledMatMul {
    fn fields(&self) -> Vec<Field> {
        let access = if self.accumulate { Field::in_out } else { Field::output };
        vec![
            Field::input("indices", DType::U16),
            Field::input("left", self.dense_types[0]).strided(),
            Field::input("right", self.dense_types[1]).strided(),
            access("sums", DType::F32),
        ]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (args, sums) = (Args::decode(vertex.args()), vertex.write::<f32>(3)?);
        let (bucket, left, right) =
            (self.format.bucket(vertex, &args)?, vertex.view(1)?, vertex.view(2)?);
        if !self.accumulate {
            sums.fill(0.0);
        }
        if left.is_empty() || right.is_empty() {
            return Ok(());
        }
        let live = 0..left.shape()[1].min(right.shape()[1]);
        let dense = [left.slice(1, live.clone())?, right.slice(1, live)?];
        let kernel = self.format.kernel(vertex.simd(), &args);
        Ok(kernel.sample(&bucket, dense, args.slots[1], sums, vertex.scratch()?)?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let kernel = self.format.kernel(vertex.target().simd(), &Args::decode(vertex.args()));
        kernel.sample_scratch_bytes(vertex.shape(1)[1])
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        self.format.cycles(vertex, 0, vertex.shape(1)[1])
    }
}

/// Adds up `partials` [splits, m, n], in order. The other fields are those of the finish, [m, n].
#[derive(Clone, Debug)]
pub(crate) struct SumPartials {
    add: Finish,
    finish: Finish,
}

impl SumPartials {
    pub(crate) fn new(finish: Finish) -> Result<Self> {
        Ok(Self { add: Finish::add()?, finish })
    }

    fn map_scratch_bytes(&self) -> usize {
        self.add.scratch_bytes().max(self.finish.scratch_bytes())
    }
}

impl Codelet for SumPartials {
    fn fields(&self) -> Vec<Field> {
        [Field::input("partials", DType::F32).strided()]
            .into_iter()
            .chain(self.finish.fields())
            .collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (partials, out, simd) = (vertex.view(0)?, vertex.view_mut(1)?, vertex.simd());
        let (scratch, sums) =
            vertex.scratch::<f32>()?.split_at_mut(self.map_scratch_bytes() / size_of::<f32>());
        let (scratch, mut sums) =
            (bytemuck::cast_slice_mut(scratch), ViewMut::new(sums, out.shape())?);
        kernels::copy(simd, partials.index(0, 0)?, sums.reborrow())?;
        for split in 1..partials.shape()[0] {
            self.add.run(simd, partials.index(0, split)?, &[], sums.reborrow(), scratch)?;
        }
        Ok(self.finish.run(
            simd,
            sums.as_view(),
            &self.finish.operands(vertex, 1)?,
            out,
            scratch,
        )?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        self.map_scratch_bytes() + vertex.len(1) * size_of::<f32>()
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        sum_cycles(vertex.target(), vertex.shape(0)[0], vertex.len(1))
            + self.finish.cycles(vertex.len(1))
    }
}
