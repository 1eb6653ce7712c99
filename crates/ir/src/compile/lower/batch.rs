//! Many copies in few steps.
//!
//! Each step takes code and a sync on every tile that works in it, so a call that copied its
//! arguments one by one would cost as much as the nodes that it stands for.

use indexmap::IndexMap;
use tilegraph::{Program, Sequence, Tensor};

use crate::Result;

/// Adds steps that have the effect of these `[from, to]` copies, made in order.
pub(super) fn add_copies(copies: &[[Tensor; 2]], program: &mut Sequence) -> Result<()> {
    // Flattening would lose an extent, and its count may be one of the earlier copies.
    let is_plain = |copy: &[Tensor; 2]| !copy.iter().any(Tensor::has_extents);
    for run in copies.chunk_by(|first, second| is_plain(first) && is_plain(second)) {
        let mut by_type = IndexMap::<_, Vec<_>>::new();
        run.iter().for_each(|copy| by_type.entry(copy[0].dtype()).or_default().push(copy));
        by_type.values().try_for_each(|copies| add_together(copies, program))?;
    }
    Ok(())
}

fn add_together(copies: &[&[Tensor; 2]], program: &mut Sequence) -> Result<()> {
    if let [[from, to]] = copies {
        program.add(Program::copy(from, to)?);
        return Ok(());
    }
    let joined = |end: usize| {
        Tensor::concat(&Vec::from_iter(copies.iter().map(|copy| copy[end].flatten())), 0)
    };
    let (from, to) = (joined(0)?, joined(1)?);
    if to.is_writable() && !from.intersects(&to) {
        program.add(Program::copy(&from, &to)?);
        return Ok(());
    }
    // One copy writes what another uses, so their order matters.
    let (first, second) = copies.split_at(copies.len() / 2);
    add_together(first, program)?;
    add_together(second, program)
}
