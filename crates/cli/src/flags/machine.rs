//! The flags that say how a model is laid out on a tile machine.

use std::fmt::Display;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail};
use ir::{DType, OptimizerState, SessionOptions, Target};

use super::ensure_usage;

const HEADING: &str = "On a tile machine";

/// For any model.
#[derive(Debug, clap::Args)]
pub(crate) struct PlanFlags {
    /// The type of the partial sums of every 16-bit product and convolution: half or float [default: float]
    #[arg(long, value_name = "TYPE", value_parser = partials, help_heading = HEADING)]
    partials: Option<DType>,
    /// The share of a tile that each of them may use for temporaries: one for all chips, or one for each [default: 0.6]
    #[arg(long, value_name = "X[,X...]", value_delimiter = ',', action = clap::ArgAction::Set, allow_negative_numbers = true, help_heading = HEADING)]
    memory_proportion: Vec<f64>,
}

impl PlanFlags {
    pub(crate) fn apply(&self, options: SessionOptions) -> SessionOptions {
        let options = self.partials.into_iter().fold(options, SessionOptions::partials);
        match self.memory_proportion.is_empty() {
            true => options,
            false => options.memory_proportion(self.memory_proportion.iter().copied()),
        }
    }

    pub(crate) fn are_given(&self) -> bool {
        self.partials.is_some() || !self.memory_proportion.is_empty()
    }

    /// The greatest that is given.
    pub(crate) fn memory_proportion(&self) -> Option<f64> {
        self.memory_proportion.iter().copied().reduce(f64::max)
    }

    /// Whether the number of chips is settled by a proportion for each.
    pub(crate) fn is_by_chip(&self) -> bool {
        self.memory_proportion.len() > 1
    }
}

/// For a model of fixed shapes.
#[derive(Debug, clap::Args)]
pub(crate) struct DeploymentFlags {
    /// Run the nodes whose names start so on this chip, counting from 0. The others go with the node before them.
    /// Repeatable [default: balance the chips]
    #[arg(long, value_name = "PREFIX=CHIP", value_parser = placement, help_heading = HEADING)]
    pub(crate) place: Vec<(String, usize)>,
    /// Have the chips work side by side on the micro-batches of --accumulate
    #[arg(long, help_heading = HEADING)]
    pub(crate) pipeline: bool,
    /// The copies of those chips that share each batch
    #[arg(long, value_name = "N", default_value = "1", help_heading = HEADING)]
    pub(crate) replicas: NonZeroUsize,
    /// Where training keeps the optimiser's state: on-chip or off-chip [default: on-chip]
    #[arg(long, value_name = "PLACE", value_parser = optimizer_state, help_heading = HEADING)]
    pub(crate) optimizer_state: Option<OptimizerState>,
}

impl DeploymentFlags {
    fn first_given(&self) -> Option<&'static str> {
        let given = [
            ("--place", !self.place.is_empty()),
            ("--pipeline", self.pipeline),
            ("--replicas", self.replicas.get() > 1),
            ("--optimizer-state", self.optimizer_state == Some(OptimizerState::OffChip)),
        ];
        given.into_iter().find(|flag| flag.1).map(|flag| flag.0)
    }

    pub(crate) fn are_given(&self) -> bool {
        self.first_given().is_some()
    }

    pub(crate) fn check(&self, target: &Target) -> Result<()> {
        let Some(flag) = self.first_given() else { return Ok(()) };
        ensure_usage!(
            !target.is_host(),
            "{flag} is about chips, which the host has none of; give a --target and --ipus"
        );
        if let Some((prefix, chip)) = self.place.iter().max_by_key(|it| it.1) {
            let chips = target.chips();
            anyhow::ensure!(
                *chip < chips,
                "`{prefix}` is placed on chip {chip}, but the target's last chip is {}; give --ipus {}",
                chips - 1,
                chip.saturating_add(1)
            );
        }
        Ok(())
    }

    pub(crate) fn apply(&self, options: SessionOptions) -> SessionOptions {
        let options = options.pipeline(self.pipeline).replicas(self.replicas.get());
        self.place.iter().fold(options, |it, (prefix, chip)| it.place(prefix, *chip))
    }
}

/// If a pipeline was refused for having more stages than micro-batches, those two numbers.
pub(crate) fn stages_short_of_batches(error: &anyhow::Error) -> Option<[usize; 2]> {
    match error.downcast_ref::<ir::Error>()?.innermost() {
        &ir::Error::TooFewMicroBatches { stages, batches, .. } => Some([stages, batches]),
        _ => None,
    }
}

/// That refusal, with the `flags` that cure it.
pub(crate) fn too_few_batches(stages: usize, batches: usize, flags: impl Display) -> anyhow::Error {
    anyhow::anyhow!(
        "the pipeline has {stages} stages, and so needs at least {stages} micro-batches on each replica, \
         but there are {batches}; give {flags}, or use fewer chips"
    )
}

fn partials(text: &str) -> Result<DType> {
    text.parse()
        .ok()
        .filter(|it| matches!(it, DType::F16 | DType::F32))
        .context("choose half or float")
}

fn placement(text: &str) -> Result<(String, usize)> {
    let (prefix, chip) = text.rsplit_once('=').context("give it as PREFIX=CHIP")?;
    Ok((prefix.into(), chip.parse().context("CHIP must be a number, counting from 0")?))
}

fn optimizer_state(text: &str) -> Result<OptimizerState> {
    Ok(match text {
        "on-chip" => OptimizerState::OnChip,
        "off-chip" => OptimizerState::OffChip,
        _ => bail!("choose on-chip or off-chip"),
    })
}
