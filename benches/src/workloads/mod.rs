//! The list of workloads. Each family has a file beside this one.

mod attention;
mod decoder;
mod elementwise;
mod embedding;
mod encoders;
mod gemm;
mod limits;
mod perception;
mod rows;
mod spmm;
mod steps;
mod train;

use crate::Workload;

/// Every workload. One that shares its name with a workload of `peers.py` must compute the same.
#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    Workload::new("gemm-1024", gemm::by_weight::<1024, 1024, 1024>),
    Workload::new("gemm-bert", gemm::by_weight::<2048, 1024, 3072>),
    Workload::new("gemm-skinny", gemm::by_weight::<1, 4096, 4096>),
    Workload::new("gemm-skinny-16", gemm::by_weight::<16, 4096, 4096>),
    Workload::new("gemm-grouped", gemm::grouped),
    Workload::new("gemm-bert-f16", gemm::half),
    Workload::new("softmax", rows::softmax),
    Workload::new("layernorm", rows::layer_norm),
    Workload::new("unary-exp", elementwise::exp),
    Workload::new("unary-tanh", elementwise::tanh),
    Workload::new("unary-gelu-erf", elementwise::gelu_erf),
    Workload::new("cast-f32-f16", elementwise::cast_to_half),
    Workload::new("fused-chain", elementwise::fused_chain),
    Workload::new("sum-partials", elementwise::sums::<4, { 1 << 24 }, 0>),
    Workload::new("sum-columns", elementwise::sums::<16384, 4096, 0>),
    Workload::new("sum-rows", elementwise::sums::<16384, 4096, 1>),
    Workload::new("packed-attention", attention::on_host),
    Workload::new("packed-attention-mk2", attention::planned_for_mk2),
    Workload::new("compile-attention-mk2", attention::compiling_for_mk2),
    Workload::new("minilm-1x16", encoders::single::<16>),
    Workload::new("bert-1x16", encoders::bert_query),
    Workload::new("minilm-1x128", encoders::single::<128>),
    Workload::new("minilm-ragged", encoders::ragged).warmups(1),
    Workload::new("minilm-varied", encoders::varied).warmups(1),
    Workload::new("minilm-pruned", encoders::pruned),
    Workload::new("minilm-pruned-int8", encoders::pruned_with_int8_weights),
    Workload::new("minilm-startup", encoders::startup),
    Workload::new("minilm-int8-1x128", encoders::quantised::<1, 128>),
    Workload::new("minilm-int8-8x64", encoders::quantised::<8, 64>),
    Workload::new("minilm-bf16", encoders::in_bf16),
    Workload::new("minilm-weights-int8", encoders::with_int8_weights),
    Workload::new("smollm2-generate", decoder::with_state).warmups(1),
    Workload::new("smollm2-fed-back", decoder::fed_back).warmups(1),
    Workload::new("resnet50", perception::resnet50),
    Workload::new("resnet50-int8", perception::quantised_resnet50),
    Workload::new("mobilenet", perception::mobilenet),
    Workload::new("vit", perception::vit),
    Workload::new("whisper", perception::whisper),
    Workload::new("compile-minilm", encoders::compiling),
    Workload::new("minilm-new-length", encoders::changing_length),
    Workload::new("compile-minilm-mk2", encoders::profiling_for_mk2).warmups(1),
    Workload::new("spmm-90", spmm::fixed::<10, 1>),
    Workload::new("spmm-99", spmm::fixed::<1, 1>),
    Workload::new("spmm-block16-90", spmm::fixed::<10, 16>),
    Workload::new("spmm-90-dynamic", spmm::dynamic::<10, 1>),
    Workload::new("spmm-99-dynamic", spmm::dynamic::<1, 1>),
    Workload::new("spmm-block16-90-dynamic", spmm::dynamic::<10, 16>),
    Workload::new("gather-embedding", embedding::gather),
    Workload::new("scatter-add", embedding::scatter_add),
    Workload::new("train-mlp", train::mlp),
    Workload::new("train-tiny", train::tiny),
    Workload::new("train-distilbert", train::distilbert),
    Workload::new("train-resnet18", train::resnet18),
    Workload::new("limit-copy", limits::copy),
    Workload::new("limit-fma", limits::multiply_add),
    Workload::new("limit-int8", limits::multiply_bytes),
];
