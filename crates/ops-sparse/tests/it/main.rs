//! Tests of the public API.

mod host;
mod patterns;
mod products;
mod refusals;

use ops_elementwise::cast;
use ops_sparse::Coo;
use proptest::prelude::*;
use tilegraph::{
    CompileOptions, DType, Engine, Graph, HostRead, Sequence, SimdLevel, Target, Tensor,
};

fn config(cases: u32) -> ProptestConfig {
    let rng_seed = prop::test_runner::RngSeed::Fixed(5);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

/// A machine whose exchange is worth planning round even for small matrices.
fn tiles(count: usize) -> Target {
    Target::mk2().with_tiles_per_chip(count).unwrap()
}

fn targets() -> impl Strategy<Value = Target> {
    let hosts = SimdLevel::available().map(|level| Target::host().with_simd(level));
    prop::sample::select(Vec::from_iter(hosts.chain([1, 2, 5, 16, 60].map(tiles))))
}

/// The same number below 2^16 for the same arguments.
fn hash(seed: usize, at: usize) -> usize {
    let mixed = ((seed << 32) + at + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 48
}

/// Multiples of 1/8 that are not zero. Every type holds them, and their sums are exact in `f32`.
fn numbers(seed: usize, len: usize) -> Vec<f64> {
    (0..len).map(|at| (hash(seed, at) % 16) as f64 / 4.0 - 1.875).collect()
}

/// A matrix with blocks at these positions.
fn matrix(
    shape: [usize; 2],
    block: usize,
    positions: impl IntoIterator<Item = [usize; 2]>,
) -> Coo<f64> {
    let (rows, columns): (Vec<_>, Vec<_>) =
        positions.into_iter().map(|[i, j]| (i as u32, j as u32)).unzip();
    let values = numbers(7, rows.len() * block * block);
    Coo::from_blocks(shape, [block; 2], rows, columns, values).unwrap()
}

/// The dense product of `[m, k]` and `[k, n]`.
fn multiply(lhs: &[f64], rhs: &[f64], [m, k, n]: [usize; 3]) -> Vec<f64> {
    (0..m * n).map(|at| (0..k).map(|i| lhs[at / n * k + i] * rhs[i * n + at % n]).sum()).collect()
}

fn transposed(values: &[f64], [rows, columns]: [usize; 2]) -> Vec<f64> {
    (0..values.len()).map(|at| values[at % rows * columns + at / rows]).collect()
}

/// A graph and its program.
struct Rig {
    graph: Graph,
    program: Sequence,
}

impl Rig {
    fn new(target: Target) -> Self {
        Self { graph: Graph::new(target), program: Sequence::new() }
    }

    fn tensor(&mut self, dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
        let exact = self.graph.add_constant(shape, values, "x").unwrap();
        cast(&mut self.graph, &exact, dtype, &mut self.program, "x").unwrap()
    }

    /// A handle that reads `f64`s.
    fn output(&mut self, tensor: &Tensor) -> HostRead {
        let wide = cast(&mut self.graph, tensor, DType::F64, &mut self.program, "wide").unwrap();
        self.graph.host_read(&wide, "result").unwrap()
    }

    fn engine(self) -> Engine {
        let options = CompileOptions::new().poison(true).allow_out_of_memory(true);
        Engine::new(&self.graph.compile_with(self.program, &options).unwrap()).unwrap()
    }
}
