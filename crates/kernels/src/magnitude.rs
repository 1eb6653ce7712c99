//! The largest magnitude in a matrix, which tells a kernel whether a shortcut is safe.

use rten_simd::{Isa, SimdOp};

use crate::view::DenseRows;
use crate::{DType, Element, Result, SimdLevel, View, bf16, f16};

/// The largest absolute value in a matrix of floats, or NaN if it has one.
pub(crate) fn largest_magnitude(level: SimdLevel, matrix: View<'_>) -> Result<f64> {
    let matrix = if matrix.strides()[1] == 1 { matrix } else { matrix.swap_dims(0, 1)? };
    // Without their signs, floats are in the order of their bits, with the NaNs last.
    let of_halves = || level.dispatch(Greatest(matrix.reinterpret(DType::I16)?, i16::MAX));
    Ok(match matrix.dtype() {
        DType::F16 => f16::from_bits(of_halves()? as u16).into(),
        DType::BF16 => bf16::from_bits(of_halves()? as u16).into(),
        DType::F32 => {
            let bits = level.dispatch(Greatest(matrix.reinterpret(DType::I32)?, i32::MAX))?;
            f32::from_bits(bits as u32).into()
        }
        _ => {
            let bits = level.dispatch(Greatest(matrix.reinterpret(DType::I64)?, i64::MAX))?;
            f64::from_bits(bits as u64)
        }
    })
}

/// Finds the greatest of a matrix's integers, keeping only some bits of each.
struct Greatest<'a, T>(View<'a>, T);

impl<T: Element + Ord + std::ops::BitAnd<Output = T>> SimdOp for Greatest<'_, T> {
    type Output = Result<T>;

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) -> Result<T> {
        let (Self(matrix, kept), mut most) = (self, T::zeroed());
        let Some(rows) = DenseRows::<T>::new(&matrix) else {
            return Ok(matrix.iter::<T>()?.fold(T::zeroed(), |most, x| most.max(x & kept)));
        };
        for row in 0..rows.rows() {
            most = rows.row(row).iter().fold(most, |most, &x| most.max(x & kept));
        }
        Ok(most)
    }
}

/// The least and the greatest of `values` and zero. NaN is passed over.
pub fn range_with_zero(level: crate::SimdLevel, values: &[f32]) -> [f32; 2] {
    struct Range<'a>(&'a [f32]);
    impl rten_simd::SimdOp for Range<'_> {
        type Output = [f32; 2];

        #[inline(always)]
        fn eval<I: rten_simd::Isa>(self, _: I) -> [f32; 2] {
            const LANES: usize = 32;
            let (mut least, mut greatest) = ([0f32; LANES], [0f32; LANES]);
            let (chunks, rest) = self.0.as_chunks::<LANES>();
            for chunk in chunks {
                for (lane, &x) in chunk.iter().enumerate() {
                    least[lane] = if x < least[lane] { x } else { least[lane] };
                    greatest[lane] = if x > greatest[lane] { x } else { greatest[lane] };
                }
            }
            let fold = |lanes: [f32; LANES], pick: fn(f32, f32) -> f32| {
                lanes.iter().chain(rest).fold(0.0, |so_far, &x| pick(so_far, x))
            };
            [fold(least, f32::min), fold(greatest, f32::max)]
        }
    }
    level.dispatch(Range(values))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_one_outlier_wherever_it_lies() {
        for (level, place) in SimdLevel::available().flat_map(|it| (0..57).map(move |n| (it, n))) {
            for outlier in [-9.0, f32::NEG_INFINITY, f32::NAN] {
                let mut singles = [-2.0f32; 57];
                singles[place] = outlier;
                let (halves, doubles) = (singles.map(f16::from_f32), singles.map(f64::from));
                let shape = [3, 19];
                let views = [
                    View::new(&singles, &shape),
                    View::new(&halves, &shape),
                    View::new(&doubles, &shape),
                ];
                for view in views.map(Result::unwrap) {
                    for view in [view, view.swap_dims(0, 1).unwrap()] {
                        let found = largest_magnitude(level, view).unwrap();
                        assert_eq!(found.to_string(), outlier.abs().to_string());
                    }
                }
            }
        }
    }
}
