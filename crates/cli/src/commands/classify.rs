//! `tilegraph classify`.

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use models::{Classified, Classifier, EncoderOptions};
use serde_json::json;

use crate::flags::TextModelFlags;
use crate::texts::{TextFlags, cell, report_truncated};

#[derive(Debug, clap::Args)]
#[command(mut_arg("input", |flag| flag.required(true)))]
pub(crate) struct Classify {
    #[command(flatten)]
    texts: TextFlags,
    /// The field that has the second text of each pair, in place of `text_pair`
    #[arg(long, value_name = "NAME", alias = "pair-column")]
    pair_field: Option<String>,
    /// Rerank: pair this with each text, and print the texts with the best first
    #[arg(long, value_name = "TEXT", conflicts_with = "pair_field", allow_hyphen_values = true)]
    query: Option<String>,
    /// Cut each text or pair to this many tokens [default: the model's own limit]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    #[command(flatten)]
    pub(super) model: TextModelFlags,
}

impl Classify {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let options = EncoderOptions::new().session_options(self.model.session_options()?);
        let options = self.max_length.into_iter().fold(options, EncoderOptions::max_tokens);
        let input = self.texts.input.as_ref().context("give the texts with --input")?;
        let batches = self.texts.open(input, self.pair_field.as_deref())?;
        ensure!(
            !batches.has_pairs || self.query.is_none(),
            "`{}` has pairs already; leave out --query",
            input.display()
        );
        let classifier = Classifier::new(&self.model.source.load()?, &options)?;
        let (labels, is_json, bar) =
            (classifier.labels(), self.model.job.json, batches.bar.clone());
        ensure!(
            self.query.is_none() || labels.len() <= 2,
            "ranking needs one score, or two classes of which the second is relevant, but the model has {}",
            labels.len()
        );
        let (started, mut report, mut ranked) = (Instant::now(), Report::default(), Vec::new());
        for batch in batches {
            let batch = batch?;
            let pairs = batch.iter().map(|row| match &self.query {
                Some(query) => Some((query, &row.text)),
                None => Some((&row.text, row.pair.as_ref()?)),
            });
            let all = match pairs.collect::<Option<Vec<_>>>() {
                Some(pairs) => classifier.classify_pairs(&pairs)?,
                None => classifier.classify(&Vec::from_iter(batch.iter().map(|it| &it.text)))?,
            };
            for (row, scores) in batch.into_iter().zip(all) {
                if self.query.is_some() {
                    let against = scores.logits.get(1).map_or(0.0, |_| scores.logits[0]);
                    ranked.push((scores.logits[labels.len() - 1] - against, report.rows, row.text));
                } else if !is_json {
                    bar.suspend(|| print_row(out, labels, &scores, report.rows == 0))?;
                }
                report.add(scores, is_json);
            }
        }
        report_truncated(classifier.truncated(), classifier.max_tokens());
        ranked.sort_by(|x, y| y.0.total_cmp(&x.0));
        if is_json {
            let ranking =
                self.query.is_some().then(|| Vec::from_iter(ranked.iter().map(|it| it.1)));
            let figures = json!({"run_seconds": started.elapsed().as_secs_f64(), "truncated": classifier.truncated(), "classes": labels, "ranking": ranking});
            return report.print(out, labels, &figures.to_string());
        } else if self.query.is_some() {
            writeln!(out, "row\tscore\ttext")?;
            ranked.iter().try_for_each(|(score, row, text)| {
                writeln!(out, "{row}\t{score:.4}\t{}", cell(text))
            })?;
        }
        Ok(())
    }
}

/// The best label, and then each class's probability. A model with one class, or a regression, shows its logits.
fn print_row(
    out: &mut dyn Write,
    labels: &[String],
    scores: &Classified,
    is_first: bool,
) -> Result<()> {
    let is_one = labels.len() == 1;
    if is_first && is_one {
        writeln!(
            out,
            "score{}",
            if scores.probabilities.is_empty() { "" } else { "\tprobability" }
        )?;
    } else if is_first {
        writeln!(out, "label\t{}", Vec::from_iter(labels.iter().map(|it| cell(it))).join("\t"))?;
    }
    let logits = scores.logits.iter().filter(|_| is_one || scores.probabilities.is_empty());
    let numbers = logits.chain(&scores.probabilities).map(|it| format!("{it:.4}"));
    let cells =
        (!is_one).then(|| cell(&labels[scores.best()]).into_owned()).into_iter().chain(numbers);
    Ok(writeln!(out, "{}", Vec::from_iter(cells).join("\t"))?)
}

/// What the JSON object needs of each row, which is a few bytes.
#[derive(Default)]
struct Report {
    rows: usize,
    best: Vec<u32>,
    logits: Vec<f32>,
    probabilities: Vec<f32>,
}

impl Report {
    fn add(&mut self, scores: Classified, is_kept: bool) {
        self.rows += 1;
        if is_kept {
            self.best.push(scores.best() as u32);
            self.logits.extend(scores.logits);
            self.probabilities.extend(scores.probabilities);
        }
    }

    /// Prints the object of `figures`, with the rows added.
    fn print(&self, out: &mut dyn Write, labels: &[String], figures: &str) -> Result<()> {
        let mut out = std::io::BufWriter::new(out);
        write!(out, "{},\"labels\":", &figures[..figures.len() - 1])?;
        serde_json::to_writer(
            &mut out,
            &Vec::from_iter(self.best.iter().map(|&it| &labels[it as usize])),
        )?;
        for (key, values) in [("logits", &self.logits), ("probabilities", &self.probabilities)] {
            write!(out, ",\"{key}\":")?;
            serde_json::to_writer(&mut out, &Vec::from_iter(values.chunks(labels.len())))?;
        }
        Ok(writeln!(out, "}}").and_then(|()| out.flush())?)
    }
}
