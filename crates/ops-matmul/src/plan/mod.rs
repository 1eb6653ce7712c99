//! Deciding how a product is spread over tiles and steps.

pub(crate) mod cost;
mod problem;
mod search;
mod split;

use std::fmt;

pub(crate) use problem::{Dim, PerDim, Problem, Types};
pub(crate) use split::Split;
use tilegraph::{DType, Graph};

use crate::{Error, MatMulOptions, Result};

/// How a product is cut into blocks for the tiles of a graph. It prints as a short report.
///
/// A product makes its own plan, and the same shapes, types and options always give the same one.
/// Make one yourself to read it, or to create operands that lie where it wants them.
///
/// ```
/// use ops_matmul::{MatMulOptions, MatMulPlan};
/// use tilegraph::{DType, Graph, Target};
///
/// let mut graph = Graph::new(Target::mk2());
/// let options = MatMulOptions::new().memory_proportion(0.1);
/// let plan = MatMulPlan::new(&graph, DType::F16, [512, 1024], [1024, 4096], &options)?;
/// assert!(plan.tiles() > 1000 && plan.temporary_bytes() <= 63_897);
/// let weights = plan.create_rhs(&mut graph, "weights")?;
/// println!("{weights}\n{plan}");
/// # Ok::<(), ops_matmul::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MatMulPlan {
    pub(crate) problem: Problem,
    pub(crate) split: Split,
    estimate: cost::Estimate,
}

impl MatMulPlan {
    /// Plans `[m, k]` by `[k, n]`, or `[groups, m, k]` by `[groups, k, n]`, for `graph`'s tiles.
    pub fn new(
        graph: &Graph,
        dtype: DType,
        lhs_shape: impl AsRef<[usize]>,
        rhs_shape: impl AsRef<[usize]>,
        options: &MatMulOptions,
    ) -> Result<Self> {
        let (lhs, rhs) = (lhs_shape.as_ref(), rhs_shape.as_ref());
        let problem = Problem::new(graph, (dtype, lhs), (dtype, rhs), options);
        let refuse =
            |problem| Error::BadProblem { dtype, lhs: lhs.into(), rhs: rhs.into(), problem };
        Ok(Self::solve(graph, problem.map_err(refuse)?, options))
    }

    pub(crate) fn solve(graph: &Graph, problem: Problem, options: &MatMulOptions) -> Self {
        let search = |problem: &Problem| search::best_split(graph, problem);
        let (split, estimate) = match &options.cache {
            Some(cache) => cache.get_or_insert_with(problem.clone(), search),
            None => search(&problem),
        };
        Self { problem, split, estimate }
    }

    /// The number of tiles that have work.
    pub fn tiles(&self) -> usize {
        self.split.parallel.product()
    }

    /// The number of steps, one after another, that the multiplying is split into to save memory.
    pub fn steps(&self) -> usize {
        self.split.serial.product()
    }

    /// An estimate of the cycles that a profile will show, for operands that the plan created. On
    /// the host it is a rough count for one core to each tile.
    pub fn cycles(&self) -> u64 {
        self.estimate.cycles()
    }

    /// An estimate of the most temporary memory on any tile.
    pub fn temporary_bytes(&self) -> usize {
        self.estimate.temporary_bytes
    }
}

impl fmt::Display for MatMulPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { problem, split, estimate } = self;
        let (PerDim([g, m, k, n]), Types { lhs, rhs, partials, output }) =
            (problem.sizes, problem.types);
        let g = if problem.grouped { format!("{g}, ") } else { String::new() };
        writeln!(
            f,
            "{lhs}[{g}{m}, {k}] x {rhs}[{g}{k}, {n}] -> {output}[{g}{m}, {n}], {partials} partials"
        )?;
        writeln!(f, "on {} of {} tiles of {}", self.tiles(), problem.tiles, problem.target.name())?;
        writeln!(f, "{:8}{:>9}{:>9}{:>9}{:>9}", "", "groups", "rows", "inner", "columns")?;
        for (label, PerDim([g, m, k, n])) in
            [("tiles", split.parallel), ("steps", split.serial), ("block", split.block())]
        {
            write!(f, "{label:8}{g:9}{m:9}{k:9}{n:9}")?;
            if label != "block" {
                writeln!(f)?;
            }
        }
        if problem.target.follows_cpu() {
            return Ok(());
        }
        let cost::Estimate { exchange, compute, finish, temporary_bytes, .. } = estimate;
        writeln!(
            f,
            "\nmodelled cycles: {} ({exchange} to exchange, {compute} to multiply, {finish} to sum and cast)",
            estimate.cycles()
        )?;
        write!(f, "temporary bytes on a tile: {temporary_bytes}")
    }
}
