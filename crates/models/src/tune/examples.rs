//! Files of texts as the tokens and the targets of a task.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use formats::texts::{Fields, Row, Texts};
use ir::{Loss, Ranks};

use super::labels::{self, Classes};
use crate::error::require;
use crate::tokenizer::Encoded;
use crate::{Error, Head, Message, Model, Result};

/// Unless more are asked for, a text has at most this many tokens.
const USUAL_LIMIT: usize = 1024;
/// The rows that are validated together. They are each other's negatives in embedding.
pub(super) const VALIDATION_BATCH: usize = 32;

/// What a model is tuned to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// Give a text or a pair its `label`, or several if that is a list.
    Classify,
    /// Give a text or a pair the number in `label`.
    Regress,
    /// Embed each `text` nearer to its `text_pair` than to the others of its batch.
    Embed,
    /// Continue each `text`; or answer it with `text_pair`; or give the answers of a chat in `messages`.
    Generate,
}

/// Options for [`Examples::read`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ExampleOptions {
    fields: Fields,
    validation: Option<PathBuf>,
    max_tokens: Option<usize>,
    label_separator: Option<String>,
    /// This rank's number, and the number of ranks.
    share: [usize; 2],
}

impl ExampleOptions {
    /// The defaults, which each setter states.
    pub fn new() -> Self {
        Self {
            fields: Fields::new(),
            validation: None,
            max_tokens: None,
            label_separator: None,
            share: [0, 1],
        }
    }

    /// The names of the fields, in place of `text`, `text_pair` and `label`.
    pub fn fields(self, fields: Fields) -> Self {
        Self { fields, ..self }
    }

    /// A file of the same kind that is held out, to [validate](crate::FineTuner::validate) on.
    pub fn validation(self, path: impl Into<PathBuf>) -> Self {
        Self { validation: Some(path.into()), ..self }
    }

    /// Cuts each text to this many tokens, in place of the model's own limit or 1,024.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }

    /// What stands between the labels of a row that may have several. A JSON array needs none.
    pub fn label_separator(self, separator: &str) -> Self {
        Self { label_separator: Some(separator.into()), ..self }
    }

    /// Keeps only this rank's share of the rows. By default all are kept.
    pub fn share(self, ranks: &Ranks) -> Self {
        Self { share: [ranks.rank(), ranks.count()], ..self }
    }
}

impl Default for ExampleOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// One row of a file.
#[derive(Clone, Debug, Default)]
pub(super) struct Example {
    /// The tokens of its text, and for embedding those of its pair.
    pub(super) sequences: Vec<Vec<u32>>,
    /// The type of each token of the first or, for generating, the places of those that are to be learnt.
    pub(super) marks: Vec<u32>,
    pub(super) target: Vec<f32>,
}

impl Example {
    fn add_to(&self, checksum: &mut crc32fast::Hasher, labels: &[String]) {
        let words = self.sequences.iter().flatten().chain(&self.marks).copied();
        words
            .chain(self.target.iter().map(|it| it.to_bits()))
            .for_each(|it| checksum.update(&it.to_le_bytes()));
        labels.iter().for_each(|it| checksum.update(it.as_bytes()));
    }

    pub(super) fn tokens(&self) -> usize {
        self.sequences.iter().map(Vec::len).sum()
    }
}

/// The rows of a task, checked and tokenised.
#[derive(Clone, Debug)]
pub struct Examples {
    pub(super) task: Task,
    pub(super) share: [usize; 2],
    /// Of every so many rows of training, the one that is this rank's.
    pub(super) own: Vec<Example>,
    /// The tokens in each row of training, whoever has it.
    pub(super) lengths: Vec<u32>,
    /// The same for whole batches of validation.
    pub(super) held_out: Option<Vec<Example>>,
    pub(super) classes: Classes,
    pub(super) max_tokens: usize,
    /// The checksum of all the rows.
    pub(super) checksum: u32,
    truncated: u64,
    left_out: u64,
}

impl Examples {
    /// Reads a `.csv`, `.tsv`, `.jsonl` or `.txt` file. An error names the file and the line.
    pub fn read(
        model: &Model,
        task: Task,
        path: impl AsRef<Path>,
        options: &ExampleOptions,
    ) -> Result<Self> {
        let (path, [rank, ranks]) = (path.as_ref(), options.share);
        require!(
            model.onnx().is_none(),
            "an ONNX file is trained on arrays, not on texts; give the model's own folder or name"
        );
        require!(
            options.label_separator.as_deref() != Some(""),
            "the separator of labels is empty"
        );
        if task == Task::Generate {
            model.check_generates()?;
        }
        let mut reader = Reader::new(model, task, options)?;
        let (mut own, mut names, mut lengths, mut sum) =
            (Vec::new(), Vec::new(), Vec::new(), crc32fast::Hasher::new());
        let (mut seen, mut are_several) = (BTreeMap::<String, usize>::new(), false);
        reader.each(path, |example, labels, is_list| {
            example.add_to(&mut sum, &labels);
            labels.iter().for_each(|it| *seen.entry(it.clone()).or_default() += 1);
            are_several |= is_list;
            lengths.push(example.tokens() as u32);
            if (lengths.len() - 1) % ranks == rank {
                own.push(example);
                names.extend((task == Task::Classify).then_some(labels));
            }
            Ok(())
        })?;
        let mut classes = Classes::default();
        if task == Task::Classify {
            if seen.len() < 2 {
                return Err(Error::bad_file(
                    path,
                    format_args!("its only labels are {:?}; give rows of two or more", seen.keys()),
                ));
            }
            classes = Classes::new(model, &seen, are_several)?;
        }
        for (example, labels) in own.iter_mut().zip(&names) {
            example.target = classes.target(labels).map_err(Error::invalid)?;
        }
        let (mut held_out, mut count) = (options.validation.as_ref().map(|_| Vec::new()), 0);
        for (path, kept) in options.validation.iter().zip(&mut held_out) {
            reader.each(path, |mut example, labels, _| {
                example.add_to(&mut sum, &labels);
                if task == Task::Classify {
                    example.target = classes.target(&labels)?;
                }
                kept.extend((count / VALIDATION_BATCH % ranks == rank).then_some(example));
                count += 1;
                Ok(())
            })?;
        }
        require!(
            task != Task::Embed || lengths.len() > 1,
            "embedding needs two pairs or more, which are each other's negatives"
        );
        let (Reader { max_tokens, truncated, left_out, .. }, checksum) = (reader, sum.finalize());
        Ok(Self {
            task,
            share: options.share,
            own,
            lengths,
            held_out,
            classes,
            max_tokens,
            checksum,
            truncated,
            left_out,
        })
    }

    /// The rows of training.
    pub fn rows(&self) -> usize {
        self.lengths.len()
    }

    /// The names of the classes, in the order of the logits. Other tasks have none.
    pub fn labels(&self) -> &[String] {
        &self.classes.names
    }

    /// [Weights](Loss::class_weights) that make up for classes that have few rows.
    pub fn balanced_weights(&self) -> Vec<f64> {
        let (Classes { counts, are_several, .. }, rows) = (&self.classes, self.rows() as f64);
        let weight = |count: f64| {
            if *are_several {
                (rows - count).max(1.0) / count
            } else {
                rows / count / counts.len() as f64
            }
        };
        counts.iter().map(|&it| weight(it.max(1) as f64)).collect()
    }

    /// The most tokens in a text.
    pub fn max_tokens(&self) -> usize {
        self.max_tokens
    }

    /// How many rows of both files were cut to that.
    pub fn truncated(&self) -> u64 {
        self.truncated
    }

    /// How many were left out, because nothing to generate was within it.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    /// The task's loss.
    pub fn loss(&self) -> Loss {
        match self.task {
            Task::Classify if self.classes.are_several => Loss::binary_cross_entropy(),
            Task::Classify | Task::Embed => Loss::cross_entropy(),
            Task::Regress => Loss::squared_error(),
            Task::Generate => Loss::sum_of_terms(),
        }
    }

    pub(super) fn head(&self) -> Option<Head> {
        match self.task {
            Task::Classify | Task::Regress => Some(Head::Sequence(self.classes.names.len().max(1))),
            Task::Embed => None,
            Task::Generate => Some(Head::Language),
        }
    }
}

struct Reader<'a> {
    model: &'a Model,
    task: Task,
    options: &'a ExampleOptions,
    max_tokens: usize,
    /// What follows a plain text that is to be generated.
    end: Option<u32>,
    truncated: u64,
    left_out: u64,
}

impl<'a> Reader<'a> {
    fn new(model: &'a Model, task: Task, options: &'a ExampleOptions) -> Result<Self> {
        let (context, tokenizer) = (model.defined()?.0.outline().context, model.tokenizer()?);
        let stated = if task == Task::Embed { model.modules()?.max_tokens()? } else { None };
        let usual =
            stated.or(tokenizer.max_tokens).unwrap_or(context).min(context).min(USUAL_LIMIT);
        let max_tokens = options.max_tokens.unwrap_or(usual);
        require!(
            (2..=context).contains(&max_tokens),
            "texts cannot have {max_tokens} tokens; the model takes 2 to {context}"
        );
        let end =
            tokenizer.special("eos_token").or(crate::generate::end_tokens(model)?.first().copied());
        Ok(Self { model, task, options, max_tokens, end, truncated: 0, left_out: 0 })
    }

    /// Gives `visit` each row, with its labels and whether they were a list.
    fn each(
        &mut self,
        path: &Path,
        mut visit: impl FnMut(Example, Vec<String>, bool) -> Result<(), String>,
    ) -> Result<()> {
        let fields = match (self.task, self.options.fields.clone()) {
            (Task::Classify | Task::Regress, fields) => fields.needing_labels(),
            (Task::Embed, fields) => fields.needing_pairs(),
            (Task::Generate, fields) => fields.or_chats(),
        };
        let mut is_empty = true;
        for row in Texts::open(path, &fields)? {
            let row = row?;
            let at_line = |problem: String| {
                Error::bad_file(path, format_args!("on line {}, {problem}", row.line))
            };
            let mut example = self.encode(&row).map_err(|it| at_line(it.to_string()))?;
            let (mut labels, cell) =
                ((Vec::new(), false), row.label.as_deref().unwrap_or_default());
            match self.task {
                Task::Classify => {
                    labels = labels::split(cell, self.options.label_separator.as_deref())
                        .map_err(at_line)?
                }
                Task::Regress => {
                    let number = cell.trim().parse().ok().filter(|it: &f32| it.is_finite());
                    let no_number =
                        || at_line(format!("the label {cell:?} is no number; write it like 3.5"));
                    example.target = vec![number.ok_or_else(no_number)?];
                }
                Task::Generate if example.marks.is_empty() => {
                    self.left_out += 1;
                    continue;
                }
                _ => {}
            }
            is_empty = false;
            visit(example, labels.0, labels.1).map_err(at_line)?;
        }
        match is_empty {
            true => Err(Error::bad_file(
                path,
                format_args!(
                    "it has no row with anything to learn in its first {} tokens",
                    self.max_tokens
                ),
            )),
            false => Ok(()),
        }
    }

    fn encode(&mut self, row: &Row) -> Result<Example> {
        let (tokenizer, limit) = (self.model.tokenizer()?, self.max_tokens);
        let (sequences, marks, is_truncated) = match self.task {
            Task::Classify | Task::Regress => {
                let Encoded { ids, types, is_truncated } =
                    tokenizer.encode_within(&row.text, row.pair.as_deref(), limit)?;
                (vec![ids], types, is_truncated)
            }
            Task::Embed => {
                let (modules, texts) =
                    (self.model.modules()?, [&row.text, row.pair.as_deref().unwrap_or_default()]);
                require!(
                    texts.iter().all(|it| !it.trim().is_empty()),
                    "a text of the pair is empty; fill it in, or remove the row"
                );
                let [first, second] = texts.map(|it| {
                    tokenizer.encode_within(
                        &modules.prepare(modules.default_prompt()?, it),
                        None,
                        limit,
                    )
                });
                let (first, second) = (first?, second?);
                (vec![first.ids, second.ids], Vec::new(), first.is_truncated || second.is_truncated)
            }
            Task::Generate => {
                let (mut ids, mut places) = self.encode_answers(row)?;
                let is_truncated = ids.len() > limit;
                ids.truncate(limit);
                places.retain(|&it| (it as usize) < limit);
                (vec![ids], places, is_truncated)
            }
        };
        for ids in &sequences {
            require!(!ids.is_empty(), "the text has no tokens; fill it in, or remove the row");
            self.model.check_tokens(ids)?;
        }
        self.truncated += u64::from(is_truncated);
        Ok(Example { sequences, marks, target: Vec::new() })
    }

    fn encode_answers(&self, row: &Row) -> Result<(Vec<u32>, Vec<u32>)> {
        let tokenizer = self.model.tokenizer()?;
        if !row.messages.is_empty() {
            return tokenizer.encode_answers(&Vec::from_iter(
                row.messages.iter().map(|[role, text]| Message::new(role, text)),
            ));
        }
        require!(
            !row.pair.as_ref().unwrap_or(&row.text).trim().is_empty(),
            "the text to learn is empty; fill it in, or remove the row"
        );
        let (mut ids, mut first) = (tokenizer.encode(&row.text)?, 1);
        match &row.pair {
            Some(answer) if tokenizer.has_chat_template() => {
                return tokenizer
                    .encode_answers(&[Message::user(&row.text), Message::assistant(answer)]);
            }
            Some(answer) => {
                first = ids.len().max(1);
                ids.extend(tokenizer.encode_plain(answer)?);
            }
            None => {}
        }
        ids.extend(self.end.filter(|it| ids.last() != Some(it)));
        let places = (first as u32..ids.len() as u32).collect();
        Ok((ids, places))
    }
}
