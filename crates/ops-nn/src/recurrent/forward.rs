//! A recurrent layer's outputs.

use ops_elementwise::{Expr, map_into};
use ops_matmul::{Epilogue, MatMulOptions, matmul_into_with};
use tilegraph::Tensor;

use super::problem::{Problem, strided};
use super::sweep::{Assignments, Reads, Sweep};
use super::{Cell, RecurrentOutputs};
use crate::Result;
use crate::call::Call;

pub(super) fn forward(call: &mut Call, problem: &Problem) -> Result<RecurrentOutputs> {
    let &Problem { layer, inputs, directions, steps, batch, dtype, wide, .. } = problem;
    let output = call.variable(dtype, &[steps, batch, directions, problem.hidden], "output")?;
    let by_direction = output.move_dim(2, 0)?;
    problem.place(call, &output, &by_direction, 0)?;
    let hidden = problem.state_from(call, dtype, inputs.initial_hidden.as_ref(), "hidden")?;
    let cell = (layer.cell == Cell::Lstm)
        .then(|| problem.state_from(call, wide, inputs.initial_cell.as_ref(), "cell"))
        .transpose()?;
    let saved = (layer.training)
        .then(|| problem.sequence(call, wide, 0..directions, layer.cell.saved_vectors(), "saved"))
        .transpose()?;
    let x = strided(call, &inputs.x.flatten_dims(0..2)?, "input")?;

    for directions in problem.loops() {
        let sweep = Sweep { problem, directions: directions.clone(), is_backward: false };
        let gates = match &saved {
            Some(saved) => sweep.own(saved)?,
            None => problem.sequence(call, wide, directions, layer.cell.gates(), "gates")?,
        };
        multiply_inputs(call, &sweep, &x, &gates)?;
        let (hidden, output) = (sweep.own(&hidden)?, sweep.own(&by_direction)?);
        let forward = Forward { sweep: &sweep, gates, hidden, output };
        match &cell {
            Some(cell) => forward.lstm(call, &sweep.own(cell)?),
            None if layer.cell == Cell::Gru => forward.gru(call),
            None => forward.rnn(call),
        }?;
    }
    let cell = cell.map(|cell| narrowed(call, cell, dtype, "last cell")).transpose()?;
    Ok(RecurrentOutputs { output, hidden, cell, saved })
}

pub(super) fn narrowed(
    call: &mut Call,
    tensor: Tensor,
    dtype: tilegraph::DType,
    name: &str,
) -> Result<Tensor> {
    if tensor.dtype() == dtype {
        return Ok(tensor);
    }
    call.map(&Expr::input(0).cast(dtype), &[&tensor], name)
}

/// Starts the argument of every gate at every step: the input's product, and the biases.
fn multiply_inputs(call: &mut Call, sweep: &Sweep, x: &Tensor, gates: &Tensor) -> Result<()> {
    let (problem, count) = (sweep.problem, sweep.problem.layer.cell.gates());
    let mut options = MatMulOptions::new();
    if let Some(bias) = &problem.inputs.bias {
        let both = sweep.own(bias)?.unsqueeze([1])?;
        let (own, recurrent) =
            (problem.vectors(&both, 0..count)?, problem.vectors(&both, count..2 * count)?);
        let sum = call.graph.add_mapped_variable(problem.wide, own.shape(), "bias")?;
        // A candidate's recurrent bias is left out if the reset gate has to multiply it.
        let added = count - usize::from(problem.layer.reset_after);
        let [first, second] = [0, 1].map(|input| Expr::input(input).cast(problem.wide));
        for (range, expr) in [(0..added, &first + second), (added..count, first)] {
            let [own, recurrent, sum] =
                [&own, &recurrent, &sum].map(|it| problem.vectors(it, range.clone()));
            if !range.is_empty() {
                map_into(call.graph, &expr, &[&own?, &recurrent?], &sum?, &mut call.steps, "bias")?;
            }
        }
        options = options.epilogue(Epilogue::new().add(&sum));
    }
    let x = x.unsqueeze([0])?.repeat(0, sweep.directions.len())?;
    let mut weights = sweep.own(&problem.inputs.input_weights)?.transpose()?;
    if weights.strides().is_none() {
        weights = problem.arrange(call, &weights, x.dim(1)?, "input weights")?;
    }
    let gates = problem.vectors(gates, 0..count)?.flatten_dims(1..3)?;
    Ok(matmul_into_with(call.graph, &x, &weights, &gates, &options, &mut call.steps, "inputs")?)
}

/// The tensors of one loop.
struct Forward<'a> {
    sweep: &'a Sweep<'a>,
    /// For each step, a vector for each gate. In training, the other saved vectors follow them.
    gates: Tensor,
    hidden: Tensor,
    output: Tensor,
}

/// The argument of a gate, or any other value that training saves.
struct Saved<'a> {
    /// Where it has been saved, if it has.
    place: Option<&'a Tensor>,
    formula: Box<dyn Fn(&mut Reads) -> Expr + 'a>,
}

impl Saved<'_> {
    fn get(&self, reads: &mut Reads) -> Expr {
        match self.place {
            Some(place) => reads.get(place),
            None => (self.formula)(reads),
        }
    }
}

/// In training, assigns `formula` to `place`. Otherwise its readers compute it for themselves.
fn save<'a>(
    all: &mut Assignments,
    place: Option<&'a Tensor>,
    formula: impl Fn(&mut Reads) -> Expr + 'a,
) -> Saved<'a> {
    place.inspect(|place| all.set(place, &formula));
    Saved { place, formula: Box::new(formula) }
}

impl Forward<'_> {
    /// The place for the vector that is saved `offset` after those of the gates.
    fn saved(&self, offset: usize) -> Result<Option<Tensor>> {
        let problem = self.sweep.problem;
        let index = problem.layer.cell.gates() + offset;
        problem.layer.training.then(|| problem.vectors(&self.gates, index..index + 1)).transpose()
    }

    /// A gate's argument: the input's part of it, which is in `gate`, and the `rest`.
    fn argument<'a>(
        &self,
        all: &mut Assignments,
        gate: &'a Tensor,
        rest: impl Fn(&mut Reads) -> Expr + 'a,
    ) -> Saved<'a> {
        let place = self.sweep.problem.layer.training.then_some(gate);
        save(all, place, move |r| r.get(gate) + rest(r))
    }

    /// Ends a step with the new hidden state. Training saves the old one.
    fn finish(
        &self,
        all: &mut Assignments,
        old_hidden: &Option<Tensor>,
        formula: impl FnOnce(&mut Reads) -> Expr,
    ) {
        old_hidden.iter().for_each(|old| all.copy(&self.hidden, old));
        all.update(&self.hidden, formula);
        all.emit(&self.output, |r| r.get(&self.hidden));
    }

    fn rnn(&self, call: &mut Call) -> Result<()> {
        let (weights, old_hidden) = (self.sweep.weights(call, 0..1)?, self.saved(0)?);
        let [gate] = self.sweep.problem.split(&self.gates)?;
        self.sweep.repeat(call, |body| {
            let product = body.multiply(&self.hidden, &weights)?;
            body.assign(|all, [f, ..]| {
                let sum = self.argument(all, &gate, |r| r.get(&product));
                self.finish(all, &old_hidden, |r| f.of(sum.get(r)));
            })
        })
    }

    fn lstm(&self, call: &mut Call, cell: &Tensor) -> Result<()> {
        let problem = self.sweep.problem;
        let (weights, peepholes) = (self.sweep.weights(call, 0..4)?, self.sweep.peepholes()?);
        let (gates, old_hidden, old_cell) =
            (problem.split::<4>(&self.gates)?, self.saved(0)?, self.saved(1)?);
        self.sweep.repeat(call, |body| {
            let products = problem.split::<4>(&body.multiply(&self.hidden, &weights)?)?;
            body.assign(|all, [f, g, k]| {
                let argument = |all: &mut Assignments, gate: usize| {
                    let (product, peephole) = (&products[gate], peepholes.get(gate));
                    self.argument(all, &gates[gate], move |r| {
                        let product = r.get(product);
                        r.add_product(product, peephole.unwrap_or(&None), cell)
                    })
                };
                let [input, forget, candidate] = [0, 2, 3].map(|gate| argument(all, gate));
                old_cell.iter().for_each(|old| all.copy(cell, old));
                all.update(cell, |r| {
                    let input = f.of(input.get(r));
                    let forget = match problem.layer.coupled_gates {
                        true => 1.0 - &input,
                        false => f.of(forget.get(r)),
                    };
                    forget * r.get(cell) + input * g.of(candidate.get(r))
                });
                let output = argument(all, 1);
                self.finish(all, &old_hidden, |r| f.of(output.get(r)) * k.of(r.get(cell)));
            })
        })
    }

    fn gru(&self, call: &mut Call) -> Result<()> {
        if self.sweep.problem.layer.reset_after {
            self.gru_that_resets_after(call)
        } else {
            self.gru_that_resets_before(call)
        }
    }

    /// Its last saved vector is the candidate's recurrent product, with the bias.
    fn gru_that_resets_after(&self, call: &mut Call) -> Result<()> {
        let (sweep, problem) = (self.sweep, self.sweep.problem);
        let (weights, old_hidden, kept) =
            (sweep.weights(call, 0..3)?, self.saved(0)?, self.saved(1)?);
        let own_bias = |bias| problem.for_each_entry(&problem.vectors(&sweep.own(bias)?, 5..6)?);
        let bias = problem.inputs.bias.as_ref().map(own_bias).transpose()?;
        let gates = problem.split::<3>(&self.gates)?;
        sweep.repeat(call, |body| {
            let products = problem.split::<3>(&body.multiply(&self.hidden, &weights)?)?;
            body.assign(|all, [f, g, _]| {
                let update = self.argument(all, &gates[0], |r| r.get(&products[0]));
                let reset = self.argument(all, &gates[1], |r| r.get(&products[1]));
                let recurrent = save(all, kept.as_ref(), |r| {
                    bias.iter().fold(r.get(&products[2]), |sum, bias| sum + r.get(bias))
                });
                let candidate =
                    self.argument(all, &gates[2], |r| f.of(reset.get(r)) * recurrent.get(r));
                self.finish(all, &old_hidden, |r| {
                    blend(f.of(update.get(r)), g.of(candidate.get(r)), r.get(&self.hidden))
                });
            })
        })
    }

    /// Its last saved vector is the hidden state once it is reset.
    fn gru_that_resets_before(&self, call: &mut Call) -> Result<()> {
        let (sweep, problem) = (self.sweep, self.sweep.problem);
        let weights = [sweep.weights(call, 0..2)?, sweep.weights(call, 2..3)?];
        let (gates, old_hidden, kept) =
            (problem.split::<3>(&self.gates)?, self.saved(0)?, self.saved(1)?);
        let reset_hidden = sweep.state(call, problem.dtype, 1, "reset hidden")?;
        sweep.repeat(call, |body| {
            let products = problem.split::<2>(&body.multiply(&self.hidden, &weights[0])?)?;
            body.assign(|all, [f, ..]| {
                let reset = self.argument(all, &gates[1], |r| r.get(&products[1]));
                // A weight's gradient sums this over all steps, so padding must leave no NaN in it.
                all.emit(&reset_hidden, |r| f.of(reset.get(r)) * r.get(&self.hidden));
                kept.iter().for_each(|kept| all.copy(&reset_hidden, kept));
            })?;
            let product = body.multiply(&reset_hidden, &weights[1])?;
            body.assign(|all, [f, g, _]| {
                let update = self.argument(all, &gates[0], |r| r.get(&products[0]));
                let candidate = self.argument(all, &gates[2], |r| r.get(&product));
                self.finish(all, &old_hidden, |r| {
                    blend(f.of(update.get(r)), g.of(candidate.get(r)), r.get(&self.hidden))
                });
            })
        })
    }
}

/// A GRU's new hidden state.
fn blend(update: Expr, candidate: Expr, hidden: Expr) -> Expr {
    (1.0 - &update) * candidate + update * hidden
}
