//! An address for every variable.

use std::collections::HashMap;
use std::ops::Range;

use super::liveness::Lifetime;
use super::{CompileOptions, Time, placement};
use crate::arena::ALIGNMENT;
use crate::graph::{Storage, Variable};
use crate::{Error, Graph, Result};

/// The buffer that holds a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// Temporaries. A run borrows an arena.
    Arena,
    /// What one engine keeps between runs.
    State,
    /// The variable is a whole buffer: a constant, a shared tensor or the caller's slice.
    Own,
    /// Nothing uses it.
    Nowhere,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(crate) home: Home,
    /// In bytes.
    pub(crate) offset: usize,
}

/// A variable that a run must lock or be lent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub(crate) variable: usize,
    pub(crate) writes: bool,
}

#[derive(Debug)]
pub(crate) struct MemoryMap {
    pub(crate) addresses: Vec<Address>,
    pub(crate) arena_bytes: usize,
    pub(crate) state_bytes: usize,
    /// With poisoning on, the bytes of the arena that die at each time.
    pub(crate) deaths: Option<HashMap<Time, Vec<Range<usize>>>>,
}

pub(super) fn assign(
    graph: &Graph,
    lifetimes: &[Lifetime],
    options: &CompileOptions,
) -> Result<MemoryMap> {
    let size = |variable: &Variable| variable.bytes().next_multiple_of(ALIGNMENT);
    if graph
        .variables()
        .iter()
        .try_fold(0isize, |sum, v| sum.checked_add_unsigned(size(v)))
        .is_none()
    {
        return Err(Error::ProgramTooLarge {
            what: "bytes of variables",
            limit: isize::MAX as usize,
        });
    }
    let (mut addresses, mut state_bytes) = (Vec::new(), 0);
    let (mut temporaries, mut requests) = (Vec::new(), Vec::new());
    for (number, (variable, lifetime)) in graph.variables().iter().zip(lifetimes).enumerate() {
        let home = match (&variable.storage, lifetime) {
            (Storage::Automatic, Lifetime::Spans(spans)) if spans.is_empty() => Home::Nowhere,
            (Storage::Automatic, Lifetime::Spans(spans)) if options.reuse_memory => {
                temporaries.push(number);
                requests.push((size(variable), &spans[..]));
                Home::Arena
            }
            (Storage::Automatic | Storage::Persistent, _) => Home::State,
            _ => Home::Own,
        };
        addresses.push(Address { home, offset: if home == Home::State { state_bytes } else { 0 } });
        state_bytes += if home == Home::State { size(variable) } else { 0 };
    }
    let (mut arena_bytes, mut deaths) = (0, options.poison.then(HashMap::<_, Vec<_>>::new));
    for ((&number, &(size, spans)), offset) in
        temporaries.iter().zip(&requests).zip(placement::place(&requests))
    {
        addresses[number].offset = offset;
        arena_bytes = arena_bytes.max(offset + size);
        if let Some(deaths) = &mut deaths {
            spans
                .iter()
                .for_each(|span| deaths.entry(span.1).or_default().push(offset..offset + size));
        }
    }
    Ok(MemoryMap { addresses, arena_bytes, state_bytes, deaths })
}
