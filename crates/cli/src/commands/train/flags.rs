//! The flags that say what to minimise and how, and those that steer the compiler.

use anyhow::{Context, Result, bail};
use ir::{DType, Loss, Optimizer, Schedule, SessionOptions, Training};
use models::{Examples, Recipe};

use crate::flags::{BadUsage, ensure_usage, float_type};

#[derive(Clone, Copy, Debug)]
enum LossFlag {
    L1(f64),
    SquaredError,
    CrossEntropy,
    SoftCrossEntropy,
    BinaryCrossEntropy,
    Output,
}

fn loss(text: &str) -> Result<LossFlag> {
    if let Some(lambda) = text.strip_prefix("l1:") {
        return Ok(LossFlag::L1(lambda.parse().context("LAMBDA must be a number")?));
    }
    Ok(match text {
        "l1" => LossFlag::L1(1.0),
        "mse" => LossFlag::SquaredError,
        "cross-entropy" => LossFlag::CrossEntropy,
        "soft-cross-entropy" => LossFlag::SoftCrossEntropy,
        "binary-cross-entropy" => LossFlag::BinaryCrossEntropy,
        "output" => LossFlag::Output,
        _ => bail!(
            "choose l1, l1:LAMBDA, mse, cross-entropy, soft-cross-entropy, binary-cross-entropy or output"
        ),
    })
}

fn betas(text: &str) -> Result<[f64; 2]> {
    let (first, second) = text.split_once(',').context("give two numbers, such as 0.9,0.999")?;
    Ok([first.trim().parse()?, second.trim().parse()?])
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Family {
    Sgd,
    Adam,
    Adamw,
    Lamb,
}

impl Family {
    pub(crate) fn with_rate(self, rate: f64) -> Optimizer {
        match self {
            Self::Sgd => Optimizer::sgd(rate),
            Self::Adam => Optimizer::adam(rate),
            Self::Adamw => Optimizer::adamw(rate),
            Self::Lamb => Optimizer::lamb(rate),
        }
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Decay {
    Constant,
    Linear,
    Cosine,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Loss and optimiser")]
pub(super) struct TrainingFlags {
    /// The loss of an ONNX model's first output: l1[:LAMBDA] (its distance from the labels, or from zero),
    /// mse, cross-entropy, soft-cross-entropy, binary-cross-entropy, or output if it is the loss already
    #[arg(long, value_parser = loss, required_unless_present = "data")]
    loss: Option<LossFlag>,
    /// For a cross-entropy, the share of each label that is spread over all the classes
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    label_smoothing: f64,
    /// For a cross-entropy, a factor for each class, or for texts `balanced`
    #[arg(long, value_name = "X,Y...", value_delimiter = ',')]
    class_weights: Vec<String>,
    /// The learning rate. Without it, fine-tuning on texts chooses one, with a warm-up, a linear decay and
    /// clipping at 1
    #[arg(long, value_name = "X", allow_negative_numbers = true, required_unless_present = "data")]
    lr: Option<f64>,
    /// The optimiser. Its other defaults are PyTorch's [default: adamw for texts, or else sgd]
    #[arg(long, requires = "lr")]
    optimizer: Option<Family>,
    /// For sgd, the momentum
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    momentum: f64,
    /// For sgd with momentum, use Nesterov's method
    #[arg(long)]
    nesterov: bool,
    /// The weight decay [default: 0.01 for adamw and lamb, or else 0]
    #[arg(long, value_name = "X")]
    weight_decay: Option<f64>,
    /// For all but sgd, the share of each moment that a step keeps [default: 0.9,0.999]
    #[arg(long, value_name = "X,Y", value_parser = betas)]
    betas: Option<[f64; 2]>,
    /// For all but sgd, what is added to the divisor [default: 1e-8, or 1e-6 for lamb]
    #[arg(long, value_name = "X")]
    epsilon: Option<f64>,
    /// Raise the learning rate evenly over this many steps [default with --lr: 0]
    #[arg(long, value_name = "N")]
    warmup_steps: Option<u64>,
    /// How the learning rate then falls, reaching zero at the end [default with --lr: constant]
    #[arg(long, value_name = "DECAY")]
    lr_schedule: Option<Decay>,
    /// Scale the gradients down whenever their norm is over this
    #[arg(long, value_name = "X")]
    clip_norm: Option<f64>,
    /// Do not train the weights whose names match, where * is any text. If no whole name does, any
    /// part of a name may. Repeatable
    #[arg(long, value_name = "PATTERN")]
    freeze: Vec<String>,
    /// Train only the weights whose names match, in the same way. Repeatable
    #[arg(long, value_name = "PATTERN")]
    pub(super) train_only: Vec<String>,
    /// Keep the zeros of the weights whose names match. Repeatable
    #[arg(long, value_name = "PATTERN")]
    keep_pruned: Vec<String>,
    /// Turn the model's dropout on or off [default: as the model has it]
    #[arg(long, value_name = "SWITCH")]
    dropout: Option<Switch>,
    /// Compute in half or bf16, with the weights kept in float
    #[arg(long, value_name = "TYPE", value_parser = float_type)]
    precision: Option<DType>,
    /// The first loss scale, which then adapts [default: 32768 in half, or else none]
    #[arg(long, value_name = "X")]
    loss_scale: Option<f64>,
}

impl TrainingFlags {
    pub(super) fn loss_of_arrays(&self, has_labels: bool) -> Result<Loss> {
        Ok(match (self.loss.context("give a --loss")?, has_labels) {
            (LossFlag::L1(lambda), false) => Loss::l1_norm().scale(lambda),
            (LossFlag::L1(lambda), true) => Loss::l1().scale(lambda),
            (LossFlag::SquaredError, true) => Loss::squared_error(),
            (LossFlag::CrossEntropy, true) => Loss::cross_entropy(),
            (LossFlag::SoftCrossEntropy, true) => Loss::soft_cross_entropy(),
            (LossFlag::BinaryCrossEntropy, true) => Loss::binary_cross_entropy(),
            (LossFlag::Output, false) => Loss::output(),
            (LossFlag::Output, true) => {
                bail!(BadUsage("--loss output takes no --labels; use --input".into()))
            }
            (_, false) => {
                bail!(BadUsage("this loss needs labels; give them with --labels FILE.npy".into()))
            }
        })
    }

    /// Adds the smoothing and the class weights.
    pub(super) fn refine(&self, loss: Loss, examples: Option<&Examples>) -> Result<Loss> {
        let has_classes = examples.is_none_or(|it| !it.labels().is_empty());
        ensure_usage!(
            has_classes || self.class_weights.is_empty() && self.label_smoothing == 0.0,
            "--class-weights and --label-smoothing are for --task classify"
        );
        let weights = match examples.filter(|_| self.class_weights == ["balanced"]) {
            Some(examples) => Ok(examples.balanced_weights()),
            None => self.class_weights.iter().map(|it| it.trim().parse()).collect(),
        };
        let weights = weights.map_err(|_| {
            BadUsage("give --class-weights a number for each class, such as 1,2.5".into())
        })?;
        Ok(loss.label_smoothing(self.label_smoothing).class_weights(weights))
    }

    /// For a run of `steps` in all. What the flags leave open is as in the `recipe`, unless they give a rate.
    pub(super) fn training(
        &self,
        loss: Loss,
        steps: u64,
        recipe: Option<Recipe>,
    ) -> Result<Training> {
        let family =
            self.optimizer.unwrap_or(if recipe.is_some() { Family::Adamw } else { Family::Sgd });
        let recipe = recipe.filter(|_| self.lr.is_none());
        let rate = self.lr.or(recipe.map(|it| it.learning_rate)).context("give a --lr")?;
        let warmup = self.warmup_steps.or(recipe.map(|it| it.warmup_steps)).unwrap_or(0);
        let schedule =
            match self.lr_schedule.or(recipe.map(|_| Decay::Linear)).unwrap_or(Decay::Constant) {
                Decay::Constant => Schedule::constant(),
                Decay::Linear => Schedule::linear(steps),
                Decay::Cosine => Schedule::cosine(steps),
            };
        let mut training =
            Training::new(loss, self.optimizer(family, rate)?).schedule(schedule.warm_up(warmup));
        training = self.freeze.iter().fold(training, |it, pattern| it.freeze(pattern));
        training = self.train_only.iter().fold(training, |it, pattern| it.train_only(pattern));
        training = self.keep_pruned.iter().fold(training, |it, pattern| it.keep_pruned(pattern));
        training = self
            .clip_norm
            .or(recipe.map(|it| it.max_norm))
            .into_iter()
            .fold(training, Training::clip_norm);
        training = self.precision.into_iter().fold(training, Training::precision);
        training = self.loss_scale.into_iter().fold(training, Training::loss_scale);
        Ok(self.dropout.map(|it| it == Switch::On).into_iter().fold(training, Training::dropout))
    }

    fn optimizer(&self, family: Family, rate: f64) -> Result<Optimizer> {
        ensure_usage!(
            family != Family::Sgd || self.betas.is_none() && self.epsilon.is_none(),
            "sgd has no --betas and no --epsilon; choose another --optimizer"
        );
        let mut optimizer = family.with_rate(rate).momentum(self.momentum).nesterov(self.nesterov);
        optimizer = self.weight_decay.into_iter().fold(optimizer, Optimizer::weight_decay);
        optimizer = self.epsilon.into_iter().fold(optimizer, Optimizer::epsilon);
        Ok(self.betas.map_or(optimizer, |[first, second]| optimizer.betas(first, second)))
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Memory and copies")]
pub(super) struct PassFlags {
    /// Share the code of repeats that are worth more than this; -1 takes all, and inf none
    /// [default: 1, or inf on the host]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    outline_threshold: Option<f64>,
    /// Share a repeat's code even if the copies that this needs outweigh it
    #[arg(long)]
    no_copy_cost_pruning: bool,
    /// Let calls use their arguments and results where they lie [default: on]
    #[arg(long, value_name = "SWITCH")]
    alias_zero_copy: Option<Switch>,
    /// Compute forward values again in the backward pass, to save the memory of keeping them
    #[arg(long)]
    recompute: bool,
    /// Say which tensors share memory, and why each copy was kept
    #[arg(long)]
    pub(super) explain: bool,
}

impl PassFlags {
    pub(super) fn apply(&self, mut options: SessionOptions) -> SessionOptions {
        options =
            self.outline_threshold.into_iter().fold(options, SessionOptions::outline_threshold);
        options = options.recompute(self.recompute);
        if self.no_copy_cost_pruning {
            options = options.copy_cost_pruning(false);
        }
        let aliases = self.alias_zero_copy.map(|it| it == Switch::On);
        aliases.into_iter().fold(options, SessionOptions::alias_zero_copy)
    }
}
