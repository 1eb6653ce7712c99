//! Calls, branches and loops. The alias plan says what each of them copies.

use std::ops::Range;

use ops_elementwise::{Expr, fill, map_in_place};
use tilegraph::profile::Label;
use tilegraph::{Function, Graph, Program, Sequence};

use super::Lowerer;
use super::batch::add_copies;
use super::tensors::{new_for_slot, new_like};
use crate::compile::alias::{Outcome, Passage};
use crate::error::require;
use crate::graph::control::Flow;
use crate::graph::{NodeId, Origin};
use crate::{Result, TransferKind};

/// A body, lowered once for all the nodes that run it.
#[derive(Clone)]
pub(super) struct Code {
    inline: Program,
    function: Function,
}

impl Lowerer<'_> {
    pub(super) fn control(
        &mut self,
        id: NodeId,
        flow: Flow,
        graph: &mut Graph,
        program: &mut Sequence,
        name: &str,
    ) -> Result<()> {
        let (node, passages) = (&self.ir[id], self.plan.passages(id));
        match flow {
            Flow::Call(body) => {
                let scope = if node.tags.instance.is_some() { "" } else { &self.ir[body].name };
                let call =
                    Program::call(&self.enter(&passages[0], &mut graph.scope(scope))?.function);
                self.copy(passages[0].before.clone(), graph, program)?;
                program.add(match node.tags.instance.clone() {
                    None => call,
                    Some(sites) => {
                        let relabel =
                            move |it: &Label| match sites.get(&(it.layer.clone(), it.phase)) {
                                Some((layer, phase)) => {
                                    Label::new(layer.clone(), it.operator.clone(), *phase)
                                }
                                None => it.clone(),
                            };
                        Program::relabelled(relabel, call)
                    }
                });
                self.copy(passages[0].after.clone(), graph, program)?;
            }
            Flow::If(_) => {
                let mut branches = [Sequence::new(), Sequence::new()];
                for (passage, branch) in passages.iter().zip(&mut branches) {
                    let code = self.enter(passage, graph)?;
                    self.copy(passage.before.clone(), graph, branch)?;
                    branch.add(code.inline);
                    self.copy(passage.after.clone(), graph, branch)?;
                }
                let [then, otherwise] = branches;
                let condition = self.tensors.get(node.inputs[0], graph)?.reshape([])?;
                program.add(Program::if_else(&condition, then, otherwise)?);
            }
            Flow::Loop { body, count } => {
                let mut round = Sequence::new();
                round.add(self.enter(&passages[0], graph)?.inline);
                self.copy(passages[0].before.clone(), graph, program)?;
                self.copy(passages[0].between.clone(), graph, &mut round)?;
                if let Some(counter) = self.tensors.made(self.ir[body].inputs[0]) {
                    fill(graph, counter, 0, program, name)?;
                    map_in_place(graph, &(Expr::input(0) + 1), &[counter], &mut round, name)?;
                }
                program.add(match count {
                    Some(count) => Program::repeat(count, round),
                    None => {
                        let condition = self.tensors.get(self.ir[body].inputs[1], graph)?;
                        Program::repeat_while(Sequence::new(), &condition, round)?
                    }
                });
                self.copy(passages[0].after.clone(), graph, program)?;
            }
        }
        for overwrite in &node.overwrites {
            let updated = self.tensors.get(node.inputs[overwrite.input], graph)?;
            self.tensors.set(node.outputs[overwrite.output], updated);
        }
        Ok(())
    }

    /// Lowers a body before its arguments are read, so that its operators lay out the slots, and
    /// the slots the weights that are copied into them.
    fn enter(&mut self, passage: &Passage, graph: &mut Graph) -> Result<Code> {
        if !self.code.contains_key(&passage.body) {
            for it in &self.plan.moves[passage.before.clone()] {
                self.tensors.suggest(it.to, it.from, graph)?;
            }
            let mut sequence = Sequence::new();
            self.body(passage.body, graph, &mut sequence)?;
            let inline = Program::from(sequence);
            let function = Function::new(&self.ir[passage.body].name, inline.clone());
            self.code.insert(passage.body, Code { inline, function });
        }
        Ok(self.code[&passage.body].clone())
    }

    /// Gives both ends of each move their tensors, and adds the copies that remain.
    fn copy(
        &mut self,
        moves: Range<usize>,
        graph: &mut Graph,
        program: &mut Sequence,
    ) -> Result<()> {
        let (mut copies, is_training) = (Vec::new(), self.options.is_training);
        for (number, it) in moves.clone().zip(&self.plan.moves[moves]) {
            let is_result = matches!(self.ir[it.to].origin, Origin::Node(node) if node == it.site);
            let [from, to] = if is_result {
                let from = self.tensors.get(it.from, graph)?;
                let to = self.tensors.receive(it.to, &from, graph)?;
                [from, to]
            } else {
                let to = self.tensors.get(it.to, graph)?;
                // An update works where its weight lies, and so wants it beside the gradient.
                let create = if is_training { new_like } else { new_for_slot };
                [
                    self.tensors
                        .get_with(it.from, graph, |graph, name| create(&to, graph, name))?,
                    to,
                ]
            };
            require!(
                it.kind != TransferKind::In || from.has_extents() == to.has_extents(),
                "parameter {} has a run-time extent at only some of its calls; stop outlining",
                it.index
            );
            debug_assert!(it.outcome != Outcome::Aliased || from.is_same_view(&to));
            if it.is_copied() {
                copies.push([from.clone(), to.clone()]);
            }
            self.ends[number] = Some([from, to]);
        }
        add_copies(&copies, program)
    }
}
