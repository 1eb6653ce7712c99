//! The kernels are public, so they must refuse what the codelets never give them.

use kernels::internal::{Attention, FewQueries, MergeParts, NanRows, RowFn, RowOperands};
use kernels::{DType, SimdLevel, View, ViewMut};

use crate::case::Outcome;

#[test]
fn operands_that_do_not_agree_are_refused() -> Outcome {
    let (level, floats, doubles) = (SimdLevel::detect(), [1.0f32; 6], [1.0f64; 6]);
    let (x, wide) = (View::new(&floats, &[2, 3])?, View::new(&doubles, &[2, 3])?);
    let (mut y, mut log_sum_exp) = ([0.0f32; 6], [0.0f32; 4]);
    let mut scratch = vec![0; RowFn::scratch_bytes(DType::F32, 3, 3)];
    let mut errors = Vec::new();
    let row_calls = [
        (RowFn::SoftmaxGrad, x, scratch.len()),
        (RowFn::Softmax, x.slice(0, 0..1)?, scratch.len()),
        (RowFn::Softmax, x.slice(1, 0..2)?, scratch.len()),
        (RowFn::Softmax, wide, scratch.len()),
        (RowFn::Softmax, x.reinterpret(DType::I32)?, scratch.len()),
        (RowFn::Softmax, x, 8),
    ];
    for (op, input, bytes) in row_calls {
        let mut operands = RowOperands::default();
        operands.inputs[0] = Some(input);
        operands.output = Some(ViewMut::new(&mut y, &[2, 3])?);
        errors.push(op.run(level, operands, &mut scratch[..bytes]).err());
    }

    errors.push(Attention::new(level, x, x.swap_dims(0, 1)?, x, 1.0).err());
    errors.push(Attention::new(level, x, x, wide, 1.0).err());
    let attention = Attention::new(level, x, x, x, 1.0)?;
    errors.push(attention.mask(x).err());
    let (output, sums) = (ViewMut::new(&mut y, &[3, 2])?, ViewMut::new(&mut log_sum_exp, &[2, 2])?);
    errors.push(attention.forward(output, sums, &mut scratch).err());

    errors.push(FewQueries::new(level, x, x, x, 1.0).err());
    let few = FewQueries::new(level, x.reshape(&[1, 2, 3])?, x, x, 1.0)?;
    errors.push(few.masks(Some(x), None).err());
    errors.push(few.run(ViewMut::new(&mut y, &[1, 2, 3])?, &mut scratch).err());
    let (output, sums) = (ViewMut::new(&mut y, &[2, 3])?, ViewMut::new(&mut log_sum_exp, &[2, 2])?);
    let merge = MergeParts::new(level, NanRows::Kept);
    errors.push(merge.run(x.reshape(&[1, 2, 3])?, output, sums, &mut scratch).err());

    assert_eq!(y, [0.0; 6]);
    let messages =
        Vec::from_iter(errors.into_iter().map(|error| error.expect("a refusal").to_string()));
    insta::assert_snapshot!(messages.join("\n"));
    Ok(())
}

#[test]
fn a_streamed_norm_is_right_at_any_alignment() -> Outcome {
    let norm = RowFn::Norm { centred: true, unbiased: false, epsilon: 0.0 };
    let x = Vec::from_iter((0..3 * 150).map(|i| (i * i % 17) as f32));
    let expected = x.chunks(150).flat_map(|row| {
        let mean = row.iter().map(|&x| f64::from(x)).sum::<f64>() / 150.0;
        let squares: f64 = row.iter().map(|&x| (f64::from(x) - mean).powi(2)).sum();
        row.iter().map(move |&x| (f64::from(x) - mean) / (squares / 150.0).sqrt())
    });
    let mut scratch = vec![0; RowFn::scratch_bytes(DType::F32, 2, 150)];
    for (level, offset) in SimdLevel::available().flat_map(|l| (0..16).map(move |at| (l, at))) {
        let (mut y, mut operands) = (vec![f32::NAN; offset + x.len() + 1], RowOperands::default());
        operands.inputs[0] = Some(View::new(&x, &[3, 150])?);
        operands.output = Some(ViewMut::new(&mut y[offset..], &[3, 150])?);
        operands.streams = true;
        norm.run(level, operands, &mut scratch)?;
        assert_eq!(y.iter().filter(|y| y.is_nan()).count(), offset + 1);
        let mut pairs = y[offset..].iter().zip(expected.clone());
        assert!(pairs.all(|(&y, expected)| (f64::from(y) - expected).abs() < 1e-6), "{level}");
    }
    Ok(())
}
