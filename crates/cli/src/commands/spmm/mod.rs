//! `tilegraph spmm`.

mod check;
mod inputs;
mod options;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use formats::{Array, npy};
use ops_sparse::{SparseOptions, SparsePlan, SparseProblem, SparseWrite, sparse_dense};
use tilegraph::{CloneMethod, DType, Graph, HostRead, HostWrite, Sequence, with_element};

use self::inputs::Inputs;
use crate::data::{self, Random};
use crate::files::Files;
use crate::flags::{JobFlags, device_type, ensure_usage};
use crate::job::Job;
use crate::output::warn;

#[derive(Debug, clap::Args)]
pub(crate) struct Spmm {
    /// The sparse matrix, in Matrix Market's format [default: a random one for each shard]
    #[arg(long, value_name = "FILE.mtx")]
    lhs: Option<PathBuf>,
    /// The dense matrix, or a vector, in a .npy or .npz file [default: random signs]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,
    /// Write the product to this file
    #[arg(long, value_name = "FILE.npy", conflicts_with = "compile_only")]
    output: Option<PathBuf>,
    /// The rows and columns of each random matrix [default: 16, or the rows of --rhs]
    #[arg(long, value_name = "M", conflicts_with = "lhs")]
    left_square_matrix_size: Option<usize>,
    /// The chance that a block of a random matrix is stored
    #[arg(long, value_name = "P", default_value_t = 0.1, conflicts_with = "lhs", value_parser = options::proportion)]
    density: f64,
    /// The columns of the random dense matrix
    #[arg(long, value_name = "N", default_value_t = 16, conflicts_with = "rhs")]
    right_matrix_cols: usize,
    /// The chips, each of which multiplies the last one's result [default: 2, or 1 with --lhs]
    #[arg(long, value_name = "N")]
    num_shards: Option<NonZeroUsize>,
    /// The type of the operands and the result: half, bf16 or float [default: half, or float with
    /// --lhs]
    #[arg(long, value_name = "TYPE", value_parser = options::data_type)]
    data_type: Option<DType>,
    /// The side of a stored block: 1, 4, 8 or 16. A matrix that it does not divide is padded
    #[arg(long, value_name = "B", default_value_t = 1, value_parser = options::block_size)]
    block_size: usize,
    /// Whether the pattern is compiled in, or written afterwards [default: dynamic, or static with
    /// --lhs]
    #[arg(long, value_enum)]
    pattern: Option<Pattern>,
    /// The seed of all that is random
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// PopLibs' options, such as {"availableMemoryProportion": 0.4}
    #[arg(long, value_name = "JSON", value_parser = options::parse)]
    matmul_options: Option<options::MatMulOptions>,
    /// PopLibs' name for --tiles
    #[arg(long, value_name = "N", conflicts_with = "tiles")]
    tiles_per_ipu: Option<usize>,
    /// PopLibs' name for the target: Cpu is host, IpuModel21 and Sim21 are c600, and IpuModel2,
    /// Sim2 and Hw are mk2
    #[arg(long, value_name = "NAME", value_parser = device_type, conflicts_with = "target")]
    device_type: Option<&'static str>,
    #[command(flatten)]
    pub(super) job: JobFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Pattern {
    Static,
    Dynamic,
}

/// A chain of products in a graph.
struct Chain {
    plan: SparsePlan,
    program: Sequence,
    matrices: Vec<SparseWrite>,
    input: HostWrite,
    output: HostRead,
}

impl Spmm {
    pub(crate) fn run(mut self, out: &mut dyn Write) -> Result<()> {
        let shards =
            self.num_shards.map_or(if self.lhs.is_some() { 1 } else { 2 }, NonZeroUsize::get);
        self.job.target = self.job.target.take().or(self.device_type.map(PathBuf::from));
        self.job.tiles = self.job.tiles.or(self.tiles_per_ipu);
        let chips = *self.job.ipus.get_or_insert(shards);
        ensure_usage!(chips >= shards, "{shards} shards need a chip each, but --ipus is {chips}");
        Files::new(&self.job)
            .reads(&self.lhs)
            .reads_array(self.rhs.as_ref())
            .check(self.output.as_ref())?;
        let mut graph = Graph::new(self.job.target()?);
        let is_static =
            self.pattern.map_or(self.lhs.is_some(), |pattern| pattern == Pattern::Static);
        let (mut inputs, mut random) = (Inputs::read(&self, shards)?, Random::new(self.seed));
        if is_static {
            inputs.draw_matrices(&mut random)?;
        }

        let mut job = Job::start(&self.job, out);
        let chain = self.build(&mut graph, &inputs, is_static)?;
        job.say(&chain.plan)?;
        let executable = job.compile(&graph, chain.program)?;
        let Some(mut engine) = job.engine(&executable)? else { return job.finish() };

        inputs.draw_matrices(&mut random)?;
        let (dtype, dense) = (inputs.dtype, inputs.dense(&mut random)?);
        let mut result = Array::zeros(dtype, &inputs.output_shape())?;
        let _reference = data::reserve_reference(&[dense.len(), result.len()])?;
        for (shard, port) in chain.matrices.iter().enumerate() {
            port.write(&mut engine, &[inputs.matrix(shard)])?;
        }
        with_element!(dtype, T => engine.write(&chain.input, dense.as_slice::<T>()?)?);
        let stored: usize = (0..shards).map(|shard| inputs.matrix(shard).values().len()).sum();
        job.record("stored_values", stored);
        job.time(&mut engine, Some(2.0 * stored as f64 * inputs.n as f64), |engine| engine.run())?;
        with_element!(dtype, T => engine.read_into(&chain.output, result.as_mut_slice::<T>()?)?);

        let verdict = check::compare(&inputs, &dense, &result);
        job.record("relative_error", verdict.relative_error);
        job.say(&verdict)?;
        if verdict.overflows > 0 {
            warn(format_args!(
                "{} values of the result are not finite in {dtype}",
                verdict.overflows
            ));
        }
        if let Some(path) = self.output.as_ref().filter(|_| verdict.passed()) {
            npy::write(path, &result)?;
        }
        job.finish()?;
        ensure!(verdict.passed(), "the result does not match the f64 reference");
        Ok(())
    }

    /// Each chip has a sparse matrix, and multiplies what the chip before it sends.
    fn build(&self, graph: &mut Graph, inputs: &Inputs, is_static: bool) -> Result<Chain> {
        let options = self.matmul_options.map_or_else(SparseOptions::new, Into::into);
        let problem = SparseProblem::new(inputs.dtype, inputs.padded_shape(), inputs.n)
            .block_size(self.block_size);
        let plan_for = |graph: &Graph, shard| match is_static {
            true => SparsePlan::for_pattern(graph, &problem, &[inputs.matrix(shard)], &options),
            false => SparsePlan::dynamic(graph, &problem, inputs.capacity(), &options),
        };
        let plan = plan_for(&*graph.on_chip(0)?, 0)?;
        let first = plan.create_sparse(&mut *graph.on_chip(0)?, "shard0/lhs")?;
        let mut dense = first.create_dense(&mut *graph.on_chip(0)?, "rhs")?;
        let input = graph.host_write(&dense.slice(0, 0..inputs.shape[1])?, "rhs")?;

        let (mut program, mut matrices) = (Sequence::new(), Vec::new());
        for shard in 0..inputs.shards {
            let (mut sparse, name) = (first.clone(), |part| format!("shard{shard}/{part}"));
            if shard > 0 {
                let method = CloneMethod::PreserveOrderAndAliases;
                dense = graph.copy_to_chip(&dense, shard, method, &mut program, &name("rhs"))?;
                let chip = &mut *graph.on_chip(shard)?;
                let own = if is_static { plan_for(chip, shard)? } else { plan.clone() };
                sparse = own.create_sparse(chip, &name("lhs"))?;
            }
            dense = sparse_dense(
                &mut *graph.on_chip(shard)?,
                &sparse,
                &dense,
                &mut program,
                &name("product"),
            )?;
            matrices.push(sparse.host_write(graph, &name("lhs"))?);
        }
        let output = graph.host_read(&dense.slice(0, 0..inputs.shape[0])?, "product")?;
        Ok(Chain { plan, program, matrices, input, output })
    }
}
