//! What a step costs on its target.

use tilegraph::Profile;

use super::Trainer;
use crate::Session;

impl Trainer {
    /// The memory, exchange and cycles of one replica in a whole step: its
    /// [micro-batches](crate::Training::micro_batches), or else one run of the graph, and then the update.
    /// It knows its [samples](Profile::samples), unless the inputs have no dimension of them.
    pub fn profile(&self) -> Profile {
        self.joined(self.sessions().map(|session| session.profile().clone()))
    }

    /// That profile, with the times that [timed](Self::set_timing) steps have measured on this CPU.
    pub fn timed_profile(&self) -> Profile {
        self.joined(self.sessions().map(Session::timed_profile))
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

    fn joined(&self, profiles: impl Iterator<Item = Profile>) -> Profile {
        let whole =
            profiles.reduce(|all, next| all.followed_by(&next).expect("they have one target"));
        let runs = self.options.batches.unwrap_or(1).saturating_mul(self.options.replicas);
        let samples = self.plan.rows.map(|rows| rows.saturating_mul(runs));
        samples.into_iter().fold(whole.expect("a trainer has a session"), Profile::with_samples)
    }
}
