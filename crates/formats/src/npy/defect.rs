//! Why a file is refused.

use kernels::DType;

use crate::ForeignFormat;
use crate::error::Failure;

/// What is wrong with the contents of a file given to [`read`](super::read).
#[derive(Debug, thiserror::Error)]
pub(super) enum Defect {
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
    Version { major: u8, minor: u8 },

    /// It ends within its header.
    #[error("it is cut short within its header")]
    HeaderCutShort,

    /// Its header makes no sense, for the reason given.
    #[error("its header is damaged: {0}")]
    Header(String),

    /// It ends before its last element.
    #[error("it is cut short: {dtype} {shape:?} takes {needed} bytes, but {found} are there")]
    DataCutShort { dtype: DType, shape: Vec<usize>, needed: usize, found: u64 },

    /// It holds pickled Python objects.
    #[error(
        "it is a pickled array of Python objects, as NumPy makes from a dict or a ragged list; \
         save a rectangular array of numbers"
    )]
    Pickled,

    /// It holds elements of some other type that has no [`DType`].
    #[error("it holds {what}; save it as bools, integers, or floats of 16 to 64 bits")]
    UnsupportedType { what: String },
}

impl From<Defect> for Failure {
    fn from(defect: Defect) -> Self {
        Self::defect(defect)
    }
}
