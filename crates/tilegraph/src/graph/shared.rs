//! Weights that several graphs, executables and engines use in one copy.

use std::sync::Arc;

use kernels::Element;

use super::{Storage, Transfer, Variable};
use crate::arena::SharedBuffer;
use crate::tensor::Leaf;
use crate::{Error, Graph, Result, Tensor};

/// A tensor with memory of its own, in the layout that its graph gave it.
///
/// Every engine of every graph that has it sees the same values. Runs that only read it go on side
/// by side. A run that writes it, or a call of [`write`](Self::write), waits for the others, so
/// neither may be started from inside a codelet or a stream's callback of a run that uses it.
///
/// ```
/// # use tilegraph::{DType, Engine, Graph, Sequence, Target};
/// let mut first = Graph::new(Target::host());
/// let weights = first.add_mapped_variable(DType::F32, [2], "weights")?;
/// let shared = first.share(&weights)?;
/// shared.write(&[1.5f32, 2.5])?;
///
/// let mut second = Graph::new(Target::host());
/// let imported = second.import(&shared)?;
/// let reversed = second.host_read(&imported.reverse(0)?, "reversed")?;
/// let mut engine = Engine::new(&second.compile(Sequence::new())?)?;
/// assert_eq!(engine.read::<f32>(&reversed)?, [2.5, 1.5]);
/// # Ok::<(), tilegraph::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SharedTensor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    tensor: Tensor,
    variable: Variable,
    buffer: Arc<SharedBuffer>,
    transfer: Transfer,
}

impl SharedTensor {
    /// Sets the values, given in row-major order. They start as zeros.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        self.0.transfer.info.check_data::<T>(values.len())?;
        self.0.buffer.scatter(&self.0.transfer, bytemuck::cast_slice(values))
    }

    /// The values in row-major order.
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        self.0.transfer.info.check_data::<T>(self.0.tensor.len())?;
        let mut values = crate::arena::zeroed_vec(self.0.tensor.len(), self.0.tensor.name())?;
        self.0.buffer.gather(&self.0.transfer, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}

impl Graph {
    /// Gives the variable under `tensor` memory that outlives any one engine. The tensor is a
    /// writable view of a single variable.
    pub fn share(&mut self, tensor: &Tensor) -> Result<SharedTensor> {
        const OP: &str = "share";
        self.check_owns(tensor, OP)?;
        tensor.check_writable(OP)?;
        let refuse = |needed| Error::BadStorage { op: OP, tensor: tensor.info(), needed };
        let transfer = Transfer::new(tensor)?;
        let id =
            transfer.variables().next().filter(|&id| transfer.variables().all(|other| other == id));
        let id = id.ok_or_else(|| refuse("a view of exactly one variable"))?;
        let variable = &mut self.variables[id.index()];
        let buffer = match &variable.storage {
            Storage::Automatic => Arc::new(self.slabs.take(variable.bytes(), tensor.name())?),
            Storage::Shared(buffer) => buffer.clone(),
            _ => return Err(refuse("a variable that is not yet bound or given to the host")),
        };
        variable.storage = Storage::Shared(buffer.clone());
        let (tensor, variable) = (tensor.without_extents(), variable.clone());
        self.shared.insert(Arc::as_ptr(&buffer).addr(), id.index());
        Ok(SharedTensor(Arc::new(Shared { tensor, variable, buffer, transfer })))
    }

    /// A shared tensor as a tensor of this graph. It has the tiles that it had when it was shared,
    /// or none if the target lacks some of them.
    pub fn import(&mut self, shared: &SharedTensor) -> Result<Tensor> {
        let Shared { tensor, variable, buffer, .. } = &*shared.0;
        // Two variables over one buffer would hide races from the compiler.
        let address = Arc::as_ptr(buffer).addr();
        let number = self.shared.get(&address).copied().unwrap_or(self.variables.len());
        let (name, shape) = (variable.info.name().clone(), variable.info.shape());
        if number == self.variables.len() {
            self.add_stored(variable.info.dtype(), shape, name.clone(), variable.storage.clone())?;
            self.shared.insert(address, number);
            if variable.tiles.iter().all(|(_, tile)| (tile as usize) < self.target.tiles()) {
                self.variables[number].tiles = variable.tiles.clone();
            }
        }
        let id = crate::tensor::VariableId { number: number as u32, constant: false };
        let leaves =
            tensor.leaves().into_iter().map(|leaf| Leaf { variable: id, ..leaf }).collect();
        Ok(Tensor::whole(&self.identity, name, tensor.dtype(), shape, id).with_leaves(
            tensor.shape(),
            leaves,
            false,
        ))
    }
}
