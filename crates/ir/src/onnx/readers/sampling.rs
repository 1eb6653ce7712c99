//! Reading an image at coordinates that the run computes.

use super::axes::not_negative;
use super::tables::float_type;
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::onnx::{Operator, Reader};
use crate::ops::lookup::Gather;
use crate::{BinaryOp, Builder, DType, Result, Size, UnaryOp, Value};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::new("AffineGrid", 20, affine_grid), Operator::new("GridSample", 16, grid_sample)];

/// Each tap is a gather of its own, and their number is a power of the image's rank.
const MOST_TAPS: usize = 256;

/// A coordinate is brought within this many pixels, so that an infinite one is just far outside.
const FARTHEST: f64 = (1u64 << 40) as f64;

/// The coefficient of Keys' cubic.
const CUBIC: f64 = -0.75;

fn affine_grid(r: &mut Reader<'_>) -> Result<Value> {
    let ([theta], aligns_corners) = (r.inputs()?, r.flag("align_corners", 20, false)?);
    let size = not_negative("the size", r.size_list("size", 20, 1)?)?;
    require!(
        matches!(size.len(), 4 | 5),
        "its size {size:?} must be [N, C, H, W] or [N, C, D, H, W]"
    );
    let (info, rank) = (r.info(theta)?.clone(), size.len() - 2);
    let wanted = info.with_sizes([size[0].clone(), rank.into(), (rank + 1).into()]);
    require!(info == wanted, "for the size {size:?} its matrices must be {wanted}, not {info}");
    let wide = computed_in(float_type(r, theta)?);
    r.computed_as(wide, theta, |b, theta| {
        let column = |b: &mut Builder, index: usize| {
            let column = b.slice(theta, 2, index..index + 1)?;
            b.reshape_dims(column, 1..3, &[vec![1; rank], vec![rank]].concat())
        };
        let mut grid = column(b, rank)?;
        // The first column is for the last dimension.
        for (index, len) in size[2..].iter().rev().enumerate() {
            let steps = b.range(len).and_then(|steps| b.with_number(BinaryOp::Mul, steps, 2))?;
            // With aligned corners, a single position is the last corner, as in onnxruntime.
            let span = if aligns_corners { (len - 1).max(1) } else { len.clone() };
            let middle = if aligns_corners { len * 2 - 2 - &span } else { len - 1 };
            let centred = b.with_size(BinaryOp::Sub, steps, &middle)?;
            let line =
                b.cast(centred, wide).and_then(|it| b.with_size(BinaryOp::Div, it, &span))?;
            let line = b.reshape_dims(line, 1..1, &vec![1; index + 1])?;
            let term = column(b, index).and_then(|column| b.mul(column, line))?;
            grid = b.add(grid, term)?;
        }
        Ok(grid)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Interpolation {
    Nearest = 1,
    Linear = 2,
    Cubic = 4,
}

/// What lies beyond the image's edges.
#[derive(Clone, Copy)]
enum Beyond {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
struct Sampler {
    interpolation: Interpolation,
    beyond: Beyond,
    aligns_corners: bool,
}

/// One of the pixels along a dimension that every point reads.
struct Tap {
    /// The pixel's share of a row-major position in the image.
    offset: Value,
    is_inside: Option<Value>,
    weight: Option<Value>,
}

fn grid_sample(r: &mut Reader<'_>) -> Result<Value> {
    let ([x, grid], sampler) = (r.inputs()?, Sampler::read(r)?);
    let (image, points) = (r.info(x)?.clone(), r.info(grid)?.clone());
    let (shape, outer, rank) = (image.sizes(), points.sizes(), image.rank().saturating_sub(2));
    require!(
        rank > 0
            && outer.len() == rank + 2
            && outer[0].equals(&shape[0])
            && outer[rank + 1].equals(rank),
        "the grid {points} does not suit the image {image}; it needs the same rank and batch, and \
         ends in one coordinate for each dimension after the channels"
    );
    let taps = (sampler.interpolation as usize).saturating_pow(rank as u32);
    require!(
        taps <= MOST_TAPS,
        "each point of {image} would read {taps} pixels; the limit is {MOST_TAPS}"
    );
    let result = image.with_sizes([&shape[..2], &outer[1..=rank]].concat());
    if result.sizes().iter().any(|size| *size == 0) {
        return r.filled(&result, 0);
    }
    require!(!shape[2..].iter().any(Size::is_known_zero), "the image {image} has no pixel to read");
    let is_double = [image.dtype(), float_type(r, grid)?].contains(&DType::F64);
    let wide = if is_double { DType::F64 } else { DType::F32 };
    let grid = r.cast(grid, wide).and_then(|grid| r.flatten_dims(grid, 1..rank + 1))?;

    let mut axes = Vec::new();
    for (dim, len) in shape.iter().enumerate().skip(2) {
        // The first coordinate is for the last dimension.
        let coordinates = r.narrow(grid, 2, rank + 1 - dim, 1)?;
        axes.push(sampler.taps(r, coordinates, len, &Size::product(&shape[dim + 1..]))?);
    }
    let pixels = r.move_dim(x, 1, rank + 1).and_then(|x| r.flatten_dims(x, 1..rank + 1))?;
    let dtype = if sampler.interpolation == Interpolation::Nearest { image.dtype() } else { wide };
    let y = r.computed_as(dtype, pixels, |b, pixels| blend(b, pixels, &axes, None))?;
    r.move_dim(y, 2, 1).and_then(|y| r.reshape_to(y, result.sizes()))
}

/// The weighted sum of `pixels`, which are `[batch, positions, channels]`, over the taps of `axes`.
/// `offset` comes from the dimensions before those.
fn blend(
    b: &mut Builder,
    pixels: Value,
    axes: &[Vec<Tap>],
    offset: Option<Value>,
) -> Result<Value> {
    let mut sum = None;
    for tap in &axes[0] {
        let offset = offset.map_or(Ok(tap.offset), |outer| b.add(outer, tap.offset))?;
        let mut term = if axes.len() > 1 {
            blend(b, pixels, &axes[1..], Some(offset))?
        } else {
            let positions = b.flatten_dims(offset, 1..3)?;
            b.apply_one(Gather { dim: 1, groups: 1 }, &[pixels, positions])?
        };
        if let Some(is_inside) = tap.is_inside {
            let zero = b.scalar(b.info(term)?.dtype(), 0)?;
            term = b.select(is_inside, term, zero)?;
        }
        term = tap.weight.map_or(Ok(term), |weight| b.mul(term, weight))?;
        sum = Some(sum.map_or(Ok(term), |sum| b.add(sum, term))?);
    }
    Ok(sum.expect("every interpolation has a tap"))
}

impl Sampler {
    fn read(r: &Reader<'_>) -> Result<Self> {
        let [linear, cubic] =
            if r.opset() < 20 { ["bilinear", "bicubic"] } else { ["linear", "cubic"] };
        let interpolations = [
            (linear, Interpolation::Linear),
            ("nearest", Interpolation::Nearest),
            (cubic, Interpolation::Cubic),
        ];
        let paddings = [
            ("zeros", Beyond::Zeros),
            ("border", Beyond::Border),
            ("reflection", Beyond::Reflection),
        ];
        Ok(Self {
            interpolation: r.choice("mode", &interpolations)?,
            beyond: r.choice("padding_mode", &paddings)?,
            aligns_corners: r.flag("align_corners", 16, false)?,
        })
    }

    /// The taps along a dimension of `len` pixels that are `stride` apart. From -1 to 1,
    /// `coordinates` span it.
    fn taps(
        self,
        b: &mut Builder,
        coordinates: Value,
        len: &Size,
        stride: &Size,
    ) -> Result<Vec<Tap>> {
        let mut x = b.with_number(BinaryOp::Add, coordinates, 1)?;
        x = b.with_size(BinaryOp::Mul, x, &(len - usize::from(self.aligns_corners)))?;
        if !self.aligns_corners {
            x = b.with_number(BinaryOp::Sub, x, 1)?;
        }
        x = b.scale(x, 0.5).and_then(|x| b.with_number(BinaryOp::Max, x, -FARTHEST))?;
        x = b.with_number(BinaryOp::Min, x, FARTHEST)?;

        let is_nearest = self.interpolation == Interpolation::Nearest;
        let whole = b.unary(if is_nearest { UnaryOp::RoundEven } else { UnaryOp::Floor }, x)?;
        let (after, pixel) = (b.sub(x, whole)?, b.cast(whole, DType::I64)?);
        let before = b.scale(after, -1.0).and_then(|it| b.with_number(BinaryOp::Add, it, 1))?;
        let weights = match self.interpolation {
            Interpolation::Nearest => vec![(0, None)],
            Interpolation::Linear => vec![(0, Some(before)), (1, Some(after))],
            Interpolation::Cubic => {
                let near = [CUBIC + 2.0, -CUBIC - 3.0, 0.0, 1.0];
                let far = [CUBIC, -2.0 * CUBIC, CUBIC, 0.0];
                let all = [(-1, far, after), (0, near, after), (1, near, before), (2, far, before)];
                let weights =
                    all.map(|(step, curve, x)| Ok((step, Some(polynomial(b, curve, x)?))));
                weights.into_iter().collect::<Result<_>>()?
            }
        };
        let tap = |(step, weight): (i64, _)| {
            let wanted = b.with_number(BinaryOp::Add, pixel, step)?;
            let read = self.within(b, wanted, len)?;
            let is_inside = matches!(self.beyond, Beyond::Zeros)
                .then(|| b.binary(BinaryOp::Equal, read, wanted))
                .transpose()?;
            Ok(Tap { offset: b.with_size(BinaryOp::Mul, read, stride)?, is_inside, weight })
        };
        weights.into_iter().map(tap).collect()
    }

    /// The pixel among `len` that stands for `pixel`.
    fn within(self, b: &mut Builder, pixel: Value, len: &Size) -> Result<Value> {
        let Beyond::Reflection = self.beyond else {
            let raised = b.with_number(BinaryOp::Max, pixel, 0)?;
            return b.with_size(BinaryOp::Min, raised, &(len - 1));
        };
        // With aligned corners the mirror stands in the middle of the last pixel, not behind it.
        let (period, mirrored_zero) = match self.aligns_corners {
            true => ((len * 2 - 2).max(1), len * 2 - 2),
            false => (len * 2, len * 2 - 1),
        };
        let phase = b.with_size(BinaryOp::Mod, pixel, &period)?;
        let mirrored = b.size_value(mirrored_zero).and_then(|it| b.sub(it, phase))?;
        b.binary(BinaryOp::Min, phase, mirrored)
    }
}

/// The cubic in `x` with these coefficients, the highest power's first.
fn polynomial(b: &mut Builder, coefficients: [f64; 4], x: Value) -> Result<Value> {
    let highest = b.scalar(b.info(x)?.dtype(), coefficients[0])?;
    coefficients[1..].iter().try_fold(highest, |sum, &next| {
        b.mul(sum, x).and_then(|product| b.with_number(BinaryOp::Add, product, next))
    })
}
