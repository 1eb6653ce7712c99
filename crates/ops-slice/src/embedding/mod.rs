//! Planning a table's layout for the lookups that will use it.

mod estimate;
mod options;
mod search;
mod split;

use std::fmt;

use estimate::Cost;
pub use options::EmbeddingOptions;
pub(crate) use search::MAX_PASSES;
use search::Search;
pub(crate) use split::{Cell, Grid, Problem, Split, part_of};
use tilegraph::{DType, Graph, LinearOptions, Target, Tensor, TileMapping};

use crate::lookup::MAX_ROWS;
use crate::{Error, Result};

/// A way to spread a table, and the lookups in it, over a graph's tiles.
///
/// The planner divides groups, rows, columns and lookups among the tiles, and the lookups into
/// passes if memory is short. It takes the split of fewest cycles that keeps within the memory
/// allowed and spreads the table: a tile may have twice an even share, but no more than a sixteenth
/// of its memory over that share. Make the tensors with the plan, and give it to the operations with
/// [`SliceOptions::plan`](crate::SliceOptions::plan). They stay correct with any other number of
/// lookups. It prints as a summary.
///
/// ```
/// use ops_slice::{EmbeddingOptions, EmbeddingPlan, SliceOptions};
/// use tilegraph::{DType, Graph, Sequence, Target};
///
/// let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
/// let plan = EmbeddingPlan::new(&graph, DType::F16, [1_000_000, 8], 512, &EmbeddingOptions::new())?;
/// let table = plan.create_table(&mut graph, "table")?;
/// assert!(graph.tile_mapping(&table)?.used_tiles().count() > 700);
///
/// let indices = plan.create_indices(&mut graph, DType::U32, "indices")?;
/// let options = SliceOptions::new().plan(&plan);
/// ops_slice::multi_slice_with(&mut graph, &table, &indices, 0, &options, &mut program, "rows")?;
/// # Ok::<(), ops_slice::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct EmbeddingPlan {
    pub(crate) grid: Grid,
    grouped: bool,
    /// The rows, columns and lookups that the busiest tile works on.
    block: [usize; 3],
    table_bytes: usize,
    slice: Option<Cost>,
    update: Option<Cost>,
}

impl EmbeddingPlan {
    /// The plan for a table of `[rows, columns]`, from which `lookups` rows at a time are sliced
    /// and to which as many are added.
    pub fn new(
        graph: &Graph,
        dtype: DType,
        [rows, columns]: [usize; 2],
        lookups: usize,
        options: &EmbeddingOptions,
    ) -> Result<Self> {
        let (groups, proportion) = (options.groups.unwrap_or(1), options.memory_proportion);
        let longest = groups.max(1).saturating_mul(rows.max(lookups).max(1));
        let problem = if !options.slice && options.update.is_none() {
            "it is used neither for slices nor for updates; ask for one".into()
        } else if !(0.0..=1.0).contains(&proportion) {
            format!("the memory proportion is {proportion}, but must be from 0 to 1")
        } else if longest > MAX_ROWS || longest.saturating_mul(columns) > isize::MAX as usize >> 8 {
            format!(
                "{groups} x {rows} rows or {groups} x {lookups} lookups of {columns} columns are too many; use several tables"
            )
        } else {
            let problem = Problem { dtype, groups, rows, columns, lookups };
            return Self::search(graph, problem, options, MAX_PASSES);
        };
        Err(Error::BadProblem { problem })
    }

    pub(crate) fn search(
        graph: &Graph,
        problem: Problem,
        options: &EmbeddingOptions,
        most_passes: usize,
    ) -> Result<Self> {
        let (target, tiles) = (graph.target(), graph.tiles());
        let indices = graph.linear_mapping(
            DType::U32,
            problem.groups * problem.lookups,
            &LinearOptions::new(),
        )?;
        let indices = indices.iter().map(|(_, region)| region.len()).max().unwrap_or(0);
        let search = Search { target, tiles, problem, options, indices, most_passes };
        let [split, update_split] = match target.has_exchange() {
            true => [search.best(); 2],
            false => [false, true].map(|updates| Split::on_host(&problem, tiles, updates)),
        };
        let tile = search.tile(split);
        Ok(Self {
            grid: Grid { problem, split },
            grouped: options.groups.is_some(),
            block: [tile.rows, tile.columns, tile.lookups],
            table_bytes: tile.table_bytes(),
            slice: search.costs(&tile)[0],
            update: search.costs(&search.tile(update_split))[1],
        })
    }

    /// A new table of `[rows, columns]` in row-major order, on the plan's tiles.
    pub fn create_table(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        self.create(graph, self.grid.problem.rows, Grid::table_mapping, name)
    }

    /// A new tensor of `[lookups, columns]` on the tiles that an update wants its slices on, and
    /// that a slice leaves them on.
    pub fn create_slices(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        self.create(graph, self.grid.problem.lookups, Grid::slices_mapping, name)
    }

    /// A new tensor of `[lookups]` indices of type `dtype`, on the tiles that check them.
    pub fn create_indices(&self, graph: &mut Graph, dtype: DType, name: &str) -> Result<Tensor> {
        let indices = graph.add_variable(dtype, self.shape(&[self.grid.problem.lookups]), name)?;
        let mapping = graph.linear_mapping(DType::U32, indices.len(), &LinearOptions::new())?;
        graph.set_tile_mapping(&indices, &mapping)?;
        Ok(indices)
    }

    /// The number of tiles that the work is divided among.
    pub fn tiles(&self) -> usize {
        self.grid.split.tiles()
    }

    /// The modelled cycles of one slice and one update, or of the one that was planned for.
    pub fn cycles(&self) -> u64 {
        self.slice.iter().chain(&self.update).fold(0, |sum, cost| sum.saturating_add(cost.cycles))
    }

    /// The modelled bytes of temporaries on the fullest tile.
    pub fn temporary_bytes(&self) -> usize {
        self.slice.iter().chain(&self.update).map(|cost| cost.bytes).max().unwrap_or(0)
    }

    pub(crate) fn check_tiles(&self, graph: &Graph, name: &str) -> Result<()> {
        if self.tiles() <= graph.tiles() {
            return Ok(());
        }
        Err(Error::TooFewTiles {
            name: graph.debug_name(name),
            needed: self.tiles(),
            tiles: graph.tiles(),
        })
    }

    fn shape(&self, of_group: &[usize]) -> Vec<usize> {
        self.grouped.then_some(self.grid.problem.groups).iter().chain(of_group).copied().collect()
    }

    fn create(
        &self,
        graph: &mut Graph,
        rows: usize,
        mapping: fn(&Grid, &Target) -> Result<TileMapping>,
        name: &str,
    ) -> Result<Tensor> {
        self.check_tiles(graph, name)?;
        let Problem { dtype, columns, .. } = self.grid.problem;
        let tensor = graph.add_variable(dtype, self.shape(&[rows, columns]), name)?;
        if !graph.target().has_exchange() {
            graph.map_linearly(&tensor)?;
        } else {
            graph.set_tile_mapping(&tensor, &mapping(&self.grid, graph.target())?)?;
        }
        Ok(tensor)
    }
}

impl fmt::Display for EmbeddingPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Problem { dtype, rows, columns, lookups, .. }, split) =
            (self.grid.problem, self.grid.split);
        let (shape, tiles) = (self.shape(&[rows, columns]), self.tiles());
        writeln!(f, "embedding {dtype}{shape:?}, lookups {lookups}, tiles {tiles}")?;
        let Split { groups, rows, columns, lookups, passes, .. } = split;
        writeln!(
            f,
            "  split: groups {groups}, rows {rows}, columns {columns}, lookups {lookups}, passes {passes}"
        )?;
        let ([rows, columns, lookups], bytes) = (self.block, self.table_bytes);
        write!(
            f,
            "  a tile: rows {rows}, columns {columns}, lookups {lookups}; holds {bytes} bytes of the table"
        )?;
        let update = if split.partial_tables { "update through partial tables" } else { "update" };
        for (what, cost) in [("slice", self.slice), (update, self.update)] {
            if let Some(Cost { cycles, bytes }) = cost {
                write!(
                    f,
                    "\n  {what}: {cycles} modelled cycles, {bytes} temporary bytes on a tile"
                )?;
            }
        }
        Ok(())
    }
}
