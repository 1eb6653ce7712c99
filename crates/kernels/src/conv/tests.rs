//! Every method against `f64` loops, with this CPU's vectors and with the shapes of other CPUs'.

use super::{Conv, ConvInputs, ConvMethod};
use crate::testing::Choices;
use crate::vector::{Portable, Vector, with_vector};
use crate::{SimdLevel, View, ViewMut};

fn unravel<const RANK: usize>(mut position: usize, shape: [usize; RANK]) -> [usize; RANK] {
    let mut place = [0; RANK];
    for dim in (0..RANK).rev() {
        (place[dim], position) = (position % shape[dim], position / shape[dim]);
    }
    place
}

/// # Safety
/// The CPU must have `V`'s instructions.
unsafe fn check<V: Vector>(seed: u64) {
    let c = &mut Choices(seed);
    let method =
        [ConvMethod::Direct, ConvMethod::Winograd, ConvMethod::Depthwise][seed as usize % 3];
    let (mut kernel, mut strides, mut dilations) = ([1, 3, 3], [1; 3], [1; 3]);
    // So many channels take several passes.
    let is_deep = seed % 30 < 2;
    let mut channels = 16 * (1 + if is_deep { 100 } else { c.below(6) });
    if method != ConvMethod::Winograd && !is_deep {
        kernel = [1 + c.below(2), 1 + c.below(3), c.below(8)];
        (strides, dilations) =
            ([0; 3].map(|_| 1 + c.below(3) / 2), [0; 3].map(|_| 1 + c.below(4) / 3));
        channels = 1 + c.below(40);
    }
    let is_pointwise = seed % 12 == 3;
    if is_pointwise {
        (kernel, strides) = ([1; 3], [1; 3]);
    }
    let columns = V::LANES * (1 + c.below(V::TILE_VECTORS));
    let outputs = if method == ConvMethod::Depthwise { channels } else { 1 + c.below(2 * columns) };
    let field = if is_deep { [1, 3, 5] } else { [1 + c.below(2), 1 + c.below(9), 1 + c.below(27)] };
    let output_shape = [1 + c.below(2), field[0], field[1], field[2], outputs];
    let [depth, height, width] = [0, 1, 2].map(|dim| match is_pointwise {
        true => field[dim],
        false => field[dim] * strides[dim] + c.below(4) - 1,
    });
    let input_shape = [output_shape[0], depth, height, width, channels];
    let weights_shape = match method {
        ConvMethod::Depthwise => [1, kernel[0], kernel[1], kernel[2], 1, channels],
        _ => [outputs.div_ceil(columns), kernel[0], kernel[1], kernel[2], channels, columns],
    };
    let bounds = [[f32::NEG_INFINITY, f32::INFINITY], [0.0, 6.0]][c.below(2)];
    let origin = [0, 1, 2].map(|dim| if is_pointwise { 0 } else { -(c.below(1 + dim) as i64) });
    let conv = Conv { method, strides, dilations, origin, bounds };

    let (mut x, w) = (c.numbers(&input_shape), c.numbers(&weights_shape));
    if let (len @ 1.., 0) = (x.len(), c.below(3)) {
        x[c.below(len)] = [f32::INFINITY, f32::NAN][c.below(2)];
    }
    let bias = (c.below(2) == 0).then(|| c.numbers(&[outputs]));
    let residual = (c.below(2) == 0).then(|| c.numbers(&output_shape));
    let inputs = ConvInputs {
        input: View::new(&x, &input_shape).unwrap(),
        weights: View::new(&w, &weights_shape).unwrap(),
        bias: bias.as_deref(),
        residual: residual.as_ref().map(|it| View::new(it, &output_shape).unwrap()),
    };
    let (mut y, mut scratch) =
        (c.numbers(&output_shape), vec![0xff; conv.scratch_bytes(weights_shape)]);
    let output = ViewMut::new(&mut y, &output_shape).unwrap();
    // SAFETY: the caller's promise is the same.
    unsafe { conv.run_with::<V>(&inputs, output, &mut scratch).unwrap() };

    let (taps, [.., rows, columns]) = (kernel.iter().product::<usize>(), weights_shape);
    for (position, &got) in y.iter().enumerate() {
        let ([sample, place @ .., output], mut sum) = (unravel(position, output_shape), 0.0);
        for tap in 0..taps {
            let at = [0, 1, 2].map(|dim| {
                let reach = place[dim] * strides[dim] + unravel(tap, kernel)[dim] * dilations[dim];
                reach.wrapping_add_signed(origin[dim] as isize)
            });
            for row in (0..rows).filter(|_| at[0] < depth && at[1] < height && at[2] < width) {
                let pixel = ((sample * depth + at[0]) * height + at[1]) * width + at[2];
                let channel = if method == ConvMethod::Depthwise { output } else { row };
                let weight =
                    ((output / columns * taps + tap) * rows + row) * columns + output % columns;
                sum += f64::from(x[pixel * channels + channel]) * f64::from(w[weight]);
            }
        }
        sum += bias.as_ref().map_or(0.0, |it| it[output].into());
        sum += residual.as_ref().map_or(0.0, |it| it[position].into());
        let (got, expected) = (f64::from(got), sum.clamp(bounds[0].into(), bounds[1].into()));
        // Relative to the root mean square of a sum.
        let error = if method == ConvMethod::Winograd { 1e-4 } else { 2e-5 };
        let limit = error * (1.0 + (taps * rows) as f64).sqrt() / 3.0;
        let is_same = got == expected || got.is_nan() && expected.is_nan();
        assert!(is_same || (got - expected).abs() <= limit, "seed {seed}: {got}, not {expected}");
    }
}

#[test]
fn every_method_agrees_with_plain_loops() {
    for seed in 0..360 {
        // SAFETY: a level proves its instructions, and portable vectors need none.
        unsafe {
            SimdLevel::available().for_each(|level| with_vector!(level, V => check::<V>(seed)));
            check::<Portable<16, 6, 4>>(seed);
        }
    }
}
