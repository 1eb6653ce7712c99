//! Rotary embeddings of positions.

use std::f64::consts::TAU;

use ir::{Array, DType, UnaryOp, Value};

use super::Network;
use crate::error::require;
use crate::{Config, Result};

/// The angle by which each pair of a head's features turns from one position to the next. Feature `i` is
/// paired with feature `i + size / 2`.
#[derive(Clone, Debug)]
pub struct Rotary {
    frequencies: Vec<f32>,
    /// What the rotated features are multiplied by.
    gain: f64,
}

/// The turn of each token, which every layer can [apply](Self::apply).
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    cos: Value,
    /// Negated for the first half of a head.
    sin: Value,
}

impl Rotary {
    /// Reads `rope_theta` and `rope_scaling`, or `rope_parameters`, for heads of this `size`. The scaling may
    /// be `linear`, `llama3` or `yarn`, or `dynamic`, which changes nothing within the context.
    pub fn new(config: &Config, size: usize) -> Result<Self> {
        let own = config.section(if config.has("rope_scaling") {
            "rope_scaling"
        } else {
            "rope_parameters"
        });
        require!(
            size > 0 && size.is_multiple_of(2),
            "heads of {size} features cannot be rotated in pairs"
        );
        [config, &own].iter().try_for_each(|it| it.only("partial_rotary_factor", "1"))?;
        ["full_attention", "sliding_attention", "mscale", "mscale_all_dim"]
            .iter()
            .try_for_each(|it| own.only(it, "null"))?;
        let base = own.number_or("rope_theta", config.number_or("rope_theta", 10_000.0)?)?;
        let (kind, factor) = (
            if own.has("rope_type") { "rope_type" } else { "type" },
            own.number_or("factor", 1.0)?,
        );
        let original = || {
            own.size_or("original_max_position_embeddings", config.size("max_position_embeddings")?)
        };

        // For each pair, how much of its frequency it keeps. The rest is divided by the factor.
        let mut gain = 1.0;
        let kept: Box<dyn Fn(usize, f64) -> f64> = match own.text(kind)?.unwrap_or("default") {
            "default" | "dynamic" => Box::new(|_, _| 1.0),
            "linear" => Box::new(|_, _| 0.0),
            "llama3" => {
                let (low, high) = (
                    own.number_or("low_freq_factor", 1.0)?,
                    own.number_or("high_freq_factor", 4.0)?,
                );
                let context = original()? as f64;
                Box::new(move |_, frequency| (context * frequency / TAU - low) / (high - low))
            }
            "yarn" => {
                own.only("truncate", "true")?;
                if !own.has("factor") {
                    return Err(own.refuse("factor", "but YaRN needs one"));
                }
                gain = own.number_or("attention_factor", 1.0 + 0.1 * factor.max(1.0).ln())?;
                let context = original()? as f64;
                let pair_that_turns =
                    |times: f64| size as f64 / 2.0 * (context / times / TAU).log(base);
                let first = pair_that_turns(own.number_or("beta_fast", 32.0)?).floor().max(0.0);
                let last =
                    pair_that_turns(own.number_or("beta_slow", 1.0)?).ceil().min(size as f64 - 1.0);
                Box::new(move |pair, _| {
                    1.0 - (pair as f64 - first) / if last == first { 1e-3 } else { last - first }
                })
            }
            _ => return Err(own.unimplemented(kind, "default, linear, dynamic, llama3 and yarn")),
        };
        let divisors = own.numbers("divisors")?;
        require!(
            [0, size / 2].contains(&divisors.len()),
            "heads of {size} cannot have {} frequencies",
            divisors.len()
        );
        let frequencies = Vec::from_iter((0..size / 2).map(|pair| {
            // Far positions show the rounding, so this is done in `f32` as in transformers.
            let plain = f64::from((base as f32).powf(2.0 * pair as f32 / size as f32).recip());
            let kept = kept(pair, plain).clamp(0.0, 1.0);
            let scaled = if kept == 1.0 { plain } else { plain * (kept + (1.0 - kept) / factor) };
            (scaled / divisors.get(pair).unwrap_or(&1.0)) as f32
        }));
        require!(
            frequencies.iter().all(|it| it.is_finite()),
            "the rotary settings give frequencies that are not finite"
        );
        Ok(Self { frequencies, gain })
    }

    /// The turn of each of a network's tokens.
    pub fn rotation(&self, net: &mut Network<'_>) -> Result<Rotation> {
        let positions = net.positions()?;
        Ok(net.scope("rotary", |b| {
            let rows = b.info(positions)?.size(0)?;
            let positions = b.cast(positions, DType::F32)?;
            let positions = b.reshape_to(positions, [rows, 1.into(), 1.into(), 1.into()])?;
            let frequencies =
                b.constant(Array::from_slice(&[self.frequencies.len()], &self.frequencies)?)?;
            let angles = b.mul(positions, frequencies)?;
            let signs =
                b.constant(Array::from_vec(&[2, 1], vec![-self.gain as f32, self.gain as f32])?)?;
            let cos = b.unary(UnaryOp::Cos, angles).and_then(|it| b.scale(it, self.gain))?;
            Ok(Rotation {
                cos,
                sin: b.unary(UnaryOp::Sin, angles).and_then(|it| b.mul(it, signs))?,
            })
        })?)
    }
}

impl Rotation {
    /// Turns `x`, which is `[tokens, heads, size]`.
    pub fn apply(self, net: &mut Network<'_>, x: Value) -> Result<Value> {
        let (sizes, half) = (net.info(x)?.sizes(), net.width(x)? / 2);
        require!(sizes.len() == 3, "{} is not [tokens, heads, size]", net.info(x)?);
        let halves = net.reshape_to(x, [&sizes[..2], &[2.into(), half.into()]].concat())?;
        let swapped = net.reverse(halves, 2)?;
        let (along, across) = (net.mul(halves, self.cos)?, net.mul(swapped, self.sin)?);
        Ok(net.add(along, across).and_then(|turned| net.reshape_to(turned, sizes))?)
    }
}
