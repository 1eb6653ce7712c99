//! The types that only store numbers: floats of 8 bits, and integers of 4 bits in a byte each.

use std::fmt;

use bytemuck::{Pod, Zeroable};

/// Which bit patterns of an 8-bit float are no finite number.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The greatest exponent holds infinities and NaNs.
    Ieee,
    /// Only all ones is NaN.
    Finite,
    /// The pattern of minus zero is the one NaN.
    UnsignedZero,
}

#[derive(Clone, Copy)]
struct Float8 {
    fraction_bits: u32,
    bias: i32,
    specials: Specials,
}

impl Float8 {
    /// The bits of the greatest finite number.
    const fn greatest(self) -> u8 {
        match self.specials {
            Specials::Ieee => 0x7f - (1 << self.fraction_bits),
            Specials::Finite => 0x7e,
            Specials::UnsignedZero => 0x7f,
        }
    }

    /// The distance between subnormal numbers.
    #[inline(always)]
    fn unit(self) -> f32 {
        f32::from_bits(((128 - self.bias) as u32 - self.fraction_bits) << 23)
    }

    #[inline(always)]
    fn widen(self, bits: u8) -> f32 {
        let magnitude = bits & 0x7f;
        let size = if self.specials == Specials::UnsignedZero && bits == 0x80 {
            f32::NAN
        } else if magnitude > self.greatest() {
            let is_infinite = self.specials == Specials::Ieee && magnitude == self.greatest() + 1;
            if is_infinite { f32::INFINITY } else { f32::NAN }
        } else if magnitude >> self.fraction_bits == 0 {
            f32::from(magnitude) * self.unit()
        } else {
            let rebias = ((127 - self.bias) as u32) << 23;
            f32::from_bits((u32::from(magnitude) << (23 - self.fraction_bits)) + rebias)
        };
        if bits & 0x80 == 0 { size } else { -size }
    }

    #[inline(always)]
    fn narrow(self, value: f32) -> u8 {
        let (size, dropped) = (value.abs(), 23 - self.fraction_bits);
        let magnitude = if size < self.unit() * (1 << self.fraction_bits) as f32 {
            (size / self.unit()).round_ties_even() as u32
        } else {
            let bits = size.to_bits() - (((127 - self.bias) as u32) << 23);
            (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
        };
        let sign = if value.is_sign_negative() { 0x80 } else { 0 };
        match (self.specials, magnitude > self.greatest().into()) {
            (Specials::UnsignedZero, true) => 0x80,
            (Specials::UnsignedZero, false) if magnitude == 0 => 0,
            (Specials::Ieee, true) if !value.is_nan() => sign | (self.greatest() + 1),
            (_, true) => sign | 0x7f,
            (_, false) => sign | magnitude as u8,
        }
    }
}

macro_rules! stored {
    ($name:ident, $doc:literal, $wide:ty, |$bits:ident| $widen:expr, |$value:ident| $narrow:expr) => {
        #[doc = $doc]
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The value after a cast, by the rules of [`MapBuilder::cast`](crate::MapBuilder::cast).
            #[inline(always)]
            pub fn new($value: $wide) -> Self {
                Self($narrow)
            }

            /// Its value.
            #[inline(always)]
            pub fn get(self) -> $wide {
                let $bits = self.0;
                $widen
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.get() == other.get()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.get().fmt(f)
            }
        }
    };
    ($name:ident, $doc:literal, $fraction_bits:literal, $bias:literal, $specials:ident) => {
        impl $name {
            const KIND: Float8 = Float8 {
                fraction_bits: $fraction_bits,
                bias: $bias,
                specials: Specials::$specials,
            };
        }
        stored!($name, $doc, f32, |bits| Self::KIND.widen(bits), |value| Self::KIND.narrow(value));
    };
}

stored!(F8E4M3, "An 8-bit float up to 448, with no infinity. ONNX calls it E4M3FN.", 3, 7, Finite);
stored!(F8E4M3Fnuz, "An 8-bit float up to 240, with no infinity and one zero.", 3, 8, UnsignedZero);
stored!(F8E5M2, "An 8-bit float up to 57,344: the upper half of an `f16`.", 2, 15, Ieee);
stored!(
    F8E5M2Fnuz,
    "An 8-bit float up to 57,344, with no infinity and one zero.",
    2,
    16,
    UnsignedZero
);
stored!(
    I4,
    "An integer from -8 to 7, in the low half of a byte.",
    i8,
    |bits| (bits << 4) as i8 >> 4,
    |value| value as u8 & 15
);
stored!(U4, "An integer from 0 to 15, in the low half of a byte.", u8, |bits| bits & 15, |value| {
    value & 15
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_finds_the_nearest_number_and_breaks_ties_to_even() {
        let kinds = [F8E4M3::KIND, F8E4M3Fnuz::KIND, F8E5M2::KIND, F8E5M2Fnuz::KIND];
        let ends = [(448.0, -9), (240.0, -10), (57_344.0, -16), (57_344.0, -17)];
        for (kind, (greatest, least_exponent)) in kinds.into_iter().zip(ends) {
            assert_eq!(
                (kind.widen(kind.greatest()), kind.widen(1)),
                (greatest, 2f32.powi(least_exponent))
            );
            for bits in 0..kind.greatest() {
                let (below, above) = (kind.widen(bits), kind.widen(bits + 1));
                let tie = (below + above) / 2.0;
                let narrowed =
                    [below, tie.next_down(), tie, tie.next_up()].map(|it| kind.narrow(it));
                assert_eq!(narrowed, [bits, bits, bits + bits % 2, bits + 1]);
                assert_eq!(kind.widen(kind.narrow(-above)), -above);
            }
            assert!(!kind.widen(kind.narrow(2.0 * greatest)).is_finite());
            assert!(kind.widen(kind.narrow(f32::NAN)).is_nan());
        }
        for bits in 0..=255 {
            let (own, half) =
                (F8E5M2(bits).get(), half::f16::from_bits(u16::from(bits) << 8).to_f32());
            assert!(own == half || own.is_nan() && half.is_nan());
        }
    }
}
