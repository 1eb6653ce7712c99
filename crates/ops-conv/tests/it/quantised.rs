//! Convolutions of bytes against integer loops.

use ops_conv::{Result, quantised_convolution};
use ops_matmul::{QuantisedFormat, QuantisedOptions};
use tilegraph::DType;

use crate::support::{Bench, Choices, Sliding, targets};

#[test]
fn sums_are_exact_and_padding_holds_the_zero_point() -> Result<()> {
    for (seed, target) in (0..120).zip(targets().iter().cycle()) {
        let (c, mut bench) = (&mut Choices(seed), Bench::new(target));
        let sliding = Sliding::random(c);
        let (batch, channels, outputs) =
            (1 + c.below(2), c.pick(&[1, 3, 8, 21]), c.pick(&[1, 5, 35]));
        let (dtype, least) = c.pick(&[(DType::U8, 0.0), (DType::I8, -128.0)]);
        let (pixels, taps): (usize, usize) =
            (sliding.field.iter().product(), sliding.kernel.iter().product());
        let mut bytes = |len: usize| {
            Vec::from_iter((0..len).map(|_| [0, 255, c.below(256)][c.below(3)] as f64))
        };
        let x = Vec::from_iter(bytes(batch * channels * pixels).iter().map(|it| it + least));
        let w =
            Vec::from_iter(bytes(taps * channels * outputs).iter().map(|it| (it - 128.0) as i8));
        let zero_point = bytes(1)[0] + least;

        let format = QuantisedFormat::int8([taps * channels, outputs]);
        let packed = format.pack_integers(&w, &vec![1.0; outputs], &[]).unwrap();
        let weights = bench.graph.add_constant(format.packed_shape().unwrap(), &packed, "w")?;
        let image = bench.tensor(dtype, &[&[batch, channels], &sliding.field[..]].concat(), &x)?;
        let options =
            QuantisedOptions::new().zero_point(&bench.tensor(dtype, &[], &[zero_point])?);
        let (graph, program, window) = (&mut bench.graph, &mut bench.program, sliding.window());
        let y = quantised_convolution(
            graph, &image, &weights, &format, &window, &options, program, "y",
        );
        if sliding.field.len() == 3 {
            assert!(y.unwrap_err().to_string().contains("one or two dimensions"));
            continue;
        }

        let (y, mut expected) = (y?, Vec::new());
        let positions = sliding.positions(&y.shape()[2..]);
        for (sample, output) in (0..batch * outputs).map(|at| (at / outputs, at % outputs)) {
            expected.extend(positions.iter().map(|under| {
                let terms = (0..taps * channels).filter_map(|k| {
                    let pixel = sliding.number_of(&under[k / channels])?;
                    let value = x[(sample * channels + k % channels) * pixels + pixel] - zero_point;
                    Some(value * f64::from(w[k * outputs + output]))
                });
                terms.sum::<f64>()
            }));
        }
        bench.expect(&y, expected.clone(), 0.0);
        assert_eq!(bench.check(2, &format!("seed {seed}: {sliding:?}"))?, [expected]);
    }
    Ok(())
}
