//! `tilegraph matmul`.

use std::io::Write;

use anyhow::{Result, ensure};
use formats::Array;
use ops_matmul::{MatMulOptions, MatMulPlan, matmul_with};
use tilegraph::{DType, Graph, Sequence, with_element};

use crate::data::{self, Random};
use crate::files::Files;
use crate::flags::{JobFlags, float_type};
use crate::job::Job;

/// The reference does about this many multiplications, on evenly spaced rows if that is not all.
const CHECK_BUDGET: usize = 1 << 30;

#[derive(Debug, clap::Args)]
pub(crate) struct Matmul {
    /// The rows of the left operand
    #[arg(long)]
    m: usize,
    /// The columns of the left operand, and the rows of the right
    #[arg(long)]
    k: usize,
    /// The columns of the right operand
    #[arg(long)]
    n: usize,
    /// The number of independent products
    #[arg(long, value_name = "G", default_value_t = 1)]
    groups: usize,
    /// The type of the operands and the result: half, bf16, float or double
    #[arg(long, value_name = "TYPE", default_value = "half", value_parser = float_type)]
    data_type: DType,
    /// The type in which a tile machine keeps partial sums
    #[arg(long, value_name = "TYPE", default_value = "float", value_parser = float_type)]
    partials_type: DType,
    /// The share of a tile's memory for temporaries
    #[arg(long, value_name = "X", default_value_t = 0.6)]
    memory_proportion: f64,
    #[command(flatten)]
    pub(super) job: JobFlags,
}

impl Matmul {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        Files::new(&self.job).check(None)?;
        let Self { m, k, n, groups, data_type: dtype, .. } = self;
        let (mut graph, mut program) = (Graph::new(self.job.target()?), Sequence::new());
        let mut job = Job::start(&self.job, out);
        let options = MatMulOptions::new()
            .partials_type(self.partials_type)
            .memory_proportion(self.memory_proportion);
        let first = usize::from(groups == 1);
        let plan = MatMulPlan::new(
            &graph,
            dtype,
            &[groups, m, k][first..],
            &[groups, k, n][first..],
            &options,
        )?;
        job.say(&plan)?;
        let (lhs, rhs) = (plan.create_lhs(&mut graph, "lhs")?, plan.create_rhs(&mut graph, "rhs")?);
        let product = matmul_with(&mut graph, &lhs, &rhs, &options, &mut program, "product")?;
        let writes = [graph.host_write(&lhs, "lhs")?, graph.host_write(&rhs, "rhs")?];
        let read = graph.host_read(&product, "product")?;
        let executable = job.compile(&graph, program)?;
        let Some(mut engine) = job.engine(&executable)? else { return job.finish() };

        let _reference = data::reserve_reference(&[lhs.len(), rhs.len(), product.len()])?;
        let mut random = Random::new(1);
        let operands = [
            random.array(dtype, lhs.shape(), -1.0, 1.0)?,
            random.array(dtype, rhs.shape(), -1.0, 1.0)?,
        ];
        let mut result = Array::zeros(dtype, product.shape())?;
        for (write, operand) in writes.iter().zip(&operands) {
            with_element!(dtype, T => engine.write(write, operand.as_slice::<T>()?)?);
        }
        job.time(&mut engine, Some(2.0 * (groups * m * k * n) as f64), |engine| engine.run())?;
        with_element!(dtype, T => engine.read_into(&read, result.as_mut_slice::<T>()?)?);

        let (error, checked) = self.error(&operands, &result);
        // Narrow partials are rounded again in each step.
        let narrow =
            if self.partials_type.size() == 2 { data::epsilon(self.partials_type) } else { 0.0 };
        let tolerance = data::tolerance(dtype, k) + narrow * (plan.steps() as f64).sqrt();
        job.record("relative_error", error);
        job.say(format_args!(
            "{}: relative error {error:.1e} against f64 in {checked} of {} rows (tolerance {tolerance:.1e})",
            if error <= tolerance { "ok" } else { "inexact" },
            groups * m
        ))?;
        job.finish()?;
        ensure!(error <= tolerance, "the result does not match the f64 reference");
        Ok(())
    }

    /// The relative error, and the number of rows that it is over.
    fn error(&self, [lhs, rhs]: &[Array; 2], result: &Array) -> (f64, usize) {
        let &Self { m, k, n, groups, .. } = self;
        let (lhs, rhs, result) = (lhs.to_f64(), rhs.to_f64(), result.to_f64());
        let rows = (0..if n == 0 { 0 } else { groups * m })
            .step_by((groups * m * k * n).div_ceil(CHECK_BUDGET) | 1);
        let pairs = rows.clone().flat_map(|row| {
            let mut expected =
                data::multiply(&lhs[row * k..][..k], &rhs[row / m * k * n..][..k * n], k, n);
            expected.resize(n, 0.0);
            result[row * n..][..n].iter().copied().zip(expected)
        });
        (data::relative_error(pairs), rows.len())
    }
}
