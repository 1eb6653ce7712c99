//! The checked operands of one attention.

use kernels::internal::ScoreRules;
use tilegraph::{DType, Tensor};

use super::AttentionOptions;
use super::causality::Causality;
use super::masks::Masks;
use super::sequences::{self, Side};
use crate::call::{Call, live_with, outline};
use crate::{Error, Result};

pub(super) struct Problem<'a> {
    pub(super) q: &'a Tensor,
    pub(super) k: &'a Tensor,
    pub(super) v: &'a Tensor,
    pub(super) masks: Masks,
    pub(super) rules: ScoreRules,
    pub(super) scale: f64,
    pub(super) causal: Option<Causality>,
    /// Whether the keys have sequences of their own.
    pub(super) cross: bool,
    /// The most queries in a sequence, whatever the masks allow.
    pub(super) most_queries: usize,
    pub(super) partials: DType,
    pub(super) memory_proportion: f64,
    /// For the queries and for the keys.
    pub(super) sides: [Side; 2],
    /// The sequences, in the order of each side's tokens.
    pub(super) tables: [Tensor; 2],
}

impl<'a> Problem<'a> {
    /// Checks the operands, and adds the step that checks the sequences. `saved` is empty, or is
    /// the output, its gradient and the log-sum-exp.
    pub(super) fn new(
        call: &mut Call,
        [q, k, v]: [&'a Tensor; 3],
        saved: &[&Tensor],
        [offsets, lengths]: [&Tensor; 2],
        options: &AttentionOptions,
    ) -> Result<Self> {
        let all = || [q, k, v].into_iter().chain(saved.iter().copied());
        call.check_floats(all().chain(&options.mask).chain(&options.erased))?;
        let cross = options.key_sequences.is_some();
        if let Some(rule) = broken_rule([q, k, v].map(Tensor::shape), cross) {
            let [q, k, v] = [q, k, v].map(Tensor::info);
            return Err(Error::BadHeads { name: call.name(), q, k, v, rule });
        }
        let (tokens, heads, size) = (q.shape()[0], q.shape()[1], q.shape()[2]);
        if let [output, output_grad, log_sum_exp] = saved {
            call.check_shape("the output", output, &[tokens, heads, v.shape()[2]])?;
            call.check_shape("the output's gradient", output_grad, output.shape())?;
            call.check_shape("the log-sum-exp", log_sum_exp, &[tokens, heads, 2])?;
        }
        all().try_for_each(|tensor| call.check_no_extents(tensor, 1..3))?;
        let scale = options.scale.unwrap_or((size.max(1) as f64).sqrt().recip());
        if !scale.is_finite() {
            let (name, parameter) = (call.name(), "the scale");
            return Err(Error::BadParameter { name, parameter, value: scale, rule: "finite" });
        }

        let causal = Causality::new(call, options)?;
        let count = offsets.len();
        let masks = Masks::new(call, options, count, heads)?;
        let limit = |dim: usize| {
            let promised = options.max_queries.filter(|_| dim == 2);
            let limits = [masks.limit(dim), options.max_length, promised];
            limits.into_iter().flatten().min().unwrap_or(usize::MAX)
        };

        let mut side = |name, operands: &[&Tensor], [offsets, lengths]: [&Tensor; 2], longest| {
            for (role, tensor) in [("the offsets", offsets), ("the lengths", lengths)] {
                call.check_integers(tensor)?;
                call.check_shape(role, tensor, &[count])?;
            }
            let (tokens, limit) = (operands[0].shape()[0], u32::MAX as usize - 1);
            if tokens > limit {
                let (name, tensor) = (call.name(), operands[0].info());
                return Err(Error::TooLong { name, tensor, dim: 0, limit });
            }
            let mut live = call.graph.add_constant([], &[0u8], "token")?.broadcast_to([tokens])?;
            for operand in operands {
                live = live_with(&live, &outline(operand, 1..3)?)?;
            }
            let (offsets, lengths) = (offsets.clone(), lengths.clone());
            let is_aligned = options.is_aligned && !cross && call.graph.target().has_exchange();
            let spacing = options.max_length.filter(|&it| is_aligned && it > 0);
            Ok(Side { name, offsets, lengths, live, longest: tokens.min(longest), spacing })
        };
        let sides = match &options.key_sequences {
            Some([key_offsets, key_lengths]) => vec![
                side("query", &[&[q], saved].concat(), [offsets, lengths], limit(2))?,
                side("key", &[k, v], [key_offsets, key_lengths], limit(3))?,
            ],
            None => {
                let longest = limit(2).min(limit(3));
                vec![side("packed", &Vec::from_iter(all()), [offsets, lengths], longest)?]
            }
        };
        let tables = sequences::check(call, &sides)?;
        let ends = [0, sides.len() - 1];
        let (sides, tables) = (ends.map(|i| sides[i].clone()), ends.map(|i| tables[i].clone()));
        let promises = [options.max_queries, options.max_length];
        let (most_queries, rules) =
            (promises.into_iter().flatten().fold(tokens, usize::min), options.rules);
        let partials = options.partials_type.unwrap_or(DType::F32);
        Ok(Self {
            q,
            k,
            v,
            masks,
            rules,
            scale,
            causal,
            cross,
            most_queries,
            partials,
            memory_proportion: options.memory_proportion.map_or(0.25, |it| it.min(0.25)),
            sides,
            tables,
        })
    }

    pub(super) fn output_shape(&self) -> [usize; 3] {
        [self.q.shape()[0], self.q.shape()[1], self.v.shape()[2]]
    }
}

fn broken_rule(shapes: [&[usize]; 3], cross: bool) -> Option<&'static str> {
    let [&[tokens, heads, size], &[keys, key_heads, key_size], &[values, value_heads, _]] = shapes
    else {
        return Some("each must be [tokens, heads, size]");
    };
    let rules = [
        (size == key_size, "queries and keys must have one size"),
        (
            (keys, key_heads) == (values, value_heads),
            "keys and values must have the same tokens and heads",
        ),
        (heads.is_multiple_of(key_heads), "the heads of the keys must divide those of the queries"),
        (cross || tokens == keys, "all must have the same tokens, unless `key_sequences` is set"),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule)
}
