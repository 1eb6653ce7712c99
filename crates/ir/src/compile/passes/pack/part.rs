//! A new graph that is made from parts of another.

use foldhash::HashMap;

use crate::graph::{BodyId, Origin, Values};
use crate::{Builder, Graph, Result, Value, ValueInfo};

pub(super) struct Part<'a> {
    whole: &'a Graph,
    pub(super) b: Builder,
    /// What stands here for values of the whole.
    copies: HashMap<Value, Value>,
}

impl<'a> Part<'a> {
    pub(super) fn new(whole: &'a Graph) -> Self {
        Self { whole, b: Builder::new(), copies: HashMap::default() }
    }

    /// A part that starts with all the inputs of the whole.
    pub(super) fn with_inputs(whole: &'a Graph) -> Self {
        let mut part = Self::new(whole);
        whole.main().inputs.iter().for_each(|&input| _ = part.input_for(input));
        part
    }

    /// A new input, whose name is only for show and need not be unique.
    pub(super) fn input(&mut self, name: Option<&str>, info: ValueInfo) -> Value {
        let graph = self.b.graph_mut();
        let input = graph.add_value(info, Origin::Input, Some(BodyId::MAIN));
        graph[input].name = name.map(Into::into);
        graph[BodyId::MAIN].inputs.push(input);
        input
    }

    /// A new input that stands for `value`.
    pub(super) fn input_for(&mut self, value: Value) -> Value {
        let record = &self.whole[value];
        let input = self.input(record.name.as_deref(), record.info.clone());
        self.copies.insert(value, input);
        input
    }

    /// Returns `value` from the part, and gives its place among the outputs.
    pub(super) fn output(&mut self, value: Value) -> usize {
        let graph = self.b.graph_mut();
        graph.main().outputs.iter().position(|&output| output == value).unwrap_or_else(|| {
            graph.output_names.push(graph.output_names.len().to_string().into());
            graph[BodyId::MAIN].outputs.push(value);
            graph.output_names.len() - 1
        })
    }

    /// Copies `value`, with all that it needs and that is not here yet.
    pub(super) fn copy(&mut self, value: Value) -> Result<Value> {
        let mut pending = vec![value];
        while let Some(&next) = pending.last() {
            let waiting = pending.len();
            if !self.copies.contains_key(&next) {
                let inputs = self.whole.producer(next).map_or(&[][..], |node| &node.inputs);
                pending.extend(inputs.iter().filter(|input| !self.copies.contains_key(input)));
                if pending.len() > waiting {
                    continue;
                }
                self.copy_one(next)?;
            }
            pending.pop();
        }
        Ok(self.copies[&value])
    }

    fn copy_one(&mut self, value: Value) -> Result<()> {
        let record = &self.whole[value];
        let name = record.name.as_deref().unwrap_or_default();
        let copy = match &record.origin {
            Origin::Weight(data) => self.b.weight(name, data.clone())?,
            Origin::Setting(data) => self.b.setting(name, data.clone())?,
            Origin::Constant(data) => self.b.constant(data.clone())?,
            &Origin::Node(id) => {
                let node = &self.whole[id];
                let inputs = Values::from_iter(node.inputs.iter().map(|input| self.copies[input]));
                let apply = |b: &mut Builder| b.apply_shared(node.op.clone(), &inputs);
                let outputs = self.b.tagged(node.tags.clone(), apply)?;
                for (&old, new) in node.outputs.iter().zip(outputs) {
                    self.copies.entry(old).or_insert(new);
                }
                return Ok(());
            }
            Origin::Input | Origin::Parameter => {
                unreachable!("a part has the inputs that it reads")
            }
        };
        self.copies.insert(value, copy);
        Ok(())
    }
}
