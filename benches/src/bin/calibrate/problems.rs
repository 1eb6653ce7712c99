//! The program of each kind of benchmark, built from its parameters alone.

use anyhow::{Context, Result, bail, ensure};
use ops_elementwise::scale_and_add_in_place;
use ops_matmul::{MatMulOptions, MatMulPlan, matmul_accumulate_with, matmul_with};
use ops_nn::Cell;
use ops_reduce::{ReduceOp, ReduceOptions, reduce_into_with};
use ops_slice::{
    EmbeddingOptions, EmbeddingPlan, SliceOptions, Update, multi_slice_with, multi_update_with,
};
use serde::{Deserialize, Deserializer};
use tilegraph::{DType, Graph, PlanCache, Sequence, Tensor};

use crate::layers::{Convolution, Pool, Recurrent};

/// Any constant costs the same.
pub(crate) const LEARNING_RATE: f32 = -0.5;

pub(crate) enum Problem {
    MatMul(MatMul),
    FullyConnected(FullyConnected),
    Embedding(Embedding),
    Reduce(Reduce),
    Convolution(Convolution),
    Pool(Pool),
    Recurrent(Cell, Recurrent),
}

impl Problem {
    pub(crate) fn parse(kind: &str, parameters: &str) -> Result<Self> {
        let problem = match kind {
            "matmul" => serde_json::from_str(parameters).map(Self::MatMul),
            "fully_connected" => serde_json::from_str(parameters).map(Self::FullyConnected),
            "embedding" => serde_json::from_str(parameters).map(Self::Embedding),
            "reduce" => serde_json::from_str(parameters).map(Self::Reduce),
            "convolution" => serde_json::from_str(parameters).map(Self::Convolution),
            "pooling" => serde_json::from_str(parameters).map(Self::Pool),
            "lstm" => serde_json::from_str(parameters).map(|it| Self::Recurrent(Cell::Lstm, it)),
            "gru" => serde_json::from_str(parameters).map(|it| Self::Recurrent(Cell::Gru, it)),
            _ => bail!(
                "kind `{kind}` is not matmul, fully_connected, embedding, reduce, convolution, \
                 pooling, lstm or gru"
            ),
        };
        problem.context("`parameters`")
    }

    pub(crate) fn build(&self, graph: &mut Graph) -> Result<Sequence> {
        let mut program = Sequence::new();
        match self {
            Self::MatMul(problem) => problem.build(graph, &mut program)?,
            Self::FullyConnected(problem) => problem.build(graph, &mut program)?,
            Self::Embedding(problem) => problem.build(graph, &mut program)?,
            Self::Reduce(problem) => problem.build(graph, &mut program)?,
            Self::Convolution(problem) => problem.build(graph, &mut program)?,
            Self::Pool(problem) => problem.build(graph, &mut program)?,
            Self::Recurrent(cell, problem) => problem.build(*cell, graph, &mut program)?,
        }
        Ok(program)
    }

    /// The cycles of its products if every tile multiplied at its peak all the time.
    pub(crate) fn cycles_at_peak(&self, graph: &Graph) -> Option<f64> {
        let (product, sizes) = match self {
            Self::MatMul(p) => (&p.product, [1, p.m, p.k, p.n]),
            Self::FullyConnected(p) => {
                (&p.product, [p.passes.len(), p.batch, p.input_size, p.output_size])
            }
            _ => return None,
        };
        let work = sizes.iter().fold(product.groups as f64, |work, &size| work * size as f64);
        let peak = graph.target().peak_macs_per_cycle(product.data_type.0, product.partials_type.0);
        Some(work / (peak * graph.tiles() as f64))
    }
}

/// An element type, by any of its names.
#[derive(Clone, Copy)]
pub(crate) struct Type(pub(crate) DType);

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

/// The options that have a counterpart here.
#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Options {
    pub(crate) available_memory_proportion: f64,
    used_for_update: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { available_memory_proportion: 0.6, used_for_update: true }
    }
}

/// What the two kinds that multiply have in common.
#[derive(Deserialize)]
struct Product {
    groups: usize,
    data_type: Type,
    partials_type: Type,
    #[serde(default)]
    options: Options,
}

impl Product {
    fn options(&self) -> MatMulOptions {
        MatMulOptions::new()
            .partials_type(self.partials_type.0)
            .memory_proportion(self.options.available_memory_proportion)
            .cache(&PlanCache::new())
    }

    fn plan(
        &self,
        graph: &Graph,
        [m, k, n]: [usize; 3],
        options: &MatMulOptions,
    ) -> Result<MatMulPlan> {
        Ok(MatMulPlan::new(
            graph,
            self.data_type.0,
            [self.groups, m, k],
            [self.groups, k, n],
            options,
        )?)
    }
}

#[derive(Deserialize)]
pub(crate) struct MatMul {
    #[serde(flatten)]
    product: Product,
    m: usize,
    k: usize,
    n: usize,
    steps: Vec<String>,
    alpha: Option<f32>,
    beta: Option<f32>,
}

impl MatMul {
    fn build(&self, graph: &mut Graph, program: &mut Sequence) -> Result<()> {
        let options = self.product.options();
        let plan = self.product.plan(graph, [self.m, self.k, self.n], &options)?;
        let (a, b) = (plan.create_lhs(graph, "A")?, plan.create_rhs(graph, "B")?);
        let p = matmul_with(graph, &a, &b, &options, program, "P")?;
        match &self.steps[..] {
            [_] => {}
            [_, step] if step == "C = beta*C + alpha*P" => {
                let (alpha, beta) = self.alpha.zip(self.beta).context("give `alpha` and `beta`")?;
                let c = graph.clone_tensor(&p, "C")?;
                scale_and_add_in_place(graph, &c, beta, &p, alpha, program, "C")?;
            }
            steps => bail!("the steps {steps:?} are not a product and at most a scaled add"),
        }
        Ok(())
    }
}

#[derive(Deserialize)]
pub(crate) struct FullyConnected {
    #[serde(flatten)]
    product: Product,
    batch: usize,
    input_size: usize,
    output_size: usize,
    bias: bool,
    passes: Vec<Pass>,
}

#[derive(Deserialize)]
pub(crate) enum Pass {
    #[serde(rename = "TRAINING_FWD", alias = "INFERENCE_FWD", alias = "FWD")]
    Forward,
    #[serde(rename = "TRAINING_BWD", alias = "BWD")]
    Backward,
    #[serde(rename = "TRAINING_WU")]
    WeightUpdate,
}

impl FullyConnected {
    fn build(&self, graph: &mut Graph, program: &mut Sequence) -> Result<()> {
        let Self { product, batch, input_size, output_size, bias, passes } = self;
        ensure!(!bias, "a layer with a bias is not supported");
        let options = product.options();
        let forward = product.plan(graph, [*batch, *input_size, *output_size], &options)?;
        let backward = product.plan(graph, [*batch, *output_size, *input_size], &options)?;
        let (x, w) = (forward.create_lhs(graph, "X")?, forward.create_rhs(graph, "W")?);
        let dy = backward.create_lhs(graph, "dY")?;
        let transposed = |tensor: &Tensor| tensor.permute([0, 2, 1]);
        for pass in passes {
            match pass {
                Pass::Forward => drop(matmul_with(graph, &x, &w, &options, program, "Y")?),
                Pass::Backward => {
                    matmul_with(graph, &dy, &transposed(&w)?, &options, program, "dX")?;
                }
                Pass::WeightUpdate => {
                    let x = transposed(&x)?;
                    matmul_accumulate_with(
                        graph,
                        &x,
                        &dy,
                        LEARNING_RATE,
                        &w,
                        &options,
                        program,
                        "dW",
                    )?;
                }
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
pub(crate) struct Embedding {
    num_entries: usize,
    embedding_size: usize,
    num_indices: usize,
    data_type: Type,
    index_type: Type,
    steps: Vec<Lookup>,
    scale: Option<f32>,
    #[serde(default)]
    options: Options,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Lookup {
    MultiSlice,
    MultiUpdateAdd,
}

impl Embedding {
    fn build(&self, graph: &mut Graph, program: &mut Sequence) -> Result<()> {
        let options = EmbeddingOptions::new()
            .memory_proportion(self.options.available_memory_proportion)
            .used_for_update(self.options.used_for_update.then_some(Update::Add));
        let (dtype, shape) = (self.data_type.0, [self.num_entries, self.embedding_size]);
        let plan = EmbeddingPlan::new(graph, dtype, shape, self.num_indices, &options)?;
        let table = plan.create_table(graph, "table")?;
        let indices = plan.create_indices(graph, self.index_type.0, "indices")?;
        let planned = SliceOptions::new().plan(&plan);
        let scaled = planned.clone().scale(self.scale.unwrap_or(1.0));
        for step in &self.steps {
            match step {
                Lookup::MultiSlice => {
                    multi_slice_with(graph, &table, &indices, 0, &planned, program, "slice")?;
                }
                Lookup::MultiUpdateAdd => {
                    let (rows, add) = (plan.create_slices(graph, "slices")?, Update::Add);
                    multi_update_with(
                        graph,
                        &table,
                        &rows,
                        &indices,
                        0,
                        &scaled.clone().update(add),
                        program,
                        "update",
                    )?;
                }
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
pub(crate) struct Reduce {
    shape: Vec<usize>,
    reduce_dims: Vec<usize>,
    operation: String,
    data_type: Type,
    output_type: Type,
    scale: Option<f32>,
    update: bool,
}

impl Reduce {
    fn build(&self, graph: &mut Graph, program: &mut Sequence) -> Result<()> {
        let op = match self.operation.as_str() {
            "ADD" => ReduceOp::Add,
            "SQUARE_ADD" => ReduceOp::SquareAdd,
            "LOG_ADD" => ReduceOp::LogAdd,
            "MUL" => ReduceOp::Mul,
            "MAX" => ReduceOp::Max,
            "MIN" => ReduceOp::Min,
            "LOGICAL_AND" => ReduceOp::And,
            "LOGICAL_OR" => ReduceOp::Or,
            other => bail!("`{other}` is not an operation of a reduction"),
        };
        let x = graph.add_mapped_variable(self.data_type.0, &self.shape, "input")?;
        let kept = (0..x.rank()).filter(|dim| !self.reduce_dims.contains(dim));
        let shape: Vec<usize> = kept.map(|dim| self.shape[dim]).collect();
        // The reduction gives the output its tiles.
        let output = graph.add_variable(self.output_type.0, &shape, "output")?;
        let mut options = ReduceOptions::new().accumulate(self.update);
        if let Some(scale) = self.scale {
            options = options.scale(scale);
        }
        Ok(reduce_into_with(
            graph,
            op,
            &x,
            &self.reduce_dims,
            &output,
            &options,
            program,
            "reduce",
        )?)
    }
}
