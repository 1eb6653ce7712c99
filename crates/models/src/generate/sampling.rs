//! Choosing each token from its scores, and deciding when to stop.

use std::collections::HashSet;

use crate::error::require;
use crate::{Config, Result};

/// The settings in `generation_config.json` that would change the tokens, with the value that does not.
const UNIMPLEMENTED: [(&str, &str); 15] = [
    ("num_beams", "1"),
    ("no_repeat_ngram_size", "0"),
    ("min_length", "0"),
    ("min_new_tokens", "0"),
    ("typical_p", "1"),
    ("epsilon_cutoff", "0"),
    ("eta_cutoff", "0"),
    ("penalty_alpha", "0"),
    ("guidance_scale", "1"),
    ("bad_words_ids", "[]"),
    ("suppress_tokens", "[]"),
    ("begin_suppress_tokens", "[]"),
    ("sequence_bias", "[]"),
    ("forced_bos_token_id", "null"),
    ("forced_eos_token_id", "null"),
];

/// How one sequence is generated. [`Model::sampling`](crate::Model::sampling) gives a model's own choices.
///
/// The penalty comes first, then the temperature, `top_k`, `top_p` and `min_p`, as in transformers.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    pub(super) max_tokens: usize,
    temperature: Option<f64>,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    repetition_penalty: f64,
    seed: u64,
    pub(super) stops: Vec<String>,
    pub(super) ignores_end: bool,
    /// Whether something has asked for a draw.
    draws: bool,
}

impl Sampling {
    /// Up to 512 tokens, each the likeliest.
    pub fn new() -> Self {
        Self {
            max_tokens: 512,
            temperature: None,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            seed: 0,
            stops: Vec::new(),
            ignores_end: false,
            draws: false,
        }
    }

    /// The most new tokens.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// What the scores are divided by. With 0 each token is the likeliest. Unless it is given, it is 1 once
    /// `top_k`, `top_p` or `min_p` is.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Draws from this many of the likeliest tokens, or with 0 from all.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, draws: true, ..self }
    }

    /// Draws from the fewest tokens that have this probability together.
    pub fn top_p(self, top_p: f64) -> Self {
        Self { top_p, draws: true, ..self }
    }

    /// Draws from the tokens that have at least this fraction of the greatest probability.
    pub fn min_p(self, min_p: f64) -> Self {
        Self { min_p, draws: true, ..self }
    }

    /// Divides the score of each token that the sequence has already, or multiplies it if it is negative.
    pub fn repetition_penalty(self, repetition_penalty: f64) -> Self {
        Self { repetition_penalty, ..self }
    }

    /// The seed of this sequence's draws, 0 by default.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Adds a string that ends the text, and is left out of it.
    pub fn stop(mut self, text: &str) -> Self {
        self.stops.push(text.into());
        self
    }

    /// Whether to go on past the model's own end of a text.
    pub fn ignore_end(self, ignores_end: bool) -> Self {
        Self { ignores_end, ..self }
    }

    pub(crate) fn read(config: &Config) -> Result<Self> {
        for (key, harmless) in UNIMPLEMENTED {
            config.only(key, harmless).map_err(|_| {
                config.refuse(key, "which is not implemented; remove it from the file")
            })?;
        }
        let (plain, draws) = (Self::new(), config.flag_or("do_sample", false)?);
        let own = Self {
            max_tokens: config.size_or("max_new_tokens", plain.max_tokens)?,
            repetition_penalty: config.number_or("repetition_penalty", 1.0)?,
            stops: config.texts("stop_strings")?.into_iter().map(String::from).collect(),
            ..plain
        };
        if !draws {
            return Ok(own);
        }
        // That is transformers' own default for `top_k`.
        let own = own
            .temperature(config.number_or("temperature", 1.0)?)
            .top_k(config.index("top_k")?.unwrap_or(50));
        Ok(own.top_p(config.number_or("top_p", 1.0)?).min_p(config.number_or("min_p", 0.0)?))
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { top_p, min_p, repetition_penalty: penalty, .. } = *self;
        let temperature = self.temperature.unwrap_or(0.0);
        require!(self.max_tokens > 0, "the most new tokens is 0, but must be at least 1");
        require!(
            temperature >= 0.0 && temperature.is_finite(),
            "the temperature is {temperature}, but must be 0 or more"
        );
        require!(
            top_p > 0.0 && top_p <= 1.0,
            "top-p is {top_p}, but must be above 0 and at most 1"
        );
        require!((0.0..=1.0).contains(&min_p), "min-p is {min_p}, but must be from 0 to 1");
        require!(
            (1e-6..=1e6).contains(&penalty),
            "the repetition penalty is {penalty}, but must be from 1e-6 to 1e6; 1 is none"
        );
        require!(
            self.stops.iter().all(|it| !it.is_empty()),
            "a stop string is empty; give some text"
        );
        Ok(())
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self::new()
    }
}

/// One sequence's draws.
#[derive(Debug)]
pub(super) struct Sampler {
    random: u64,
    /// The sequence's tokens, if they are penalised.
    seen: HashSet<u32>,
}

impl Sampler {
    pub(super) fn new(sampling: &Sampling, prompt: &[u32]) -> Self {
        let seen = if sampling.repetition_penalty == 1.0 { &[] } else { prompt };
        Self { random: sampling.seed, seen: seen.iter().copied().collect() }
    }

    /// Chooses a token, and spoils the scores.
    pub(super) fn choose(&mut self, sampling: &Sampling, scores: &mut [f32]) -> Result<u32> {
        let penalty = sampling.repetition_penalty as f32;
        for &token in &self.seen {
            if let Some(score) = scores.get_mut(token as usize) {
                *score = if *score < 0.0 { *score * penalty } else { *score / penalty };
            }
        }
        let best = greatest(scores)?;
        let temperature = sampling.temperature.unwrap_or(if sampling.draws { 1.0 } else { 0.0 });
        let token = match temperature > 0.0 {
            true => self.draw(sampling, scores, best, temperature),
            false => scores.iter().position(|&it| it == best).unwrap_or(0) as u32,
        };
        self.seen.extend((penalty != 1.0).then_some(token));
        Ok(token)
    }

    fn draw(&mut self, sampling: &Sampling, scores: &[f32], best: f32, temperature: f64) -> u32 {
        let mut kept = Vec::from_iter(scores.iter().map(|&it| f64::from(it)).zip(0u32..));
        let likeliest_first =
            |x: &(f64, u32), y: &(f64, u32)| y.0.total_cmp(&x.0).then(x.1.cmp(&y.1));
        if (1..kept.len()).contains(&sampling.top_k) {
            kept.select_nth_unstable_by(sampling.top_k, likeliest_first);
            kept.truncate(sampling.top_k);
            kept.sort_unstable_by(likeliest_first);
        }
        kept.iter_mut().for_each(|it| it.0 = ((it.0 - f64::from(best)) / temperature).exp());
        let total = |kept: &[(f64, u32)]| kept.iter().map(|it| it.0).sum::<f64>();
        if sampling.top_p < 1.0 {
            // Tokens this unlikely cannot fill what is left out even together, so they need no sorting.
            let (all, mut so_far) = (total(&kept), 0.0);
            let least = ((1.0 - sampling.top_p) * all / kept.len() as f64).min(1.0);
            kept.retain(|it| it.0 >= least);
            kept.sort_unstable_by(likeliest_first);
            kept.retain(|it| {
                let before = so_far;
                so_far += it.0;
                before < sampling.top_p * all
            });
        }
        kept.retain(|it| it.0 >= sampling.min_p && it.0 > 0.0);
        let mut left = self.unit() * total(&kept);
        let drawn = kept.iter().find(|it| {
            left -= it.0;
            left < 0.0
        });
        drawn.or(kept.last()).map_or(0, |it| it.1)
    }

    /// A number from 0 up to 1, by SplitMix64.
    fn unit(&mut self) -> f64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ self.random >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// The greatest score, or an error if any is NaN.
pub(super) fn greatest(scores: &[f32]) -> Result<f32> {
    // As integers in this order floats compare as they should, with NaN at the ends, and the loop is vectorised.
    let ordered = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    let (mut low, mut high) = (i32::MAX, i32::MIN);
    for key in scores.iter().map(|it| ordered(it.to_bits() as i32)) {
        (low, high) = (low.min(key), high.max(key));
    }
    let [low, high] = [low, high].map(|key| f32::from_bits(ordered(key) as u32));
    require!(
        high.is_finite() && !low.is_nan(),
        "the model's scores are not finite; its weights may be damaged, or its keys too large for a cache of 16 bits"
    );
    Ok(high)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 5] = [0.1, 0.4, 0.05, 0.25, 0.2];

    #[track_caller]
    fn assert_draws(sampling: Sampling, weights: [f32; 5]) {
        const DRAWS: usize = 20_000;
        let (mut sampler, mut counts) = (Sampler::new(&sampling, &[]), [0.0; 5]);
        for _ in 0..DRAWS {
            counts[sampler.choose(&sampling, &mut PROBABILITIES.map(f32::ln)).unwrap() as usize] +=
                1.0;
        }
        for (count, weight) in counts.into_iter().zip(weights) {
            let expected = weight / weights.iter().sum::<f32>();
            assert!(
                (count / DRAWS as f32 - expected).abs() <= 0.015 * expected.ceil(),
                "{counts:?}"
            );
        }
    }

    #[test]
    fn draws_follow_the_probabilities_that_each_setting_leaves() {
        assert_draws(Sampling::new(), [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling::new().temperature(1.0), PROBABILITIES);
        assert_draws(Sampling::new().temperature(0.5), PROBABILITIES.map(|it| it * it));
        assert_draws(Sampling::new().temperature(1e-300), [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling::new().top_k(2), [0.0, 0.4, 0.0, 0.25, 0.0]);
        assert_draws(Sampling::new().top_p(0.7), [0.0, 0.4, 0.0, 0.25, 0.2]);
        assert_draws(Sampling::new().top_p(1e-9), [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling::new().top_k(3).top_p(0.7), [0.0, 0.4, 0.0, 0.25, 0.0]);
        assert_draws(Sampling::new().min_p(0.2), [0.1, 0.4, 0.0, 0.25, 0.2]);
    }

    #[test]
    fn the_penalty_lowers_the_prompts_tokens_and_each_new_one() {
        let sampling = Sampling::new().repetition_penalty(10.0);
        let mut sampler = Sampler::new(&sampling, &[0]);
        let tokens = [0; 4].map(|_| sampler.choose(&sampling, &mut [4.0, 3.0, -1.0, 2.0]).unwrap());
        assert_eq!(tokens, [1, 3, 0, 0]);
    }

    #[test]
    fn scores_that_are_not_numbers_are_refused() {
        assert_eq!(greatest(&[-2.0, f32::NEG_INFINITY, -1.0]).unwrap(), -1.0);
        for bad in [f32::NAN, -f32::NAN, f32::INFINITY] {
            assert!(greatest(&[1.0, bad]).is_err());
        }
    }
}
