//! Seeded cases, and a graph that checks its results when it has run.

use ops_conv::{Result, Window};
use tilegraph::{DType, Engine, Graph, Program, Sequence, SimdLevel, Target, Tensor};

pub(crate) struct Choices(pub(crate) u64);

impl Choices {
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    pub(crate) fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// Numbers that every float type holds exactly.
    pub(crate) fn numbers(&mut self, shape: &[usize]) -> Vec<f64> {
        (0..shape.iter().product()).map(|_: usize| self.below(129) as f64 / 64.0 - 1.0).collect()
    }
}

/// A window over a field, with each part in the open.
#[derive(Debug)]
pub(crate) struct Sliding {
    pub(crate) field: Vec<usize>,
    pub(crate) kernel: Vec<usize>,
    pub(crate) strides: Vec<usize>,
    pub(crate) dilations: Vec<usize>,
    pub(crate) padding: [Vec<i64>; 2],
}

impl Sliding {
    pub(crate) fn random(c: &mut Choices) -> Self {
        let rank = c.pick(&[1, 2, 2, 3]);
        let mut each = |options: &[usize]| Vec::from_iter((0..rank).map(|_| c.pick(options)));
        let (kernel, strides) = (each(&[1, 2, 3, 3, 4]), each(&[1, 1, 2, 3]));
        let (dilations, spare) = (each(&[1, 1, 1, 2, 3]), each(&[0, 1, 2, 14 / rank]));
        let padding = [0; 2]
            .map(|_| Vec::from_iter(each(&[0, 1, 1, 2, 3]).iter().map(|&pad| pad as i64 - 1)));
        let field = (0..rank).map(|dim| {
            let span = ((kernel[dim] - 1) * dilations[dim] + 1) as i64;
            (span - padding[0][dim] - padding[1][dim]).max(1) as usize + spare[dim]
        });
        Self { field: field.collect(), kernel, strides, dilations, padding }
    }

    pub(crate) fn window(&self) -> Window {
        let window = Window::new(&self.kernel).strides(&self.strides).dilations(&self.dilations);
        window.padding(&self.padding[0], &self.padding[1])
    }

    /// For each output and then each tap, the position that it reads along every dimension.
    pub(crate) fn positions(&self, output: &[usize]) -> Vec<Vec<Vec<i64>>> {
        let position = |at: &[usize], tap: &[usize], dim: usize| {
            (at[dim] * self.strides[dim] + tap[dim] * self.dilations[dim]) as i64
                - self.padding[0][dim]
        };
        let taps = places(&self.kernel);
        let of_output = |at: &Vec<usize>| {
            taps.iter()
                .map(|tap| (0..at.len()).map(|dim| position(at, tap, dim)).collect())
                .collect()
        };
        places(output).iter().map(of_output).collect()
    }

    /// The row-major number of a position, unless it is padding.
    pub(crate) fn number_of(&self, position: &[i64]) -> Option<usize> {
        position.iter().zip(&self.field).try_fold(0, |number, (&at, &size)| {
            (0..size as i64).contains(&at).then(|| number * size + at as usize)
        })
    }
}

fn places(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |places, &size| {
        places
            .iter()
            .flat_map(|place| (0..size).map(move |at| [&place[..], &[at]].concat()))
            .collect()
    })
}

/// The host at every level, a few tiles, and many.
pub(crate) fn targets() -> Vec<Target> {
    let hosts = SimdLevel::available().map(|level| Target::host().with_simd(level));
    hosts.chain([5, 60].map(|tiles| Target::mk2().with_tiles_per_chip(tiles).unwrap())).collect()
}

pub(crate) struct Bench {
    pub(crate) graph: Graph,
    pub(crate) program: Sequence,
    expected: Vec<(Tensor, Vec<f64>, f64)>,
}

impl Bench {
    pub(crate) fn new(target: &Target) -> Self {
        Self { graph: Graph::new(target.clone()), program: Sequence::new(), expected: Vec::new() }
    }

    /// A row-major tensor of these values.
    pub(crate) fn tensor(
        &mut self,
        dtype: DType,
        shape: &[usize],
        values: &[f64],
    ) -> Result<Tensor> {
        let exact = self.graph.add_constant(shape, values, "values")?;
        let cast = ops_elementwise::Expr::input(0).cast(dtype);
        Ok(ops_elementwise::map(&mut self.graph, &cast, &[&exact], &mut self.program, "operand")?)
    }

    pub(crate) fn copy(&mut self, from: &Tensor, to: Tensor) -> Result<Tensor> {
        self.program.add(Program::copy(from, &to)?);
        Ok(to)
    }

    /// Each element must be within `error`, and what rounding to its type adds.
    pub(crate) fn expect(&mut self, tensor: &Tensor, values: Vec<f64>, error: f64) {
        self.expected.push((tensor.clone(), values, error));
    }

    /// Runs, checks, and returns the results.
    pub(crate) fn check(mut self, threads: usize, case: &str) -> Result<Vec<Vec<f64>>> {
        let (cast, mut reads) = (ops_elementwise::Expr::input(0).cast(DType::F64), Vec::new());
        for (number, (tensor, ..)) in self.expected.iter().enumerate() {
            let wide =
                ops_elementwise::map(&mut self.graph, &cast, &[tensor], &mut self.program, "wide")?;
            reads.push(self.graph.host_read(&wide, &number.to_string())?);
        }
        let mut engine = Engine::with_threads(&self.graph.compile(self.program)?, threads)?;
        engine.run()?;
        let results =
            reads.iter().map(|read| engine.read::<f64>(read)).collect::<Result<Vec<_>, _>>()?;
        for ((tensor, expected, error), got) in self.expected.iter().zip(&results) {
            let rounding = match tensor.dtype() {
                DType::F16 => 1e-3,
                DType::BF16 => 8e-3,
                _ => 2e-7,
            };
            assert_eq!(got.len(), expected.len(), "{tensor} of {case}");
            for (place, (&got, &expected)) in got.iter().zip(expected).enumerate() {
                let is_near =
                    got == expected || (got - expected).abs() <= error + rounding * expected.abs();
                assert!(is_near, "element {place} of {tensor} is {got}, not {expected}, in {case}");
            }
        }
        Ok(results)
    }
}
