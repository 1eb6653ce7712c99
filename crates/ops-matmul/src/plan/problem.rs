//! All that a plan depends on.

use std::ops::{Index, IndexMut};

use tilegraph::{DType, Graph, Target};

use crate::MatMulOptions;

/// A dimension of a product of `[groups, rows, inner]` by `[groups, inner, columns]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dim {
    Groups,
    Rows,
    Inner,
    Columns,
}

impl Dim {
    pub(crate) const ALL: [Self; 4] = [Self::Groups, Self::Rows, Self::Inner, Self::Columns];
}

/// A number for each [`Dim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PerDim(pub(crate) [usize; 4]);

impl PerDim {
    pub(crate) const ONES: Self = Self([1; 4]);

    pub(crate) fn from_fn(number: impl FnMut(Dim) -> usize) -> Self {
        Self(Dim::ALL.map(number))
    }

    pub(crate) fn product(self) -> usize {
        self.0.iter().product()
    }

    /// Every index below these counts, in row-major order.
    pub(crate) fn indices(self) -> impl Iterator<Item = Self> {
        let [_, rows, inner, columns] = self.0;
        (0..self.product()).map(move |i| {
            Self([
                i / (rows * inner * columns),
                i / (inner * columns) % rows,
                i / columns % inner,
                i % columns,
            ])
        })
    }
}

impl Index<Dim> for PerDim {
    type Output = usize;

    fn index(&self, dim: Dim) -> &usize {
        &self.0[dim as usize]
    }
}

impl IndexMut<Dim> for PerDim {
    fn index_mut(&mut self, dim: Dim) -> &mut usize {
        &mut self.0[dim as usize]
    }
}

/// The element types of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Types {
    pub(crate) lhs: DType,
    pub(crate) rhs: DType,
    pub(crate) partials: DType,
    pub(crate) output: DType,
}

/// How many times the size of the other operand, and of the result, an operand must have to count as weights.
const FAR_LARGER: usize = 8;

/// The fewest threads that a host plan is for.
pub(super) const FEW_THREADS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    pub(crate) target: Target,
    pub(crate) tiles: usize,
    /// The threads that a host plan is for.
    pub(crate) threads: usize,
    pub(crate) sizes: PerDim,
    /// Whether the caller's tensors have a dimension of groups.
    pub(crate) grouped: bool,
    /// Whether the rows have a run-time extent. Only a host plan heeds that.
    pub(crate) ragged: bool,
    pub(crate) types: Types,
    /// The bytes of temporaries allowed on a tile, if there is a limit.
    pub(crate) budget: Option<usize>,
}

impl Problem {
    /// The error says what is wrong, for the caller to say with what.
    pub(crate) fn new(
        graph: &Graph,
        (lhs_type, lhs): (DType, &[usize]),
        (rhs_type, rhs): (DType, &[usize]),
        options: &MatMulOptions,
    ) -> Result<Self, String> {
        let ([groups, rows, inner], [rhs_groups, rhs_rows, columns]) = match (lhs, rhs) {
            (&[m, k], &[l, n]) => ([1, m, k], [1, l, n]),
            (&[g, m, k], &[h, l, n]) => ([g, m, k], [h, l, n]),
            _ => return Err("give [m, k] and [k, n], or [groups, m, k] and [groups, k, n]".into()),
        };
        if inner != rhs_rows {
            return Err(format!(
                "the first has {inner} columns but the second has {rhs_rows} rows"
            ));
        }
        if groups != rhs_groups {
            return Err(format!("the first has {groups} groups but the second has {rhs_groups}"));
        }
        let sizes = PerDim([groups, rows, inner, columns]);
        if sizes
            .0
            .iter()
            .try_fold(1usize, |work, &size| work.checked_mul(size.max(1)))
            .is_none_or(|work| work > usize::MAX >> 8)
        {
            return Err("the number of multiplications overflows; make it smaller".into());
        }
        let proportion = options.memory_proportion;
        if !(proportion >= 0.0 && proportion.is_finite()) {
            return Err(format!("the memory proportion is {proportion}; give one from 0 to 1"));
        }
        let target = graph.target().clone();
        Ok(Self {
            types: Types::new(lhs_type, rhs_type, options, target.follows_cpu())?,
            budget: target.bytes_per_tile().map(|bytes| (bytes as f64 * proportion) as usize),
            target,
            tiles: graph.tiles(),
            threads: FEW_THREADS * graph.host_fineness(),
            sizes,
            grouped: lhs.len() == 3,
            ragged: false,
        })
    }

    /// The dimension of the operand that the matrix unit must hold. Where one is far the larger, as the weights
    /// are for a small batch, it stays where it lies, in the unit's own order. Streaming it would rearrange it all.
    pub(crate) fn held(&self) -> Option<Dim> {
        let [rows, columns] = [Dim::Rows, Dim::Columns].map(|dim| self.sizes[dim]);
        let larger = if rows > columns { Dim::Rows } else { Dim::Columns };
        (rows.max(columns) >= FAR_LARGER * rows.min(columns)
            && self.sizes[Dim::Inner] >= FAR_LARGER * rows.min(columns))
        .then_some(larger)
    }
}

impl Types {
    fn new(lhs: DType, rhs: DType, options: &MatMulOptions, on_cpu: bool) -> Result<Self, String> {
        use DType::{BF16, F16, F32, F64, I32, I64, U32, U64};
        let output = options.output_type.unwrap_or(if lhs.is_fp8() { F32 } else { lhs });
        let sums_in_f32 = |dtype| matches!(dtype, F16 | BF16 | F32);
        if sums_in_f32(output) && [lhs, rhs].into_iter().all(|it| sums_in_f32(it) || it.is_fp8()) {
            let partials = options.partials_type.unwrap_or(F32);
            if !sums_in_f32(partials) {
                return Err(format!("partials cannot be {partials}; choose f16, bf16 or f32"));
            }
            let widened = on_cpu || partials.size() < output.size();
            return Ok(Self { lhs, rhs, partials: if widened { F32 } else { partials }, output });
        }
        if matches!(lhs, F64 | I32 | U32 | I64 | U64) && [rhs, output] == [lhs; 2] {
            return Ok(Self { lhs, rhs, partials: lhs, output });
        }
        Err(format!(
            "no product takes {lhs} and {rhs} to {output}; mix f16, bf16 and f32, or cast to one of f64, i32, u32, i64 and u64"
        ))
    }

    /// The type that sums are computed in, whatever they are stored in.
    pub(crate) fn arithmetic(self) -> DType {
        if self.partials.size() == 2 { DType::F32 } else { self.partials }
    }

    /// The operand type that decides the speed of a tile.
    pub(crate) fn data(self) -> DType {
        if self.rhs.size() > self.lhs.size() { self.rhs } else { self.lhs }
    }
}
