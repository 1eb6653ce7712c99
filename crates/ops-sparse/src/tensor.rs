//! A sparse matrix in a graph, and the host's handles to it.

use std::ops::Range;

use tilegraph::{
    DType, Element, Engine, Graph, HostRead, HostWrite, Tensor, TileMapping, bf16, f16,
};

use crate::emit::Schedule;
use crate::plan::Place;
use crate::plan::cuts::scaled;
use crate::plan::problem::{float_type, is_product_type};
use crate::{Buckets, Coo, Error, HostMatrix, Partitioner, Result, SparsePlan};

/// A sparse matrix, or one for each group: a plan, and two ordinary tensors of one dimension.
///
/// The values are in the plan's own order, with zeros in unused slots. Anything element-wise can be
/// done to them, such as an optimiser's step with a [gradient](crate::weight_grad).
#[derive(Clone, Debug)]
pub struct SparseTensor {
    pub(crate) plan: SparsePlan,
    pub(crate) indices: Tensor,
    pub(crate) values: Tensor,
    pub(crate) transposed: bool,
}

impl SparsePlan {
    /// A new sparse matrix with each bucket on its tiles. It is empty, or zero if the plan is static.
    pub fn create_sparse(&self, graph: &mut Graph, name: &str) -> Result<SparseTensor> {
        create(graph, self, self.0.pattern.as_deref(), name)
    }
}

/// The indices are a constant if their `words` are given.
pub(crate) fn create(
    graph: &mut Graph,
    plan: &SparsePlan,
    words: Option<&[u16]>,
    name: &str,
) -> Result<SparseTensor> {
    plan.check_graph(graph)?;
    let (graph, layout, problem) = (&mut *graph.scope(name), &*plan.0, plan.problem());
    let indices = match words {
        Some(words) => graph.add_constant([words.len()], words, "indices")?,
        None => graph.add_variable(DType::U16, [layout.words], "indices")?,
    };
    let values = graph.add_variable(problem.dtype, [layout.values()], "values")?;
    let shares = |range: fn(&Place) -> &Range<usize>| {
        layout.places().flat_map(move |place| layout.shares(place, range(place)))
    };
    let words = shares(|place| &place.words).chain([(0, 0..1)]);
    graph.set_tile_mapping(&indices, &TileMapping::from_intervals(indices.len(), words)?)?;
    let slots =
        shares(|place| &place.slots).map(|(tile, slots)| (tile, scaled(&slots, problem.area())));
    graph.set_tile_mapping(&values, &TileMapping::from_intervals(values.len(), slots)?)?;
    Ok(SparseTensor { plan: plan.clone(), indices, values, transposed: false })
}

impl SparseTensor {
    /// A new right operand for [`sparse_dense`](crate::sparse_dense) with this matrix, in row-major
    /// order and on the tiles that use it. For the left operand of
    /// [`dense_sparse`](crate::dense_sparse), call it on the transpose and transpose the result.
    pub fn create_dense(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        let (plan, problem) = (&self.plan, self.plan.problem());
        plan.check_graph(graph)?;
        let mut shape = self.shape();
        shape.remove(shape.len() - 2);
        shape.push(problem.columns);
        let dense = graph.add_variable(problem.float_type(), &shape, name)?;
        let grouped = if problem.is_grouped() { dense.clone() } else { dense.unsqueeze([0])? };
        Schedule::new(&plan.0, usize::from(!self.transposed), problem.columns)
            .map(graph, &grouped)?;
        Ok(dense)
    }

    /// The plan that lays it out.
    pub fn plan(&self) -> &SparsePlan {
        &self.plan
    }

    /// `[rows, columns]` or `[groups, rows, columns]`.
    pub fn shape(&self) -> Vec<usize> {
        let mut shape = self.plan.problem().shape.clone();
        let rank = shape.len();
        shape[rank - 2..].rotate_left(self.transposed.into());
        shape
    }

    /// The `u16` words that hold the pattern. They are a constant if the plan is static.
    pub fn indices(&self) -> &Tensor {
        &self.indices
    }

    /// The stored values.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The transpose of each group. It is a view, of the same buckets.
    pub fn transpose(&self) -> Self {
        Self { transposed: !self.transposed, ..self.clone() }
    }

    /// The same pattern with other values, such as a gradient or a cast of these.
    pub fn with_values(&self, values: &Tensor) -> Result<Self> {
        if values.shape() != self.values.shape() || !is_product_type(float_type(values.dtype())) {
            return Err(Error::BadValues { given: values.info(), values: self.values.info() });
        }
        Ok(Self { values: values.without_extents(), ..self.clone() })
    }

    /// Lets the host write the matrix between runs.
    pub fn host_write(&self, graph: &mut Graph, name: &str) -> Result<SparseWrite> {
        let graph = &mut *graph.scope(name);
        let indices = self.plan.is_dynamic().then(|| graph.host_write(&self.indices, "indices"));
        let (indices, values) = (indices.transpose()?, graph.host_write(&self.values, "values")?);
        Ok(SparseWrite { tensor: self.clone(), indices, values })
    }

    /// Lets the host read the matrix between runs.
    pub fn host_read(&self, graph: &mut Graph, name: &str) -> Result<SparseRead> {
        let graph = &mut *graph.scope(name);
        let (indices, values) =
            (graph.host_read(&self.indices, "indices")?, graph.host_read(&self.values, "values")?);
        Ok(SparseRead { tensor: self.clone(), indices, values })
    }
}

/// A sparse matrix that the host can write.
#[derive(Clone, Debug)]
pub struct SparseWrite {
    tensor: SparseTensor,
    indices: Option<HostWrite>,
    values: HostWrite,
}

impl SparseWrite {
    /// [Partitions](Partitioner::partition) one matrix for each group, and writes them. If they do
    /// not fit, nothing is written.
    pub fn write(&self, engine: &mut Engine, matrices: &[impl HostMatrix]) -> Result<()> {
        if self.tensor.transposed {
            let transposes = matrices.iter().map(|matrix| matrix.as_coo().transpose());
            return self.write_as_planned(engine, &Vec::from_iter(transposes));
        }
        self.write_as_planned(engine, matrices)
    }

    /// Writes buckets that were partitioned earlier, with values of the tensor's type.
    pub fn write_buckets<T: Element>(
        &self,
        engine: &mut Engine,
        buckets: &Buckets<T>,
    ) -> Result<()> {
        let SparseTensor { plan, indices, values, .. } = &self.tensor;
        let (expected, found) =
            ([indices.len(), values.len()], [buckets.indices().len(), buckets.values().len()]);
        if expected != found {
            return Err(Error::BucketLengths { expected, found });
        }
        if plan.0.pattern.as_ref().is_some_and(|pattern| pattern != buckets.indices()) {
            return Err(Error::WrongPattern { problem: plan.problem().clone() });
        }
        engine.write(&self.values, buckets.values())?;
        Ok(self.indices.iter().try_for_each(|port| engine.write(port, buckets.indices()))?)
    }

    fn write_as_planned(&self, engine: &mut Engine, matrices: &[impl HostMatrix]) -> Result<()> {
        let partitioner = Partitioner::new(&self.tensor.plan);
        match self.tensor.values.dtype() {
            DType::F16 => self.write_buckets(engine, &partitioner.partition::<f16>(matrices)?),
            DType::BF16 => self.write_buckets(engine, &partitioner.partition::<bf16>(matrices)?),
            DType::I8 => self.write_buckets(engine, &partitioner.partition_levels(matrices)?),
            _ => self.write_buckets(engine, &partitioner.partition::<f32>(matrices)?),
        }
    }
}

/// A sparse matrix that the host can read.
#[derive(Clone, Debug)]
pub struct SparseRead {
    tensor: SparseTensor,
    indices: HostRead,
    values: HostRead,
}

impl SparseRead {
    /// Each group's matrix, sorted by row and then column. An `f32` holds any of the types exactly.
    pub fn read(&self, engine: &mut Engine) -> Result<Vec<Coo<f32>>> {
        let values = match self.tensor.values.dtype() {
            DType::F16 => engine.read(&self.values)?.into_iter().map(f16::to_f32).collect(),
            DType::BF16 => engine.read(&self.values)?.into_iter().map(bf16::to_f32).collect(),
            DType::I8 => engine.read::<i8>(&self.values)?.into_iter().map(f32::from).collect(),
            _ => engine.read(&self.values)?,
        };
        let buckets = Buckets::new(engine.read(&self.indices)?, values);
        let matrices = Partitioner::new(&self.tensor.plan).recover(&buckets)?;
        if !self.tensor.transposed {
            return Ok(matrices);
        }
        matrices.iter().map(|matrix| matrix.transpose().to_blocks(matrix.block())).collect()
    }
}
