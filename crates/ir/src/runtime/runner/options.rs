//! Choices about how a model is run at any shapes.

use crate::SessionOptions;

/// Options for a [`Runner`](crate::Runner).
#[derive(Clone, Debug)]
#[must_use]
pub struct RunnerOptions {
    pub(super) session: SessionOptions,
    pub(super) pack_sequences: bool,
    pub(super) max_programs: usize,
}

impl RunnerOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self { session: SessionOptions::new(), pack_sequences: false, max_programs: 32 }
    }

    /// The target, the threads and all else about each program. A run is always one batch.
    pub fn session_options(self, session: SessionOptions) -> Self {
        Self { session, ..self }
    }

    /// Whether to run a transformer on the real tokens of a padded batch only. The default is not to.
    ///
    /// Real positions get the same values, and padded ones zeros. A position is padding if the
    /// attention's mask hides it, by lowering its score by 5,000 or more. Where the model or the
    /// mask does not allow this, the batch runs padded, and
    /// [`PreparedRun::why_padded`](crate::PreparedRun::why_padded) says why.
    pub fn pack_sequences(self, pack_sequences: bool) -> Self {
        Self { pack_sequences, ..self }
    }

    /// How many compiled programs to keep, 32 by default. The one that was used longest ago makes
    /// way.
    pub fn max_programs(self, max_programs: usize) -> Self {
        Self { max_programs, ..self }
    }
}

impl Default for RunnerOptions {
    fn default() -> Self {
        Self::new()
    }
}
