//! The flags of every command that compiles a graph.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use ir::{DType, SessionOptions, WeightType};
use tilegraph::{CompileOptions, Target};

use super::PlanFlags;
use super::values::{byte_size, find_target};

const HEADING: &str = "Compiling and running";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = HEADING)]
pub(crate) struct JobFlags {
    /// The machine to plan for: host, mk1, mk2, bow, c600 or a FILE.toml. The result is computed
    /// on this one [default: host, unless the command says otherwise]
    #[arg(long)]
    pub(crate) target: Option<PathBuf>,
    /// The number of chips
    #[arg(long, value_name = "N")]
    pub(crate) ipus: Option<usize>,
    /// The tiles on each chip [default: the target's own]
    #[arg(long, value_name = "N")]
    pub(crate) tiles: Option<usize>,
    /// The number of threads [default: the cores that this process may use]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<NonZeroUsize>,
    /// The most memory for tensors on this machine, such as 8G or 512MiB [default: all that the
    /// machine or its container has]
    #[arg(long, value_name = "SIZE", value_parser = byte_size)]
    pub(crate) host_memory: Option<usize>,
    /// Plan and compile, but do not run
    #[arg(long)]
    compile_only: bool,
    /// Go on although a tile needs more memory than it has
    #[arg(long)]
    pub(crate) allow_out_of_memory: bool,
    /// Print the profile: memory, exchange and cycles on the target, and times on this CPU
    #[arg(long)]
    pub(crate) profile: bool,
    /// Write profile.json, profile.html and trace.json in this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) profile_dir: Option<PathBuf>,
    /// Print one JSON object in place of the text
    #[arg(long)]
    pub(crate) json: bool,
}

impl JobFlags {
    pub(crate) fn target(&self) -> Result<Target> {
        self.target_or(Target::host())
    }

    /// The target of a command whose default is not the host.
    pub(crate) fn target_or(&self, default: Target) -> Result<Target> {
        let mut target = self.target.as_deref().map_or(Ok(default), find_target)?;
        if let Some(tiles) = self.tiles {
            target = target.with_tiles_per_chip(tiles)?;
        }
        Ok(if let Some(chips) = self.ipus { target.with_chips(chips)? } else { target })
    }

    /// An overflow is left for [`Job::compiled`](crate::job::Job::compiled) to refuse, which first reports the profile.
    pub(crate) fn compile_options(&self) -> CompileOptions {
        CompileOptions::new().allow_out_of_memory(true)
    }

    /// For a command that has no profile to report before it refuses an overflow.
    pub(crate) fn strict_compile_options(&self) -> CompileOptions {
        CompileOptions::new().allow_out_of_memory(self.allow_out_of_memory)
    }

    pub(crate) fn session_options(
        &self,
        target: Target,
        compiler: &CompilerFlags,
    ) -> SessionOptions {
        let options = SessionOptions::new().target(target).compile_options(self.compile_options());
        let options = compiler.plans.apply(options.fusion(!compiler.no_fusion));
        self.threads.into_iter().fold(options, |options, threads| options.threads(threads.get()))
    }

    pub(crate) fn runs(&self) -> bool {
        !self.compile_only
    }

    pub(crate) fn wants_profile(&self) -> bool {
        self.profile || self.profile_dir.is_some()
    }
}

/// How a model is compiled.
#[derive(Debug, clap::Args)]
pub(crate) struct CompilerFlags {
    /// Compute each of the model's operators as it is written, recognising and fusing nothing
    #[arg(long, help_heading = HEADING)]
    no_fusion: bool,
    #[command(flatten)]
    pub(crate) plans: PlanFlags,
}

/// Flags that give inference fewer bits than its model has.
#[derive(Debug, clap::Args)]
pub(crate) struct BitsFlags {
    /// Quantise the matrices and tables as they load
    #[arg(long, value_name = "TYPE", help_heading = HEADING)]
    weights: Option<Weights>,
    /// Multiply in 16 bits: half or bf16
    #[arg(long, value_name = "TYPE", value_parser = super::float_type, help_heading = HEADING)]
    pub(crate) precision: Option<DType>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Weights {
    Int8,
    Int4,
}

impl Weights {
    pub(crate) fn apply(options: SessionOptions, weights: Self) -> SessionOptions {
        options.weights(match weights {
            Self::Int8 => WeightType::Int8,
            Self::Int4 => WeightType::Int4,
        })
    }
}

impl BitsFlags {
    pub(crate) fn are_given(&self) -> bool {
        self.weights.is_some() || self.precision.is_some()
    }

    pub(crate) fn apply(&self, options: SessionOptions) -> SessionOptions {
        let options = self.precision.into_iter().fold(options, SessionOptions::precision);
        self.weights.into_iter().fold(options, Weights::apply)
    }
}
