//! The workloads on which tilegraph is timed, and the harness that times them.
//!
//! The data, the warm-up, the timing and the sampling all match `peers/peers.py`, so that the two
//! sets of figures can be compared.
//!
//! ```
//! use benches::{Prepared, Result, Workload, data};
//!
//! struct Negate(data::Buffer<f32>);
//!
//! impl Prepared for Negate {
//!     fn step(&mut self) -> Result<()> {
//!         self.0.iter_mut().for_each(|x| *x = -*x);
//!         Ok(())
//!     }
//!
//!     fn sample(&mut self) -> Result<Vec<f64>> {
//!         Ok(data::sample(&self.0))
//!     }
//! }
//!
//! let workload = Workload::new("negate", |_threads| Ok(Box::new(Negate(data::uniform(1, 99)))));
//! assert_eq!(workload.measure(1, 0.01)?.sample.len(), 256);
//! # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
//! ```

pub mod data;
mod harness;
#[path = "../../crates/cli/src/packed_attention.rs"]
mod packed_attention;
mod transformer;
mod workloads;

pub use harness::{Measurement, Prepared, Workload};
pub use transformer::Transformer;
pub use workloads::WORKLOADS;

/// The result of preparing or running a workload, which may fail in any crate's way.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
