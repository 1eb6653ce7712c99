//! Resizing, one dimension at a time.

mod filter;

use filter::{Axis, Filter, Rounding, Transform};

use super::axes::{dims_of, not_negative};
use super::tables::{check_table, table};
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::onnx::{Operator, Reader};
use crate::{Builder, DType, ReduceOp, Result, Size, UnaryOp, Value, ValueInfo};

const NOTE: &str = "The scales and the region are fixed when the model is compiled, and get no \
                    gradient. Interpolated integers are rounded to the nearest.";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Resize", 10, old_resize).until(10).note(NOTE),
    Operator::new("Resize", 11, resize).note(NOTE),
    Operator::new("Upsample", 7, old_resize).until(9).note(NOTE),
];

/// A filter with more taps than this is one gather and a sum, rather than a gather for each tap.
const MOST_SEPARATE_TAPS: usize = 4;

/// What becomes of one dimension.
struct Change {
    dim: usize,
    len: Size,
    scale: f32,
    transform: Transform,
}

/// Upsample, and the first Resize, which only added scales below 1.
fn old_resize(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let nearest = Filter::Nearest(Rounding::ByScale);
    let linear = Filter::Smooth { cubic: None, antialias: false, excludes_outside: false };
    let filter = r.choice("mode", &[("nearest", nearest), ("linear", linear)])?;
    let dims = Vec::from_iter(0..r.info(x)?.rank());
    let scales = match r.opset() {
        ..9 => r.attribute::<&[f32]>("scales")?.to_vec(),
        _ => floats(r, "scales", 1, dims.len())?,
    };
    require!(
        r.opset() >= 10 || scales.iter().all(|&scale| scale >= 1.0),
        "its scales {scales:?} must be at least 1; use Resize to shrink"
    );
    let changes = by_scales(&r.sizes(x)?, &dims, &scales, Transform::Asymmetric)?;
    apply(r, x, changes, filter, 0.0)
}

fn resize(r: &mut Reader<'_>) -> Result<Value> {
    let ([x], filter, transform) = (r.inputs()?, filter(r)?, transform(r)?);
    let (shape, outside) = (r.sizes(x)?, r.number("extrapolation_value", 0.0)?);
    let (axes, policy) = match r.opset() {
        ..18 => (None, None),
        _ => (r.optional_attribute::<&[i64]>("axes")?, aspect_policy(r)?),
    };
    let dims = match axes.filter(|axes| !axes.is_empty()) {
        Some(axes) => dims_of(axes, shape.len())?.to_vec(),
        None => (0..shape.len()).collect(),
    };
    // An empty tensor stands for an omitted one.
    let [_, has_scales, has_sizes] = [1, 2, 3]
        .map(|index| r.optional_input(index).is_some_and(|it| !r.graph()[it].info.is_empty()));
    require!(has_scales != has_sizes, "it takes either scales or sizes; give exactly one of them");
    let mut changes = if has_scales {
        by_scales(&shape, &dims, &floats(r, "scales", 2, dims.len())?, transform)?
    } else {
        let sizes = not_negative("the sizes", r.size_list("sizes", 11, 3)?)?;
        by_sizes(&shape, &dims, sizes, policy, transform)?
    };
    if let Transform::Crop(_) = transform {
        let region = floats(r, "roi", 1, 2 * dims.len())?;
        require!(region.iter().all(|edge| edge.is_finite()), "its roi {region:?} must be finite");
        for (i, change) in changes.iter_mut().enumerate() {
            change.transform = Transform::Crop([region[i], region[i + dims.len()]]);
        }
    }
    apply(r, x, changes, filter, outside)
}

fn filter(r: &Reader<'_>) -> Result<Filter> {
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Down),
        ("ceil", Rounding::Up),
    ];
    let nearest = Filter::Nearest(r.choice("nearest_mode", &roundings)?);
    let (antialias, excludes_outside) =
        (r.flag("antialias", 18, false)?, r.flag("exclude_outside", 11, false)?);
    let [linear, cubic] = [None, Some(r.number("cubic_coeff_a", -0.75)?)]
        .map(|cubic| Filter::Smooth { cubic, antialias, excludes_outside });
    r.choice("mode", &[("nearest", nearest), ("linear", linear), ("cubic", cubic)])
}

fn transform(r: &Reader<'_>) -> Result<Transform> {
    let mut all = vec![
        ("half_pixel", Transform::HalfPixel),
        ("pytorch_half_pixel", Transform::PytorchHalfPixel),
        ("align_corners", Transform::AlignCorners),
        ("asymmetric", Transform::Asymmetric),
        ("tf_crop_and_resize", Transform::Crop([0.0, 1.0])),
        // Opset 13 dropped it, but converters still write it and onnxruntime reads it.
        ("tf_half_pixel_for_nn", Transform::Centres),
    ];
    all.extend((r.opset() >= 19).then_some(("half_pixel_symmetric", Transform::Symmetric)));
    r.choice("coordinate_transformation_mode", &all)
}

/// Of two scales, the one to keep if all dimensions must have the same.
type Policy = fn(f32, f32) -> f32;

fn aspect_policy(r: &Reader<'_>) -> Result<Option<Policy>> {
    let all: [(_, Option<Policy>); 3] =
        [("stretch", None), ("not_larger", Some(f32::min)), ("not_smaller", Some(f32::max))];
    r.choice("keep_aspect_ratio_policy", &all)
}

fn floats(r: &mut Reader<'_>, name: &str, index: usize, len: usize) -> Result<Vec<f32>> {
    let info = r.info(r.input(index)?)?;
    require!(info.len() == len, "its input `{name}` is {info}, but must have {len} elements");
    Ok(r.elements(index)?.load()?.to_f64().into_iter().map(|number| number as f32).collect())
}

fn by_scales(
    shape: &[Size],
    dims: &[usize],
    scales: &[f32],
    transform: Transform,
) -> Result<Vec<Change>> {
    require!(
        scales.len() == dims.len() && scales.iter().all(|&it| it > 0.0 && it.is_finite()),
        "its scales are {scales:?}, but must be {} finite numbers above 0",
        dims.len()
    );
    let change = |(&dim, &scale): (&usize, &f32)| {
        let len = match scale.fract() == 0.0 {
            true => &shape[dim] * scale as usize,
            false => ((shape[dim].pin() as f32 * scale) as usize).into(),
        };
        Change { dim, len, scale, transform }
    };
    Ok(dims.iter().zip(scales).map(change).collect())
}

fn by_sizes(
    shape: &[Size],
    dims: &[usize],
    sizes: Vec<Size>,
    policy: Option<Policy>,
    transform: Transform,
) -> Result<Vec<Change>> {
    require!(sizes.len() == dims.len(), "its sizes {sizes:?} must be one for each of {dims:?}");
    let change = |(&dim, len): (&usize, Size)| {
        let scale = match len.exactly_divided_by(&shape[dim]).and_then(|factor| factor.fixed()) {
            Some(factor) => factor as f32,
            None if len.equals(&shape[dim]) => 1.0,
            None => len.pin() as f32 / shape[dim].pin() as f32,
        };
        Change { dim, len, scale, transform }
    };
    let mut changes = Vec::from_iter(dims.iter().zip(sizes).map(change));
    if let Some(scale) = policy.and_then(|it| changes.iter().map(|it| it.scale).reduce(it)) {
        for change in &mut changes {
            let len = (shape[change.dim].pin() as f32 * scale).round() as usize;
            (change.len, change.scale) = (len.into(), scale);
        }
    }
    Ok(changes)
}

/// `outside` is the value beyond the edges of a cropped input.
fn apply(
    b: &mut Builder,
    x: Value,
    mut changes: Vec<Change>,
    filter: Filter,
    outside: f64,
) -> Result<Value> {
    let input = b.info(x)?.clone();
    let (dtype, shape) = (input.dtype(), input.sizes());
    let output = changes.iter().fold(input.clone(), |info, it| info.with_size(it.dim, &it.len));
    output.check_size()?;
    if output.sizes().iter().any(|size| *size == 0) {
        return b.filled(&output, 0);
    }
    // A scale a little above 1 can leave a length as it is. As in onnxruntime, it then has no
    // effect if the filter antialiases, or if no other length changes either.
    let keeps_len = |change: &Change| change.len.equals(&shape[change.dim]);
    let ignores_scales =
        matches!(filter, Filter::Smooth { antialias: true, .. }) || changes.iter().all(keeps_len);
    changes.retain(|change| {
        let is_cropped = matches!(change.transform, Transform::Crop(it) if it != [0.0, 1.0]);
        is_cropped || !keeps_len(change) || change.scale != 1.0 && !ignores_scales
    });
    // What shrinks goes first. Then inner dimensions, so that the largest step copies long runs.
    changes.sort_by_key(|change| (change.scale > 1.0, std::cmp::Reverse(change.dim)));

    let is_smooth = matches!(filter, Filter::Smooth { .. }) && !changes.is_empty();
    require!(!is_smooth || dtype != DType::Bool, "it cannot interpolate bools; use mode `nearest`");
    let wide = if dtype.is_integer() && dtype.size() > 2 { DType::F64 } else { computed_in(dtype) };
    let (mut y, mut masks) = (if is_smooth { b.cast(x, wide)? } else { x }, Vec::new());
    for Change { dim, len, scale, transform } in changes {
        if filter.repeats(transform, scale) && len.equals(&shape[dim] * scale as usize) {
            y = b.upsample(y, dim, scale as usize)?;
            continue;
        }
        let axis = Axis { from: shape[dim].pin(), to: len.pin(), scale, transform };
        require!(axis.from > 0, "dimension {dim} of {input} is empty, so it cannot become {len}");
        y = resample(b, y, dim, &axis, filter)?;
        if let Transform::Crop(_) = transform {
            let info = ValueInfo::new(DType::Bool, along(axis.to, input.rank() - dim));
            masks.push(table(b, "edges", &info, |at| f64::from(axis.is_outside(at)))?);
        }
    }
    if is_smooth && dtype.is_integer() {
        y = b.unary(UnaryOp::RoundEven, y)?;
    }
    y = b.cast(y, dtype)?;
    for is_outside in masks {
        y = b.scalar(dtype, outside).and_then(|outside| b.select(is_outside, outside, y))?;
    }
    Ok(y)
}

/// The shape of this rank that has `len` elements along its first dimension.
fn along(len: usize, rank: usize) -> Vec<usize> {
    [vec![len], vec![1; rank - 1]].concat()
}

fn resample(b: &mut Builder, x: Value, dim: usize, axis: &Axis, filter: Filter) -> Result<Value> {
    let (dtype, rank, taps) = (b.info(x)?.dtype(), b.info(x)?.rank() - dim, filter.taps(axis));
    check_table("taps", &[taps, axis.to])?;
    let sources = ValueInfo::new(DType::I64, [taps, axis.to]);
    let sources = table(b, "taps", &sources, |at| {
        filter.source(axis, at % axis.to, at / axis.to).clamp(0.0, (axis.from - 1) as f64)
    })?;
    let row = |b: &mut Builder, rows: Value, tap: usize| {
        b.slice(rows, 0, tap..tap + 1).and_then(|row| b.flatten_dims(row, 0..2))
    };
    if let Filter::Nearest(_) = filter {
        return row(b, sources, 0).and_then(|sources| b.gather(x, sources, dim));
    }
    let totals = Vec::from_iter((0..axis.to).map(|place| filter.total_weight(axis, place)));
    let weights = ValueInfo::new(dtype, [vec![taps], along(axis.to, rank)].concat());
    let weights = table(b, "weights", &weights, |at| {
        filter.weight(axis, at % axis.to, at / axis.to) / totals[at % axis.to]
    })?;
    if taps > MOST_SEPARATE_TAPS {
        let terms = b.gather(x, sources, dim).and_then(|values| b.mul(values, weights))?;
        return b.reduce(ReduceOp::Add, terms, [dim]);
    }
    let term = |b: &mut Builder, tap: usize| {
        let values = row(b, sources, tap).and_then(|sources| b.gather(x, sources, dim))?;
        row(b, weights, tap).and_then(|weights| b.mul(values, weights))
    };
    let first = term(b, 0)?;
    (1..taps).try_fold(first, |sum, tap| term(b, tap).and_then(|it| b.add(sum, it)))
}
