//! Pooling, and its gradient.

mod codelet;

use std::array::from_fn;
use std::ops::Range;
use std::sync::Arc;

use codelet::{Fold, Pool};
use ops_elementwise::{BinaryOp, Expr, UnaryOp, map};
use tilegraph::{DType, Graph, Sequence, Tensor, TileMapping};

use crate::layout::{add_activations, channels_last, check_operand, map_activations};
use crate::split::{Split, host_time, indices, number_of};
use crate::staging::Cast;
use crate::window::{Axis, output_shape};
use crate::{Error, Result, Window};

/// What is made of the elements under a window.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pooling {
    /// The greatest, or NaN if there is one. Padding is never the greatest.
    Max,
    /// Their sum.
    Sum,
    /// Their mean, with the padding left out.
    Average,
    /// Their mean, with the padding counted as zeros.
    AverageWithPadding,
    /// The norm with this exponent: the root of the sum of the powers of their magnitudes.
    Lp(f64),
}

/// The shape of a [`pool`]'s result, or why the window does not suit the input.
pub fn pool_shape(input_shape: impl AsRef<[usize]>, window: &Window) -> Result<Vec<usize>> {
    let input = input_shape.as_ref();
    let axes = window.axes(input)?;
    Ok(output_shape(input[0], input[1], &axes, input.len() - 2))
}

/// Pools each channel of `input`, which is `[batch, channels, field…]`.
///
/// ```
/// use ops_conv::{Pooling, Window, pool};
/// use tilegraph::{Engine, Graph, Sequence, Target};
///
/// let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
/// let x = graph.add_constant([1, 1, 4], &[1.0f32, 3.0, 8.0, 2.0], "x")?;
/// let y = pool(&mut graph, Pooling::Max, &x, &Window::new([2]).strides([2]), &mut program, "y")?;
/// let result = graph.host_read(&y, "y")?;
///
/// let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<f32>(&result)?, [3.0, 8.0]);
/// # Ok::<(), ops_conv::Error>(())
/// ```
pub fn pool(
    graph: &mut Graph,
    pooling: Pooling,
    input: &Tensor,
    window: &Window,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let call = Call::new(graph, pooling, input, window, name)?;
    let Pooling::Lp(exponent) = pooling else {
        return call.slide(graph, input, None, false, program);
    };
    let sums = call.sum_powers(graph, input, exponent, program)?;
    let root = power(&Expr::input(0), 1.0 / exponent).cast(input.dtype());
    Ok(map(graph, &root, &[&sums], program, name)?)
}

/// Max pooling, and the row-major position of each maximum within its own field, as an `i64`.
///
/// The first of equal maxima counts. A window that holds only padding has the position -1.
pub fn max_pool_with_positions(
    graph: &mut Graph,
    input: &Tensor,
    window: &Window,
    program: &mut Sequence,
    name: &str,
) -> Result<(Tensor, Tensor)> {
    let call = Call::new(graph, Pooling::Max, input, window, name)?;
    let positions = add_activations(graph, DType::I64, &call.output, name)?;
    Ok((call.slide(graph, input, Some(&positions), false, program)?, positions))
}

/// The gradient of a [`pool`]'s input. That of a maximum goes to the first element that has it.
///
/// Sums and averages use only the shape of `input`, so for them it may be any broadcast.
pub fn pool_grad(
    graph: &mut Graph,
    pooling: Pooling,
    input: &Tensor,
    output_grad: &Tensor,
    window: &Window,
    program: &mut Sequence,
    name: &str,
) -> Result<Tensor> {
    let call = Call::new(graph, pooling, input, window, name)?;
    check_operand(graph, name, "gradient", output_grad, (input.dtype(), &call.output))?;
    match pooling {
        Pooling::Max => {
            let (_, positions) = max_pool_with_positions(graph, input, window, program, name)?;
            call.slide(graph, output_grad, Some(&positions), true, program)
        }
        Pooling::Lp(exponent) => {
            let [first, second] = [0, 1].map(|input| Expr::input(input).cast(DType::F32));
            let sums = call.sum_powers(graph, input, exponent, program)?;
            let share = first.gt(0).select(&second * power(&first, 1.0 / exponent - 1.0), 0);
            let shares = map(graph, &share, &[&sums, output_grad], program, name)?;
            let spread = call.slide(graph, &shares, None, true, program)?;
            let magnitude = second.unary(UnaryOp::Abs);
            let slope = magnitude.gt(0).select(power(&magnitude, exponent) / &second, 0);
            Ok(map(graph, &(first * slope).cast(input.dtype()), &[&spread, input], program, name)?)
        }
        _ => call.slide(graph, output_grad, None, true, program),
    }
}

fn power(x: &Expr, exponent: f64) -> Expr {
    match exponent {
        1.0 => x.clone(),
        2.0 => x * x,
        0.5 => x.unary(UnaryOp::Sqrt),
        _ => x.binary(BinaryOp::Pow, exponent),
    }
}

/// A checked pooling.
struct Call<'a> {
    fold: Fold,
    axes: [Axis; 3],
    input: &'a [usize],
    output: Vec<usize>,
    name: &'a str,
}

impl<'a> Call<'a> {
    fn new(
        graph: &Graph,
        pooling: Pooling,
        input: &'a Tensor,
        window: &Window,
        name: &'a str,
    ) -> Result<Self> {
        check_operand(graph, name, "input", input, (input.dtype(), input.shape()))?;
        let axes = window.axes(input.shape())?;
        let ends = window.padded_ends(&axes);
        let fold = match pooling {
            Pooling::Max => Fold::Max,
            Pooling::Lp(exponent) if !(exponent.is_finite() && exponent > 0.0) => {
                let problem = format!("is {exponent}; give a number above 0");
                return Err(Error::BadOption { option: "exponent", problem });
            }
            Pooling::Sum | Pooling::Lp(_) => Fold::Sum,
            Pooling::Average => Fold::Mean(axes.map(|axis| [0, axis.input as i64])),
            Pooling::AverageWithPadding => Fold::Mean(from_fn(|dim| [axes[dim].origin, ends[dim]])),
        };
        Ok(Self {
            fold,
            axes,
            input: input.shape(),
            output: pool_shape(input.shape(), window)?,
            name,
        })
    }

    /// In `f32`, so that no power overflows a 16-bit type.
    fn sum_powers(
        &self,
        graph: &mut Graph,
        x: &Tensor,
        exponent: f64,
        program: &mut Sequence,
    ) -> Result<Tensor> {
        let powers = power(&Expr::input(0).cast(DType::F32).unary(UnaryOp::Abs), exponent);
        let powers = map(graph, &powers, &[x], program, self.name)?;
        self.slide(graph, &powers, None, false, program)
    }

    /// Adds one step, in either direction. Each vertex owns a block of the result, and reads its halo.
    fn slide(
        &self,
        graph: &mut Graph,
        operand: &Tensor,
        positions: Option<&Tensor>,
        is_backward: bool,
        program: &mut Sequence,
    ) -> Result<Tensor> {
        let (dtype, axes) = (operand.dtype(), self.axes);
        let result = add_activations(
            graph,
            dtype,
            if is_backward { self.input } else { &self.output },
            self.name,
        )?;
        if result.is_empty() {
            return Ok(result);
        }
        let codelet = Arc::new(Pool {
            fold: self.fold,
            axes,
            dtype,
            has_positions: positions.is_some(),
            is_backward,
            widen: Cast::new(dtype, DType::F32)?,
            narrow: Cast::new(DType::F32, dtype)?,
        });
        let (from, to) = (channels_last(operand)?, channels_last(&result)?);
        let split = best_split(graph, &codelet, from_fn(|dim| to.shape()[dim]));
        for written in [&result].into_iter().chain(positions.filter(|_| !is_backward)) {
            if !graph.target().has_exchange() {
                map_activations(graph, written)?;
            } else {
                let (cuts, tile) =
                    (from_fn::<_, 5, _>(|dim| split.cuts(dim)), |index: &[usize]| {
                        number_of(from_fn(|dim| index[dim]), split.parts)
                    });
                graph.set_tile_mapping(
                    &channels_last(written)?,
                    &TileMapping::grid(split.sizes, cuts, tile)?,
                )?;
            }
        }
        let (positions, mut set) =
            (positions.map(channels_last).transpose()?, graph.compute_set(self.name));
        for (tile, part) in indices(split.parts).enumerate() {
            let own: [Range<usize>; 5] = from_fn(|dim| split.span(dim, part[dim]));
            let read = read_by(&codelet, &own);
            let (inputs, outputs) = if is_backward { (&own, &read) } else { (&read, &own) };
            let starts = Vec::from_iter(
                inputs[1..4].iter().chain(&outputs[1..4]).map(|span| span.start as i64),
            );
            let mut fields = vec![from.block(&read)?, to.block(&own)?];
            fields.extend(positions.as_ref().map(|all| all.block(outputs)).transpose()?);
            set.add_vertex_with(tile, &codelet, &Vec::from_iter(&fields), &starts)?;
        }
        program.add(set);
        Ok(result)
    }
}

/// The block of the operand that a block of the result needs.
fn read_by(pool: &Pool, own: &[Range<usize>; 5]) -> [Range<usize>; 5] {
    from_fn(|dim| match pool.axes.get(dim.wrapping_sub(1)) {
        Some(axis) if pool.is_backward => axis.readers(&own[dim]),
        Some(axis) => axis.halo(&own[dim], &(0..axis.kernel)),
        None => own[dim].clone(),
    })
}

fn best_split(graph: &Graph, pool: &Pool, sizes: [usize; 5]) -> Split<5> {
    let (target, threads) = (graph.target(), 2 * graph.host_fineness());
    let (grain, most) = match target.follows_cpu() {
        true => (64, graph.tiles().min(32 * threads)),
        false => (target.vector_width(pool.dtype), graph.tiles()),
    };
    let whole = Split::whole(sizes, [1, 1, 1, 1, grain]);
    let mut best = (u64::MAX, whole);
    whole.for_each_cut(&[0, 1, 2, 3, 4], most, &mut |split, block| {
        let middle = from_fn(|dim| (sizes[dim] - block[dim]) / 2..(sizes[dim] + block[dim]) / 2);
        let read = read_by(pool, &middle).map(|span| span.len());
        let bytes = read
            .iter()
            .fold(pool.dtype.size() as u64, |bytes, &len| bytes.saturating_mul(len as u64));
        let compute = pool.block_cycles(target, if pool.is_backward { read } else { *block });
        // The host copies a block that is not whole rows.
        let copied = if block[3..] == sizes[3..] { bytes / 16 } else { bytes / 4 };
        let time = match target.follows_cpu() {
            true => host_time(split.blocks(), threads, compute.saturating_add(copied)),
            false => compute.saturating_add(target.exchange_cycles(0, bytes)),
        };
        if time < best.0 {
            best = (time, *split);
        }
    });
    best.1
}
