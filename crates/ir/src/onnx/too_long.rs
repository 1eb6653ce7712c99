//! Finding out that an import failed because an input is longer than the model allows.
//!
//! A file states no such limit. It shows only when a slice of the table of positions comes out too
//! short, or an index passes its end. So shorter lengths are tried until the longest is found.

use super::import::Given;
use super::{Dim, OnnxError, Port};

/// A refusal of the input that is too long, if `imports` holds for shorter ones up to some limit.
pub(super) fn find(
    ports: &[&Port],
    inputs: &[Given<'_>],
    imports: impl Fn(&[Given<'_>]) -> bool,
) -> Option<OnnxError> {
    let mut tried = Vec::new();
    for (port, given) in ports.iter().zip(inputs) {
        for (axis, (dim, &size)) in port.dims()?.iter().zip(given.info.shape()).enumerate().rev() {
            if matches!(dim, Dim::Fixed(_)) || tried.contains(&(dim, size)) {
                continue;
            }
            tried.push((dim, size));
            let imports_with = |new: usize| {
                let resize = |(port, given): (&&Port, &Given<'_>)| {
                    let mut shape = given.info.shape().to_vec();
                    let sizes = port.dims().unwrap_or_default().iter().zip(&mut shape);
                    sizes.filter(|it| (it.0, *it.1) == (dim, size)).for_each(|it| *it.1 = new);
                    Given {
                        info: given.info.with_shape(shape),
                        values: None,
                        port: given.port,
                        is_constant: false,
                    }
                };
                imports(&Vec::from_iter(ports.iter().zip(inputs).map(resize)))
            };
            if let Some(limit) = longest(size, imports_with) {
                let name = port.name().into();
                return Some(OnnxError::InputTooLong { name, axis, length: size, limit });
            }
        }
    }
    None
}

fn longest(failing: usize, works: impl Fn(usize) -> bool) -> Option<usize> {
    let (mut good, mut bad) = (2, failing);
    if good >= bad || !works(good) {
        return None;
    }
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        *(if works(middle) { &mut good } else { &mut bad }) = middle;
    }
    // A model that wants one size, or a multiple of something, has no limit.
    (good > 2 && works(good - 1) && !works(2 * good)).then_some(good)
}
