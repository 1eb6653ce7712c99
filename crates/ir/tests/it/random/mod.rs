//! Seeded random graphs give the same bits whichever passes run, and agree with `f64` loops.
//!
//! Set `TILEGRAPH_SEEDS=100..5000` to try more than the few here.

mod program;
mod reference;

use std::ops::Range;
use std::panic::catch_unwind;
use std::rc::Rc;

use ir::{Array, Loss, Optimizer, Result, Session, SessionOptions, Trainer, Training};
use program::{FLAGS, INPUTS, Program, WEIGHTS};
use reference::Given;

use crate::support::{each_target, floats};

/// Square, in row-major order, and exact in `f32` where it is given to a graph.
type Matrix = Rc<[f64]>;

/// Larger values would magnify rounding errors until the reference showed nothing.
const MAX_MAGNITUDE: f64 = 8.0;
const RUNS: usize = 3;
const RATE: f64 = 1.0 / 64.0;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    /// Multiplying by it keeps magnitudes about the same.
    fn matrix(&mut self, size: usize) -> Matrix {
        let unit = 1.4 / 1000.0 / (size as f32).sqrt();
        (0..size * size).map(|_| f64::from((self.below(2001) as f32 - 1000.0) * unit)).collect()
    }
}

fn array(matrix: &Matrix) -> Array {
    floats(&[matrix.len().isqrt(); 2], &Vec::from_iter(matrix.iter().map(|&x| x as f32)))
}

struct Case {
    program: Program,
    runs: [Given; RUNS],
    random: Random,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Random(seed << 32);
        loop {
            let program = Program::new(&mut random);
            let runs = [[true, false], [false, true], [true, true]].map(|flags| Given {
                matrices: [(); 2].map(|()| random.matrix(program.size)),
                flags,
            });
            if runs
                .iter()
                .all(|given| reference::run(&program, &program.weights, given).1 < MAX_MAGNITUDE)
            {
                return Self { program, runs, random };
            }
        }
    }

    fn feed<T>(&self, given: &Given, run: impl FnOnce(&[(&str, &Array)]) -> T) -> T {
        let size = self.program.size;
        let flags = given.flags.map(|flag| floats(&[size], &vec![f32::from(flag); size]));
        let matrices = given.matrices.each_ref().map(array);
        run(&Vec::from_iter(INPUTS.into_iter().zip(&matrices).chain(FLAGS.into_iter().zip(&flags))))
    }
}

/// Each bit of `passes` switches one on.
fn with_passes(options: SessionOptions, passes: u64, seed: u64) -> SessionOptions {
    let on = |bit: u64| passes >> bit & 1 == 1;
    let threshold = [-1.0, -1.0, 1.0][seed as usize % 3];
    options
        .outline_threshold(if on(0) { threshold } else { f64::INFINITY })
        .copy_cost_pruning(threshold > 0.0)
        .in_place(on(1))
        .alias_zero_copy(on(2))
        .fusion(on(3))
}

/// Has `results` run with no pass, with all, and with two opposite choices that go round with the
/// seed. Returns what it gave for each target.
fn agreed(seed: u64, results: impl Fn(&SessionOptions) -> Result<Vec<Array>>) -> [Vec<Array>; 2] {
    each_target().map(|options| {
        let run = |passes: u64| {
            let results = results(&with_passes(options.clone(), passes, seed));
            results.unwrap_or_else(|error| panic!("passes {passes:04b}: {error}"))
        };
        let plain = run(0);
        for passes in [15, 1 + seed % 7, 14 - seed % 7] {
            for (number, (actual, plain)) in run(passes).iter().zip(&plain).enumerate() {
                assert!(
                    actual.as_bytes() == plain.as_bytes(),
                    "passes {passes:04b} change result {number} from {:?} to {:?} with {options:?}",
                    plain.to_f64(),
                    actual.to_f64()
                );
            }
        }
        plain
    })
}

#[track_caller]
fn assert_close(actual: f64, expected: f64, what: &str) {
    let close = (actual - expected).abs() <= 2e-4 * (1.0 + expected.abs());
    assert!(close, "{what} is {actual}, not {expected}");
}

/// Tries every seed, and then names all that failed.
fn for_seeds(usual: Range<u64>, test: fn(u64)) {
    let seeds = std::env::var("TILEGRAPH_SEEDS").map_or(usual, |range| {
        let (start, end) = range.split_once("..").expect("a range, such as 0..100");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let fails = |&seed: &u64| {
        catch_unwind(|| test(seed)).inspect_err(|_| eprintln!("(seed {seed})")).is_err()
    };
    let failed = Vec::from_iter(seeds.filter(fails));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn inference_is_the_same_with_any_passes() {
    for_seeds(0..14, |seed| {
        let case = Case::new(seed);
        let graph = case.program.graph().unwrap();
        let results = agreed(seed, |options| {
            let (mut session, mut results) = (Session::new(&graph, options)?, Vec::new());
            for given in &case.runs {
                let outputs = case.feed(given, |inputs| session.run(inputs))?;
                results.extend(outputs.iter().map(|output| output.1.clone()));
            }
            Ok(results)
        });
        let expected = |given| reference::run(&case.program, &case.program.weights, given).0;
        let expected = Vec::from_iter(case.runs.iter().flat_map(expected));
        for results in results {
            assert_eq!(results.len(), expected.len());
            for (actual, expected) in results.iter().zip(&expected) {
                let pairs = actual.to_f64().into_iter().zip(expected.iter());
                pairs.for_each(|(actual, &expected)| assert_close(actual, expected, "an output"));
            }
        }
    });
}

#[test]
fn training_is_the_same_with_any_passes() {
    for_seeds(0..7, |seed| {
        let mut case = Case::new(seed);
        let graph = case.program.graph().unwrap();
        let plain = Optimizer::sgd(RATE);
        let optimizer =
            [plain, plain.momentum(0.5), plain, Optimizer::adam(RATE / 8.0)][seed as usize % 4];
        let training = Training::new(Loss::squared_error(), optimizer);
        let labels = array(&case.program.constant);
        // For each step: the loss, and then the new weights.
        let results = agreed(seed, |options| {
            let (mut trainer, mut results) =
                (Trainer::new(&graph, &training, options)?, Vec::new());
            for given in &case.runs {
                let step = case.feed(given, |inputs| {
                    trainer.step(&[inputs, &[(Trainer::LABELS, &labels)]].concat())
                })?;
                results.push(Array::from_vec(&[], vec![step.loss()])?);
                WEIGHTS
                    .iter()
                    .try_for_each(|name| trainer.read_weight(name).map(|it| results.push(it)))?;
            }
            Ok(results)
        });

        let program = &case.program;
        for results in results {
            let mut old = program.weights.clone();
            for (given, results) in case.runs.iter().zip(results.chunks(1 + WEIGHTS.len())) {
                let loss = |weights: &[Matrix]| {
                    let y = reference::run(program, weights, given).0.remove(0);
                    let errors =
                        y.iter().zip(program.constant.iter()).map(|(y, label)| (y - label).powi(2));
                    errors.sum::<f64>() / y.len() as f64
                };
                assert_close(results[0].to_f64()[0], loss(&old), "the loss");
                let new = Vec::from_iter(results[1..].iter().map(|it| Matrix::from(it.to_f64())));
                if optimizer == plain {
                    // The step, along a random direction, is the rate times the slope that way.
                    let direction = WEIGHTS.map(|_| case.random.matrix(program.size));
                    let moved = |by: f64| {
                        let shift = |(w, d): (&Matrix, &Matrix)| {
                            w.iter().zip(d.iter()).map(|(w, d)| w + by * d).collect()
                        };
                        loss(&Vec::from_iter(old.iter().zip(&direction).map(shift)))
                    };
                    let [old, new, direction] = [&old[..], &new, &direction]
                        .map(|all| Vec::from_iter(all.iter().flat_map(|it| it.iter().copied())));
                    let taken = (0..old.len()).map(|at| (old[at] - new[at]) * direction[at] / RATE);
                    assert_close(taken.sum(), (moved(1e-6) - moved(-1e-6)) / 2e-6, "the slope");
                }
                old = new;
            }
        }
    });
}
