//! Choosing 4-bit levels, a scale and an offset for a block of floats.

use std::array::from_fn;

use half::f16;

use super::format::ROUNDER;

/// The floats in a block.
pub const FITTED_BLOCK: usize = 32;
const TOP: f32 = 15.0;

/// Levels from 0 to 15 such that `level × scale + offset` is near each value, with that scale and offset.
///
/// It starts a little inside the values' range, and takes turns to round and to fit a line by least squares. If
/// a value is not finite or passes the range of `f16`, the scale or the offset is not finite.
pub fn fit_levels(values: &[f32; FITTED_BLOCK]) -> ([u8; FITTED_BLOCK], [f16; 2]) {
    let (least, most) =
        (|x: f32, y: f32| if y < x { y } else { x }, |x: f32, y: f32| if y > x { y } else { x });
    let (low, high, mean) = (fold(values, least), fold(values, most), mean_of(values));
    let round = |scale: f32, offset: f32| {
        let factor = least(f32::MAX, scale.recip());
        values.map(|it| least(TOP, most(0.0, (it - offset) * factor)) + ROUNDER)
    };
    let mut scale = (high - low) / (TOP + 0.4);
    let mut offset = low + 0.2 * scale;
    for _ in 0..2 {
        let levels = round(scale, offset).map(|it| it - ROUNDER);
        let middle = mean_of(&levels);
        let spread = mean_of(&levels.map(|it| (it - middle) * (it - middle)));
        scale = mean_of(&from_fn(|at| (levels[at] - middle) * (values[at] - mean)))
            / most(1e-9, spread);
        offset = mean - scale * middle;
    }
    let numbers = [scale, offset].map(f16::from_f32);
    (round(numbers[0].to_f32(), numbers[1].to_f32()).map(|it| it.to_bits() as u8), numbers)
}

/// As a tree, which the compiler can vectorise.
#[inline(always)]
fn fold(values: &[f32; FITTED_BLOCK], join: impl Fn(f32, f32) -> f32) -> f32 {
    let halves: [f32; 16] = from_fn(|at| join(values[at], values[at + 16]));
    let quarters: [f32; 8] = from_fn(|at| join(halves[at], halves[at + 8]));
    let [a, b, c, d] = from_fn(|at| join(quarters[at], quarters[at + 4]));
    join(join(a, c), join(b, d))
}

#[inline(always)]
fn mean_of(values: &[f32; FITTED_BLOCK]) -> f32 {
    fold(values, |x, y| x + y) / FITTED_BLOCK as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn squared_error(values: &[f32; FITTED_BLOCK]) -> f32 {
        let (levels, [scale, offset]) = fit_levels(values);
        assert!(levels.iter().all(|&it| it < 16));
        let errors = levels
            .iter()
            .zip(values)
            .map(|(&level, value)| f32::from(level) * scale.to_f32() + offset.to_f32() - value);
        errors.map(|it| it * it).sum()
    }

    #[test]
    fn a_fit_is_closer_than_levels_that_span_the_range() {
        let (mut fitted, mut spanning) = (0.0, 0.0);
        for block in 0..300 {
            let values: [f32; FITTED_BLOCK] = from_fn(|at| {
                (1..4).map(|it| (((block * 32 + at) * it) as f32).powf(1.3).sin()).sum()
            });
            let (low, high) =
                values.iter().fold((9f32, -9f32), |(x, y), &it| (x.min(it), y.max(it)));
            let step = (high - low) / TOP;
            spanning += values
                .map(|it| (((it - low) / step).round() * step + low - it).powi(2))
                .iter()
                .sum::<f32>();
            fitted += squared_error(&values);
        }
        assert!(fitted < 0.92 * spanning, "{fitted} against {spanning}");
    }

    #[test]
    fn equal_values_are_exact_and_extreme_ones_show() {
        assert_eq!([0.0, -0.75].map(|it| squared_error(&[it; FITTED_BLOCK])), [0.0; 2]);
        for extreme in [f32::NAN, f32::INFINITY, -1e6, 1e7] {
            assert!(!squared_error(&from_fn(|at| if at == 5 { extreme } else { 1.0 })).is_finite());
        }
    }
}
