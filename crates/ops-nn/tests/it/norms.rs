use ops_nn::{self as nn, Norm};
use tilegraph::{DType, Target};

use crate::case::{Case, Outcome, cramped, for_cases, rows_along};

const EPSILON: f64 = 1e-3;

/// A norm spelled out: the positions that share statistics, and each position's parameter.
struct Reference {
    rows: Vec<Vec<usize>>,
    parameter_of: Vec<usize>,
    centred: bool,
    unbiased: bool,
}

impl Reference {
    /// The output, the means and the inverse standard deviations.
    fn compute(&self, x: &[f64], scale: &[f64], bias: &[f64]) -> [Vec<f64>; 3] {
        let (mut y, mut means, mut inverses) = (vec![0.0; x.len()], Vec::new(), Vec::new());
        for row in &self.rows {
            let len = row.len() as f64;
            let mean =
                if self.centred { row.iter().map(|&at| x[at]).sum::<f64>() / len } else { 0.0 };
            let squares: f64 = row.iter().map(|&at| (x[at] - mean).powi(2)).sum();
            let inverse = (squares / (len - f64::from(self.unbiased)) + EPSILON).powf(-0.5);
            for &at in row {
                let parameter = self.parameter_of[at];
                y[at] = (x[at] - mean) * inverse * scale[parameter] + bias[parameter];
            }
            means.push(mean);
            inverses.push(inverse);
        }
        [y, means, inverses]
    }
}

/// A random norm of `[batch, 6, width]`, with the shape of its parameters.
fn choose(case: &mut Case, batch: usize, width: usize) -> (Norm, Vec<usize>, Reference) {
    let (len, unbiased, choice) = (batch * 6 * width, case.flip(), case.below(5));
    let groups = case.pick(&[1, 2, 3, 6]);
    let (kind, shape, rows) = match choice {
        0 => (Norm::layer(2), vec![width], rows_along(&[batch * 6, width], 1)),
        1 => (Norm::layer(1), vec![6, width], rows_along(&[batch, 6 * width], 1)),
        2 => (Norm::rms(2), vec![width], rows_along(&[batch * 6, width], 1)),
        _ => {
            let mut rows = vec![Vec::new(); batch * groups];
            for at in 0..len {
                let channel = at / width % 6;
                let group = if choice == 3 { channel / (6 / groups) } else { channel % groups };
                rows[at / (6 * width) * groups + group].push(at);
            }
            (Norm::group(groups).strided_groups(choice == 4), vec![6], rows)
        }
    };
    let parameters: usize = shape.iter().product();
    let parameter_of =
        (0..len).map(|at| if choice < 3 { at } else { at / width } % parameters).collect();
    let reference = Reference { rows, parameter_of, centred: choice != 2, unbiased };
    (kind.unbiased(unbiased).epsilon(EPSILON), shape, reference)
}

#[test]
fn values_statistics_and_all_three_gradients() {
    for_cases(72, |case| {
        let (batch, width) = (1 + case.below(3), case.pick(&[3, 16, 37, 100]));
        let (kind, parameter_shape, mut reference) = choose(case, batch, width);
        let shape = [batch, 6, width];
        let ((mut x, values), (grad, weights)) =
            (case.random(&shape, 3.0), case.random(&shape, 1.0));
        let (scale, scales) = case.random(&parameter_shape, 2.0);
        let (bias, biases) = case.random(&parameter_shape, 1.0);
        let statistics = reference.rows.len();
        if case.flip() {
            let live = case.below(batch + 1);
            x = case.shorten(&x, 0, live);
            reference.rows.truncate(statistics / batch * live);
        }

        let (graph, program, grad) =
            (&mut case.graph, &mut case.program, grad.with_extents_of(&x)?);
        let y = nn::norm(graph, &x, Some(&scale), Some(&bias), &kind, program, "y")?;
        let (mean, inverse) = (&y.mean, &y.inv_std_dev);
        let x_grad =
            nn::norm_grad(graph, &x, Some(&scale), mean, inverse, &grad, &kind, program, "x")?;
        let scale_grad =
            nn::norm_scale_grad(graph, &x, &scale, mean, inverse, &grad, &kind, program, "s")?;
        let bias_grad = nn::norm_bias_grad(graph, &bias, &grad, &kind, program, "b")?;
        assert_eq!([scale_grad.shape(), bias_grad.shape()], [&parameter_shape; 2]);
        let [y, mean, inverse, x_grad, scale_grad, bias_grad] =
            case.run([&y.output, mean, inverse, &x_grad, &scale_grad, &bias_grad])?;

        let [output, mut means, mut inverses] = reference.compute(&values, &scales, &biases);
        means.resize(statistics, 0.0);
        inverses.resize(statistics, 0.0);
        case.assert_close("the output", &y, &output);
        let exact = case.precision().min(2e-6);
        case.assert_within("the mean", &mean, &means, exact, 1.0);
        case.assert_within("the inverse", &inverse, &inverses, exact, 0.0);
        let output = |x: &[f64], s: &[f64], b: &[f64]| reference.compute(x, s, b)[0].clone();
        case.assert_gradient("x", (&x_grad, 1.0), (&values, &weights), |x| {
            output(x, &scales, &biases)
        });
        case.assert_gradient("scale", (&scale_grad, 1.0), (&scales, &weights), |s| {
            output(&values, s, &biases)
        });
        case.assert_gradient("bias", (&bias_grad, 1.0), (&biases, &weights), |b| {
            output(&values, &scales, b)
        });
        Ok(())
    });
}

#[test]
fn absent_parameters_short_forms_and_writing_in_place_agree() {
    for_cases(12, |case| {
        let (x, _) = case.random(&[3, 6], 2.0);
        // Parameters may be wider than the operand.
        let wide = if case.dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let (ones, zeros) =
            (case.tensor(wide, &[6], &[1.0; 6]), case.tensor(wide, &[6], &[0.0; 6]));
        let (graph, program) = (&mut case.graph, &mut case.program);
        let layer = nn::layer_norm(graph, &x, &ones, &zeros, program, "layer")?;
        let group = nn::group_norm(graph, &x, &ones, &zeros, 1, program, "group")?;
        let rms = nn::rms_norm(graph, &x, &ones, program, "rms")?;
        let bare_rms = nn::norm(graph, &x, None, None, &Norm::rms(1), program, "bare")?.output;
        nn::norm_into(graph, &x, None, None, &Norm::layer(1), &x, program, "in_place")?;
        let [layer, group, rms, bare_rms, x] = case.run([&layer, &group, &rms, &bare_rms, &x])?;
        assert_ne!(layer, rms);
        assert_eq!((&group, &x, &bare_rms), (&layer, &layer, &rms), "{case}");
        Ok(())
    });
}

#[test]
fn a_large_offset_costs_no_accuracy() -> Outcome {
    for target in [Target::host(), cramped()] {
        let mut case = Case::new(target, DType::F32, 0);
        let wavy = (0..1000).map(|i| 65_536.0 + f64::from(i % 2 * 2 - 1));
        let values = Vec::from_iter(wavy.chain([f64::from(12_345.678f32); 1000]));
        let x = case.tensor(DType::F32, &[2, 1000], &values);
        let kind = Norm::layer(1).epsilon(1e-12);
        let y = nn::norm(&mut case.graph, &x, None, None, &kind, &mut case.program, "y")?;
        let [y] = case.run([&y.output])?;
        case.assert_close("the output", &y, &[[-1.0, 1.0].repeat(500), vec![0.0; 1000]].concat());
    }
    Ok(())
}

#[test]
fn empty_tensors_and_scalars() {
    for_cases(3, |case| {
        for shape in [&[][..], &[0, 3], &[3, 0]] {
            let (x, _) = case.random(shape, 1.0);
            let (scale, _) = case.random(&shape[shape.len().saturating_sub(1)..], 1.0);
            let (graph, program) = (&mut case.graph, &mut case.program);
            let kind = Norm::layer(shape.len().saturating_sub(1));
            let y = nn::norm(graph, &x, Some(&scale), None, &kind, program, "y")?;
            let (mean, inverse) = (&y.mean, &y.inv_std_dev);
            let x_grad =
                nn::norm_grad(graph, &x, Some(&scale), mean, inverse, &x, &kind, program, "x")?;
            let scale_grad =
                nn::norm_scale_grad(graph, &x, &scale, mean, inverse, &x, &kind, program, "s")?;
            let found = case.run([&y.output, &x_grad, &scale_grad])?;
            assert_eq!(found, [x.len(), x.len(), scale.len()].map(|len| vec![0.0; len]));
        }
        Ok(())
    });
}
