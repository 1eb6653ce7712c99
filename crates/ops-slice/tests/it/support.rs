//! Random tensors with known values, and running a program on them.

use ops_slice::{OutOfRange, SliceOptions};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tilegraph::{
    CompileOptions, DType, Element, Engine, Executable, Graph, Sequence, SimdLevel, Target, Tensor,
    TileMapping, with_element,
};

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Runs `check` on `count` seeded cases, and names the seed of one that fails.
pub(crate) fn for_cases(count: u64, check: impl Fn(&mut Case) -> Outcome) {
    for seed in 0..count {
        let mut case = Case::new(seed);
        println!("seed {seed} on {}", case.graph.target());
        check(&mut case).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

pub(crate) struct Case {
    rng: TestRng,
    pub(crate) graph: Graph,
    pub(crate) program: Sequence,
}

/// The options that say what an index means, in a form that a reference can read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    pub(crate) policy: OutOfRange,
    pub(crate) from_end: bool,
}

impl Rule {
    pub(crate) fn options(self) -> SliceOptions {
        SliceOptions::new().out_of_range(self.policy).negative_from_end(self.from_end)
    }

    pub(crate) fn absolute(self, index: i64, size: usize) -> i64 {
        if self.from_end && index < 0 { index + size as i64 } else { index }
    }

    pub(crate) fn position(self, index: i64, size: usize) -> Option<usize> {
        match self.absolute(index, size) {
            _ if size == 0 => None,
            index if (0..size as i64).contains(&index) => Some(index as usize),
            _ if self.policy != OutOfRange::Clip => None,
            index => Some(if index < 0 { 0 } else { size - 1 }),
        }
    }
}

impl Case {
    fn new(seed: u64) -> Self {
        let tiles = |tiles| Target::mk2().with_tiles_per_chip(tiles).unwrap();
        let targets =
            [Target::host(), tiles(1), tiles(5), Target::host(), tiles(64), Target::mk2()];
        let levels: Vec<_> = SimdLevel::available().collect();
        let level = levels[seed as usize / targets.len() % levels.len()];
        Self::on(targets[seed as usize % targets.len()].clone().with_simd(level), seed)
    }

    pub(crate) fn on(target: Target, seed: u64) -> Self {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        Self { rng, graph: Graph::new(target), program: Sequence::new() }
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.rng.next_u32() as usize % limit
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub(crate) fn flip(&mut self) -> bool {
        self.below(2) == 0
    }

    pub(crate) fn dtype(&mut self) -> DType {
        self.pick(&DType::ALL[1..])
    }

    pub(crate) fn shape(&mut self, rank: usize) -> Vec<usize> {
        (0..rank)
            .map(|_| if self.below(25) == 0 { 0 } else { self.pick(&[1, 2, 3, 4, 6, 12]) })
            .collect()
    }

    pub(crate) fn rule(&mut self) -> Rule {
        use OutOfRange::{Clip, Error, Skip, Zero};
        Rule { policy: self.pick(&[Error, Skip, Zero, Clip]), from_end: self.flip() }
    }

    /// An index into `size` positions, now and then out of range if the rule allows that.
    pub(crate) fn index(&mut self, size: usize, rule: Rule) -> i64 {
        match rule.policy != OutOfRange::Error && self.below(4) == 0 {
            true => self.below(2 * size + 5) as i64 - size as i64 - 2,
            false => self.below(size.max(1)) as i64,
        }
    }

    /// A writable view that is reversed, permuted, panelled, cut or joined at random.
    fn view(&mut self, dtype: DType, shape: &[usize], depth: usize) -> Outcome<Tensor> {
        if depth == 0 || shape.is_empty() {
            return self.variable(dtype, shape);
        }
        let (dim, mut inner) = (self.below(shape.len()), shape.to_vec());
        let (size, to) = (shape[dim], self.below(shape.len()));
        Ok(match self.below(6) {
            0 => self.view(dtype, shape, depth - 1)?.reverse(dim)?,
            1 => {
                inner.remove(dim);
                inner.insert(to, size);
                self.view(dtype, &inner, depth - 1)?.move_dim(to, dim)?
            }
            2 | 3 => {
                let panels = (2..size).find(|&n| size.is_multiple_of(n)).unwrap_or(1);
                inner[dim] /= panels;
                inner.insert(to, panels);
                self.view(dtype, &inner, depth - 1)?.move_dim(to, dim)?.reshape(shape)?
            }
            4 => {
                inner[dim] += 2;
                self.view(dtype, &inner, depth - 1)?.slice(dim, 1..size + 1)?
            }
            _ => {
                inner[dim] = self.below(size + 1);
                let first = self.view(dtype, &inner, depth - 1)?;
                inner[dim] = size - inner[dim];
                Tensor::concat([&first, &self.view(dtype, &inner, depth - 1)?], dim)?
            }
        })
    }

    fn variable(&mut self, dtype: DType, shape: &[usize]) -> Outcome<Tensor> {
        let tensor = self.graph.add_mapped_variable(dtype, shape, "data")?;
        if !shape.is_empty() && self.flip() {
            let mut cuts: Vec<_> = shape.iter().map(|&size| vec![0, size]).collect();
            for _ in 0..3 {
                let dim = self.below(shape.len());
                cuts[dim].push(self.below(shape[dim] + 1));
                cuts[dim].sort_unstable();
            }
            let tiles = self.graph.tiles();
            let mapping = TileMapping::grid(shape, cuts, |_| self.below(tiles))?;
            self.graph.set_tile_mapping(&tensor, &mapping)?;
        }
        Ok(tensor)
    }

    /// A random view that starts with `values`.
    pub(crate) fn holding(
        &mut self,
        dtype: DType,
        shape: &[usize],
        values: &[f64],
    ) -> Outcome<Tensor> {
        let depth = self.below(4);
        let tensor = self.view(dtype, shape, depth)?;
        self.set(&tensor, values)?;
        Ok(tensor)
    }

    pub(crate) fn set(&mut self, tensor: &Tensor, values: &[f64]) -> Outcome {
        with_element!(tensor.dtype(), T => {
            let values: Vec<T> = values.iter().map(|&x| kernels::Scalar::from(x).to_element()).collect();
            Ok(self.graph.set_initial_value(tensor, &values)?)
        })
    }

    /// Whole numbers that every type holds exactly.
    pub(crate) fn values(&mut self, len: usize) -> Vec<f64> {
        (0..len).map(|_| 1.0 + self.below(120) as f64).collect()
    }

    pub(crate) fn data(&mut self, dtype: DType, shape: &[usize]) -> Outcome<(Tensor, Vec<f64>)> {
        let values = self.values(shape.iter().product());
        Ok((self.holding(dtype, shape, &values)?, values))
    }

    /// A random view of `values`, in any integer type that holds them.
    pub(crate) fn integers(&mut self, shape: &[usize], values: &[i64]) -> Outcome<Tensor> {
        let mut types = vec![DType::I32, DType::I64];
        if values.iter().all(|&x| x >= 0) {
            types.extend([DType::U32, DType::U64]);
        }
        if values.iter().all(|x| (0..128).contains(x)) {
            types.extend([DType::I8, DType::U8, DType::I16, DType::U16]);
        }
        let dtype = self.pick(&types);
        self.holding(dtype, shape, &Vec::from_iter(values.iter().map(|&x| x as f64)))
    }

    pub(crate) fn compile(&self) -> Outcome<Executable> {
        Ok(self.graph.compile_with(
            self.program.clone(),
            &CompileOptions::new().poison(true).allow_out_of_memory(true),
        )?)
    }

    /// The values of `tensor` after one run.
    pub(crate) fn run(&mut self, tensor: &Tensor) -> Outcome<Vec<f64>> {
        fn read<T: Element + Into<kernels::Scalar>>(
            case: &mut Case,
            tensor: &Tensor,
        ) -> Outcome<Vec<f64>> {
            let handle = case.graph.host_read(tensor, "result")?;
            let mut engine = Engine::new(&case.compile()?)?;
            engine.run()?;
            Ok(engine.read::<T>(&handle)?.into_iter().map(|x| x.into().to_f64()).collect())
        }
        with_element!(tensor.dtype(), T => read::<T>(self, tensor))
    }
}

/// Every index of `shape`, in row-major order.
pub(crate) fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |flat: usize| {
        let digit = |dim: usize| flat / shape[dim + 1..].iter().product::<usize>() % shape[dim];
        (0..shape.len()).map(digit).collect()
    })
}

pub(crate) fn flat(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(index).fold(0, |flat, (size, i)| flat * size + i)
}
