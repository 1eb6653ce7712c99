//! Scaled softmax attention over packed sequences.
//!
//! `problem` checks the operands, `sequences` checks and sorts the sequences at run time, `plan`
//! gives each tile a head's block of tokens, and `codelet` runs the sequences that meet the block.
//! Where sequences have only a few queries each, `few_queries` makes the forward pass instead.

mod causality;
mod codelet;
mod few_queries;
mod masks;
mod options;
mod plan;
mod problem;
mod sequences;

use codelet::Pass;
use few_queries::KeySplit;
pub use options::AttentionOptions;
use problem::Problem;
use tilegraph::{Graph, Sequence, Tensor};

use crate::Result;
use crate::call::{Call, computed_in};

/// The result of [`attention`], with what its gradient needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attended {
    /// Of shape `[tokens, heads, value_size]`, in row-major order.
    pub output: Tensor,
    /// Of shape `[tokens, heads, 2]`: two parts that add up to the log-sum-exp of a query's scores.
    /// They are kept apart since the first, their maximum, may be as large as a mask.
    pub log_sum_exp: Tensor,
}

/// The result of [`attention_grad`]. Each gradient has its operand's type and shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttentionGrads {
    /// The gradient of the queries.
    pub q: Tensor,
    /// The gradient of the keys.
    pub k: Tensor,
    /// The gradient of the values.
    pub v: Tensor,
}

/// `softmax(q·kᵀ / sqrt(size))·v` for each head of each sequence.
///
/// `q` is `[tokens, heads, size]`, `k` is `[tokens, key_heads, size]` and `v` is
/// `[tokens, key_heads, value_size]`. Each run of `heads / key_heads` heads shares a key head.
/// Sequence `i` is `lengths[i]` tokens from `offsets[i]`, both integers that are read in each run.
///
/// The scores are never stored, and only the tokens of sequences are read or cost time. Other live
/// tokens get zeros, and so does a query from which a mask hides every key. Sequences may come in
/// any order, and those of length 0 are skipped. One that overlaps another or passes the live
/// tokens fails the run.
///
/// ```
/// use tilegraph::{Engine, Graph, Sequence, Target};
///
/// let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
/// let qk = graph.add_constant([4, 1, 1], &[1.0f32; 4], "qk")?;
/// let v = graph.add_constant([4, 1, 1], &[2.0f32, 4.0, 99.0, 7.0], "v")?;
/// let offsets = graph.add_constant([2], &[0, 3], "offsets")?;
/// let lengths = graph.add_constant([2], &[2, 1], "lengths")?;
/// let y = ops_nn::attention(&mut graph, &qk, &qk, &v, &offsets, &lengths, &mut program, "y")?;
///
/// let result = graph.host_read(&y.output, "y")?;
/// let mut engine = Engine::new(&graph.compile(program)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<f32>(&result)?, [3.0, 3.0, 0.0, 7.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn attention(
    graph: &mut Graph,
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    offsets: &Tensor,
    lengths: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<Attended> {
    attention_with(graph, q, k, v, offsets, lengths, &AttentionOptions::new(), program, name)
}

/// Like [`attention`], with options.
pub fn attention_with(
    graph: &mut Graph,
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    offsets: &Tensor,
    lengths: &Tensor,
    options: &AttentionOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<Attended> {
    Call::build(graph, program, name, |call| {
        let problem = Problem::new(call, [q, k, v], &[], [offsets, lengths], options)?;
        let output = call.variable(q.dtype(), &problem.output_shape(), "")?;
        let log_sum_exp = per_query(call, q, 2, "log_sum_exp")?;
        let [output, log_sum_exp] = match KeySplit::new(call.graph, &problem) {
            Some(split) => split.emit(call, [output, log_sum_exp])?,
            None => problem.emit(call, Pass::Forward, &[], [output, log_sum_exp])?,
        };
        Ok(Attended { output, log_sum_exp })
    })
}

/// The gradients of the operands of [`attention`], from the two tensors that it returned and
/// the gradient of its output. The scores are recomputed. Live tokens in no sequence get zeros.
pub fn attention_grad(
    graph: &mut Graph,
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    offsets: &Tensor,
    lengths: &Tensor,
    output: &Tensor,
    log_sum_exp: &Tensor,
    output_grad: &Tensor,
    program: &mut Sequence,
    name: &str,
) -> Result<AttentionGrads> {
    let (y, lse, y_grad, options) = (output, log_sum_exp, output_grad, &AttentionOptions::new());
    attention_grad_with(graph, q, k, v, offsets, lengths, y, lse, y_grad, options, program, name)
}

/// Like [`attention_grad`], with the options that [`attention_with`] was given.
pub fn attention_grad_with(
    graph: &mut Graph,
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    offsets: &Tensor,
    lengths: &Tensor,
    output: &Tensor,
    log_sum_exp: &Tensor,
    output_grad: &Tensor,
    options: &AttentionOptions,
    program: &mut Sequence,
    name: &str,
) -> Result<AttentionGrads> {
    Call::build(graph, program, name, |call| {
        let saved = [output, output_grad, log_sum_exp];
        let problem = Problem::new(call, [q, k, v], &saved, [offsets, lengths], options)?;
        let written =
            [call.variable(q.dtype(), q.shape(), "q")?, per_query(call, q, 1, "alignment")?];
        let [q_grad, alignment] = problem.emit(call, Pass::QueryGrad, &saved, written)?;
        let written =
            [call.variable(k.dtype(), k.shape(), "k")?, call.variable(v.dtype(), v.shape(), "v")?];
        let saved = [&alignment, output_grad, log_sum_exp];
        let [k_grad, v_grad] = problem.emit(call, Pass::KeyGrads, &saved, written)?;
        Ok(AttentionGrads { q: q_grad, k: k_grad, v: v_grad })
    })
}

/// A variable `[tokens, heads, width]` in which heads, and so threads, share no cache line.
fn per_query(call: &mut Call, q: &Tensor, width: usize, name: &str) -> Result<Tensor> {
    let shape = [q.dim(1)?, q.dim(0)?, width];
    Ok(call.variable(computed_in(q.dtype()), &shape, name)?.move_dim(0, 1)?)
}
