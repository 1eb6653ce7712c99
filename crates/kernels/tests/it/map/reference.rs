//! What each function of one float should give, and how far from it an `f32` result may be.
//!
//! The `accuracy` example shares this file.

use kernels::{DType, MapBuilder, MapProgram, SimdLevel, UnaryOp, View, ViewMut};

/// A function, its value in `f64`, and the bounds on its `f32` error.
pub(crate) struct Function {
    pub op: UnaryOp,
    pub exact: fn(f64) -> f64,
    pub bounds: Errors,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Errors {
    /// Over the greater of the exact result and the least normal number.
    pub relative: f64,
    /// Where the exact result is from -1 to 1.
    pub absolute: f64,
}

/// Half a unit in the last place, at most.
const ROUNDED: f64 = 6e-8;

pub(crate) const FUNCTIONS: &[Function] = &[
    function(UnaryOp::Abs, f64::abs, 0.0, 0.0),
    function(UnaryOp::Neg, |x| -x, 0.0, 0.0),
    function(UnaryOp::Sign, |x| if x.abs() > 0.0 { x.signum() } else { 0.0 }, 0.0, 0.0),
    function(UnaryOp::Ceil, f64::ceil, 0.0, 0.0),
    function(UnaryOp::Floor, f64::floor, 0.0, 0.0),
    function(UnaryOp::Trunc, f64::trunc, 0.0, 0.0),
    function(UnaryOp::Round, f64::round, 0.0, 0.0),
    function(UnaryOp::RoundEven, f64::round_ties_even, 0.0, 0.0),
    function(UnaryOp::Relu, |x| if x > 0.0 || x.is_nan() { x } else { 0.0 }, 0.0, 0.0),
    function(UnaryOp::Square, |x| x * x, ROUNDED, 3e-8),
    function(UnaryOp::Sqrt, f64::sqrt, ROUNDED, 3e-8),
    function(UnaryOp::Reciprocal, f64::recip, ROUNDED, 3e-8),
    function(UnaryOp::Cbrt, f64::cbrt, ROUNDED, 3e-8),
    function(UnaryOp::Tan, f64::tan, ROUNDED, 3e-8),
    function(UnaryOp::Asin, f64::asin, ROUNDED, 3e-8),
    function(UnaryOp::Acos, f64::acos, ROUNDED, 3e-8),
    function(UnaryOp::Atan, f64::atan, ROUNDED, 3e-8),
    function(UnaryOp::Sinh, f64::sinh, ROUNDED, 3e-8),
    function(UnaryOp::Cosh, f64::cosh, ROUNDED, 3e-8),
    function(UnaryOp::Asinh, f64::asinh, ROUNDED, 3e-8),
    function(UnaryOp::Acosh, f64::acosh, ROUNDED, 3e-8),
    function(UnaryOp::Atanh, |x| (x.ln_1p() - (-x).ln_1p()) / 2.0, ROUNDED, 3e-8),
    function(UnaryOp::Rsqrt, |x| x.sqrt().recip(), 1.2e-7, 1e-7),
    function(UnaryOp::Exp, f64::exp, 1.5e-7, 1e-7),
    function(UnaryOp::Exp2, f64::exp2, 1.5e-7, 1e-7),
    function(UnaryOp::Expm1, f64::exp_m1, 2e-7, 1.2e-7),
    function(UnaryOp::Log, f64::ln, 1.5e-7, 1e-7),
    function(UnaryOp::Log1p, f64::ln_1p, 2e-7, 1.2e-7),
    function(UnaryOp::Sin, f64::sin, 2.5e-7, 1.5e-7),
    function(UnaryOp::Cos, f64::cos, 2.5e-7, 1.5e-7),
    function(UnaryOp::Tanh, f64::tanh, 5e-7, 5e-7),
    function(UnaryOp::Erf, libm::erf, 1.5e-7, 1e-7),
    function(UnaryOp::Sigmoid, sigmoid, 2.5e-7, 1.2e-7),
    function(UnaryOp::HardSigmoid, |x| ((x + 2.5) / 5.0).clamp(0.0, 1.0), 1.5e-7, 1.2e-7),
    function(UnaryOp::Swish, |x| gated(x, sigmoid(x)), 3.5e-7, 2e-7),
    function(UnaryOp::GeluErf, |x| gated(x, libm::erfc(-x / 2f64.sqrt()) / 2.0), 8e-7, 2e-7),
    function(UnaryOp::NormalCdf, |x| libm::erfc(-x / 2f64.sqrt()) / 2.0, 8e-7, 2e-7),
    function(UnaryOp::GeluTanh, gelu_tanh, 2e-5, 2e-7),
];

const fn function(op: UnaryOp, exact: fn(f64) -> f64, relative: f64, absolute: f64) -> Function {
    Function { op, exact, bounds: Errors { relative, absolute } }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `x * gate`, with the limit that it has as the gate closes.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { -0.0 } else { x * gate }
}

fn gelu_tanh(x: f64) -> f64 {
    // (1 + tanh u) / 2 would cancel to nothing in the tail.
    let u = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x);
    gated(x, sigmoid(2.0 * u))
}

pub(crate) fn unary_program(op: UnaryOp, dtype: DType) -> MapProgram {
    let mut builder = MapBuilder::new();
    let x = builder.input(dtype);
    let y = builder.unary(op, x).unwrap();
    builder.finish(y).unwrap()
}

/// The worst errors seen, and the input with the worst relative one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Worst {
    pub errors: Errors,
    pub at: f32,
}

impl Worst {
    pub(crate) fn merge(&mut self, other: Self) {
        if other.errors.relative > self.errors.relative {
            (self.errors.relative, self.at) = (other.errors.relative, other.at);
        }
        self.errors.absolute = self.errors.absolute.max(other.errors.absolute);
    }

    pub(crate) fn is_within(&self, bounds: Errors) -> bool {
        self.errors.relative <= bounds.relative && self.errors.absolute <= bounds.absolute
    }
}

impl Function {
    /// The worst errors on `inputs`, over every SIMD level that this CPU has.
    pub(crate) fn measure(&self, inputs: &[f32]) -> Worst {
        let program = unary_program(self.op, DType::F32);
        let (mut scratch, shape) = (vec![0; program.scratch_bytes()], [inputs.len()]);
        let exact: Vec<f64> = inputs.iter().map(|&x| (self.exact)(x.into())).collect();
        let (mut results, mut worst) = (vec![0f32; inputs.len()], Worst::default());
        for level in SimdLevel::available() {
            let input = View::new(inputs, &shape).unwrap();
            let output = ViewMut::new(&mut results, &shape).unwrap();
            program.run(level, &[input], output, &mut scratch).unwrap();
            for ((&at, &result), &exact) in inputs.iter().zip(&results).zip(&exact) {
                worst.merge(Worst { errors: errors(result, exact), at });
            }
        }
        worst
    }
}

/// A wrong sign, even of zero, or a wrong NaN, infinity or zero counts as an infinite error.
fn errors(result: f32, exact: f64) -> Errors {
    let (rounded, wide) = (exact as f32, f64::from(result));
    let is_special = !rounded.is_finite() || !result.is_finite() || exact == 0.0;
    if is_special || result.is_sign_negative() != exact.is_sign_negative() {
        let agrees = result.to_bits() == rounded.to_bits() || (result.is_nan() && exact.is_nan());
        return Errors { relative: if agrees { 0.0 } else { f64::INFINITY }, absolute: 0.0 };
    }
    let error = (wide - exact).abs();
    let relative = error / exact.abs().max(f32::MIN_POSITIVE.into());
    Errors { relative, absolute: if exact.abs() <= 1.0 { error } else { 0.0 } }
}

/// Inputs that a sample would miss: the special values, the points where an algorithm changes or
/// a result overflows, the near multiples of a quarter turn, and the neighbours of them all.
pub(crate) fn edge_cases() -> Vec<f32> {
    let special = [0.0, 1e-45, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, f32::NAN];
    let limits = [87.33655, 88.72284, 103.97208, 8192.0, 8388608.0, 4194304.5];
    let halves = (1..=400).map(|n| n as f32 / 2.0);
    let turns = (1..5300).map(|n| (f64::from(n) * std::f64::consts::FRAC_PI_2) as f32);
    let points = special.into_iter().chain(limits).chain(halves).chain(turns);
    points.flat_map(|x| [x.next_down(), x, x.next_up()]).flat_map(|x| [x, -x]).collect()
}
