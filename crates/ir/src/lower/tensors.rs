//! The tensor of each value. Weights, parameters and views get theirs when they are first read.

use tilegraph::{Tensor, with_element};

use super::WeightStore;
use crate::graph::Origin;
use crate::{Data, Error, Graph, Result, Value};

pub(super) struct Tensors<'a> {
    ir: &'a Graph,
    store: &'a mut WeightStore,
    made: Vec<Option<Tensor>>,
    /// Where a node's output should go, or what a parameter should be laid out like.
    pub(super) wishes: Vec<Option<Tensor>>,
    /// The settings that have been read.
    pub(super) settings: Vec<(Value, Data, Tensor)>,
}

impl<'a> Tensors<'a> {
    pub(super) fn new(ir: &'a Graph, store: &'a mut WeightStore) -> Self {
        let none = vec![None; ir.values().len()];
        Self { ir, store, made: none.clone(), wishes: none, settings: Vec::new() }
    }

    pub(super) fn is_made(&self, value: Value) -> bool {
        self.made[value.index()].is_some()
    }

    pub(super) fn set(&mut self, value: Value, tensor: Tensor) {
        self.made[value.index()] = Some(tensor);
    }

    pub(super) fn forget(&mut self, value: Value) {
        self.made[value.index()] = None;
    }

    pub(super) fn name(&self, value: Value) -> &'a str {
        self.ir[value].name.as_deref().unwrap_or(match self.ir[value].origin {
            Origin::Constant(_) => "constant",
            Origin::Parameter => "parameter",
            _ => "value",
        })
    }

    /// The tensor of `value`. Whatever under it has no layout yet gets a plain one.
    pub(super) fn get(&mut self, value: Value, graph: &mut tilegraph::Graph) -> Result<Tensor> {
        let mut pending = vec![value];
        while let Some(&value) = pending.last() {
            if !self.is_made(value) {
                let waiting = pending.len();
                let view = self.ir.producer(value).filter(|node| node.is_view());
                let inputs = view.map_or(&[][..], |view| &view.inputs);
                pending.extend(inputs.iter().filter(|&&input| !self.is_made(input)));
                if pending.len() > waiting {
                    continue;
                }
                let inputs =
                    Vec::from_iter(inputs.iter().flat_map(|x| self.made[x.index()].clone()));
                let tensor = match view {
                    Some(view) => view.op.view(graph, &inputs)?,
                    None => self.create(value, graph)?,
                };
                self.set(value, tensor);
            }
            pending.pop();
        }
        Ok(self.made[value.index()].clone().expect("the loop makes every pending value"))
    }

    /// Like [`get`](Self::get), but if the layout under `value` is still open, `create` chooses it.
    pub(super) fn get_with(
        &mut self,
        value: Value,
        graph: &mut tilegraph::Graph,
        create: impl FnOnce(&mut tilegraph::Graph, &str) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut source = value;
        while let Some(view) = self.unmade_view(source)
            && let Some(&input) = view.inputs.first()
        {
            source = input;
        }
        if self.is_open(source) {
            let tensor = create(graph, self.name(source))?;
            let (wanted, given) = (&self.ir[value].info, tensor.info());
            if (wanted.dtype(), wanted.shape()) != (given.dtype(), given.shape()) {
                return Err(Error::invalid(format_args!("it lays out {wanted} as {given}")));
            }
            let mut pending = vec![(value, tensor)];
            while let Some((value, tensor)) = pending.pop() {
                if let Some(view) = self.unmade_view(value) {
                    let inputs = view.op.invert_view(&tensor, &self.ir.infos(&view.inputs))?;
                    pending.extend(view.inputs.iter().copied().zip(inputs.unwrap_or_default()));
                } else if self.is_open(value) {
                    let tensor = self.adopt(value, tensor, graph)?;
                    self.set(value, tensor);
                }
            }
        }
        self.get(value, graph)
    }

    /// The tensor of `value`, unless getting it would settle a layout.
    pub(super) fn get_settled(
        &mut self,
        value: Value,
        graph: &mut tilegraph::Graph,
    ) -> Result<Option<Tensor>> {
        if self.is_open(value) { Ok(None) } else { self.get(value, graph).map(Some) }
    }

    fn unmade_view(&self, value: Value) -> Option<&'a crate::graph::Node> {
        self.ir.producer(value).filter(|node| !self.is_made(value) && node.is_view())
    }

    /// Whether its first reader may choose its layout.
    fn is_open(&self, value: Value) -> bool {
        !self.is_made(value)
            && match self.ir[value].origin {
                Origin::Weight(_) => self.store.tensor(self.name(value)).is_none(),
                Origin::Parameter => true,
                _ => false,
            }
    }

    fn create(&mut self, value: Value, graph: &mut tilegraph::Graph) -> Result<Tensor> {
        let (record, name) = (&self.ir[value], self.name(value));
        let (dtype, shape) = (record.info.dtype(), record.info.shape());
        let tensor = match (&record.origin, self.store.tensor(name), &self.wishes[value.index()]) {
            (Origin::Constant(data), ..) => {
                let array = data.load()?;
                with_element!(dtype, T => graph.add_constant(shape, array.as_slice::<T>()?, name))?
            }
            (Origin::Weight(_), Some(shared), _) => return Ok(graph.import(shared)?),
            (Origin::Node(_), ..) => {
                let value = self.ir.describe_value(value);
                return Err(Error::invalid(format_args!("{value} was never set by `Op::lower`")));
            }
            (.., Some(like)) => graph.clone_tensor(like, name)?,
            _ => graph.add_mapped_variable(dtype, shape, name)?,
        };
        self.adopt(value, tensor, graph)
    }

    /// Makes a new tensor the home of a weight or a setting.
    fn adopt(
        &mut self,
        value: Value,
        tensor: Tensor,
        graph: &mut tilegraph::Graph,
    ) -> Result<Tensor> {
        match &self.ir[value].origin {
            Origin::Weight(data) if !tensor.is_empty() => {
                self.store.insert(self.name(value).into(), graph.share(&tensor)?, data);
            }
            Origin::Setting(data) => self.settings.push((value, data.clone(), tensor.clone())),
            _ => {}
        }
        Ok(tensor)
    }
}
