//! Activations and norms as exporters spell them, and near misses.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use ir::BinaryOp::{Add, Div, Mul, Pow};
use ir::UnaryOp::{Erf, Reciprocal, Rsqrt, Sigmoid, Sqrt, Tanh};
use ir::{Builder, ReduceOp, Result, Value};

use super::{check, graph_of, input, listings, weight, with};

type Case = (&'static str, fn(&mut Builder, Value) -> Result<Value>);

fn listings_of<const N: usize>(cases: [Case; N]) -> String {
    listings(cases.map(|(name, build)| {
        (name, check(&graph_of(|b| input(b, "x", &[2, 6, 6]).and_then(|x| build(b, x))), 2e-6))
    }))
}

/// `1 + erf(x / divisor)`.
fn erf_gate(b: &mut Builder, x: Value, divisor: f64) -> Result<Value> {
    let erf = with(b, Div, x, divisor).and_then(|x| b.unary(Erf, x))?;
    with(b, Add, erf, 1.0)
}

/// `0.5 x (1 + tanh(inner))`.
fn tanh_gelu(b: &mut Builder, x: Value, inner: Value) -> Result<Value> {
    let gate = b.unary(Tanh, inner).and_then(|tanh| with(b, Add, tanh, 1.0))?;
    b.scale(x, 0.5).and_then(|half| b.mul(half, gate))
}

fn cubic(b: &mut Builder, x: Value, coefficient: f64) -> Result<Value> {
    let term = with(b, Pow, x, 3.0).and_then(|cube| b.scale(cube, coefficient))?;
    b.add(x, term).and_then(|sum| b.scale(sum, 0.797_884_560_8))
}

#[test]
fn activations() {
    insta::assert_snapshot!(listings_of([
        ("erf, halved last", |b, x| {
            erf_gate(b, x, SQRT_2).and_then(|gate| b.mul(x, gate)).and_then(|y| b.scale(y, 0.5))
        }),
        ("erf, multiplied out, of a scaled operand", |b, x| {
            let x = b.scale(x, 3.0)?;
            let erf = b.scale(x, FRAC_1_SQRT_2).and_then(|x| b.unary(Erf, x))?;
            let half = with(b, Div, x, 2.0)?;
            b.mul(erf, half).and_then(|y| b.add(half, y))
        }),
        ("tanh, with a power", |b, x| cubic(b, x, 0.044715).and_then(|u| tanh_gelu(b, x, u))),
        ("tanh, factored", |b, x| {
            let square = b.scale(x, 0.044715).and_then(|y| b.mul(y, x))?;
            let (sum, line) = (with(b, Add, square, 1.0)?, b.scale(x, 0.797_884_560_8)?);
            b.mul(line, sum).and_then(|inner| tanh_gelu(b, x, inner))
        }),
        ("silu", |b, x| b.unary(Sigmoid, x).and_then(|gate| b.mul(gate, x))),
        ("miss: another divisor", |b, x| {
            erf_gate(b, x, 1.41).and_then(|gate| b.mul(x, gate)).and_then(|y| b.scale(y, 0.5))
        }),
        ("miss: another cubic", |b, x| cubic(b, x, 0.045).and_then(|u| tanh_gelu(b, x, u))),
        ("miss: another operand", |b, x| {
            let (other, gate) = (input(b, "z", &[2, 6, 6])?, b.unary(Sigmoid, x)?);
            b.mul(other, gate)
        }),
        ("miss: the gate is returned", |b, x| {
            let gate = b.unary(Sigmoid, x)?;
            b.output("gate", gate)?;
            b.mul(x, gate)
        }),
    ]));
}

fn mean(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let mut shape = b.info(x)?.shape().to_vec();
    dims.iter().for_each(|&dim| shape[dim] = 1);
    b.mean(x, dims).and_then(|mean| b.reshape(mean, shape))
}

/// `sqrt(mean(d²) + 1e-3)`.
fn deviation(b: &mut Builder, d: Value, dims: &[usize]) -> Result<Value> {
    let variance = with(b, Pow, d, 2.0).and_then(|square| mean(b, square, dims))?;
    with(b, Add, variance, 1e-3).and_then(|sum| b.unary(Sqrt, sum))
}

fn standardise(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Value> {
    let d = mean(b, x, dims).and_then(|mean| b.sub(x, mean))?;
    deviation(b, d, dims).and_then(|deviation| b.div(d, deviation))
}

fn affine(b: &mut Builder, x: Value, shape: &[usize]) -> Result<Value> {
    let (scale, bias) = (weight(b, "scale", shape)?, weight(b, "bias", shape)?);
    b.mul(scale, x).and_then(|y| b.add(y, bias))
}

#[test]
fn norms() {
    insta::assert_snapshot!(listings_of([
        ("layer", |b, x| standardise(b, x, &[2]).and_then(|y| affine(b, y, &[6]))),
        ("two dimensions", |b, x| standardise(b, x, &[1, 2]).and_then(|y| affine(b, y, &[6, 6]))),
        ("rms, by a reciprocal", |b, x| {
            let inverse = deviation(b, x, &[2]).and_then(|x| b.unary(Reciprocal, x))?;
            let scale = weight(b, "scale", &[6])?;
            b.mul(x, inverse).and_then(|y| b.mul(y, scale))
        }),
        ("rms, by a sum", |b, x| {
            let sum = b.mul(x, x).and_then(|square| b.reduce(ReduceOp::Add, square, [2]))?;
            let mean = b.reshape(sum, [2, 6, 1]).and_then(|sum| with(b, Div, sum, 6.0))?;
            let inverse = with(b, Add, mean, 1e-3).and_then(|x| b.unary(Rsqrt, x))?;
            b.mul(inverse, x)
        }),
        ("the mean is returned", |b, x| {
            mean(b, x, &[2]).and_then(|mean| b.output("mean", mean))?;
            standardise(b, x, &[2])
        }),
        ("a scale for each row", |b, x| standardise(b, x, &[2]).and_then(|y| affine(
            b,
            y,
            &[6, 1]
        ))),
        ("a bias before the scale", |b, x| {
            let (y, bias) = (standardise(b, x, &[2])?, weight(b, "bias", &[6])?);
            b.add(y, bias).and_then(|y| with(b, Mul, y, 2.0))
        }),
        ("miss: a middle dimension", |b, x| standardise(b, x, &[1])),
        ("miss: the deviation is returned", |b, x| {
            let deviation = deviation(b, x, &[2])?;
            b.output("deviation", deviation)?;
            b.div(x, deviation)
        }),
        ("miss: statistics along the wrong dimension", |b, x| {
            let variance = b.mul(x, x).and_then(|square| b.mean(square, [2]))?;
            let root = b.reshape(variance, [2, 1, 6]).and_then(|x| b.unary(Sqrt, x))?;
            b.div(x, root)
        }),
    ]));
}
