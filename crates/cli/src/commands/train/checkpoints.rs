//! When checkpoints are read and written.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use ir::{DataOrder, Trainer};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::output::warn;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Checkpoints")]
pub(super) struct CheckpointFlags {
    /// Write the weights, the optimiser's state and the step here, at the end and on Ctrl-C
    #[arg(long, value_name = "FILE")]
    pub(super) checkpoint: Option<PathBuf>,
    /// Also write the checkpoint after every N steps
    #[arg(long, value_name = "N", requires = "checkpoint")]
    checkpoint_every: Option<NonZeroU64>,
    /// Go on from the checkpoint, or start afresh if there is none yet
    #[arg(long, requires = "checkpoint")]
    resume: bool,
}

impl CheckpointFlags {
    /// Refuses a checkpoint that would replace one of the run's other files.
    pub(super) fn check_is_none_of<'a>(
        &self,
        others: impl Iterator<Item = &'a Path>,
    ) -> Result<()> {
        let Some(path) = &self.checkpoint else { return Ok(()) };
        let whole = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        for other in others {
            ensure!(
                whole(other) != whole(path),
                "the checkpoint would replace {}; give it a file of its own",
                other.display()
            );
        }
        Ok(())
    }

    /// Returns whether a checkpoint was taken up.
    pub(super) fn resume(&self, trainer: &mut Trainer, order: Option<&DataOrder>) -> Result<bool> {
        match &self.checkpoint {
            Some(path) if self.resume && path.try_exists()? => {
                trainer.restore_checkpoint(path, order)?;
                Ok(true)
            }
            Some(path) if path.is_file() => {
                ensure!(
                    is_replaceable(path)
                        .with_context(|| format!("cannot read {}", path.display()))?,
                    "{} is not a checkpoint, and would be lost; give --checkpoint another file",
                    path.display()
                );
                let warning = "will be replaced; to go on from it, use --resume";
                warn(format_args!("{} {warning}", path.display()));
                Ok(false)
            }
            _ => Ok(false),
        }
    }

    pub(super) fn is_due(&self, steps: u64) -> bool {
        self.checkpoint_every.is_some_and(|every| steps.is_multiple_of(every.get()))
    }

    pub(super) fn save(&self, trainer: &mut Trainer, order: Option<&DataOrder>) -> Result<()> {
        Ok(self.checkpoint.iter().try_for_each(|path| trainer.save_checkpoint(path, order))?)
    }

    /// A flag that Ctrl-C or a request to end sets, if there is a checkpoint to write first. A
    /// second one ends the program at once.
    pub(super) fn watch_for_interruption(&self) -> Result<Arc<AtomicBool>> {
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM].into_iter().filter(|_| self.checkpoint.is_some()) {
            flag::register_conditional_default(signal, interrupted.clone())?;
            flag::register(signal, interrupted.clone())?;
        }
        Ok(interrupted)
    }
}

/// Whether a file is empty, or names the checkpoint format near its start, as one of any run does.
fn is_replaceable(path: &Path) -> std::io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(4096).read_to_end(&mut start)?;
    let names_format =
        String::from_utf8_lossy(&start).contains(r#""format":"tilegraph-checkpoint""#);
    Ok(start.is_empty() || names_format)
}
