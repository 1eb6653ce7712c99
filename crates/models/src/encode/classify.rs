//! Scores for each text or pair.

use std::sync::atomic::Ordering;

use super::exported::Exported;
use super::{Encoder, EncoderOptions};
use crate::error::require;
use crate::{Head, Model, Result};

/// Gives texts, or pairs of them, the scores of a model's classes. A model with one score for a pair is a
/// reranker. Any threads can share one.
///
/// ```no_run
/// use models::{Classifier, EncoderOptions, Model};
///
/// let model = Model::load("distilbert/distilbert-base-uncased-finetuned-sst-2-english")?;
/// let classifier = Classifier::new(&model, &EncoderOptions::new())?;
/// let scores = classifier.classify(&["A fine film."])?;
/// assert_eq!(classifier.labels()[scores[0].best()], "POSITIVE");
/// # Ok::<(), models::Error>(())
/// ```
#[derive(Debug)]
pub struct Classifier {
    encoder: Encoder,
    exported: Option<Exported>,
    labels: Vec<String>,
    /// Whether the classes exclude each other.
    is_one_of: bool,
    is_regression: bool,
}

/// One text's scores, in the order of the [labels](Classifier::labels).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Classified {
    /// As the model gives them.
    pub logits: Vec<f32>,
    /// Their softmax; or the sigmoid of each, if there is one or several may hold. A regression has none.
    pub probabilities: Vec<f32>,
}

impl Classified {
    /// The place of the greatest logit.
    pub fn best(&self) -> usize {
        (0..self.logits.len())
            .rev()
            .max_by(|&x, &y| self.logits[x].total_cmp(&self.logits[y]))
            .unwrap_or(0)
    }
}

impl Classifier {
    /// Checks the model. Its weights are read, and its programs compiled, as texts first need them.
    pub fn new(model: &Model, options: &EncoderOptions) -> Result<Self> {
        let labels = model.labels()?;
        let (own, head) = (model.clone(), Head::Sequence(labels.len()));
        require!(
            model.onnx().is_some() || model.head()? == Some(head),
            "`{}` has no head that classifies whole texts, since its `architectures` are {:?}; use a model \
             whose class ends in ForSequenceClassification",
            model.name(),
            model.config().texts("architectures")?
        );
        let limit = model.modules().ok().map(super::Modules::max_tokens).transpose()?.flatten();
        let encoder = Encoder::new(model, options, limit, move |b, batch, states| {
            let is_decoder = own.outline().is_some_and(|it| it.is_decoder);
            let rows = b.gather(states, if is_decoder { batch.lasts } else { batch.firsts }, 0)?;
            own.build(b, None, false, |it, net| it.head(net, head, rows))
        })?;
        let exported =
            model.onnx().map(|it| Exported::new(it, options, &["logits"])).transpose()?;
        let kind = model.config().text("problem_type")?;
        let is_one_of = labels.len() > 1 && kind != Some("multi_label_classification");
        Ok(Self { encoder, exported, labels, is_one_of, is_regression: kind == Some("regression") })
    }

    /// The names of the classes.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The scores of each text.
    pub fn classify(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Classified>> {
        self.scores(&mut texts.iter().map(|it| (it.as_ref(), None)))
    }

    /// The scores of each pair, such as a query and a passage.
    pub fn classify_pairs(
        &self,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<Vec<Classified>> {
        self.scores(&mut pairs.iter().map(|it| (it.0.as_ref(), Some(it.1.as_ref()))))
    }

    /// How many texts or pairs have been cut short so far.
    pub fn truncated(&self) -> u64 {
        self.encoder.truncated.load(Ordering::Relaxed)
    }

    /// The most tokens of a text or a pair that count.
    pub fn max_tokens(&self) -> usize {
        self.encoder.max_tokens
    }

    fn scores(
        &self,
        texts: &mut dyn Iterator<Item = (&str, Option<&str>)>,
    ) -> Result<Vec<Classified>> {
        let (mut all, classes) = (Vec::new(), self.labels.len());
        self.encoder.in_batches(texts.map(|(text, pair)| (text.into(), pair)), |batch| {
            let logits = self
                .exported
                .as_ref()
                .map_or_else(|| self.encoder.run(batch, 0, None), |it| it.run(batch, false))?;
            require!(
                logits.shape()[1] == classes,
                "the model gives {} scores, but its config.json has {classes} labels",
                logits.shape()[1]
            );
            let rows = logits.as_slice::<f32>()?.chunks_exact(classes);
            all.extend(
                rows.map(|it| Classified {
                    logits: it.into(),
                    probabilities: self.probabilities(it),
                }),
            );
            Ok(())
        })?;
        Ok(all)
    }

    fn probabilities(&self, logits: &[f32]) -> Vec<f32> {
        let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f32 = logits.iter().map(|it| (it - best).exp()).sum();
        let probability = |it: &f32| {
            if self.is_one_of { (it - best).exp() / total } else { (1.0 + (-it).exp()).recip() }
        };
        logits.iter().filter(|_| !self.is_regression).map(probability).collect()
    }
}
