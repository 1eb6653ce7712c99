//! A task as a graph on packed tokens, and some examples as its inputs.

use ir::{Array, Builder, Graph, Reduction, Trainer, Value, ValueInfo};

use super::examples::Example;
use super::{Examples, Task};
use crate::encode::Batch;
use crate::network::{Network, Sequences, Shared, Tokens, Tuning};
use crate::{Head, Model, Result};

/// What cosines are multiplied by, as in sentence-transformers.
const SHARPNESS: f64 = 20.0;
/// A part of a language model's loss has about this many logits.
const LOGITS_AT_ONCE: usize = 12 << 20;
const IGNORED: i64 = -100;

#[derive(Clone)]
pub(super) struct Objective {
    pub(super) model: Model,
    task: Task,
    pub(super) head: Option<Head>,
    are_several: bool,
    max_tokens: usize,
    /// The tokens at the start of a text that embedding does not pool.
    unpooled: usize,
    tuning: Tuning,
}

impl Objective {
    pub(super) fn new(model: &Model, examples: &Examples, tuning: Tuning) -> Result<Self> {
        let modules = (examples.task == Task::Embed).then(|| model.modules()).transpose()?;
        let unpooled =
            modules.map_or(Ok(0), |it| it.unpooled(model.tokenizer()?, it.default_prompt()?))?;
        let (task, head, are_several) =
            (examples.task, examples.head(), examples.classes.are_several);
        Ok(Self {
            model: model.clone(),
            task,
            head,
            are_several,
            max_tokens: examples.max_tokens,
            unpooled,
            tuning,
        })
    }

    pub(super) fn has_adapter(&self) -> bool {
        self.tuning.lora.is_some() || self.model.adapter().is_some()
    }

    /// The inputs and the labels of one run. The rows after its tokens belong to no sequence.
    pub(super) fn inputs(&self, examples: &[Example]) -> Result<Vec<(&'static str, Array)>> {
        let rows = Trainer::rows_for(examples.iter().map(Example::tokens).sum());
        let [mut ids, mut positions, mut types, mut owners, mut pooled] =
            [const { Vec::<i64>::new() }; 5];
        let [mut offsets, mut lengths, mut firsts, mut lasts, mut places, mut next] =
            [const { Vec::<i64>::new() }; 6];
        let sides = 0..examples[0].sequences.len();
        for (example, sequence) in
            sides.flat_map(|side| examples.iter().map(move |it| (it, &it.sequences[side])))
        {
            let (start, len) = (ids.len() as i64, sequence.len() as i64);
            let unpooled = (self.unpooled as i64).min(len - 1);
            ids.extend(sequence.iter().map(|&it| i64::from(it)));
            positions.extend(0..len);
            owners.resize(ids.len(), offsets.len() as i64);
            pooled.extend((0..len).map(|it| i64::from(it >= unpooled)));
            for (list, value) in [
                (&mut offsets, start),
                (&mut lengths, len),
                (&mut firsts, start + unpooled),
                (&mut lasts, start + len - 1),
            ] {
                list.push(value);
            }
            if self.task == Task::Generate {
                places.extend(example.marks.iter().map(|&it| start + i64::from(it) - 1));
                next.extend(example.marks.iter().map(|&it| i64::from(sequence[it as usize])));
            } else {
                types.extend(example.marks.iter().map(|&it| i64::from(it)));
            }
        }
        for list in [&mut ids, &mut positions, &mut types, &mut owners, &mut pooled] {
            list.resize(rows, 0);
        }
        let (count, targets) =
            (examples.len(), examples.iter().flat_map(|it| it.target.iter().copied()));
        let labels = match self.task {
            Task::Classify if !self.are_several => {
                Array::from_vec(&[count], targets.map(|it| it as i64).collect())
            }
            Task::Classify | Task::Regress => {
                Array::from_vec(&[count, examples[0].target.len()], targets.collect())
            }
            Task::Embed => Array::from_vec(&[count], (0..count as i64).collect()),
            Task::Generate => Array::from_vec(&[], vec![next.len() as i64]),
        };
        // The head's rows come in coarse steps, so that few programs serve all batches.
        let learnt = next.len().next_multiple_of(rows.div_ceil(8)).min(rows);
        places.resize(learnt, 0);
        next.resize(learnt, IGNORED);
        let lists = [
            ("ids", ids),
            ("positions", positions),
            ("types", types),
            ("owners", owners),
            ("pooled", pooled),
            ("offsets", offsets),
            ("lengths", lengths),
            ("firsts", firsts),
            ("lasts", lasts),
            ("places", places),
            ("next", next),
        ];
        let arrays = lists
            .into_iter()
            .filter(|it| !it.1.is_empty())
            .map(|(name, list)| Ok((name, Array::from_vec(&[list.len()], list)?)));
        arrays.chain([Ok((Trainer::LABELS, labels?))]).collect()
    }

    /// The graph for such inputs, whose output the task's loss takes, and what it made of the model's tensors.
    pub(super) fn graph(&self, inputs: &[(&str, ValueInfo)]) -> Result<(Graph, Tuning)> {
        let (mut b, architecture) = (Builder::new(), self.model.defined()?.0);
        let values: Vec<Value> = inputs
            .iter()
            .map(|(name, info)| b.input_like(name, info))
            .collect::<ir::Result<_>>()?;
        let input = |name: &str| {
            values[inputs.iter().position(|it| it.0 == name).expect("`inputs` gives it")]
        };
        let (outline, rows) = (architecture.outline(), b.info(input("ids"))?.len());
        let tokens = Tokens {
            ids: input("ids"),
            positions: input("positions"),
            types: outline.has_token_types.then(|| input("types")),
            sequences: Sequences::Packed {
                offsets: input("offsets"),
                lengths: input("lengths"),
                cache: None,
            },
            longest: rows.min(self.max_tokens).into(),
        };
        let (tokens, tuning) = (Some(tokens), Some(self.tuning.clone()));
        let mut shared =
            Shared { tokens, tuning, widens: !self.has_adapter(), ..Shared::of(&self.model)? };
        let states = architecture.states(&mut Network::new(&mut b, &mut shared))?;
        let output = match self.head {
            None => self.similarities(&mut b, states, &input)?,
            Some(Head::Language) => {
                let (states, at_once) = (
                    b.gather(states, input("places"), 0)?,
                    (LOGITS_AT_ONCE / outline.vocabulary).max(64),
                );
                b.sum_in_parts(states, at_once, |b, states, range| {
                    let logits = architecture.head(
                        &mut Network::new(b, &mut shared),
                        Head::Language,
                        states,
                    );
                    let (logits, next) =
                        (logits.map_err(ir::Error::other)?, b.slice(input("next"), 0, range)?);
                    b.cross_entropy_loss(logits, next, Reduction::Sum)
                })?
            }
            Some(head) => {
                let rows = b.gather(
                    states,
                    input(if outline.is_decoder { "lasts" } else { "firsts" }),
                    0,
                )?;
                shared.tuning.iter_mut().for_each(|it| it.is_in_head = true);
                architecture.head(&mut Network::new(&mut b, &mut shared), head, rows)?
            }
        };
        b.output("output", output)?;
        Ok((b.finish()?, shared.tuning.unwrap_or_default()))
    }

    /// The scaled cosine of each text with each text's pair.
    fn similarities(
        &self,
        b: &mut Builder,
        states: Value,
        input: &dyn Fn(&str) -> Value,
    ) -> Result<Value> {
        let [positions, owners, pooled, firsts, lasts] =
            ["positions", "owners", "pooled", "firsts", "lasts"].map(input);
        let count = b.info(firsts)?.len();
        let batch = Batch { positions, owners, pooled, firsts, lasts, texts: count.into() };
        let vectors = self.model.modules()?.apply(b, &batch, states, &self.model)?;
        let vectors = crate::encode::normalise(b, vectors)?;
        let (texts, pairs) =
            (b.slice(vectors, 0, 0..count / 2)?, b.slice(vectors, 0, count / 2..count)?);
        let cosines = b.transpose(pairs).and_then(|it| b.matmul(texts, it))?;
        let scores = b.scale(cosines, SHARPNESS)?;
        if count > 2 {
            return Ok(scores);
        }
        // A lone pair has no negative and so no loss, but cross-entropy needs a second class.
        let never = b.constant(Array::from_vec(&[1, 1], vec![-1e4f32])?)?;
        Ok(b.concat(&[scores, never], 1)?)
    }
}
