//! Graphs that between them use every operator that can be exported.

use ir::{
    Activation, Array, AttentionOptions, BinaryOp, Builder, DType, Graph, ReduceOp, Reduction,
    Result, UnaryOp, Update, Value, ValueInfo,
};

pub(crate) type Inputs = Vec<(&'static str, Array)>;
pub(crate) type Build = fn(&mut Builder, &mut Inputs) -> Result<()>;

pub(crate) const ALL: &[(&str, Build)] = &[
    ("transformer", transformer),
    ("attention", attention),
    ("branches", branches),
    ("loop", counted_loop),
    ("views", views),
    ("elementwise", elementwise),
    ("rows", rows),
    ("lookups", lookups),
    ("losses", losses),
];

pub(crate) fn make(build: Build) -> Result<(Graph, Inputs)> {
    let (mut b, mut inputs) = (Builder::new(), Vec::new());
    build(&mut b, &mut inputs)?;
    Ok((b.finish()?, inputs))
}

/// Values between -1 and 1 that differ with `seed`.
fn wave(shape: &[usize], seed: usize) -> Result<Array> {
    let values = (0..shape.iter().product()).map(|i: usize| ((i * i + 7 * seed + 1) as f32).sin());
    Ok(Array::from_vec(shape, values.collect())?)
}

fn input(b: &mut Builder, inputs: &mut Inputs, name: &'static str, array: Array) -> Result<Value> {
    let value = b.input(name, array.dtype(), array.shape());
    inputs.push((name, array));
    value
}

fn weight(b: &mut Builder, name: &str, shape: &[usize]) -> Result<Value> {
    b.weight(name, wave(shape, b.graph().weights().count())?)
}

/// An embedding and two blocks, which call one function for their feed-forward parts.
fn transformer(b: &mut Builder, inputs: &mut Inputs) -> Result<()> {
    let ids = input(b, inputs, "ids", Array::from_vec(&[5], vec![3u8, 0, 9, 3, 1])?)?;
    let table = weight(b, "table", &[10, 8])?;
    let mut x = b.gather(table, ids, 0)?;
    let parameters = [[5, 8], [8, 16], [16, 8]].map(|shape| ValueInfo::new(DType::F32, shape));
    let feed_forward = b.function("feed forward", &parameters, |b, given| {
        let hidden = b.matmul(given[0], given[1])?;
        let hidden = b.activation(Activation::GeluErf, hidden)?;
        let y = b.matmul(hidden, given[2])?;
        let y = b.scale(y, 0.25)?;
        Ok(vec![b.add(given[0], y)?])
    })?;
    for layer in 0..2 {
        let mut own = |name: &str, shape: &[usize]| weight(b, &format!("{name}{layer}"), shape);
        let (qkv, up, down) = (own("qkv", &[8, 24])?, own("up", &[8, 16])?, own("down", &[16, 8])?);
        let (scale, bias) = (own("scale", &[8])?, own("bias", &[8])?);
        let normal = b.layer_norm(x, scale, bias, 1e-5)?;
        let qkv = b.matmul(normal, qkv).and_then(|qkv| b.reshape(qkv, [5, 6, 4]))?;
        let qkv = b.permute(qkv, [1, 0, 2])?;
        let [q, k, v] = [0..2, 2..4, 4..6].map(|heads| b.slice(qkv, 0, heads));
        let scores = b.transpose(k?).and_then(|k| b.matmul(q?, k))?;
        let shares = b.scale(scores, 0.5).and_then(|scores| b.softmax(scores, 2))?;
        let attended = b.matmul(shares, v?).and_then(|y| b.permute(y, [1, 0, 2]))?;
        x = b.reshape(attended, [5, 8]).and_then(|attended| b.add(x, attended))?;
        x = b.call(&feed_forward, &[x, up, down])?[0];
    }
    b.output("y", x)
}

/// Ragged sequences with gaps between them, which are known only at run time.
fn attention(b: &mut Builder, inputs: &mut Inputs) -> Result<()> {
    let q = input(b, inputs, "q", wave(&[9, 4, 2], 0)?)?;
    let (k, v) = (weight(b, "k", &[9, 2, 2])?, weight(b, "v", &[9, 2, 3])?);
    let mut table =
        |name, entries: [i32; 3]| input(b, inputs, name, Array::from_vec(&[3], entries.into())?);
    let (offsets, lengths) = (table("offsets", [0, 4, 5])?, table("lengths", [3, 0, 4])?);
    let key_lengths = table("key_lengths", [0, 1, 2])?;
    let mask = b.constant(wave(&[3, 1, 1, 5], 1)?)?;
    let variants = [
        ("plain", AttentionOptions::new()),
        ("causal", AttentionOptions::new().causal(true).scale(0.3).max_length(4)),
        ("masked", AttentionOptions::new().mask(mask)),
        ("cross", AttentionOptions::new().key_sequences(offsets, key_lengths)),
    ];
    for (name, options) in variants {
        b.attention_with(q, k, v, offsets, lengths, &options).and_then(|y| b.output(name, y))?;
    }
    Ok(())
}

fn branches(b: &mut Builder, inputs: &mut Inputs) -> Result<()> {
    let x = input(b, inputs, "x", wave(&[2, 2], 0)?)?;
    let (w, zero) = (weight(b, "w", &[2, 2])?, b.scalar(DType::F32, 0)?);
    let sum = b.reduce(ReduceOp::Add, x, [0, 1])?;
    for (name, comparison) in [("taken", BinaryOp::Greater), ("not_taken", BinaryOp::Less)] {
        let condition = b.binary(comparison, sum, zero)?;
        let results = b.if_else(
            condition,
            |b| Ok(vec![b.matmul(x, w)?, x]),
            |b| b.scale(x, 3.0).map(|y| vec![y, y]),
        )?;
        let both = b.concat(&results, 0)?;
        b.output(name, both)?;
    }
    Ok(())
}

fn counted_loop(b: &mut Builder, inputs: &mut Inputs) -> Result<()> {
    let (x, w) = (input(b, inputs, "x", wave(&[1, 3], 0)?)?, weight(b, "w", &[3, 3])?);
    let last = b.repeat(4, &[x], |b, round, carried| {
        let (product, round) = (b.matmul(carried[0], w)?, b.cast(round, DType::F32)?);
        Ok(vec![b.add(product, round)?])
    })?;
    b.output("y", last[0])
}

fn views(b: &mut Builder, inputs: &mut Inputs) -> Result<()> {
    // Its name is like those that the exporter makes up.
    let x = input(b, inputs, "v1", wave(&[2, 1, 3], 0)?)?;
    let wide = b.broadcast_to(x, [2, 2, 4, 3])?;
    let nothing = b.slice(wide, 2, 1..1).and_then(|nothing| b.reshape(nothing, [3, 0]))?;
    let (count, constant) = (b.iota(DType::I32, [40, 30])?, b.constant(wave(&[3], 1)?)?);
    let outputs = [
        ("v1", x),
        ("again", x),
        ("wide", wide),
        ("nothing", nothing),
        ("count", count),
        ("k", constant),
    ];
    outputs.into_iter().try_for_each(|(name, value)| b.output(name, value))
}

fn elementwise(b: &mut Builder, inputs: &mut Inputs) -> Result<()> {
    use {BinaryOp as B, UnaryOp as U};

    let x = input(b, inputs, "x", wave(&[12], 0)?)?;
    let two = b.scalar(DType::F32, 2)?;
    let (wide, positive) = (b.scale(x, 3.0)?, b.add(x, two)?);
    let (whole, natural) = (b.cast(wide, DType::I32)?, b.cast(positive, DType::U32)?);
    let (above, far) = (b.binary(B::Greater, wide, x)?, b.cast(whole, DType::Bool)?);
    #[rustfmt::skip]
    let unary: [(_, &[_]); 5] = [
        (x, &[U::Asin, U::Acos, U::Atanh, U::Tan, U::Log1p]),
        (positive, &[U::Sqrt, U::Rsqrt, U::Log, U::Acosh, U::Reciprocal]),
        (wide, &[
            U::Abs, U::Neg, U::Sign, U::Square, U::IsFinite, U::IsInf, U::IsNan, U::Ceil, U::Floor,
            U::Trunc, U::RoundEven, U::Exp, U::Exp2, U::Sin, U::Cos, U::Atan, U::Sinh, U::Cosh,
            U::Tanh, U::Asinh, U::Erf, U::Relu, U::Sigmoid, U::HardSigmoid, U::Swish, U::GeluTanh,
            U::Round, U::Cbrt, U::Expm1,
        ]),
        (whole, &[U::BitNot]),
        (above, &[U::Not]),
    ];
    let divisor = b.scalar(DType::I32, -2)?;
    #[rustfmt::skip]
    let binary: [(_, _, &[_]); 6] = [
        (positive, two, &[B::VarianceToInvStdDev, B::InvStdDevToVariance]),
        (whole, whole, &[B::BitXnor]),
        (positive, wide, &[B::Sub, B::Div, B::Rem, B::Max, B::Min, B::Pow, B::GreaterEqual]),
        (whole, divisor, &[B::Mod, B::BitAnd, B::BitOr, B::BitXor, B::Equal, B::LessEqual]),
        (natural, natural, &[B::ShiftLeft, B::ShiftRight]),
        (above, far, &[B::And, B::Or, B::NotEqual, B::Less]),
    ];
    for (x, ops) in unary {
        ops.iter().try_for_each(|&op| b.unary(op, x).and_then(|y| b.output(op.name(), y)))?;
    }
    for (x, y, ops) in binary {
        ops.iter().try_for_each(|&op| b.binary(op, x, y).and_then(|z| b.output(op.name(), z)))?;
    }
    b.binary(B::Mod, positive, wide).and_then(|y| b.output("float_mod", y))?;
    let activations = [
        ("leaky", Activation::LeakyRelu(0.25)),
        ("elu", Activation::Elu(0.5)),
        ("hard_swish", Activation::HardSwish),
        ("softplus", Activation::Softplus),
    ];
    for (name, function) in activations {
        b.activation(function, wide).and_then(|y| b.output(name, y))?;
    }
    b.clamp(wide, x, two).and_then(|y| b.output("clamp", y))?;
    b.select(far, x, two).and_then(|y| b.output("select", y))
}

fn rows(b: &mut Builder, inputs: &mut Inputs) -> Result<()> {
    let x = input(b, inputs, "x", wave(&[2, 4, 3], 0)?)?;
    let (last, channel, one) =
        (weight(b, "a", &[3])?, weight(b, "b", &[4])?, weight(b, "c", &[1])?);
    let half = b.scalar(DType::F32, 0.5)?;
    let large = b.binary(BinaryOp::Greater, x, half)?;
    for &op in ReduceOp::ALL {
        let operand = if matches!(op, ReduceOp::And | ReduceOp::Or) { large } else { x };
        b.reduce(op, operand, [0, 2]).and_then(|y| b.output(&format!("{op:?}"), y))?;
    }
    let outputs = [
        ("cumsum", b.cumsum(x, 1)?),
        ("argmax", b.argmax(x, 1)?),
        ("top", b.top_k(x, 1, 2)?.0),
        ("top_indices", b.top_k(x, 1, 2)?.1),
        ("einsum", b.einsum("bik,bjk->ij", &[x, x])?),
        ("detach", b.detach(x)?),
        ("mean", b.mean(x, [1])?),
        ("log_softmax", b.log_softmax(x, 1)?),
        ("rms", b.rms_norm(x, last, 0.01)?),
        ("broadcast_scale", b.layer_norm(x, one, last, 0.01)?),
        ("group", b.group_norm(x, channel, channel, 2, 0.01)?),
    ];
    outputs.into_iter().try_for_each(|(name, value)| b.output(name, value))
}

fn lookups(b: &mut Builder, inputs: &mut Inputs) -> Result<()> {
    let (table, slices) = (weight(b, "table", &[2, 4, 3])?, weight(b, "slices", &[2, 2, 3])?);
    let indices = input(b, inputs, "indices", Array::from_vec(&[2], vec![-1i32, 1])?)?;
    for update in [Update::Replace, Update::Add, Update::Mul, Update::Max, Update::Min] {
        let y = b.scatter(update, table, indices, slices, 1)?;
        b.output(&format!("{update:?}"), y)?;
    }
    let each = Array::from_vec(&[2, 4, 3], (0..24i64).map(|i| i * i % 7 % 2).collect())?;
    let each = input(b, inputs, "each", each)?;
    (0..3).try_for_each(|dim| {
        let y = b.gather_elements(table, each, dim)?;
        b.output(&format!("elements{dim}"), y)
    })
}

fn losses(b: &mut Builder, inputs: &mut Inputs) -> Result<()> {
    let (x, target) = (input(b, inputs, "x", wave(&[2, 2, 3], 0)?)?, weight(b, "target", &[3])?);
    let labels = input(b, inputs, "labels", Array::from_vec(&[2, 2], vec![2i32, 0, -100, 1])?)?;
    for reduction in [Reduction::Mean, Reduction::Sum, Reduction::None] {
        let outputs = [
            ("l1", b.l1_loss(x, target, reduction)?),
            ("squared_error", b.squared_error_loss(x, target, reduction)?),
            ("cross_entropy", b.cross_entropy_loss(x, labels, reduction)?),
        ];
        for (name, loss) in outputs {
            b.output(&format!("{name}_{reduction:?}"), loss)?;
        }
    }
    Ok(())
}
