//! What a step costs on its target.

use tilegraph::Profile;

use super::Trainer;
use crate::Session;

impl Trainer {
    /// The memory, exchange and cycles of one replica in a whole step: its
    /// [micro-batches](crate::Training::micro_batches), or else one run of the graph, and then the update.
    pub fn profile(&self) -> Profile {
        joined(self.sessions().map(|session| session.profile().clone()))
    }

    /// That profile, with the times that [timed](Self::set_timing) steps have measured on this CPU.
    pub fn timed_profile(&self) -> Profile {
        joined(self.sessions().map(Session::timed_profile))
    }

    /// Whether steps measure their times. Either value forgets the measurements so far.
    pub fn set_timing(&mut self, timing: bool) {
        let stages = std::iter::once(&mut self.running).chain(&mut self.applying);
        stages.for_each(|stage| stage.session.set_timing(timing));
    }

    /// The most bytes that any tile needs in that profile.
    pub fn max_tile_memory(&self) -> u64 {
        self.profile().max_tile_memory().total()
    }

    /// The samples of all the replicas in the step that the profile shows.
    pub fn profiled_samples(&self) -> usize {
        let runs = self.options.batches.unwrap_or(1).saturating_mul(self.options.replicas);
        runs.saturating_mul(self.plan.rows.unwrap_or(1))
    }
}

fn joined(profiles: impl Iterator<Item = Profile>) -> Profile {
    let whole = profiles.reduce(|all, next| all.followed_by(&next).expect("they have one target"));
    whole.expect("a trainer has a session")
}
