//! The two lines that say what a file holds.

use std::io::BufRead;

use super::defect::excerpt;
use super::lines::Lines;
use super::{Defect, Failure};

pub(super) struct Banner {
    pub(super) is_array: bool,
    pub(super) field: Field,
    pub(super) symmetry: Symmetry,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Real,
    Integer,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
}

impl Symmetry {
    /// The first row that an array lists of this column.
    pub(super) fn first_row(self, column: usize) -> usize {
        match self {
            Self::General => 0,
            Self::Symmetric => column,
            Self::Skew => column + 1,
        }
    }
}

impl Banner {
    /// Reads up to the banner, which only comments and blank lines may precede.
    pub(super) fn find(lines: &mut Lines<impl BufRead>) -> Result<Self, Failure> {
        while let Some(line) = lines.next_line()? {
            let line = line.trim().to_ascii_lowercase();
            let text = line.trim_start_matches('%').trim_start();
            if let Some(words) = text.strip_prefix("matrixmarket") {
                return Ok(Self::parse(words)?);
            }
            if !line.is_empty() && !line.starts_with('%') {
                break;
            }
        }
        Err(if lines.number() == 0 { Defect::Empty } else { Defect::NoBanner }.into())
    }

    fn parse(words: &str) -> Result<Self, Defect> {
        let mut words = words.split_whitespace();
        let unknown = |word: Option<&str>, expected| {
            let found = word.map_or("nothing".into(), |word| format!("`{}`", excerpt(word)));
            Err(Defect::Banner { found, expected })
        };
        match words.next() {
            Some("matrix") => {}
            word => return unknown(word, "`matrix`"),
        }
        let is_array = match words.next() {
            Some("coordinate") => false,
            Some("array") => true,
            word => return unknown(word, "`coordinate` or `array`"),
        };
        let field = match words.next() {
            Some("real" | "double") => Field::Real,
            Some("integer" | "unsigned-integer") => Field::Integer,
            Some("pattern") if !is_array => Field::Pattern,
            Some("complex") => return Err(Defect::Complex),
            word if is_array => return unknown(word, "`real` or `integer`"),
            word => return unknown(word, "`real`, `integer` or `pattern`"),
        };
        let symmetry = match words.next() {
            Some("general") => Symmetry::General,
            Some("symmetric" | "hermitian") => Symmetry::Symmetric,
            Some("skew-symmetric") => Symmetry::Skew,
            word => return unknown(word, "`general`, `symmetric` or `skew-symmetric`"),
        };
        Ok(Self { is_array, field, symmetry })
    }

    /// The shape that the size line gives, and how many entries must follow it.
    pub(super) fn sizes(&self, line: &str) -> Result<([usize; 2], u64), Defect> {
        let sizes: Option<Vec<_>> = line.split_whitespace().map(super::number::whole).collect();
        let (rows, columns, count) = match (sizes.as_deref(), self.is_array) {
            (Some(&[rows, columns, count]), false) => (rows, columns, Some(count)),
            (Some(&[rows, columns]), true) => (rows, columns, None),
            (_, false) => {
                return Err(Defect::fields(line, "the numbers of rows, columns and entries"));
            }
            (_, true) => return Err(Defect::fields(line, "the numbers of rows and columns")),
        };
        if rows.max(columns) > u32::MAX.into() {
            return Err(Defect::TooLarge { rows, columns });
        }
        if self.symmetry != Symmetry::General && rows != columns {
            return Err(Defect::NotSquare { rows, columns });
        }
        let count = count.unwrap_or(match self.symmetry {
            Symmetry::General => rows * columns,
            Symmetry::Symmetric => rows * (rows + 1) / 2,
            Symmetry::Skew => rows * rows.saturating_sub(1) / 2,
        });
        Ok(([rows as usize, columns as usize], count))
    }
}
