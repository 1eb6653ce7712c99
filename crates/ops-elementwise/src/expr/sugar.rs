//! Rust's operators, and a method for each common operation.

use std::ops;

use kernels::{BinaryOp, UnaryOp};

use super::{Expr, Kind, Overloaded};

macro_rules! methods {
    (unary: $($name:ident $op:ident),*; binary: $($name2:ident $op2:ident),*;) => {
        impl Expr {
            $(
                #[doc = concat!("[`UnaryOp::", stringify!($op), "`] of this value.")]
                pub fn $name(&self) -> Self {
                    self.unary(UnaryOp::$op)
                }
            )*
            $(
                #[doc = concat!("[`BinaryOp::", stringify!($op2), "`] of this value and `y`.")]
                pub fn $name2(&self, y: impl Into<Expr>) -> Self {
                    self.binary(BinaryOp::$op2, y)
                }
            )*
        }
    };
}

methods! {
    unary: abs Abs, sign Sign, square Square, sqrt Sqrt, rsqrt Rsqrt, cbrt Cbrt, recip Reciprocal,
        leading_zeros LeadingZeros, count_ones CountOnes, is_finite IsFinite, is_inf IsInf,
        is_nan IsNan, ceil Ceil, floor Floor, trunc Trunc, round Round, round_even RoundEven,
        exp Exp, exp2 Exp2, expm1 Expm1, log Log, log1p Log1p, sin Sin, cos Cos, tan Tan, asin Asin,
        acos Acos, atan Atan, sinh Sinh, cosh Cosh, tanh Tanh, asinh Asinh, acosh Acosh,
        atanh Atanh, erf Erf, relu Relu, sigmoid Sigmoid, hard_sigmoid HardSigmoid, swish Swish,
        gelu_erf GeluErf, gelu_tanh GeluTanh;
    binary: max Max, min Min, pow Pow, atan2 Atan2, modulo Mod, eq Equal, ne NotEqual, lt Less,
        le LessEqual, gt Greater, ge GreaterEqual;
}

macro_rules! unary_operators {
    ($($Trait:ident $method:ident $kind:expr;)*) => {$(
        impl ops::$Trait for Expr {
            type Output = Expr;
            fn $method(self) -> Expr {
                Expr::new($kind, [self])
            }
        }

        impl ops::$Trait for &Expr {
            type Output = Expr;
            fn $method(self) -> Expr {
                Expr::new($kind, [self.clone()])
            }
        }
    )*};
}

unary_operators! {
    Neg neg Kind::Unary(UnaryOp::Neg);
    Not not Kind::Overloaded(Overloaded::Not);
}

// One float and one integer type on the left, so that Rust can infer a literal's.
macro_rules! binary_operators {
    ($($Trait:ident $method:ident $kind:expr;)*) => {$(
        binary_operators!(@one $Trait $method $kind, Expr, T, T);
        binary_operators!(@one $Trait $method $kind, &Expr, T, T);
        binary_operators!(@one $Trait $method $kind, f64, Expr);
        binary_operators!(@one $Trait $method $kind, f64, &Expr);
        binary_operators!(@one $Trait $method $kind, i32, Expr);
        binary_operators!(@one $Trait $method $kind, i32, &Expr);
    )*};
    (@one $Trait:ident $method:ident $kind:expr, $Left:ty, $Right:ty $(, $T:ident)?) => {
        impl<$($T: Into<Expr>)?> ops::$Trait<$Right> for $Left {
            type Output = Expr;
            fn $method(self, y: $Right) -> Expr {
                Expr::new($kind, [self.into(), y.into()])
            }
        }
    };
}

binary_operators! {
    Add add Kind::Binary(BinaryOp::Add);
    Sub sub Kind::Binary(BinaryOp::Sub);
    Mul mul Kind::Binary(BinaryOp::Mul);
    Div div Kind::Binary(BinaryOp::Div);
    Rem rem Kind::Binary(BinaryOp::Rem);
    Shl shl Kind::Binary(BinaryOp::ShiftLeft);
    Shr shr Kind::Overloaded(Overloaded::ShiftRight);
    BitAnd bitand Kind::Overloaded(Overloaded::And);
    BitOr bitor Kind::Overloaded(Overloaded::Or);
    BitXor bitxor Kind::Overloaded(Overloaded::Xor);
}
