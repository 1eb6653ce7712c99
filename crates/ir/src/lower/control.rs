//! Calls, branches and loops.

use ops_elementwise::{Expr, fill, map_in_place};
use tilegraph::{DType, Function, Graph, Program, Sequence, Tensor};

use super::Lowerer;
use crate::graph::{BodyId, Node};
use crate::ops::control::Flow;
use crate::{Result, Value};

impl Lowerer<'_> {
    pub(super) fn control(
        &mut self,
        node: &Node,
        flow: Flow,
        graph: &mut Graph,
        program: &mut Sequence,
        name: &str,
    ) -> Result<()> {
        let results = match flow {
            Flow::Call(body) => self.call(node, body, graph, program)?,
            Flow::If(bodies) => self.branch(node, bodies, graph, program, name)?,
            Flow::Loop { body, count } => self.repeat(node, body, count, graph, program, name)?,
        };
        node.outputs.iter().zip(results).for_each(|(&value, it)| self.tensors.set(value, it));
        Ok(())
    }

    /// Copies the arguments to the body's slots, runs it, and copies results and updates back.
    fn call(
        &mut self,
        node: &Node,
        body: BodyId,
        graph: &mut Graph,
        program: &mut Sequence,
    ) -> Result<Vec<Tensor>> {
        let callee = &self.ir[body];
        if !self.functions.contains_key(&body) {
            for (&parameter, &argument) in callee.inputs.iter().zip(&node.inputs) {
                self.tensors.wishes[parameter.index()] =
                    self.tensors.get_settled(argument, graph)?;
            }
            let mut code = Sequence::new();
            self.body(body, &mut graph.scope(&callee.name), &mut code)?;
            self.functions.insert(body, Function::new(&callee.name, code));
        }
        let mut arguments = Vec::new();
        for (slot, &argument) in self.get_all(&callee.inputs, graph)?.iter().zip(&node.inputs) {
            let like_slot = |graph: &mut Graph, name: &str| Ok(graph.clone_tensor(slot, name)?);
            let argument = self.tensors.get_with(argument, graph, like_slot)?;
            program.add(Program::copy(&argument, slot)?);
            arguments.push(argument);
        }
        program.add(Program::call(&self.functions[&body]));
        let mut results = Vec::new();
        for (output, slot) in self.get_all(&callee.outputs, graph)?.iter().enumerate() {
            let result = match node.overwrites.iter().find(|it| it.output == output) {
                Some(overwrite) => arguments[overwrite.input].clone(),
                None => graph.clone_tensor(slot, self.tensors.name(node.outputs[output]))?,
            };
            program.add(Program::copy(slot, &result)?);
            results.push(result);
        }
        Ok(results)
    }

    fn branch(
        &mut self,
        node: &Node,
        bodies: [BodyId; 2],
        graph: &mut Graph,
        program: &mut Sequence,
        name: &str,
    ) -> Result<Vec<Tensor>> {
        let inputs = self.get_all(&node.inputs, graph)?;
        let (mut results, mut branches) = (Vec::new(), [Sequence::new(), Sequence::new()]);
        for (body, code) in bodies.into_iter().zip(&mut branches) {
            for (index, output) in self.inline(body, &inputs[1..], graph, code)?.iter().enumerate()
            {
                if index == results.len() {
                    results.push(graph.clone_tensor(output, name)?);
                }
                code.add(Program::copy(output, &results[index])?);
            }
        }
        let [then, otherwise] = branches;
        program.add(Program::if_else(&inputs[0].reshape([])?, then, otherwise)?);
        Ok(results)
    }

    fn repeat(
        &mut self,
        node: &Node,
        body: BodyId,
        count: usize,
        graph: &mut Graph,
        program: &mut Sequence,
        name: &str,
    ) -> Result<Vec<Tensor>> {
        let round = graph.add_mapped_variable(DType::I64, [], name)?;
        fill(graph, &round, 0, program, name)?;
        let mut parameters = self.get_all(&node.inputs, graph)?;
        for carried in &mut parameters[..node.outputs.len()] {
            *carried = copy_of(carried, graph, program, name)?;
        }
        let carried = parameters[..node.outputs.len()].to_vec();
        parameters.insert(0, round.clone());

        let mut code = Sequence::new();
        let mut next = self.inline(body, &parameters, graph, &mut code)?;
        for (next, own) in next.iter_mut().zip(&carried) {
            // A result that shows carried values must be saved before any of them is replaced.
            if !next.is_same_view(own) && carried.iter().any(|other| other.intersects(next)) {
                *next = copy_of(next, graph, &mut code, name)?;
            }
        }
        for (next, own) in next.iter().zip(&carried) {
            code.add(Program::copy(next, own)?);
        }
        map_in_place(graph, &(Expr::input(0) + 1), &[&round], &mut code, name)?;
        program.add(Program::repeat(count, code));
        Ok(carried)
    }

    /// Lowers a body afresh, with `parameters` themselves as its inputs. Returns its outputs.
    fn inline(
        &mut self,
        body: BodyId,
        parameters: &[Tensor],
        graph: &mut Graph,
        program: &mut Sequence,
    ) -> Result<Vec<Tensor>> {
        let ir = self.ir;
        let made = ir[body].nodes.iter().flat_map(|&node| &ir[node].outputs);
        made.for_each(|&value| self.tensors.forget(value));
        for (&parameter, tensor) in ir[body].inputs.iter().zip(parameters) {
            self.tensors.set(parameter, tensor.clone());
        }
        self.body(body, graph, program)?;
        self.get_all(&ir[body].outputs, graph)
    }

    fn get_all(&mut self, values: &[Value], graph: &mut Graph) -> Result<Vec<Tensor>> {
        values.iter().map(|&value| self.tensors.get(value, graph)).collect()
    }
}

fn copy_of(x: &Tensor, graph: &mut Graph, program: &mut Sequence, name: &str) -> Result<Tensor> {
    let copy = graph.clone_tensor(x, name)?;
    program.add(Program::copy(x, &copy)?);
    Ok(copy)
}
