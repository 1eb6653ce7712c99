//! Passing buckets round the tiles, until each block that spilled has met the tiles of its own part.

use ops_elementwise::{Expr, map, map_in_place};
use tilegraph::{Graph, Program, Sequence, Tensor};

use crate::plan::Layout;
use crate::{Result, SparseTensor};

/// The loop over a sparse tensor's rotations, whose number is the first of its indices.
pub(super) struct Ring<'a> {
    layout: &'a Layout,
    rotations: Tensor,
}

impl<'a> Ring<'a> {
    pub(super) fn new(sparse: &'a SparseTensor) -> Result<Self> {
        Ok(Self { layout: &sparse.plan.0, rotations: sparse.indices.index(0, 0)? })
    }

    fn buckets(&self) -> usize {
        self.layout.groups[0].buckets.len()
    }

    /// Moves each bucket's part of `tensor`, whose last dimension is all the buckets, to the bucket
    /// before it, or `back` to the one after it.
    pub(super) fn shift(
        &self,
        graph: &mut Graph,
        tensor: &Tensor,
        back: bool,
        body: &mut Sequence,
    ) -> Result<()> {
        let (buckets, len) = (self.buckets(), tensor.shape()[tensor.rank() - 1]);
        let each = len / self.layout.groups.len() / buckets;
        let ring = tensor.reshape([tensor.len() / buckets / each, buckets, each])?;
        let cut = if back { buckets - 1 } else { 1 };
        let shifted = Tensor::concat([&ring.slice(1, cut..buckets)?, &ring.slice(1, 0..cut)?], 1)?;
        let received = graph.clone_tensor(&ring, "received")?;
        body.add(Program::copy(&shifted, &received)?);
        body.add(Program::copy(&received, &ring)?);
        Ok(())
    }

    /// Runs `body` once for each rotation.
    pub(super) fn repeat(
        &self,
        graph: &mut Graph,
        mut body: Sequence,
        program: &mut Sequence,
    ) -> Result<()> {
        let left = copy_of(graph, &self.rotations, program, "rotations")?;
        map_in_place(graph, &(Expr::input(0) - 1), &[&left], &mut body, "count")?;
        program.add(Program::repeat_while(Sequence::new(), &left, body)?);
        Ok(())
    }

    /// Runs `steps` if anything has spilled, once the number of rotations has been checked.
    pub(super) fn if_spilled(
        &self,
        graph: &mut Graph,
        steps: Sequence,
        program: &mut Sequence,
    ) -> Result<()> {
        let (buckets, mut checked) = (self.buckets(), Sequence::new());
        let too_many =
            Expr::input(0).binary(ops_elementwise::BinaryOp::GreaterEqual, buckets as u32);
        let corrupt = map(graph, &too_many, &[&self.rotations], &mut checked, "check")?;
        let message = format!(
            "the sparse indices {} are corrupt: the first word must be below {buckets}",
            self.rotations.name()
        );
        checked.add(Program::abort_if(&corrupt, &message)?);
        checked.add(steps);
        program.add(Program::if_else(&self.rotations, checked, Sequence::new())?);
        Ok(())
    }
}

pub(super) fn copy_of(
    graph: &mut Graph,
    tensor: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let copy = graph.clone_tensor(tensor, name)?;
    program.add(Program::copy(tensor, &copy)?);
    Ok(copy)
}

/// The indices of all the buckets, without the word before them.
pub(super) fn bucket_words(indices: &Tensor) -> Result<Tensor> {
    Ok(indices.slice(0, 1..indices.len())?)
}
