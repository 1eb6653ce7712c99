//! Operands and outputs that lie where a plan wants them.

use kernels::Gemm;
use tilegraph::{DType, Graph, Program, Sequence, Tensor, TileMapping};

use crate::plan::{Dim, PerDim, Split};
use crate::{Error, MatMulOptions, MatMulPlan, Result};

/// The left operand of a product of these shapes, as [`MatMulPlan::create_lhs`] makes it with the
/// default options.
pub fn create_lhs(
    graph: &mut Graph,
    dtype: DType,
    lhs_shape: impl AsRef<[usize]>,
    rhs_shape: impl AsRef<[usize]>,
    name: &str,
) -> Result<Tensor> {
    MatMulPlan::new(graph, dtype, lhs_shape, rhs_shape, &MatMulOptions::new())?
        .create_lhs(graph, name)
}

/// The right operand of a product of these shapes, as [`MatMulPlan::create_rhs`] makes it with the
/// default options.
pub fn create_rhs(
    graph: &mut Graph,
    dtype: DType,
    lhs_shape: impl AsRef<[usize]>,
    rhs_shape: impl AsRef<[usize]>,
    name: &str,
) -> Result<Tensor> {
    MatMulPlan::new(graph, dtype, lhs_shape, rhs_shape, &MatMulOptions::new())?
        .create_rhs(graph, name)
}

/// The output of a product of these shapes, as [`MatMulPlan::create_output`] makes it with the
/// default options.
pub fn create_output(
    graph: &mut Graph,
    dtype: DType,
    lhs_shape: impl AsRef<[usize]>,
    rhs_shape: impl AsRef<[usize]>,
    name: &str,
) -> Result<Tensor> {
    MatMulPlan::new(graph, dtype, lhs_shape, rhs_shape, &MatMulOptions::new())?
        .create_output(graph, name)
}

impl MatMulPlan {
    /// A left operand that is spread over the tiles that use it.
    pub fn create_lhs(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        self.create(graph, self.problem.types.lhs, [Dim::Rows, Dim::Inner], Dim::Columns, name)
    }

    /// A right operand that is spread over the tiles that use it.
    ///
    /// On the host it is stored in the panels that the kernel reads, so a weight is packed once,
    /// when it is written. That order depends only on the operand's shape and the SIMD level, so
    /// one [shared](Graph::share) weight suits products with any number of rows.
    pub fn create_rhs(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        let PerDim([groups, _, inner, columns]) = self.problem.sizes;
        let (dtype, width) =
            (self.problem.types.rhs, Gemm::new(graph.target().simd()).panel_width());
        let storage = self.create(graph, dtype, [Dim::Inner, Dim::Columns], Dim::Rows, name)?;
        if !graph.target().follows_cpu() {
            return Ok(storage);
        }
        // Each group holds its whole panels, and then any columns left over.
        let (panels, rest) = (columns / width, columns % width);
        let (flat, packed) = (storage.reshape([groups, inner * columns])?, panels * inner * width);
        let whole = flat.slice(1, 0..packed)?.reshape([groups, panels, inner, width])?;
        let whole = whole.permute([0, 2, 1, 3])?.flatten_dims(2..4)?;
        let rest = flat.slice(1, packed..inner * columns)?.reshape([groups, inner, rest])?;
        Ok(Tensor::concat([&whole, &rest], 2)?.reshape(storage.shape())?)
    }

    /// An output that lies on the tiles that finish it.
    pub fn create_output(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        self.create(graph, self.problem.types.output, [Dim::Rows, Dim::Columns], Dim::Inner, name)
    }

    /// Adds a copy of `rhs` into [the plan's layout](Self::create_rhs), and returns the copy. It
    /// pays when several products use one operand.
    pub fn arrange_rhs(
        &self,
        graph: &mut Graph,
        rhs: &Tensor,
        program: &mut Sequence,
        name: &str,
    ) -> Result<Tensor> {
        let arranged = self.create_rhs(graph, name)?;
        program.add(Program::copy(rhs, &arranged)?);
        Ok(arranged.with_extents_of(rhs)?)
    }

    /// A row-major tensor over groups and `dims`, [mapped](Self::map) for the plan.
    fn create(
        &self,
        graph: &mut Graph,
        dtype: DType,
        dims: [Dim; 2],
        shared_by: Dim,
        name: &str,
    ) -> Result<Tensor> {
        let problem = &self.problem;
        if (graph.target(), graph.tiles()) != (&problem.target, problem.tiles) {
            let planned = format!("{} tiles of {}", problem.tiles, problem.target);
            let found = format!("{} tiles of {}", graph.tiles(), graph.target());
            return Err(Error::WrongTarget { planned, found });
        }
        let shape = [Dim::Groups, dims[0], dims[1]].map(|dim| problem.sizes[dim]);
        let tensor = graph.add_variable(dtype, &shape[usize::from(!problem.grouped)..], name)?;
        self.map(graph, &tensor, dims, shared_by)?;
        Ok(tensor)
    }

    /// Puts an output on the tiles that finish it.
    pub(crate) fn map_output(&self, graph: &mut Graph, output: &Tensor) -> Result<()> {
        self.map(graph, output, [Dim::Rows, Dim::Columns], Dim::Inner)
    }

    /// Shares out each block of a tensor over groups and `dims` among the tiles along `shared_by`.
    fn map(
        &self,
        graph: &mut Graph,
        tensor: &Tensor,
        dims: [Dim; 2],
        shared_by: Dim,
    ) -> Result<()> {
        let (problem, split, dtype) = (&self.problem, &self.split, tensor.dtype());
        if !graph.target().has_exchange() || problem.sizes.product() == 0 {
            return Ok(graph.map_linearly(tensor)?);
        }
        let shape = [Dim::Groups, dims[0], dims[1]].map(|dim| problem.sizes[dim]);
        let grain = graph.target().vector_width(dtype);
        let [down, across] = split.shares(dims, shared_by, grain);
        let cuts = [
            cuts(split, Dim::Groups, 1, 1),
            cuts(split, dims[0], down, 1),
            cuts(split, dims[1], across, grain),
        ];
        let mapping = TileMapping::grid(shape, cuts, |index| {
            let mut place = PerDim::ONES;
            place[Dim::Groups] = index[0] % split.parallel[Dim::Groups];
            place[dims[0]] = index[1] / down % split.parallel[dims[0]];
            place[dims[1]] = index[2] / across % split.parallel[dims[1]];
            place[shared_by] = index[1] % down * across + index[2] % across;
            split.tile(place)
        })?;
        Ok(graph.set_tile_mapping(tensor, &mapping)?)
    }
}

/// The boundaries of a dimension's parts, each cut again into `pieces` at multiples of `grain`.
fn cuts(split: &Split, dim: Dim, pieces: usize, grain: usize) -> Vec<usize> {
    let starts = (0..split.parts(dim)).flat_map(|part| {
        let span = split.span(dim, part..part + 1);
        let grains = span.len().div_ceil(grain);
        (0..pieces).map(move |piece| span.start + piece * grains / pieces * grain)
    });
    starts.chain([split.sizes[dim]]).collect()
}
