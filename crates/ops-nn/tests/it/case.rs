//! Seeded test cases: a target, a type, and operands in random views and mappings.

use ops_elementwise::Scalar;
use tilegraph::{
    CompileOptions, DType, Engine, Graph, Program, Sequence, SimdLevel, Target, Tensor,
    TileMapping, with_element,
};

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub(crate) struct Case {
    pub(crate) graph: Graph,
    pub(crate) program: Sequence,
    pub(crate) dtype: DType,
    pub(crate) threads: usize,
    seed: usize,
    state: u64,
}

/// A machine whose tiles are so small that modest rows and sequences are done in stages.
pub(crate) fn cramped() -> Target {
    let text = Target::mk2().with_tiles_per_chip(13).unwrap().to_toml();
    let target = Target::from_toml(&text.replace("638976", "4096")).unwrap();
    assert_eq!(target.bytes_per_tile(), Some(4096));
    target
}

/// Runs `test` on `count` cases. Any twelve in a row have every pair of target and type.
pub(crate) fn for_cases(count: usize, test: impl Fn(&mut Case) -> Outcome) {
    let levels = Vec::from_iter(SimdLevel::available());
    let targets = [Target::host(), Target::mk2().with_tiles_per_chip(40).unwrap(), cramped()];
    for seed in 0..count {
        let target = targets[seed % 3].clone().with_simd(levels[seed / 12 % levels.len()]);
        let dtype = [DType::F32, DType::F16, DType::F64, DType::BF16][seed % 4];
        let mut case = Case::new(target, dtype, seed);
        test(&mut case).unwrap_or_else(|error| panic!("{case}: {error}"));
    }
}

impl Case {
    pub(crate) fn new(target: Target, dtype: DType, seed: usize) -> Self {
        let (graph, program, threads) = (Graph::new(target), Sequence::new(), [1, 3][seed % 5 % 2]);
        Self { graph, program, dtype, threads, seed, state: seed as u64 }
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed >> 20) % limit as u64) as usize
    }

    pub(crate) fn flip(&mut self) -> bool {
        self.below(2) == 0
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Values within `range` of zero that the case's type holds exactly.
    pub(crate) fn values(&mut self, len: usize, range: f64) -> Vec<f64> {
        let dtype = self.dtype;
        let unit = (0..len).map(|_| self.below(1 << 20) as f64 / f64::from(1 << 19) - 1.0);
        unit.map(|unit| Scalar::from(unit * range).cast(dtype).to_f64()).collect()
    }

    pub(crate) fn random(&mut self, shape: &[usize], range: f64) -> (Tensor, Vec<f64>) {
        let values = self.values(shape.iter().product(), range);
        (self.tensor(self.dtype, shape, &values), values)
    }

    /// A random view that holds `values`.
    pub(crate) fn tensor(&mut self, dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
        let tensor = self.view(dtype, shape);
        with_element!(dtype, T => {
            let values = Vec::from_iter(values.iter().map(|&x| Scalar::from(x).to_element::<T>()));
            self.graph.set_initial_value(&tensor, &values).unwrap()
        });
        tensor
    }

    pub(crate) fn integers(&mut self, shape: &[usize], values: &[i64]) -> Tensor {
        let signed = values.iter().any(|&value| value < 0);
        let dtype =
            self.pick(&[DType::I32, DType::I64, if signed { DType::I16 } else { DType::U32 }]);
        self.tensor(dtype, shape, &Vec::from_iter(values.iter().map(|&value| value as f64)))
    }

    /// `tensor`, with only `live` positions of `dim` live.
    pub(crate) fn shorten(&mut self, tensor: &Tensor, dim: usize, live: usize) -> Tensor {
        tensor.with_extent(dim, &self.integers(&[], &[live as i64])).unwrap()
    }

    /// A writable view: permuted, reversed, padded or joined, over randomly mapped variables.
    pub(crate) fn view(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let (dim, mut inner) = (self.below(shape.len().max(1)), shape.to_vec());
        let view = match self.below(if shape.is_empty() { 1 } else { 9 }) {
            1 => {
                let size = inner.remove(dim);
                inner.push(size);
                self.view(dtype, &inner).move_dim(shape.len() - 1, dim)
            }
            2 => self.view(dtype, shape).reverse(dim),
            3 => {
                inner[dim] += 3;
                self.view(dtype, &inner).slice(dim, 1..shape[dim] + 1)
            }
            4 => {
                inner[dim] /= 2;
                let first = self.view(dtype, &inner);
                inner[dim] = shape[dim] - inner[dim];
                Tensor::concat([&first, &self.view(dtype, &inner)], dim)
            }
            _ => Ok(self.variable(dtype, shape)),
        };
        view.unwrap()
    }

    fn variable(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let variable = self.graph.add_mapped_variable(dtype, shape, "operand").unwrap();
        if self.flip() {
            let mut cuts = |&size: &usize| vec![0, self.below(size + 1), size];
            let cuts = Vec::from_iter(shape.iter().map(&mut cuts));
            let tiles = self.graph.tiles();
            let mapping = TileMapping::grid(shape, cuts, |_| self.below(tiles)).unwrap();
            self.graph.set_tile_mapping(&variable, &mapping).unwrap();
        }
        variable
    }

    /// Runs the program with poisoned temporaries. Dead positions of `results` come back as zeros.
    pub(crate) fn run<const N: usize>(&mut self, results: [&Tensor; N]) -> Outcome<[Vec<f64>; N]> {
        let (mut program, mut handles) = (self.program.clone(), Vec::new());
        for result in results {
            let copy = self.graph.add_mapped_variable(result.dtype(), result.shape(), "result")?;
            program.add(Program::copy(result, &copy)?);
            handles.push((self.graph.host_read(&copy, "result")?, result.dtype()));
        }
        let options = CompileOptions::new().poison(true).allow_out_of_memory(true);
        let executable = self.graph.compile_with(program, &options)?;
        let mut engine = Engine::with_threads(&executable, self.threads)?;
        engine.run()?;
        Ok(std::array::from_fn(|index| {
            let (handle, dtype) = &handles[index];
            with_element!(*dtype, T => {
                let values = engine.read::<T>(handle).unwrap().into_iter();
                values.map(|value| Scalar::from(value).to_f64()).collect()
            })
        }))
    }

    /// The relative error of one rounding to the case's type, or of a short computation in it.
    pub(crate) fn precision(&self) -> f64 {
        match self.dtype {
            DType::BF16 => 4e-3,
            DType::F16 => 5e-4,
            DType::F32 => 2e-6,
            _ => 1e-13,
        }
    }

    /// Each value must be within the precision, relative to itself and to the largest value.
    #[track_caller]
    pub(crate) fn assert_close(&self, what: &str, found: &[f64], expected: &[f64]) {
        self.assert_within(what, found, expected, self.precision(), 0.0);
    }

    /// Like `assert_close`, where the largest value counts as at least `floor`.
    #[track_caller]
    pub(crate) fn assert_within(
        &self,
        what: &str,
        found: &[f64],
        expected: &[f64],
        tolerance: f64,
        floor: f64,
    ) {
        assert_eq!(found.len(), expected.len(), "{self}: {what}");
        let largest = expected.iter().filter(|x| x.is_finite()).fold(floor, |a, x| a.max(x.abs()));
        for (at, (&found, &expected)) in found.iter().zip(expected).enumerate() {
            let near = (found - expected).abs() <= tolerance * (expected.abs() + largest);
            let same = found == expected || (found.is_nan() && expected.is_nan());
            assert!(
                same || (near && expected.is_finite()),
                "{self}: {what}[{at}] is {found}, not {expected}"
            );
        }
    }

    /// Compares some elements of `grad` with central differences of `weights · function(x)`. It
    /// allows for a few roundings of terms as large as `floor`, and for the differences' own error.
    #[track_caller]
    pub(crate) fn assert_gradient(
        &mut self,
        what: &str,
        (grad, floor): (&[f64], f64),
        (x, weights): (&[f64], &[f64]),
        function: impl Fn(&[f64]) -> Vec<f64>,
    ) {
        const STEP: f64 = 1e-5;
        assert_eq!(grad.len(), x.len(), "{self}: {what}");
        let (mut found, mut expected, mut x) = (Vec::new(), Vec::new(), x.to_vec());
        for _ in 0..x.len().min(8) {
            let at = self.below(x.len());
            let centre = x[at];
            let [above, below] = [STEP, -STEP].map(|step| {
                x[at] = centre + step;
                function(&x)
            });
            x[at] = centre;
            let changes = above.iter().zip(below).zip(weights).map(|((a, b), w)| (a - b) * w);
            expected.push(changes.sum::<f64>() / (2.0 * STEP));
            found.push(grad[at]);
        }
        self.assert_within(what, &found, &expected, (3.0 * self.precision()).max(1e-6), floor);
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let target = self.graph.target();
        write!(f, "case {} ({} on {target}, {})", self.seed, self.dtype, target.simd())
    }
}

/// The flat positions of each row along `dim` of `shape`.
pub(crate) fn rows_along(shape: &[usize], dim: usize) -> Vec<Vec<usize>> {
    let (outer, inner): (usize, usize) =
        (shape[..dim].iter().product(), shape[dim + 1..].iter().product());
    let row = |row: usize| {
        (0..shape[dim]).map(move |i| (row / inner * shape[dim] + i) * inner + row % inner)
    };
    (0..outer * inner).map(|number| row(number).collect()).collect()
}

/// The log-softmax of each of `rows`, and zeros elsewhere.
pub(crate) fn log_softmax(x: &[f64], rows: &[Vec<usize>]) -> Vec<f64> {
    let mut y = vec![0.0; x.len()];
    for row in rows {
        let maximum = row.iter().map(|&at| x[at]).fold(f64::NEG_INFINITY, f64::max);
        let log_sum = row.iter().map(|&at| (x[at] - maximum).exp()).sum::<f64>().ln();
        row.iter().for_each(|&at| y[at] = x[at] - maximum - log_sum);
    }
    y
}
