//! Host arrays and the files that hold them.
//!
//! An [`Array`] owns row-major elements whose type is known at run time, and [`npy`] reads and
//! writes one in NumPy's format. [`npz`] reads NumPy's archives of several, and [`mtx`] sparse
//! matrices in Matrix Market's format. [`safetensors`] and [`gguf`] list a model's weights, which are read when
//! they are wanted, and [`texts`] reads tables of text. Files are written whole or not at all, by
//! [`write_atomically`]. What is read counts against the [`memory`] limit.
//!
//! ```
//! use formats::{Array, DType, npy};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("lengths.npy");
//! npy::write(&path, &Array::from_vec(&[3], vec![16i64, 32, 128])?)?;
//!
//! // NumPy's integers are 64 bits wide unless its user said otherwise.
//! let lengths = npy::read(&path)?.convert(DType::U32)?;
//! assert_eq!(lengths.as_slice::<u32>()?, [16, 32, 128]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod array;
mod atomic;
mod blocks;
mod convert;
mod error;
mod file;
mod foreign;
pub mod gguf;
mod identity;
pub mod mtx;
pub mod npy;
pub mod npz;
pub mod safetensors;
mod stored;
pub mod texts;
mod view;

pub use array::Array;
pub use atomic::{check_writable, write_atomically};
#[doc(hidden)]
pub use atomic::{check_writable_in_place_of_link, write_in_place_of_link};
pub use blocks::{BlockFormat, Blocks};
pub use error::{Error, Result};
#[doc(hidden)]
pub use file::OpenFile;
#[doc(hidden)]
pub use foreign::ForeignFormat;
pub use identity::{WriteLock, is_same_file};
pub use kernels::{
    Bool, DType, Element, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, I4, U4, bf16, f16, memory,
};
pub use stored::{Encoding, StoredTensor};
pub use view::ArrayView;
