//! Random programs on square matrices, and their graphs.

use ir::{Builder, DType, Function, Graph, ReduceOp, Result, UnaryOp, Update, Value, ValueInfo};

use super::{Matrix, Random, array};

pub(super) const WEIGHTS: [&str; 4] = ["w0", "w1", "w2", "w3"];
pub(super) const INPUTS: [&str; 2] = ["x0", "x1"];
pub(super) const FLAGS: [&str; 2] = ["flag0", "flag1"];
/// The weights, the inputs and a constant, which every block sees.
pub(super) const GLOBALS: usize = WEIGHTS.len() + INPUTS.len() + 1;

/// Operands are places in the list of visible matrices, and results are appended to it.
#[derive(Debug)]
pub(super) enum Step {
    Add(usize, usize),
    Mul(usize, usize),
    MatMul(usize, usize),
    Tanh(usize),
    /// The sine, taken in another shape.
    FlatSin(usize),
    Softmax(usize, usize),
    Transpose(usize),
    /// Reshapes to two rows, transposes and reshapes back.
    Refold(usize),
    /// Along `dim`: the first from `at` on, and then the second up to `at`.
    Splice {
        parts: [usize; 2],
        dim: usize,
        at: usize,
    },
    /// One row, broadcast.
    Row(usize, usize),
    /// A quarter of the sum of the rows, broadcast.
    Sum(usize),
    /// Adds the first row of the second to the last row of the first, by scattering.
    Bump(usize, usize),
    /// Runs a routine as a call, or spells it out for the outliner to find.
    Run {
        routine: usize,
        arguments: Vec<usize>,
        as_call: bool,
    },
    If {
        flag: usize,
        branches: [Block; 2],
    },
    /// The block's parameters are a tenth of the round's number, and the carried matrices.
    Loop {
        count: usize,
        initial: Vec<usize>,
        round: Block,
    },
}

#[derive(Debug)]
pub(super) struct Block {
    pub(super) parameters: usize,
    pub(super) steps: Vec<Step>,
    pub(super) results: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Program {
    pub(super) size: usize,
    pub(super) weights: Vec<Matrix>,
    pub(super) constant: Matrix,
    /// Each sees the globals, its parameters and the routines before it.
    pub(super) routines: Vec<Block>,
    /// Its first result depends on a weight.
    pub(super) main: Block,
}

struct Generator<'a> {
    random: &'a mut Random,
    size: usize,
    routines: Vec<Block>,
}

impl Generator<'_> {
    /// Mostly a recent one, so that chains form and values die.
    fn operand(&mut self, visible: usize) -> usize {
        let reach = [1, 2, 3, visible][self.random.below(4)];
        visible - 1 - self.random.below(reach)
    }

    fn operands(&mut self, visible: usize, count: usize) -> Vec<usize> {
        (0..count).map(|_| self.operand(visible)).collect()
    }

    fn block(&mut self, outer: usize, parameters: usize, results: usize, depth: usize) -> Block {
        let (mut visible, mut steps) = (outer + parameters, Vec::new());
        let count = if depth == 0 { 6 + self.random.below(8) } else { self.random.below(6) };
        for _ in 0..count {
            let (step, made) = self.step(visible, depth);
            if let (Step::Run { routine, arguments, as_call }, 0) = (&step, depth) {
                // Layers: the same routine again, on what it has just made.
                let mut again = self.operands(visible + made, arguments.len());
                again[0] = visible;
                let again = Step::Run { routine: *routine, arguments: again, as_call: *as_call };
                steps.extend([step, again]);
                visible += made;
            } else {
                steps.push(step);
            }
            visible += made;
        }
        Block { parameters, steps, results: self.operands(visible, results) }
    }

    /// A step, and the number of its results.
    fn step(&mut self, visible: usize, depth: usize) -> (Step, usize) {
        let [x, y] = [self.operand(visible), self.operand(visible)];
        let (dim, at, many) =
            (self.random.below(2), self.random.below(self.size), 1 + self.random.below(3));
        let step = match self.random.below(if depth < 2 { 24 } else { 21 }) {
            0..=2 => Step::Add(x, y),
            3 => Step::Mul(x, y),
            4..=6 => Step::MatMul(x, self.random.below(visible)),
            7 => Step::Tanh(x),
            8 => Step::FlatSin(x),
            9 => Step::Softmax(x, dim),
            10 => Step::Transpose(x),
            11 => Step::Refold(x),
            12 => Step::Splice { parts: [x, y], dim, at },
            13 => Step::Row(x, at),
            14 => Step::Sum(x),
            15 => Step::Bump(x, y),
            16..=20 if self.routines.is_empty() => Step::Tanh(x),
            16..=20 => {
                let routine = self.random.below(self.routines.len());
                let arguments = self.operands(visible, self.routines[routine].parameters);
                let step = Step::Run { routine, arguments, as_call: dim == 0 };
                return (step, self.routines[routine].results.len());
            }
            21 => {
                let branches = [(); 2].map(|()| self.block(visible, 0, many, depth + 1));
                return (Step::If { flag: dim, branches }, many);
            }
            _ => {
                let (count, initial) = (self.random.below(4), self.operands(visible, many));
                let round = self.block(visible, many + 1, many, depth + 1);
                return (Step::Loop { count, initial, round }, many);
            }
        };
        (step, 1)
    }
}

impl Program {
    pub(super) fn new(random: &mut Random) -> Self {
        let size = [2, 4, 4, 6, 18][random.below(5)];
        let weights = WEIGHTS.map(|_| random.matrix(size)).into();
        let constant = random.matrix(size);
        let mut generator = Generator { random, size, routines: Vec::new() };
        for _ in 0..1 + generator.random.below(3) {
            let [parameters, results] = [3, 2].map(|most| 1 + generator.random.below(most));
            let routine = generator.block(GLOBALS, parameters, results, 1);
            generator.routines.push(routine);
        }
        // The first result draws on several others, so that little of the program is dead.
        let mut main = generator.block(GLOBALS, 0, 2, 0);
        let made = |step: &Step| match step {
            Step::Run { routine, .. } => generator.routines[*routine].results.len(),
            Step::If { branches, .. } => branches[0].results.len(),
            Step::Loop { initial, .. } => initial.len(),
            _ => 1,
        };
        let end = GLOBALS + main.steps.iter().map(made).sum::<usize>();
        main.steps.push(Step::MatMul(end - 1, 0));
        for sum in end..end + 3 {
            main.steps.push(Step::Add(sum, GLOBALS + generator.random.below(end - GLOBALS)));
        }
        main.results.insert(0, end + 3);
        Self { size, weights, constant, routines: generator.routines, main }
    }

    /// The outputs are `y0`, `y1` and `y2`.
    pub(super) fn graph(&self) -> Result<Graph> {
        let (mut b, shape, mut globals) = (Builder::new(), [self.size; 2], Vec::new());
        for (name, values) in WEIGHTS.iter().zip(&self.weights) {
            globals.push(b.weight(name, array(values))?);
        }
        for name in INPUTS {
            globals.push(b.input(name, DType::F32, shape)?);
        }
        globals.push(b.constant(array(&self.constant))?);
        // A trainer takes inputs that have a row for each sample.
        let mut flags = Vec::new();
        for name in FLAGS {
            let rows = b.input(name, DType::F32, [self.size])?;
            let first = b.slice(rows, 0, 0..1)?;
            flags.push(b.cast(first, DType::Bool)?);
        }
        let mut writer = Writer { program: self, globals, flags, functions: Vec::new() };
        for routine in &self.routines {
            let parameters = vec![ValueInfo::new(DType::F32, shape); routine.parameters];
            let function = b.function("routine", &parameters, |b, x| {
                writer.block(b, routine, &writer.globals, x)
            })?;
            writer.functions.push(function);
        }
        for (number, y) in
            writer.block(&mut b, &self.main, &writer.globals, &[])?.into_iter().enumerate()
        {
            b.output(&format!("y{number}"), y)?;
        }
        b.finish()
    }
}

struct Writer<'a> {
    program: &'a Program,
    globals: Vec<Value>,
    flags: Vec<Value>,
    functions: Vec<Function>,
}

impl Writer<'_> {
    fn block(
        &self,
        b: &mut Builder,
        block: &Block,
        outer: &[Value],
        given: &[Value],
    ) -> Result<Vec<Value>> {
        let mut visible = [outer, given].concat();
        for step in &block.steps {
            let made = self.step(b, step, &visible)?;
            visible.extend(made);
        }
        Ok(block.results.iter().map(|&place| visible[place]).collect())
    }

    fn step(&self, b: &mut Builder, step: &Step, v: &[Value]) -> Result<Vec<Value>> {
        let (n, pick) =
            (self.program.size, |places: &[usize]| Vec::from_iter(places.iter().map(|&p| v[p])));
        let result = match *step {
            Step::Add(x, y) => b.add(v[x], v[y]),
            Step::Mul(x, y) => b.mul(v[x], v[y]),
            Step::MatMul(x, y) => b.matmul(v[x], v[y]),
            Step::Tanh(x) => b.unary(UnaryOp::Tanh, v[x]),
            Step::FlatSin(x) => {
                let flat = b.reshape(v[x], [n * n])?;
                let sine = b.unary(UnaryOp::Sin, flat)?;
                b.reshape(sine, [n, n])
            }
            Step::Softmax(x, dim) => b.softmax(v[x], dim),
            Step::Transpose(x) => b.transpose(v[x]),
            Step::Refold(x) => {
                let wide = b.reshape(v[x], [2, n * n / 2])?;
                let tall = b.transpose(wide)?;
                b.reshape(tall, [n, n])
            }
            Step::Splice { parts: [x, y], dim, at } => {
                let parts = [b.slice(v[x], dim, at..n)?, b.slice(v[y], dim, 0..at)?];
                b.concat(&parts, dim)
            }
            Step::Row(x, at) => {
                b.slice(v[x], 0, at..at + 1).and_then(|row| b.broadcast_to(row, [n, n]))
            }
            Step::Sum(x) => {
                let sum = b.reduce(ReduceOp::Add, v[x], [0])?;
                b.scale(sum, 0.25).and_then(|row| b.broadcast_to(row, [n, n]))
            }
            Step::Bump(x, y) => {
                let last = b.full(DType::I64, [1], n as i64 - 1)?;
                b.slice(v[y], 0, 0..1).and_then(|row| b.scatter(Update::Add, v[x], last, row, 0))
            }
            Step::Run { routine, ref arguments, as_call } => {
                return match as_call {
                    true => b.call(&self.functions[routine], &pick(arguments)),
                    false => self.block(
                        b,
                        &self.program.routines[routine],
                        &self.globals,
                        &pick(arguments),
                    ),
                };
            }
            Step::If { flag, branches: [ref then, ref otherwise] } => {
                return b.if_else(
                    self.flags[flag],
                    |b| self.block(b, then, v, &[]),
                    |b| self.block(b, otherwise, v, &[]),
                );
            }
            Step::Loop { count, ref initial, ref round } => {
                return b.repeat(count, &pick(initial), |b, number, carried| {
                    let number = b.cast(number, DType::F32)?;
                    let tenth =
                        b.scale(number, 0.1).and_then(|tenth| b.broadcast_to(tenth, [n, n]))?;
                    self.block(b, round, v, &[&[tenth], carried].concat())
                });
            }
        };
        Ok(vec![result?])
    }
}
