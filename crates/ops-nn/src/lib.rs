//! Neural-network functions and their gradients, on the tensors of a [`tilegraph::Graph`].
//!
//! | family | forward | backward |
//! |---|---|---|
//! | activations | [`activation`], or an [`Activation`] in an expression | [`activation_grad`] |
//! | softmax | [`softmax`], [`log_softmax`] | [`softmax_grad`], [`log_softmax_grad`] |
//! | norms | [`layer_norm`], [`rms_norm`], [`group_norm`], or any [`norm`] | [`norm_grad`], [`norm_scale_grad`], [`norm_bias_grad`] |
//! | batch norm | [`batch_norm`] | [`batch_norm_grad`] |
//! | losses | [`l1_loss`], [`squared_error_loss`], [`cross_entropy_loss`] | the same with `_grad` |
//! | dropout | [`dropout`] | [`dropout_grad`] |
//! | attention over packed sequences | [`attention`] | [`attention_grad`] |
//! | LSTM, GRU and plain RNN | [`recurrent`] | [`recurrent_grad`] |
//!
//! - Operands are any views of floats, with any tile mappings. `f16`, `bf16` and `f32` are computed
//!   in `f32` and may be mixed, and a result has the type of the first operand. `f64` mixes with none.
//! - Every function takes its stable form. Infinities and NaN give what they give in PyTorch.
//! - On a tile machine a row is computed where it starts, unless that would load the tiles unevenly.
//!   A row too long for a tile, or for the host's cache, is computed in parts.
//! - Dead rows cost nothing, and results keep the [extents](tilegraph::Tensor::with_extent). A
//!   recurrent layer takes lengths instead.
//!
//! ```
//! use tilegraph::{Engine, Graph, Sequence, Target};
//!
//! let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
//! let x = graph.add_constant([2, 2], &[900.0f32, 900.0, 1.0, f32::NEG_INFINITY], "x")?;
//! let y = ops_nn::softmax(&mut graph, &x, 1, &mut program, "y")?;
//!
//! let result = graph.host_read(&y, "y")?;
//! let mut engine = Engine::new(&graph.compile(program)?)?;
//! engine.run()?;
//! assert_eq!(engine.read::<f32>(&result)?, [0.5, 0.5, 1.0, 0.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![allow(clippy::too_many_arguments, reason = "every op also takes a graph, a program and a name")]

mod activation;
mod attention;
mod batch_norm;
mod call;
mod dropout;
mod error;
mod loss;
mod norm;
mod recurrent;
mod rows;
mod softmax;

pub use activation::{Activation, activation, activation_grad, activation_in_place};
pub use attention::{
    Attended, AttentionGrads, AttentionOptions, attention, attention_grad, attention_grad_with,
    attention_with,
};
pub use batch_norm::{
    BatchNormGrads, BatchNormOptions, BatchNormalised, batch_norm, batch_norm_grad,
};
pub use dropout::{dropout, dropout_expr, dropout_grad, dropout_in_place};
pub use error::{Error, Result};
#[doc(hidden)]
pub use kernels::internal::{FutureKeys, NanRows, ScoreRules};
pub use loss::{
    CrossEntropyOptions, Reduction, cross_entropy_loss, cross_entropy_loss_grad,
    cross_entropy_loss_grad_with, cross_entropy_loss_with, l1_loss, l1_loss_grad,
    squared_error_loss, squared_error_loss_grad,
};
pub use norm::{
    Norm, Normalised, group_norm, layer_norm, norm, norm_bias_grad, norm_grad, norm_into,
    norm_scale_grad, rms_norm,
};
pub use ops_elementwise::{Expr, Operand};
pub use recurrent::{
    Cell, Direction, GateActivation, Recurrent, RecurrentGradOptions, RecurrentGrads,
    RecurrentInputs, RecurrentOutputs, recurrent, recurrent_grad,
};
pub use softmax::{
    log_softmax, log_softmax_grad, log_softmax_in_place, log_softmax_into, softmax, softmax_grad,
    softmax_in_place, softmax_into,
};

// The crates whose types appear in this one's, so that one dependency is enough.
pub use ops_elementwise;
pub use ops_matmul;
pub use ops_reduce;
pub use tilegraph;
