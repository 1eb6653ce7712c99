//! A recurrent layer's gradients.
//!
//! A loop takes the steps in the opposite order, and finds the gradient of each gate's argument. The
//! gradients of the input and of the weights are then products over all the steps at once.

use std::ops::Range;

use ops_elementwise::{Expr, fill};
use ops_matmul::{MatMulOptions, matmul_accumulate, matmul_into, matmul_with};
use tilegraph::{DType, Tensor};

use super::forward::narrowed;
use super::problem::{Problem, assign, check_operand, strided};
use super::sweep::{Assignments, Reads, Sweep};
use super::{Cell, RecurrentGradOptions, RecurrentGrads};
use crate::call::Call;
use crate::{Error, Result};

pub(super) fn backward(
    call: &mut Call,
    problem: &Problem,
    saved: &Tensor,
    options: &RecurrentGradOptions,
) -> Result<RecurrentGrads> {
    check(call, problem, saved, options)?;
    let all = Tensors::new(call, problem, saved, options)?;
    for directions in problem.loops() {
        let sweep = Sweep { problem, directions, is_backward: true };
        let total = sweep.state(call, problem.wide, 1, "total gradient")?;
        let current = sweep.state(call, problem.dtype, 4, "step's gradients")?;
        let backward = Backward { sweep: &sweep, own: all.of(&sweep)?, total, current };
        match &backward.own.cell {
            Some(cell) => backward.lstm(call, cell),
            None if problem.layer.cell == Cell::Gru => backward.gru(call),
            None => backward.rnn(call),
        }?;
    }

    let (inputs, mut grads) = (problem.inputs, RecurrentGrads::default());
    if !options.skips_x {
        grads.x = Some(all.input_grad(call, problem)?);
    }
    if !options.skips_parameters {
        grads.input_weights = Some(all.input_weights_grad(call, problem)?);
        grads.recurrent_weights = Some(all.recurrent_weights_grad(call, problem)?);
        grads.bias = inputs.bias.as_ref().map(|bias| all.bias_grad(call, bias)).transpose()?;
        if let Some((sums, peepholes)) = all.peepholes.as_ref().zip(inputs.peepholes.as_ref()) {
            grads.peepholes = Some(call.sum(sums, &[1], peepholes.dtype(), "peepholes")?);
        }
    }
    let mut of_state = |grad: Option<Tensor>, state: &Option<Tensor>| {
        let both = grad.zip(state.as_ref());
        both.map(|(grad, state)| narrowed(call, grad, state.dtype(), "state")).transpose()
    };
    grads.initial_hidden = of_state(Some(all.hidden), &inputs.initial_hidden)?;
    grads.initial_cell = of_state(all.cell, &inputs.initial_cell)?;
    Ok(grads)
}

fn check(
    call: &Call,
    problem: &Problem,
    saved: &Tensor,
    options: &RecurrentGradOptions,
) -> Result<()> {
    let &Problem { layer, directions, steps, batch, hidden, .. } = problem;
    if options.cell.is_some() && layer.cell != Cell::Lstm {
        let (name, option, needed) = (call.name(), "cell_grad", "an LSTM");
        return Err(Error::MissingOption { name, option, needed });
    }
    let (state, width) = ([directions, batch, hidden], layer.cell.saved_vectors() * hidden);
    let operands: [(_, _, &[usize]); 4] = [
        ("the saved tensor", Some(saved), &[directions, steps, batch, width]),
        ("the output's gradient", options.output.as_ref(), &[steps, batch, directions, hidden]),
        ("the hidden state's gradient", options.hidden.as_ref(), &state),
        ("the cell state's gradient", options.cell.as_ref(), &state),
    ];
    operands.into_iter().try_for_each(|(role, tensor, shape)| {
        tensor.map_or(Ok(()), |tensor| check_operand(call, role, tensor, &problem.inputs.x, shape))
    })
}

/// What the loops read and write. All but the first are gradients.
struct Tensors {
    saved: Tensor,
    /// A sequence.
    output: Option<Tensor>,
    /// These go from the gradients of the last states to those of the initial ones.
    hidden: Tensor,
    cell: Option<Tensor>,
    /// A sequence, for the gates' arguments.
    gates: Tensor,
    /// The same for the recurrent products. It differs only in a GRU that resets after them.
    products: Tensor,
    /// Summed over the steps, but not yet over the batch.
    peepholes: Option<Tensor>,
}

impl Tensors {
    fn new(
        call: &mut Call,
        problem: &Problem,
        saved: &Tensor,
        options: &RecurrentGradOptions,
    ) -> Result<Self> {
        let &Problem { layer, directions, dtype, wide, .. } = problem;
        let saved = problem.resident(call, saved, "saved")?;
        let output = (options.output.as_ref())
            .map(|grad| problem.resident(call, &grad.move_dim(2, 0)?, "output gradient"))
            .transpose()?;
        let hidden = problem.state_from(call, wide, options.hidden.as_ref(), "hidden gradient")?;
        let cell = (layer.cell == Cell::Lstm)
            .then(|| problem.state_from(call, wide, options.cell.as_ref(), "cell gradient"))
            .transpose()?;
        let mut sequence =
            |name| problem.sequence(call, dtype, 0..directions, layer.cell.gates(), name);
        let gates = sequence("gate gradients")?;
        let products =
            if layer.reset_after { sequence("product gradients")? } else { gates.clone() };
        let mut peepholes = None;
        if problem.inputs.peepholes.is_some() && !options.skips_parameters {
            let sums = peepholes.insert(problem.state(call, wide, 3, "peephole gradients")?);
            fill(call.graph, sums, 0, &mut call.steps, "peephole gradients")?;
        }
        Ok(Self { saved, output, hidden, cell, gates, products, peepholes })
    }

    fn of(&self, sweep: &Sweep) -> Result<Self> {
        let optional =
            |tensor: &Option<Tensor>| tensor.as_ref().map(|it| sweep.own(it)).transpose();
        Ok(Self {
            saved: sweep.own(&self.saved)?,
            output: optional(&self.output)?,
            hidden: sweep.own(&self.hidden)?,
            cell: optional(&self.cell)?,
            gates: sweep.own(&self.gates)?,
            products: sweep.own(&self.products)?,
            peepholes: optional(&self.peepholes)?,
        })
    }

    fn input_grad(&self, call: &mut Call, problem: &Problem) -> Result<Tensor> {
        let (gates, options) =
            (self.gates.flatten_dims(1..3)?, MatMulOptions::new().output_type(problem.wide));
        let operands = |call: &mut Call, direction| -> Result<_> {
            let weights = problem.inputs.input_weights.index(0, direction)?;
            Ok((gates.index(0, direction)?, strided(call, &weights, "input weights")?))
        };
        let (lhs, rhs) = operands(call, 0)?;
        let sum = matmul_with(call.graph, &lhs, &rhs, &options, &mut call.steps, "x")?;
        for direction in 1..problem.directions {
            let (lhs, rhs) = operands(call, direction)?;
            matmul_accumulate(call.graph, &lhs, &rhs, 1.0, &sum, &mut call.steps, "x")?;
        }
        Ok(narrowed(call, sum, problem.dtype, "x")?.reshape(problem.inputs.x.shape())?)
    }

    fn input_weights_grad(&self, call: &mut Call, problem: &Problem) -> Result<Tensor> {
        let mut x = problem.inputs.x.clone();
        // The gradients of the padding are zero, but its inputs may be NaN.
        if let Some(lengths) = problem.lengths.as_ref().filter(|_| !x.is_empty()) {
            let numbers = call.graph.add_mapped_variable(DType::U32, [problem.steps], "steps")?;
            ops_elementwise::iota(call.graph, &numbers, 0, &mut call.steps, "steps")?;
            let operands = [&x, &numbers.unsqueeze([1, 1])?, &lengths.unsqueeze([1])?];
            let live = Expr::input(1).lt(Expr::input(2)).select(Expr::input(0), 0.0);
            x = call.map(&live, &operands, "live input")?;
        }
        let x = strided(call, &x.flatten_dims(0..2)?, "input")?;
        let x = x.unsqueeze([0])?.repeat(0, problem.directions)?;
        let gates = self.gates.flatten_dims(1..3)?.transpose()?;
        let options = MatMulOptions::new().output_type(problem.inputs.input_weights.dtype());
        Ok(matmul_with(call.graph, &gates, &x, &options, &mut call.steps, "input weights")?)
    }

    fn recurrent_weights_grad(&self, call: &mut Call, problem: &Problem) -> Result<Tensor> {
        let (layer, weights) = (problem.layer, &problem.inputs.recurrent_weights);
        let (name, count) = ("recurrent weights", layer.cell.gates());
        let grad = call.variable(weights.dtype(), weights.shape(), name)?;
        // Some gates, and the saved vector that their weights multiplied.
        let mut add = |gates: Range<usize>, vector: usize| -> Result<()> {
            let lhs = problem.vectors(&self.products, gates.clone())?.flatten_dims(1..3)?;
            let rhs = problem.vectors(&self.saved, vector..vector + 1)?.flatten_dims(1..3)?;
            let (lhs, rhs) = (lhs.transpose()?, narrowed(call, rhs, problem.dtype, "states")?);
            let rows = grad.slice(1, gates.start * problem.hidden..gates.end * problem.hidden)?;
            Ok(matmul_into(call.graph, &lhs, &rhs, &rows, &mut call.steps, name)?)
        };
        if layer.cell == Cell::Gru && !layer.reset_after {
            add(0..2, count)?;
            add(2..3, count + 1)?;
        } else {
            add(0..count, count)?;
        }
        Ok(grad)
    }

    fn bias_grad(&self, call: &mut Call, bias: &Tensor) -> Result<Tensor> {
        let own = call.sum(&self.gates, &[1, 2], bias.dtype(), "bias")?;
        let recurrent = match self.products.is_same_view(&self.gates) {
            true => own.clone(),
            false => call.sum(&self.products, &[1, 2], bias.dtype(), "bias")?,
        };
        let grad = call.graph.add_mapped_variable(bias.dtype(), bias.shape(), "bias")?;
        assign(call, &Tensor::concat([&own, &recurrent], 1)?, &grad, "bias")?;
        Ok(grad)
    }
}

/// The tensors of one loop.
struct Backward<'a> {
    sweep: &'a Sweep<'a>,
    own: Tensors,
    /// The gradient of the step's new hidden state, through its output and through later steps.
    total: Tensor,
    /// The gradients of the step's recurrent products, and then any that is not among them.
    current: Tensor,
}

impl Backward<'_> {
    /// Starts a step, and returns where its total gradient is.
    fn start(&self, all: &mut Assignments) -> &Tensor {
        let Tensors { hidden, output, .. } = &self.own;
        all.set(&self.total, |r| output.iter().fold(r.get(hidden), |sum, it| sum + r.get(it)));
        &self.total
    }

    /// Drops the gradient of the hidden state, where all of it comes through the products.
    fn clear_hidden(&self, all: &mut Assignments) {
        all.update(&self.own.hidden, |_| Expr::constant(self.sweep.problem.wide, 0));
    }

    fn rnn(&self, call: &mut Call) -> Result<()> {
        let (problem, weights) = (self.sweep.problem, self.sweep.weights(call, 0..1)?);
        let ([argument], [grad]) = (problem.split(&self.own.saved)?, problem.split(&self.current)?);
        self.sweep.repeat(call, |body| {
            body.assign(|all, [f, ..]| {
                let total = self.start(all);
                all.emit(&grad, |r| f.grad(r.get(&argument), r.get(total)));
                all.copy(&grad, &self.own.gates);
                self.clear_hidden(all);
            })?;
            body.accumulate(&grad, &weights, &self.own.hidden)
        })
    }

    fn lstm(&self, call: &mut Call, cell_grad: &Tensor) -> Result<()> {
        let (sweep, problem) = (self.sweep, self.sweep.problem);
        let (weights, peepholes) = (sweep.weights(call, 0..4)?, sweep.peepholes()?);
        let [input, output, forget, candidate, _, old_cell] = problem.split(&self.own.saved)?;
        let (grads, kept) =
            (problem.split::<4>(&self.current)?, problem.split::<4>(&self.own.gates)?);
        let [new_cell, cell_total] =
            problem.split(&sweep.state(call, problem.wide, 2, "cell")?)?;
        let sums = self.own.peepholes.as_ref().map(|it| problem.split::<3>(it)).transpose()?;
        let is_coupled = problem.layer.coupled_gates;
        sweep.repeat(call, |body| {
            body.assign(|all, [f, g, k]| {
                let forget_gate = |r: &mut Reads| match is_coupled {
                    true => 1.0 - f.of(r.get(&input)),
                    false => f.of(r.get(&forget)),
                };
                let total = self.start(all);
                all.set(&new_cell, |r| {
                    forget_gate(r) * r.get(&old_cell)
                        + f.of(r.get(&input)) * g.of(r.get(&candidate))
                });
                all.emit(&grads[1], |r| {
                    f.grad(r.get(&output), r.get(total) * k.of(r.get(&new_cell)))
                });
                all.set(&cell_total, |r| {
                    let own = k.grad(r.get(&new_cell), r.get(total) * f.of(r.get(&output)));
                    let sum = r.get(cell_grad) + own;
                    r.add_product(sum, &peepholes[1], &grads[1])
                });
                all.emit(&grads[0], |r| {
                    let candidate = g.of(r.get(&candidate));
                    let slope = if is_coupled { candidate - r.get(&old_cell) } else { candidate };
                    f.grad(r.get(&input), r.get(&cell_total) * slope)
                });
                all.emit(&grads[2], |r| match is_coupled {
                    true => Expr::constant(problem.wide, 0),
                    false => f.grad(r.get(&forget), r.get(&cell_total) * r.get(&old_cell)),
                });
                all.emit(&grads[3], |r| {
                    g.grad(r.get(&candidate), r.get(&cell_total) * f.of(r.get(&input)))
                });
                all.update(cell_grad, |r| {
                    let direct = r.get(&cell_total) * forget_gate(r);
                    let sum = r.add_product(direct, &peepholes[0], &grads[0]);
                    r.add_product(sum, &peepholes[2], &grads[2])
                });
                let seen = [&old_cell, &new_cell, &old_cell];
                for ((sum, grad), cell) in sums.iter().flatten().zip(&grads).zip(seen) {
                    all.update(sum, |r| r.get(sum) + r.get(grad) * r.get(cell));
                }
                grads.iter().zip(&kept).for_each(|(grad, kept)| all.copy(grad, kept));
                self.clear_hidden(all);
            })?;
            body.accumulate(&self.current, &weights, &self.own.hidden)
        })
    }

    fn gru(&self, call: &mut Call) -> Result<()> {
        let (sweep, problem, hidden) = (self.sweep, self.sweep.problem, &self.own.hidden);
        let [update, reset, candidate, old_hidden, recurrent] = problem.split(&self.own.saved)?;
        let [update_grad, reset_grad, product_grad, candidate_grad] =
            problem.split(&self.current)?;
        let (kept, products) =
            (problem.split::<3>(&self.own.gates)?, problem.split::<3>(&self.own.products)?);
        let direct_gates = if problem.layer.reset_after { 0..3 } else { 0..2 };
        let weights = sweep.weights(call, direct_gates.clone())?;
        let candidate_weights =
            (!problem.layer.reset_after).then(|| sweep.weights(call, 2..3)).transpose()?;
        sweep.repeat(call, |body| {
            body.assign(|all, [f, g, _]| {
                let total = self.start(all);
                all.emit(&update_grad, |r| {
                    let slope = r.get(&old_hidden) - g.of(r.get(&candidate));
                    f.grad(r.get(&update), r.get(total) * slope)
                });
                all.emit(&candidate_grad, |r| {
                    g.grad(r.get(&candidate), r.get(total) * (1.0 - f.of(r.get(&update))))
                });
                all.update(hidden, |r| r.get(total) * f.of(r.get(&update)));
                all.copy(&update_grad, &kept[0]);
                all.copy(&candidate_grad, &kept[2]);
                if problem.layer.reset_after {
                    all.emit(&reset_grad, |r| {
                        f.grad(r.get(&reset), r.get(&candidate_grad) * r.get(&recurrent))
                    });
                    all.emit(&product_grad, |r| r.get(&candidate_grad) * f.of(r.get(&reset)));
                    all.copy(&reset_grad, &kept[1]);
                    let grads = [&update_grad, &reset_grad, &product_grad].into_iter();
                    grads.zip(&products).for_each(|(grad, kept)| all.copy(grad, kept));
                }
            })?;
            if let Some(weights) = &candidate_weights {
                let reset_hidden_grad = body.multiply(&candidate_grad, weights)?;
                body.assign(|all, [f, ..]| {
                    all.emit(&reset_grad, |r| {
                        f.grad(r.get(&reset), r.get(&reset_hidden_grad) * r.get(&old_hidden))
                    });
                    all.update(hidden, |r| {
                        r.get(hidden) + r.get(&reset_hidden_grad) * f.of(r.get(&reset))
                    });
                    all.copy(&reset_grad, &kept[1]);
                })?;
            }
            body.accumulate(&problem.vectors(&self.current, direct_gates)?, &weights, hidden)
        })
    }
}
