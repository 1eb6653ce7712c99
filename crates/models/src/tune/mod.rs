//! Fine-tuning a model on a file of texts.

mod destination;
mod examples;
mod labels;
mod objective;
mod options;
mod save;

use std::collections::BTreeMap;
use std::fmt;

use examples::{Example, VALIDATION_BATCH};
pub use examples::{ExampleOptions, Examples, Task};
use indexmap::IndexMap;
use ir::{Array, DataOrder, Evaluation, Ranks, Step, Trainer, ValueInfo};
use objective::Objective;
pub use options::{Lora, Recipe, TuningOptions};
pub use save::SaveOptions;

use crate::error::require;
use crate::network::{Tensor, Tuning};
use crate::{Error, Model, Result};

/// A run has about this many features in all its tokens' states, or half as many for a decoder, which is deeper.
/// Its activations then take a gigabyte or two.
const FEATURES_IN_A_RUN: usize = 1 << 21;

/// A model that is being trained on some [`Examples`], on their tokens alone and with no padding.
///
/// ```no_run
/// use models::{ExampleOptions, Examples, FineTuner, Model, SaveOptions, Task, TuningOptions};
///
/// let model = Model::load("sentence-transformers/all-MiniLM-L6-v2")?;
/// let examples = Examples::read(&model, Task::Classify, "train.csv", &ExampleOptions::new())?;
/// let mut tuner = FineTuner::new(&model, examples, &TuningOptions::new())?;
/// for _ in 0..tuner.steps() {
///     println!("{:.3}", tuner.step()?.loss());
/// }
/// tuner.save("tuned", &SaveOptions::new())?;
/// # Ok::<(), models::Error>(())
/// ```
pub struct FineTuner {
    trainer: Trainer,
    objective: Objective,
    examples: Examples,
    order: DataOrder,
    steps: u64,
    /// The fewest parts of a batch, over all ranks, and the tokens that a part should not pass.
    parts: usize,
    budget: usize,
    lora: Option<Lora>,
    /// By their names in the graph.
    tensors: IndexMap<String, Tensor>,
    /// The tokenizer's files and the like, as they were when training began.
    files: BTreeMap<String, Vec<u8>>,
}

impl FineTuner {
    /// Adds any head and adapter, and compiles the first step.
    pub fn new(model: &Model, examples: Examples, options: &TuningOptions) -> Result<Self> {
        let (recipe, outline) = (options.recipe(model, &examples), model.defined()?.0.outline());
        let renewed = examples.classes.replace_others.then_some(examples.labels().len());
        let tuning =
            Tuning { lora: options.lora.clone(), seed: options.seed, renewed, ..Tuning::default() };
        let objective = Objective::new(model, &examples, tuning)?;
        check_method(model, options.lora.as_ref())?;
        let order = DataOrder::new(examples.rows(), recipe.batch_size)?.checksum(examples.checksum);
        let order = if options.is_in_order { order } else { order.shuffle(options.seed) };
        let parts = options.parts.max(1).saturating_mul(examples.share[1]);
        let budget = match examples.task {
            Task::Embed => {
                require!(
                    recipe.batch_size / parts > 1,
                    "a batch of {} in {parts} parts leaves a pair no negatives; make it larger",
                    recipe.batch_size
                );
                usize::MAX
            }
            _ => (FEATURES_IN_A_RUN >> usize::from(outline.is_decoder)) / outline.width,
        };
        let tokens = |step: u64| {
            order.rows(step).iter().map(|&row| examples.lengths[row] as usize).sum::<usize>()
        };
        let accumulates =
            parts > 1 || (0..order.steps_per_epoch()).any(|step| tokens(step) > budget);

        // A rank lacks most rows of the first batch, and any of its own will do in their place.
        let first = order
            .rows(0)
            .into_iter()
            .filter_map(|row| examples.own.get(row / examples.share[1]).or(examples.own.first()));
        let first = Vec::from_iter(first.cloned());
        require!(
            !first.is_empty(),
            "{} ranks cannot share {} rows",
            examples.share[1],
            examples.rows()
        );
        let budget = if accumulates { budget } else { usize::MAX };
        let first = objective.inputs(cut(&first, parts, budget, examples.share[1])[0])?;
        let shapes = first
            .iter()
            .filter(|it| it.0 != Trainer::LABELS)
            .map(|(name, it)| (*name, ValueInfo::new(it.dtype(), it.shape())));
        let tensors = objective.graph(&Vec::from_iter(shapes))?.1.tensors;
        let mut training =
            options.training.clone().unwrap_or_else(|| recipe.training(examples.loss()));
        if objective.has_adapter() {
            check_targets(options.lora.as_ref(), &tensors)?;
            let heads = tensors.iter().filter(|it| it.1.is_in_head).map(|it| &**it.0);
            training = heads.chain(["*.lora_*"]).fold(training, ir::Training::train_only);
        }
        let (training, own) =
            (training.accumulate(accumulates).seed(options.seed), objective.clone());
        let make = move |inputs: &[(&str, ValueInfo)]| {
            own.graph(inputs).map(|it| it.0).map_err(ir::Error::other)
        };
        let trainer = Trainer::from_fn(make, &borrowed(&first), &training, &options.session)?;
        let (files, steps, lora) =
            (save::companions(model, examples.task)?, recipe.steps, options.lora.clone());
        Ok(Self { trainer, objective, examples, order, steps, parts, budget, lora, tensors, files })
    }

    /// The steps that its options ask for.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Which rows each step takes. A [checkpoint](Trainer::save_checkpoint) should be given it.
    pub fn order(&self) -> &DataOrder {
        &self.order
    }

    /// What it trains on.
    pub fn examples(&self) -> &Examples {
        &self.examples
    }

    /// The names of the model's tensors that start afresh, other than an adapter's.
    pub fn new_tensors(&self) -> impl Iterator<Item = &str> {
        self.tensors.values().filter(|it| it.is_new && it.is_in_head).map(|it| &*it.path)
    }

    /// The trainer, which has the progress, the checkpoints and the best validation.
    pub fn trainer(&self) -> &Trainer {
        &self.trainer
    }

    /// The same, to change.
    pub fn trainer_mut(&mut self) -> &mut Trainer {
        &mut self.trainer
    }

    /// Takes the next step.
    pub fn step(&mut self) -> Result<Step> {
        self.step_among(&Ranks::alone())
    }

    /// The same, on the ranks that the examples were [shared](ExampleOptions::share) among.
    pub fn step_among(&mut self, ranks: &Ranks) -> Result<Step> {
        let batch = self.batch(ranks)?;
        let parts = cut(&batch, self.parts, self.budget, ranks.count())
            .into_iter()
            .map(|it| self.objective.inputs(it));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(ranks.step_in_parts(
            &mut self.trainer,
            &Vec::from_iter(parts.iter().map(|it| borrowed(it))),
        )?)
    }

    /// How the model now does on the [rows that are held out](ExampleOptions::validation). Give that to
    /// [`Trainer::record_validation`] to keep the best weights. On several ranks, take its [total](Ranks::total).
    pub fn validate(&mut self) -> Result<Evaluation> {
        let rows = self
            .examples
            .held_out
            .as_ref()
            .ok_or_else(|| Error::invalid("no rows are held out to validate on"))?;
        let mut all = Evaluation::default();
        let budget = if self.examples.task == Task::Embed {
            usize::MAX
        } else {
            FEATURES_IN_A_RUN / self.width()?
        };
        for part in rows.chunks(VALIDATION_BATCH).flat_map(|it| cut(it, 1, budget, 1)) {
            all = all + self.trainer.evaluate(&borrowed(&self.objective.inputs(part)?))?;
        }
        Ok(all)
    }

    fn width(&self) -> Result<usize> {
        Ok(self.objective.model.defined()?.0.outline().width)
    }

    /// The next step's rows, each from the rank that has it.
    fn batch(&self, ranks: &Ranks) -> Result<Vec<Example>> {
        let ([rank, count], rows) =
            (self.examples.share, self.order.rows(self.trainer.progress().steps));
        require!(
            [rank, count] == [ranks.rank(), ranks.count()],
            "the examples were shared among {count} ranks, not these"
        );
        let own = rows
            .iter()
            .filter(|&row| row % count == rank)
            .map(|row| &self.examples.own[row / count]);
        if count == 1 {
            return Ok(own.cloned().collect());
        }
        let own = Vec::from_iter(own.map(|it| {
            (&it.sequences, &it.marks, Vec::from_iter(it.target.iter().map(|it| it.to_bits())))
        }));
        let mut shares = Vec::new();
        for bytes in ranks.gather(&serde_json::to_vec(&own).map_err(Error::invalid)?)? {
            shares.push(
                serde_json::from_slice::<Vec<(_, _, Vec<u32>)>>(&bytes)
                    .map_err(Error::invalid)?
                    .into_iter(),
            );
        }
        let example = |(sequences, marks, bits): (_, _, Vec<u32>)| Example {
            sequences,
            marks,
            target: bits.into_iter().map(f32::from_bits).collect(),
        };
        let all: Option<_> =
            rows.iter().map(|row| shares[row % count].next().map(example)).collect();
        all.ok_or_else(|| Error::invalid("the ranks have different examples; start them all alike"))
    }
}

fn borrowed<'a>(inputs: &'a [(&'static str, Array)]) -> Vec<(&'a str, &'a Array)> {
    inputs.iter().map(|(name, array)| (*name, array)).collect()
}

/// A batch in at least `parts` with about as many tokens each, and in enough to keep to the `budget`.
fn cut(batch: &[Example], parts: usize, budget: usize, ranks: usize) -> Vec<&[Example]> {
    // Pairs are each other's negatives, so there each part should have as many rows.
    let size = |it: &Example| if it.sequences.len() > 1 { 1 } else { it.tokens() };
    let all: usize = batch.iter().map(size).sum();
    let (count, mut rest, mut taken) =
        (parts.max(all.div_ceil(budget).next_multiple_of(ranks)).min(batch.len()), batch, 0);
    let part = |number: usize| {
        let (end, most) = (all * number / count, rest.len() - (count - number));
        let mut len = 0;
        while len < most && (len == 0 || number == count || taken + size(&rest[len]) / 2 < end) {
            (taken, len) = (taken + size(&rest[len]), len + 1);
        }
        let own;
        (own, rest) = rest.split_at(len);
        own
    };
    (1..=count).map(part).collect()
}

fn check_method(model: &Model, lora: Option<&Lora>) -> Result<()> {
    let Some(Lora { rank, alpha, .. }) = lora else {
        require!(
            !model.is_gguf() || model.adapter().is_some(),
            "a GGUF file's own weights cannot be trained; use LoRA, or the model's safetensors"
        );
        return Ok(());
    };
    require!((1..=1024).contains(rank), "LoRA's rank is {rank}, but must be from 1 to 1024");
    require!(
        *alpha > 0.0 && alpha.is_finite(),
        "LoRA's alpha is {alpha}, but must be positive and finite"
    );
    require!(
        model.adapter().is_none(),
        "the model has an adapter already; ask for no LoRA, and that one is trained further"
    );
    Ok(())
}

fn check_targets(lora: Option<&Lora>, tensors: &IndexMap<String, Tensor>) -> Result<()> {
    let layers = || tensors.values().filter_map(|it| it.path.strip_suffix(".lora_A.weight"));
    for target in lora.iter().flat_map(|it| &it.targets) {
        let matrices = tensors.values().filter(|it| {
            it.data.info().rank() == 2 && it.path.contains(".0.") && !it.path.contains(".lora_")
        });
        require!(
            layers().any(|it| options::is_named(it, target)),
            "no linear layer's name ends in `{target}`; those of the first layer are {}",
            Vec::from_iter(matrices.map(|it| it.path.trim_end_matches(".weight"))).join(", ")
        );
    }
    Ok(())
}

impl fmt::Debug for FineTuner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FineTuner({:?} to {:?})", self.objective.model, self.examples.task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_hold_every_row_once_and_about_as_many_tokens() {
        let row = |len: usize| Example {
            sequences: vec![vec![0; 1 + len * len % 37]],
            ..Example::default()
        };
        for rows in 1..40 {
            let batch = Vec::from_iter((0..rows).map(row));
            for (parts, budget, ranks) in
                [(1, usize::MAX, 1), (3, usize::MAX, 1), (2, 100, 2), (50, 1, 1)]
            {
                let cuts = cut(&batch, parts, budget, ranks);
                assert_eq!(cuts.iter().map(|it| it.len()).sum::<usize>(), rows);
                assert!(cuts.len() >= parts.min(rows) && cuts.iter().all(|it| !it.is_empty()));
                assert!(
                    cuts.iter().all(|it| it.iter().map(Example::tokens).sum::<usize>()
                        <= budget.saturating_add(37))
                );
            }
        }
    }
}
