//! Attention over sequences that are packed end to end: the job of Graphcore's `BertSlicing` test.
//!
//! Read the source of [`PackedAttention::build`] from top to bottom for a tour of tilegraph. It
//! uses nothing but public interfaces: planned operands, views, a loop with a counter on the
//! device, slices at run-time offsets, run-time extents, and a codelet of its own.
//!
//! For each sequence and head it computes `z = (q·kᵀ)ᵀ·v`, with no scale, mask or softmax, between
//! two projections. One compiled program serves any offsets and lengths.
//!
//! The benchmarks and the workspace's tests compile this file too, so it uses nothing else of its
//! crate.

use std::sync::Arc;

use anyhow::Result;
use ops_elementwise::{add_in_place, fill};
use ops_matmul::{create_lhs, create_output, create_rhs, matmul, matmul_into};
use ops_slice::{dynamic_slice, sequence_slice};
use tilegraph::{
    Codelet, CodeletError, DType, Field, Graph, HostWrite, Input, Output, Program, Sequence,
    Tensor, Vertex,
};

/// The features of one head.
pub(crate) const HEAD_SIZE: usize = 64;
/// Each pass of the loop takes this many sequences.
const PER_PASS: usize = 2;

/// The capacities that the program is compiled for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) tokens: usize,
    pub(crate) features: usize,
    pub(crate) sequences: usize,
    pub(crate) heads: usize,
    /// The most tokens in one sequence.
    pub(crate) max_length: usize,
}

/// The program, and the handles through which the host feeds it.
#[derive(Clone, Debug)]
pub(crate) struct PackedAttention {
    /// The whole job.
    pub(crate) program: Program,
    /// `[tokens, features]`, lent to each run.
    pub(crate) tokens: Input,
    /// `[features, heads × 3 × 64]`: for each head, the columns of q, k and v.
    pub(crate) qkv_weights: HostWrite,
    /// `[heads × 64, features]`.
    pub(crate) out_weights: HostWrite,
    /// The first token of each sequence, as `u32`.
    pub(crate) offsets: HostWrite,
    /// The number of tokens in each sequence, as `u32`.
    pub(crate) lengths: HostWrite,
    /// `[tokens, features]`, lent to each run. Tokens of no sequence get zeros.
    pub(crate) output: Output,
}

impl PackedAttention {
    /// Adds the job's tensors to `graph`, and makes its program.
    pub(crate) fn build(graph: &mut Graph, dtype: DType, sizes: &Sizes) -> Result<Self> {
        let &Sizes { tokens, features, sequences, heads, max_length } = sizes;
        let hidden = heads.saturating_mul(HEAD_SIZE);
        let mut program = Sequence::new();

        // Operands come from the planner, which knows where each product wants them. On the host,
        // that packs the weights for the kernel at the moment they are written.
        let (x_shape, qkv_shape) = ([tokens, features], [features, hidden.saturating_mul(3)]);
        let (z_shape, out_shape) = ([tokens, hidden], [hidden, features]);
        let x = create_lhs(graph, dtype, x_shape, qkv_shape, "tokens")?;
        let qkv_weights = create_rhs(graph, dtype, x_shape, qkv_shape, "qkv_weights")?;
        let z = create_lhs(graph, dtype, z_shape, out_shape, "z")?;
        let out_weights = create_rhs(graph, dtype, z_shape, out_shape, "out_weights")?;
        let output = create_output(graph, dtype, z_shape, out_shape, "output")?;

        // One row for each pass. A variable that the host writes starts as zeros, so with an odd
        // number of sequences the last pass has an empty one.
        let passes = sequences.div_ceil(PER_PASS);
        let offsets = graph.add_mapped_variable(DType::U32, [passes, PER_PASS], "offsets")?;
        let lengths = graph.add_mapped_variable(DType::U32, [passes, PER_PASS], "lengths")?;

        // A codelet of our own finds where the last sequence ends. As an extent, that number
        // keeps both projections from spending anything on the tokens after it.
        let used = graph.add_mapped_variable(DType::U32, [], "used_tokens")?;
        let mut measure = graph.compute_set("measure");
        measure.add_vertex(
            0,
            &Arc::new(UsedTokens { tokens, max_length }),
            &[&offsets, &lengths, &used],
        )?;
        program.add(measure);

        let qkv = matmul(graph, &x.with_extent(0, &used)?, &qkv_weights, &mut program, "qkv")?;
        let qkv = qkv.reshape([tokens, heads, 3, HEAD_SIZE])?;
        fill(graph, &z, 0, &mut program, "zero_z")?;

        // The loop's body is built once. A counter on the device tells it which pass it is in.
        let counter = graph.add_mapped_variable(DType::U32, [1], "counter")?;
        let one = graph.add_constant([1], &[1u32], "one")?;
        fill(graph, &counter, 0, &mut program, "zero_counter")?;
        if passes > 0 {
            let (graph, mut pass) = (&mut *graph.scope("pass"), Sequence::new());
            let offsets = dynamic_slice(graph, &offsets, &counter, [0], [1], &mut pass, "offsets")?;
            let lengths = dynamic_slice(graph, &lengths, &counter, [0], [1], &mut pass, "lengths")?;
            attend(graph, sizes, &qkv, &z, &offsets.flatten(), &lengths.flatten(), &mut pass)?;
            add_in_place(graph, &counter, &one, &mut pass, "count")?;
            program.add(Program::repeat(passes, pass));
        }

        // The product leaves rows past the extent as they are, so they are zeroed first.
        fill(graph, &output, 0, &mut program, "zero_output")?;
        let z = z.with_extent(0, &used)?;
        matmul_into(graph, &z, &out_weights, &output, &mut program, "project")?;

        Ok(Self {
            program: program.into(),
            tokens: graph.bind_input(&x)?,
            qkv_weights: graph.host_write(&qkv_weights, "qkv_weights")?,
            out_weights: graph.host_write(&out_weights, "out_weights")?,
            offsets: graph.host_write(&offsets.flatten().slice(0, 0..sequences)?, "offsets")?,
            lengths: graph.host_write(&lengths.flatten().slice(0, 0..sequences)?, "lengths")?,
            output: graph.bind_output(&output)?,
        })
    }
}

/// One pass: takes its sequences' rows from `qkv`, and puts their results in the same rows of `z`.
fn attend(
    graph: &mut Graph,
    &Sizes { heads, max_length, .. }: &Sizes,
    qkv: &Tensor,
    z: &Tensor,
    offsets: &Tensor,
    lengths: &Tensor,
    pass: &mut Sequence,
) -> Result<()> {
    // Each sequence and head is one group of two grouped products: S = Q·Kᵀ, then Zᵀ = Vᵀ·S.
    let (groups, dtype) = (PER_PASS * heads, qkv.dtype());
    let (tall, wide) = ([groups, max_length, HEAD_SIZE], [groups, HEAD_SIZE, max_length]);
    let q = create_lhs(graph, dtype, tall, wide, "q")?;
    let k_t = create_rhs(graph, dtype, tall, wide, "k")?;
    let v_t = create_lhs(graph, dtype, wide, [groups, max_length, max_length], "v")?;

    // An operand seen as [token, head, feature], each sequence having `max_length` tokens. Like
    // every view, it copies nothing, and can be written through.
    let by_token = |operand: &Tensor| {
        operand.reshape_partial(0..1, [PER_PASS, heads])?.permute([0, 2, 1, 3])?.flatten_dims(0..2)
    };
    let slots: [u32; PER_PASS] = std::array::from_fn(|sequence| (sequence * max_length) as u32);
    let slots = graph.add_constant([PER_PASS], &slots, "slots")?;
    // One slice fills all three, and so has three times the columns to share among the tiles.
    let operands = [by_token(&q)?, by_token(&k_t.transpose()?)?, by_token(&v_t.transpose()?)?];
    let rows = qkv.permute([0, 2, 1, 3])?.flatten_dims(1..3)?;
    sequence_slice(
        graph,
        &rows,
        &Tensor::concat(&operands, 1)?,
        lengths,
        offsets,
        &slots,
        pass,
        "slice_qkv",
    )?;

    // Each group is as long as its sequence. The padding beyond is never read, so it needs no
    // zeros, and the results inherit the extents.
    let live = lengths.upsample(0, heads)?;
    let scores =
        matmul(graph, &q.with_extent(1, &live)?, &k_t.with_extent(2, &live)?, pass, "scores")?;
    let z_t = matmul(graph, &v_t.with_extent(2, &live)?, &scores, pass, "mix")?;

    let rows = by_token(&z_t.without_extents().transpose()?)?;
    sequence_slice(graph, &rows, z, lengths, &slots, offsets, pass, "slice_z")?;
    Ok(())
}

/// Checks the sequences, and finds the number of tokens up to the end of the last.
#[derive(Debug)]
struct UsedTokens {
    tokens: usize,
    max_length: usize,
}

impl Codelet for UsedTokens {
    fn fields(&self) -> Vec<Field> {
        vec![
            Field::input("offsets", DType::U32),
            Field::input("lengths", DType::U32),
            Field::output("used", DType::U32),
        ]
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let &Self { tokens, max_length } = self;
        let sequences = vertex.read::<u32>(0)?.iter().zip(vertex.read::<u32>(1)?).enumerate();
        let mut used = 0;
        for (sequence, (&offset, &length)) in sequences.filter(|(_, (_, length))| **length > 0) {
            let end = u64::from(offset) + u64::from(length);
            if end > tokens as u64 || length as usize > max_length {
                return Err(format!(
                    "sequence {sequence} is out of range: it has offset {offset} and length {length}, but \
                     `tokens` has {tokens} rows and a sequence at most {max_length}"
                )
                .into());
            }
            used = used.max(end);
        }
        vertex.write(2)?[0] = u32::try_from(used)?;
        Ok(())
    }
}
