//! Tests from Graphcore's PopLibs and PopART, retold on tilegraph's public interfaces, and
//! of the promises that span its crates: the limits, and the stored formats.

mod alias_zero_copy;
mod bert_slicing;
mod limits;
mod packed_attention;
mod ragged_chain;
mod seq_slice;
mod sharded_sparse;
mod stored;
#[path = "../../crates/ir/tests/it/onnx/wire.rs"]
mod wire;
