//! The vertices of sparse products.

use std::ops::Range;

use kernels::internal::{Bucket, Spmm, Window};
use tilegraph::{
    Codelet, CodeletError, DType, Field, SimdLevel, Vertex, VertexInfo, View, ViewMut,
};

use crate::finish::{Finish, Operands};
use crate::plan::cost::{Work, sum_cycles};
use crate::plan::problem::float_type;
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

    /// Those with the stored elements. A later visit to a spilled bucket shares the first visit's.
    fn products(&self, vertex: &VertexInfo<'_>, columns: usize) -> (u64, DType) {
        let each = (self.block * self.block).saturating_mul(columns) as u64;
        (each.saturating_mul(Args::decode(vertex.args()).blocks as u64), float_type(self.dtype))
    }

    fn cycles(&self, vertex: &VertexInfo<'_>, rows: usize, columns: usize) -> u64 {
        let (Self { dtype, block, .. }, blocks) = (*self, Args::decode(vertex.args()).blocks);
        Work { dtype, block, blocks, rows, columns }.cycles(vertex.target())
    }
}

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
        if self.finish.adds_to_output() && !bucket.has_blocks_in(&args.window())? {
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

    fn products(&self, vertex: &VertexInfo<'_>) -> Option<(u64, DType)> {
        (!self.finish.adds_to_output())
            .then(|| self.format.products(vertex, vertex.shape(Self::OUT)[1]))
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

    fn products(&self, vertex: &VertexInfo<'_>) -> Option<(u64, DType)> {
        (!self.accumulate).then(|| self.format.products(vertex, vertex.shape(1)[1]))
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
            self.add.map(simd, partials.index(0, split)?, &[], sums.reborrow(), scratch)?;
        }
        Ok(self.finish.run(simd, sums, &self.finish.operands(vertex, 1)?, out, scratch)?)
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        self.map_scratch_bytes() + vertex.len(1) * size_of::<f32>()
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        sum_cycles(vertex.target(), vertex.shape(0)[0], vertex.len(1))
            + self.finish.cycles(vertex.len(1))
    }
}
