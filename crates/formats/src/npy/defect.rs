//! Why a file is refused.

use kernels::DType;

use crate::ForeignFormat;

/// What is wrong with the contents of a file given to [`read`](super::read).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Defect {
    /// It has no bytes.
    #[error("it is empty")]
    Empty,

    /// It is in some other, known format.
    #[error(transparent)]
    Foreign(ForeignFormat),

    /// It is in no known format.
    #[error("it is not a .npy file; save the array with `numpy.save`")]
    NotNpy,

    /// It is in an unknown version of the format.
    #[error("it is in version {major}.{minor} of the .npy format, but only 1.0 to 3.0 are known")]
    #[non_exhaustive]
    Version { major: u8, minor: u8 },

    /// It ends within its header.
    #[error("it is cut short within its header")]
    HeaderCutShort,

    /// Its header makes no sense, for the reason given.
    #[error("its header is damaged: {0}")]
    Header(String),

    /// It ends before its last element.
    #[error("it is cut short: {dtype} {shape:?} takes {needed} bytes, but {found} are there")]
    #[non_exhaustive]
    DataCutShort { dtype: DType, shape: Vec<usize>, needed: u64, found: u64 },

    /// Its size overflows, or its memory could not be allocated.
    #[error("its array, {dtype} {shape:?}, does not fit in memory")]
    #[non_exhaustive]
    TooLarge { dtype: DType, shape: Vec<usize> },

    /// It holds pickled Python objects.
    #[error(
        "it is a pickled array of Python objects, as NumPy makes from a dict or a ragged list; \
         save a rectangular array of numbers"
    )]
    Pickled,

    /// It holds elements of some other type that has no [`DType`].
    #[error("it holds {what}; save it as bools, integers, or floats of 16 to 64 bits")]
    #[non_exhaustive]
    UnsupportedType { what: String },
}
