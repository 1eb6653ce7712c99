//! Tensor graphs for machines of tiles, compiled once and run on the CPU.
//!
//! A tile machine is many cores, each with a small memory of its own, that alternate between
//! computing and exchanging data. This crate is the core of tilegraph, an independent re-creation
//! of Graphcore's Poplar:
//!
//! - a [`Graph`] holds variables for a [`Target`], and a [`TileMapping`] puts them on tiles;
//! - a [`Tensor`] is a view of variables, which never copies;
//! - a [`ComputeSet`] holds vertices, each a [`Codelet`] connected to tensors;
//! - a [`Program`] orders compute sets and copies, with loops, branches and calls;
//! - [`Graph::compile`] gives an [`Executable`], and an [`Engine`] runs it on all the cores;
//! - its [`Profile`] says whether it fits the target, and what it costs there.
//!
//! Operations such as matrix products are in the `ops-*` crates, which use only this interface.
//!
//! ```
//! use tilegraph::{DType, Engine, Graph, Program, Target};
//!
//! let mut graph = Graph::new(Target::mk2());
//! let x = graph.add_mapped_variable(DType::F32, [2, 3], "x")?;
//! let y = graph.add_mapped_variable(DType::F32, [3, 2], "y")?;
//! let (input, output) = (graph.host_write(&x, "x")?, graph.host_read(&y, "y")?);
//! let executable = graph.compile(Program::copy(&x.transpose()?, &y)?)?;
//!
//! let mut engine = Engine::new(&executable)?;
//! engine.write(&input, &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! engine.run()?;
//! assert_eq!(engine.read::<f32>(&output)?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
//! # Ok::<(), tilegraph::Error>(())
//! ```

mod algebra;
mod arena;
mod compile;
mod engine;
mod error;
mod graph;
mod mapping;
mod name;
mod plan_cache;
mod pool;
pub mod profile;
mod program;
mod target;
mod tensor;
mod vertex;

pub use arena::{Binding, Vertex};
pub use compile::{CompileOptions, Executable};
pub use engine::Engine;
pub use error::{Error, Result};
pub use graph::{
    Graph, HostRead, HostWrite, Input, InputStream, Output, OutputStream, Scope, SharedTensor,
};
/// The SIMD loops that the operation libraries run, for your own codelets to use too.
pub use kernels;
pub use kernels::{
    Bool, DType, Element, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, I4, MAX_RANK, SimdLevel, U4,
    View, ViewMut, bf16, f16, memory, with_element,
};
pub use mapping::{CloneMethod, LinearOptions, TileMapping};
pub use name::DebugName;
pub use plan_cache::PlanCache;
#[doc(hidden)]
pub use pool::time_tasks;
pub use profile::Profile;
pub use program::{Collective, Function, Program, Sequence};
pub use target::Target;
pub use tensor::{Region, Tensor, TensorInfo};
pub use vertex::{Codelet, CodeletError, ComputeSet, Field, VertexInfo};
