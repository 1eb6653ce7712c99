//! Operators that rearrange elements.

use super::axes::{dim_of, dims_of, not_negative, sizes_of};
use crate::error::require;
use crate::graph::info::broadcast_sizes;
use crate::limits::MAX_ELEMENTS;
use crate::onnx::{Operator, Reader};
use crate::{Result, Size, Value};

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
        let len = r.info(r.input(0)?)?.elements();
        r.size_value(len)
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
    let has_shape = |&part: &Value| {
        let info = &r.graph()[part].info;
        info.rank() != 1 || !info.is_empty()
    };
    if parts.iter().any(has_shape) {
        parts.retain(has_shape);
    }
    require!(!parts.is_empty(), "it needs something to join");
    let dim = dim_of(r.attribute("axis")?, r.info(parts[0])?.rank())?;
    r.concat(&parts, dim)
}

fn expand(r: &mut Reader<'_>) -> Result<Value> {
    let (x, sizes) = (r.input(0)?, not_negative("the shape", r.size_list("shape", 8, 1)?)?);
    let sizes = broadcast_sizes(&[r.info(x)?, &r.info(x)?.with_sizes(sizes)])?;
    r.expand(x, sizes)
}

fn flatten(r: &mut Reader<'_>) -> Result<Value> {
    let (x, axis) = (r.input(0)?, r.attribute_or("axis", 1i64)?);
    let sizes = r.sizes(x)?;
    let dim = if axis == sizes.len() as i64 { sizes.len() } else { dim_of(axis, sizes.len())? };
    r.reshape_to(x, [&sizes[..dim], &sizes[dim..]].map(Size::product))
}

fn reshape(r: &mut Reader<'_>) -> Result<Value> {
    let (x, wanted, keep_zero) =
        (r.input(0)?, r.size_list("shape", 5, 1)?, r.flag("allowzero", 14, false)?);
    let (info, mut open, mut shape) = (r.info(x)?, None::<usize>, Vec::new());
    // A size that is copied from itself is the same whether or not it is 0.
    let is_own =
        |dim: usize| wanted[dim].varies() && info.size(dim).is_ok_and(|it| it == wanted[dim]);
    let is_copied = |dim: usize| !keep_zero && !is_own(dim) && wanted[dim].equals(0);
    for (dim, size) in wanted.iter().enumerate() {
        shape.push(match size.is_negative() {
            false if is_copied(dim) => info.size(dim)?,
            false => size.clone(),
            true => {
                let is_open = size.pin_signed() == -1 && open.replace(dim).is_none();
                require!(is_open, "the shape {wanted:?} may have one -1, and no other negative");
                1.into()
            }
        });
    }
    if let Some(dim) = open {
        let mut sizes = [info.sizes(), shape.clone()];
        // Dimensions that are copied drop out, so an empty batch still decides the open size.
        for dim in (0..wanted.len()).filter(|&dim| is_copied(dim)) {
            sizes.iter_mut().for_each(|sizes| sizes[dim] = 1.into());
        }
        let [total, rest] = sizes.each_ref().map(Size::product);
        shape[dim] = total.divided_by(&rest);
        let fits = !rest.equals(0) && (info.is_empty() || total.equals(&shape[dim] * &rest));
        require!(fits, "no size in place of -1 makes {info} fill the shape {wanted:?}");
    }
    r.reshape_to(x, shape)
}

fn shape(r: &mut Reader<'_>) -> Result<Value> {
    let sizes = r.sizes(r.input(0)?)?;
    let rank = sizes.len() as i64;
    let bound = |name, default: i64| -> Result<usize> {
        let bound = if r.opset() < 15 { default } else { r.attribute_or(name, default)? };
        Ok(if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize)
    };
    let kept = sizes.get(bound("start", 0)?..bound("end", rank)?).unwrap_or_default();
    r.size_vector(kept.into())
}

fn slice(r: &mut Reader<'_>) -> Result<Value> {
    let mut x = r.input(0)?;
    let (starts, ends) = (r.size_list("starts", 10, 1)?, r.size_list("ends", 10, 2)?);
    let axes = r.list("axes", 10, 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = if r.opset() < 10 { None } else { r.list("steps", 10, 4)? };
    let steps = steps.unwrap_or_else(|| vec![1; starts.len()]);
    require!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "the starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length"
    );
    for (i, dim) in dims_of(&axes, r.info(x)?.rank())?.into_iter().enumerate() {
        require!(steps[i] != 0, "the steps {steps:?} cannot hold 0");
        let [start, len] = start_and_len(&r.info(x)?.size(dim)?, [&starts[i], &ends[i]], steps[i]);
        x = r.narrow_in_steps(x, dim, start, steps[i] as isize, len)?;
    }
    Ok(x)
}

/// The positions that a slice keeps of a dimension of this `size`.
fn start_and_len(size: &Size, bounds: [&Size; 2], step: i64) -> [Size; 2] {
    // No dimension reaches these, and saying so spares a guard.
    let far = |at: &Size| at.constant().filter(|at| at.unsigned_abs() > MAX_ELEMENTS);
    let is_open =
        bounds[1].constant().is_some_and(|end| [i32::MAX.into(), i64::MAX].contains(&end));
    let within = |at: &Size, low: Size, high: Size| match far(at) {
        Some(at) => {
            if at < 0 {
                low
            } else {
                high
            }
        }
        None => if at.is_negative() { at + size } else { at.clone() }.max(low).min(high),
    };
    let (start, reach) = if step > 0 {
        let [start, end] = bounds.map(|at| within(at, 0.into(), size.clone()));
        (start.clone(), end - start)
    } else {
        let (start, before) =
            (within(bounds[0], 0.into(), size - 1).min(size - 1), Size::signed(-1));
        let end = if is_open { before } else { within(bounds[1], before, size - 1) };
        (start.clone(), start - end)
    };
    let stride = step.unsigned_abs().min(MAX_ELEMENTS) as usize;
    [start.max(0), (reach.max(0) + (stride - 1)).divided_by(stride)]
}

fn split(r: &mut Reader<'_>) -> Result<Vec<Value>> {
    let (x, count) = (r.input(0)?, r.output_count());
    let dim = r.axis(x, 0)?;
    let size = r.info(x)?.size(dim)?;
    let stated = if r.opset() < 18 { None } else { r.optional_attribute::<usize>("num_outputs")? };
    require!(count > 0 && stated.is_none_or(|n| n == count), "`num_outputs` must be its {count}");
    let is_listed =
        if r.opset() < 13 { r.has_attribute("split") } else { r.optional_input(1).is_some() };
    let sizes = match is_listed.then(|| r.size_list("split", 13, 1)).transpose()? {
        Some(sizes) if !sizes.is_empty() => not_negative("the split", sizes)?,
        _ => {
            let part = size.exactly_divided_by(&count.into());
            let part = part.unwrap_or_else(|| (&size + (count - 1)).divided_by(count));
            let even = stated.is_some() || size.equals(&part * count);
            require!(even, "{size} positions do not make {count} equal parts");
            (0..count).map(|i| (&size - &part * i).max(0).min(&part)).collect()
        }
    };
    let total = sizes.iter().fold(Size::from(0), |total, size| total + size);
    require!(
        sizes.len() == count && total.equals(&size),
        "the split {sizes:?} must share {size} positions among {count} outputs"
    );
    let mut end = Size::from(0);
    let part = |len: Size| {
        end = &end + &len;
        r.narrow(x, dim, &end - &len, len)
    };
    sizes.into_iter().map(part).collect()
}

fn squeeze(r: &mut Reader<'_>) -> Result<Value> {
    let x = r.input(0)?;
    let (axes, shape) = (r.list("axes", 13, 1)?.unwrap_or_default(), r.sizes(x)?);
    let mut removed = Vec::from_iter(shape.iter().map(|size| axes.is_empty() && size.equals(1)));
    for axis in axes {
        let dim = dim_of(axis, shape.len())?;
        require!(shape[dim].equals(1), "the axis {axis} of {shape:?} does not have size 1");
        removed[dim] = true;
    }
    let kept = shape.into_iter().zip(removed).filter(|dim| !dim.1);
    r.reshape_to(x, Vec::from_iter(kept.map(|dim| dim.0)))
}

fn unsqueeze(r: &mut Reader<'_>) -> Result<Value> {
    let (x, axes) = (r.input(0)?, r.required_list("axes", 13, 1)?);
    let mut sizes = r.sizes(x)?;
    let mut dims = dims_of(&axes, sizes.len() + axes.len())?;
    dims.sort_unstable();
    dims.into_iter().for_each(|dim| sizes.insert(dim, 1.into()));
    r.reshape_to(x, sizes)
}

fn tile(r: &mut Reader<'_>) -> Result<Value> {
    let (x, repeats) = (r.input(0)?, not_negative("the repeats", r.size_list("repeats", 6, 1)?)?);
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
