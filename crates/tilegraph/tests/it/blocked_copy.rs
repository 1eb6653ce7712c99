//! A copy through a permuted, concatenated view of prime width, at any size.

use tilegraph::{
    CompileOptions, DType, Executable, Graph, Program, Result, Target, Tensor, TileMapping,
};

/// `[rows, prime width]` for about 10 million and 10 billion elements.
pub(crate) const SHAPES: [[usize; 2]; 2] = [[3_162, 3_163], [99_997, 100_003]];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Spread {
    Linear,
    ColumnBlocks,
}

impl Spread {
    fn apply(self, graph: &mut Graph, matrix: &Tensor) -> Result<()> {
        let Self::ColumnBlocks = self else { return graph.map_linearly(matrix) };
        let (rows, columns, tiles) = (matrix.dim(0)?, matrix.dim(1)?, graph.tiles());
        let cuts = [vec![0, rows], (0..=tiles).map(|tile| tile * columns / tiles).collect()];
        graph.set_tile_mapping(matrix, &TileMapping::grid(matrix.shape(), cuts, |block| block[1])?)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockedCopy {
    pub(crate) view: Spread,
    /// Whether the view is mapped as one tensor, or each of its variables by itself.
    pub(crate) map_through_view: bool,
    pub(crate) plain: Spread,
    pub(crate) into_view: bool,
}

impl BlockedCopy {
    /// Maps both sides on Mk2, and compiles the copy between them.
    pub(crate) fn compile(self, [rows, width]: [usize; 2]) -> Result<(Graph, Executable)> {
        let mut graph = Graph::new(Target::mk2());
        let left = graph.add_variable(DType::F16, [rows, width / 2], "left")?;
        let right = graph.add_variable(DType::F16, [width - width / 2, rows], "right")?;
        let view = Tensor::concat([&left, &right.transpose()?], 1)?;
        let mapped = if self.map_through_view { vec![&view] } else { vec![&left, &right] };
        mapped.into_iter().try_for_each(|tensor| self.view.apply(&mut graph, tensor))?;
        let plain = graph.add_variable(DType::F16, [width, rows], "plain")?;
        self.plain.apply(&mut graph, &plain)?;

        let view = view.transpose()?;
        let (from, to) = if self.into_view { (&plain, &view) } else { (&view, &plain) };
        let options = CompileOptions::new().allow_out_of_memory(true);
        let executable = graph.compile_with(Program::copy(from, to)?, &options)?;
        Ok((graph, executable))
    }
}
