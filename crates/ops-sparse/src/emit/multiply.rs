//! The steps of a sparse matrix times a dense one.

use std::sync::Arc;

use ops_elementwise::Expr;
use tilegraph::{ComputeSet, DType, Graph, Sequence, Tensor};

use super::ring::{Ring, bucket_words, copy_of};
use super::schedule::{Schedule, Task};
use crate::codelet::{Args, Format, SparseMatMul, SumPartials};
use crate::finish::Finish;
use crate::plan::cuts::scaled;
use crate::{Result, SparseTensor};

/// A checked product `output = epilogue(sparse · dense)`. Each tensor has a dimension of groups.
pub(crate) struct Product {
    pub(crate) sparse: SparseTensor,
    pub(crate) dense: Tensor,
    /// It has the extents that it inherits from the operands.
    pub(crate) output: Tensor,
    pub(crate) is_scaled: bool,
    pub(crate) epilogue: Option<Expr>,
    pub(crate) multiplies_zeros: bool,
    /// The epilogue's tensors and then any scales, with the output's shape and extents.
    pub(crate) operands: Vec<Tensor>,
}

impl Product {
    pub(crate) fn emit(mut self, graph: &mut Graph, name: &str) -> Result<Sequence> {
        let (graph, mut program) = (&mut *graph.scope(name), Sequence::new());
        if self.output.is_empty() {
            return Ok(program);
        }
        self.dense = super::readable(graph, &self.sparse.plan.0, &self.dense, &mut program)?;
        let (sparse, layout) = (&self.sparse, &*self.sparse.plan.0);
        let schedule = Schedule::new(layout, sparse.transposed.into(), self.output.shape()[2]);
        let groups = 0..layout.groups.len();
        let tasks = Vec::from_iter(groups.clone().flat_map(|group| schedule.tasks(group)));
        let finish = Finish::new(
            self.output.dtype(),
            self.epilogue.as_ref(),
            &self.operands,
            self.is_scaled,
        )?;
        if !layout.spills() && tasks.iter().all(|task| task.split == 0) {
            program.add(
                self.multiply(graph, sparse, &tasks, finish, &|task| self.finish_fields(task))?,
            );
            return Ok(program);
        }

        let partials = groups.map(|group| self.create_partials(graph, &schedule, group));
        let partials = partials.collect::<Result<Vec<_>>>()?;
        let own_partials = |task: &Task<'_>| {
            let own = partials[task.group].index(0, task.split)?;
            Ok(vec![own.block([task.rows.clone(), task.columns.clone()])?])
        };
        program.add(self.multiply(
            graph,
            sparse,
            &tasks,
            Finish::store(DType::F32)?,
            &own_partials,
        )?);
        if layout.spills() {
            let (graph, ring) = (&mut *graph.scope("spilled"), Ring::new(sparse)?);
            let (mut steps, mut body) = (Sequence::new(), Sequence::new());
            let indices = copy_of(graph, &sparse.indices, &mut steps, "indices")?;
            let values = copy_of(graph, &sparse.values, &mut steps, "values")?;
            ring.shift(graph, &bucket_words(&indices)?, false, &mut body)?;
            ring.shift(graph, &values, false, &mut body)?;
            let visiting = SparseTensor { indices, values, ..sparse.clone() };
            body.add(self.multiply(graph, &visiting, &tasks, Finish::add()?, &own_partials)?);
            ring.repeat(graph, body, &mut steps)?;
            ring.if_spilled(graph, steps, &mut program)?;
        }

        let (mut set, codelet) = (graph.compute_set("sum"), Arc::new(SumPartials::new(finish)?));
        for task in tasks.iter().filter(|task| !task.share.is_empty()) {
            let share = partials[task.group]
                .slice(1, task.share.clone())?
                .slice(2, task.columns.clone())?;
            let fields = self.finish_fields(task)?;
            set.add_vertex(
                task.tile,
                &codelet,
                &Vec::from_iter([&share].into_iter().chain(&fields)),
            )?;
        }
        program.add(set);
        Ok(program)
    }

    /// A task's share of the output, and of each of the epilogue's operands.
    fn finish_fields(&self, task: &Task<'_>) -> Result<Vec<Tensor>> {
        let tensors = [&self.output].into_iter().chain(&self.operands);
        let share = |tensor: &Tensor| {
            tensor.index(0, task.group)?.block([task.share.clone(), task.columns.clone()])
        };
        Ok(tensors.map(share).collect::<Result<_, _>>()?)
    }

    fn create_partials(
        &self,
        graph: &mut Graph,
        schedule: &Schedule<'_>,
        group: usize,
    ) -> Result<Tensor> {
        let output = self.output.index(0, group)?;
        let shape = [schedule.splits(group), output.shape()[0], output.shape()[1]];
        let partials = graph.add_variable(DType::F32, shape, "partials")?;
        graph.set_tile_mapping(&partials, &schedule.partials_mapping(group, shape)?)?;
        Ok(partials.with_extents_of(&output)?)
    }

    /// One visit of every task to its bucket of `sparse`.
    fn multiply(
        &self,
        graph: &Graph,
        sparse: &SparseTensor,
        tasks: &[Task<'_>],
        finish: Finish,
        finish_fields: &dyn Fn(&Task<'_>) -> Result<Vec<Tensor>>,
    ) -> Result<ComputeSet> {
        let (format, transposed) = (Format::of(sparse), sparse.transposed);
        let (dense_type, multiplies_zeros) = (self.dense.dtype(), self.multiplies_zeros);
        let codelet =
            Arc::new(SparseMatMul { format, transposed, multiplies_zeros, dense_type, finish });
        let (mut set, area) = (graph.compute_set("multiply"), sparse.plan.problem().area());
        for task in tasks {
            let (place, inner) = (task.place, task.place.reach[usize::from(!transposed)].clone());
            let mut fields = vec![
                sparse.indices.slice(0, place.words.clone())?,
                sparse.values.slice(0, scaled(&place.slots, area))?,
                self.dense.index(0, task.group)?.block([inner.clone(), task.columns.clone()])?,
            ];
            fields.extend(finish_fields(task)?);
            let mut window = [task.rows.clone(), inner];
            window.rotate_left(transposed.into());
            let args = Args { window, blocks: task.blocks, slots: [place.slots.len(), 0] };
            set.add_vertex_with(task.tile, &codelet, &Vec::from_iter(&fields), &args.encode())?;
        }
        Ok(set)
    }
}
