//! Timed and shipped configurations of whole models.

use anyhow::{Context, Result, bail};
use ir::{DType, Loss, Optimizer, OptimizerState, Session, SessionOptions, Trainer, Training};
use serde::Deserialize;
use tilegraph::CompileOptions;

use super::networks::{Bert, Head, resnet_50};
use super::{Outcome, Timed, chip_of};
use crate::problems::Type;

#[derive(Deserialize)]
pub(super) struct Row {
    name: String,
    model: String,
    task: String,
    machine: String,
    chips_per_replica: usize,
    replicas: Option<usize>,
    micro_batch: usize,
    accumulation: Option<usize>,
    sequence_or_image_size: Option<usize>,
    precision: String,
    partials: Option<Type>,
    /// One, or one for each chip with semicolons between.
    memory_proportion: String,
    optimizer: String,
    recompute: String,
    optimizer_state_off_chip: String,
    fits: String,
    samples_per_second: Option<f64>,
    /// It may end with the layers of each chip, as in `layers 0/4/4/4`.
    source: String,
}

impl Timed for Row {
    fn name(&self) -> &str {
        &self.name
    }

    fn compare(&self, figures: &[(String, u64)]) -> Result<Outcome> {
        let (chips, replicas, runs) =
            (self.chips_per_replica, self.replicas.unwrap_or(1), self.accumulation.unwrap_or(1));
        let (is_training, partials) =
            (self.task == "training", self.partials.map_or(DType::F32, |it| it.0));
        let precision = match &*self.precision {
            "fp16" => DType::F16,
            "fp32" => DType::F32,
            "" => partials,
            other => bail!("the precision `{other}` is not fp16 or fp32"),
        };
        let mut options = SessionOptions::new()
            .target(chip_of(&self.machine, figures)?.with_chips(chips)?)
            .compile_options(CompileOptions::new().allow_out_of_memory(true))
            .partials(partials)
            .pipeline(chips > 1)
            .replicas(replicas)
            .recompute(self.recompute == "yes");
        if !self.memory_proportion.is_empty() {
            let proportions =
                self.memory_proportion.split(';').map(str::parse).collect::<Result<Vec<f64>, _>>();
            options = options.memory_proportion(proportions.context("`memory_proportion`")?);
        }
        let graph = self.graph(is_training)?;
        let (profile, samples) = if is_training {
            let state = if self.optimizer_state_off_chip == "yes" {
                OptimizerState::OffChip
            } else {
                OptimizerState::OnChip
            };
            let training =
                Training::new(Loss::cross_entropy(), self.optimizer()?).precision(precision);
            let trainer = Trainer::new(
                &graph,
                &training.micro_batches(runs).optimizer_state(state),
                &options,
            )?;
            let profile = trainer.profile();
            let samples = profile.samples().context("the model has no dimension of samples")?;
            (profile, samples)
        } else {
            // A pipeline that serves requests is always full.
            let runs = if chips > 1 { runs.max(100 * chips) } else { 1 };
            let session =
                Session::new(&graph, &options.precision(precision).batches_per_run(runs))?;
            (session.profile().clone(), self.micro_batch * runs * replicas)
        };
        let rates = (samples as f64 / profile.seconds(), self.samples_per_second);
        Ok(Outcome { kind: "model".into(), profile, rates, must_fit: self.fits == "yes" })
    }
}

impl Row {
    fn graph(&self, is_training: bool) -> Result<ir::Graph> {
        let (layers, width) = match &*self.model {
            "BERT-base" => (12, 768),
            "BERT-large" => (24, 1024),
            "ResNet-50" => {
                return Ok(resnet_50(
                    self.micro_batch,
                    self.sequence_or_image_size.unwrap_or(224),
                    is_training,
                )?);
            }
            other => bail!("the model `{other}` is not BERT-base, BERT-large or ResNet-50"),
        };
        let split = self
            .source
            .rsplit_once("layers ")
            .map(|it| it.1.split(|c: char| c != '/' && !c.is_ascii_digit()).next());
        let counts =
            split.flatten().into_iter().flat_map(|it| it.split('/')).map(str::parse::<usize>);
        let counts = counts.collect::<Result<Vec<_>, _>>().context("the layers in `source`")?;
        let chips =
            counts.iter().enumerate().flat_map(|(chip, &count)| vec![chip; count]).collect();
        // BERT is pre-trained with LAMB, and fine-tuned to answer questions with Adam.
        let head = if self.optimizer == "LAMB" { Head::MaskedTokens } else { Head::Answer };
        let length = self.sequence_or_image_size.context("there is no sequence length")?;
        Ok(Bert { layers, width, batch: self.micro_batch, length, head, chips }
            .graph(is_training)?)
    }

    fn optimizer(&self) -> Result<Optimizer> {
        Ok(match &*self.optimizer {
            "LAMB" => Optimizer::lamb(0.01),
            "Adam" | "AdamW" => Optimizer::adamw(0.01),
            "SGD" => Optimizer::sgd(0.01),
            "SGD momentum" => Optimizer::sgd(0.01).momentum(0.9),
            other => bail!("the optimizer `{other}` is not LAMB, Adam, AdamW, SGD or SGD momentum"),
        })
    }
}
