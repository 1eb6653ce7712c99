//! A profile's blocks and events in the order of the programs' text.

use tilegraph::Profile;
use tilegraph::profile::{Block, Event};

/// One stop on a walk through the programs' text.
pub(crate) enum Visit<'a> {
    Enter(&'a Block),
    Event(&'a Event),
    Leave(&'a Block),
}

pub(crate) fn walk(profile: &Profile) -> Vec<Visit<'_>> {
    let (mut visits, mut open) = (Vec::new(), Vec::<&Block>::new());
    let mut blocks = profile.blocks().iter().peekable();
    for at in 0..=profile.events().len() {
        while let Some(block) = blocks.next_if(|block| block.events.start <= at) {
            visits.extend(open.drain(block.depth.min(open.len())..).rev().map(Visit::Leave));
            visits.push(Visit::Enter(block));
            open.push(block);
        }
        while let Some(block) = open.pop_if(|block| block.events.end <= at) {
            visits.push(Visit::Leave(block));
        }
        visits.extend(profile.events().get(at).map(Visit::Event));
    }
    visits
}
