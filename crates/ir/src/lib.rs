//! Graphs of operators that are differentiated, scheduled and lowered onto `tilegraph`.
//!
//! | to | start from | example |
//! |---|---|---|
//! | run an ONNX model on any shapes, from any threads | [`Model`], [`Runner`] | `run_onnx` |
//! | keep a decoder's cache between runs | [`State`] | there |
//! | build a graph, and run it on fixed shapes | [`Builder`], [`Session`] | below |
//! | build one for any shapes | [`Size`], [`Runner::from_fn`] | `any_shape` |
//! | train either | [`Trainer`], [`Training`] | `train` |
//! | add an operator | [`Op`], [`onnx::Operator`] | `own_operator` |
//!
//! ```
//! use ir::{Array, Builder, DType, Session, SessionOptions};
//!
//! let mut b = Builder::new();
//! let x = b.input("x", DType::F32, [1, 2])?;
//! let w = b.weight("w", Array::from_vec(&[2, 2], vec![1.0f32, -1.0, 1.0, -1.0])?)?;
//! let product = b.matmul(x, w)?;
//! let y = b.relu(product)?;
//! b.output("y", y)?;
//!
//! let mut session = Session::new(&b.finish()?, &SessionOptions::new())?;
//! let outputs = session.run(&[("x", &Array::from_vec(&[1, 2], vec![1.0f32, 2.0])?)])?;
//! assert_eq!(outputs["y"].as_slice::<f32>()?, [3.0, 0.0]);
//! # Ok::<(), ir::Error>(())
//! ```
//!
//! This crate is the only dependency that a program needs. The crates under it are re-exported, so
//! `ir::formats::npy` reads arrays, `ir::tilegraph::Profile` is what a session's profile is, and
//! `ir::ops_reduce` and its kin serve [`Op::lower`].

mod compile;
mod error;
mod graph;
mod limits;
pub mod onnx;
mod ops;
mod random;
mod runtime;
mod sink;
mod train;

pub use compile::alias::{AliasReport, Transfer, TransferKind};
pub use compile::lower::Lowering;
pub use compile::options::{Fetch, OptimizerState, SessionOptions, WeightType};
pub use error::{Error, Result};
pub use formats::{Array, ArrayView};
pub use graph::{Aliasing, Backward, Builder, Data, Function, Graph, Op, Size, Value, ValueInfo};
pub use onnx::Model;
pub use ops::attention::AttentionOptions;
pub use ops::recurrent::RecurrentValues;
pub use ops_conv::{Pooling, Window};
pub use ops_elementwise::{BinaryOp, Expr, Scalar, UnaryOp};
pub use ops_nn::{Activation, Direction, GateActivation, Recurrent, RecurrentInputs, Reduction};
pub use ops_reduce::ReduceOp;
pub use ops_slice::Update;
pub use runtime::arrays::NamedArrays;
pub use runtime::runner::{PreparedRun, Runner, RunnerOptions, State};
pub use runtime::session::{BoundRun, Fit, Session, fewest_chips};
pub use tilegraph::{DType, Target};
pub use train::{
    DataOrder, Evaluation, Keep, Loss, Optimizer, Progress, Ranks, Schedule, Step, Trainer,
    Training,
};
pub use {
    formats, ops_conv, ops_elementwise, ops_matmul, ops_nn, ops_reduce, ops_slice, ops_sparse,
    tilegraph,
};
