//! What a runner rewrites in convolutional networks, against the same graphs run as they are written.

use ir::{
    Array, BinaryOp, Builder, DType, Data, Graph, Result, Runner, RunnerOptions, Session,
    SessionOptions, UnaryOp, Value, Window,
};

const CHANNELS: usize = 12;

fn weight(b: &mut Builder, name: &str, shape: &[usize]) -> Result<Value> {
    let seed = name.bytes().map(u64::from).sum();
    b.weight(name, Data::uniform(DType::F32, shape, 0.5..1.5, seed)?)
}

fn convolved(b: &mut Builder, shape: &[usize]) -> Result<Value> {
    let (x, kernel) =
        (b.input("x", DType::F32, shape)?, weight(b, "kernel", &[CHANNELS, 3, 3, 3])?);
    b.convolution(x, kernel, None, &Window::new([3, 3]), 1)
}

/// Runs each shape both ways, and gives the steps of the runner's last program.
fn check(build: fn(&mut Builder, &[usize]) -> Result<Value>) -> Result<String> {
    let graph = move |shape: &[usize]| -> Result<Graph> {
        let mut b = Builder::new();
        build(&mut b, shape).and_then(|y| b.output("y", y))?;
        b.finish()
    };
    let runner = Runner::from_fn(move |inputs| graph(inputs[0].1.shape()), &RunnerOptions::new())?;
    let mut listing = String::new();
    for shape in (5..12).map(|side| [1 + side % 2, 3, side, 9]) {
        let x: Array = Data::uniform(DType::F32, shape, -1.0..1.0, 1)?.load()?.into_owned();
        let plain = Session::new(&graph(&shape)?, &SessionOptions::new().fusion(false))?
            .run(&[("x", &x)])?;
        let prepared = runner.prepare(&[("x", &x)])?;
        for (got, expected) in prepared.run()?["y"].to_f64().into_iter().zip(plain["y"].to_f64()) {
            let is_same = got == expected || got.is_nan() && expected.is_nan();
            assert!(
                is_same || (got - expected).abs() < 3e-5 * expected.abs().max(1.0),
                "{got}, not {expected}"
            );
        }
        listing = prepared.executable().to_string();
    }
    Ok(listing)
}

fn batch_norm(b: &mut Builder, x: Value, epsilon: f64) -> Result<Value> {
    let [mean, variance, shift] =
        ["mean", "variance", "shift"].map(|it| weight(b, it, &[CHANNELS, 1, 1]));
    let variance = b.scale(variance?, epsilon)?;
    let factor =
        b.unary(UnaryOp::Sqrt, variance).and_then(|it| b.unary(UnaryOp::Reciprocal, it))?;
    let y = b.sub(x, mean?).and_then(|y| b.mul(factor, y))?;
    b.add(y, shift?)
}

#[test]
fn a_batch_norm_folds_into_the_weights() -> Result<()> {
    let listing = check(|b, shape| convolved(b, shape).and_then(|y| batch_norm(b, y, 1.0)))?;
    assert!(listing.contains("kernel (precomputed"), "{listing}");
    Ok(())
}

#[test]
fn an_infinite_factor_or_a_second_reader_keeps_the_weights() -> Result<()> {
    let infinite = check(|b, shape| convolved(b, shape).and_then(|y| batch_norm(b, y, 0.0)))?;
    let shared = check(|b, shape| {
        let y = convolved(b, shape)?;
        batch_norm(b, y, 1.0).and_then(|normal| b.binary(BinaryOp::Max, normal, y))
    })?;
    assert!(![infinite, shared].concat().contains("kernel (precomputed"));
    Ok(())
}

#[test]
fn a_formula_with_a_size_in_it_is_right_for_every_shape() -> Result<()> {
    check(|b, shape| {
        let kernel =
            weight(b, "other", &[2, CHANNELS, 1, 1]).and_then(|it| b.scale(it, shape[2] as f64))?;
        convolved(b, shape).and_then(|y| b.convolution(y, kernel, None, &Window::new([1, 1]), 1))
    })
    .map(drop)
}

#[test]
fn a_group_norm_keeps_the_channels_last() -> Result<()> {
    let direct = check(|b, shape| {
        let (scale, bias) = (weight(b, "scale", &[CHANNELS])?, weight(b, "bias", &[CHANNELS])?);
        convolved(b, shape).and_then(|y| b.group_norm(y, scale, bias, 4, 1e-5))
    })?;
    let as_pytorch_writes_it = check(|b, shape| {
        let (y, scale, bias) =
            (convolved(b, shape)?, weight(b, "scale", &[3])?, weight(b, "bias", &[3])?);
        let image = b.info(y)?.clone();
        let groups = b.reshape(y, [shape[0], 3, image.len() / shape[0] / 3])?;
        b.group_norm(groups, scale, bias, 3, 1e-5).and_then(|y| b.reshape(y, image.shape()))
    })?;
    assert!(direct.contains("ChannelSums") && as_pytorch_writes_it.contains("ChannelSums"));
    Ok(())
}

#[test]
fn reductions_and_gathers_of_an_image_agree_with_those_of_a_plain_copy() -> Result<()> {
    let (shape, options) = ([2, 3, 6, 7], SessionOptions::new());
    let consume = |b: &mut Builder, image: Value| -> Result<()> {
        for dims in [&[2, 3][..], &[0, 2, 3], &[2], &[1, 3]] {
            b.mean(image, dims).and_then(|y| b.output(&format!("mean {dims:?}"), y))?;
        }
        let indices = b.constant(Array::from_vec(&[2, 2], vec![3i64, 0, -1, 1])?)?;
        for dim in 1..4 {
            let y = b.gather(image, indices, dim).and_then(|y| b.unary(UnaryOp::Neg, y))?;
            let y = b.mean(y, [0])?;
            b.output(&format!("gather {dim}"), y)?;
        }
        Ok(())
    };
    let mut b = Builder::new();
    let image = convolved(&mut b, &shape)?;
    consume(&mut b, image)?;
    // An output would be row-major, so it is a copy.
    b.unary(UnaryOp::Abs, image).and_then(|copy| b.output("image", copy))?;
    let x = Data::uniform(DType::F32, shape, 0.0..1.0, 1)?;
    let whole = Session::new(&b.finish()?, &options)?.run(&[("x", &*x.load()?)])?;

    let mut b = Builder::new();
    let image = b.input("image", DType::F32, whole["image"].shape())?;
    consume(&mut b, image)?;
    for (name, plain) in
        Session::new(&b.finish()?, &options)?.run(&[("image", &whole["image"])])?.iter()
    {
        assert_eq!(whole[name].shape(), plain.shape());
        let mut pairs = whole[name].to_f64().into_iter().zip(plain.to_f64());
        assert!(pairs.all(|(x, y)| (x - y).abs() < 1e-5), "{name}");
    }
    Ok(())
}
