//! ONNX files: loading a [`Model`], making a [`Graph`](crate::Graph) of it, and writing one.
//!
//! To read an operator of your own, declare an [`Operator`].

mod attribute;
mod error;
mod export;
mod file;
mod import;
mod inference_mode;
mod inputs;
mod metadata;
mod model;
mod operator;
mod prepare;
mod pytorch;
mod reader;
mod readers;
mod save;
mod signature;
mod too_long;

pub use attribute::FromAttribute;
pub use error::{OnnxError, Unsupported};
pub use export::{NewNode, Wire, Writer};
pub(crate) use file::Elements;
pub use file::{read_tensor, write_tensor};
pub(crate) use import::{Given, Imported, Scalars};
pub(crate) use inputs::InputValues;
pub use inputs::Shapes;
pub use metadata::Metadata;
pub use model::{LoadOptions, Model};
pub use operator::Operator;
pub use reader::{Reader, Subgraph};
pub use signature::{Dim, Port};
