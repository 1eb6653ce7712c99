//! Between host matrices and the contents of a sparse tensor.

use kernels::internal::Bucket;

use crate::host::filled;
use crate::plan::{Arrangement, Group, Layout};
use crate::{Coo, Error, HostMatrix, Result, SparsePlan, SparseProblem, Value};

/// The contents of the two tensors of a [`SparseTensor`](crate::SparseTensor).
#[derive(Clone, Debug, PartialEq)]
pub struct Buckets<T> {
    indices: Vec<u16>,
    values: Vec<T>,
}

impl<T> Buckets<T> {
    /// Contents that were read from an engine. [`Partitioner::recover`] checks them.
    pub fn new(indices: Vec<u16>, values: Vec<T>) -> Self {
        Self { indices, values }
    }

    /// The contents of [`SparseTensor::indices`](crate::SparseTensor::indices).
    pub fn indices(&self) -> &[u16] {
        &self.indices
    }

    /// The contents of [`SparseTensor::values`](crate::SparseTensor::values). Unused slots are zero.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// How many more times than once a product must visit the buckets, to meet the blocks that
    /// spilled. It is 0 on the host and for a static pattern.
    pub fn rotations(&self) -> usize {
        self.indices.first().map_or(0, |&word| word.into())
    }
}

/// Turns host matrices into the buckets of a [`SparsePlan`], and back again.
///
/// [`SparseWrite`](crate::SparseWrite) and [`SparseRead`](crate::SparseRead) do this for you. Use it
/// directly to prepare patterns ahead of time, or to send them through a stream.
#[derive(Clone, Debug)]
pub struct Partitioner(SparsePlan);

impl Partitioner {
    /// The partitioner for tensors made with `plan`.
    pub fn new(plan: &SparsePlan) -> Self {
        Self(plan.clone())
    }

    /// The buckets for one matrix for each group, with values rounded to `T`. A matrix in other
    /// blocks than the plan's is [converted](Coo::to_blocks).
    ///
    /// # Errors
    /// The wrong shape, more blocks than a dynamic plan's capacity, or not a static plan's pattern.
    pub fn partition<T: Value>(&self, matrices: &[impl HostMatrix]) -> Result<Buckets<T>> {
        let (layout, problem) = (&*self.0.0, self.0.problem());
        let area = problem.area();
        let mut indices = filled("the buckets", problem.sides(), layout.words, 0)?;
        let mut values = filled("the buckets", problem.sides(), layout.values(), T::from_f64(0.0))?;
        let mut groups = layout.groups.iter();
        check_matrices(problem, matrices, |matrix| {
            let group = groups.next().expect("there is a matrix for each group");
            let positions = Vec::from_iter(matrix.positions());
            place(layout, group, &positions, &mut indices, &mut |first_slot, blocks| {
                for (slot, &block) in values[first_slot * area..].chunks_mut(area).zip(blocks) {
                    let block = &matrix.values()[block as usize * area..];
                    slot.iter_mut()
                        .zip(block)
                        .for_each(|(to, from)| *to = T::from_f64(from.to_f64()));
                }
            })
        })?;
        if layout.pattern.as_ref().is_some_and(|pattern| *pattern != indices) {
            return Err(Error::WrongPattern { problem: problem.clone() });
        }
        Ok(Buckets { indices, values })
    }

    /// The buckets of a tensor of `i8`. No value is rounded.
    pub(crate) fn partition_levels(&self, matrices: &[impl HostMatrix]) -> Result<Buckets<i8>> {
        let Buckets::<f64> { indices, values } = self.partition(matrices)?;
        if let Some(&value) = values.iter().find(|&&it| f64::from(it as i8) != it) {
            return Err(Error::NotALevel { problem: self.0.problem().clone(), value });
        }
        Ok(Buckets { indices, values: values.into_iter().map(|it| it as i8).collect() })
    }

    /// Each group's matrix, in the plan's blocks and sorted by row and then column.
    ///
    /// # Errors
    /// The buckets are of another size than the plan's, or their indices are corrupt.
    pub fn recover<T: Value>(&self, buckets: &Buckets<T>) -> Result<Vec<Coo<T>>> {
        let (layout, problem) = (&*self.0.0, self.0.problem());
        let (area, block) = (problem.area(), [problem.block; 2]);
        let expected = [layout.words, layout.values()];
        let found = [buckets.indices.len(), buckets.values.len()];
        if expected != found {
            return Err(Error::BucketLengths { expected, found });
        }
        let recover = |group: &Group| {
            let (mut rows, mut columns, mut values) = (Vec::new(), Vec::new(), Vec::new());
            for place in &group.buckets {
                let words = &buckets.indices[place.words.clone()];
                let positions = Bucket::new(words, problem.sides(), block[0], place.slots.len())?
                    .positions()?;
                rows.extend(positions.iter().map(|at| at[0] as u32));
                columns.extend(positions.iter().map(|at| at[1] as u32));
                values
                    .extend(&buckets.values[place.slots.start * area..][..positions.len() * area]);
            }
            Coo::from_blocks(problem.sides(), block, rows, columns, values)?.to_blocks(block)
        };
        layout.groups.iter().map(recover).collect()
    }
}

/// Gives `visit` each group's matrix, sorted and in the problem's blocks.
pub(crate) fn check_matrices<M: HostMatrix>(
    problem: &SparseProblem,
    matrices: &[M],
    mut visit: impl FnMut(&Coo<M::Value>) -> Result<()>,
) -> Result<()> {
    if matrices.len() != problem.groups() {
        return Err(Error::GroupCount { problem: problem.clone(), given: matrices.len() });
    }
    matrices.iter().map(M::as_coo).try_for_each(|matrix| {
        if matrix.shape() != problem.sides() {
            return Err(Error::MatrixShape { problem: problem.clone(), shape: matrix.shape() });
        }
        visit(&*matrix.in_blocks([problem.block; 2])?)
    })
}

/// Writes one group's indices, and tells `store` the blocks for the slots of each bucket.
fn place(
    layout: &Layout,
    group: &Group,
    positions: &[[u32; 2]],
    indices: &mut [u16],
    store: &mut dyn FnMut(usize, &[u32]),
) -> Result<()> {
    let (problem, capacity) = (&layout.request.problem, layout.request.blocks);
    let wrong_pattern = || Error::WrongPattern { problem: problem.clone() };
    if positions.len() > capacity {
        let too_many =
            Error::OverCapacity { blocks: positions.len(), block: problem.block, capacity };
        return Err(if layout.room.is_some() { too_many } else { wrong_pattern() });
    }
    let arrangement = Arrangement::new(positions, &group.cuts);
    let (contents, rotations) =
        arrangement.fill(group.buckets.len(), layout.room, problem.block)?;
    indices[0] = indices[0].max(rotations as u16);
    for (place, bucket) in group.buckets.iter().zip(contents) {
        if bucket.words.len() > place.words.len() || bucket.blocks.len() > place.slots.len() {
            assert!(layout.room.is_none(), "a room holds any pattern within the capacity");
            return Err(wrong_pattern());
        }
        indices[place.words.start..][..bucket.words.len()].copy_from_slice(&bucket.words);
        store(place.slots.start, &bucket.blocks);
    }
    Ok(())
}
