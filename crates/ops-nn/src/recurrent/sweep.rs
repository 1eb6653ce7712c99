//! A loop over the steps, and the products and element-wise work in its body.

use std::ops::Range;
use std::sync::Arc;

use ops_elementwise::{Expr, counted_loop};
use ops_matmul::{MatMulOptions, matmul_accumulate, matmul_with};
use tilegraph::{DType, Sequence, Tensor};

use super::activation::Gate;
use super::codelet::{Assignment, TimeStep};
use super::problem::Problem;
use crate::Result;
use crate::call::Call;

/// One loop, for one direction or for both at once. Its tensors have only those directions.
pub(super) struct Sweep<'a> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) directions: Range<usize>,
    /// Whether it takes the steps in the opposite order to the layer, as a gradient does.
    pub(super) is_backward: bool,
}

/// The body of a [`Sweep`], as it is built.
pub(super) struct Body<'a> {
    sweep: &'a Sweep<'a>,
    call: Call<'a>,
    counter: &'a Tensor,
}

impl Sweep<'_> {
    /// This loop's directions of a tensor that has all of them.
    pub(super) fn own(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.slice(0, self.directions.clone())?)
    }

    /// Scratch of `[directions, batch, vectors × hidden]`.
    pub(super) fn state(
        &self,
        call: &mut Call,
        dtype: DType,
        vectors: usize,
        name: &str,
    ) -> Result<Tensor> {
        self.own(&self.problem.state(call, dtype, vectors, name)?)
    }

    /// The recurrent weights of some gates, as the right operand of this loop's products.
    pub(super) fn weights(&self, call: &mut Call, gates: Range<usize>) -> Result<Tensor> {
        let problem = self.problem;
        let all = self.own(&problem.inputs.recurrent_weights)?.transpose()?;
        let mut weights = problem.vectors(&all, gates)?;
        if self.is_backward {
            weights = weights.transpose()?;
        }
        // One product packs its operand once in any case.
        match problem.steps {
            1 => Ok(weights),
            _ => problem.arrange(call, &weights, problem.batch, "recurrent weights"),
        }
    }

    /// The vectors of this loop's peepholes, for each entry of the batch.
    pub(super) fn peepholes(&self) -> Result<[Option<Tensor>; 3]> {
        let Some(all) = &self.problem.inputs.peepholes else { return Ok([None, None, None]) };
        Ok(self.problem.split(&self.problem.for_each_entry(&self.own(all)?)?)?.map(Some))
    }

    /// Adds the loop, with the body that `build` makes.
    pub(super) fn repeat(
        &self,
        call: &mut Call,
        build: impl FnOnce(&mut Body) -> Result<()>,
    ) -> Result<()> {
        let name = call.name();
        let body = |graph: &mut _, counter: &Tensor, steps: &mut Sequence| -> Result<()> {
            let mut body = Body { sweep: self, call: Call::within(graph, name), counter };
            build(&mut body)?;
            steps.add(body.call.steps);
            Ok(())
        };
        counted_loop(call.graph, 0..self.problem.steps as u32, 1, body, &mut call.steps, "step")
    }
}

impl Body<'_> {
    /// `lhs · rhs`, in the wide type.
    pub(super) fn multiply(&mut self, lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
        let options = MatMulOptions::new().output_type(self.sweep.problem.wide);
        Ok(matmul_with(self.call.graph, lhs, rhs, &options, &mut self.call.steps, "product")?)
    }

    /// `sum += lhs · rhs`.
    pub(super) fn accumulate(&mut self, lhs: &Tensor, rhs: &Tensor, sum: &Tensor) -> Result<()> {
        Ok(matmul_accumulate(self.call.graph, lhs, rhs, 1.0, sum, &mut self.call.steps, "product")?)
    }

    /// Adds one compute set for all the assignments that `describe` makes. It is called for each
    /// direction, with that direction's activations.
    pub(super) fn assign(&mut self, describe: impl Fn(&mut Assignments, [Gate; 3])) -> Result<()> {
        let Sweep { problem, ref directions, is_backward } = *self.sweep;
        let shape = [directions.len(), problem.batch, problem.hidden];
        let lengths = problem.lengths.as_ref().map(|lengths| lengths.unsqueeze([1]));
        let lengths = lengths.map(|lengths| lengths?.broadcast_to(shape)).transpose()?;
        let counter = self.counter.broadcast_to(shape)?;

        let mut set = self.call.graph.compute_set("gates");
        for (place, direction) in directions.clone().enumerate() {
            let descends = problem.layer.direction.is_reverse(direction) != is_backward;
            let clock = lengths.as_ref().map(|lengths| Clock {
                lengths: lengths.clone(),
                counter: counter.clone(),
                descends_from: descends.then(|| problem.steps as u32 - 1),
            });
            let (operands, formulas) = (Vec::new(), Vec::new());
            let mut all = Assignments { wide: problem.wide, clock, operands, formulas };
            describe(&mut all, problem.layer.gates_of(direction, problem.wide));
            let codelet = Arc::new(all.compile()?);
            let in_order = |operand: &Tensor| match operand.index(0, place)? {
                sequence if sequence.rank() == 3 && descends => sequence.reverse(0),
                other => Ok(other),
            };
            let operands = all.operands.iter().map(in_order).collect::<Result<Vec<_>, _>>()?;
            for (row, rows) in problem.cuts[0].windows(2).enumerate() {
                for (column, columns) in problem.cuts[1].windows(2).enumerate() {
                    let block = |operand: &Tensor| {
                        let rows = operand.slice(operand.rank() - 2, rows[0]..rows[1])?;
                        rows.slice(operand.rank() - 1, columns[0]..columns[1])
                    };
                    let blocks = operands.iter().map(block).collect::<Result<Vec<_>, _>>()?;
                    let fields = Vec::from_iter(blocks.iter().chain([self.counter]));
                    set.add_vertex(problem.tile(direction, row, column), &codelet, &fields)?;
                }
            }
        }
        self.call.steps.add(set);
        Ok(())
    }
}

/// What tells whether a step lies within its sequence. The tensors have the shape of a state.
struct Clock {
    lengths: Tensor,
    counter: Tensor,
    /// The number of the loop's first step, if it goes down from there.
    descends_from: Option<u32>,
}

/// Element-wise assignments, in order, to tensors of one vector.
///
/// A tensor is a state, `[directions, batch, hidden]`, or a sequence, `[directions, steps, batch,
/// hidden]`. A sequence stands for its values at the current step.
pub(super) struct Assignments {
    wide: DType,
    clock: Option<Clock>,
    operands: Vec<Tensor>,
    /// Each with its target, and the operands that are its inputs.
    formulas: Vec<(Expr, usize, Vec<usize>)>,
}

/// Gives the formula of one assignment its inputs.
pub(super) struct Reads<'a> {
    all: &'a mut Assignments,
    inputs: Vec<usize>,
}

impl Assignments {
    /// `target = formula`, rounded to the target's type.
    pub(super) fn set(&mut self, target: &Tensor, formula: impl FnOnce(&mut Reads) -> Expr) {
        let mut reads = Reads { all: self, inputs: Vec::new() };
        let (expr, inputs) = (formula(&mut reads).cast(target.dtype()), reads.inputs);
        let target = self.operand(target);
        self.formulas.push((expr, target, inputs));
    }

    /// Like [`set`](Self::set), but past the end of its sequence an entry keeps its value.
    pub(super) fn update(&mut self, target: &Tensor, formula: impl FnOnce(&mut Reads) -> Expr) {
        self.set(target, |reads| match (formula(reads), reads.is_live()) {
            (new, Some(is_live)) => is_live.select(new, reads.get(target)),
            (new, None) => new,
        });
    }

    /// Like [`set`](Self::set), but past the end of its sequence an entry is zero.
    pub(super) fn emit(&mut self, target: &Tensor, formula: impl FnOnce(&mut Reads) -> Expr) {
        self.set(target, |reads| match (formula(reads), reads.is_live()) {
            (new, Some(is_live)) => is_live.select(new, 0.0),
            (new, None) => new,
        });
    }

    pub(super) fn copy(&mut self, from: &Tensor, to: &Tensor) {
        self.set(to, |reads| reads.get(from));
    }

    fn operand(&mut self, tensor: &Tensor) -> usize {
        let is_same = |other: &Tensor| other.rank() == tensor.rank() && other.is_same_view(tensor);
        self.operands.iter().position(is_same).unwrap_or_else(|| {
            self.operands.push(tensor.clone());
            self.operands.len() - 1
        })
    }

    fn compile(&self) -> Result<TimeStep> {
        let types = Vec::from_iter(self.operands.iter().map(Tensor::dtype));
        let mut assignments = Vec::new();
        for &(ref expr, target, ref inputs) in &self.formulas {
            let input_types = Vec::from_iter(inputs.iter().map(|&input| types[input]));
            let program = match inputs.iter().position(|&input| input == target) {
                Some(old) => expr.compile_over(old, &input_types)?,
                None => expr.compile(&input_types)?,
            };
            let inputs = inputs.iter().copied().filter(|&input| input != target).collect();
            assignments.push(Assignment { target, inputs, program });
        }
        Ok(TimeStep::new(types, assignments))
    }
}

impl Reads<'_> {
    /// The value of `tensor` after the earlier assignments, in the wide type.
    pub(super) fn get(&mut self, tensor: &Tensor) -> Expr {
        self.input(tensor).cast(self.all.wide)
    }

    /// `sum + weight * x`, if there is such a weight.
    pub(super) fn add_product(&mut self, sum: Expr, weight: &Option<Tensor>, x: &Tensor) -> Expr {
        match weight {
            Some(weight) => sum + self.get(weight) * self.get(x),
            None => sum,
        }
    }

    fn input(&mut self, tensor: &Tensor) -> Expr {
        let operand = self.all.operand(tensor);
        if !self.inputs.contains(&operand) {
            self.inputs.push(operand);
        }
        Expr::input(self.inputs.iter().take_while(|&&other| other != operand).count())
    }

    /// Whether the step lies within the entry's sequence, unless all do.
    fn is_live(&mut self) -> Option<Expr> {
        let Clock { lengths, counter, descends_from } = self.all.clock.as_ref()?;
        let (lengths, counter, descends_from) = (lengths.clone(), counter.clone(), *descends_from);
        let step = match descends_from {
            Some(first) => Expr::constant(DType::U32, first) - self.input(&counter),
            None => self.input(&counter),
        };
        Some(step.lt(self.input(&lengths)))
    }
}
