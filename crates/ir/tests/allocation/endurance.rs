//! Many runs over changing shapes, from several threads on one runner.

use std::time::Instant;

use anyhow::Result;
use ir::{Array, Model, Runner, RunnerOptions};

use crate::counting::{live_blocks, live_bytes, measure};
use crate::models::{Kind, Row, WIDTH, WORDS};

const THREADS: usize = 4;
const ROUNDS: usize = 10;
const LAYERS: usize = 1;
/// Runs that overlap each take an arena, of whole huge pages, and may first do so at any time.
const ARENA_BYTES: usize = 4 << 20;
/// Of each element, which a norm has brought to a size of about 1.
const TOLERANCE: f64 = 1e-4;

/// One model, at many shapes.
#[derive(Clone, Copy)]
struct Trial {
    kind: Kind,
    programs: usize,
    max_batch: usize,
    max_length: usize,
    runs: usize,
}

pub(crate) fn changing_shapes_keep_memory_flat(runs: Option<usize>) -> Result<()> {
    let trial = |kind, [programs, max_batch, max_length, runs]: [usize; 4]| Trial {
        kind,
        programs,
        max_batch,
        max_length,
        runs,
    };
    // The mixer needs two programs for each length: one for a batch of 1, and one for any other.
    let trials = match runs {
        Some(runs) => {
            [trial(Kind::Encoder, [32, 8, 72, runs]), trial(Kind::Mixer, [18, 4, 10, runs])]
        }
        None => [trial(Kind::Encoder, [1, 2, 12, 120]), trial(Kind::Mixer, [4, 2, 3, 200])],
    };
    trials.iter().try_for_each(|trial| trial.run(runs.is_some()))
}

/// A number below `bound`, from a linear congruential generator.
fn draw(state: &mut u64, bound: usize) -> usize {
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    (*state >> 33) as usize % bound
}

/// Whether the second half stays within a quarter, and `slack`, of the first.
fn is_flat(figures: [usize; ROUNDS], slack: usize) -> bool {
    let (early, late) = figures.split_at(ROUNDS / 2);
    let most = early.iter().max().unwrap();
    late.iter().all(|&figure| figure < most + most / 4 + slack)
}

/// Some tokens, and the answer for them.
type Sequence = (Vec<i64>, Vec<Row>);

impl Trial {
    fn run(&self, prints: bool) -> Result<()> {
        let model = Model::from_bytes(self.kind.file(LAYERS))?;
        let runner = Runner::new(&model, &RunnerOptions::new().max_programs(self.programs))?;
        let (sequences, start) = (self.sequences(), Instant::now());
        let round = |round: usize| {
            std::thread::scope(|scope| {
                let threads: [_; THREADS] = std::array::from_fn(|thread| {
                    let (runner, sequences) = (&runner, &sequences);
                    scope.spawn(move || {
                        self.serve(runner, sequences, (round * THREADS + thread) as u64)
                    })
                });
                threads
                    .into_iter()
                    .try_fold(0.0, |worst: f64, it| it.join().unwrap().map(|e| worst.max(e)))
            })
        };
        // What is made once in a process is made in a first round.
        round(ROUNDS)?;
        self.check_sharing(&runner)?;
        let (before, compiled_before) = (live_bytes(), runner.compilations());
        let (mut peaks, mut blocks, mut worst) = ([0; ROUNDS], [0; ROUNDS], 0.0f64);
        for number in 0..ROUNDS {
            let held = live_bytes();
            let (error, usage) = measure(|| round(number));
            (peaks[number], blocks[number]) = (held + usage.peak, live_blocks());
            worst = worst.max(error?);
        }
        let compilations = runner.compilations() - compiled_before;
        runner.clear();
        let (left, shapes) =
            (live_bytes().saturating_sub(before), self.max_batch * self.max_length);
        let report = format!(
            "{:?}: {} runs of {shapes} shapes on {THREADS} threads in {:.1?}, with {compilations} \
             compilations; the largest error is {worst:.1e}\n  peak KiB in each tenth: {:?}\n  \
             allocations held after each: {blocks:?}\n  bytes left once the runner is cleared: {left}",
            self.kind,
            self.runs,
            start.elapsed(),
            peaks.map(|peak| peak >> 10),
        );
        if prints {
            println!("{report}");
        }
        assert!(is_flat(blocks, 0) && is_flat(peaks, THREADS * ARENA_BYTES), "{report}");
        // A leak of one small allocation in each run would be more.
        assert!(left < 4 * self.runs, "{report}");
        assert!(self.kind == Kind::Encoder || compilations > shapes as u64, "{report}");
        Ok(())
    }

    /// Checks that lengths share a program or not, as the kind says. It leaves the runner clear.
    fn check_sharing(&self, runner: &Runner) -> Result<()> {
        runner.clear();
        let before = runner.compilations();
        for length in 2..5 {
            let ones = Array::from_vec(&[1, length], vec![1i64; length])?;
            runner.run(&[("ids", &ones), ("mask", &ones)])?;
        }
        assert_eq!(runner.compilations() - before, if self.kind == Kind::Encoder { 1 } else { 3 });
        runner.clear();
        Ok(())
    }

    /// Three for each length, the shortest first.
    fn sequences(&self) -> Vec<[Sequence; 3]> {
        let mut state = 1;
        let mut sequence = |length| {
            let ids = Vec::from_iter((0..length).map(|_| draw(&mut state, WORDS) as i64));
            let answer = self.kind.reference(LAYERS, &ids);
            (ids, answer)
        };
        (1..=self.max_length).map(|length| [length; 3].map(&mut sequence)).collect()
    }

    /// One thread's share of a round, on ragged batches. Returns the largest error.
    fn serve(&self, runner: &Runner, sequences: &[[Sequence; 3]], mut state: u64) -> Result<f64> {
        let (mut below, mut worst) = (|bound| draw(&mut state, bound), 0.0f64);
        for _ in 0..self.runs.div_ceil(ROUNDS * THREADS) {
            let (batch, length) = (1 + below(self.max_batch), 1 + below(self.max_length));
            let rows = Vec::from_iter((0..batch).map(|_| &sequences[below(length)][below(3)]));
            let padded = |value: fn(i64) -> i64| {
                let row = |ids: &[i64]| {
                    Vec::from_iter((0..length).map(|at| ids.get(at).map_or(0, |&id| value(id))))
                };
                Array::from_vec(&[batch, length], rows.iter().flat_map(|it| row(&it.0)).collect())
            };
            let outputs = runner.run(&[("ids", &padded(|id| id)?), ("mask", &padded(|_| 1)?)])?;
            assert_eq!(outputs["y"].shape(), [batch, length, WIDTH]);
            for (got, (_, answer)) in
                outputs["y"].as_slice::<f32>()?.chunks(length * WIDTH).zip(rows)
            {
                for (&got, expected) in got.iter().zip(answer.as_flattened()) {
                    let error = (f64::from(got) - expected).abs();
                    assert!(error < TOLERANCE, "{got}, not {expected}, in {batch} by {length}");
                    worst = worst.max(error);
                }
            }
        }
        Ok(worst)
    }
}
