//! Packed attention with 1024 features.

use tilegraph::{DType, Engine, Executable, Graph, Target};

use crate::data::{self, Buffer};
use crate::packed_attention::{PackedAttention, Sizes};
use crate::{Prepared, Result};

const TOKENS: usize = 2048;
const FEATURES: usize = 1024;
const OFFSETS: [u32; 8] = [0, 16, 48, 176, 432, 944, 1200, 1712];
const LENGTHS: [u32; 8] = [16, 32, 128, 256, 512, 256, 512, 32];

struct Attention {
    job: PackedAttention,
    engine: Engine,
    x: Buffer<f32>,
    y: Buffer<f32>,
}

/// Building the graph and compiling it for Mk2, which is all that a step does.
struct Compiling(Option<Executable>);

pub(super) fn on_host(threads: usize) -> Result<Box<dyn Prepared>> {
    prepare(Target::host(), threads)
}

pub(super) fn planned_for_mk2(threads: usize) -> Result<Box<dyn Prepared>> {
    prepare(Target::mk2(), threads)
}

pub(super) fn compiling_for_mk2(_threads: usize) -> Result<Box<dyn Prepared>> {
    Ok(Box::new(Compiling(None)))
}

fn compile(target: Target) -> Result<(PackedAttention, Executable)> {
    let mut graph = Graph::new(target);
    let job = PackedAttention::build(
        &mut graph,
        DType::F32,
        &Sizes {
            tokens: TOKENS,
            features: FEATURES,
            sequences: LENGTHS.len(),
            heads: 16,
            max_length: 512,
        },
    )?;
    let executable = graph.compile(job.program.clone())?;
    Ok((job, executable))
}

fn prepare(target: Target, threads: usize) -> Result<Box<dyn Prepared>> {
    let (job, executable) = compile(target)?;
    let mut engine = Engine::with_threads(&executable, threads)?;
    engine.write(&job.qkv_weights, &data::uniform_in(2, FEATURES * 3 * FEATURES, -0.09, 0.1))?;
    engine.write(&job.out_weights, &data::uniform_in(3, FEATURES * FEATURES, -0.09, 0.1))?;
    let (x, y) = (data::uniform(1, TOKENS * FEATURES), Buffer::zeros(TOKENS * FEATURES));
    Ok(Box::new(Attention { job, engine, x, y }))
}

impl Prepared for Attention {
    fn step(&mut self) -> Result<()> {
        let Self { job, engine, x, y } = self;
        engine.write(&job.offsets, &OFFSETS)?;
        engine.write(&job.lengths, &LENGTHS)?;
        Ok(engine.run_with(&mut [job.tokens.bind(x)?, job.output.bind(y)?])?)
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(data::sample(&self.y))
    }
}

impl Prepared for Compiling {
    fn step(&mut self) -> Result<()> {
        self.0 = Some(compile(Target::mk2())?.1);
        Ok(())
    }

    fn sample(&mut self) -> Result<Vec<f64>> {
        Ok(self.0.iter().map(|executable| executable.vertices() as f64).collect())
    }
}
