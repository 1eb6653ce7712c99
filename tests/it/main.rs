//! Tests from Graphcore's PopLibs and PopART, retold on tilegraph's public interfaces.

mod alias_zero_copy;
mod bert_slicing;
mod packed_attention;
mod ragged_chain;
mod seq_slice;
mod sharded_sparse;
