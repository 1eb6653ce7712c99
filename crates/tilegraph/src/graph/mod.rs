//! The graph: a target, and the variables laid out on it.

mod host;
mod residence;
mod scope;
mod shared;
mod transfer;
mod variable;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use kernels::{DType, Element};

pub use host::{HostRead, HostWrite, Input, InputStream, Output, OutputStream};
pub(crate) use host::{Port, Slot, StreamInfo};
pub use scope::Scope;
pub use shared::SharedTensor;
pub(crate) use transfer::{Place, Transfer};
pub(crate) use variable::{Storage, Variable};

use crate::algebra::Meter;
use crate::arena::{Buffer, Slabs};
use crate::engine::default_threads;
use crate::tensor::{VariableId, element_count};
use crate::{DebugName, Error, Result, Target, Tensor};

/// The variables of a program, and the tiles of a [`Target`] that they live on.
///
/// Make tensors here, add work on them to a [`Sequence`](crate::Sequence), and
/// [`compile`](Self::compile). A graph holds no values but those of its constants, so its cost
/// does not depend on the size of its tensors.
pub struct Graph {
    identity: Identity,
    target: Arc<Target>,
    variables: Vec<Variable>,
    /// The variable of each shared buffer, by the buffer's address.
    shared: HashMap<usize, usize>,
    slabs: Slabs,
    /// Values that variables have when an engine is made.
    initial_values: Vec<(Arc<Transfer>, Arc<Buffer>)>,
    /// How many host reads and writes have been made.
    ports: usize,
    streams: Vec<StreamInfo>,
    /// The machine's tiles that the innermost virtual graph sees.
    tile_range: Range<usize>,
    /// The names of the open scopes.
    prefix: DebugName,
    threads: usize,
    replicas: usize,
}

/// Marks what a graph has made as its own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity(Arc<Meter>);

impl Identity {
    pub(crate) fn meter(&self) -> &Meter {
        &self.0
    }

    pub(crate) fn check_owns(&self, tensor: &Tensor, op: impl fmt::Display) -> Result<()> {
        self.check_same(tensor.graph(), op, tensor)
    }

    pub(crate) fn check_same(
        &self,
        owner: &Self,
        op: impl fmt::Display,
        what: impl fmt::Display,
    ) -> Result<()> {
        if self == owner {
            return Ok(());
        }
        Err(Error::WrongGraph { op: op.to_string(), what: what.to_string() })
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Graph {
    /// An empty graph for `target`.
    pub fn new(target: Target) -> Self {
        Self {
            identity: Identity::default(),
            tile_range: 0..target.tiles(),
            target: Arc::new(target),
            variables: Vec::new(),
            shared: HashMap::new(),
            slabs: Default::default(),
            initial_values: Vec::new(),
            ports: 0,
            streams: Vec::new(),
            prefix: DebugName::default(),
            threads: default_threads(),
            replicas: 1,
        }
    }

    /// The whole machine, even in a virtual graph.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Has work on the host be cut for this many threads, in place of one for each core that this
    /// process may use. Only cuts across results follow it, never those of a sum, so it changes no
    /// bit. An engine with any number of threads can run the program.
    pub fn plan_for_threads(&mut self, threads: usize) {
        self.threads = threads;
    }

    /// How many times finer than for two threads work is worth cutting. It is 1 on a tile machine.
    #[doc(hidden)] // For the operation libraries.
    pub fn host_fineness(&self) -> usize {
        if self.target.follows_cpu() {
            self.threads.min(self.target.tiles()).div_ceil(2).max(1)
        } else {
            1
        }
    }

    /// The number of tiles that this graph, or virtual graph, maps and plans for.
    pub fn tiles(&self) -> usize {
        self.tile_range.len()
    }

    /// The machine's numbers for this graph's tiles.
    pub fn tile_range(&self) -> Range<usize> {
        self.tile_range.clone()
    }

    /// `name` inside the open scopes.
    pub fn debug_name(&self, name: &str) -> DebugName {
        self.prefix.join(name)
    }

    /// An error unless `tensor` was made by this graph. `op` names what was given it.
    pub fn check_owns(&self, tensor: &Tensor, op: impl fmt::Display) -> Result<()> {
        self.identity.check_owns(tensor, op)
    }

    /// A new variable in row-major order, on no tile yet.
    ///
    /// If the host reads or writes it, or a run may read it before wholly writing it, it starts as
    /// zeros and keeps its value between runs. Otherwise it is a temporary, and shares memory.
    pub fn add_variable(
        &mut self,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        name: &str,
    ) -> Result<Tensor> {
        self.add_stored(dtype, shape.as_ref(), self.debug_name(name), Storage::Automatic)
    }

    /// A new variable that is [mapped linearly](Self::map_linearly).
    pub fn add_mapped_variable(
        &mut self,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        name: &str,
    ) -> Result<Tensor> {
        let tensor = self.add_variable(dtype, shape, name)?;
        self.map_linearly(&tensor)?;
        Ok(tensor)
    }

    /// A constant with these values in row-major order, [mapped linearly](Self::map_linearly).
    /// Every executable compiled from the graph uses the one copy made here.
    pub fn add_constant<T: Element>(
        &mut self,
        shape: impl AsRef<[usize]>,
        values: &[T],
        name: &str,
    ) -> Result<Tensor> {
        let name = self.debug_name(name);
        let buffer = Arc::new(Buffer::copy_of(values, &name)?);
        let tensor = self.add_stored(T::DTYPE, shape.as_ref(), name, Storage::Constant(buffer))?;
        if let Err(error) = tensor.info().check_data::<T>(values.len()) {
            self.variables.pop();
            return Err(error);
        }
        self.map_linearly(&tensor)?;
        Ok(tensor)
    }

    /// Gives `tensor` these values, in row-major order, in each new engine.
    pub fn set_initial_value<T: Element>(&mut self, tensor: &Tensor, values: &[T]) -> Result<()> {
        const OP: &str = "set_initial_value";
        self.check_owns(tensor, OP)?;
        tensor.check_writable(OP)?;
        tensor.info().check_data::<T>(values.len())?;
        let transfer = Transfer::new(tensor)?;
        if transfer.variables().any(|id| matches!(self.variable(id).storage, Storage::Shared(_))) {
            let needed = "unshared; set a shared tensor with its own `write`";
            return Err(Error::BadStorage { op: OP, tensor: tensor.info(), needed });
        }
        let values = Buffer::copy_of(values, tensor.name())?;
        self.keep_between_runs(OP, &transfer)?;
        self.initial_values.push((Arc::new(transfer), Arc::new(values)));
        Ok(())
    }

    /// How many runs this graph's views and mappings have had to list one by one, for want of a
    /// strided form. While it is 0, building and compiling have not depended on tensor sizes.
    #[doc(hidden)] // For our own tests: what counts follows the view algebra, which may change.
    pub fn enumerated_runs(&self) -> u64 {
        self.identity.meter().total()
    }

    fn add_stored(
        &mut self,
        dtype: DType,
        shape: &[usize],
        name: DebugName,
        storage: Storage,
    ) -> Result<Tensor> {
        element_count(shape, &name)?;
        let limit = u32::MAX as usize - 1;
        if self.variables.len() >= limit {
            return Err(Error::ProgramTooLarge { what: "variables", limit });
        }
        let constant = matches!(storage, Storage::Constant(_));
        let id = VariableId { number: self.variables.len() as u32, constant };
        let tensor = Tensor::whole(&self.identity, name, dtype, shape, id);
        self.variables.push(Variable {
            info: tensor.info(),
            tiles: Arc::default(),
            storage,
            is_off_chip: false,
            is_sharded: false,
        });
        Ok(tensor)
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(crate) fn shared_target(&self) -> &Arc<Target> {
        &self.target
    }

    pub(crate) fn variables(&self) -> &[Variable] {
        &self.variables
    }

    pub(crate) fn variable(&self, id: VariableId) -> &Variable {
        &self.variables[id.index()]
    }

    pub(crate) fn variable_mut(&mut self, id: VariableId) -> &mut Variable {
        &mut self.variables[id.index()]
    }

    pub(crate) fn initial_values(&self) -> &[(Arc<Transfer>, Arc<Buffer>)] {
        &self.initial_values
    }

    pub(crate) fn ports(&self) -> usize {
        self.ports
    }

    pub(crate) fn streams(&self) -> &[StreamInfo] {
        &self.streams
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} variables on {})", self.variables.len(), self.target)
    }
}
