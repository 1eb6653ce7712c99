//! How many chips a program needs, and which settings make it fit.

use tilegraph::{Executable, Profile, Target};

use crate::{OptimizerState, Result};

/// The search ends once this many more chips in a row have not relieved the fullest tile.
const PATIENCE: usize = 3;
const MAX_CHIPS: usize = 64;
/// Each trial compiles the model.
const MAX_TRIALS: usize = 16;
/// Products gain little room below this, and lose much speed.
const LEAST_PROPORTION: f64 = 0.1;

/// The fewest chips of `target`'s kind on which no tile overflows, with what was compiled for them.
/// There may be none, as when one operator overflows a chip by itself.
///
/// `compile` is called for one count after another, and must
/// [allow overflows](tilegraph::CompileOptions::allow_out_of_memory).
pub fn fewest_chips(
    target: &Target,
    mut compile: impl FnMut(Target) -> Result<Executable>,
) -> Result<Option<Executable>> {
    let mut last = None;
    let chips = Fit::new(1).fewest_chips(|fit| -> Result<_> {
        Ok(last.insert(compile(target.clone().with_chips(fit.chips)?)?).profile().clone())
    })?;
    Ok(chips.and(last))
}

/// The settings that decide whether a model fits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fit {
    /// The chips of one replica.
    pub chips: usize,
    /// The most that it may have. It is 64 at first.
    pub max_chips: usize,
    /// The [memory proportion](crate::SessionOptions::memory_proportion) of every chip, or with `None` the caller's own.
    pub memory_proportion: Option<f64>,
    /// The samples in one micro-batch. The search leaves `None` as it is, here and below.
    pub micro_batch: Option<usize>,
    /// Whether training [recomputes](crate::SessionOptions::recompute).
    pub recompute: Option<bool>,
    /// Where training keeps its optimiser's state.
    pub optimizer_state: Option<OptimizerState>,
    /// Whether inference has the [precision](crate::SessionOptions::precision) `f16`. That changes results, so it is the last resort.
    pub is_half: Option<bool>,
}

impl Fit {
    /// Settings of which only the chips and the memory proportion may change. Set the other fields to free them.
    pub fn new(chips: usize) -> Self {
        Self {
            chips,
            max_chips: MAX_CHIPS,
            memory_proportion: None,
            micro_batch: None,
            recompute: None,
            optimizer_state: None,
            is_half: None,
        }
    }

    /// The [fewest chips](fewest_chips) that fit with the other settings as they are.
    pub fn fewest_chips<E>(
        self,
        mut compile: impl FnMut(&Self) -> Result<Profile, E>,
    ) -> Result<Option<usize>, E> {
        let (mut least, mut in_vain) = (u64::MAX, 0);
        for chips in 1..=self.max_chips {
            let profile = compile(&Self { chips, ..self })?;
            if profile.fits() {
                return Ok(Some(chips));
            }
            let fullest = profile.max_tile_memory().total();
            (least, in_vain) = if fullest < least { (fullest, 0) } else { (least, in_vain + 1) };
            if in_vain == PATIENCE {
                break;
            }
        }
        Ok(None)
    }

    /// From these settings, which gave the `overflowing` profile, finds some whose profile fits, and returns both.
    ///
    /// Each trial changes the one setting that bears most on the fullest tile, and adds chips only if nothing else is
    /// likely to do. Changes that later ones have made needless are then undone. `compile` must [allow overflows](tilegraph::CompileOptions::allow_out_of_memory).
    pub fn search<E>(
        mut self,
        overflowing: &Profile,
        mut compile: impl FnMut(&Self) -> Result<Profile, E>,
    ) -> Result<Option<(Self, Profile)>, E> {
        let (start, mut profile, mut in_vain) = (self, overflowing.clone(), 0);
        let (mut overflowed, mut may_shrink) = (vec![start], true);
        for _ in 0..MAX_TRIALS {
            let mut next = self.relieved(&profile, may_shrink || self.chips >= self.max_chips);
            if next.chips > self.max_chips.max(self.chips) || in_vain == PATIENCE {
                if self.is_half != Some(false) {
                    break;
                }
                (next, in_vain) = (Self { is_half: Some(true), ..start }, 0);
            }
            let tried = compile(&next)?;
            if tried.fits() {
                return next.with_fewest_changes(tried, &overflowed, compile).map(Some);
            }
            overflowed.push(next);
            let [before, after] = [&profile, &tried].map(|it| it.max_tile_memory().total());
            in_vain += usize::from(next.chips > self.chips && after >= before);
            // A micro-batch is at least halved, so all smaller ones together would save no more than this one did.
            let capacity = tried.target().bytes_per_tile().map_or(u64::MAX, |bytes| bytes as u64);
            may_shrink = next.micro_batch >= self.micro_batch
                || before.saturating_sub(after) >= after.saturating_sub(capacity);
            (self, profile) = (next, tried);
        }
        Ok(None)
    }

    /// Takes back each change that costs speed, if the model fits without it. The search began
    /// with the first of the settings that `overflowed`.
    fn with_fewest_changes<E>(
        mut self,
        mut profile: Profile,
        overflowed: &[Self],
        mut compile: impl FnMut(&Self) -> Result<Profile, E>,
    ) -> Result<(Self, Profile), E> {
        let (start, mut known) = (overflowed[0], overflowed.to_vec());
        let mut attempt = |fit: &mut Self, change: &dyn Fn(&mut Self)| {
            let mut trial = *fit;
            change(&mut trial);
            if trial != *fit && !known.contains(&trial) {
                known.push(trial);
                let tried = compile(&trial)?;
                if tried.fits() {
                    (*fit, profile) = (trial, tried);
                }
            }
            Ok(())
        };
        for earlier in overflowed {
            attempt(&mut self, &|it| it.micro_batch = it.micro_batch.max(earlier.micro_batch))?;
        }
        attempt(&mut self, &|it| it.memory_proportion = start.memory_proportion)?;
        attempt(&mut self, &|it| it.recompute = start.recompute)?;
        attempt(&mut self, &|it| it.optimizer_state = start.optimizer_state)?;
        Ok((self, profile))
    }

    fn relieved(self, profile: &Profile, may_shrink: bool) -> Self {
        let (memory, target) = (profile.max_tile_memory(), profile.target());
        let capacity = target.bytes_per_tile().unwrap_or(usize::MAX) as f64;
        let (passing, buffers) =
            (memory.temporaries as f64 + memory.buffers as f64, memory.buffers as f64);
        let excess = memory.total() as f64 - capacity;
        // What is always live includes a pipeline's stashes, which are no weights.
        let weights =
            profile.variables_on(profile.fullest_tile()).into_iter().filter(|it| it.0.shared);
        let weights =
            weights.map(|it| it.1 as f64).sum::<f64>() + (memory.code + memory.vertex_state) as f64;
        let is_full = weights > 0.85 * capacity;
        let proportion = self.memory_proportion.unwrap_or(0.6);
        let is_mostly_buffers = passing > excess && 4.0 * buffers > excess;
        if self.optimizer_state == Some(OptimizerState::OnChip) && weights > 0.6 * capacity {
            Self { optimizer_state: Some(OptimizerState::OffChip), ..self }
        } else if !is_full && self.recompute == Some(false) {
            Self { recompute: Some(true), ..self }
        } else if !is_full && is_mostly_buffers && proportion > LEAST_PROPORTION {
            let room = ((passing - excess) / capacity).min(proportion / 2.0);
            Self {
                memory_proportion: Some(((room * 20.0).floor() / 20.0).max(LEAST_PROPORTION)),
                ..self
            }
        } else if let (true, Some(samples @ 2..)) = (may_shrink && !is_full, self.micro_batch) {
            let parts =
                ((memory.total() as f64 - weights) / (capacity - weights)).ceil().max(2.0) as usize;
            Self { micro_batch: Some(samples.div_ceil(parts.next_power_of_two())), ..self }
        } else {
            let needed = profile.total_memory().always_live as f64
                / (0.8 * capacity * target.tiles_per_chip() as f64);
            Self { chips: (needed.ceil() as usize).max(self.chips + 1), ..self }
        }
    }
}
