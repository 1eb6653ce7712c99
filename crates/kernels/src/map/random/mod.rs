//! Random numbers as values of an expression: each is a function of a seed, a stream and a position.

mod philox;

use std::f64::consts::TAU;

use super::builder::{Opcode, expect_type};
use super::cast::computed_in;
use super::kernel::{Kernel, kernel};
use super::{BinaryOp, MapBuilder, MapValue, Scalar, UnaryOp};
use crate::{DType, Error, Result, bf16, f16};

/// What [`MapBuilder::random`] draws from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Distribution {
    /// Floats from `low` up to but not including `high`, as the type rounds those two.
    Uniform {
        /// The least value.
        low: f64,
        /// The bound that every value is below.
        high: f64,
    },
    /// Integers from `low` to `high`, both included, with a bias below 2^-32.
    UniformInteger {
        /// The least value.
        low: i128,
        /// The greatest value.
        high: i128,
    },
    /// Floats from a normal distribution.
    Normal {
        /// The mean.
        mean: f64,
        /// The standard deviation.
        std_dev: f64,
    },
    /// 1 or `true` with some probability, and otherwise 0, in any type.
    Bernoulli {
        /// The chance of a 1, which is kept to a multiple of 2^-32.
        probability: f64,
    },
}

/// The steps from which the distributions are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum RandomOp {
    /// From a position, a seed and a stream to the `u32` of one of four draws.
    Bits(u8),
    /// From two `u32`s to a `u64`.
    Join,
    /// From a `u32` to an `f32` in 0..1.
    UnitF32,
    /// From a `u64` to an `f64` in 0..1.
    UnitF64,
    /// From two `u64`s, a fraction of 128 bits, to that share of a third, rounded down.
    Share,
}

impl RandomOp {
    pub(super) fn kernel(self) -> Kernel {
        match self {
            Self::Bits(draw) => {
                let draws =
                    [philox::bits::<0>, philox::bits::<1>, philox::bits::<2>, philox::bits::<3>];
                Kernel::new(draws[usize::from(draw)], DType::U32)
            }
            Self::Join => kernel!(plain u32, (high, low), u64::from(high) << 32 | u64::from(low)),
            Self::UnitF32 => kernel!(levelled u32, (bits), (bits >> 8) as f32 / (1 << 24) as f32),
            Self::UnitF64 => kernel!(plain u64, (bits), (bits >> 11) as f64 / (1u64 << 53) as f64),
            Self::Share => kernel!(plain u64, (high, low, whole), {
                let times_whole = |part| u128::from(part) * u128::from(whole);
                ((times_whole(high) + (times_whole(low) >> 64)) >> 64) as u64
            }),
        }
    }
}

impl MapBuilder {
    /// A random number of type `dtype` for each element.
    ///
    /// It depends only on `seed` and `stream`, which are `u64` inputs or constants, and on the
    /// element's [position](Self::position). So it is the same however a tensor is cut up, and
    /// values that should be independent need different streams. The generator is Philox4x32-10.
    ///
    /// ```
    /// use kernels::{DType, Distribution, MapBuilder, SimdLevel, ViewMut};
    ///
    /// let mut builder = MapBuilder::new();
    /// let (seed, stream) = (builder.constant(DType::U64, 7), builder.constant(DType::U64, 0));
    /// let die = Distribution::UniformInteger { low: 1, high: 6 };
    /// let throw = builder.random(die, DType::U8, seed, stream)?;
    /// let program = builder.finish(throw)?;
    ///
    /// let (level, mut scratch) = (SimdLevel::detect(), vec![0; program.scratch_bytes()]);
    /// let (mut all, mut end) = ([0u8; 10], [0u8; 4]);
    /// program.run(level, &[], ViewMut::new(&mut all, &[10])?, &mut scratch)?;
    /// program.run_at(level, &[], ViewMut::new(&mut end, &[4])?, 6, &[1], &mut scratch)?;
    /// assert_eq!(all[6..], end);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn random(
        &mut self,
        distribution: Distribution,
        dtype: DType,
        seed: MapValue,
        stream: MapValue,
    ) -> Result<MapValue> {
        expect_type("a random seed", DType::U64, seed)?;
        expect_type("a random stream", DType::U64, stream)?;
        if let Some(rule) = distribution.broken_rule(dtype) {
            let distribution = format!("{distribution:?}");
            return Err(Error::BadDistribution { distribution, dtype, rule });
        }
        let mut sampler = Sampler { counter: [self.position(), seed, stream], builder: self };
        let value = match distribution {
            Distribution::Uniform { low, high } => sampler.uniform(dtype, low, high),
            Distribution::UniformInteger { low, high } => sampler.integer(low, high),
            Distribution::Normal { mean, std_dev } => sampler.normal(dtype, mean, std_dev),
            Distribution::Bernoulli { probability } => sampler.bernoulli(probability),
        }?;
        self.cast(value, dtype)
    }
}

impl Distribution {
    fn broken_rule(self, dtype: DType) -> Option<&'static str> {
        let rounded = |value: f64| Scalar::from(value).cast(dtype).to_f64();
        let fits = |value: i128| {
            let wrapped = Scalar::from(value as u64).cast(dtype);
            wrapped.to_integer() == Some(value)
        };
        let (holds, rule) = match self {
            Self::Uniform { .. } | Self::Normal { .. } if !dtype.is_float() => {
                (false, "the type must be a float")
            }
            Self::Uniform { low, high } => {
                let (low, high) = (rounded(low), rounded(high));
                let holds = low.is_finite() && high.is_finite() && low < high;
                (holds, "both bounds must be finite in that type, and low below high")
            }
            Self::UniformInteger { low, high } => (
                dtype.is_integer() && fits(low) && fits(high) && low <= high,
                "the type must be an integer that holds both bounds, and low at most high",
            ),
            Self::Normal { mean, std_dev } => (
                rounded(mean).is_finite() && rounded(std_dev).is_finite() && std_dev >= 0.0,
                "both parameters must be finite in that type, and std_dev not negative",
            ),
            Self::Bernoulli { probability } => {
                ((0.0..=1.0).contains(&probability), "the probability must be from 0 to 1")
            }
        };
        (!holds).then_some(rule)
    }
}

/// The greatest value of a float type below `value`, which is a finite value of that type.
fn next_down(dtype: DType, value: f64) -> f64 {
    let step = |bits: u16| if value > 0.0 { bits - 1 } else { (bits | 0x8000) + 1 };
    let scalar = Scalar::from(value);
    match dtype {
        DType::F16 => f16::from_bits(step(scalar.to_element::<f16>().to_bits())).into(),
        DType::BF16 => bf16::from_bits(step(scalar.to_element::<bf16>().to_bits())).into(),
        DType::F32 => (value as f32).next_down().into(),
        _ => value.next_down(),
    }
}

struct Sampler<'a> {
    builder: &'a mut MapBuilder,
    /// The position, the seed and the stream.
    counter: [MapValue; 3],
}

impl Sampler<'_> {
    /// Each step is costed as one cycle, since a tile has a generator in hardware.
    fn step(&mut self, op: RandomOp, args: &[MapValue]) -> Result<MapValue> {
        self.builder.step(Opcode::Random(op), args, 1.0)
    }

    fn with(&mut self, op: BinaryOp, x: MapValue, y: impl Into<Scalar>) -> Result<MapValue> {
        let y = self.builder.constant(x.dtype(), y);
        self.builder.binary(op, x, y)
    }

    fn bits32(&mut self, draw: u8) -> Result<MapValue> {
        let counter = self.counter;
        self.step(RandomOp::Bits(draw), &counter)
    }

    fn bits64(&mut self, draw: u8) -> Result<MapValue> {
        let halves = [self.bits32(2 * draw)?, self.bits32(2 * draw + 1)?];
        self.step(RandomOp::Join, &halves)
    }

    /// Uniform in 0..1, in the type in which `dtype` is computed.
    fn unit(&mut self, dtype: DType, draw: u8) -> Result<MapValue> {
        let (op, bits) = match dtype {
            DType::F64 => (RandomOp::UnitF64, self.bits64(draw)?),
            _ => (RandomOp::UnitF32, self.bits32(draw)?),
        };
        self.step(op, &[bits])
    }

    fn uniform(&mut self, dtype: DType, low: f64, high: f64) -> Result<MapValue> {
        let [low, high] = [low, high].map(|bound| Scalar::from(bound).cast(dtype).to_f64());
        let wide = computed_in(dtype);
        let unit = self.unit(dtype, 0)?;
        let value = if Scalar::from(high - low).cast(wide).to_f64().is_finite() {
            let scaled = self.with(BinaryOp::Mul, unit, high - low)?;
            self.with(BinaryOp::Add, scaled, low)?
        } else {
            let scaled = self.with(BinaryOp::Mul, unit, high / 2.0 - low / 2.0)?;
            let half = self.with(BinaryOp::Add, scaled, low / 2.0)?;
            self.builder.binary(BinaryOp::Add, half, half)?
        };
        // Rounding could otherwise reach `high`.
        self.with(BinaryOp::Min, value, next_down(dtype, high))
    }

    /// The low 64 bits of the integer.
    fn integer(&mut self, low: i128, high: i128) -> Result<MapValue> {
        let bits = self.bits64(0)?;
        let Ok(count) = u64::try_from(high - low + 1) else { return Ok(bits) };
        let more_bits =
            if count > 1 << 32 { self.bits64(1)? } else { self.builder.constant(DType::U64, 0) };
        let count = self.builder.constant(DType::U64, count);
        let share = self.step(RandomOp::Share, &[bits, more_bits, count])?;
        self.with(BinaryOp::Add, share, low as u64)
    }

    /// By the Box-Muller transform, for which the cost is that of a tile's own generator.
    fn normal(&mut self, dtype: DType, mean: f64, std_dev: f64) -> Result<MapValue> {
        let (first, second) = (self.unit(dtype, 0)?, self.unit(dtype, 1)?);
        let free = |builder: &mut MapBuilder, op, x| builder.step(Opcode::Unary(op), &[x], 0.0);
        let negated = free(self.builder, UnaryOp::Neg, first)?;
        let log = free(self.builder, UnaryOp::Log1p, negated)?;
        let square = self.with(BinaryOp::Mul, log, -2.0)?;
        let radius = free(self.builder, UnaryOp::Sqrt, square)?;
        let angle = self.with(BinaryOp::Mul, second, TAU)?;
        let cosine = free(self.builder, UnaryOp::Cos, angle)?;
        let standard = self.builder.binary(BinaryOp::Mul, radius, cosine)?;
        let scaled = self.with(BinaryOp::Mul, standard, std_dev)?;
        self.with(BinaryOp::Add, scaled, mean)
    }

    fn bernoulli(&mut self, probability: f64) -> Result<MapValue> {
        let ones = (probability * (1u64 << 32) as f64).round() as u64;
        let Ok(ones) = u32::try_from(ones) else {
            return Ok(self.builder.constant(DType::Bool, true));
        };
        let (bits, ones) = (self.bits32(0)?, self.builder.constant(DType::U32, ones));
        self.builder.step(Opcode::Binary(BinaryOp::Less), &[bits, ones], 1.0)
    }
}
