//! When checkpoints are read and written.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use formats::WriteLock;
use ir::{DataOrder, Ranks, Trainer};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::output::warn;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Checkpoints")]
pub(super) struct CheckpointFlags {
    /// Write the weights, the optimiser's state and the step here, at the end, on Ctrl-C and on a hang-up
    #[arg(long, value_name = "FILE")]
    pub(super) checkpoint: Option<PathBuf>,
    /// Also write the checkpoint after every N steps [default: under MPI, about every minute]
    #[arg(long, value_name = "N", requires = "checkpoint")]
    checkpoint_every: Option<NonZeroU64>,
    /// Go on from the checkpoint, or start afresh if there is none yet
    #[arg(long, requires = "checkpoint")]
    resume: bool,
}

impl CheckpointFlags {
    /// Keeps other runs from the checkpoint, and refuses to lose a file that is there.
    pub(super) fn claim(&self, may_replace: bool) -> Result<Option<WriteLock>> {
        let Some(path) = &self.checkpoint else { return Ok(None) };
        let name = path.display();
        let lock = WriteLock::try_new(path)?.with_context(|| {
            format!("another run is writing {name}; wait for it, or give --checkpoint another file")
        })?;
        if !self.resume && path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
            ensure!(
                Trainer::is_checkpoint(path),
                "{name} is not a checkpoint, and would be lost; give --checkpoint another file"
            );
            ensure!(
                may_replace,
                "the checkpoint {name} exists; go on from it with --resume, or replace it with --force"
            );
        }
        Ok(Some(lock))
    }

    pub(super) fn check_room(&self, trainer: &Trainer) -> Result<()> {
        let bytes = trainer.state().map(|(_, info)| info.bytes() as u64).sum();
        Ok(self.checkpoint.iter().try_for_each(|path| formats::check_writable(path, bytes))?)
    }

    pub(super) fn will_resume(&self) -> bool {
        self.resume && self.checkpoint.as_ref().is_some_and(|it| it.exists())
    }

    /// Returns whether a checkpoint was taken up.
    pub(super) fn resume(&self, trainer: &mut Trainer, order: Option<&DataOrder>) -> Result<bool> {
        let Some(path) = self.checkpoint.as_ref().filter(|_| self.resume) else { return Ok(false) };
        let exists = path.try_exists()?;
        if exists {
            trainer.restore_checkpoint(path, order)?;
        } else {
            warn(format_args!(
                "there is no checkpoint {} yet, so training starts afresh",
                path.display()
            ));
        }
        Ok(exists)
    }

    pub(super) fn writer<'a>(&'a self, order: Option<&'a DataOrder>, ranks: &Ranks) -> Writer<'a> {
        let (path, every) =
            (self.checkpoint.as_deref().filter(|_| ranks.rank() == 0), self.checkpoint_every);
        let next = (ranks.count() > 1 && every.is_none()).then(Instant::now);
        Writer { path, order, every, next }
    }
}

/// Writes the leader's checkpoints.
pub(super) struct Writer<'a> {
    path: Option<&'a Path>,
    order: Option<&'a DataOrder>,
    every: Option<NonZeroU64>,
    /// When the next is due, if that goes by the clock. Open MPI kills a job a second after it asks it to end,
    /// which is too soon to finish a long step and write a large file.
    next: Option<Instant>,
}

impl Writer<'_> {
    pub(super) fn is_due(&self, steps: u64) -> bool {
        self.every.is_some_and(|every| steps.is_multiple_of(every.get()))
            || self.next.is_some_and(|it| Instant::now() >= it)
    }

    pub(super) fn save(&mut self, trainer: &mut Trainer) -> Result<()> {
        let started = Instant::now();
        self.path.iter().try_for_each(|path| trainer.save_checkpoint(path, self.order))?;
        // Writing takes at most a twentieth of the time.
        self.next =
            self.next.map(|_| started + Duration::from_secs(60).max(20 * started.elapsed()));
        Ok(())
    }
}

/// A flag that Ctrl-C, a request to end or a hang-up sets, so that the run can be written first. A
/// second Ctrl-C or request ends the program at once.
pub(super) fn watch_for_interruption() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, interrupted.clone())?;
        flag::register(signal, interrupted.clone())?;
    }
    // A terminal that closes may send this twice.
    #[cfg(unix)]
    if !ignores_hang_ups() {
        flag::register(signal_hook::consts::SIGHUP, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// Whether the run was started under `nohup`, and so must outlive its terminal. Where the system
/// does not tell, the sign of that is that errors go to no terminal.
#[cfg(unix)]
fn ignores_hang_ups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    match ignored.and_then(|signals| u128::from_str_radix(signals.trim(), 16).ok()) {
        Some(signals) => signals >> (signal_hook::consts::SIGHUP - 1) & 1 == 1,
        None => !std::io::IsTerminal::is_terminal(&std::io::stderr()),
    }
}
