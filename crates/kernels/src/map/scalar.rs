//! One number of any type, and the rules by which it changes type.

use std::fmt;

use crate::{
    Bool, DType, Element, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, I4, U4, bf16, f16, with_element,
};

/// Any integer or float, held exactly. `false` and `true` are the integers 0 and 1.
///
/// Floats compare and hash by their bits, so NaN equals itself and the two zeros differ.
///
/// ```
/// use kernels::{DType, Scalar};
/// assert_eq!(Scalar::from(-1e9).cast(DType::I8), Scalar::from(-128));
/// assert_eq!(Scalar::from(2049).cast(DType::F16).to_f64(), 2048.0);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar(Number);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Number {
    /// Within the range of `i64` or of `u64`.
    Integer(i128),
    /// The bits of an `f64`.
    Float(u64),
}

impl Scalar {
    /// The value after a cast to `dtype`, by the rules of [`MapBuilder::cast`](crate::MapBuilder::cast).
    pub fn cast(self, dtype: DType) -> Self {
        with_element!(dtype, T => T::from_scalar(self).into())
    }

    /// The value after a cast to `T`.
    pub fn to_element<T: Element>(self) -> T {
        bytemuck::pod_read_unaligned(&self.to_bytes(T::DTYPE)[..size_of::<T>()])
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        f64::from_scalar(self)
    }

    /// The value, if it was made from an integer or a truth value.
    pub fn to_integer(self) -> Option<i128> {
        match self.0 {
            Number::Integer(value) => Some(value),
            Number::Float(_) => None,
        }
    }

    /// The value as it lies in memory after a cast to `dtype`, repeated to fill eight bytes.
    pub(super) fn to_bytes(self, dtype: DType) -> [u8; 8] {
        with_element!(dtype, T => bytemuck::cast([T::from_scalar(self); 8 / size_of::<T>()]))
    }

    /// Truncates to an `f32` whose last bit is set if anything was lost. Rounding that to a
    /// 16-bit float gives what rounding the exact value would.
    #[inline(always)]
    pub(super) fn round_to_odd(self) -> f32 {
        match self.0 {
            Number::Integer(value) => {
                let magnitude = value.unsigned_abs() as u64;
                let lost = (64 - f32::MANTISSA_DIGITS).saturating_sub(magnitude.leading_zeros());
                let inexact = magnitude.trailing_zeros() < lost;
                let rounded = ((magnitude >> lost | u64::from(inexact)) << lost) as f32;
                if value < 0 { -rounded } else { rounded }
            }
            Number::Float(bits) => {
                let exact = f64::from_bits(bits);
                let nearest = exact as f32;
                let (after, before) = (f64::from(nearest).abs(), exact.abs());
                let truncated = nearest.to_bits() - u32::from(after > before);
                f32::from_bits(truncated | u32::from(after != before && !exact.is_nan()))
            }
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Number::Integer(value) => fmt::Display::fmt(&value, f),
            Number::Float(bits) => fmt::Debug::fmt(&f64::from_bits(bits), f),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

macro_rules! scalar_from {
    ($($rust:ty),* => |$value:ident| $number:expr) => {$(
        impl From<$rust> for Scalar {
            #[inline(always)]
            fn from($value: $rust) -> Self {
                Self($number)
            }
        }
    )*};
}

scalar_from!(bool, i8, u8, i16, u16, i32, u32, i64, u64 => |value| Number::Integer(value.into()));
scalar_from!(isize, usize => |value| Number::Integer(value as i128));
scalar_from!(Bool => |value| Number::Integer(value.get().into()));
scalar_from!(f16, bf16, f32 => |value| Number::Float(f64::from(value).to_bits()));
scalar_from!(I4, U4 => |value| Number::Integer(value.get().into()));
scalar_from!(F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz => |value| Number::Float(f64::from(value.get()).to_bits()));
scalar_from!(f64 => |value| Number::Float(value.to_bits()));

/// The second half of every cast. Inlined after `Scalar::from`, it leaves one plain conversion.
pub(super) trait FromScalar {
    fn from_scalar(value: Scalar) -> Self;
}

macro_rules! from_scalar {
    ($($rust:ty),* => |$value:ident| $body:expr) => {$(
        impl FromScalar for $rust {
            #[inline(always)]
            fn from_scalar($value: Scalar) -> Self {
                $body
            }
        }
    )*};
}

from_scalar!(i8, u8, i16, u16, i32, u32, i64, u64, f32, f64 => |value| match value.0 {
    Number::Integer(value) => value as Self,
    Number::Float(bits) => f64::from_bits(bits) as Self,
});
from_scalar!(f16, bf16 => |value| Self::from_f32(value.round_to_odd()));
from_scalar!(F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz => |value| Self::new(value.round_to_odd()));
from_scalar!(I4, U4 => |value| Self::new(i8::from_scalar(value) as _));
from_scalar!(Bool => |value| Bool::from(match value.0 {
    Number::Integer(value) => value != 0,
    Number::Float(bits) => f64::from_bits(bits) != 0.0,
}));
