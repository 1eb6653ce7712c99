//! The element-wise operations. Each is one entry of a table:
//!
//! ```text
//! Variant("name", "POPLAR_NAME", [float, half, int cycles]) (arguments) { class: formula, … }
//! ```
//!
//! An op takes the types of the classes that it lists, and gives the type of its formula.
//!
//! | class | types | the formula works on |
//! |---|---|---|
//! | `simd` | f16, bf16, f32 | vectors of `f32` |
//! | `f64` | f64 | one number |
//! | `libm` | every float | one `f64`, whose result is rounded |
//! | `float` | every float | one number |
//! | `signed`, `unsigned`, `integer`, `bool` | those | one number of type `T` |
//! | `any` | all | nothing: it names a function from the type to a kernel |
//!
//! Cycles are Poplar's estimates where it has one, and otherwise those of the most similar op, or
//! the sum over the op's parts.

mod binary;
mod ternary;
mod unary;

pub use binary::BinaryOp;
pub use ternary::TernaryOp;
pub use unary::UnaryOp;

/// Returns the kernel of a formula if `$dtype` is in its class.
macro_rules! class {
    (simd, $dtype:ident, $args:tt, $body:expr) => {
        if computed_in($dtype) == DType::F32 {
            return Some(kernel!(vector, $args, $body));
        }
    };
    (libm, $dtype:ident, ($($arg:ident),*), $body:expr) => {
        class!(f64, $dtype, ($($arg),*), $body);
        class!(@each plain [F32 f32], $dtype, ($($arg),*), {
            $(let $arg = f64::from($arg);)*
            let exact: f64 = $body;
            exact as f32
        });
    };
    (float, $($rest:tt)*) => {
        class!(@each levelled [F32 f32], $($rest)*);
        class!(f64, $($rest)*);
    };
    (f64, $($rest:tt)*) => { class!(@each plain [F64 f64], $($rest)*) };
    (bool, $($rest:tt)*) => { class!(@each plain [Bool bool], $($rest)*) };
    (signed, $($rest:tt)*) => { class!(@each plain [I8 i8, I16 i16, I32 i32, I64 i64], $($rest)*) };
    (unsigned, $($rest:tt)*) => {
        class!(@each plain [U8 u8, U16 u16, U32 u32, U64 u64], $($rest)*)
    };
    (integer, $($rest:tt)*) => {
        class!(signed, $($rest)*);
        class!(unsigned, $($rest)*);
    };
    (any, $dtype:ident, $args:tt, $choose:expr) => {
        if DType::ALL.contains(&$dtype) {
            return Some($choose($dtype));
        }
    };
    (@each $make:ident [$($variant:ident $rust:ty),*], $dtype:ident, $args:tt, $body:expr) => {
        $(if computed_in($dtype) == DType::$variant {
            return Some(kernel!($make $rust, $args, $body));
        })*
    };
}

macro_rules! op_table {
    (
        $(#[$enum_doc:meta])*
        $Op:ident $(with $unlisted:literal unlisted)? {$(
            $(#[$doc:meta])*
            $variant:ident($name:literal, $poplar:literal, $cycles:expr) $args:tt {
                $($class:ident: $body:expr),* $(,)?
            }
        )*}
    ) => {
        use $crate::map::cast::computed_in;
        use $crate::map::kernel::{Kernel, kernel};
        use $crate::map::ops::class;
        use $crate::{DType, Error, Result};

        $(#[$enum_doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum $Op {
            $($(#[$doc])* $variant,)*
        }

        impl $Op {
            /// Every operation.
            pub const ALL: &'static [Self] = {
                let all: &[Self] = &[$(Self::$variant),*];
                all.split_at(all.len() $(- $unlisted)?).0
            };

            /// The name that this operation prints as.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Poplar's name for it, in capitals, if Poplar has it.
            pub const fn poplar_name(self) -> Option<&'static str> {
                let name = match self {
                    $(Self::$variant => $poplar,)*
                };
                if name.is_empty() { None } else { Some(name) }
            }

            /// The type of the result for operands of type `dtype`, or an error if the operation
            /// does not take them.
            pub fn result_type(self, dtype: DType) -> Result<DType> {
                let result = self.kernel(dtype)?.result;
                Ok(if result == computed_in(dtype) { dtype } else { result })
            }

            /// The modelled cycles that one worker of a tile spends on an element of type `dtype`.
            /// `f64` counts as `f32`, `bf16` as `f16`, and every other type as `i32`.
            #[doc(hidden)] // A figure of the device model, for the operation libraries.
            pub fn cycles_per_element(self, dtype: DType) -> f64 {
                let [float, half, integer] = match self {
                    $(Self::$variant => $cycles,)*
                };
                match dtype {
                    DType::F32 | DType::F64 => float,
                    DType::F16 | DType::BF16 => half,
                    _ => integer,
                }
            }

            /// The loop for operands of type `dtype`. Except in the class `any`, it expects 16-bit
            /// floats to have been widened.
            pub(in crate::map) fn kernel(self, dtype: DType) -> Result<Kernel> {
                let find = || {
                    match self {
                        $(Self::$variant => { $(class!($class, dtype, $args, $body);)* })*
                    }
                    None
                };
                find().ok_or(Error::UnsupportedType { kernel: self.name(), dtype })
            }
        }

        impl std::fmt::Display for $Op {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

use {class, op_table};

/// Cycles for each element in float, half and int, which several ops share.
mod cycles {
    /// One vector instruction.
    pub(super) const ARITHMETIC: [f64; 3] = [1.5, 0.75, 7.0];
    /// A short scalar loop, like that of the absolute value.
    pub(super) const SCALAR: [f64; 3] = [5.0; 3];
    pub(super) const INTEGER: [f64; 3] = [7.0; 3];
    pub(super) const DIVISION: [f64; 3] = [5.0, 5.25, 277.0];
    pub(super) const POWER: [f64; 3] = [312.0, 325.0, 312.0];
    pub(super) const EXP: [f64; 3] = floats(3.0, 1.0);
    pub(super) const LOG: [f64; 3] = floats(6.0, 1.0);
    pub(super) const TRIGONOMETRY: [f64; 3] = floats(2304.0, 25.0);

    /// For an op that takes no integers.
    pub(super) const fn floats(float: f64, half: f64) -> [f64; 3] {
        [float, half, float]
    }
}
