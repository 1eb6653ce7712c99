//! PopART's `AliasZeroCopyTest`: one training step of three small models, with every repeat
//! outlined, and a table of the tensors that must and must not share memory with a call's slots.
//!
//! PopART also copies 16 tensors that it could safely alias. Those are left to the analysis here,
//! which must instead copy no more than the best choice does.

use std::collections::HashMap;

use approx::assert_abs_diff_eq;
use ir::{
    AliasReport, Array, Builder, Graph, Loss, Optimizer, Result, SessionOptions, Target, Trainer,
    Training, Transfer, TransferKind, Value,
};
use rand_mt::Mt;
use tilegraph::CompileOptions;
use tilegraph::profile::{Step, StepKind};

use Verdict::{Aliased, Copied, Either};

const SIZE: usize = 8;
const LAMBDA: f64 = 0.26;
const RATE: f64 = 0.321;
const WEIGHTS: [&str; 3] = ["A", "B", "C"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Aliased,
    Copied,
    Either,
}

type Entry = (&'static str, Verdict);

/// The arguments, in any order, and the result. `gT` is the gradient of `T`.
type Call = (&'static [Entry], Entry);

struct Model {
    /// `X1` is `X0` times this weight, where `X0 = A B`.
    second_weight: usize,
    /// Whether the output is `X0 + X1`, and not `X1`.
    adds: bool,
    calls: &'static [Call],
    /// The bytes that calls copy in a step with no aliasing, and with the best.
    bytes: [u64; 2],
}

const TWO_MATMULS: Model = Model {
    second_weight: 2,
    adds: false,
    calls: &[
        (&[("A", Copied), ("B", Copied)], ("X0", Copied)),
        (&[("X0", Either), ("C", Copied)], ("X1", Aliased)),
        (&[("gX1", Either), ("C", Copied), ("X0", Either)], ("gX0", Aliased)),
        (&[("gX0", Copied), ("B", Copied), ("A", Copied)], ("gA", Aliased)),
    ],
    bytes: [1856, 1664],
};

const TWO_MATMULS_ADD: Model = Model {
    second_weight: 2,
    adds: true,
    calls: &[
        (&[("A", Copied), ("B", Copied)], ("X0", Copied)),
        (&[("X0", Either), ("C", Copied)], ("X1", Either)),
        (&[("X0", Either), ("X1", Either)], ("X2", Aliased)),
        (&[("gX2", Either), ("C", Copied), ("X0", Either)], ("gP", Aliased)),
        (&[("gX2", Either), ("gP", Either)], ("gX0", Aliased)),
        (&[("gX0", Either), ("B", Copied), ("A", Copied)], ("gA", Aliased)),
    ],
    bytes: [2048, 1664],
};

const SHARED_WEIGHT: Model = Model {
    second_weight: 1,
    adds: false,
    calls: &[
        (&[("A", Copied), ("B", Aliased)], ("X0", Copied)),
        (&[("X0", Either), ("B", Aliased)], ("X1", Aliased)),
        (&[("gX1", Copied), ("B", Aliased)], ("gX0", Copied)),
        (&[("gX0", Either), ("B", Aliased)], ("gA", Aliased)),
        (&[("gX1", Either), ("X0", Either)], ("gB1", Copied)),
        (&[("gX0", Copied), ("A", Copied)], ("gB2", Aliased)),
    ],
    bytes: [1920, 448],
};

impl Model {
    fn graph(&self, weights: &[Array; 3]) -> Result<Graph> {
        let mut b = Builder::new();
        let named =
            WEIGHTS.iter().zip(weights).map(|(name, values)| b.weight(name, values.clone()));
        let w = named.collect::<Result<Vec<_>>>()?;
        let x0 = b.matmul(w[0], w[1])?;
        let x1 = b.matmul(x0, w[self.second_weight])?;
        let output = if self.adds { b.add(x0, x1)? } else { x1 };
        b.output("output", output)?;
        b.finish()
    }

    /// The loss, and the weights after one step.
    fn reference(&self, weights: &[Array; 3]) -> (f64, [Vec<f64>; 3]) {
        let (old, second) = (weights.each_ref().map(Array::to_f64), self.second_weight);
        let each = |f: &dyn Fn(usize) -> f64| Vec::from_iter((0..SIZE).map(f));
        let times =
            |x: &[f64], w: &[f64]| each(&|j| (0..SIZE).map(|i| x[i] * w[i * SIZE + j]).sum());
        let back =
            |g: &[f64], w: &[f64]| each(&|i| (0..SIZE).map(|j| g[j] * w[i * SIZE + j]).sum());
        let shortcut = f64::from(self.adds);

        let x0 = times(&old[0], &old[1]);
        let x1 = times(&x0, &old[second]);
        let y = each(&|j| x1[j] + shortcut * x0[j]);
        let gy = each(&|j| LAMBDA / SIZE as f64 * y[j].signum());
        let through = back(&gy, &old[second]);
        let gx0 = each(&|i| through[i] + shortcut * gy[i]);

        let mut new = old.clone();
        for (i, ga) in back(&gx0, &old[1]).into_iter().enumerate() {
            new[0][i] -= RATE * ga;
            for j in 0..SIZE {
                new[1][i * SIZE + j] -= RATE * old[0][i] * gx0[j];
                new[second][i * SIZE + j] -= RATE * x0[i] * gy[j];
            }
        }
        (y.iter().map(|y| LAMBDA / SIZE as f64 * y.abs()).sum(), new)
    }

    /// Holds the report to the table. Gradients have no names, so each is known by where it first
    /// appears: as a call's result, or as its one argument that is not yet known.
    fn check_table(&self, graph: &Graph, report: &AliasReport) -> Result<()> {
        let mut known = HashMap::<&str, Value>::new();
        WEIGHTS
            .iter()
            .try_for_each(|name| graph.value(name).map(|it| _ = known.insert(name, it)))?;
        for (site, (arguments, result)) in self.calls.iter().enumerate() {
            let of_kind = |kind| {
                Vec::from_iter(
                    report.transfers().iter().filter(|it| (it.site(), it.kind()) == (site, kind)),
                )
            };
            for (entries, transfers) in
                [(*arguments, of_kind(TransferKind::In)), (&[*result], of_kind(TransferKind::Out))]
            {
                assert_eq!(transfers.len(), entries.len(), "call {site} of\n{graph}\n{report}");
                for &(name, verdict) in entries {
                    let is_it = |it: &&&Transfer| match known.get(name) {
                        Some(&value) => it.value() == value,
                        None => known.values().all(|&value| it.value() != value),
                    };
                    let found = transfers.iter().find(is_it);
                    let found =
                        found.unwrap_or_else(|| panic!("call {site} lacks {name} in\n{graph}"));
                    known.insert(name, found.value());
                    let actual = if found.why_copied().is_some() { Copied } else { Aliased };
                    assert!(
                        [actual, Either].contains(&verdict),
                        "{name} at call {site} of\n{report}"
                    );
                }
            }
        }
        Ok(())
    }

    fn check(&self, target: Target) -> Result<()> {
        let mut random = Mt::new(1013);
        let weights = [1, SIZE, SIZE].map(|rows| {
            let values =
                (0..rows * SIZE).map(|_| (random.next_u32() >> 8) as f32 / (1 << 21) as f32 - 4.0);
            Array::from_vec(&[1, rows, SIZE], values.collect()).unwrap()
        });
        let (graph, (loss, expected)) = (self.graph(&weights)?, self.reference(&weights));
        let training = Training::new(Loss::l1_norm().scale(LAMBDA), Optimizer::sgd(RATE));
        let options = SessionOptions::new()
            .target(target)
            .outline_threshold(-1.0)
            .copy_cost_pruning(false)
            .compile_options(CompileOptions::new().poison(true));

        let mut bits = Vec::new();
        for (aliasing, bytes) in [false, true].into_iter().zip(self.bytes) {
            let mut trainer =
                Trainer::new(&graph, &training, &options.clone().alias_zero_copy(aliasing))?;
            let (session, report) = (trainer.session(), trainer.session().alias_report());
            assert_eq!(report.calls(), self.calls.len() as u64, "{}", session.graph());
            for transfer in report.transfers() {
                let (from, to) = transfer.tensors();
                let aliased = transfer.why_copied().is_none();
                assert_eq!(
                    (from.is_same_view(to), from.intersects(to)),
                    (aliased, aliased),
                    "{transfer}"
                );
            }
            // The compiled program has just those copies, and one of each output to its array.
            let is_copy = |step: &&Step| step.kind == StepKind::Copy;
            let copies = session.profile().steps().iter().filter(is_copy).count();
            let kept = Vec::from_iter(report.transfers().iter().filter(|it| it.copy_bytes() > 0));
            // A call's copies in one direction may share a step.
            let way = |it: &&ir::Transfer| (it.site(), it.kind() == ir::TransferKind::In);
            let fewest = kept.chunk_by(|a, b| way(a) == way(b)).count();
            assert!(
                (fewest..=kept.len() + session.outputs().count()).contains(&copies),
                "{}",
                session.executable()
            );
            if aliasing {
                self.check_table(session.graph(), &report)?;
                assert!(report.call_copy_bytes() <= bytes, "{report}");
            } else {
                assert_eq!(report.call_copy_bytes(), bytes, "{report}");
            }

            assert_abs_diff_eq!(trainer.step(&[])?.loss(), loss, epsilon = 1e-5);
            let new =
                WEIGHTS.iter().map(|name| trainer.read_weight(name)).collect::<Result<Vec<_>>>()?;
            for (actual, expected) in new.iter().zip(&expected) {
                assert_abs_diff_eq!(actual.to_f64()[..], expected[..], epsilon = 1e-5);
            }
            bits.push(Vec::from_iter(new.iter().flat_map(Array::as_bytes).copied()));
        }
        assert!(bits[0] == bits[1], "aliasing changed the weights");
        Ok(())
    }

    fn check_everywhere(&self) -> Result<()> {
        self.check(Target::mk2().with_tiles_per_chip(16)?)?;
        self.check(Target::host())
    }
}

#[test]
fn two_matmuls() -> Result<()> {
    TWO_MATMULS.check_everywhere()
}

#[test]
fn two_matmuls_add() -> Result<()> {
    TWO_MATMULS_ADD.check_everywhere()
}

#[test]
fn shared_weight() -> Result<()> {
    SHARED_WEIGHT.check_everywhere()
}

#[test]
fn the_table_is_whole() {
    let calls =
        [TWO_MATMULS, TWO_MATMULS_ADD, SHARED_WEIGHT].map(|it| it.calls).into_iter().flatten();
    let entries = calls.flat_map(|(arguments, result)| arguments.iter().chain([result]));
    let count = |verdict| entries.clone().filter(|entry| entry.1 == verdict).count();
    assert_eq!([Aliased, Copied, Either].map(count), [14, 22, 16]);
}
