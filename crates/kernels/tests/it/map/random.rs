//! The distributions of random numbers.

use kernels::{DType, Distribution, MapProgram, Scalar, SimdLevel};

use super::{build, evaluate};

const COUNT: usize = 40_000;
const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

pub(super) fn program(
    distribution: Distribution,
    dtype: DType,
    seed: u64,
    stream: u64,
) -> MapProgram {
    let program = build(&[], |builder, _| {
        let [seed, stream] = [seed, stream].map(|word| builder.constant(DType::U64, word));
        builder.random(distribution, dtype, seed, stream)
    });
    program.unwrap()
}

fn draw(distribution: Distribution, dtype: DType) -> Vec<Scalar> {
    evaluate(&program(distribution, dtype, 1, 2), SimdLevel::detect(), &[], COUNT)
}

/// Fails if the share of values that pass `test` is over four standard deviations from `chance`.
#[track_caller]
fn assert_share(values: &[Scalar], chance: f64, test: impl Fn(f64) -> bool) {
    let share = values.iter().filter(|value| test(value.to_f64())).count() as f64 / COUNT as f64;
    let deviation = (chance * (1.0 - chance) / COUNT as f64).sqrt();
    assert!((share - chance).abs() <= 4.0 * deviation, "{share} is not {chance}");
}

#[test]
fn uniform_floats_fill_their_half_open_range() {
    for dtype in FLOATS {
        let greatest = if dtype == DType::F16 { 6e4 } else { 3e38 };
        for (low, high) in [(0.0, 1.0), (-3.0, -1.0), (-1.0, 0.0), (-greatest, greatest)] {
            let values = draw(Distribution::Uniform { low, high }, dtype);
            let [low, high] = [low, high].map(|x| Scalar::from(x).cast(dtype).to_f64());
            assert_share(&values, 1.0, |x| low <= x && x < high);
            for share in [0.125, 0.5, 0.75] {
                assert_share(&values, share, |x| x < low + share * (high - low));
            }
        }
    }
}

#[test]
fn uniform_integers_are_even_over_any_range() {
    let dice = draw(Distribution::UniformInteger { low: -2, high: 3 }, DType::I8);
    assert_share(&dice, 1.0, |x| (-2.0..=3.0).contains(&x));
    (-2..=3).for_each(|face| assert_share(&dice, 1.0 / 6.0, |x| x == f64::from(face)));
    let all = Distribution::UniformInteger { low: i64::MIN.into(), high: i64::MAX.into() };
    assert_share(&draw(all, DType::I64), 0.25, |x| x > 2f64.powi(62));
    // With only 64 random bits, half of these would be multiples of three.
    let most = draw(Distribution::UniformInteger { low: 0, high: (3 << 62) - 1 }, DType::U64);
    let rests = most.iter().map(|x| Scalar::from((x.to_integer().unwrap() % 3) as u8));
    assert_share(&Vec::from_iter(rests), 1.0 / 3.0, |rest| rest == 0.0);
}

#[test]
fn normal_floats_have_the_normal_distribution() {
    for dtype in FLOATS {
        let values = draw(Distribution::Normal { mean: 1.0, std_dev: 2.0 }, dtype);
        assert_share(&values, 1.0, f64::is_finite);
        for z in [-3.0, -1.0, 0.0, 0.5, 2.0] {
            assert_share(&values, libm::erfc(-z / 2f64.sqrt()) / 2.0, |x| x < 1.0 + 2.0 * z);
        }
    }
}

#[test]
fn bernoulli_gives_ones_at_its_rate() {
    for dtype in [DType::Bool, DType::I32, DType::F16] {
        for probability in [0.0, 0.1, 1.0] {
            let values = draw(Distribution::Bernoulli { probability }, dtype);
            assert_share(&values, probability, |x| x == 1.0);
        }
    }
}

#[test]
fn seeds_and_streams_are_independent_and_may_be_inputs() {
    let (coin, level) = (Distribution::Bernoulli { probability: 0.5 }, SimdLevel::detect());
    let keys = [(1, 2), (2, 2), (1, 3), (2, 1), (1 + (1 << 32), 2), (1, 2 + (1 << 32))];
    let tosses = keys.map(|(seed, stream)| {
        evaluate(&program(coin, DType::Bool, seed, stream), level, &[], COUNT)
    });
    for other in &tosses[1..] {
        let agree = tosses[0].iter().zip(other).map(|(a, b)| Scalar::from(a == b));
        assert_share(&Vec::from_iter(agree), 0.5, |x| x == 1.0);
    }
    let keyed = build(&[DType::U64; 2], |b, v| b.random(coin, DType::Bool, v[0], v[1])).unwrap();
    let (seeds, streams): (Vec<_>, Vec<_>) =
        keys.iter().cycle().take(999).map(|&(a, b)| (Scalar::from(a), Scalar::from(b))).unzip();
    for (i, toss) in evaluate(&keyed, level, &[&seeds, &streams], 999).into_iter().enumerate() {
        assert_eq!(toss, tosses[i % keys.len()][i]);
    }
}
