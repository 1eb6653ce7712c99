//! From compiled programs to a profile.

use super::timeline::Timeline;
use super::{Contents, Measured, Profile, findings, json, memory};
use crate::compile::{Compiled, Time};

/// A profile, and the times under which an engine clocks its events and blocks.
pub(crate) struct Analysis {
    pub(crate) profile: Profile,
    event_clocks: Vec<Time>,
    block_clocks: Vec<Time>,
}

impl Analysis {
    pub(crate) fn new(compiled: &Compiled) -> Self {
        let Timeline { accountant, steps, mut events, blocks, event_times, block_times, .. } =
            Timeline::new(compiled);
        let (event_times, event_clocks): (Vec<_>, _) = event_times.into_iter().unzip();
        let variables = memory::variables(compiled, &event_times);
        let tiles = memory::sweep(accountant.into_fixed_memory(), &variables, &steps, &mut events);
        let mut profile = Profile(Contents {
            version: json::VERSION,
            target: (*compiled.target).clone(),
            replicas: compiled.replicas,
            samples: None,
            labels: compiled.labels.clone(),
            findings: Vec::new(),
            blocks,
            events,
            steps,
            variables,
            tiles,
        });
        profile.0.findings = findings::find(&profile);
        Self { profile, event_clocks, block_clocks: block_times }
    }

    /// The profile with an engine's measurements, of which there is one for each time or none.
    pub(crate) fn measured(&self, clocks: &[Measured]) -> Profile {
        let mut contents = self.profile.0.clone();
        let read = |time: Time| clocks.get(time as usize).copied().filter(|m| m.executions > 0);
        for (event, &time) in contents.events.iter_mut().zip(&self.event_clocks) {
            event.measured = read(time);
            if let Some(Measured { executions, nanoseconds }) = event.measured {
                let step = &mut contents.steps[event.step];
                step.measured.get_or_insert_default().add(executions, nanoseconds);
            }
        }
        for (block, &time) in contents.blocks.iter_mut().zip(&self.block_clocks) {
            block.measured = read(time);
        }
        Profile(contents)
    }
}
