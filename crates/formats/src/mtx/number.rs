//! Numbers as C, Fortran and NumPy print them.

use super::Defect;
use super::banner::Field;
use super::defect::excerpt;

/// A count or an index. `numpy.savetxt` writes even these as floats.
pub(super) fn whole(word: &str) -> Option<u64> {
    word.parse().ok().or_else(|| {
        // `1.000` could also be a thousand, but not with an exponent or another number of zeros.
        let grouped = word.split_once('.').is_some_and(|(_, rest)| {
            rest.len() == 3 && rest.bytes().all(|byte| byte.is_ascii_digit())
        });
        let exact = |number: &f64| (0.0..9e15).contains(number) && number.fract() == 0.0;
        real(word).filter(|number| exact(number) && !grouped).map(|number| number as u64)
    })
}

/// The index, from 0, that `word` gives from 1 along a `side` of `size`.
pub(super) fn index(word: &str, side: &'static str, size: usize) -> Result<u32, Defect> {
    match whole(word) {
        Some(index) if (1..=size as u64).contains(&index) => Ok(index as u32 - 1),
        _ => Err(Defect::Index { side, found: excerpt(word), size }),
    }
}

pub(super) fn value(word: &str, field: Field) -> Result<f64, Defect> {
    match real(word) {
        Some(value) if field == Field::Integer && value.fract() != 0.0 => {
            Err(Defect::NotAnInteger(excerpt(word)))
        }
        Some(value) => Ok(value),
        None if word.contains(',') => Err(Defect::Comma(excerpt(word))),
        None => Err(Defect::NotANumber(excerpt(word))),
    }
}

fn real(word: &str) -> Option<f64> {
    word.parse().ok().or_else(|| {
        let word = word.replace('\u{2212}', "-").replacen(['d', 'D'], "e", 1);
        word.parse().ok().or_else(|| {
            // Fortran drops the letter to make room for an exponent's third digit.
            let (mantissa, exponent) = word.split_at_checked(word.len().checked_sub(4)?)?;
            let is_fortran = mantissa.contains('.') && exponent.starts_with(['+', '-']);
            format!("{mantissa}e{exponent}").parse().ok().filter(|_| is_fortran)
        })
    })
}
