//! What a random program means, in plain `f64` loops.

use super::Matrix;
use super::program::{Block, Program, Step};

/// The inputs of one run.
pub(super) struct Given {
    pub(super) matrices: [Matrix; 2],
    pub(super) flags: [bool; 2],
}

struct Interpreter<'a> {
    program: &'a Program,
    globals: &'a [Matrix],
    flags: [bool; 2],
    peak: f64,
}

/// The outputs, and the largest magnitude on the way to them.
pub(super) fn run(program: &Program, weights: &[Matrix], given: &Given) -> (Vec<Matrix>, f64) {
    let globals = [weights, &given.matrices, std::slice::from_ref(&program.constant)].concat();
    let mut interpreter = Interpreter { program, globals: &globals, flags: given.flags, peak: 0.0 };
    (interpreter.block(&program.main, &globals, Vec::new()), interpreter.peak)
}

impl Interpreter<'_> {
    fn block(&mut self, block: &Block, outer: &[Matrix], given: Vec<Matrix>) -> Vec<Matrix> {
        let mut visible = [outer, &given].concat();
        for step in &block.steps {
            let made = self.step(step, &visible);
            self.peak =
                made.iter().flat_map(|x| x.iter()).fold(self.peak, |peak, x| peak.max(x.abs()));
            visible.extend(made);
        }
        block.results.iter().map(|&place| visible[place].clone()).collect()
    }

    fn step(&mut self, step: &Step, v: &[Matrix]) -> Vec<Matrix> {
        let n = self.program.size;
        let pick = |places: &[usize]| Vec::from_iter(places.iter().map(|&place| v[place].clone()));
        let each = |f: &dyn Fn(usize, usize) -> f64| {
            vec![(0..n * n).map(|at| f(at / n, at % n)).collect()]
        };
        let get = |x: usize, row: usize, column: usize| v[x][row * n + column];
        match *step {
            Step::Add(x, y) => each(&|r, c| get(x, r, c) + get(y, r, c)),
            Step::Mul(x, y) => each(&|r, c| get(x, r, c) * get(y, r, c)),
            Step::MatMul(x, y) => each(&|r, c| (0..n).map(|k| get(x, r, k) * get(y, k, c)).sum()),
            Step::Tanh(x) => each(&|r, c| get(x, r, c).tanh()),
            Step::FlatSin(x) => each(&|r, c| get(x, r, c).sin()),
            Step::Softmax(x, dim) => each(&|r, c| {
                let other = |k| if dim == 0 { get(x, k, c) } else { get(x, r, k) };
                1.0 / (0..n).map(|k| (other(k) - get(x, r, c)).exp()).sum::<f64>()
            }),
            Step::Transpose(x) => each(&|r, c| get(x, c, r)),
            Step::Refold(x) => each(&|r, c| v[x][(r * n + c) % 2 * (n * n / 2) + (r * n + c) / 2]),
            Step::Splice { parts, dim: 0, at } => {
                each(&|r, c| get(parts[(r + at) / n], (r + at) % n, c))
            }
            Step::Splice { parts, at, .. } => {
                each(&|r, c| get(parts[(c + at) / n], r, (c + at) % n))
            }
            Step::Row(x, at) => each(&|_, c| get(x, at, c)),
            Step::Sum(x) => each(&|_, c| (0..n).map(|r| get(x, r, c) / 4.0).sum()),
            Step::Bump(x, y) => {
                each(&|r, c| get(x, r, c) + if r == n - 1 { get(y, 0, c) } else { 0.0 })
            }
            Step::Run { routine, ref arguments, .. } => {
                self.block(&self.program.routines[routine], self.globals, pick(arguments))
            }
            Step::If { flag, ref branches } => {
                self.block(&branches[usize::from(!self.flags[flag])], v, Vec::new())
            }
            Step::Loop { count, ref initial, ref round } => {
                (0..count).fold(pick(initial), |carried, number| {
                    self.block(round, v, [each(&|_, _| number as f64 / 10.0), carried].concat())
                })
            }
        }
    }
}
