//! A view resolved for one field of one vertex.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use kernels::{Layout, MAX_RANK};

use super::{Access, Field};
use crate::arena::ALIGNMENT;
use crate::graph::{Place, Transfer};
use crate::tensor::{Limit, VariableId};
use crate::{Error, Result, Tensor};

/// A large model has millions of these, so the common case is a few words.
#[derive(Debug)]
pub(crate) struct Connection {
    /// The number of the layout that the codelet sees, among the compute set's.
    pub(crate) layout: u32,
    pub(crate) source: Source,
    pub(crate) limits: Option<Box<[Limit]>>,
}

#[derive(Debug)]
pub(crate) enum Source {
    /// There are no positions.
    Empty,
    /// The codelet works on the variable itself, from this element.
    Direct { variable: VariableId, offset: usize },
    /// The codelet works on a row-major copy, at this byte of the thread's scratch.
    Gathered { transfer: Box<Transfer>, at: usize },
}

impl Connection {
    /// Checks `tensor` against `field`. A gather takes its room from the end of `scratch` bytes.
    pub(super) fn new(
        op: &dyn std::fmt::Display,
        field: &Field,
        tensor: &Tensor,
        layouts: &mut IndexSet<Layout, RandomState>,
        scratch: &mut usize,
    ) -> Result<Self> {
        if tensor.dtype() != field.dtype {
            return Err(Error::TypeMismatch {
                op: op.to_string(),
                tensor: tensor.info(),
                expected: field.dtype,
            });
        }
        if tensor.rank() > MAX_RANK {
            return Err(Error::FieldRank { op: op.to_string(), tensor: tensor.info() });
        }
        if field.access != Access::In {
            tensor.check_writable(op)?;
        }
        // Shortening any but the outermost dimension leaves gaps.
        let leaves_gaps = |limit: &Limit| {
            limit.along.is_some_and(|(dim, ..)| tensor.shape()[..dim].iter().any(|&size| size > 1))
        };
        let limits =
            tensor.limits().filter(|all| !(field.contiguous && all.iter().any(leaves_gaps)));
        let limits = limits
            .ok_or_else(|| Error::FieldExtent { op: op.to_string(), tensor: tensor.info() })?;

        let (layout, source) = match direct(tensor)? {
            Some(Place { variable, offset, layout })
                if !field.contiguous || layout.is_contiguous() =>
            {
                (layout, Source::Direct { variable, offset })
            }
            _ if tensor.is_empty() => (Layout::row_major(tensor.shape())?, Source::Empty),
            _ => {
                let (transfer, at) = (Box::new(Transfer::new(tensor)?), *scratch);
                *scratch = at.saturating_add(transfer.bytes().next_multiple_of(ALIGNMENT));
                (Layout::row_major(tensor.shape())?, Source::Gathered { transfer, at })
            }
        };
        let limits = (!limits.is_empty()).then(|| limits.into());
        Ok(Self { layout: layouts.insert_full(layout).0 as u32, source, limits })
    }

    /// The same connection for another vertex, unless it needs scratch of that vertex's own.
    pub(super) fn repeat(&self) -> Option<Self> {
        let Source::Direct { variable, offset } = self.source else { return None };
        let source = Source::Direct { variable, offset };
        Some(Self { layout: self.layout, source, limits: self.limits.clone() })
    }

    pub(crate) fn limits(&self) -> &[Limit] {
        self.limits.as_deref().unwrap_or_default()
    }
}

fn direct(tensor: &Tensor) -> Result<Option<Place>> {
    let Some(leaf) = tensor.only_leaf() else { return Ok(None) };
    let Some(strides) = leaf.strides(tensor.shape()) else { return Ok(None) };
    let layout = Layout::new(tensor.shape(), &strides)?;
    Ok(Some(Place { variable: leaf.variable, offset: leaf.map.base[1] as usize, layout }))
}
