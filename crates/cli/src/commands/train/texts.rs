//! Fine-tuning a published model on a file of texts.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueHint;
use formats::WriteLock;
use formats::texts::Fields;
use ir::{DataOrder, Evaluation, Ranks, SessionOptions, Step, Trainer};
use models::{ExampleOptions, Examples, FineTuner, Lora, Model, SaveOptions, Task, TuningOptions};

use super::Train;
use super::course::Course;
use super::destinations::{check_folder, new_path};
use crate::files::Files;
use crate::flags::ensure_usage;
use crate::job::Job;
use crate::output::warn;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum TaskFlag {
    /// Give each text or pair its label, or several
    Classify,
    /// Give each the number in its label
    Regress,
    /// Embed each text near its text_pair
    Embed,
    /// Continue each text, answer it with its text_pair, or give the answers in its messages
    Generate,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Fine-tuning on texts")]
#[group(id = "for_texts", requires = "data", conflicts_with_all = ["input", "labels", "loss", "validation_labels", "no_packing"])]
pub(super) struct TaskFlags {
    /// A .csv, .tsv or .jsonl file with the fields text, text_pair and label, or a .txt file
    #[arg(long, value_name = "TEXTS", requires = "task", value_hint = ValueHint::FilePath)]
    pub(super) data: Option<PathBuf>,
    /// What the model is to learn
    #[arg(long)]
    task: Option<TaskFlag>,
    /// The field that has the texts, in place of `text`
    #[arg(long, value_name = "NAME", alias = "text-column")]
    text_field: Option<String>,
    /// The field that has the second text of each pair, or the answer, in place of `text_pair`
    #[arg(long, value_name = "NAME", alias = "pair-column")]
    pair_field: Option<String>,
    /// The field that has the labels, in place of `label`
    #[arg(long, value_name = "NAME", alias = "label-column")]
    label_field: Option<String>,
    /// What stands between the labels of a row that may have several. A JSON array needs none
    #[arg(long, value_name = "TEXT")]
    label_separator: Option<String>,
    /// Cut each text to this many tokens [default: the model's own limit, up to 1024]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    /// Train only a low-rank adapter of this rank, and any head
    #[arg(long, value_name = "RANK")]
    lora: Option<usize>,
    /// The adapter's product is multiplied by this over the rank [default: twice the rank]
    #[arg(long, value_name = "X", requires = "lora")]
    lora_alpha: Option<f64>,
    /// Adapt only the linear layers whose names end so, such as q_proj,v_proj [default: all]
    #[arg(long, value_name = "NAMES", requires = "lora", value_delimiter = ',')]
    lora_targets: Vec<String>,
    /// Write the adapter alone here, for PEFT and for --adapter. --save merges it into the model
    #[arg(long, value_name = "DIR")]
    save_adapter: Option<PathBuf>,
}

struct OnTexts {
    tuner: FineTuner,
    folders: Vec<(PathBuf, SaveOptions)>,
    saves_anew: bool,
    /// They keep other runs from this one's files.
    locks: Vec<WriteLock>,
}

impl Train {
    pub(super) fn train_on_texts(
        &self,
        model: &Model,
        path: &Path,
        session: SessionOptions,
        ranks: &Ranks,
        out: &mut dyn Write,
    ) -> Result<()> {
        let (examples, leads) = (self.read_examples(model, path, ranks)?, ranks.rank() == 0);
        let mut job = Job::start(&self.job, out);
        report(&examples, leads, &mut job)?;
        let options = self.data.tuning(TuningOptions::new().session_options(session));
        let options = self.task.adapter().into_iter().fold(options, TuningOptions::lora);
        ensure_usage!(
            self.task.lora.is_none() || self.training.train_only.is_empty(),
            "--lora says what is trained; narrow that with --lora-targets or --freeze, in place of --train-only"
        );
        let recipe = options.recipe(model, &examples);
        let loss = self.training.refine(examples.loss(), Some(&examples))?;
        let training = self.training.training(loss, recipe.steps, Some(recipe))?;
        let options = options.training(
            training.optimizer_state(self.deployment.optimizer_state.unwrap_or_default()),
        );
        let tuner = FineTuner::new(model, examples, &options)?;

        let mut course =
            OnTexts { tuner, folders: Vec::new(), saves_anew: false, locks: Vec::new() };
        if leads {
            self.claim(&mut course, model, path)?;
        }
        let new = Vec::from_iter(course.tuner.new_tensors());
        if !new.is_empty() {
            job.say(format_args!("these start afresh: {}", new.join(", ")))?;
        }
        let added =
            course.tuner.trainer().trained_names().filter(|it| it.contains(".lora_")).count()
                + new.len();
        self.describe(course.tuner.trainer(), model.tensors().count() + added, &mut job)?;
        self.follow(&mut course, ranks, job)
    }

    fn read_examples(&self, model: &Model, path: &Path, ranks: &Ranks) -> Result<Examples> {
        let (flags, held_out) = (&self.task, &self.validation.validation);
        ensure_usage!(held_out.len() < 2, "give --validation one file of texts");
        let fields = flags.text_field.iter().fold(Fields::new(), |all, it| all.text(it));
        let fields = flags.pair_field.iter().fold(fields, |all, it| all.pair(it));
        let fields = flags.label_field.iter().fold(fields, |all, it| all.label(it));
        let options = held_out
            .iter()
            .fold(ExampleOptions::new().fields(fields).share(ranks), ExampleOptions::validation);
        let options = flags.label_separator.iter().fold(options, |all, it| all.label_separator(it));
        let options = flags.max_length.into_iter().fold(options, ExampleOptions::max_tokens);
        let task = match flags.task {
            Some(TaskFlag::Regress) => Task::Regress,
            Some(TaskFlag::Embed) => Task::Embed,
            Some(TaskFlag::Generate) => Task::Generate,
            Some(TaskFlag::Classify) | None => Task::Classify,
        };
        Ok(Examples::read(model, task, path, &options)?)
    }

    /// Settles where the results go.
    fn claim(&self, course: &mut OnTexts, model: &Model, data: &Path) -> Result<()> {
        let mut files = Files::new(&self.job)
            .reads(model.files())
            .reads([data])
            .reads(&self.validation.validation);
        files.check(None)?;
        if let Some(path) = &self.checkpoints.checkpoint {
            check_folder(path)?;
            files.add_output(path, "give --checkpoint a file of its own")?;
        }
        let options =
            SaveOptions::new().replace(self.force).replace_own(self.checkpoints.will_resume());
        course.folders.extend(self.save.clone().map(|it| (it, options)));
        course.folders.extend(self.task.save_adapter.clone().map(|it| (it, options.adapter(true))));
        let replaces_model =
            course.folders.iter().any(|it| formats::is_same_file(&it.0, &self.source.model));
        ensure_usage!(
            !replaces_model || course.folders.iter().all(|it| !course.tuner.saves_adapter(&it.1)),
            "an adapter needs the model that it was trained on; save to another folder than that"
        );
        course.saves_anew =
            !course.folders.is_empty() && !self.force && self.checkpoints.checkpoint.is_none();
        for (folder, _) in &course.folders {
            files.add_output(
                folder,
                "give each of --save, --save-adapter and --checkpoint a place of its own",
            )?;
        }
        if !self.job.runs() {
            return Ok(());
        } else if course.folders.is_empty()
            && !self.no_save
            && self.checkpoints.checkpoint.is_none()
        {
            let name = self.source.model.file_name().unwrap_or("model".as_ref()).to_string_lossy();
            let (folder, lock) = new_path(name.trim_end_matches(".gguf").as_ref(), ["-tuned", ""])?;
            (course.folders, course.saves_anew, course.locks) =
                (vec![(folder, options)], true, vec![lock]);
        }
        course
            .folders
            .iter()
            .try_for_each(|(folder, options)| course.tuner.check_destination(folder, options))?;
        if self.task.save_adapter.is_none() && course.tuner.saves_adapter(&options) {
            crate::output::note("a GGUF file cannot be merged with, so the adapter is saved alone");
        }
        course.locks.extend(self.checkpoints.claim(self.force)?);
        Ok(())
    }
}

impl TaskFlags {
    fn adapter(&self) -> Option<Lora> {
        let lora = self.lora_alpha.into_iter().fold(Lora::new(self.lora?), Lora::alpha);
        Some(self.lora_targets.iter().fold(lora, |all, it| all.target(it.trim())))
    }
}

fn report(examples: &Examples, warns: bool, job: &mut Job<'_>) -> Result<()> {
    let (labels, limit) = (examples.labels(), examples.max_tokens());
    job.record("truncated", examples.truncated());
    if warns && examples.truncated() > 0 {
        warn(format_args!("{} of the texts were cut to {limit} tokens", examples.truncated()));
    }
    if warns && examples.left_out() > 0 {
        warn(format_args!(
            "{} rows are left out, since they have nothing to learn in {limit} tokens",
            examples.left_out()
        ));
    }
    if labels.is_empty() {
        return job.say(format_args!("{} rows", examples.rows()));
    }
    job.record("classes", labels);
    let mut spellings = std::collections::HashMap::new();
    let mut twins =
        labels.iter().filter_map(|it| Some((spellings.insert(it.to_lowercase(), it)?, it)));
    if let (true, Some((first, second))) = (warns, twins.next()) {
        warn(format_args!(
            "the labels {first:?} and {second:?} are two classes; if they are one, spell them alike"
        ));
    } else if warns && labels.len() > 10.max(examples.rows() / 2) {
        warn("most labels come only once; check --label-field, or for numbers use --task regress");
    }
    let shown = Vec::from_iter(labels.iter().take(12).map(|it| format!("{it:?}"))).join(", ");
    let rest = if labels.len() > 12 { ", …" } else { "" };
    job.say(format_args!("{} rows of {} classes: {shown}{rest}", examples.rows(), labels.len()))
}

impl Course for OnTexts {
    fn trainer(&mut self) -> &mut Trainer {
        self.tuner.trainer_mut()
    }

    fn order(&self) -> Option<DataOrder> {
        Some(self.tuner.order().clone())
    }

    fn steps(&self) -> u64 {
        self.tuner.steps()
    }

    fn step(&mut self, ranks: &Ranks) -> Result<Step> {
        self.tuner.step_among(ranks).map_err(|error| match error {
            models::Error::Graph(cause) => (*cause).into(),
            other => other.into(),
        })
    }

    fn validate(&mut self) -> Result<Evaluation> {
        Ok(self.tuner.validate()?)
    }

    fn saves_anew(&self) -> bool {
        self.saves_anew
    }

    fn save(&self) -> Result<Vec<PathBuf>> {
        self.folders
            .iter()
            .map(|(folder, options)| {
                Ok(self.tuner.save(folder, options).map(|()| folder.clone())?)
            })
            .collect()
    }
}
