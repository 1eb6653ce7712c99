//! How a sparse matrix is cut, stored and shared among tiles.

mod arrange;
pub(crate) mod cost;
pub(crate) mod cuts;
mod host;
mod layout;
pub(crate) mod problem;
mod search;

use std::fmt;
use std::sync::Arc;

pub(crate) use arrange::Arrangement;
pub(crate) use layout::{Group, Layout, Place};
pub use problem::SparseProblem;
use tilegraph::Graph;

use self::problem::Request;
use crate::partitioner::check_matrices;
use crate::{Error, HostMatrix, Result, SparseOptions};

/// The buckets of a sparse matrix, and the tiles that work on each. It is cheap to clone, and prints
/// as a short description.
///
/// On a tile machine the matrix is cut into bands of rows and of columns. Each part has a bucket of
/// indices and values, and a tile for each slice of the dense columns. On the host there is one
/// bucket, cut within to suit the caches.
///
/// A plan serves any graph, or virtual graph, with the same target and number of tiles.
#[derive(Clone)]
pub struct SparsePlan(pub(crate) Arc<Layout>);

impl SparsePlan {
    /// The plan for every pattern that stores at most `capacity` blocks in each group.
    ///
    /// Buckets have one size. What a part has beyond that spills into the following buckets, and a
    /// product then passes the buckets round the tiles: it is slower, and still right.
    pub fn dynamic(
        graph: &Graph,
        problem: &SparseProblem,
        capacity: usize,
        options: &SparseOptions,
    ) -> Result<Self> {
        let request = Request::new(graph, problem, options)?;
        let [rows, columns] = problem.blocks();
        let oversize = Some((options.oversize_proportion * 1000.0).ceil() as usize);
        let request = Request { oversize, ..request.with_blocks(capacity.min(rows * columns))? };
        let search = |request: &Request| Self(Arc::new(Layout::dynamic(request.clone())));
        Ok(match &options.cache {
            Some(cache) => cache.get_or_insert_with(request, search),
            None => search(&request),
        })
    }

    /// The static plan for the patterns of these matrices, one for each group. Only their values can
    /// change later.
    ///
    /// Bands are cut to hold equal numbers of blocks, buckets have no padding and never spill, and
    /// a tile receives only the span of the dense operand that its blocks use.
    pub fn for_pattern(
        graph: &Graph,
        problem: &SparseProblem,
        matrices: &[impl HostMatrix],
        options: &SparseOptions,
    ) -> Result<Self> {
        let request = Request::new(graph, problem, options)?;
        let mut patterns = Vec::new();
        check_matrices(problem, matrices, |matrix| {
            patterns.push(Vec::from_iter(matrix.positions()));
            Ok(())
        })?;
        let request = request.with_blocks(patterns.iter().map(Vec::len).max().unwrap_or(0))?;
        Ok(Self(Arc::new(Layout::for_patterns(request, &patterns)?)))
    }

    /// The problem that the plan is for.
    pub fn problem(&self) -> &SparseProblem {
        &self.0.request.problem
    }

    /// The most blocks that a group can store.
    pub fn capacity(&self) -> usize {
        self.0.request.blocks
    }

    /// Whether the pattern is data, and not part of the program.
    pub fn is_dynamic(&self) -> bool {
        self.0.pattern.is_none()
    }

    /// An error unless the plan serves `graph`.
    pub(crate) fn check_graph(&self, graph: &Graph) -> Result<()> {
        let Request { target, tiles, .. } = &self.0.request;
        if (target, *tiles) == (graph.target(), graph.tiles()) {
            return Ok(());
        }
        let describe = |tiles, target| format!("{tiles} tiles of {target}");
        let (planned, found) = (describe(*tiles, target), describe(graph.tiles(), graph.target()));
        Err(Error::WrongTarget { planned, found })
    }
}

impl fmt::Display for SparsePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { request, groups, slices, words, slots, estimate, .. } = &*self.0;
        let kind = if self.is_dynamic() { "dynamic" } else { "static" };
        writeln!(f, "{kind} plan for {}", request.problem)?;
        writeln!(f, "  machine    {} tiles of {}", request.tiles, request.target.name())?;
        let most =
            |side: usize| groups.iter().map(|group| group.cuts[side].len()).max().unwrap_or(0);
        write!(f, "  bands      {} of rows, {} of columns", most(0), most(1))?;
        if !request.target.follows_cpu() {
            write!(f, ", {slices} of dense columns")?;
        }
        let buckets: usize = groups.iter().map(|group| group.buckets.len()).sum();
        let spill = if self.0.spills() { ", which may spill" } else { "" };
        writeln!(f, "\n  buckets    {buckets}{spill}: {slots} slots and {words} index words")?;
        write!(f, "  capacity   {} blocks in each group", request.blocks)?;
        if let Some(estimate) = estimate {
            let (cycles, bytes) = (estimate.cycles, estimate.temporary_bytes);
            write!(f, "\n  estimate   {cycles} cycles, {bytes} temporary bytes on a tile")?;
        }
        Ok(())
    }
}

impl fmt::Debug for SparsePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SparsePlan({})", self.problem())
    }
}
