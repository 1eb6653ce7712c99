//! SIMD loops over strided memory, chosen at run time.
//!
//! A kernel takes a [`SimdLevel`] and [`View`]s of memory, checks them, and runs on the calling
//! thread without allocating. It knows nothing of graphs, tiles or threads.
//!
//! ```
//! use kernels::{SimdLevel, View, ViewMut};
//!
//! let matrix = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
//! let mut transposed = [0.0f32; 6];
//! let source = View::new(&matrix, &[2, 3])?.swap_dims(0, 1)?;
//! kernels::copy(SimdLevel::detect(), source, ViewMut::new(&mut transposed, &[3, 2])?)?;
//! assert_eq!(transposed, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
//! # Ok::<(), kernels::Error>(())
//! ```

#![allow(unsafe_code)]

mod cache;
mod conv;
mod copy;
mod dtype;
mod error;
mod gemm;
mod magnitude;
mod map;
mod math;
pub mod memory;
mod nn;
mod packed;
mod reduce;
mod rows;
mod simd;
mod sparse;
mod stored;
mod streaming;
#[cfg(test)]
mod testing;
mod vector;
mod view;

pub use copy::copy;
pub use dtype::{Bool, DType, Element, ParseDTypeError};
pub use error::{Error, Result};
pub use gemm::Gemm;
pub use half::{bf16, f16};
pub use map::{
    BinaryOp, Distribution, MapBuilder, MapProgram, MapValue, Scalar, TernaryOp, UnaryOp,
};
pub use simd::{ParseSimdLevelError, SimdLevel};
pub use stored::{F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, I4, U4};
pub use view::{Layout, MAX_RANK, View, ViewMut};

/// The kernels of tilegraph's own operation libraries, which depend on exactly this version.
///
/// Each is shaped for one planner and changes with it, so none is part of the stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::cache::CacheSizes;
    pub use crate::conv::{Conv, ConvInputs, ConvMethod};
    pub use crate::gemm::peak::multiply_add_at_peak;
    pub use crate::magnitude::range_with_zero;
    pub use crate::nn::{
        Attention, Band, FewQueries, FutureKeys, MergeParts, NanRows, RowFn, RowOperands,
        ScoreRules,
    };
    pub use crate::packed::{
        BLOCK_GRAIN, FITTED_BLOCK, PANEL_COLUMNS, PackedBytes, PackedElements, PackedFormat,
        PackedLhs, PackedProduct, Patches, fit_levels, integer_products_at_peak,
        quantise_symmetric,
    };
    pub use crate::reduce::{Fold, FoldOp, FoldOrder, Ranking, RunningSum, TopK};
    pub use crate::rows::{RowOp, Rows};
    pub use crate::sparse::{Bucket, BucketWriter, Spmm, Window, scale_and_shift_rows};
    pub use crate::streaming::is_worth_streaming;
}
