//! The proof that lets vertices run on any threads with no locks.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::effects::Touch;
use crate::algebra::{Index, Meter, Set, first_overlap, intersects};
use crate::tensor::VariableId;
use crate::vertex::Access;

/// The numbers of a write and of another use that share an element with it, if there are any.
///
/// Two fields of one vertex count as well: each becomes a Rust reference, and a `&mut` is unique.
pub(super) fn find_conflict(touches: &[Touch], meter: &Meter) -> Option<(usize, usize)> {
    let mut writes = IndexMap::<VariableId, (Vec<Set>, Vec<usize>), RandomState>::default();
    for (number, touch) in touches.iter().enumerate().filter(|(_, t)| t.access != Access::In) {
        let (sets, writers) = writes.entry(touch.variable).or_default();
        sets.extend(touch.elements.clone().separated());
        writers.resize(sets.len(), number);
    }
    let indexes: Vec<Index> = writes.values().map(|(sets, _)| Index::new(sets.iter())).collect();
    for ((sets, writers), index) in writes.values().zip(&indexes) {
        if let Some((first, second)) = first_overlap(sets, index, meter) {
            return Some((writers[first], writers[second]));
        }
    }
    let mut reads = touches.iter().enumerate().filter(|(_, touch)| touch.access == Access::In);
    reads.find_map(|(reader, touch)| {
        let (variable, _, (sets, writers)) = writes.get_full(&touch.variable)?;
        let near = indexes[variable].candidates(&touch.elements).into_iter();
        let write = near.filter(|&write| intersects(&touch.elements, &sets[write], meter)).min()?;
        Some((writers[write], reader))
    })
}
