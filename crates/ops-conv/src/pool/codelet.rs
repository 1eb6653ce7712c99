//! The vertex that pools one block, or spreads the gradient back over one.

use std::ops::Range;

use tilegraph::{Codelet, CodeletError, DType, Field, Target, Vertex, VertexInfo};

use crate::split::indices;
use crate::staging::{Cast, Stage, bytes_for};
use crate::window::Axis;

/// How a window's elements become one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fold {
    Max,
    Sum,
    /// The sum over the number of taps that fall within these positions.
    Mean([[i64; 2]; 3]),
}

/// Its fields are the operand and the result, each `[batch, depth, height, width, channels]`, and
/// then the positions of the maxima if it has them. Its arguments are where the block starts along
/// each axis of the pooling's input, and then of its output.
#[derive(Debug)]
pub(super) struct Pool {
    pub(super) fold: Fold,
    pub(super) axes: [Axis; 3],
    pub(super) dtype: DType,
    pub(super) has_positions: bool,
    /// Whether the operand is the gradient of the output, and the result that of the input.
    pub(super) is_backward: bool,
    pub(super) widen: Cast,
    pub(super) narrow: Cast,
}

/// One vertex's blocks of the pooling's input and output.
struct Blocks<'a> {
    pool: &'a Pool,
    input: [usize; 5],
    output: [usize; 5],
    starts: &'a [i64],
}

/// The taps of one output pixel that fall within the block of the input.
struct Reach {
    sample: usize,
    output: [usize; 3],
    taps: [Range<usize>; 3],
}

impl Blocks<'_> {
    /// Each output pixel in row-major order, as the range of its channels and its reach.
    fn windows(&self) -> impl Iterator<Item = (Range<usize>, Reach)> {
        let [samples, depth, height, width, channels] = self.output;
        let rows = indices([samples, depth, height]);
        let pixels =
            rows.flat_map(move |[sample, d, h]| (0..width).map(move |w| (sample, [d, h, w])));
        pixels.enumerate().map(move |(number, (sample, place))| {
            let output = [0, 1, 2].map(|dim| place[dim] + self.starts[3 + dim] as usize);
            let taps = [0, 1, 2].map(|dim| {
                let first = self.starts[dim];
                self.pool.axes[dim]
                    .taps_within(output[dim], first..first + self.input[1 + dim] as i64)
            });
            (number * channels..(number + 1) * channels, Reach { sample, output, taps })
        })
    }

    /// Calls `visit` with the range of each tap's channels, and its row-major position in the field.
    #[inline(always)]
    fn for_each_tap(&self, reach: &Reach, mut visit: impl FnMut(Range<usize>, i64)) {
        let (axes, [_, depth, height, width, channels]) = (&self.pool.axes, self.input);
        let along = |dim: usize| {
            let positions =
                reach.taps[dim].clone().map(move |tap| axes[dim].position(reach.output[dim], tap));
            positions.map(move |position| (position, (position - self.starts[dim]) as usize))
        };
        for (layer, d) in along(0) {
            for (row, h) in along(1) {
                for (column, w) in along(2) {
                    let first = (((reach.sample * depth + d) * height + h) * width + w) * channels;
                    visit(
                        first..first + channels,
                        (layer * axes[1].input as i64 + row) * axes[2].input as i64 + column,
                    );
                }
            }
        }
    }

    fn divisor(&self, reach: &Reach) -> f32 {
        let Fold::Mean(counted) = self.pool.fold else { return 1.0 };
        let count = |dim: usize| {
            self.pool.axes[dim]
                .taps_within(reach.output[dim], counted[dim][0]..counted[dim][1])
                .len()
        };
        (count(0) as f32 * count(1) as f32 * count(2) as f32).max(1.0)
    }

    /// Folds each tap into a whole row of outputs at once, so that few channels still fill the vectors.
    fn fold_rows(&self, x: &[f32], y: &mut [f32], start: f32, fold: impl Fn(f32, f32) -> f32) {
        let ([samples, depth, height, width, channels], axes) = (self.output, &self.pool.axes);
        let (first, pitch) = (self.starts[5] as usize, axes[2].stride * channels);
        let within = |dim: usize, place: usize| {
            let (output, start) = (place + self.starts[3 + dim] as usize, self.starts[dim]);
            let taps = axes[dim].taps_within(output, start..start + self.input[1 + dim] as i64);
            taps.map(move |tap| (axes[dim].position(output, tap) - start) as usize)
        };
        let columns = self.starts[2] as usize..self.starts[2] as usize + self.input[3];
        let reach =
            |output: usize| axes[2].taps_within(output, columns.start as i64..columns.end as i64);
        let taps = reach(first + width - 1).start..reach(first).end;
        y.fill(start);
        for ([sample, d, h], y) in
            indices([samples, depth, height]).zip(y.chunks_exact_mut(width * channels))
        {
            for (layer, row) in
                within(0, d).flat_map(|layer| within(1, h).map(move |row| (layer, row)))
            {
                let x = &x[((sample * self.input[1] + layer) * self.input[2] + row)
                    * self.input[3]
                    * channels..];
                for tap in taps.clone() {
                    let one = Axis { kernel: 1, origin: axes[2].position(0, tap), ..axes[2] };
                    let readers = one.readers(&columns);
                    let readers = readers.start.max(first)..readers.end.min(first + width);
                    if readers.is_empty() {
                        continue;
                    }
                    let x =
                        &x[(one.position(readers.start, 0) as usize - columns.start) * channels..];
                    let y = &mut y
                        [(readers.start - first) * channels..(readers.end - first) * channels];
                    let step = |(y, &x): (&mut f32, &f32)| *y = fold(*y, x);
                    match (one.stride, channels) {
                        (1, _) => y.iter_mut().zip(x).for_each(step),
                        (_, 1) => y.iter_mut().zip(x.iter().step_by(pitch)).for_each(step),
                        _ => (y.chunks_exact_mut(channels).zip(x.chunks(pitch)))
                            .for_each(|(y, x)| y.iter_mut().zip(x).for_each(step)),
                    }
                }
            }
        }
    }

    fn forwards(&self, x: &[f32], y: &mut [f32], positions: Option<&mut [i64]>) {
        match (self.pool.fold, positions) {
            _ if y.is_empty() => {}
            (_, Some(positions)) => self.locate_maxima(x, y, positions),
            (Fold::Max, None) => {
                self.fold_rows(
                    x,
                    y,
                    f32::NEG_INFINITY,
                    |y, x| if (x > y) | x.is_nan() { x } else { y },
                );
            }
            (_, None) => {
                self.fold_rows(x, y, 0.0, |y, x| y + x);
                for (own, reach) in self.windows() {
                    let divisor = self.divisor(&reach);
                    y[own].iter_mut().for_each(|y| *y /= divisor);
                }
            }
        }
    }

    fn locate_maxima(&self, x: &[f32], y: &mut [f32], positions: &mut [i64]) {
        y.fill(f32::NEG_INFINITY);
        positions.fill(-1);
        for (own, reach) in self.windows() {
            let (y, positions) = (&mut y[own.clone()], &mut positions[own]);
            self.for_each_tap(&reach, |tap, position| {
                for ((y, at), &x) in y.iter_mut().zip(&mut *positions).zip(&x[tap]) {
                    let wins = (x > *y) | x.is_nan() | (*at < 0);
                    (*y, *at) = if wins { (x, position) } else { (*y, *at) };
                }
            });
        }
    }

    fn backwards(&self, y: &[f32], x: &mut [f32], positions: Option<&[i64]>) {
        x.fill(0.0);
        for (own, reach) in self.windows() {
            let (y, divisor) = (&y[own.clone()], self.divisor(&reach));
            match positions.map(|all| &all[own]) {
                Some(positions) => self.for_each_tap(&reach, |tap, position| {
                    for ((x, &y), &at) in x[tap].iter_mut().zip(y).zip(positions) {
                        *x += if at == position { y } else { 0.0 };
                    }
                }),
                None => self.for_each_tap(&reach, |tap, _| {
                    x[tap].iter_mut().zip(y).for_each(|(x, y)| *x += y / divisor);
                }),
            }
        }
    }
}

impl Pool {
    /// The cycles for a block of the output. On a tile they follow the estimate that PopLibs publishes.
    pub(super) fn block_cycles(
        &self,
        target: &Target,
        [samples, depth, height, width, channels]: [usize; 5],
    ) -> u64 {
        let taps = self.axes.iter().map(|axis| axis.kernel as f64).product::<f64>();
        let (rows, width) = (samples as f64 * depth as f64 * height as f64, width as f64);
        if target.follows_cpu() {
            return (1500.0 + rows * width * (40.0 + taps * (10.0 + channels as f64 / 3.0))) as u64;
        }
        let (workers, vectors) =
            (target.workers() as f64, channels.div_ceil(target.vector_width(self.dtype)) as f64);
        let outputs = (rows * width / workers).ceil();
        let runs = (outputs / width.max(1.0)).ceil();
        let each_output = if self.is_backward && self.has_positions { 5.0 } else { 3.0 };
        let each_tap = runs * (29.0 + 8.0 * vectors) + each_output * outputs * vectors;
        (13.0 + workers * (40.0 + outputs * vectors + 15.0 * runs + taps * each_tap)) as u64
    }
}

fn shape_of(shape: &[usize]) -> [usize; 5] {
    std::array::from_fn(|dim| shape[dim])
}

impl Codelet for Pool {
    fn fields(&self) -> Vec<Field> {
        let positions = if self.is_backward { Field::input } else { Field::output };
        let fields = [Field::input("operand", self.dtype), Field::output("result", self.dtype)]
            .map(Field::strided);
        fields
            .into_iter()
            .chain(self.has_positions.then(|| positions("positions", DType::I64)))
            .collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (operand, result) = (vertex.view(0)?, vertex.view_mut(1)?);
        let (from, to, starts) =
            (shape_of(operand.shape()), shape_of(result.shape()), vertex.args());
        let mut stage = Stage::new(vertex.simd(), vertex.scratch()?);
        let operand = stage.read(&self.widen, operand)?;
        if self.is_backward {
            let blocks = Blocks { pool: self, input: to, output: from, starts };
            let positions = self.has_positions.then(|| vertex.read(2)).transpose()?;
            return stage.write(&self.narrow, result, |result| {
                blocks.backwards(operand, result, positions)
            });
        }
        let blocks = Blocks { pool: self, input: from, output: to, starts };
        let positions = self.has_positions.then(|| vertex.write(2)).transpose()?;
        stage.write(&self.narrow, result, |result| blocks.forwards(operand, result, positions))
    }

    fn scratch_bytes(&self, vertex: &VertexInfo<'_>) -> usize {
        let casts = self.widen.scratch_bytes().max(self.narrow.scratch_bytes());
        bytes_for([vertex.len(0), vertex.len(1), casts.div_ceil(size_of::<f32>())])
    }

    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        self.block_cycles(vertex.target(), shape_of(vertex.shape(usize::from(!self.is_backward))))
    }
}
