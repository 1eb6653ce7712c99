//! All three passes, from one loop over every product of an input and a weight.

use ops_conv::{
    ConvOptions, ConvPlan, Epilogue, Result, convolution, convolution_shape,
    convolution_weight_grad, transposed_convolution,
};
use tilegraph::{DType, Target};

use crate::support::{Bench, Choices, Sliding, targets};

#[derive(Debug)]
struct Case {
    seed: u64,
    dtype: DType,
    batch: usize,
    groups: usize,
    /// Of one group.
    inputs: usize,
    outputs: usize,
    sliding: Sliding,
    /// Whether the rounding of Winograd's method is allowed for.
    may_use_winograd: bool,
}

impl Case {
    fn random(seed: u64) -> Self {
        let c = &mut Choices(seed);
        let (dtype, batch) = (
            c.pick(&[DType::F32, DType::F32, DType::F16, DType::BF16]),
            c.pick(&[0, 1, 1, 1, 2, 2, 3, 3]),
        );
        let [groups, inputs, outputs] = c.pick(&[
            [1, 3, 5],
            [1, 9, 24],
            [1, 1, 1],
            [1, 17, 35],
            [2, 3, 2],
            [19, 1, 1],
            [3, 1, 2],
            [2, 2, 1],
        ]);
        Self {
            seed,
            dtype,
            batch,
            groups,
            inputs,
            outputs,
            sliding: Sliding::random(c),
            may_use_winograd: false,
        }
    }

    fn square(seed: u64, batch: usize, [inputs, outputs]: [usize; 2], field: [usize; 2]) -> Self {
        let (ones, padding) = (vec![1; 2], [vec![1; 2], vec![1; 2]]);
        let sliding = Sliding {
            field: field.into(),
            kernel: vec![3; 2],
            strides: ones.clone(),
            dilations: ones,
            padding,
        };
        Self {
            seed,
            dtype: DType::F32,
            batch,
            groups: 1,
            inputs,
            outputs,
            sliding,
            may_use_winograd: true,
        }
    }

    fn check(&self, target: &Target, threads: usize) -> Result<Vec<Vec<f64>>> {
        let &Self { seed, dtype, batch, groups, inputs, outputs, ref sliding, .. } = self;
        let (c, window, mut bench) = (&mut Choices(!seed), sliding.window(), Bench::new(target));
        bench.graph.plan_for_threads(threads);
        let x_shape = [&[batch, groups * inputs], &sliding.field[..]].concat();
        let w_shape = [&[groups * outputs, inputs], &sliding.kernel[..]].concat();
        let y_shape = convolution_shape(&x_shape, &w_shape, &window, groups)?;
        let [x, w, dy, residual] =
            [&x_shape, &w_shape, &y_shape, &y_shape].map(|shape| c.numbers(shape));
        let [bias, x_bias] = [y_shape[1], x_shape[1]].map(|channels| c.numbers(&[channels]));

        let [mut y, mut dx, mut dw] = [&dy, &x, &w].map(|like| vec![0.0; like.len()]);
        let (reads, field) =
            (sliding.positions(&y_shape[2..]), sliding.field.iter().product::<usize>());
        for (pixel, taps) in reads.iter().enumerate() {
            for (tap, at) in
                taps.iter().enumerate().filter_map(|(tap, at)| Some((tap, sliding.number_of(at)?)))
            {
                for (row, input) in
                    (0..batch * y_shape[1]).flat_map(|row| (0..inputs).map(move |it| (row, it)))
                {
                    let (output, weight) = (
                        row * reads.len() + pixel,
                        (row % y_shape[1] * inputs + input) * taps.len() + tap,
                    );
                    let input = (row / outputs * inputs + input) * field + at;
                    y[output] += x[input] * w[weight];
                    dx[input] += dy[output] * w[weight];
                    dw[weight] += dy[output] * x[input];
                }
            }
        }

        let plain = ConvOptions::new().groups(groups).memory_proportion(c.pick(&[0.6, 0.6, 0.0]));
        let (mut x, mut w) =
            (bench.tensor(dtype, &x_shape, &x)?, bench.tensor(dtype, &w_shape, &w)?);
        if c.below(2) == 0 {
            let plan = ConvPlan::new(&bench.graph, dtype, &x_shape, &w_shape, &window, &plain)?;
            let homes = (
                plan.create_input(&mut bench.graph, "x")?,
                plan.create_weights(&mut bench.graph, "w")?,
            );
            (x, w) = (bench.copy(&x, homes.0)?, bench.copy(&w, homes.1)?);
        }
        let (mut forwards, mut backwards) = (plain.clone(), plain.clone());
        if c.below(2) == 0 {
            forwards = forwards.bias(&bench.tensor(dtype, &y_shape[1..2], &bias)?);
            backwards = backwards.bias(&bench.tensor(dtype, &x_shape[1..2], &x_bias)?);
            y.iter_mut().enumerate().for_each(|(at, y)| *y += bias[at / reads.len() % bias.len()]);
            dx.iter_mut().enumerate().for_each(|(at, dx)| *dx += x_bias[at / field % x_bias.len()]);
        }
        let other = bench.tensor(dtype, &y_shape, &residual)?;
        if c.below(2) == 0 {
            forwards = forwards.residual(&other).clamp(-0.5, 2.0);
            y.iter_mut().zip(&residual).for_each(|(y, other)| *y = (*y + other).clamp(-0.5, 2.0));
        }
        if c.below(2) == 0 {
            forwards = forwards.epilogue(Epilogue::new().map([&other], |y, [other]| y * other));
            y.iter_mut().zip(&residual).for_each(|(y, other)| *y *= other);
        }
        let dy = bench.tensor(dtype, &y_shape, &dy)?;
        let Bench { graph, program, .. } = &mut bench;
        let results = [
            convolution(graph, &x, &w, &window, &forwards, program, "y")?,
            transposed_convolution(graph, &dy, &w, &x_shape, &window, &backwards, program, "dx")?,
            convolution_weight_grad(graph, &x, &dy, &window, &plain, program, "dw")?,
        ];
        // The numbers are multiples of 2^-6, so plain sums of their products are exact.
        let error =
            if self.may_use_winograd { 1e-4 * (inputs.max(outputs) as f64).sqrt() } else { 0.0 };
        results
            .iter()
            .zip([y, dx, dw])
            .for_each(|(result, values)| bench.expect(result, values, error));
        bench.check(threads, &format!("{self:?} on {target}"))
    }
}

#[test]
fn all_three_passes_agree_with_plain_loops() -> Result<()> {
    let targets = targets();
    (0..240).try_for_each(|seed| {
        Case::random(seed).check(&targets[seed as usize % targets.len()], 2).map(drop)
    })
}

#[test]
fn wide_layers_have_the_same_bits_with_any_threads() -> Result<()> {
    let cases = [
        Case::square(1, 1, [32, 40], [13, 18]),
        Case::square(2, 2, [16, 32], [8, 7]),
        Case::square(3, 16, [2, 3], [30, 21]),
    ];
    for (case, target) in cases
        .iter()
        .flat_map(|case| targets().into_iter().filter(Target::is_host).map(move |it| (case, it)))
    {
        assert_eq!(case.check(&target, 1)?, case.check(&target, 12)?);
    }
    Ok(())
}
