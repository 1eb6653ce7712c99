//! Gradients of calls, branches and loops.
//!
//! A subgraph keeps none of its values, so its gradient runs it again and then goes back through
//! it. For a loop, one more run forwards first records the values that each round starts with.

use std::collections::HashMap;

use super::Sweep;
use crate::graph::control::{Control, Flow};
use crate::graph::op::exactly;
use crate::graph::{BodyId, Values};
use crate::{
    Aliasing, Backward, Builder, DType, Error, Function, Lowering, Op, Result, Value, ValueInfo,
};

/// The functions made so far, by body, the parameters that want a gradient, and the results that
/// have one.
#[derive(Default)]
pub(super) struct Derivatives(HashMap<(BodyId, Vec<usize>, Vec<usize>), Function>);

impl Derivatives {
    pub(super) fn differentiate(
        &mut self,
        b: &mut Builder,
        flow: Flow,
        cx: &mut Backward,
    ) -> Result<()> {
        let inputs = cx.inputs().to_vec();
        let wanted = Vec::from_iter((0..inputs.len()).filter(|&input| cx.wants(input)));
        let seeds = cx.output_grads();
        let grads = match flow {
            Flow::Call(body) => self.call(b, body, &inputs, &wanted, &seeds)?,
            Flow::If([then, otherwise]) => {
                let wanted = Vec::from_iter(wanted.iter().map(|input| input - 1));
                let this = std::cell::RefCell::new(self);
                let branch = |b: &mut Builder, body| {
                    this.borrow_mut().call(b, body, &inputs[1..], &wanted, &seeds)
                };
                b.if_else(inputs[0], |b| branch(b, then), |b| branch(b, otherwise))?
            }
            Flow::Loop { body, count: Some(count) } => {
                self.repeat(b, (body, count), &inputs, &wanted, &seeds)?
            }
            Flow::Loop { count: None, .. } => {
                return Err(Error::invalid(
                    "a loop has a gradient only if its number of rounds is known before the run; \
                     freeze the weights that feed it",
                ));
            }
        };
        wanted.into_iter().zip(grads).try_for_each(|(input, grad)| cx.set(input, grad))
    }

    /// The gradients of the `wanted` arguments of `body`, from those of some of its results.
    fn call(
        &mut self,
        b: &mut Builder,
        body: BodyId,
        arguments: &[Value],
        wanted: &[usize],
        seeds: &[(usize, Value)],
    ) -> Result<Vec<Value>> {
        let (seeded, grads): (Vec<usize>, Vec<Value>) = seeds.iter().copied().unzip();
        let (key, given) = ((body, wanted.to_vec(), seeded), [arguments, &grads].concat());
        if !self.0.contains_key(&key) {
            let name = format!("{}.grad", b.graph()[body].name);
            let infos = Vec::from_iter(b.graph().infos(&given).into_iter().cloned());
            let function = b.function(&name, &infos, |b, parameters| {
                let (arguments, grads) = parameters.split_at(arguments.len());
                let results = copy_body(b, body, arguments)?;
                let seeds = key.2.iter().zip(grads).map(|(&result, &grad)| (results[result], grad));
                let of = Vec::from_iter(wanted.iter().map(|&argument| arguments[argument]));
                let mut sweep = Sweep::new(b, &of)?;
                sweep.run(b, &Vec::from_iter(seeds), self)?;
                of.iter().map(|&x| sweep.grad(x).map_or_else(|| zeros_like(b, x), Ok)).collect()
            })?;
            self.0.insert(key.clone(), function);
        }
        b.call(&self.0[&key], &given)
    }

    fn repeat(
        &mut self,
        b: &mut Builder,
        (body, count): (BodyId, usize),
        inputs: &[Value],
        wanted: &[usize],
        seeds: &[(usize, Value)],
    ) -> Result<Vec<Value>> {
        let (initial, fixed) = inputs.split_at(b.graph()[body].outputs.len());
        // A carried value may come to vary in a later round, whatever it starts as.
        let is_float = |&input: &usize| b.graph()[inputs[input]].info.dtype().is_float();
        let carried = Vec::from_iter((0..initial.len()).filter(is_float));
        let summed = wanted.iter().copied().filter(|&input| input >= initial.len());
        let tracked = Vec::from_iter(carried.iter().copied().chain(summed));
        let mut grads = Vec::new();
        for &input in &tracked {
            let seed = seeds.iter().find(|seed| seed.0 == input).map(|seed| seed.1);
            grads.push(seed.map_or_else(|| zeros_like(b, inputs[input]), Ok)?);
        }
        if count > 0 {
            let history = record_rounds(b, (body, count), initial, fixed)?;
            let parameters = Vec::from_iter(tracked.iter().map(|input| input + 1));
            grads = b.repeat(count, &grads, |b, rounds_undone, grads| {
                let last = b.scalar(DType::I64, count - 1)?;
                let mut arguments = vec![b.sub(last, rounds_undone)?];
                for &stack in &history {
                    arguments.push(b.apply_one(Recall, &[stack, arguments[0]])?);
                }
                arguments.extend(fixed);
                let seeds = Vec::from_iter(carried.iter().copied().zip(grads.iter().copied()));
                let mut next = self.call(b, body, &arguments, &parameters, &seeds)?;
                for (next, &sum) in next.iter_mut().zip(grads).skip(carried.len()) {
                    *next = b.add(sum, *next)?;
                }
                Ok(next)
            })?;
        }
        let asked = tracked.iter().zip(grads).filter(|(input, _)| wanted.contains(input));
        Ok(asked.map(|(_, grad)| grad).collect())
    }
}

/// For each carried value, a stack of what it is as each round starts.
fn record_rounds(
    b: &mut Builder,
    (body, count): (BodyId, usize),
    initial: &[Value],
    fixed: &[Value],
) -> Result<Vec<Value>> {
    let mut start = initial.to_vec();
    for &value in initial {
        let info = b.info(value)?;
        let stack = info.with_shape([&[count], info.shape()].concat());
        start.push(b.filled(&stack, 0)?);
    }
    let mut results = b.repeat(count, &start, |b, round, carried| {
        let (values, stacks) = carried.split_at(initial.len());
        let record = |(&stack, &value)| b.apply_one(Record, &[stack, round, value]);
        let stacks = stacks.iter().zip(values).map(record).collect::<Result<Vec<_>>>()?;
        Ok([copy_body(b, body, &[&[round], values, fixed].concat())?, stacks].concat())
    })?;
    Ok(results.split_off(initial.len()))
}

/// Adds the nodes of `body` to the open one, and returns its results. It recurses only as deep as
/// subgraphs nest.
fn copy_body(b: &mut Builder, body: BodyId, arguments: &[Value]) -> Result<Vec<Value>> {
    let body = b.graph()[body].clone();
    let mut copies: HashMap<Value, Value> =
        body.inputs.iter().copied().zip(arguments.iter().copied()).collect();
    let copied = |copies: &HashMap<Value, Value>, values: &[Value]| {
        Vec::from_iter(values.iter().map(|value| *copies.get(value).unwrap_or(value)))
    };
    for id in body.nodes {
        let node = b.graph()[id].clone();
        let inputs = copied(&copies, &node.inputs);
        let flow = node.op_as::<Control>().map(|control| control.flow);
        // Only a call may share its body with another node.
        let outputs = b.tagged(node.tags.clone(), |b| match flow {
            Some(Flow::If([then, otherwise])) => b.if_else(
                inputs[0],
                |b| copy_body(b, then, &inputs[1..]),
                |b| copy_body(b, otherwise, &inputs[1..]),
            ),
            Some(Flow::Loop { body, count }) => {
                let (initial, fixed) = inputs.split_at(node.outputs.len());
                b.add_loop(count, initial, |b, round, carried| {
                    copy_body(b, body, &[&[round], carried, fixed].concat())
                })
            }
            _ => b.apply_shared(node.op.clone(), &inputs).map(Values::into_vec),
        })?;
        copies.extend(node.outputs.iter().copied().zip(outputs));
    }
    Ok(copied(&copies, &body.outputs))
}

fn zeros_like(b: &mut Builder, value: Value) -> Result<Value> {
    let info = b.info(value)?.clone();
    b.filled(&info, 0)
}

/// Takes a stack, a round and a value, and gives the stack with that value at that round.
#[derive(Debug)]
struct Record;

impl Op for Record {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [stack, _, _] = exactly(inputs)?;
        Ok(vec![stack.clone()])
    }

    fn aliasing(&self) -> Aliasing {
        Aliasing::MayOverwrite(0)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (stack, round, value) = (cx.copy_of_input(0)?, cx.input(1)?, cx.input(2)?);
        ops_slice::multi_update(cx.graph, &stack, &value, &round, 0, cx.program, cx.name)?;
        cx.set_output(0, stack)
    }
}

/// Takes a stack and a round, and gives the value at that round.
#[derive(Debug)]
struct Recall;

impl Op for Recall {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        let [stack, _] = exactly(inputs)?;
        Ok(vec![stack.with_shape(&stack.shape()[1..])])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (stack, round) = (cx.input(0)?, cx.input(1)?);
        let value = ops_slice::multi_slice(cx.graph, &stack, &round, 0, cx.program, cx.name)?;
        cx.set_output(0, value)
    }
}
