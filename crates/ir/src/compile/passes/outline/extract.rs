//! Makes a body for each chosen repeat, and a call for each instance.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::encode::Encoding;
use super::labels::{common_label, common_scope};
use super::repeats::Repeat;
use crate::compile::passes::views::Views;
use crate::graph::control::{Control, Flow};
use crate::graph::{BodyId, Node, NodeId, OpKey, Origin, Overwrite, Tags, Values};
use crate::{Graph, Op, Result, Value};

/// What a repeat takes and gives, as mentions counted from the start of an instance.
struct Signature {
    arguments: Vec<usize>,
    results: Vec<usize>,
    overwrites: Vec<Overwrite>,
}

struct Callee {
    op: Arc<dyn Op>,
    /// The first step of the instance that its body was made from.
    first: usize,
    len: usize,
    signature: Signature,
}

struct Extractor<'a> {
    graph: &'a mut Graph,
    views: Views,
    encoding: &'a Encoding,
    callees: Vec<Callee>,
    /// For each step, the longest callee so far that has an instance starting there.
    callee_at: Vec<Option<usize>>,
}

/// A new body, and what it has in place of each value of the first instance.
struct Replica {
    body: BodyId,
    values: HashMap<Value, Value>,
}

/// Each of `repeats` must come before those that contain it.
pub(super) fn extract(
    graph: &mut Graph,
    views: Views,
    encoding: &Encoding,
    repeats: &[Repeat],
) -> Result<()> {
    let callee_at = vec![None; encoding.nodes.len()];
    let mut extractor = Extractor { graph, views, encoding, callees: Vec::new(), callee_at };
    repeats.iter().try_for_each(|repeat| extractor.add_callee(repeat))?;
    for (body, steps) in &encoding.bodies {
        extractor.replace_instances(*body, steps.clone());
    }
    Ok(())
}

impl Extractor<'_> {
    fn add_callee(&mut self, repeat: &Repeat) -> Result<()> {
        let (signature, first) = (self.signature(repeat), repeat.starts[0]);
        let common = |offset| {
            common_label(repeat.starts.iter().map(|at| &*self.node(at + offset).tags.label))
        };
        let labels = Vec::from_iter((0..repeat.len).map(common));
        let name = match [first, first + repeat.len - 1].map(|step| self.node(step).op.name()) {
            _ if let Some(scope) = common_scope(&labels) => scope,
            [only, _] if repeat.len == 1 => only.to_owned(),
            [first, last] => format!("{first}..{last}"),
        };
        let mut copy = Replica { body: self.graph.add_body(&name), values: HashMap::new() };
        for argument in self.mentioned(first, &signature.arguments) {
            let info = self.graph[argument].info.clone();
            let parameter = self.graph.add_value(info, Origin::Parameter, Some(copy.body));
            self.graph[copy.body].inputs.push(parameter);
            copy.values.insert(argument, parameter);
        }
        for (step, callee) in self.parts(first..first + repeat.len) {
            let mut node = self.part(step, callee);
            let label = Some(&labels[step - first]).filter(|it| !it.is_empty()).unwrap_or(&name);
            node.tags.common_label = Some(label.as_str().into());
            self.copy_node(node, &mut copy);
        }
        let results = self.mentioned(first, &signature.results);
        self.graph[copy.body].outputs = results.iter().map(|result| copy.values[result]).collect();

        repeat.starts.iter().for_each(|&start| self.callee_at[start] = Some(self.callees.len()));
        let op = Arc::new(Control::new(self.graph, Flow::Call(copy.body))?);
        self.callees.push(Callee { op, first, len: repeat.len, signature });
        Ok(())
    }

    /// Arguments come in order of first use, and results in order of making.
    fn signature(&self, repeat: &Repeat) -> Signature {
        let Encoding { sequence, values, .. } = self.encoding;
        let spans =
            Vec::from_iter(repeat.starts.iter().map(|&at| sequence.span(at..at + repeat.len)));
        let first = &spans[0];
        let value = |span: &Range<usize>, offset: usize| values[span.start + offset];
        let is_argument = |&offset: &usize| {
            let is_global = self.graph[value(first, offset)].body.is_none();
            sequence.enters(first.start + offset, first)
                && !(is_global && spans.iter().all(|it| value(it, offset) == value(first, offset)))
        };
        let arguments = Vec::from_iter((0..first.len()).filter(is_argument));

        // The value that each argument's memory holds at the end.
        let mut holders: HashMap<Value, usize> =
            arguments.iter().map(|&offset| value(first, offset)).zip(0..).collect();
        for node in (repeat.starts[0]..).take(repeat.len).map(|step| self.node(step)) {
            for overwrite in &node.overwrites {
                if let Some(argument) = holders.remove(&node.inputs[overwrite.input]) {
                    holders.insert(node.outputs[overwrite.output], argument);
                }
            }
        }

        let (mut results, mut overwrites) = (Vec::new(), Vec::new());
        for offset in (0..first.len()).filter(|at| sequence.mentions[first.start + at].is_result) {
            let held = holders.get(&value(first, offset));
            overwrites.extend(held.map(|&input| Overwrite { output: results.len(), input }));
            if held.is_some() || spans.iter().any(|it| sequence.leaves(it.start + offset, it)) {
                results.push(offset);
            }
        }
        Signature { arguments, results, overwrites }
    }

    /// Adds `node` to the new body, after the views that it needs.
    fn copy_node(&mut self, node: Node, copy: &mut Replica) {
        let inputs = node.inputs.iter().map(|&input| self.copy_value(input, copy)).collect();
        let infos = self.graph.infos(&node.outputs).into_iter().cloned().collect();
        let id = self.graph.add_node(copy.body, node.op, inputs, infos, node.tags);
        self.graph[id].overwrites = node.overwrites;
        copy.values.extend(node.outputs.into_iter().zip(self.graph[id].outputs.iter().copied()));
    }

    fn copy_value(&mut self, value: Value, copy: &mut Replica) -> Value {
        if let Some(view) = self.views.light(value).filter(|_| !copy.values.contains_key(&value)) {
            let mut view = self.graph[view].clone();
            view.tags.label = "".into();
            self.copy_node(view, copy);
        }
        copy.values.get(&value).copied().unwrap_or(value)
    }

    /// Puts calls in place of the outermost instances. They take over the instances' values.
    fn replace_instances(&mut self, body: BodyId, steps: Range<usize>) {
        let mut nodes = Vec::new();
        for (step, callee) in self.parts(steps) {
            let id = match callee {
                None => self.id(step),
                Some(_) => {
                    let Node { op, inputs, outputs, overwrites, tags, .. } =
                        self.part(step, callee);
                    let id = self.graph.add_node(body, op, inputs, Vec::new(), tags);
                    outputs.iter().for_each(|&output| self.graph[output].origin = Origin::Node(id));
                    (self.graph[id].outputs, self.graph[id].overwrites) = (outputs, overwrites);
                    id
                }
            };
            self.views.place(self.graph, &self.graph[id].inputs, &mut nodes);
            nodes.push(id);
        }
        self.views.place(self.graph, &self.graph[body].outputs, &mut nodes);
        self.graph[body].nodes = nodes;
    }

    /// Splits `steps` into instances of callees and single steps.
    fn parts(&self, mut steps: Range<usize>) -> Vec<(usize, Option<usize>)> {
        let mut parts = Vec::new();
        while !steps.is_empty() {
            let callee = self.callee_at[steps.start];
            parts.push((steps.start, callee));
            steps.start += callee.map_or(1, |callee| self.callees[callee].len);
        }
        parts
    }

    /// The node for a part, in terms of the original values.
    fn part(&self, step: usize, callee: Option<usize>) -> Node {
        let first = self.node(step);
        let Some(Callee { op, first: model, len, signature }) = callee.map(|at| &self.callees[at])
        else {
            return first.clone();
        };
        let chip = first.tags.chip;
        let on_one_chip = (step..step + len).all(|step| self.node(step).tags.chip == chip);
        let site = |step| (self.node(step).tags.label.clone(), self.node(step).tags.phase);
        let instance =
            Some(Arc::new((0..*len).map(|at| (site(model + at), site(step + at))).collect()));
        Node {
            op: op.clone(),
            key: OpKey::of(&**op),
            inputs: self.mentioned(step, &signature.arguments),
            outputs: self.mentioned(step, &signature.results),
            overwrites: signature.overwrites.clone(),
            tags: Tags { chip: chip.filter(|_| on_one_chip), instance, ..first.tags.clone() },
        }
    }

    fn mentioned(&self, step: usize, offsets: &[usize]) -> Values {
        let start = self.encoding.sequence.span(step..step).start;
        offsets.iter().map(|offset| self.encoding.values[start + offset]).collect()
    }

    fn id(&self, step: usize) -> NodeId {
        self.encoding.nodes[step].expect("only the step after a body's last has no node")
    }

    fn node(&self, step: usize) -> &Node {
        &self.graph[self.id(step)]
    }
}
