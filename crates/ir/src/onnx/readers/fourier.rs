//! Fourier transforms, as matrix products.
//!
//! Here signals are `[signals, parts, samples]`. A real one has one part, and a complex one two.

use std::f64::consts::FRAC_PI_2;

use super::axes::dim_of;
use super::tables::{check_table, float_type, table};
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::onnx::{Operator, Reader};
use crate::ops::pad::Padding;
use crate::{BinaryOp, Builder, Result, Value, ValueInfo};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("DFT", 17, dft), Operator::new("STFT", 17, stft)];

/// A transform of up to this many samples is one product. A longer one is split into shorter ones.
const LONGEST_PRODUCT: usize = 512;

fn dft(r: &mut Reader<'_>) -> Result<Value> {
    let ([x], opset) = (r.inputs()?, r.opset());
    let (is_inverse, is_one_sided) =
        (r.flag("inverse", 17, false)?, r.flag("onesided", 17, false)?);
    let axis = match opset {
        ..20 => r.attribute_or("axis", 1)?,
        _ => r.optional_input(2).map_or(Ok(-2), |_| r.int(2))?,
    };
    let (info, dtype) = (signal_info(r, x)?, float_type(r, x)?);
    let (dim, last) = (dim_of(axis, info.rank())?, info.rank() - 1);
    require!(dim < last, "its axis {axis} holds the real and imaginary parts; name an earlier one");
    let gives_real = is_inverse && is_one_sided;
    let given = info.dim(dim)? as i64;
    let default = if gives_real { 2 * (given - 1) } else { given };
    let len = length(r, "dft_length", 1, Some(default))?;
    let half = len / 2 + 1;

    let x = r.cast(x, computed_in(dtype)).and_then(|x| r.move_dim(x, dim, last))?;
    let outer = r.sizes(x)?[..last - 1].to_vec();
    let mut x = r.flatten_dims(x, 0..last - 1)?;
    if gives_real {
        // Each frequency stands for its mirror image too, whose real part is the same.
        let info = ValueInfo::new(computed_in(dtype), [half]);
        let counts = table(r, "frequencies", &info, |k| if 2 * k % len == 0 { 1.0 } else { 2.0 })?;
        x = fitted(r, x, half).and_then(|x| r.mul(x, counts))?;
    }
    let bins = if is_one_sided && !is_inverse { half } else { len };
    let mut y = fitted(r, x, len).and_then(|x| transform(r, x, bins, is_inverse))?;
    if is_inverse {
        y = r.narrow(y, 1, 0, if gives_real { 1 } else { 2 })?;
        y = r.with_number(BinaryOp::Div, y, len)?;
    }
    let sizes = [&outer[..], &r.sizes(y)?[1..]].concat();
    let y = r.reshape_to(y, sizes).and_then(|y| r.move_dim(y, last, dim))?;
    r.cast(y, dtype)
}

fn stft(r: &mut Reader<'_>) -> Result<Value> {
    let ([mut x], window) = (r.inputs()?, r.optional_input(2));
    // PyTorch's exporter leaves the dimension of the parts off a real signal.
    if r.info(x)?.rank() == 2 {
        x = r.reshape_dims(x, 2..2, &[1])?;
    }
    let (info, dtype) = (signal_info(r, x)?, float_type(r, x)?);
    require!(info.rank() == 3, "its signal must be [batch, samples, 1 or 2], not {info}");
    let (step, samples) = (r.int(1)?, info.size(1)?);
    require!(step > 0, "its `frame_step` is {step}, but must be at least 1");
    let default = match (r.optional_input(3), window) {
        (Some(_), _) => None,
        (None, Some(window)) => Some(r.info(window)?.len() as i64),
        (None, None) => Some(samples.pin() as i64),
    };
    let (step, len) = (step as usize, length(r, "frame_length", 3, default)?);
    require!(
        !samples.is_at_most(len - 1),
        "its frames have {len} samples, but the signal only {samples}; pad the signal"
    );

    // Frames are gathered in the longest blocks that both their length and their step allow.
    let (count, block) = ((samples - len).divided_by(step) + 1, greatest_common_divisor(step, len));
    let blocks = (&count - 1) * (step / block) + len / block;
    let used = r.narrow(x, 1, 0, &blocks * block)?;
    let used = r.reshape_to(used, [info.size(0)?, blocks, block.into(), info.size(2)?])?;
    let starts = r.range(&count).and_then(|it| r.with_number(BinaryOp::Mul, it, step / block))?;
    let (starts, within) = (r.reshape_dims(starts, 1..1, &[1])?, r.range(len / block)?);
    let frames = r.add(starts, within).and_then(|places| r.gather(used, places, 1))?;
    let frames = r.reshape_to(frames, [info.size(0)? * &count, len.into(), info.size(2)?])?;
    let mut frames = r.transpose(frames).and_then(|it| r.cast(it, computed_in(dtype)))?;
    if let Some(window) = window {
        let (given, wanted) = (r.info(window)?, ValueInfo::new(dtype, [len]));
        require!(*given == wanted, "its window must be {wanted} like a frame, not {given}");
        frames = r.cast(window, computed_in(dtype)).and_then(|window| r.mul(frames, window))?;
    }
    let bins = if r.flag("onesided", 17, true)? { len / 2 + 1 } else { len };
    let y = transform(r, frames, bins, false).and_then(|y| r.transpose(y))?;
    r.reshape_to(y, [info.size(0)?, count, bins.into(), 2.into()]).and_then(|y| r.cast(y, dtype))
}

fn signal_info(b: &Builder, x: Value) -> Result<ValueInfo> {
    let info = b.info(x)?;
    require!(
        info.rank() >= 2 && matches!(info.dim(info.rank() - 1)?, 1 | 2),
        "its signal {info} must end in a dimension of 1 for real numbers, or of 2 for complex ones"
    );
    Ok(info.clone())
}

/// The length of a transform, which is input `index` or else `default`.
fn length(r: &mut Reader<'_>, name: &str, index: usize, default: Option<i64>) -> Result<usize> {
    let default = default.filter(|_| r.optional_input(index).is_none());
    let len = default.map_or_else(|| r.int(index), Ok)?;
    require!(len > 0, "its `{name}` is {len}, but must be at least 1");
    check_table("roots of unity", &[2, len as usize])?;
    Ok(len as usize)
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The signals, cut off or padded with zeros to `len` samples.
fn fitted(b: &mut Builder, x: Value, len: usize) -> Result<Value> {
    let (given, zero) = (b.info(x)?.dim(2)?, b.scalar(b.info(x)?.dtype(), 0)?);
    let x = b.slice(x, 2, 0..given.min(len))?;
    b.pad(x, 2, [0.into(), len.saturating_sub(given).into()], Padding::Constant(zero))
}

/// The first `bins` frequencies of each signal. An inverse is not divided by the length.
fn transform(b: &mut Builder, x: Value, bins: usize, is_inverse: bool) -> Result<Value> {
    let len = b.info(x)?.dim(2)?;
    if len <= LONGEST_PRODUCT {
        return by_product(b, x, bins, is_inverse);
    }
    let y = match (2..=len.isqrt()).rfind(|&factor| len.is_multiple_of(factor)) {
        Some(factor) => by_factors(b, x, [factor, len / factor], is_inverse),
        None => by_convolution(b, x, is_inverse),
    }?;
    b.slice(y, 2, 0..bins)
}

fn by_product(b: &mut Builder, x: Value, bins: usize, is_inverse: bool) -> Result<Value> {
    let info = b.info(x)?.clone();
    let (parts, len) = (info.dim(1)?, info.dim(2)?);
    let roots = Vec::from_iter((0..len).map(|power| root(power, len, is_inverse)));
    let matrix = table(b, "roots of unity", &info.with_shape([parts * len, 2 * bins]), |at| {
        let (row, column) = (at / (2 * bins), at % (2 * bins));
        let [cos, sin] = roots[row % len * (column % bins) % len];
        [[cos, sin], [-sin, cos]][row / len][column / bins]
    })?;
    let y = b.flatten_dims(x, 1..3).and_then(|rows| b.matmul(rows, matrix))?;
    b.reshape_dims(y, 1..2, &[2, bins])
}

/// Cooley and Tukey's step. Each signal is a matrix, whose columns are transformed, then rotated,
/// and whose rows are then transformed. The frequencies come out in column-major order.
fn by_factors(
    b: &mut Builder,
    x: Value,
    [rows, columns]: [usize; 2],
    is_inverse: bool,
) -> Result<Value> {
    // Each takes and gives `[signals, lines, parts, samples]`.
    let each_line = |b: &mut Builder, x: Value| {
        let (mut sizes, lines) = (b.sizes(x)?, b.flatten_dims(x, 0..2)?);
        sizes[2] = 2.into();
        transform(b, lines, sizes[3].pin(), is_inverse).and_then(|y| b.reshape_to(y, sizes))
    };
    let x = b.reshape_dims(x, 2..3, &[rows, columns]).and_then(|x| b.permute(x, [0, 3, 1, 2]))?;
    let y = each_line(b, x)?;
    let twiddle = |at: usize| root(at / rows * (at % rows), rows * columns, is_inverse);
    let y = rotated(b, y, &[columns, 1, rows], twiddle)?;
    let y = b.permute(y, [0, 3, 2, 1]).and_then(|y| each_line(b, y))?;
    b.permute(y, [0, 2, 3, 1]).and_then(|y| b.flatten_dims(y, 2..4))
}

/// Bluestein's way with a prime length. As `2jk = j² + k² - (k - j)²`, the transform is a
/// convolution with a chirp, and transforms of any greater length can do that.
fn by_convolution(b: &mut Builder, x: Value, is_inverse: bool) -> Result<Value> {
    let info = b.info(x)?.clone();
    let len = info.dim(2)?;
    let padded = (2 * len - 1).next_power_of_two();
    let chirp =
        |k: usize| root((k as u64).pow(2).rem_euclid(2 * len as u64) as usize, 2 * len, is_inverse);
    let filter = table(b, "roots of unity", &info.with_shape([1, 2, padded]), |at| {
        let distance = (at % padded).min(padded - at % padded);
        let [cos, sin] = if distance < len { chirp(distance) } else { [0.0; 2] };
        [cos, -sin][at / padded] / padded as f64
    })?;
    let filter = transform(b, filter, padded, false)?;
    let filter = [b.slice(filter, 1, 0..1)?, b.slice(filter, 1, 1..2)?];

    let zero = b.scalar(info.dtype(), 0)?;
    let x = b.pad(x, 1, [0.into(), (2 - info.dim(1)?).into()], Padding::Constant(zero))?;
    let x = rotated(b, x, &[len], chirp).and_then(|x| fitted(b, x, padded))?;
    let y = transform(b, x, padded, false).and_then(|y| multiplied(b, y, filter))?;
    transform(b, y, len, true).and_then(|y| rotated(b, y, &[len], chirp))
}

/// Complex `x` times a table of this shape, which holds `factor(position)`.
fn rotated(
    b: &mut Builder,
    x: Value,
    shape: &[usize],
    factor: impl Fn(usize) -> [f64; 2],
) -> Result<Value> {
    let info = b.info(x)?.with_shape(shape);
    let [cos, sin] = [0, 1].map(|part| table(b, "roots of unity", &info, |at| factor(at)[part]));
    multiplied(b, x, [cos?, sin?])
}

/// Complex `x`, whose parts are its last dimension but one, times the number with these parts.
fn multiplied(b: &mut Builder, x: Value, [real, imaginary]: [Value; 2]) -> Result<Value> {
    let info = b.info(x)?.clone();
    let signs = table(b, "signs", &info.with_shape([2, 1]), |part| [-1.0, 1.0][part])?;
    let (swapped, signed) = (b.reverse(x, info.rank() - 2)?, b.mul(imaginary, signs)?);
    let (along, across) = (b.mul(x, real)?, b.mul(swapped, signed)?);
    b.add(along, across)
}

/// The cosine and sine of `power / order` of a turn, which is clockwise unless `is_inverse`.
/// Quarter turns are exact.
fn root(power: usize, order: usize, is_inverse: bool) -> [f64; 2] {
    let quarters = 4 * (power % order);
    let (sin, cos) = (FRAC_PI_2 * (quarters % order) as f64 / order as f64).sin_cos();
    let [cos, sin] = [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][quarters / order];
    [cos, if is_inverse { sin } else { -sin }]
}
