//! Moving blocks of an image about.

use super::axes::{dims_of, not_negative, sizes_of};
use crate::error::require;
use crate::onnx::{Operator, Reader};
use crate::ops::pad::Padding;
use crate::{BinaryOp, DType, Result, Size, Update, Value};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("CenterCropPad", 18, center_crop_pad),
    Operator::new("Col2Im", 18, col_to_image),
    Operator::new("DepthToSpace", 1, depth_to_space),
    Operator::new("SpaceToDepth", 1, space_to_depth),
];

fn center_crop_pad(r: &mut Reader<'_>) -> Result<Value> {
    let ([mut x], sizes) = (r.inputs()?, not_negative("the shape", r.size_list("shape", 18, 1)?)?);
    let info = r.info(x)?.clone();
    let dims = match r.optional_attribute::<&[i64]>("axes")? {
        Some(axes) => dims_of(axes, info.rank())?,
        None => (0..info.rank()).collect(),
    };
    require!(
        sizes.len() == dims.len(),
        "its shape {sizes:?} must have a size for each of {dims:?}"
    );
    let zero = Padding::Constant(r.scalar(info.dtype(), 0)?);
    for (dim, wanted) in dims.into_iter().zip(sizes) {
        let size = info.size(dim)?;
        x = if wanted.is_at_most(&size) {
            r.narrow(x, dim, (size - &wanted).divided_by(2), wanted)?
        } else {
            let added = wanted - size;
            let before = added.divided_by(2);
            r.pad(x, dim, [before.clone(), added - before], zero)?
        };
    }
    Ok(x)
}

/// The image's sizes, the side of a block, and whether a block's pixels are neighbouring channels.
/// The attribute `mode` says that from opset `since`.
fn blocking(r: &Reader<'_>, x: Value, since: i64) -> Result<([Size; 4], Size, bool)> {
    let (info, side) = (r.info(x)?, r.attribute::<usize>("blocksize")?);
    require!(info.rank() == 4, "it takes images [N, C, H, W], not {info}");
    require!(side > 0, "its `blocksize` is 0, but must be at least 1");
    let are_neighbours =
        r.opset() >= since && r.choice("mode", &[("DCR", false), ("CRD", true)])?;
    let sizes = info.sizes();
    Ok((std::array::from_fn(|dim| sizes[dim].clone()), side.into(), are_neighbours))
}

fn whole_blocks(what: &str, size: &Size, block: &Size) -> Result<Size> {
    let count = size.divided_by(block);
    require!(
        (&count * block).equals(size),
        "its {what} is {size}, but must be a multiple of {block}"
    );
    Ok(count)
}

fn depth_to_space(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let ([batch, depth, height, width], side, are_neighbours) = blocking(r, x, 11)?;
    let channels = whole_blocks("number of channels", &depth, &(&side * &side))?;
    let (split, order) = match are_neighbours {
        true => ([&batch, &channels, &side, &side, &height, &width], [0, 1, 4, 2, 5, 3]),
        false => ([&batch, &side, &side, &channels, &height, &width], [0, 3, 4, 1, 5, 2]),
    };
    let y = r.reshape_to(x, split.map(Size::clone)).and_then(|x| r.permute(x, order))?;
    r.reshape_to(y, [batch, channels, height * &side, width * &side])
}

fn space_to_depth(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let ([batch, channels, height, width], side, are_neighbours) = blocking(r, x, 28)?;
    let (rows, columns) =
        (whole_blocks("height", &height, &side)?, whole_blocks("width", &width, &side)?);
    let split = [&batch, &channels, &rows, &side, &columns, &side];
    let order = if are_neighbours { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let y = r.reshape_to(x, split.map(Size::clone)).and_then(|x| r.permute(x, order))?;
    r.reshape_to(y, [batch, channels * &side * &side, rows, columns])
}

/// Adds each column to its block of a padded image, and cuts the padding off.
fn col_to_image(r: &mut Reader<'_>) -> Result<Value> {
    let [x] = r.inputs()?;
    let image = not_negative("the image's shape", r.size_list("image_shape", 18, 1)?)?;
    let block = sizes_of("the block's shape", &r.required_list("block_shape", 18, 2)?)?;
    let (info, rank) = (r.info(x)?.clone(), image.len());
    let list = |name: &str, len: usize, least: i64| {
        let default = vec![least; len];
        let list = r.optional_attribute::<&[i64]>(name)?.unwrap_or(&default);
        require!(
            list.len() == len && list.iter().all(|&number| number >= least),
            "its attribute `{name}` is {list:?}, but must be {len} numbers of at least {least}"
        );
        sizes_of(name, list)
    };
    let (strides, dilations) = (list("strides", rank, 1)?, list("dilations", rank, 1)?);
    let pads = list("pads", 2 * rank, 0)?;
    require!(info.rank() == 3, "its columns must be [batch, channels * block, blocks], not {info}");
    require!(
        block.len() == rank && !block.contains(&0),
        "its block {block:?} must have a size of at least 1 for each of the image's {image:?}"
    );
    let padded = Vec::from_iter((0..rank).map(|dim| &image[dim] + pads[dim] + pads[rank + dim]));
    let channels =
        whole_blocks("second dimension", &info.size(1)?, &Size::product(&Size::list(&block)))?;
    let canvas = info.with_sizes([&[info.size(0)?, channels.clone()], &padded[..]].concat());
    canvas.check_size()?;

    // Where each pixel of each block goes, as `[pixels, blocks]`.
    let mut places = r.full(DType::I64, [1, 1], 0)?;
    for (dim, size) in padded.iter().enumerate() {
        let reach = Size::from(block[dim] - 1) * dilations[dim] + 1;
        require!(
            reach.is_at_most(size),
            "along dimension {dim} a block spans {reach} pixels, but the padded image has {size}"
        );
        let blocks = (size - reach).divided_by(strides[dim]) + 1;
        let pixels = r.iota(DType::I64, [block[dim], 1, 1])?;
        let pixels = r.with_number(BinaryOp::Mul, pixels, dilations[dim])?;
        let starts =
            r.range(blocks).and_then(|it| r.with_number(BinaryOp::Mul, it, strides[dim]))?;
        let (outer, inner) = (r.with_size(BinaryOp::Mul, places, size)?, r.add(pixels, starts)?);
        let outer =
            r.reshape_dims(outer, 2..2, &[1]).and_then(|it| r.reshape_dims(it, 1..1, &[1]))?;
        places = r.add(outer, inner).and_then(|it| r.flatten_dims(it, 2..4))?;
        places = r.flatten_dims(places, 0..2)?;
    }
    let sizes = r.sizes(places)?;
    require!(
        sizes[1].equals(info.size(2)?),
        "the image {image:?} has room for {} blocks, but {info} holds {}",
        sizes[1],
        info.size(2)?
    );
    let columns = r.reshape_to(x, [&[info.size(0)?, channels], &sizes[..]].concat())?;
    let zeros = r.filled(&canvas, 0).and_then(|zeros| r.flatten_dims(zeros, 2..2 + rank))?;
    let y = r.scatter(Update::Add, zeros, places, columns, 2)?;
    let y = r.reshape_to(y, canvas.sizes())?;
    (0..rank).try_fold(y, |y, dim| r.narrow(y, 2 + dim, pads[dim], &image[dim]))
}
