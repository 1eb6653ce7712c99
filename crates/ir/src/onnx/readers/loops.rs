//! `Loop` and `Scan`.

use super::axes::dim_of;
use crate::error::require;
use crate::limits::MAX_UNROLLED_ROUNDS;
use crate::onnx::{Operator, Reader, Subgraph};
use crate::{BinaryOp, Builder, DType, Error, Function, Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("Loop", 1, read_loop).note(
        "It has a gradient if its number of rounds is known before the run. One whose shapes change \
         from round to round is unrolled.",
    ),
    Operator::multiple("Scan", 8, scan_each_sample).until(8).note("`sequence_lens` is refused."),
    Operator::multiple("Scan", 9, scan),
];

/// The operands of a `Loop`.
struct Loop<'a> {
    body: Subgraph<'a>,
    /// The most rounds, as an `i64` of rank 0.
    limit: Option<Value>,
    /// Whether the first round runs.
    starts: Value,
    initial: Vec<Value>,
}

fn read_loop(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let (body, limit) = (r.subgraph("body")?, r.optional_scalar(0)?);
    let limit = limit.map(|limit| r.cast(limit, DType::I64)).transpose()?;
    let starts = r.optional_input(1).map_or_else(|| r.scalar(DType::Bool, true), Ok)?;
    let initial = (2..r.input_count()).map(|index| r.input(index)).collect::<Result<_>>()?;
    let this = Loop { body, limit, starts: condition(r, starts)?, initial };
    match this.rolled(r) {
        // A shape in the body may depend on the round.
        Err(error) if !r.will_restart() => this.unrolled(r)?.ok_or(error),
        outputs => outputs,
    }
}

fn condition(b: &mut Builder, value: Value) -> Result<Value> {
    let info = b.info(value)?;
    require!((info.dtype(), info.len()) == (DType::Bool, 1), "its condition is {info}, not a bool");
    b.reshape(value, [])
}

fn known_number(b: &mut Builder, value: Value) -> Result<Option<f64>> {
    b.known(value)?.map(|data| Ok(data.load()?.to_f64()[0])).transpose()
}

impl Loop<'_> {
    /// Adds one round, and returns its condition, and its carried and scanned values.
    fn round(
        &self,
        b: &mut Builder,
        number: Value,
        carried: &[Value],
    ) -> Result<(Value, Vec<Value>)> {
        let is_running = b.scalar(DType::Bool, true)?;
        let mut outputs = self.body.build(b, &[&[number, is_running], carried].concat())?;
        require!(
            outputs.len() > carried.len(),
            "its body returns {} values, but must return a condition and {} more",
            outputs.len(),
            carried.len()
        );
        Ok((condition(b, outputs.remove(0))?, outputs))
    }

    /// Whether round `number` runs, if the one before it ended with `condition`.
    fn runs(&self, b: &mut Builder, number: Value, condition: Value) -> Result<Value> {
        let Some(limit) = self.limit else { return Ok(condition) };
        let is_within = b.binary(BinaryOp::Less, number, limit)?;
        b.binary(BinaryOp::And, is_within, condition)
    }

    /// The loop with one copy of its body.
    fn rolled(&self, r: &mut Reader<'_>) -> Result<Vec<Value>> {
        let (parameters, mut may_stop) = (r.round_parameters(&self.initial)?, false);
        let step = r.function("body", &parameters, |b, given| {
            let (condition, mut outputs) = self.round(b, given[0], &given[1..])?;
            may_stop = known_number(b, condition)? != Some(1.0);
            outputs.extend(may_stop.then_some(condition));
            Ok(outputs)
        })?;
        let outputs = r.results_of(&step).len() - usize::from(may_stop);
        let is_counted = !may_stop && known_number(r, self.starts)? == Some(1.0);
        let count = match self.limit.filter(|_| is_counted) {
            Some(limit) if outputs > self.initial.len() => Some(r.computed_size(limit, Some(0))?),
            // Exporters write the greatest integer for a loop that has no limit.
            Some(limit) => known_number(r, limit)?.filter(|&it| it < 1e18).map(|it| it as usize),
            None => None,
        };
        let count = match count {
            Some(count) => count,
            None => {
                let (rounds, carried) = self.while_true(r, &step, may_stop)?;
                if outputs == carried.len() {
                    return Ok(carried);
                }
                // The stacks of scanned values need their size, so a first pass only counts.
                r.computed_size(rounds, None)?
            }
        };
        let mut results = r.scan(count, &self.initial, &step)?;
        results.truncate(outputs);
        Ok(results)
    }

    /// The number of rounds, and the last carried values. If `step` may stop the loop, its last
    /// result is the condition.
    fn while_true(
        &self,
        b: &mut Builder,
        step: &Function,
        may_stop: bool,
    ) -> Result<(Value, Vec<Value>)> {
        let first = b.scalar(DType::I64, 0)?;
        let start = [&[self.runs(b, first, self.starts)?, first], &self.initial[..]].concat();
        let results = b.add_loop(None, &start, |b, round, carried| {
            let results = b.call(step, &[&[round], &carried[2..]].concat())?;
            let condition = if may_stop { results[results.len() - 1] } else { carried[0] };
            let next = b.with_number(BinaryOp::Add, round, 1)?;
            Ok([&[self.runs(b, next, condition)?, next], &results[..self.initial.len()]].concat())
        })?;
        Ok((results[1], results[2..].to_vec()))
    }

    /// The loop with a copy of its body for each round, unless no round shows what it scans.
    fn unrolled(&self, r: &mut Reader<'_>) -> Result<Option<Vec<Value>>> {
        let (mut carried, mut condition) = (self.initial.clone(), self.starts);
        let mut scanned = Vec::<Vec<Value>>::new();
        let limit = self.limit.map(|limit| r.computed_size(limit, Some(0))).transpose()?;
        for round in 0..limit.unwrap_or(usize::MAX) {
            if r.computed_size(condition, None)? == 0 {
                break;
            }
            require!(
                round < MAX_UNROLLED_ROUNDS,
                "a shape depends on its rounds, and it has not ended after {MAX_UNROLLED_ROUNDS}, \
                 which is the limit; check its condition"
            );
            let number = r.scalar(DType::I64, round as i64)?;
            (condition, carried) = self.round(r, number, &carried)?;
            let rows = carried.split_off(self.initial.len());
            scanned.resize(rows.len(), Vec::new());
            for (stack, row) in scanned.iter_mut().zip(rows) {
                stack.push(r.reshape_dims(row, 0..0, &[1])?);
            }
        }
        for stack in scanned {
            carried.push(r.concat(&stack, 0)?);
        }
        Ok(Some(carried).filter(|outputs| outputs.len() >= r.output_count()))
    }
}

/// The inputs from `first` on, as the states and the tensors that are scanned.
fn scan_operands(r: &Reader<'_>, first: usize) -> Result<[Vec<Value>; 2]> {
    let mut states = (first..r.input_count()).map(|it| r.input(it)).collect::<Result<Vec<_>>>()?;
    let (scanned, all) = (r.attribute::<i64>("num_scan_inputs")?, states.len());
    require!((1..=all as i64).contains(&scanned), "it cannot scan {scanned} of its {all} inputs");
    let scanned = states.split_off(all - scanned as usize);
    Ok([states, scanned])
}

/// An attribute with a number for each of `count` tensors, which are all 0 by default.
fn for_each(r: &Reader<'_>, name: &str, count: usize) -> Result<Vec<i64>> {
    let list = r.optional_attribute::<&[i64]>(name)?.map_or(vec![0; count], <[i64]>::to_vec);
    require!(list.len() == count, "its attribute `{name}` must have {count} entries, not {list:?}");
    Ok(list)
}

/// Gives `body` the states and one position of each tensor along its dimension, at every position.
fn scan_along(
    b: &mut Builder,
    states: &[Value],
    tensors: &[(Value, usize)],
    body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let lengths =
        tensors.iter().map(|&(x, dim)| b.info(x)?.dim(dim)).collect::<Result<Vec<_>>>()?;
    if lengths.iter().any(|&length| length != lengths[0]) {
        return Err(Error::invalid(format_args!("it scans tensors of the lengths {lengths:?}")));
    }
    let step = b.function("body", &b.round_parameters(states)?, |b, given| {
        let rows = tensors.iter().map(|&(x, dim)| b.gather(x, given[0], dim));
        let inputs = given[1..].iter().copied().map(Ok).chain(rows).collect::<Result<Vec<_>>>()?;
        body(b, &inputs)
    })?;
    b.scan(lengths[0], states, &step)
}

fn directed(b: &mut Builder, x: Value, dim: usize, direction: i64) -> Result<Value> {
    if direction == 0 { Ok(x) } else { b.reverse(x, dim) }
}

fn scan(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let (body, [states, inputs]) = (r.subgraph("body")?, scan_operands(r, 0)?);
    let [axes, directions] =
        ["scan_input_axes", "scan_input_directions"].map(|it| for_each(r, it, inputs.len()));
    let mut tensors = Vec::new();
    for ((x, axis), direction) in inputs.into_iter().zip(axes?).zip(directions?) {
        let dim = dim_of(axis, r.info(x)?.rank())?;
        tensors.push((directed(r, x, dim, direction)?, dim));
    }
    let mut outputs = scan_along(r, &states, &tensors, |b, inputs| body.build(b, inputs))?;
    let stacks = &mut outputs[states.len()..];
    let [axes, directions] =
        ["scan_output_axes", "scan_output_directions"].map(|it| for_each(r, it, stacks.len()));
    for ((stack, axis), direction) in stacks.iter_mut().zip(axes?).zip(directions?) {
        let mut order = Vec::from_iter(1..r.info(*stack)?.rank());
        order.insert(dim_of(axis, order.len() + 1)?, 0);
        *stack = directed(r, *stack, 0, direction).and_then(|stack| r.permute(stack, order))?;
    }
    Ok(outputs)
}

/// At opset 8 every operand has a batch as its first dimension.
fn scan_each_sample(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    require!(
        r.optional_input(0).is_none(),
        "`sequence_lens` is not supported; export with opset 9"
    );
    let (body, [states, inputs]) = (r.subgraph("body")?, scan_operands(r, 1)?);
    let directions = for_each(r, "directions", inputs.len())?;
    let batches = Vec::from_iter(states.iter().chain(&inputs).map(|&x| (x, 0)));
    scan_along(r, &[], &batches, |b, sample| {
        let (states, inputs) = sample.split_at(states.len());
        let tensors = inputs.iter().zip(directions).map(|(&x, it)| Ok((directed(b, x, 0, it)?, 0)));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        scan_along(b, states, &tensors, |b, inputs| body.build(b, inputs))
    })
}
