//! One profile of executables that are on the machine together.

use std::collections::HashSet;
use std::ops::Range;

use super::{BlockKind, Memory, Profile, Variable, findings, memory};
use crate::{Error, Result};

impl Profile {
    /// The profile of these programs and then `next`'s, as if they had been compiled together. What
    /// either keeps on a tile stays there during the other, and a shared tensor counts once. Its
    /// [samples](Self::samples) are not known.
    pub fn followed_by(&self, next: &Self) -> Result<Self> {
        if self.target() != next.target() || self.replicas() != next.replicas() {
            let [first, second] =
                [self, next].map(|it| format!("{} x {}", it.replicas(), it.target()));
            return Err(Error::BadProfile {
                problem: format!("one for {second} cannot follow one for {first}"),
            });
        }
        let (mut all, mut next) = (self.0.clone(), next.0.clone());
        let (start, mut programs) = (self.cycles().total(), self.programs().count()..);
        let later = |events: &mut Range<usize>| {
            *events = events.start + all.events.len()..events.end + all.events.len()
        };
        for block in &mut next.blocks {
            block.start = block.start.saturating_add(start);
            later(&mut block.events);
            if let Some(number) =
                (block.kind == BlockKind::Program).then(|| programs.next()).flatten()
            {
                block.name = format!("program {number}");
            }
        }
        next.variables.iter_mut().flat_map(|it| &mut it.live).for_each(later);
        for event in &mut next.events {
            (event.step, event.start) =
                (event.step + all.steps.len(), event.start.saturating_add(start));
            event.label = event.label.map(|label| label + all.labels.len());
        }
        let identity = |it: &Variable| it.shared.then(|| (it.name.clone(), it.shape.clone()));
        let known = HashSet::<_>::from_iter(all.variables.iter().filter_map(identity));
        next.variables.retain(|it| identity(it).is_none_or(|it| !known.contains(&it)));

        let code = |it: Memory| Memory {
            code: it.code,
            vertex_state: it.vertex_state,
            ..Memory::default()
        };
        let fixed = all.tiles.iter().zip(&next.tiles).map(|(first, second)| Memory {
            reserved: first.memory.reserved,
            ..code(first.memory).plus(code(second.memory))
        });
        let fixed = fixed.collect();
        all.samples = None;
        all.blocks.extend(next.blocks);
        all.events.extend(next.events);
        all.steps.extend(next.steps);
        all.labels.extend(next.labels);
        all.variables.extend(next.variables);
        all.tiles = memory::sweep(fixed, &all.variables, &all.steps, &mut all.events);
        let mut profile = Self(all);
        profile.0.findings = findings::find(&profile);
        Ok(profile)
    }
}
