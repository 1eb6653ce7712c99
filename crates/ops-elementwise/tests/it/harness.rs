//! Programs on random targets, whose tensors are random views with random tile mappings.

use ops_elementwise::Scalar;
use tilegraph::{
    CompileOptions, DType, Engine, Graph, Sequence, SimdLevel, Target, Tensor, TileMapping,
    with_element,
};

/// SplitMix64.
pub(crate) struct Rng(pub u64);

impl Rng {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((x ^ x >> 31) % bound as u64) as usize
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Up to four dimensions, now and then with one that is empty.
    pub(crate) fn shape(&mut self, most_elements: usize) -> Vec<usize> {
        loop {
            let sizes = [1, 1, 2, 3, 4, 5, 7, 12, 17, 33, 70, 300, 2500];
            let mut shape: Vec<usize> = (0..self.below(5)).map(|_| self.pick(&sizes)).collect();
            if let Some(size) = shape.get_mut(self.below(30)) {
                *size = 0;
            }
            if shape.iter().map(|&size| size.max(1)).product::<usize>() <= most_elements {
                return shape;
            }
        }
    }

    /// Multiples of 1/8 from -8 to 8 that `dtype` holds exactly, or integers up to 64 in size.
    pub(crate) fn values(&mut self, dtype: DType, shape: &[usize]) -> Vec<f64> {
        let mut value = || match self.below(129) as f64 {
            draw if dtype == DType::Bool => draw % 2.0,
            draw if dtype.is_float() => (draw - 64.0) / 8.0,
            draw if dtype.is_signed_integer() => draw - 64.0,
            draw => (draw / 2.0).floor(),
        };
        (0..shape.iter().product()).map(|_| value()).collect()
    }

    pub(crate) fn target(&mut self) -> Target {
        let tiles = self.pick(&[0, 0, 1, 3, 16, 100]);
        let target = Target::mk2().with_tiles_per_chip(tiles).unwrap_or_else(|_| Target::host());
        target.with_simd(self.pick(&Vec::from_iter(SimdLevel::available())))
    }
}

pub(crate) struct Case {
    pub graph: Graph,
    pub program: Sequence,
    pub rng: Rng,
}

impl Case {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng(seed);
        Self::on(rng.target(), rng.0)
    }

    pub(crate) fn on(target: Target, seed: u64) -> Self {
        Self { graph: Graph::new(target), program: Sequence::new(), rng: Rng(seed) }
    }

    /// A random writable view that starts with these values.
    pub(crate) fn tensor(&mut self, dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
        let tensor = self.view(dtype, shape, 3);
        with_element!(dtype, T => {
            let values: Vec<T> = values.iter().map(|&x| Scalar::from(x).to_element()).collect();
            self.graph.set_initial_value(&tensor, &values).unwrap();
        });
        tensor
    }

    /// The values of `outputs` after one run.
    pub(crate) fn run(mut self, outputs: &[&Tensor]) -> Vec<Vec<f64>> {
        let reads = Vec::from_iter(outputs.iter().map(|t| self.graph.host_read(t, "out").unwrap()));
        let options = CompileOptions::new().poison(true).allow_out_of_memory(true);
        let executable = self.graph.compile_with(self.program, &options).unwrap();
        let mut engine = Engine::new(&executable).unwrap();
        engine.run().unwrap();
        let values = reads.iter().zip(outputs).map(|(read, tensor)| {
            with_element!(tensor.dtype(), T => {
                let values = engine.read::<T>(read).unwrap();
                values.into_iter().map(|x| Scalar::from(x).to_f64()).collect()
            })
        });
        values.collect()
    }

    fn view(&mut self, dtype: DType, shape: &[usize], depth: usize) -> Tensor {
        if depth == 0 || shape.is_empty() {
            return self.variable(dtype, shape);
        }
        let (dim, other) = (self.rng.below(shape.len()), self.rng.below(shape.len()));
        let (size, cut) = (shape[dim], self.rng.below(shape[dim] + 1));
        let choice = self.rng.below(9);
        let mut inner = |shape: &[usize]| self.view(dtype, shape, depth - 1);
        let resized = |size| [&shape[..dim], &[size], &shape[dim + 1..]].concat();
        let view = match choice {
            0 => inner(&resized(size + 3)).slice(dim, 1..size + 1),
            1 => inner(&resized(size * 2)).subsample(dim, 2),
            2 => inner(shape).reverse(dim),
            3 => Tensor::concat([&inner(&resized(cut)), &inner(&resized(size - cut))], dim),
            4 | 5 => {
                let mut before = shape.to_vec();
                before.remove(dim);
                before.insert(other, size);
                inner(&before).move_dim(other, dim)
            }
            6 => inner(&Vec::from_iter(shape.iter().rev().copied())).reshape(shape),
            _ => return self.variable(dtype, shape),
        };
        view.unwrap()
    }

    fn variable(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let tensor = self.graph.add_mapped_variable(dtype, shape, "x").unwrap();
        let (rng, tiles, len) = (&mut self.rng, self.graph.tiles(), tensor.len());
        let cuts = |rng: &mut Rng, size: usize, most: usize| {
            let inner = (0..rng.below(most)).map(|_| rng.below(size + 1));
            let mut cuts = Vec::from_iter(inner.chain([0, size]));
            cuts.sort_unstable();
            cuts
        };
        let mapping = match rng.below(3) {
            0 => return tensor,
            1 => TileMapping::grid([len], [cuts(rng, len, 8)], |_| rng.below(tiles)),
            _ => {
                let cuts = Vec::from_iter(shape.iter().map(|&size| cuts(rng, size, 3)));
                TileMapping::grid(shape, cuts, |_| rng.below(tiles))
            }
        };
        self.graph.set_tile_mapping(&tensor, &mapping.unwrap()).unwrap();
        tensor
    }
}

/// The index along each dimension of a row-major position.
pub(crate) fn index_of(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (at, size) in index.iter_mut().zip(shape).rev() {
        (*at, position) = (position % size, position / size);
    }
    index
}

/// `value` as `dtype` holds it. Integers wrap.
pub(crate) fn rounded(value: f64, dtype: DType) -> f64 {
    let exact = if dtype.is_float() { Scalar::from(value) } else { Scalar::from(value as i64) };
    exact.cast(dtype).to_f64()
}

/// Compares to within `tolerance` times the expected size, or 1 if that is more. NaN equals NaN.
#[track_caller]
pub(crate) fn assert_close(found: &[f64], expected: &[f64], tolerance: f64, context: &str) {
    assert_eq!(found.len(), expected.len(), "{context}");
    for (position, (&x, &y)) in found.iter().zip(expected).enumerate() {
        let is_near = y.is_finite() && (x - y).abs() <= tolerance * y.abs().max(1.0);
        assert!(
            x == y || is_near || (x.is_nan() && y.is_nan()),
            "{context}: [{position}] is {x}, not {y}"
        );
    }
}
