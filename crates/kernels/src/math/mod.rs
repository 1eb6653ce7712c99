//! Elementary functions on vector registers of `f32`, and conversions of 16-bit floats.
//!
//! Each lane's result depends on that lane alone: a function may take a shorter path when all its
//! lanes allow it, but both paths give the same bits. The polynomials are weighted minimax fits,
//! with coefficients from the constant term up. `docs/accuracy.md` gives the error bounds, which
//! hold with and without fused multiply-add.

mod erf;
mod exp;
mod half;
mod lanes;
mod log;
mod tanh;
mod trig;

pub(crate) use erf::{erf, gelu_erf, normal_cdf};
pub(crate) use exp::{
    GELU_CUBIC, GELU_LINEAR, exp, exp_of_gap, exp2, expm1, gelu_tanh, sigmoid, swish,
};
pub(crate) use half::{narrow_bf16, narrow_f16, widen_bf16, widen_f16};
pub(crate) use lanes::Lanes;
pub(crate) use log::{log, log1p};
pub(crate) use tanh::tanh;
pub(crate) use trig::{cos, sin};

/// Adding this to a number below 2^22 rounds it to an integer, which is left in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// `ln 2` in two parts. The first has nine bits, so its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
