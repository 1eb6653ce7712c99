//! The handles through which the host reaches a running graph.

use std::sync::Arc;

use kernels::{DType, Element};

use super::{Identity, Storage, Transfer};
use crate::tensor::{VariableId, element_count};
use crate::{DebugName, Error, Graph, Result, Tensor, TensorInfo};

/// A tensor that the host can write between runs, with [`Engine::write`](crate::Engine::write).
#[derive(Clone, Debug)]
pub struct HostWrite(pub(crate) Arc<Port>);

/// A tensor that the host can read between runs, with [`Engine::read`](crate::Engine::read).
#[derive(Clone, Debug)]
pub struct HostRead(pub(crate) Arc<Port>);

#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) graph: Identity,
    /// Tells whether the port is older than an executable, which then keeps its variables.
    pub(crate) serial: usize,
    pub(crate) name: DebugName,
    pub(crate) transfer: Transfer,
}

/// A variable whose storage is a slice that the caller lends to each run, and that the run reads.
#[derive(Clone, Debug)]
pub struct Input(pub(crate) Slot);

/// A variable whose storage is a slice that the caller lends to each run, and that the run writes.
#[derive(Clone, Debug)]
pub struct Output(pub(crate) Slot);

#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) graph: Identity,
    /// Absent for an empty tensor.
    pub(crate) variable: Option<VariableId>,
    pub(crate) info: TensorInfo,
}

/// Batches that the host supplies during a run, one for each
/// [`Program::copy_from_stream`](crate::Program::copy_from_stream) that runs.
#[derive(Clone, Debug)]
pub struct InputStream(pub(crate) StreamInfo);

/// Batches that the host takes during a run, one for each
/// [`Program::copy_to_stream`](crate::Program::copy_to_stream) that runs.
#[derive(Clone, Debug)]
pub struct OutputStream(pub(crate) StreamInfo);

#[derive(Clone, Debug)]
pub(crate) struct StreamInfo {
    pub(crate) graph: Identity,
    pub(crate) number: usize,
    /// The stream's name, with the type and length of a batch.
    pub(crate) batch: TensorInfo,
}

impl Graph {
    /// Lets the host write `tensor`, which may be any writable view.
    pub fn host_write(&mut self, tensor: &Tensor, name: &str) -> Result<HostWrite> {
        tensor.check_writable(format_args!("host write `{name}`"))?;
        self.add_port("host_write", tensor, name).map(HostWrite)
    }

    /// Lets the host read `tensor`, which may be any view.
    pub fn host_read(&mut self, tensor: &Tensor, name: &str) -> Result<HostRead> {
        self.add_port("host_read", tensor, name).map(HostRead)
    }

    /// Has each run read `tensor` straight from the caller's slice, with no copy. The tensor is a
    /// whole variable in row-major order, which no program writes. See
    /// [`Engine::run_with`](crate::Engine::run_with).
    pub fn bind_input(&mut self, tensor: &Tensor) -> Result<Input> {
        self.bind("bind_input", tensor, Storage::Input).map(Input)
    }

    /// Has each run keep `tensor` in the caller's slice, with no copy. The tensor is a whole
    /// variable in row-major order, and starts each run with the slice's values.
    pub fn bind_output(&mut self, tensor: &Tensor) -> Result<Output> {
        self.bind("bind_output", tensor, Storage::Output).map(Output)
    }

    /// A stream from the host, of batches of `len` elements.
    pub fn add_input_stream(
        &mut self,
        dtype: DType,
        len: usize,
        name: &str,
    ) -> Result<InputStream> {
        self.add_stream(dtype, len, name).map(InputStream)
    }

    /// A stream to the host, of batches of `len` elements.
    pub fn add_output_stream(
        &mut self,
        dtype: DType,
        len: usize,
        name: &str,
    ) -> Result<OutputStream> {
        self.add_stream(dtype, len, name).map(OutputStream)
    }

    fn add_port(&mut self, op: &'static str, tensor: &Tensor, name: &str) -> Result<Arc<Port>> {
        self.check_owns(tensor, op)?;
        let transfer = Transfer::new(tensor)?;
        self.keep_between_runs(op, &transfer)?;
        self.ports += 1;
        let (graph, name) = (self.identity.clone(), self.debug_name(name));
        Ok(Arc::new(Port { graph, serial: self.ports - 1, name, transfer }))
    }

    pub(super) fn keep_between_runs(
        &mut self,
        op: &'static str,
        transfer: &Transfer,
    ) -> Result<()> {
        if transfer
            .variables()
            .any(|id| matches!(self.variable(id).storage, Storage::Input | Storage::Output))
        {
            let needed = "unbound; the host already has a bound tensor in its own slice";
            return Err(Error::BadStorage { op, tensor: transfer.info.clone(), needed });
        }
        for id in transfer.variables() {
            if let storage @ Storage::Automatic = &mut self.variable_mut(id).storage {
                *storage = Storage::Persistent;
            }
        }
        Ok(())
    }

    fn bind(&mut self, op: &'static str, tensor: &Tensor, storage: Storage) -> Result<Slot> {
        self.check_owns(tensor, op)?;
        let refuse = |needed| Error::BadStorage { op, tensor: tensor.info(), needed };
        let id = tensor.leaves().first().map(|leaf| leaf.variable);
        if let Some(variable) = id.map(|id| self.variable_mut(id)) {
            if !tensor.is_contiguous() || tensor.len() != variable.len() {
                return Err(refuse("a whole variable in row-major order; bind a new one and copy"));
            }
            if !matches!(variable.storage, Storage::Automatic) {
                return Err(refuse(
                    "a variable that is not yet bound, shared or given to the host",
                ));
            }
            variable.storage = storage;
        }
        Ok(Slot { graph: self.identity.clone(), variable: id, info: tensor.info() })
    }

    fn add_stream(&mut self, dtype: DType, len: usize, name: &str) -> Result<StreamInfo> {
        let name = self.debug_name(name);
        element_count(&[len], &name)?;
        let batch = TensorInfo::new(name, dtype, &[len]);
        let stream = StreamInfo { graph: self.identity.clone(), number: self.streams.len(), batch };
        self.streams.push(stream.clone());
        Ok(stream)
    }
}

impl TensorInfo {
    /// An error unless `len` elements of type `T` are exactly this tensor.
    pub(crate) fn check_data<T: Element>(&self, len: usize) -> Result<()> {
        let needed: usize = self.shape().iter().product();
        if (T::DTYPE, len) == (self.dtype(), needed) {
            return Ok(());
        }
        let needed = format!("{needed} elements of type {}", self.dtype());
        Err(Error::BadHostData { tensor: self.clone(), needed, dtype: T::DTYPE, len })
    }
}
