//! Pooling over regions of interest.

use super::tables::float_type;
use crate::error::require;
use crate::graph::formula::computed_in;
use crate::onnx::{Operator, Reader};
use crate::{BinaryOp, Builder, DType, ReduceOp, Result, Size, UnaryOp, Value};

pub(super) const OPERATORS: &[Operator] = &[Operator::new("RoiAlign", 10, roi_align).note(
    "A bin has at most 1,024 samples each way. With a `sampling_ratio` of 0 it has no gradient.",
)];

/// The samples of a bin along one dimension.
const MOST_SAMPLES: usize = 1024;

/// A bin with more samples than this takes them in a loop, so that memory does not grow with them.
const MOST_UNROLLED: usize = 4;

/// The bins along the height or the width. Tensors broadcast to `[regions, rows, columns, 1]`.
struct Bins {
    /// The image's size.
    pixels: Size,
    starts: Value,
    /// The distance between two samples.
    spacing: Value,
    /// How many samples each bin of a region has, as a float.
    samples: Value,
}

/// What is read for one sample of every bin.
struct Pooling {
    /// The images, as `[batch * height * width, channels]`.
    pixels: Value,
    /// For each region, the first of those rows that belongs to its image.
    origins: Value,
    bins: [Bins; 2],
    takes_max: bool,
}

fn roi_align(r: &mut Reader<'_>) -> Result<Value> {
    let [x, regions, images] = r.inputs()?;
    let takes_max = r.choice("mode", &[("avg", false), ("max", true)])?;
    let transforms = [("half_pixel", true), ("output_half_pixel", false)];
    let is_centred = r.opset() >= 16 && r.choice("coordinate_transformation_mode", &transforms)?;
    let counts = [r.attribute_or("output_height", 1usize)?, r.attribute_or("output_width", 1)?];
    let (ratio, scale) =
        (r.attribute_or("sampling_ratio", 0usize)?, r.number("spatial_scale", 1.0)?);
    require!(ratio <= MOST_SAMPLES, "its `sampling_ratio` is {ratio}; the limit is {MOST_SAMPLES}");

    let (image, boxes, numbers) = (r.info(x)?.clone(), r.info(regions)?, r.info(images)?);
    require!(
        (image.rank(), boxes.rank(), numbers.rank()) == (4, 2, 1)
            && boxes.size(1)?.equals(4)
            && boxes.size(0)?.equals(numbers.size(0)?),
        "it takes images [N, C, H, W], regions [R, 4] and batch indices [R], not {image}, {boxes} \
         and {numbers}"
    );
    let shape = image.sizes();
    let result =
        image.with_sizes([boxes.size(0)?, shape[1].clone(), counts[0].into(), counts[1].into()]);
    result.check_size()?;
    if result.sizes().iter().any(|size| *size == 0) {
        return r.filled(&result, 0);
    }
    require!(!image.is_empty(), "the images {image} have no pixel to read");
    let wide = computed_in(float_type(r, x)?);

    let mut corners = r.cast(regions, wide).and_then(|corners| r.scale(corners, scale))?;
    if is_centred {
        corners = r.with_number(BinaryOp::Sub, corners, 0.5)?;
    }
    let corners = r.reshape_dims(corners, 1..1, &[1, 1])?;
    let [rows, columns] = [0, 1].map(|dim| {
        // A region is its left, top, right and bottom.
        let (start, end) = (r.narrow(corners, 3, 1 - dim, 1)?, r.narrow(corners, 3, 3 - dim, 1)?);
        let mut extent = r.sub(end, start)?;
        if !is_centred {
            extent = r.with_number(BinaryOp::Max, extent, 1)?;
        }
        let numbers = r.iota(wide, &[counts[dim], 1, 1][..3 - dim])?;
        let size = r.with_number(BinaryOp::Div, extent, counts[dim])?;
        Bins::new(r, shape[2 + dim].clone(), [start, size, numbers], ratio)
    });
    // Looking an image's number up checks it against the batch.
    let images = r.range(&shape[0]).and_then(|all| r.gather(all, images, 0))?;
    let origins = r.with_size(BinaryOp::Mul, images, &(&shape[2] * &shape[3]))?;
    let pixels = r.move_dim(x, 1, 3).and_then(|x| r.flatten_dims(x, 0..3))?;
    let pooling = Pooling {
        pixels: r.cast(pixels, wide)?,
        origins: r.reshape_dims(origins, 1..1, &[1, 1, 1])?,
        bins: [rows?, columns?],
        takes_max,
    };
    let y = pooling.pool(r, ratio)?;
    r.cast(y, image.dtype()).and_then(|y| r.move_dim(y, 3, 1))
}

impl Bins {
    /// Bins with these `numbers` and this `size`, from `start` on.
    fn new(
        b: &mut Builder,
        pixels: Size,
        [start, size, numbers]: [Value; 3],
        ratio: usize,
    ) -> Result<Self> {
        let samples = if ratio > 0 {
            b.scalar(b.info(size)?.dtype(), ratio)?
        } else {
            let samples = b.unary(UnaryOp::Ceil, size)?;
            b.with_number(BinaryOp::Min, samples, MOST_SAMPLES)?
        };
        let starts = b.mul(numbers, size).and_then(|offsets| b.add(start, offsets))?;
        let spacing = b.with_number(BinaryOp::Max, samples, 1).and_then(|it| b.div(size, it))?;
        Ok(Self { pixels, starts, spacing, samples })
    }

    /// The most samples that any region has, as an `i64` of at least 1.
    fn most_samples(&self, b: &mut Builder) -> Result<Value> {
        let (samples, rank) = (b.cast(self.samples, DType::I64)?, b.info(self.samples)?.rank());
        let most = b.reduce(ReduceOp::Max, samples, Vec::from_iter(0..rank))?;
        b.with_number(BinaryOp::Max, most, 1)
    }

    /// The two pixels around sample `number` of each bin, with their weights. A sample that a
    /// region lacks, or that is more than a pixel outside the image, has none.
    fn neighbours(&self, b: &mut Builder, number: Value) -> Result<[[Value; 2]; 2]> {
        let offset =
            b.with_number(BinaryOp::Add, number, 0.5).and_then(|it| b.mul(it, self.spacing))?;
        let x = b.add(self.starts, offset)?;
        let mut counts = b.binary(BinaryOp::Less, number, self.samples)?;
        for holds in [
            b.with_number(BinaryOp::GreaterEqual, x, -1)?,
            b.with_size(BinaryOp::LessEqual, x, &self.pixels)?,
        ] {
            counts = b.binary(BinaryOp::And, counts, holds)?;
        }
        let (last, dtype) = (&self.pixels - 1, b.info(x)?.dtype());
        let x = b
            .with_number(BinaryOp::Max, x, 0)
            .and_then(|x| b.with_size(BinaryOp::Min, x, &last))?;
        let (floor, zero) = (b.unary(UnaryOp::Floor, x)?, b.scalar(dtype, 0)?);
        let (low, upper) = (b.cast(floor, DType::I64)?, b.sub(x, floor)?);
        let high = b.with_number(BinaryOp::Add, low, 1)?;
        let high = b.with_size(BinaryOp::Min, high, &last)?;
        let lower = b.scalar(dtype, 1).and_then(|one| b.sub(one, upper))?;
        Ok([[low, b.select(counts, lower, zero)?], [high, b.select(counts, upper, zero)?]])
    }
}

impl Pooling {
    /// The result, as `[regions, rows, columns, channels]`.
    fn pool(&self, b: &mut Builder, ratio: usize) -> Result<Value> {
        let [rows, columns] = &self.bins;
        let (down, across) = (rows.most_samples(b)?, columns.most_samples(b)?);
        let step = |b: &mut Builder, so_far: Value, number: Value| {
            let numbers = [b.div(number, across)?, b.binary(BinaryOp::Rem, number, across)?];
            self.sample(b, numbers).and_then(|sample| self.combine(b, so_far, sample))
        };
        let zero = b.scalar(DType::I64, 0)?;
        let first = self.sample(b, [zero; 2])?;
        let next = |b: &mut Builder, round| b.with_number(BinaryOp::Add, round, 1);
        let total = match ratio * ratio {
            // The regions decide how many samples there are.
            0 => {
                let count = b.mul(down, across)?;
                let goes_on = b.with_number(BinaryOp::Greater, count, 1)?;
                b.add_loop(None, &[goes_on, first], |b, round, carried| {
                    let number = next(b, round)?;
                    let goes_on =
                        next(b, number).and_then(|it| b.binary(BinaryOp::Less, it, count))?;
                    Ok(vec![goes_on, step(b, carried[1], number)?])
                })?[1]
            }
            count @ ..=MOST_UNROLLED => (1..count).try_fold(first, |so_far, number| {
                b.scalar(DType::I64, number).and_then(|number| step(b, so_far, number))
            })?,
            count => b.repeat(count - 1, &[first], |b, round, carried| {
                Ok(vec![next(b, round).and_then(|number| step(b, carried[0], number))?])
            })?[0],
        };
        if self.takes_max {
            return Ok(total);
        }
        let count = b.mul(rows.samples, columns.samples)?;
        b.with_number(BinaryOp::Max, count, 1).and_then(|count| b.div(total, count))
    }

    /// One sample of each bin. As ONNX defines it, a maximum is taken over the four weighted pixels
    /// rather than of their sum.
    fn sample(&self, b: &mut Builder, numbers: [Value; 2]) -> Result<Value> {
        let dtype = b.info(self.pixels)?.dtype();
        let [rows, columns] = [0, 1].map(|dim| {
            let (bins, mut number) = (&self.bins[dim], b.cast(numbers[dim], dtype)?);
            // A missing sample would count as zero, but one that is taken twice changes nothing.
            if self.takes_max {
                let last = b.with_number(BinaryOp::Sub, bins.samples, 1)?;
                number = b.binary(BinaryOp::Min, number, last)?;
                number = b.with_number(BinaryOp::Max, number, 0)?;
            }
            bins.neighbours(b, number)
        });
        let (rows, columns, mut terms) = (rows?, columns?, Vec::new());
        for [row, row_weight] in rows {
            let start = b.with_size(BinaryOp::Mul, row, &self.bins[1].pixels)?;
            let start = b.add(self.origins, start)?;
            for [column, column_weight] in columns {
                let positions = b.add(start, column).and_then(|it| b.flatten_dims(it, 2..4))?;
                let weight = b.mul(row_weight, column_weight)?;
                terms.push(b.gather(self.pixels, positions, 0).and_then(|it| b.mul(it, weight))?);
            }
        }
        terms[1..].iter().try_fold(terms[0], |so_far, &term| self.combine(b, so_far, term))
    }

    fn combine(&self, b: &mut Builder, x: Value, y: Value) -> Result<Value> {
        b.binary(if self.takes_max { BinaryOp::Max } else { BinaryOp::Add }, x, y)
    }
}
