//! Operators that rearrange elements.

use formats::Array;
use tilegraph::DType;

use super::axes::{dim_of, dims_of, sizes_of};
use crate::error::require;
use crate::graph::info::{Shape, broadcast_shape};
use crate::onnx::{Operator, Reader};
use crate::ops::view::Slice;
use crate::{Result, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("Concat", 4, concat),
    Operator::new("Expand", 8, expand),
    Operator::new("Flatten", 1, flatten),
    Operator::new("Identity", 1, |r| {
        let [x] = r.inputs()?;
        if r.was_detached() { r.detach(x) } else { Ok(x) }
    }),
    Operator::new("Reshape", 5, reshape),
    Operator::new("Shape", 1, shape).without_gradient(),
    Operator::new("Size", 1, |r| {
        let len = r.info(r.input(0)?)?.len();
        r.scalar(DType::I64, len as i64)
    })
    .without_gradient(),
    Operator::new("Slice", 1, slice)
        .note("As in onnxruntime, an end of `INT_MAX` is open backwards too."),
    Operator::multiple("Split", 2, split),
    Operator::new("Squeeze", 1, squeeze),
    Operator::new("Tile", 6, tile),
    Operator::new("Transpose", 1, transpose),
    Operator::new("Unsqueeze", 1, unsqueeze),
];

fn concat(r: &mut Reader<'_>) -> Result<Value> {
    let mut parts = r.all_inputs()?;
    // PyTorch joins an empty vector to a tensor of any rank.
    let has_shape = |&part: &Value| r.graph()[part].info.shape() != [0];
    if parts.iter().any(has_shape) {
        parts.retain(has_shape);
    }
    require!(!parts.is_empty(), "it needs something to join");
    let dim = dim_of(r.attribute("axis")?, r.info(parts[0])?.rank())?;
    r.concat(&parts, dim)
}

fn expand(r: &mut Reader<'_>) -> Result<Value> {
    let (x, sizes) = (r.input(0)?, sizes_of("the shape", &r.required_list("shape", 8, 1)?)?);
    let shape = broadcast_shape(&[r.info(x)?, &r.info(x)?.with_shape(sizes)])?;
    r.broadcast_to(x, shape)
}

fn flatten(r: &mut Reader<'_>) -> Result<Value> {
    let (x, axis) = (r.input(0)?, r.attribute_or("axis", 1i64)?);
    let shape = r.shape(x)?;
    let dim = if axis == shape.len() as i64 { shape.len() } else { dim_of(axis, shape.len())? };
    r.reshape(x, [shape[..dim].iter().product(), shape[dim..].iter().product()])
}

fn reshape(r: &mut Reader<'_>) -> Result<Value> {
    let (x, wanted, keep_zero) =
        (r.input(0)?, r.required_list("shape", 5, 1)?, r.flag("allowzero", 14, false)?);
    let (info, mut open, mut shape) = (r.info(x)?, None::<usize>, Shape::new());
    for (dim, &size) in wanted.iter().enumerate() {
        shape.push(match size {
            0 if !keep_zero => info.dim(dim)?,
            -1 if open.replace(dim).is_none() => 1,
            _ => {
                require!(size >= 0, "the shape {wanted:?} may have one -1, and no other negative");
                usize::try_from(size).unwrap_or(usize::MAX)
            }
        });
    }
    if let Some(dim) = open {
        let mut sizes = [info.shape(), &shape].map(Shape::from);
        // Dimensions that are copied drop out, so an empty batch still decides the open size.
        for dim in (0..wanted.len()).filter(|&dim| wanted[dim] == 0 && !keep_zero) {
            sizes.iter_mut().for_each(|sizes| sizes[dim] = 1);
        }
        let [total, rest] = sizes.map(|sizes| info.with_shape(sizes).len());
        let fits = rest > 0 && (total.is_multiple_of(rest) || info.is_empty());
        require!(fits, "no size in place of -1 makes {info} fill the shape {wanted:?}");
        shape[dim] = total / rest;
    }
    r.reshape(x, shape)
}

fn shape(r: &mut Reader<'_>) -> Result<Value> {
    let shape = r.shape(r.input(0)?)?;
    let rank = shape.len() as i64;
    let bound = |name, default: i64| -> Result<usize> {
        let bound = if r.opset() < 15 { default } else { r.attribute_or(name, default)? };
        Ok(if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize)
    };
    let kept = shape.get(bound("start", 0)?..bound("end", rank)?).unwrap_or_default();
    r.constant(Array::from_vec(&[kept.len()], kept.iter().map(|&size| size as i64).collect())?)
}

fn slice(r: &mut Reader<'_>) -> Result<Value> {
    let mut x = r.input(0)?;
    let (starts, ends) = (r.required_list("starts", 10, 1)?, r.required_list("ends", 10, 2)?);
    let axes = r.list("axes", 10, 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = if r.opset() < 10 { None } else { r.list("steps", 10, 4)? };
    let steps = steps.unwrap_or_else(|| vec![1; starts.len()]);
    require!(
        [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()),
        "the starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length"
    );
    for (i, dim) in dims_of(&axes, r.info(x)?.rank())?.into_iter().enumerate() {
        let (size, step) = (r.info(x)?.dim(dim)? as i64, steps[i]);
        require!(step != 0, "the steps {steps:?} cannot hold 0");
        let [start, end] = [starts[i], ends[i]].map(|at| if at < 0 { at + size } else { at });
        let (start, reach) = match step > 0 {
            true => (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size)),
            false => {
                let is_open = [i32::MAX.into(), i64::MAX].contains(&end);
                let (start, end) = (start.max(0).min(size - 1), if is_open { -1 } else { end });
                (start, start - end.clamp(-1, size - 1))
            }
        };
        let (start, len) =
            (start.max(0) as usize, (reach.max(0) as u64).div_ceil(step.unsigned_abs()));
        x = match len as usize {
            len if step == 1 || len <= 1 => r.slice(x, dim, start..start + len)?,
            len => r.apply_one(Slice { dim, start, step: step as isize, len }, &[x])?,
        };
    }
    Ok(x)
}

fn split(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let (x, count) = (r.input(0)?, r.output_count());
    let dim = r.axis(x, 0)?;
    let size = r.info(x)?.dim(dim)?;
    let stated = if r.opset() < 18 { None } else { r.optional_attribute::<usize>("num_outputs")? };
    require!(count > 0 && stated.is_none_or(|n| n == count), "`num_outputs` must be its {count}");
    let sizes = match r.list("split", 13, 1)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => sizes_of("the split", &sizes)?,
        None => {
            let even = stated.is_some() || size.is_multiple_of(count);
            require!(even, "{size} positions do not make {count} equal parts");
            let part = size.div_ceil(count);
            (0..count).map(|i| size.saturating_sub(i * part).min(part)).collect()
        }
    };
    let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
    require!(
        sizes.len() == count && total == Some(size),
        "the split {sizes:?} must share {size} positions among {count} outputs"
    );
    let mut end = 0;
    let part = |len| {
        end += len;
        r.slice(x, dim, end - len..end)
    };
    sizes.into_iter().map(part).collect()
}

fn squeeze(r: &mut Reader<'_>) -> Result<Value> {
    let x = r.input(0)?;
    let (axes, shape) = (r.list("axes", 13, 1)?.unwrap_or_default(), r.shape(x)?);
    let mut removed = Vec::from_iter(shape.iter().map(|&size| axes.is_empty() && size == 1));
    for axis in axes {
        let dim = dim_of(axis, shape.len())?;
        require!(shape[dim] == 1, "the axis {axis} of {shape:?} does not have size 1");
        removed[dim] = true;
    }
    let kept = shape.iter().zip(removed).filter(|dim| !dim.1);
    r.reshape(x, Shape::from_iter(kept.map(|dim| *dim.0)))
}

fn unsqueeze(r: &mut Reader<'_>) -> Result<Value> {
    let (x, axes) = (r.input(0)?, r.required_list("axes", 13, 1)?);
    let mut shape = r.shape(x)?;
    let mut dims = dims_of(&axes, shape.len() + axes.len())?;
    dims.sort_unstable();
    dims.into_iter().for_each(|dim| shape.insert(dim, 1));
    r.reshape(x, shape)
}

fn tile(r: &mut Reader<'_>) -> Result<Value> {
    let (x, repeats) = (r.input(0)?, sizes_of("the repeats", &r.required_list("repeats", 6, 1)?)?);
    let info = r.info(x)?;
    require!(repeats.len() == info.rank(), "the repeats {repeats:?} do not suit {info}");
    repeats.into_iter().enumerate().try_fold(x, |x, (dim, times)| r.tile(x, dim, times))
}

fn transpose(r: &mut Reader<'_>) -> Result<Value> {
    let x = r.input(0)?;
    let order = match r.optional_attribute("perm")? {
        Some(order) => sizes_of("the permutation", order)?,
        None => (0..r.info(x)?.rank()).rev().collect(),
    };
    r.permute(x, order)
}
