//! Timed products: `Y[m, n] = W[m, k] X[k, n]`, of which `W` may be sparse.

use anyhow::{Result, bail, ensure};
use ops_matmul::{MatMulOptions, MatMulPlan, matmul_with};
use ops_sparse::{Coo, SparseOptions, SparsePlan, SparseProblem, sparse_dense};
use serde::Deserialize;
use tilegraph::{CompileOptions, Graph, Sequence};

use super::{Outcome, Timed, chip_of};
use crate::problems::Type;

#[derive(Deserialize)]
pub(super) struct Row {
    name: String,
    kind: String,
    machine: String,
    m: usize,
    k: usize,
    n: usize,
    data_type: Type,
    /// Without it, they have the data's type.
    partials_type: Option<Type>,
    block: Option<usize>,
    density: Option<f64>,
    seconds: f64,
}

impl Timed for Row {
    fn name(&self) -> &str {
        &self.name
    }

    fn compare(&self, figures: &[(String, u64)]) -> Result<Outcome> {
        let &Self { m, k, n, data_type: Type(dtype), .. } = self;
        let (graph, mut program) =
            (&mut Graph::new(chip_of(&self.machine, figures)?), Sequence::new());
        if self.kind == "dense" {
            let options =
                MatMulOptions::new().partials_type(self.partials_type.map_or(dtype, |it| it.0));
            let plan = MatMulPlan::new(graph, dtype, [m, k], [k, n], &options)?;
            let (w, x) = (plan.create_lhs(graph, "W")?, plan.create_rhs(graph, "X")?);
            matmul_with(graph, &w, &x, &options, &mut program, "Y")?;
        } else {
            let (pattern, options) = (self.pattern()?, SparseOptions::new());
            let problem = SparseProblem::new(dtype, [m, k], n).block_size(pattern.block()[0]);
            let plan = match &*self.kind {
                "static_sparse" => SparsePlan::for_pattern(graph, &problem, &[&pattern], &options)?,
                "dynamic_sparse" => {
                    SparsePlan::dynamic(graph, &problem, pattern.values().len(), &options)?
                }
                other => bail!("kind `{other}` is not dense, static_sparse or dynamic_sparse"),
            };
            let w = plan.create_sparse(graph, "W")?;
            let x = w.create_dense(graph, "X")?;
            sparse_dense(graph, &w, &x, &mut program, "Y")?;
        }
        let profile = graph
            .compile_with(program, &CompileOptions::new().allow_out_of_memory(true))?
            .profile()
            .clone();
        let rates = (profile.seconds().recip(), Some(self.seconds.recip()));
        Ok(Outcome { kind: self.kind.clone(), profile, rates, must_fit: false })
    }
}

impl Row {
    /// Blocks that are scattered evenly and without a pattern.
    fn pattern(&self) -> Result<Coo<f32>> {
        let (block, density) = (self.block.unwrap_or(1), self.density.unwrap_or(1.0));
        ensure!(block > 0, "the block is 0, but must be at least 1");
        let (across, mut state) = (self.k / block, 1u64);
        let chosen = (0..self.m / block * across).filter(|_| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((state >> 40) as f64) < density * f64::from(1 << 24)
        });
        let (rows, columns): (Vec<u32>, Vec<u32>) =
            chosen.map(|at| ((at / across) as u32, (at % across) as u32)).unzip();
        let values = vec![1.0; rows.len() * block * block];
        Ok(Coo::from_blocks([self.m, self.k], [block; 2], rows, columns, values)?)
    }
}
