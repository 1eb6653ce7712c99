//! What a plan is asked to do.

use std::fmt;

use kernels::internal::Bucket;
use tilegraph::{DType, Graph, Target};

use crate::{Error, Result, SparseOptions};

/// More groups than this would take longer to plan than anyone meant to wait.
const MAX_GROUPS: usize = 1 << 20;

/// The sizes and the type of a sparse product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct SparseProblem {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) columns: usize,
    pub(crate) block: usize,
}

impl SparseProblem {
    /// A sparse matrix of shape `[m, k]` or `[groups, m, k]`, by dense ones with `n` columns. The
    /// type is f16, bf16 or f32, or i8 for whole numbers that a product [scales](SparseOptions::scales). A plan
    /// works with any `n`, and is tuned for this one.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>, n: usize) -> Self {
        Self { dtype, shape: shape.as_ref().into(), columns: n, block: 1 }
    }

    /// Stores square blocks with 4, 8 or 16 elements on a side, in place of single elements. The
    /// size must divide `m` and `k`.
    pub fn block_size(self, block: usize) -> Self {
        Self { block, ..self }
    }

    /// The type of the dense operands that it is planned for.
    pub(crate) fn float_type(&self) -> DType {
        float_type(self.dtype)
    }

    pub(crate) fn is_grouped(&self) -> bool {
        self.shape.len() == 3
    }

    pub(crate) fn groups(&self) -> usize {
        if self.is_grouped() { self.shape[0] } else { 1 }
    }

    /// One group's rows and columns, in elements.
    pub(crate) fn sides(&self) -> [usize; 2] {
        *self.shape.last_chunk().expect("a checked problem has two sides")
    }

    /// One group's rows and columns, in blocks.
    pub(crate) fn blocks(&self) -> [usize; 2] {
        self.sides().map(|side| side / self.block)
    }

    pub(crate) fn area(&self) -> usize {
        self.block * self.block
    }

    pub(crate) fn refuse(&self, reason: impl Into<String>) -> Error {
        Error::BadProblem { problem: self.clone(), reason: reason.into() }
    }

    fn check(&self) -> Result<()> {
        let reason = if !is_product_type(self.float_type()) {
            "the type must be f16, bf16, f32 or i8".into()
        } else if !matches!(self.shape.len(), 2 | 3) {
            "the shape must be [m, k] or [groups, m, k]".into()
        } else if !Bucket::BLOCK_SIZES.contains(&self.block) {
            "the block size must be 1, 4, 8 or 16".into()
        } else if self.sides().iter().any(|side| side % self.block != 0) {
            "the block size must divide both sides; pad the matrix".into()
        } else if self.shape.iter().chain([&self.columns]).any(|&size| size > u32::MAX as usize) {
            format!("a size may be at most {}", u32::MAX)
        } else if self.groups() > MAX_GROUPS {
            format!("there may be at most {MAX_GROUPS} groups")
        } else {
            return Ok(());
        };
        Err(self.refuse(reason))
    }
}

impl fmt::Display for SparseProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, shape, columns, block } = self;
        write!(f, "sparse {dtype}{shape:?} in {block}x{block} blocks by {columns} dense columns")
    }
}

pub(crate) fn is_product_type(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16 | DType::F32)
}

/// A checked problem, with everything else that its plan depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub(crate) problem: SparseProblem,
    pub(crate) target: Target,
    pub(crate) tiles: usize,
    /// The most blocks in any group.
    pub(crate) blocks: usize,
    /// In thousandths. Absent if the pattern is static.
    pub(crate) oversize: Option<usize>,
    /// The bytes that a tile may use for temporaries.
    pub(crate) memory: usize,
    pub(crate) gradients: bool,
}

impl Request {
    /// The request for a static pattern with no blocks.
    pub(super) fn new(
        graph: &Graph,
        problem: &SparseProblem,
        options: &SparseOptions,
    ) -> Result<Self> {
        problem.check()?;
        let SparseOptions { memory_proportion, oversize_proportion, gradients, .. } = *options;
        for (name, value, most) in
            [("memory", memory_proportion, 1.0), ("oversize", oversize_proportion, 1e6)]
        {
            if !(0.0..=most).contains(&value) {
                let reason = format!("the {name} proportion must be from 0 to {most}, not {value}");
                return Err(problem.refuse(reason));
            }
        }
        let target = graph.target().clone();
        let memory = (target.bytes_per_tile().unwrap_or(0) as f64 * memory_proportion) as usize;
        let (problem, tiles) = (problem.clone(), graph.tiles());
        Ok(Self { problem, target, tiles, blocks: 0, oversize: None, memory, gradients })
    }

    pub(super) fn with_blocks(self, blocks: usize) -> Result<Self> {
        if blocks > u32::MAX as usize {
            return Err(self
                .problem
                .refuse(format!("a group may store at most {} blocks", u32::MAX)));
        }
        Ok(Self { blocks, ..self })
    }

    pub(super) fn tiles_per_group(&self) -> usize {
        (self.tiles / self.problem.groups().max(1)).max(1)
    }
}

/// The type that values are multiplied in.
pub(crate) fn float_type(values: DType) -> DType {
    if values == DType::I8 { DType::F32 } else { values }
}
