//! Element-wise operations against plain loops. The kernels' own tests hold each function's
//! accuracy; these hold what is made of views, mappings, types and extents.

mod errors;
mod expressions;
mod generate;
mod harness;
mod maps;
