//! Why a file is refused.

use super::lines::MAX_LINE;
use crate::ForeignFormat;
use crate::error::Failure;

/// What is wrong with the contents of a file given to [`read`](super::read).
#[derive(Debug, thiserror::Error)]
pub(super) enum Defect {
    #[error("it is empty")]
    Empty,
    #[error(transparent)]
    Foreign(ForeignFormat),
    #[error("it is an archive; unpack it and pass the .mtx file inside")]
    Archive,
    #[error("it is {0}; write the matrix with `scipy.io.mmwrite`")]
    Python(&'static str),
    #[error(
        "it does not begin as Matrix Market does, with a line such as \
         `%%MatrixMarket matrix coordinate real general`"
    )]
    NoBanner,
    #[error("the banner has {found} where it needs {expected}")]
    Banner { found: String, expected: &'static str },
    #[error("the matrix is complex; save its real and imaginary parts as two real matrices")]
    Complex,
    #[error("the file ends before the line that gives its size")]
    NoSize,
    #[error("the matrix is {rows} by {columns}, but a side may be at most {}", u32::MAX)]
    TooLarge { rows: u64, columns: u64 },
    #[error("the matrix is {rows} by {columns}, so it has no symmetry; call it `general`")]
    NotSquare { rows: u64, columns: u64 },
    #[error("expected {expected} with spaces between them, but found `{found}`")]
    Fields { expected: &'static str, found: String },
    #[error("the {side} is `{found}`, but must be a whole number from 1 to {size}")]
    Index { side: &'static str, found: String, size: usize },
    #[error("`{0}` is not a number")]
    NotANumber(String),
    #[error("`{0}` has a comma; write decimals with a point, and do not group thousands")]
    Comma(String),
    #[error("`{0}` is not an integer, as the banner says; change that to `real`")]
    NotAnInteger(String),
    #[error("an entry on the diagonal is not zero, so the matrix is not skew-symmetric")]
    SkewDiagonal,
    #[error("the size line promises {expected} entries, but there are more")]
    TooManyEntries { expected: u64 },
    #[error("the size line promises {expected} entries, but the file ends after {found}")]
    TooFewEntries { expected: u64, found: u64 },
    #[error("the line is longer than {MAX_LINE} bytes")]
    LongLine,
}

impl From<Defect> for Failure {
    fn from(defect: Defect) -> Self {
        Self::defect(defect)
    }
}

impl Defect {
    pub(super) fn fields(line: &str, expected: &'static str) -> Self {
        Self::Fields { expected, found: excerpt(line) }
    }
}

/// The start of `text`, made safe to print.
pub(super) fn excerpt(text: &str) -> String {
    let (mut characters, mut start) = (text.trim().chars(), String::new());
    for character in characters.by_ref().take(60) {
        match character.is_control() {
            true => start.extend(character.escape_debug()),
            false => start.push(character),
        }
    }
    if characters.next().is_some() { start + "…" } else { start }
}
