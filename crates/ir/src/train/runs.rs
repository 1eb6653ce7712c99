//! Running some samples of a batch, on the program that suits their number and their shapes.

use std::ops::Range;
use std::sync::Arc;

use formats::Array;
use ops_elementwise::Scalar;
use tilegraph::with_element;

use super::batch::Batch;
use super::objective::{Purpose, ShortRuns};
use super::programs::{self, Form, Make, Variant};
use super::{Plan, Trainer, mixing, names};
use crate::compile::passes::{self, pack::TOKEN_TABLES};
use crate::graph::SEED;
use crate::{Error, Graph, NamedArrays, Result, ValueInfo};

impl Trainer {
    /// The loss of these samples, and the outputs of their last run.
    pub(super) fn run_all(
        &mut self,
        batch: &Batch<'_>,
        samples: Range<usize>,
        part: usize,
    ) -> Result<(f64, Option<NamedArrays>)> {
        let usual = self.plan.rows.unwrap_or(1);
        let rows = if self.runs_whole(samples.len()) { samples.len() } else { usual };
        let (mut loss, mut last) = (0.0, None);
        let (together, mut start) =
            (self.options.batches.map(|count| count.saturating_mul(rows)), samples.start);
        while start < samples.end {
            let together = together.filter(|&count| count <= samples.end - start);
            let own = start..samples.end.min(start + together.unwrap_or(rows));
            start = own.end;
            let outputs = match together {
                Some(_) => self.run_together(batch, own, part),
                None => self.run(batch, own, Purpose::Training, part),
            };
            match outputs {
                Ok(outputs) => loss += scalar(last.insert(outputs), names::LOSS)?,
                Err(error) => return self.clear_sums().and(Err(error)),
            }
        }
        Ok((loss, last))
    }

    /// Whether so many samples, which are more than the graph's, get [one run](crate::Training::whole_batches).
    fn runs_whole(&self, samples: usize) -> bool {
        self.plan.training.runs_whole_batches
            && self.options.batches.is_none()
            && self.plan.rows.is_some_and(|rows| samples > rows)
            && self.model.rebatch.as_ref().is_some_and(|it| it.is_declared)
    }

    /// Runs the program of one replica's micro-batches, which these samples fill.
    fn run_together(
        &mut self,
        batch: &Batch<'_>,
        samples: Range<usize>,
        part: usize,
    ) -> Result<NamedArrays> {
        self.first_weights.read()?;
        let (rows, progress, stage) =
            (self.plan.rows.unwrap_or(1), self.progress, &mut self.running);
        let arrays = batch.inputs(samples.clone(), self.plan.rows.map(|_| samples.len()))?;
        stage.set(names::SAMPLE_WEIGHTS, &batch.row_weights(&self.plan, rows))?;
        stage.set(names::LOSS_SCALE, &[progress.loss_scale])?;
        stage.session.seeds =
            samples.step_by(rows).map(|first| progress.seed_of_run(first, part)).collect();
        stage
            .session
            .run_on_bytes(arrays.iter().map(|array| array.as_bytes()).enumerate().collect())
    }

    /// The model for a run of so many samples, unless the usual graph can take them.
    pub(super) fn short_graph(&self, samples: usize) -> Result<Option<Graph>> {
        let rows = self.plan.rows.unwrap_or(1);
        if let Some(rebatch) = self.model.rebatch.as_ref().filter(|_| self.runs_whole(samples)) {
            return (rebatch.make)(samples).map(Some);
        } else if samples.is_multiple_of(rows) {
            return Ok(None);
        }
        let why = match &self.plan.short_runs {
            ShortRuns::Padded => return Ok(None),
            ShortRuns::NeedOwnGraph(why) => why,
            ShortRuns::Unproven(forward) => {
                let options = programs::for_purpose(&self.options, Purpose::Evaluation);
                let mut forward = Graph::clone(forward);
                passes::simplify(&mut forward, &options)?;
                if mixing::ignores_padding(
                    self.session().beside(&forward, &options)?,
                    samples,
                    rows,
                )? {
                    return Ok(None);
                }
                "the model mixes samples"
            }
        };
        // A model of a fixed size may have built that size into a mean over its batch.
        let rebatch = self
            .model
            .rebatch
            .as_ref()
            .filter(|it| it.is_declared || self.plan.has_terms_by_sample);
        rebatch.and_then(|it| (it.make)(samples).ok()).map(Some).ok_or_else(|| {
            Error::invalid(format_args!(
                "{why}, so a run needs all {rows} samples, not {samples}; choose a batch size that \
                 divides their number"
            ))
        })
    }

    /// The plan that a batch must fit.
    pub(super) fn plan_for(
        &mut self,
        batch: &[(&str, &Array)],
        purpose: Purpose,
    ) -> Result<Arc<Plan>> {
        match self.make {
            Some(_) => Ok(self.select(Form::Made(inputs_of(batch)), purpose)?.plan.clone()),
            None => Ok(self.plan.clone()),
        }
    }

    fn select(&mut self, form: Form, purpose: Purpose) -> Result<&mut Variant> {
        if !self.programs.select(&form, purpose) {
            let model = match (&form, &self.make) {
                (Form::Made(inputs), Some(make)) => made(make, inputs)?,
                (Form::Samples(samples), _) => self.short[samples].clone().expect("it has its own"),
                _ => self.model.clone(),
            };
            self.programs.add(Variant::new(
                &model,
                (form, purpose),
                &self.plan.training,
                &self.options,
            )?);
        }
        Ok(self.programs.current())
    }

    /// Runs some samples of a batch that fits its [plan](Self::plan_for). The number of its `part` of the step
    /// decides dropout's masks.
    pub(super) fn run(
        &mut self,
        batch: &Batch<'_>,
        samples: Range<usize>,
        purpose: Purpose,
        part: usize,
    ) -> Result<NamedArrays> {
        self.first_weights.read()?;
        if self.make.is_none() {
            if !self.short.contains_key(&samples.len()) {
                self.short.insert(samples.len(), self.short_graph(samples.len())?);
            }
            let is_short = self.short[&samples.len()].is_some();
            self.select(
                if is_short { Form::Samples(samples.len()) } else { Form::Usual },
                purpose,
            )?;
        }
        let settings = self.applying.is_none().then(|| self.optimizer_settings());
        let (variant, first) = (self.programs.current(), &mut self.running);
        let (plan, arrays) =
            (variant.plan.clone(), batch.inputs(samples.clone(), variant.plan.rows)?);
        let mut inputs =
            Vec::from_iter(plan.inputs.iter().zip(&arrays).map(|(it, array)| (&*it.0, &**array)));
        let packing = variant.packing(&inputs, &first.session, &self.options)?;
        let (rows, tables) = packing.map_or((None, Vec::new()), |it| (Some(it.0), it.1));
        inputs.extend(TOKEN_TABLES.into_iter().zip(&tables));
        self.packed_runs += u64::from(rows.is_some() && purpose == Purpose::Training);
        let is_first = variant.is(&self.usual, Purpose::Training) && self.options.batches.is_none();
        let stage = match rows.is_none() && is_first {
            true => first,
            false => variant.stage(rows, (&first.session, &self.plan), &self.options)?,
        };
        settings.map_or(Ok(()), |settings| settings.write(stage))?;
        stage.set(names::SAMPLE_WEIGHTS, &batch.row_weights(&plan, samples.len()))?;
        stage.set(names::LOSS_SCALE, &[self.progress.loss_scale])?;
        if stage.holds(SEED) {
            let seed = self.progress.seed_of_run(samples.start, part);
            stage.session.write_setting(SEED, &Array::from_vec(&[], vec![seed])?)?;
        }
        stage.session.run(&inputs)
    }
}

pub(super) fn inputs_of(batch: &[(&str, &Array)]) -> programs::Inputs {
    let inputs = batch.iter().filter(|it| it.0 != Trainer::LABELS);
    inputs.map(|(name, it)| ((*name).into(), ValueInfo::new(it.dtype(), it.shape()))).collect()
}

pub(super) fn made(make: &Make, inputs: &programs::Inputs) -> Result<Graph> {
    make(&Vec::from_iter(inputs.iter().map(|(name, info)| (&**name, info.clone()))))
}

pub(super) fn scalar(outputs: &NamedArrays, name: &str) -> Result<f64> {
    let array = outputs.get(name)?;
    Ok(with_element!(array.dtype(), T => {
        array.as_slice::<T>()?.iter().map(|&value| Scalar::from(value).to_f64()).sum()
    }))
}
