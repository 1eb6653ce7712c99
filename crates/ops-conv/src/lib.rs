//! Convolution and pooling for [`tilegraph`], planned for the tiles of the graph's target.
//!
//! | forwards | gradient of the input | gradient of the weights |
//! |---|---|---|
//! | [`convolution`] | [`transposed_convolution`] | [`convolution_weight_grad`] |
//! | [`pool`], [`max_pool_with_positions`] | [`pool_grad`] | |
//!
//! Activations are `[batch, channels, field…]` and weights are `[outputs, inputs / groups, kernel…]`,
//! with a field of one to three dimensions. They are `f32`, `f16` or `bf16`, and sums are in `f32`.
//!
//! Any mapped views give the right answer. Results are views of memory in which the channels lie side
//! by side, as the kernels read them, so layers follow each other with no rearranging. A
//! [`ConvPlan`] creates the first input and the weights in that way too.
//!
//! ```
//! use ops_conv::{ConvOptions, Window, convolution};
//! use tilegraph::{Engine, Graph, Sequence, Target};
//!
//! let (mut graph, mut program) = (Graph::new(Target::mk2()), Sequence::new());
//! let signal = graph.add_constant([1, 1, 4], &[1.0f32, 4.0, 9.0, 16.0], "signal")?;
//! let slope = graph.add_constant([1, 1, 2], &[-1.0f32, 1.0], "slope")?;
//! let (window, options) = (Window::new([2]).padding([1], [0]), ConvOptions::new());
//! let y = convolution(&mut graph, &signal, &slope, &window, &options, &mut program, "y")?;
//! let result = graph.host_read(&y, "y")?;
//!
//! let mut engine = Engine::new(&graph.compile(program)?)?;
//! engine.run()?;
//! assert_eq!(engine.read::<f32>(&result)?, [1.0, 3.0, 5.0, 7.0]);
//! # Ok::<(), ops_conv::Error>(())
//! ```

mod conv;
mod error;
mod layout;
mod pool;
mod quantised;
mod split;
mod staging;
mod window;

pub use conv::gradients::{convolution_weight_grad, transposed_convolution};
pub use conv::options::ConvOptions;
pub use conv::plan::ConvPlan;
pub use conv::{convolution, convolution_shape};
pub use error::{Error, Result};
pub use ops_matmul::Epilogue;
pub use ops_matmul::{QuantisedFormat, QuantisedOptions};
pub use pool::{Pooling, max_pool_with_positions, pool, pool_grad, pool_shape};
pub use quantised::quantised_convolution;
pub use window::Window;

// The crates whose types appear in this one's, so that one dependency is enough.
pub use ops_elementwise;
pub use ops_reduce;
pub use tilegraph;
