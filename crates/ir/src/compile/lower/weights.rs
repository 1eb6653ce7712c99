//! The one copy of each weight.

use std::sync::{Arc, Mutex};

use formats::Array;
use indexmap::IndexMap;
use tilegraph::{SharedTensor, Target, with_element};

use crate::compile::passes::precompute::Precomputed;
use crate::error::require;
use crate::graph::{BodyId, Origin};
use crate::ops::sparse::SparseStore;
use crate::{Data, Graph, Result, ValueInfo};

/// How much of a weight is read from its file at once. It stays in cache until it is laid out.
const PART_BYTES: usize = 256 << 10;

/// Less than this is not worth starting a thread for.
const BYTES_FOR_A_THREAD: usize = 4 << 20;

/// Weights by name, in the layouts that their first users chose.
#[derive(Default)]
pub(crate) struct WeightStore {
    weights: IndexMap<Arc<str>, Stored>,
    /// This many of the first weights are known to have their values.
    loaded: usize,
    pub(crate) sparse: SparseStore,
    pub(crate) precomputed: Precomputed,
    /// The constants that have become weights, by an identity that holding them keeps unique.
    constants: IndexMap<usize, Data>,
}

struct Stored {
    info: ValueInfo,
    tensor: SharedTensor,
    /// The first values, until they are needed. A graph that is only profiled never loads them.
    unloaded: Option<Data>,
}

impl WeightStore {
    pub(crate) fn tensor(&self, name: &str) -> Option<&SharedTensor> {
        self.weights.get(name).map(|stored| &stored.tensor)
    }

    pub(super) fn insert(&mut self, name: Arc<str>, tensor: SharedTensor, data: &Data) {
        let unloaded = (!data.is_zeros()).then(|| data.clone());
        self.weights.insert(name, Stored { info: data.info().clone(), tensor, unloaded });
    }

    /// An error if `graph` gives another type or shape to a weight that is here.
    pub(crate) fn check_suits(&self, graph: &Graph) -> Result<()> {
        for (name, data) in graph.weights() {
            let (given, own) = (data.info(), self.weights.get(name).map(|stored| &stored.info));
            let own = own.unwrap_or(given);
            require!(
                own == given,
                "the weight `{name}` is {own} in one graph and {given} in another"
            );
        }
        Ok(())
    }

    /// Makes weights of the large constants of a model's file, which each program would otherwise
    /// copy. A weight must be passed to a subgraph, so a graph that has any is left as it is.
    pub(crate) fn share_constants(&mut self, graph: &mut Graph) {
        if graph.bodies().len() > 1 {
            return;
        }
        for value in graph.values() {
            if let Some(data) = graph.constant(value).filter(|it| it.reader().is_some()).cloned() {
                let number = self.constants.insert_full(data.identity(), data.clone()).0;
                let record = &mut graph[value];
                let name = format!("{} (constant {number})", record.name.as_deref().unwrap_or(""));
                record.name = Some(name.into());
                (record.origin, record.body) = (Origin::Weight(data), Some(BodyId::MAIN));
            }
        }
    }

    /// Gives every weight its first values, if it has none yet. Those that are read in parts are shared
    /// among the threads. The others come one at a time, since each is in memory twice meanwhile.
    pub(crate) fn load(&mut self, threads: usize) -> Result<()> {
        let in_parts =
            |it: &&mut Stored| it.unloaded.as_ref().is_some_and(|it| it.reader().is_some());
        let mut waiting = Vec::from_iter(self.weights[self.loaded..].values_mut().filter(in_parts));
        let bytes: usize = waiting.iter().map(|it| it.info.bytes()).sum();
        let threads = threads.min(bytes / BYTES_FOR_A_THREAD);
        if threads > 1 {
            waiting.sort_by_key(|it| it.info.bytes());
            let waiting = Mutex::new(waiting);
            let next = || waiting.lock().ok()?.pop();
            // A failure shows below, where that weight is tried again.
            let work = || _ = std::iter::from_fn(next).try_for_each(Stored::load);
            std::thread::scope(|scope| {
                (1..threads)
                    .for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, work));
                work();
            });
            tilegraph::memory::release_free_pages();
        }
        self.weights[self.loaded..].values_mut().try_for_each(Stored::load)?;
        self.loaded = self.weights.len();
        Ok(())
    }

    /// A weight's values, unless no graph has used it.
    pub(crate) fn read(&mut self, name: &str) -> Result<Option<Array>> {
        let Some(stored) = self.weights.get_mut(name) else { return Ok(None) };
        stored.load()?;
        let (info, tensor) = (&stored.info, &stored.tensor);
        with_element!(info.dtype(), T => Ok(Some(Array::from_vec(info.shape(), tensor.read::<T>()?)?)))
    }

    /// Like [`read`](Self::read), but the values are read only as they are asked for.
    pub(crate) fn data(&mut self, name: &str) -> Result<Option<Data>> {
        let Some(stored) = self.weights.get_mut(name) else { return Ok(None) };
        stored.load()?;
        let (tensor, dtype) = (stored.tensor.clone(), stored.info.dtype());
        Ok(Some(Data::readable(stored.info.clone(), move |start, bytes| {
            let mut graph = tilegraph::Graph::new(Target::host());
            let elements = start / dtype.size()..(start + bytes.len()) / dtype.size();
            let part = graph.import(&tensor)?.flatten().slice(0, elements)?;
            with_element!(dtype, T => {
                bytes.copy_from_slice(bytemuck::cast_slice(&graph.share(&part)?.read::<T>()?));
            });
            Ok(())
        })))
    }

    /// Sets a weight's values. Returns whether some graph has used it.
    pub(crate) fn write(&mut self, name: &str, values: &Array) -> Result<bool> {
        self.sparse.check_writable(name)?;
        let Some(stored) = self.weights.get_mut(name) else { return Ok(false) };
        stored.write(values).map(|()| true)
    }
}

impl Stored {
    fn load(&mut self) -> Result<()> {
        let Some(data) = self.unloaded.clone() else { return Ok(()) };
        let (Some(read), Some(&rows)) = (data.reader(), self.info.shape().first()) else {
            return self.write(&*data.load()?);
        };
        // A part at a time, so that there is never a second copy of a large weight.
        let (dtype, row_len) = (self.info.dtype(), self.info.len() / rows);
        let step = (PART_BYTES / (row_len * dtype.size())).clamp(1, rows);
        let mut buffer = Array::zeros(dtype, &[step, row_len])?;
        let mut graph = tilegraph::Graph::new(Target::host());
        let whole = graph.import(&self.tensor)?;
        for first in (0..rows).step_by(step) {
            let part = whole.slice(0, first..rows.min(first + step))?;
            let bytes = &mut buffer.as_mut_bytes()[..part.len() * dtype.size()];
            read(first * row_len * dtype.size(), bytes)?;
            let part = if step == rows { self.tensor.clone() } else { graph.share(&part)? };
            with_element!(dtype, T => part.write::<T>(bytemuck::cast_slice(bytes)))?;
        }
        self.unloaded = None;
        Ok(())
    }

    fn write(&mut self, values: &Array) -> Result<()> {
        with_element!(values.dtype(), T => self.tensor.write(values.as_slice::<T>()?))?;
        self.unloaded = None;
        Ok(())
    }
}
