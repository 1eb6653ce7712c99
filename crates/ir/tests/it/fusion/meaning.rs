//! Passes change rounding and never meaning: hidden rows, huge scores, and values that are not finite.

use ir::{
    Array, BinaryOp, Builder, DType, Expr, Graph, Loss, Op, Optimizer, Result, Session,
    SessionOptions, Target, Trainer, Training, UnaryOp, Value,
};
use tilegraph::CompileOptions;

use super::{assert_near, graph_of, input, noise, with};
use crate::support::{each_target, floats};

const FILLS: [f64; 4] = [-3.0, -1e4, f32::MIN as f64, f64::NEG_INFINITY];
const UNBOUNDED: [f32; 3] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// Attention whose queries, keys and values are inputs plus weights of zeros, so that a step of
/// training leaves the gradients of all three in the weights.
fn random_attention(dice: &mut Dice, shape: [usize; 4]) -> Graph {
    let [batch, _, length, _] = shape;
    graph_of(|b| {
        let [q, k, v] = ["q", "k", "v"].map(|name| {
            let given = input(b, name, &shape)?;
            let offset = b.weight(&format!("{name}.offset"), Array::zeros(DType::F32, &shape)?)?;
            b.add(given, offset)
        });
        let real = b.input("real", DType::I64, [batch, 1, 1, length])?;
        let real = b.cast(real, DType::Bool)?;
        let triangle = (0..length * length).map(|at| i64::from(at % length <= at / length));
        let causal = b.constant(Array::from_vec(&[length, length], triangle.collect())?)?;
        let causal = b.cast(causal, DType::Bool)?;
        let both = b.binary(BinaryOp::And, causal, real)?;

        let keys = b.transpose(k?)?;
        let mut scores = b.matmul(q?, keys)?;
        let zero = b.scalar(DType::F32, 0)?;
        // Of two huge addends, the first would swallow a moderate one: that is only rounding.
        let fill = b.scalar(DType::F32, dice.pick(&FILLS))?;
        for _ in 0..1 + dice.below(2) {
            scores = with(b, BinaryOp::Mul, scores, dice.pick(&[1.0, 1.0, 0.5]))?;
            let shown = dice.pick(&[real, causal, causal, both]);
            scores = match dice.below(2) {
                0 => b.select(shown, scores, fill)?,
                _ => b.select(shown, zero, fill).and_then(|mask| b.add(scores, mask))?,
            };
        }
        if dice.below(8) == 0 {
            scores = with(b, BinaryOp::Max, scores, f32::MIN.into())?;
        }
        let mut weights = b.softmax(scores, 3)?;
        if dice.below(2) == 0 {
            let is_nan = b.unary(UnaryOp::IsNan, weights)?;
            weights = b.select(is_nan, zero, weights)?;
        }
        let (y, slope) = (b.matmul(weights, v?)?, input(b, "slope", &shape)?);
        b.mul(y, slope)
    })
}

/// One sequence is padded on the left, and the other is all padding or has none.
fn random_inputs(dice: &mut Dice, shape: [usize; 4]) -> Vec<(&'static str, Array)> {
    let [batch, _, length, size] = shape;
    let padding = [1 + dice.below(length - 1), dice.pick(&[0, length])];
    let real = (0..batch * length).map(|at| i64::from(at % length >= padding[at / length]));
    let mut inputs =
        vec![("real", Array::from_vec(&[batch, 1, 1, length], real.collect()).unwrap())];
    let are_huge = dice.below(4) == 0;
    for name in ["q", "k", "v", "slope"] {
        let mut array = noise(&shape, dice.below(1000) as u64);
        let values = array.as_mut_slice::<f32>().unwrap();
        if are_huge && matches!(name, "q" | "k") {
            // Whole multiples of a power of two, whose products are exact.
            values.iter_mut().for_each(|x| *x = (*x * 3.0).round() * 64.0);
        }
        if matches!(name, "k" | "v") && dice.below(3) == 0 {
            values[dice.pick(&[0, length - 1]) * size] = dice.pick(&UNBOUNDED);
        }
        inputs.push((name, array));
    }
    inputs
}

#[test]
fn random_attention_has_the_same_outputs_and_gradients_with_fusion_on_and_off() {
    // So little memory makes a tile take the keys in several stages.
    let cramped = Target::mk2().with_tiles_per_chip(4).unwrap().to_toml();
    let cramped = Target::from_toml(&cramped.replace("638976", "4096")).unwrap();
    let overflowing = CompileOptions::new().allow_out_of_memory(true).poison(true);
    let tiles = SessionOptions::new().target(cramped).compile_options(overflowing);
    let (mut recognised, mut unbounded) = (0, 0);
    for seed in 0..120 {
        let dice = &mut Dice(seed);
        let shape = [2, 1 + dice.below(2), dice.pick(&[5, 5, 70, 130]), 4];
        let (graph, inputs) = (random_attention(dice, shape), random_inputs(dice, shape));
        let inputs = Vec::from_iter(inputs.iter().map(|(name, array)| (*name, array)));
        let results = |options: &SessionOptions| {
            let mut session = Session::new(&graph, options).unwrap();
            let y = session.run(&inputs).unwrap()["y"].to_f64();
            let rate = shape.iter().product::<usize>() as f64 / 64.0;
            let training = Training::new(Loss::output(), Optimizer::sgd(rate));
            let mut trainer = Trainer::new(&graph, &training, options).unwrap();
            // A loss that is not finite is an error, but only after the update.
            _ = trainer.step(&inputs);
            let moved = ["q", "k", "v"].map(|it| trainer.read_weight(&format!("{it}.offset")));
            let gradients = moved.into_iter().flat_map(|array| array.unwrap().to_f64());
            // The order of a sum decides whether infinities cancel.
            let gradients = gradients.map(|x| if x.is_finite() { x } else { f64::NAN });
            (y, Vec::from_iter(gradients), session.graph().to_string())
        };
        let plain = results(&SessionOptions::new().fusion(false));
        let options = if seed % 4 == 0 { tiles.clone() } else { each_target()[0].clone() };
        let fused = results(&options);
        let context = format!("seed {seed}\n{}", fused.2);
        assert_near(&fused.0, &plain.0, 1e-3, &context);
        assert_near(&fused.1, &plain.1, 1e-4, &format!("the gradients of {context}"));
        recognised += usize::from(fused.2.contains("Attention"));
        unbounded += usize::from(plain.0.iter().any(|y| !y.is_finite()));
    }
    assert!(recognised == 120 && (20..100).contains(&unbounded), "{recognised}, {unbounded}");
}

#[track_caller]
fn assert_same_with_fusion_off(graph: &Graph, x: &Array, marker: &str) {
    let mut fused = Session::new(graph, &SessionOptions::new()).unwrap();
    let options = SessionOptions::new().fusion(false).sparse_weights(false);
    let mut plain = Session::new(graph, &options).unwrap();
    let listing = fused.graph().to_string();
    assert!(listing.contains(marker), "{listing}");
    let [found, wanted] =
        [&mut fused, &mut plain].map(|it| it.run(&[("x", x)]).unwrap()["y"].to_f64());
    assert_near(&found, &wanted, 1e-5, &listing);
}

#[test]
fn zeros_of_a_sparse_weight_still_meet_what_is_not_finite() {
    let (side, rows) = (256, 8);
    let mut w = noise(&[side, side], 1);
    for (at, value) in w.as_mut_slice::<f32>().unwrap().iter_mut().enumerate() {
        // The first row and the last are all zeros.
        if at % 37 != 0 || !(1..side - 1).contains(&(at / side)) {
            *value = 0.0;
        }
    }
    let mut x = noise(&[rows, side], 2);
    let places = [(0, 0), (1, side - 1), (2, 9), (3, 9), (4, 9), (4, 46), (5, 9), (5, 10)];
    let numbers = [f32::NAN, f32::INFINITY, f32::NAN, f32::NEG_INFINITY].into_iter();
    for ((row, column), number) in places.into_iter().zip(numbers.chain([f32::INFINITY; 4])) {
        x.as_mut_slice().unwrap()[row * side + column] = number;
    }
    let graph = graph_of(|b| {
        let (x, w) = (input(b, "x", &[rows, side])?, b.weight("w", w)?);
        b.matmul(x, w)
    });
    assert_same_with_fusion_off(&graph, &x, "sparse");
}

#[test]
fn recognised_activations_and_norms_treat_infinities_as_their_parts_do() {
    let x = [[1.0, f32::NAN], [1.0, f32::INFINITY], [1.0, f32::NEG_INFINITY], [3.0, -1.0]];
    let x = floats(&[4, 2], x.as_flattened());
    let silu = graph_of(|b| {
        let x = input(b, "x", &[4, 2])?;
        b.unary(UnaryOp::Sigmoid, x).and_then(|gate| b.mul(x, gate))
    });
    assert_same_with_fusion_off(&silu, &x, "Swish");
    let gelu = graph_of(|b| {
        let x = input(b, "x", &[4, 2])?;
        let erf = b.scale(x, 0.5f64.sqrt()).and_then(|scaled| b.unary(UnaryOp::Erf, scaled))?;
        let product = with(b, BinaryOp::Add, erf, 1.0).and_then(|gate| b.mul(x, gate))?;
        b.scale(product, 0.5)
    });
    assert_same_with_fusion_off(&gelu, &x, "GeluErf");
    for is_centred in [false, true] {
        let mean = |b: &mut Builder, x| b.mean(x, [1]).and_then(|mean| b.reshape(mean, [4, 1]));
        let norm = graph_of(|b| {
            let mut x = input(b, "x", &[4, 2])?;
            if is_centred {
                x = mean(b, x).and_then(|mean| b.sub(x, mean))?;
            }
            let variance = b.mul(x, x).and_then(|squares| mean(b, squares))?;
            let spread = with(b, BinaryOp::Add, variance, 1e-5)?;
            b.unary(UnaryOp::Sqrt, spread).and_then(|spread| b.div(x, spread))
        });
        assert_same_with_fusion_off(&norm, &x, "Norm");
    }
}

/// Adds the last element of its table, which its `Debug` text leaves out.
#[derive(Debug)]
struct AddLast(Array);

impl Op for AddLast {
    fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
        Some(&x[0] + *self.0.to_f64().last()?)
    }
}

#[test]
fn operators_that_only_print_alike_are_neither_merged_nor_outlined_together() {
    let add = |b: &mut Builder, x: Value, last: f32| -> Result<Value> {
        b.apply_one(AddLast(floats(&[40], &[&[0.0; 39][..], &[last]].concat())), &[x])
    };
    let graph = graph_of(|b| {
        let x = input(b, "x", &[1])?;
        let (one, ten) = (add(b, x, 1.0)?, add(b, x, 10.0)?);
        let sum = b.add(one, ten)?;
        [100.0, 1000.0].into_iter().try_fold(sum, |sum, last| add(b, sum, last))
    });
    for options in each_target() {
        let mut session = Session::new(&graph, &options.outline_threshold(-1.0)).unwrap();
        let y = session.run(&[("x", &floats(&[1], &[0.0]))]).unwrap();
        assert_eq!(y["y"].to_f64(), [1111.0]);
    }
}

/// Attention of `x` to itself, where `hides` is given the positions of the queries and of the keys.
fn masked_by_position(
    length: usize,
    hides: fn(&mut Builder, [Value; 2]) -> Result<Value>,
) -> Graph {
    graph_of(|b| {
        let x = input(b, "x", &[1, 1, length, 4])?;
        let positions = [b.iota(DType::I64, [length, 1])?, b.iota(DType::I64, [length])?];
        let (hidden, scores) =
            (hides(b, positions)?, b.transpose(x).and_then(|keys| b.matmul(x, keys))?);
        let (lowest, zero) = (b.scalar(DType::F32, f32::MIN)?, b.scalar(DType::F32, 0)?);
        let scores = b.select(hidden, lowest, zero).and_then(|mask| b.add(scores, mask))?;
        b.softmax(scores, 3).and_then(|weights| b.matmul(weights, x))
    })
}

#[test]
fn a_causal_mask_is_known_by_its_structure_at_any_length() -> Result<()> {
    type Hides = fn(&mut Builder, [Value; 2]) -> Result<Value>;
    let masks: [(bool, Hides); 6] = [
        (true, |b, [query, key]| b.binary(BinaryOp::Greater, key, query)),
        (true, |b, [query, key]| {
            b.sub(query, key).and_then(|gap| with(b, BinaryOp::Less, gap, 0.0))
        }),
        (false, |b, [query, key]| b.binary(BinaryOp::GreaterEqual, key, query)),
        (false, |b, [query, key]| {
            b.sub(key, query).and_then(|gap| with(b, BinaryOp::Greater, gap, 1.0))
        }),
        // These two agree with a causal mask along the first row and the first column.
        (false, |b, [query, key]| {
            b.add(query, query).and_then(|twice| b.binary(BinaryOp::Greater, key, twice))
        }),
        (false, |b, [query, key]| {
            let product = b.mul(query, key).and_then(|product| b.add(product, query))?;
            b.binary(BinaryOp::Greater, key, product)
        }),
    ];
    for (number, (is_causal, hides)) in masks.into_iter().enumerate() {
        assert_same_with_fusion_off(
            &masked_by_position(40, hides),
            &noise(&[1, 1, 40, 4], 1),
            "Attention",
        );
        // No mask of this length could be made.
        let mut text = String::new();
        Session::show_passes(
            &masked_by_position(200_000, hides),
            &SessionOptions::new(),
            |_, graph, _| {
                text = graph.to_string();
            },
        )?;
        assert_eq!(
            [text.contains("causal"), !text.contains("200000, 200000")],
            [is_causal; 2],
            "{number}: {text}"
        );
    }
    Ok(())
}
