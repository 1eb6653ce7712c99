//! The texts that a command is given, and what it says of them.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueHint;
use formats::texts::{Fields, Row, Texts};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::warn;

/// A model is given at most this many rows at a time, and about this many bytes.
const BATCH_ROWS: usize = 512;
const BATCH_BYTES: usize = 1 << 20;

#[derive(Debug, clap::Args)]
pub(crate) struct TextFlags {
    /// The texts: a .txt file with one on each line, or a .jsonl, .csv or .tsv file with the field `text`
    #[arg(long, value_name = "TEXTS", value_hint = ValueHint::FilePath)]
    pub(crate) input: Option<PathBuf>,
    /// The field that has the texts, in place of `text`
    #[arg(long, value_name = "NAME", requires = "input", alias = "text-column")]
    text_field: Option<String>,
}

/// A file's rows, a batch at a time, with a bar of progress.
pub(crate) struct Batches {
    rows: Box<dyn Iterator<Item = formats::Result<Row>>>,
    pub(crate) count: usize,
    /// Whether every row has a second text.
    pub(crate) has_pairs: bool,
    pub(crate) bar: ProgressBar,
    taken: u64,
}

impl TextFlags {
    /// Reads the file once to check and count its rows, so that no fault waits for the end of a long run.
    pub(crate) fn open(&self, path: &Path, pair_field: Option<&str>) -> Result<Batches> {
        let fields = self.text_field.iter().fold(Fields::new(), |all, name| all.text(name));
        let fields = pair_field.into_iter().fold(fields, Fields::pair);
        let path = if path == "-" { Path::new("/dev/stdin") } else { path };
        // A pipe cannot be read twice.
        let (mut texts, mut held) = (Texts::open(path, &fields)?, (!path.is_file()).then(Vec::new));
        let (mut count, mut lines) = (0, [None; 2]);
        for row in &mut texts {
            let row = row?;
            lines[usize::from(row.pair.is_some())].get_or_insert(row.line);
            held.iter_mut().for_each(|held| held.push(row.clone()));
            count += 1;
        }
        ensure!(count > 0, "`{}` has no texts", path.display());
        if let [Some(alone), Some(paired)] = lines {
            anyhow::bail!(
                "`{}` has a pair on line {paired} and a text alone on line {alone}; give each row a second text, or none",
                path.display()
            );
        }
        if texts.blank_lines() > 0 {
            warn(format_args!(
                "blank lines are no rows, so {} of `{}` give no result",
                texts.blank_lines(),
                path.display()
            ));
        }
        let rows: Box<dyn Iterator<Item = _>> = match held {
            Some(held) => Box::new(held.into_iter().map(Ok)),
            None => Box::new(Texts::open(path, &fields)?),
        };
        Ok(Batches {
            rows,
            count,
            has_pairs: lines[1].is_some(),
            bar: bar(count, "texts"),
            taken: 0,
        })
    }
}

impl Iterator for Batches {
    type Item = Result<Vec<Row>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.bar.set_position(self.taken);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            match self.rows.next() {
                Some(Ok(row)) => {
                    bytes += row.text.len() + row.pair.as_ref().map_or(0, String::len);
                    batch.push(row);
                }
                Some(Err(error)) => return Some(Err(error.into())),
                None => break,
            }
        }
        self.taken += batch.len() as u64;
        if batch.is_empty() {
            self.bar.finish_and_clear();
        }
        (!batch.is_empty()).then_some(Ok(batch))
    }
}

/// It shows only on a terminal.
pub(crate) fn bar(count: usize, unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}, {eta} left");
    let bar = ProgressBar::new(count as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.with_message(unit).with_finish(ProgressFinish::AndClear)
}

/// A text as one field of a `.tsv` file.
pub(crate) fn cell(text: &str) -> Cow<'_, str> {
    match text.contains(['\t', '\n', '\r']) || text.trim_start().starts_with('"') {
        true => format!("\"{}\"", text.replace('"', "\"\"")).into(),
        false => text.into(),
    }
}

pub(crate) fn report_truncated(count: u64, limit: usize) {
    if count > 0 {
        warn(format_args!("{count} of the texts were cut to their first {limit} tokens"));
    }
}
