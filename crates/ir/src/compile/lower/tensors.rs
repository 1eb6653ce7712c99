//! The tensor of each value. Weights, parameters and views get theirs when they are first read.
//!
//! Buffers that alias have one *home*. Whichever is needed first decides its layout, and the others
//! are reshapes of it, so no alias depends on the order in which things are lowered.

use std::cell::Cell;
use std::rc::Rc;

use tilegraph::{LinearOptions, Tensor, with_element};

use super::WeightStore;
use crate::compile::alias::Plan;
use crate::graph::{Node, Origin};
use crate::{Data, Error, Graph, Result, Value, ValueInfo};

/// On the host a constant this large is laid out for its first reader, as a weight is.
const LEAST_PACKED_BYTES: usize = 16 << 10;

pub(super) struct Tensors<'a> {
    ir: &'a Graph,
    plan: &'a Plan,
    pub(super) store: &'a mut WeightStore,
    made: Vec<Option<Tensor>>,
    /// Without extents, since those belong to a value and not to its memory.
    homes: Vec<Option<Tensor>>,
    /// For a parameter, a tensor that it will be copied from.
    models: Vec<Option<Tensor>>,
    /// The parameters whose model some operator has laid out. They follow it, so that their copies
    /// need no exchange, which would take code at every call.
    follows_model: Vec<bool>,
    pub(super) spread: Spread,
    /// The settings that have been read.
    pub(super) settings: Vec<(Value, Data, Tensor)>,
}

impl<'a> Tensors<'a> {
    pub(super) fn new(ir: &'a Graph, plan: &'a Plan, store: &'a mut WeightStore) -> Self {
        let none = || vec![None; ir.values().len()];
        let follows_model = vec![false; ir.values().len()];
        Self {
            ir,
            plan,
            store,
            made: none(),
            homes: none(),
            models: none(),
            follows_model,
            spread: Spread::default(),
            settings: Vec::new(),
        }
    }

    pub(super) fn made(&self, value: Value) -> Option<&Tensor> {
        self.made[value.index()].as_ref()
    }

    /// Gives a node's output its tensor, which is its [destination](Self::destination) if it has one.
    pub(super) fn set(&mut self, value: Value, tensor: Tensor) {
        let home = &mut self.homes[self.plan.home(value).index()];
        debug_assert!(home.as_ref().is_none_or(|home| home.is_same_view(&tensor)), "two homes");
        home.get_or_insert_with(|| tensor.without_extents());
        self.made[value.index()] = Some(tensor);
    }

    pub(super) fn name(&self, value: Value) -> &'a str {
        self.ir[value].name.as_deref().unwrap_or(match self.ir[value].origin {
            Origin::Constant(_) => "constant",
            Origin::Parameter => "parameter",
            _ => "value",
        })
    }

    /// Has `value` made straight in `tensor`, unless its memory is settled or it is a true view.
    pub(super) fn offer(&mut self, value: Value, tensor: &Tensor) {
        if let Some(home) = self.plan.memory.whole(value).map(|buffer| self.plan.home(buffer))
            && !self.ir[home].origin.outlasts_run()
        {
            self.homes[home.index()].get_or_insert_with(|| tensor.clone());
        }
    }

    /// Where a value with a buffer of its own must be put, if that is settled.
    pub(super) fn destination(
        &mut self,
        value: Value,
        graph: &mut tilegraph::Graph,
    ) -> Result<Option<Tensor>> {
        let home = self.plan.home(value);
        if self.homes[home.index()].is_none() && self.ir[home].origin.outlasts_run() {
            self.create(home, graph)?;
        }
        let tensor = self.homes[home.index()].as_ref();
        Ok(tensor.map(|tensor| tensor.reshape(self.ir[value].info.shape())).transpose()?)
    }

    /// The tensor of a value that is about to be copied from `source`.
    pub(super) fn receive(
        &mut self,
        value: Value,
        source: &Tensor,
        graph: &mut tilegraph::Graph,
    ) -> Result<Tensor> {
        let tensor = match self.destination(value, graph)? {
            Some(tensor) => tensor,
            None => new_like(source, graph, self.name(value))?,
        };
        let tensor = tensor.with_extents_of(source)?;
        self.set(value, tensor.clone());
        Ok(tensor)
    }

    /// Has a parameter laid out like its argument. If no operator chose that layout, one may yet.
    pub(super) fn suggest(
        &mut self,
        parameter: Value,
        argument: Value,
        graph: &mut tilegraph::Graph,
    ) -> Result<()> {
        self.models[parameter.index()] = if self.is_open(self.first_source(argument)) {
            self.models[argument.index()].clone()
        } else {
            Some(self.get(argument, graph)?)
        };
        let origin = &self.ir[argument].origin;
        let is_plain = matches!(origin, Origin::Input | Origin::Constant(_) | Origin::Setting(_));
        self.follows_model[parameter.index()] =
            !is_plain && self.models[parameter.index()].is_some();
        Ok(())
    }

    /// The tensor of `value`. Whatever under it has no layout yet gets a plain one.
    pub(super) fn get(&mut self, value: Value, graph: &mut tilegraph::Graph) -> Result<Tensor> {
        let mut pending = vec![value];
        while let Some(&value) = pending.last() {
            if self.made(value).is_none() {
                let (waiting, view) = (pending.len(), self.unmade_view(value));
                let bound = self.plan.bound(value);
                let inputs = view.map_or(bound.as_slice(), |view| &view.inputs);
                pending.extend(inputs.iter().filter(|&&input| self.made(input).is_none()));
                if pending.len() > waiting {
                    continue;
                }
                let inputs = Vec::from_iter(inputs.iter().flat_map(|&x| self.made(x).cloned()));
                self.made[value.index()] = Some(match (view, &inputs[..]) {
                    (Some(view), _) => view.op.view(graph, &inputs)?,
                    (None, [argument]) => argument.clone(),
                    (None, _) => self.own(value, graph)?,
                });
            }
            pending.pop();
        }
        Ok(self.made(value).cloned().expect("the loop makes every pending value"))
    }

    /// Like [`get`](Self::get), but if the layout under `value` is still open, `create` chooses it.
    pub(super) fn get_with(
        &mut self,
        value: Value,
        graph: &mut tilegraph::Graph,
        create: impl FnOnce(&mut tilegraph::Graph, &str) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let source = self.first_source(value);
        let packs = |data: &&Data| {
            graph.target().follows_cpu() && data.info().bytes() >= LEAST_PACKED_BYTES
        };
        if let Some(data) = self.ir.constant(value).filter(packs)
            && self.homes[value.index()].is_none()
        {
            let (tensor, array) = (create(graph, self.name(value))?, data.load()?);
            with_element!(array.dtype(), T => graph.share(&tensor)?.write(array.as_slice::<T>()?))?;
            self.adopt(value, &tensor, graph)?;
        } else if self.is_open(source) && !self.follows_model[source.index()] {
            let tensor = create(graph, self.name(self.plan.home(source)))?;
            let (wanted, given) = (&self.ir[value].info, tensor.info());
            if (wanted.dtype(), wanted.shape()) != (given.dtype(), given.shape()) {
                return Err(Error::invalid(format_args!("it lays out {wanted} as {given}")));
            }
            let (mut pending, mut slices) = (vec![(value, tensor.without_extents())], Vec::new());
            while let Some((value, tensor)) = pending.pop() {
                if let Some(view) = self.unmade_view(value)
                    && let Some((dim, [start, _])) = view.run_of_positions()
                {
                    slices.push(LaidOutSlice {
                        of: view.inputs[0],
                        dim,
                        start: start.pin(),
                        tensor,
                    });
                    pending.extend(join_slices(self.ir, &slices)?);
                } else if let Some(view) = self.unmade_view(value) {
                    let inputs = view.op.invert_view(&tensor, &self.ir.infos(&view.inputs))?;
                    pending.extend(view.inputs.iter().copied().zip(inputs.unwrap_or_default()));
                } else if let Some(argument) = self.plan.bound(value) {
                    pending.push((argument, tensor));
                } else if self.is_open(value) {
                    self.adopt(self.plan.home(value), &tensor, graph)?;
                }
            }
        }
        self.get(value, graph)
    }

    fn unmade_view(&self, value: Value) -> Option<&'a Node> {
        self.ir.producer(value).filter(|node| self.made(value).is_none() && node.is_view())
    }

    /// What lies under the first input of each view that has no tensor yet.
    fn first_source(&self, mut value: Value) -> Value {
        let under = |value| self.unmade_view(value).and_then(|view| view.inputs.first().copied());
        while let Some(source) = under(value).or(self.plan.bound(value)) {
            value = source;
        }
        value
    }

    /// Whether its first reader may choose its layout.
    fn is_open(&self, value: Value) -> bool {
        let home = self.plan.home(value);
        matches!(self.ir[value].origin, Origin::Weight(_) | Origin::Parameter)
            && self.homes[home.index()].is_none()
            && match self.ir[home].origin {
                Origin::Weight(_) => self.store.tensor(self.name(home)).is_none(),
                ref origin => !origin.outlasts_run(),
            }
    }

    /// The tensor of a value that no node makes.
    fn own(&mut self, value: Value, graph: &mut tilegraph::Graph) -> Result<Tensor> {
        if let Origin::Node(_) = self.ir[value].origin {
            let value = self.ir.describe_value(value);
            return Err(Error::invalid(format_args!("{value} was never set by `Op::lower`")));
        }
        let (home, model) = (self.plan.home(value), self.models[value.index()].clone());
        if let Some(model) = model.as_ref().filter(|_| self.is_open(value)) {
            let tensor = new_like(model, graph, self.name(home))?;
            self.adopt(home, &tensor, graph)?;
        } else if self.homes[home.index()].is_none() {
            self.create(home, graph)?;
        }
        let tensor = self.destination(value, graph)?.expect("its home has just been made");
        Ok(model.iter().try_fold(tensor, |tensor, model| tensor.with_extents_of(model))?)
    }

    /// Makes a home in a plain layout, unless an earlier graph has laid it out.
    fn create(&mut self, home: Value, graph: &mut tilegraph::Graph) -> Result<()> {
        let (record, name) = (&self.ir[home], self.name(home));
        let (dtype, shape) = (record.info.dtype(), record.info.shape());
        let tensor = match (&record.origin, self.store.tensor(name)) {
            (Origin::Weight(_), Some(shared)) => {
                self.homes[home.index()] = Some(graph.import(shared)?);
                return Ok(());
            }
            (Origin::Constant(data), _) => {
                let array = data.load()?;
                with_element!(dtype, T => graph.add_constant(shape, array.as_slice::<T>()?, name))?
            }
            (Origin::Weight(_) | Origin::Parameter, _) => {
                self.spread.add(graph, &record.info, name)?
            }
            _ => graph.add_mapped_variable(dtype, shape, name)?,
        };
        self.adopt(home, &tensor, graph)
    }

    /// Makes a new tensor a home, and so the memory of any weight or setting that lives there.
    fn adopt(&mut self, home: Value, tensor: &Tensor, graph: &mut tilegraph::Graph) -> Result<()> {
        let tensor = tensor.without_extents().reshape(self.ir[home].info.shape())?;
        match &self.ir[home].origin {
            Origin::Weight(data) if !tensor.is_empty() => {
                self.store.insert(self.name(home).into(), graph.share(&tensor)?, data);
            }
            Origin::Setting(data) => self.settings.push((home, data.clone(), tensor.clone())),
            _ => {}
        }
        self.homes[home.index()] = Some(tensor);
        Ok(())
    }
}

/// Gives weights and parameters a plain layout. On tiles each starts where the last ended, or the small ones
/// would pile up, with the code that updates them, on a few.
#[derive(Clone, Default)]
pub(super) struct Spread(Rc<Cell<usize>>);

impl Spread {
    pub(super) fn add(
        &self,
        graph: &mut tilegraph::Graph,
        info: &ValueInfo,
        name: &str,
    ) -> Result<Tensor> {
        if graph.target().follows_cpu() {
            return Ok(graph.add_mapped_variable(info.dtype(), info.shape(), name)?);
        }
        let tensor = graph.add_variable(info.dtype(), info.shape(), name)?;
        let start = LinearOptions::new().first_tile(self.0.get() % graph.tiles());
        let mapping = graph.linear_mapping(info.dtype(), info.len(), &start)?;
        self.0.set(self.0.get() + mapping.used_tiles().count());
        graph.set_tile_mapping(&tensor, &mapping)?;
        Ok(tensor)
    }
}

/// The layout that a reader wants for some neighbouring positions of a value.
struct LaidOutSlice {
    of: Value,
    dim: usize,
    start: usize,
    tensor: Tensor,
}

/// The value that the last of `slices` is from, with its layout, if they now hold each of its
/// positions once. PyTorch reorders a recurrent layer's gates with such slices.
fn join_slices(ir: &Graph, slices: &[LaidOutSlice]) -> Result<Option<(Value, Tensor)>> {
    let Some(&LaidOutSlice { of, dim, .. }) = slices.last() else { return Ok(None) };
    let mut parts = Vec::from_iter(slices.iter().filter(|it| (it.of, it.dim) == (of, dim)));
    parts.sort_by_key(|part| part.start);
    let extend =
        |end, part: &&LaidOutSlice| (part.start == end).then(|| end + part.tensor.shape()[dim]);
    if parts.iter().try_fold(0, extend) != Some(ir[of].info.shape()[dim]) {
        return Ok(None);
    }
    Ok(Some((of, Tensor::concat(parts.iter().map(|part| &part.tensor), dim)?)))
}

/// A new tensor that is cheap to copy `model` to.
pub(super) fn new_like(model: &Tensor, graph: &mut tilegraph::Graph, name: &str) -> Result<Tensor> {
    // The clone of a broadcast would pile up on the few tiles of its source.
    if model.contains_aliases() {
        let spread = graph.add_mapped_variable(model.dtype(), model.shape(), name)?;
        return Ok(spread.with_extents_of(model)?);
    }
    Ok(graph.clone_tensor(model, name)?)
}

/// A new tensor that is to be copied to `slot`, as is one for each layer. If the slot is heavy on a few tiles,
/// as a decoder's step has its weights, all those would pile up there. So it is spread over every tile instead.
pub(super) fn new_for_slot(
    slot: &Tensor,
    graph: &mut tilegraph::Graph,
    name: &str,
) -> Result<Tensor> {
    const HEAVY_BYTES: usize = 1024;
    let is_lopsided = graph.target().has_exchange()
        && graph.tile_mapping(slot).is_ok_and(|mapping| {
            let used = mapping.used_tiles().count();
            2 * used <= graph.tiles() && slot.len() * slot.dtype().size() > used * HEAVY_BYTES
        });
    if is_lopsided && !slot.has_extents() {
        return Ok(graph.add_mapped_variable(slot.dtype(), slot.shape(), name)?);
    }
    new_like(slot, graph, name)
}
