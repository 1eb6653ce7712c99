//! Running at any shapes, and on packed tokens.

use std::ops::Range;

use ir::{
    Array, AttentionOptions, Builder, DType, Fetch, Graph, NamedArrays, ReduceOp, Result, Runner,
    RunnerOptions, Session, SessionOptions, Size, Value, ValueInfo,
};

use crate::support::{each_target, floats};

const HEADS: usize = 2;
const SIZE: usize = 4;
const WIDTH: usize = HEADS * SIZE;
const WORDS: usize = 11;
const POSITIONS: usize = 40;

/// What follows the layers.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Head {
    /// Every token's state, as `[length, batch, width]`.
    States,
    FirstToken,
    MaskedMean,
    PlainMean,
}

/// A two-layer encoder.
#[derive(Clone, Copy, Debug)]
struct Encoder {
    head: Head,
    /// Rotates queries and keys by their positions, and adds a bias for each head, query and key.
    relative: bool,
    /// Subtracts the mean of all tokens between the layers.
    mixes: bool,
    /// Multiplies each head's values by one small matrix.
    per_head: bool,
}

const PLAIN: Encoder =
    Encoder { head: Head::States, relative: false, mixes: false, per_head: false };

fn weight(b: &mut Builder, name: &str, shape: &[usize]) -> Result<Value> {
    let seed = name.bytes().fold(1.0, |seed, byte| seed * 1.01 + f32::from(byte));
    let values =
        (0..shape.iter().product()).map(|i: usize| (seed + (i * i % 97) as f32).sin() * 0.6);
    b.weight(name, floats(shape, &Vec::from_iter(values)))
}

impl Encoder {
    fn graph(self, tokens: &ValueInfo) -> Result<Graph> {
        let (b, batch, length) = (&mut Builder::new(), tokens.size(0)?, tokens.size(1)?);
        let one = || Size::from(1);
        let (mask, ids) = (b.input_like("mask", tokens)?, b.input_like("ids", tokens)?);
        let (words, positions) =
            (weight(b, "words", &[WORDS, WIDTH])?, weight(b, "positions", &[POSITIONS, WIDTH])?);
        let (x, positions) = (b.gather(words, ids, 0)?, b.narrow(positions, 0, 0, &length)?);
        let mut x = b.add(x, positions)?;

        let (real, unit) = (b.cast(mask, DType::F32)?, b.scalar(DType::F32, 1)?);
        let bias = b.sub(real, unit).and_then(|hidden| b.scale(hidden, 1e4))?;
        let mut bias = b.reshape_to(bias, [batch.clone(), one(), one(), length.clone()])?;
        let mut turn = None;
        if self.relative {
            let table = weight(b, "relative", &[HEADS, POSITIONS, POSITIONS])?;
            let table =
                b.narrow(table, 1, 0, &length).and_then(|it| b.narrow(it, 2, 0, &length))?;
            bias = b.add(bias, table)?;
            turn = Some(b.slice(positions, 1, 0..SIZE)?);
        }
        for layer in 0..2 {
            x = self.layer(b, &format!("layer{layer}"), x, bias, turn)?;
            if self.mixes && layer == 0 {
                let mean = b.scope("mix", |b| b.mean(x, [0, 1]))?;
                x = b.sub(x, mean)?;
            }
        }
        let y = match self.head {
            Head::States => b.permute(x, [1, 0, 2])?,
            Head::FirstToken => {
                let (first, w) = (b.slice(x, 1, 0..1)?, weight(b, "classifier", &[WIDTH, 3])?);
                b.matmul(first, w)?
            }
            Head::MaskedMean => {
                let real = b.reshape_to(real, [batch, length, one()])?;
                let sum = b.mul(x, real).and_then(|x| b.reduce(ReduceOp::Add, x, [1]))?;
                let count = b.reduce(ReduceOp::Add, real, [1])?;
                b.div(sum, count)?
            }
            Head::PlainMean => b.scope("pool", |b| b.mean(x, [1]))?,
        };
        b.output("y", y)?;
        std::mem::take(b).finish()
    }

    fn layer(
        self,
        b: &mut Builder,
        name: &str,
        x: Value,
        bias: Value,
        turn: Option<Value>,
    ) -> Result<Value> {
        let tokens = b.info(x)?.sizes();
        let by_head = [&tokens[..2], &[HEADS.into(), SIZE.into()]].concat();
        let project = |b: &mut Builder, part: &str, x| {
            let w = weight(b, &format!("{name}.{part}"), &[WIDTH, WIDTH])?;
            b.matmul(x, w)
        };
        let mut qkv = [x; 3];
        for (operand, part) in qkv.iter_mut().zip(["q", "k", "v"]) {
            let mut y = project(b, part, x).and_then(|y| b.reshape_to(y, by_head.clone()))?;
            if self.per_head && part == "v" {
                y = weight(b, &format!("{name}.per_head"), &[SIZE, SIZE])
                    .and_then(|w| b.matmul(y, w))?;
            }
            y = b.permute(y, [0, 2, 1, 3])?;
            if let Some(turn) = turn.filter(|_| part != "v") {
                let halves = [b.slice(y, 3, SIZE / 2..SIZE)?, b.slice(y, 3, 0..SIZE / 2)?];
                let turned = b.concat(&halves, 3).and_then(|swapped| b.mul(swapped, turn))?;
                y = b.add(y, turned)?;
            }
            *operand = y;
        }
        let y = b.padded_attention(qkv, &AttentionOptions::new().mask(bias))?;
        let y = b.permute(y, [0, 2, 1, 3]).and_then(|y| b.reshape_to(y, tokens))?;
        let y = project(b, "out", y)?;
        let (y, scale) = (b.add(x, y)?, weight(b, &format!("{name}.scale"), &[WIDTH])?);
        let y = b.layer_norm(y, scale, scale, 1e-5)?;
        b.name(name, y)
    }

    fn runner(self, options: &RunnerOptions) -> Runner {
        Runner::from_fn(move |inputs| self.graph(&inputs[0].1), options).unwrap()
    }
}

/// A batch, written as a row of `1` for a real token and `0` for padding for each sequence.
struct Batch {
    ids: Array,
    mask: Array,
}

impl Batch {
    fn new(rows: &str) -> Self {
        let mask =
            Vec::from_iter(rows.bytes().filter(|&c| c != b' ').map(|c| i64::from(c == b'1')));
        let shape = [rows.split(' ').count(), mask.len() / rows.split(' ').count()];
        let ids = (0..mask.len()).map(|i| ((i * i + 3 * i) % WORDS) as i64).collect();
        Self {
            ids: Array::from_vec(&shape, ids).unwrap(),
            mask: Array::from_vec(&shape, mask).unwrap(),
        }
    }

    fn inputs(&self) -> [(&str, &Array); 2] {
        [("mask", &self.mask), ("ids", &self.ids)]
    }

    /// The outputs of the graph of this one shape.
    fn expected(&self, encoder: Encoder, options: &SessionOptions) -> Result<NamedArrays> {
        let graph = encoder.graph(&ValueInfo::new(DType::I64, self.ids.shape()))?;
        Session::new(&graph, options)?.run(&self.inputs())
    }

    /// The elements of each padded token of `[length, batch, width]`.
    fn padding(&self) -> impl Iterator<Item = Range<usize>> {
        let (batch, length) = (self.ids.shape()[0], self.ids.shape()[1]);
        let padded = self.mask.to_f64().into_iter().enumerate().filter(|token| token.1 == 0.0);
        padded.map(move |(i, _)| (i % length * batch + i / length) * WIDTH).map(|at| at..at + WIDTH)
    }
}

#[track_caller]
fn assert_close(got: &Array, expected: &Array) {
    assert_eq!(got.shape(), expected.shape());
    for (x, y) in got.to_f64().into_iter().zip(expected.to_f64()) {
        assert!((x - y).abs() <= 2e-5 && (y != 0.0 || x == 0.0), "{x} is not {y}");
    }
}

#[test]
fn shapes_share_a_program_and_give_the_padded_results() -> Result<()> {
    let [host, _] = each_target();
    let host = host.fetch("layer0", Fetch::All);
    let heads =
        [Head::PlainMean, Head::FirstToken].map(|head| Encoder { head, mixes: true, ..PLAIN });
    for encoder in
        [PLAIN, Encoder { relative: true, per_head: true, ..PLAIN }].into_iter().chain(heads)
    {
        let runner = encoder.runner(&RunnerOptions::new().session_options(host.clone()));
        for (rows, compilations) in [
            ("110 101", 1),
            ("11111110 00000000", 1),
            ("11111111111111110", 2),
            ("10", 2),
            ("1110 1100 1111", 2),
            ("1", 3),
        ] {
            let batch = Batch::new(rows);
            let (got, expected) = (runner.run(&batch.inputs())?, batch.expected(encoder, &host)?);
            expected.iter().for_each(|(name, expected)| assert_close(&got[name], expected));
            assert_eq!(runner.compilations(), compilations, "{encoder:?} {rows}");
        }
    }
    Ok(())
}

#[test]
fn packing_keeps_real_positions_and_zeroes_the_rest() -> Result<()> {
    let heads = [Head::FirstToken, Head::MaskedMean].map(|head| Encoder { head, ..PLAIN });
    for options in each_target() {
        let layers = [Encoder { relative: true, ..PLAIN }, Encoder { per_head: true, ..PLAIN }];
        for encoder in [PLAIN].into_iter().chain(layers).chain(heads) {
            let runner = encoder.runner(
                &RunnerOptions::new().session_options(options.clone()).pack_sequences(true),
            );
            let left = if encoder.head == Head::FirstToken { "11110" } else { "00110" };
            for rows in [format!("11111 {left} 10000"), format!("11000 11100 {left}")] {
                let batch = Batch::new(&rows);
                let mut expected = batch.expected(encoder, &each_target()[0])?.take("y")?;
                for token in batch.padding().filter(|_| encoder.head == Head::States) {
                    expected.as_mut_slice::<f32>()?[token].fill(0.0);
                }
                let prepared = runner.prepare(&batch.inputs())?;
                assert_eq!(prepared.why_padded(), None);
                assert_close(&prepared.run()?["y"], &expected);
                assert_eq!(prepared.executable().enumerated_runs(), 0);
            }
            assert_eq!(runner.compilations(), 1);
        }
    }
    Ok(())
}

#[test]
fn what_cannot_be_packed_runs_padded_and_says_why() -> Result<()> {
    let ([host, _], mut reasons) = (each_target(), Vec::new());
    for (encoder, rows) in [
        (PLAIN, "1110 1011"),
        (PLAIN, "1110 0000"),
        (Encoder { head: Head::FirstToken, ..PLAIN }, "1110 0111"),
        (Encoder { head: Head::PlainMean, ..PLAIN }, "1110 1100"),
        (Encoder { mixes: true, ..PLAIN }, "1110 1100"),
    ] {
        let runner = encoder
            .runner(&RunnerOptions::new().session_options(host.clone()).pack_sequences(true));
        let batch = Batch::new(rows);
        let prepared = runner.prepare(&batch.inputs())?;
        assert_close(&prepared.run()?["y"], &batch.expected(encoder, &host)?["y"]);
        reasons.push(prepared.why_padded().unwrap().to_owned());
    }
    insta::assert_snapshot!(reasons.join("\n"));
    Ok(())
}

#[test]
fn a_shared_program_has_room_to_spare_and_keeps_nothing_between_runs() -> Result<()> {
    let (runner, batch) = (PLAIN.runner(&RunnerOptions::new()), Batch::new("11100 11111"));
    let prepared = runner.prepare(&batch.inputs())?;
    let inputs = Vec::from_iter(prepared.graph().inputs().take(2).map(|input| input.1.to_string()));
    assert_eq!(inputs, ["i64[32, 1, 1]"; 2]);
    assert_eq!(prepared.executable().state_bytes(), 0);
    Ok(())
}

#[test]
fn threads_share_one_runner_while_programs_come_and_go() -> Result<()> {
    let runner = PLAIN.runner(&RunnerOptions::new().max_programs(1));
    let batches = ["111", "110 111", "1", "1111111"].map(Batch::new);
    let alone = batches.each_ref().map(|batch| runner.run(&batch.inputs()).unwrap());
    std::thread::scope(|scope| {
        for thread in 0..3 {
            let (runner, batches, alone) = (&runner, &batches, &alone);
            scope.spawn(move || {
                for turn in (thread..thread + 8).map(|turn| turn % batches.len()) {
                    assert_eq!(runner.run(&batches[turn].inputs()).unwrap()["y"], alone[turn]["y"]);
                }
            });
        }
    });
    Ok(())
}

#[test]
fn the_program_used_longest_ago_makes_way_and_weights_load_once() -> Result<()> {
    static LOADS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let build = |inputs: &[(&str, ValueInfo)]| {
        let mut b = Builder::new();
        let load = || {
            Ok(floats(
                &[1],
                &[LOADS.fetch_add(1, std::sync::atomic::Ordering::Relaxed) as f32 + 3.0],
            ))
        };
        let w = b.weight("w", ir::Data::deferred(DType::F32, [1], load))?;
        let y = b.input("x", DType::F32, inputs[0].1.shape()).and_then(|x| b.mul(x, w))?;
        b.output("y", y)?;
        b.finish()
    };
    let runner = Runner::from_fn(build, &RunnerOptions::new().max_programs(2))?;
    for (len, compilations) in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4), (0, 5)] {
        let outputs = runner.run(&[("x", &floats(&[len], &vec![2.0; len]))])?;
        assert_eq!(outputs["y"], floats(&[len], &vec![6.0; len]));
        assert_eq!(runner.compilations(), compilations);
    }
    Ok(())
}
