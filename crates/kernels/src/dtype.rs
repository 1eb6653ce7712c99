//! Element types, as values and as Rust types.

use std::fmt;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use crate::{F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, I4, U4};

/// A Rust type that a tensor can hold. Every bit pattern of one is a valid value.
pub trait Element: Pod + PartialEq + fmt::Debug + Send + Sync + sealed::Sealed {
    /// This type as a value.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

/// A truth value in one byte, where anything but zero is true.
///
/// Tensors hold this in place of `bool`, which would make any byte above 1 undefined behaviour.
#[derive(Clone, Copy, Default, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl Bool {
    /// True, stored as 1.
    pub const TRUE: Self = Self(1);
    /// False, stored as 0.
    pub const FALSE: Self = Self(0);

    /// The value as Rust's `bool`.
    #[inline]
    pub const fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Bool {
    #[inline]
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    #[inline]
    fn from(value: Bool) -> Self {
        value.get()
    }
}

impl PartialEq for Bool {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl fmt::Debug for Bool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

macro_rules! element_types {
    ($($variant:ident: $rust:ty, $doc:literal, [$name:literal $(, $alias:literal)*];)*) => {
        /// The type of a tensor's elements.
        ///
        /// It prints in Rust's spelling, and parses from Rust's, Poplar's and NumPy's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] $variant,)*
        }

        impl DType {
            /// Every type, with those that [only store numbers](Self::is_stored_only).
            const EVERY: &'static [Self] = &[$(Self::$variant),*];

            /// Bytes in one element, which is also its alignment.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$rust>(),)*
                }
            }

            /// The name in Rust's spelling, such as `f16`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            fn aliases(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$($alias),*],)*
                }
            }
        }

        $(
            impl sealed::Sealed for $rust {}
            impl Element for $rust {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

element_types! {
    Bool: Bool, "A truth value in one byte: [`Bool`].", ["bool"];
    I8: i8, "An 8-bit signed integer.", ["i8", "char", "schar", "signed char", "int8"];
    U8: u8, "An 8-bit unsigned integer.", ["u8", "uchar", "unsigned char", "uint8"];
    I16: i16, "A 16-bit signed integer.", ["i16", "short", "int16"];
    U16: u16, "A 16-bit unsigned integer.", ["u16", "ushort", "unsigned short", "uint16"];
    I32: i32, "A 32-bit signed integer.", ["i32", "int", "int32"];
    U32: u32, "A 32-bit unsigned integer.", ["u32", "unsigned", "uint", "unsigned int", "uint32"];
    I64: i64, "A 64-bit signed integer.", ["i64", "longlong", "long long", "int64"];
    U64: u64, "A 64-bit unsigned integer.", ["u64", "ulonglong", "unsigned long long", "uint64"];
    F16: f16, "IEEE half precision.", ["f16", "half", "float16"];
    BF16: bf16, "The upper 16 bits of an `f32`.", ["bf16", "bfloat16"];
    F32: f32, "IEEE single precision.", ["f32", "float", "float32"];
    F64: f64, "IEEE double precision.", ["f64", "double", "float64"];
    F8E4M3: F8E4M3, "An 8-bit float: [`F8E4M3`].", ["f8e4m3", "float8e4m3fn", "float8_e4m3fn"];
    F8E4M3Fnuz: F8E4M3Fnuz, "An 8-bit float, which is Poplar's `quarter` with no scale: [`F8E4M3Fnuz`].", ["f8e4m3fnuz", "quarter", "float8e4m3fnuz", "float8_e4m3fnuz"];
    F8E5M2: F8E5M2, "An 8-bit float: [`F8E5M2`].", ["f8e5m2", "float8e5m2", "float8_e5m2"];
    F8E5M2Fnuz: F8E5M2Fnuz, "An 8-bit float: [`F8E5M2Fnuz`].", ["f8e5m2fnuz", "float8e5m2fnuz", "float8_e5m2fnuz"];
    I4: I4, "A 4-bit signed integer, in a byte: [`I4`].", ["i4", "int4"];
    U4: U4, "A 4-bit unsigned integer, in a byte: [`U4`].", ["u4", "uint4"];
}

impl DType {
    /// Every type that has arithmetic.
    pub const ALL: &'static [Self] = Self::EVERY.split_at(Self::F8E4M3 as usize).0;
    /// The types that [only store numbers](Self::is_stored_only).
    pub const STORED_ONLY: &'static [Self] = Self::EVERY.split_at(Self::F8E4M3 as usize).1;

    /// Whether this is an 8-bit float or a 4-bit integer. Such elements can be moved and cast, and a
    /// map widens them. They count as neither floats nor integers.
    pub const fn is_stored_only(self) -> bool {
        self as usize >= Self::F8E4M3 as usize
    }

    /// Whether this is one of the four 8-bit floats.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E4M3Fnuz | Self::F8E5M2 | Self::F8E5M2Fnuz)
    }

    /// Whether this is one of the four floating-point types of 16 bits or more.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer type. `bool` is not one.
    pub const fn is_unsigned_integer(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is an integer type of either sign. `bool` is not one.
    pub const fn is_integer(self) -> bool {
        self.is_signed_integer() || self.is_unsigned_integer()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is no [`DType`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseDTypeError {
    /// A name of FP8 that leaves its kind open.
    #[error("`{0}` does not say which FP8; choose f8e4m3, f8e4m3fnuz, f8e5m2 or f8e5m2fnuz")]
    Fp8(String),
    /// Anything else.
    #[error(
        "unknown type `{0}`; the types are bool, i4 to i64, u4 to u64, f16, bf16, f32, f64, and FP8 such as f8e4m3"
    )]
    Unknown(String),
}

impl FromStr for DType {
    type Err = ParseDTypeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_ascii_lowercase();
        let known = Self::EVERY.iter().find(|t| t.name() == name || t.aliases().contains(&&*name));
        known.copied().ok_or_else(|| match &*name {
            "f8" | "fp8" | "float8" => ParseDTypeError::Fp8(text.to_owned()),
            _ => ParseDTypeError::Unknown(text.to_owned()),
        })
    }
}

/// Evaluates an expression with `$T` naming the Rust type of a [`DType`](crate::DType).
///
/// ```
/// use kernels::{DType, with_element};
/// assert_eq!(with_element!(DType::F16, T => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@arms $dtype, $T, $body,
            Bool $crate::Bool, I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64,
            F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64,
            F8E4M3 $crate::F8E4M3, F8E4M3Fnuz $crate::F8E4M3Fnuz, F8E5M2 $crate::F8E5M2,
            F8E5M2Fnuz $crate::F8E5M2Fnuz, I4 $crate::I4, U4 $crate::U4)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => { type $T = $rust; $body })*
            #[allow(unreachable_patterns)]
            _ => unreachable!("this macro lists every element type"),
        }
    };
}
