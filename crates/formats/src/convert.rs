//! Conversions between element types.

use kernels::{
    Bool, DType, Element, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, I4, U4, bf16, f16, with_element,
};

use crate::{Array, Error, Result};

impl Array {
    /// The elements as `f64`, with bools as 0 and 1. Exact, but for integers beyond 2⁵³.
    pub fn to_f64(&self) -> Vec<f64> {
        let mut values = Vec::with_capacity(self.len());
        self.for_each_block(|block| values.extend(block.iter().map(|number| number.to_f64())));
        values
    }

    /// A copy whose elements have another type of the same kind.
    ///
    /// Integers and bools convert to any integer type that holds every value; the first one that
    /// does not fit is an error. Floats convert to any float type, rounding once to the nearest
    /// even value and overflowing to infinity. Every other change of type is an error.
    pub fn convert(&self, to: DType) -> Result<Self> {
        let from = self.dtype();
        if from == to {
            return Ok(self.clone());
        }
        let is_float = |dtype: DType| dtype.is_float() || dtype.is_fp8();
        if is_float(from) != is_float(to) || to == DType::Bool {
            return Err(Error::Conversion { from, to });
        }
        let mut converted = Self::zeros(to, self.shape())?;
        let mut done = 0;
        let mut result = Ok(());
        self.for_each_block(|block| {
            if result.is_ok() {
                result = with_element!(to, T => narrow::<T>(block, converted.elements_mut(), done));
                done += block.len();
            }
        });
        result.map(|()| converted)
    }

    /// Widening a block at a time needs a loop for each type, rather than for each pair of types.
    fn for_each_block(&self, mut visit: impl FnMut(&[Number])) {
        let mut block = [Number::Integer(0); 256];
        for start in (0..self.len()).step_by(block.len()) {
            let count = block.len().min(self.len() - start);
            with_element!(self.dtype(), T => {
                for (wide, value) in block.iter_mut().zip(&self.elements::<T>()[start..]) {
                    *wide = value.widen();
                }
            });
            visit(&block[..count]);
        }
    }
}

fn narrow<T: Convert>(block: &[Number], elements: &mut [T], start: usize) -> Result<()> {
    for (index, &number) in (start..).zip(block) {
        elements[index] = match T::narrow(number) {
            Some(element) => element,
            None => return Err(Error::OutOfRange { index, value: number.to_i128(), to: T::DTYPE }),
        };
    }
    Ok(())
}

/// Any element, exactly.
#[derive(Clone, Copy)]
enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    fn to_i128(self) -> i128 {
        match self {
            Self::Integer(value) => value,
            Self::Float(value) => value as i128,
        }
    }
}

trait Convert: Element {
    fn widen(self) -> Number;
    fn narrow(number: Number) -> Option<Self>;
}

macro_rules! convert {
    ($variant:ident, |$number:ident| $($rust:ty => $narrow:expr),* $(,)?) => {$(
        impl Convert for $rust {
            fn widen(self) -> Number {
                Number::$variant(self.into())
            }

            fn narrow($number: Number) -> Option<Self> {
                $narrow
            }
        }
    )*};
    (Integer: $($rust:ty),*) => {
        convert!(Integer, |number| $($rust => number.to_i128().try_into().ok()),*);
    };
}

convert!(Integer: i8, u8, i16, u16, i32, u32, i64, u64);
convert!(Float, |number|
    f16 => Some(f16::from_f32(round_to_odd(number.to_f64()))),
    bf16 => Some(bf16::from_f32(round_to_odd(number.to_f64()))),
    f32 => Some(number.to_f64() as f32),
    f64 => Some(number.to_f64()),
);

macro_rules! convert_stored {
    ($variant:ident, $($rust:ty),* => |$number:ident| $narrow:expr) => {$(
        impl Convert for $rust {
            fn widen(self) -> Number {
                Number::$variant(self.get().into())
            }

            fn narrow($number: Number) -> Option<Self> {
                $narrow
            }
        }
    )*};
}

convert_stored!(Float, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz => |number| {
    Some(Self::new(round_to_odd(number.to_f64())))
});
convert_stored!(Integer, I4, U4 => |number| {
    Convert::narrow(number).map(Self::new).filter(|it| i128::from(it.get()) == number.to_i128())
});

impl Convert for Bool {
    fn widen(self) -> Number {
        Number::Integer(self.get().into())
    }

    fn narrow(number: Number) -> Option<Self> {
        Some((number.to_i128() != 0).into())
    }
}

/// Narrows so that the last bit records any inexactness. Rounding the result to 16 bits then
/// equals rounding `value` directly, which `half`'s own `from_f64` misses just beside a tie.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(truncated | 1)
}
