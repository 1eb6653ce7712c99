//! PopLibs' `ShardedSparseMatMul`: a chain of dynamic sparse products, one on each chip.

use ops_sparse::{Coo, SparseOptions, SparsePlan, SparseProblem, SparseWrite, sparse_dense};
use rand_mt::Mt;
use tilegraph::{
    CloneMethod, DType, Engine, Executable, Graph, HostRead, HostWrite, Sequence, Target, f16,
};

const DENSITY: f64 = 0.1;
/// Upstream's tolerance for each element.
const LOOSE: f64 = 0.1;

/// `[1, m, m]` by `[1, m, n]` in half precision, on each chip in turn.
struct Chain {
    m: usize,
    n: usize,
    executable: Executable,
    matrices: Vec<SparseWrite>,
    input: HostWrite,
    output: HostRead,
}

impl Chain {
    fn compile(target: Target, m: usize, n: usize) -> ops_sparse::Result<Self> {
        let (shards, graph, mut program) =
            (target.chips(), &mut Graph::new(target), Sequence::new());
        // Upstream plans for the mean count, which two draws in five exceed.
        let mean = DENSITY * (m * m) as f64;
        let capacity = (mean + 7.0 * mean.sqrt()) as usize;
        let problem = SparseProblem::new(DType::F16, [1, m, m], n);
        let plan =
            SparsePlan::dynamic(&*graph.on_chip(0)?, &problem, capacity, &SparseOptions::new())?;
        let lhs = (0..shards).map(|chip| plan.create_sparse(&mut *graph.on_chip(chip)?, "lhs"));
        let lhs = lhs.collect::<Result<Vec<_>, _>>()?;
        let mut dense = lhs[0].create_dense(&mut *graph.on_chip(0)?, "rhs")?;
        let input = graph.host_write(&dense, "rhs")?;
        for (chip, lhs) in lhs.iter().enumerate() {
            if chip > 0 {
                dense = graph.copy_to_chip(
                    &dense,
                    chip,
                    CloneMethod::PreserveOrderAndAliases,
                    &mut program,
                    "next",
                )?;
            }
            dense = sparse_dense(&mut *graph.on_chip(chip)?, lhs, &dense, &mut program, "product")?;
        }
        let matrices =
            lhs.iter().map(|lhs| lhs.host_write(graph, "lhs")).collect::<Result<_, _>>()?;
        let output = graph.host_read(&dense, "product")?;
        Ok(Self { m, n, executable: graph.compile(program)?, matrices, input, output })
    }

    /// Checks one draw of the patterns, and returns how many exceeded the nominal count.
    fn check(&self, engine: &mut Engine, seed: u32) -> usize {
        let (Self { m, n, .. }, mut random, mut crowded) = (self, Mt::new(seed), 0);
        let mut unit = || f64::from(random.next_u32()) / 2f64.powi(32);
        let mut expected = Vec::from_iter((0..m * n).map(|_| (unit() - 0.5).signum()));
        engine
            .write(&self.input, &Vec::from_iter(expected.iter().map(|&x| f16::from_f64(x))))
            .unwrap();
        for port in &self.matrices {
            let draw =
                |_| if unit() < DENSITY { f16::from_f64(2.0 * unit() - 1.0).into() } else { 0.0 };
            let dense: Vec<f64> = (0..m * m).map(draw).collect();
            let csr = Coo::from_dense([*m, *m], &dense).unwrap().to_csr().unwrap();
            crowded += usize::from(csr.values().len() as f64 > (DENSITY * (m * m) as f64).ceil());
            port.write(engine, &[csr]).unwrap();
            let dot =
                |at: usize| (0..*m).map(|i| dense[at / n * m + i] * expected[i * n + at % n]).sum();
            expected = (0..m * n).map(dot).collect();
        }
        engine.run().unwrap();

        let (mut error, mut size) = (0f64, 0f64);
        for (actual, expected) in
            engine.read::<f16>(&self.output).unwrap().into_iter().map(f64::from).zip(expected)
        {
            let (difference, magnitudes) =
                ((actual - expected).abs(), [actual.abs(), expected.abs()]);
            let is_close = magnitudes.iter().all(|&x| x < LOOSE)
                || magnitudes.iter().all(|x| difference <= LOOSE * x);
            assert!(is_close, "seed {seed}: {actual} is not {expected}");
            (error, size) = (error + difference * difference, size + expected * expected);
        }
        // Each shard rounds its result once, by at most half an epsilon.
        let tolerance = self.matrices.len() as f64 * f64::from(f16::EPSILON) / 2.0;
        assert!(error.sqrt() <= tolerance * size.sqrt(), "seed {seed}: {}", (error / size).sqrt());
        crowded
    }
}

#[test]
fn any_draw_gives_the_dense_product() {
    let few_tiles = Target::mk2().with_tiles_per_chip(4).unwrap();
    for (target, m, n, seeds) in [
        (Target::mk2(), 16, 16, 100),
        (few_tiles, 16, 16, 100),
        (Target::host(), 16, 16, 30),
        (Target::mk2(), 48, 10, 5),
    ] {
        for shards in 2..=4 {
            let chain = Chain::compile(target.clone().with_chips(shards).unwrap(), m, n).unwrap();
            let mut engine = Engine::new(&chain.executable).unwrap();
            let crowded: usize = (0..seeds).map(|seed| chain.check(&mut engine, seed)).sum();
            assert!(crowded > 0, "no draw exceeded the nominal count");
        }
    }
}

#[test]
fn each_result_crosses_to_the_next_chip_once() {
    for shards in 1..=4 {
        let chain = Chain::compile(Target::mk2().with_chips(shards).unwrap(), 16, 16).unwrap();
        let result_bytes = 16 * 16 * size_of::<f16>();
        assert_eq!(chain.executable.profile().link_bytes(), ((shards - 1) * result_bytes) as u64);
    }
}
