//! A sparse matrix that several graphs use in one copy.

use tilegraph::{DType, Element, Graph, SharedTensor, bf16, f16};

use crate::tensor::create;
use crate::{Buckets, HostMatrix, Partitioner, Result, SparsePlan, SparseTensor};

/// A sparse matrix whose indices and values are [shared tensors](SharedTensor). It is cheap to clone.
#[derive(Clone, Debug)]
pub struct SharedSparse {
    plan: SparsePlan,
    indices: SharedTensor,
    values: SharedTensor,
}

impl SharedSparse {
    /// Lays out one matrix for each group as `plan` says, on the tiles of `graph`.
    pub fn new(
        graph: &mut Graph,
        plan: &SparsePlan,
        matrices: &[impl HostMatrix],
        name: &str,
    ) -> Result<Self> {
        let SparseTensor { indices, values, .. } = create(graph, plan, None, name)?;
        let (indices, values) = (graph.share(&indices)?, graph.share(&values)?);
        let shared = Self { plan: plan.clone(), indices, values };
        let partitioner = Partitioner::new(plan);
        match plan.problem().dtype {
            DType::F16 => shared.fill(partitioner.partition::<f16>(matrices)?),
            DType::BF16 => shared.fill(partitioner.partition::<bf16>(matrices)?),
            DType::I8 => shared.fill(partitioner.partition_levels(matrices)?),
            _ => shared.fill(partitioner.partition::<f32>(matrices)?),
        }?;
        Ok(shared)
    }

    /// The matrix as a tensor of `graph`, which has the plan's target and tiles.
    pub fn import(&self, graph: &mut Graph) -> Result<SparseTensor> {
        self.plan.check_graph(graph)?;
        let (indices, values) = (graph.import(&self.indices)?, graph.import(&self.values)?);
        Ok(SparseTensor { plan: self.plan.clone(), indices, values, transposed: false })
    }

    fn fill<T: Element>(&self, buckets: Buckets<T>) -> Result<()> {
        self.indices.write(buckets.indices())?;
        Ok(self.values.write(buckets.values())?)
    }
}
