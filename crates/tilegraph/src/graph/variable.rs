//! What a graph knows about each variable.

use std::sync::Arc;

use crate::TensorInfo;
use crate::algebra::{Meter, RegionMap, Set};
use crate::arena::{Buffer, SharedBuffer};
use crate::mapping::positions_by_tile;

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub(crate) info: TensorInfo,
    /// The machine's tile for each element that has one. Clones share it until one is remapped.
    pub(crate) tiles: Arc<RegionMap<u32>>,
    pub(crate) storage: Storage,
    /// Whether it lies in the DRAM of its tiles' chips.
    pub(crate) is_off_chip: bool,
    /// Whether each replica keeps only its share.
    pub(crate) is_sharded: bool,
}

/// Where a variable's values are kept.
#[derive(Clone, Debug)]
pub(crate) enum Storage {
    /// In the arena if liveness allows, and otherwise in the engine.
    Automatic,
    /// In the engine, because the host reads or writes it.
    Persistent,
    Constant(Arc<Buffer>),
    Shared(Arc<SharedBuffer>),
    /// In a slice that the caller lends to each run, for reading.
    Input,
    /// In a slice that the caller lends to each run, for reading and writing.
    Output,
}

impl Variable {
    pub(crate) fn len(&self) -> usize {
        self.info.shape().iter().product()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len() * self.info.dtype().size()
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.tiles.members() == self.len() as i64
    }

    /// Whether each of a canonical set of elements has a tile.
    pub(crate) fn is_mapped_over(&self, elements: &Set, meter: &Meter) -> bool {
        self.is_mapped()
            || elements.clone().separated().iter().all(|set| {
                let mut mapped = 0;
                positions_by_tile(&set.identity(), &self.tiles, meter, |_, part| {
                    mapped += part.len()
                });
                mapped == set.len()
            })
    }
}
