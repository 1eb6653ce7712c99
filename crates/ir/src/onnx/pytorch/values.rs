//! What a few of a tensor's values say about the parameter that it came from.

use std::collections::HashMap;

use crate::Data;

/// Enough to tell two matrices apart, and few enough that loading reads no large tensor.
const SAMPLES: usize = 256;

fn element(data: &Data, position: usize) -> Option<f64> {
    Some(data.elements(position..position + 1).ok()?.to_f64()[0])
}

/// Positions that are spread over the rows and the columns of any tensor of `len` elements.
fn sampled(len: usize) -> impl Iterator<Item = usize> {
    let is_small = len <= SAMPLES;
    let position =
        move |n: usize| if is_small { n } else { crate::random::mix(n as u64) as usize % len };
    (0..len.min(SAMPLES)).map(position)
}

/// Whether it seems to have one value throughout, as a fresh bias or norm does.
pub(super) fn is_uniform(data: &Data) -> bool {
    let first = element(data, 0);
    sampled(data.info().len()).all(|position| element(data, position) == first)
}

/// Whether two matrices seem to be one, stored both ways round. Training both may round them apart.
pub(super) fn are_transposes(first: &Data, second: &Data) -> bool {
    let &[rows, columns] = first.info().shape() else { return false };
    let agrees = |position: usize| {
        let opposite = position % columns * rows + position / columns;
        let pair = element(first, position).zip(element(second, opposite));
        pair.is_some_and(|(x, y)| (x - y).abs() <= 1e-7 + 1e-5 * x.abs())
    };
    second.info().shape() == [columns, rows]
        && sampled(rows * columns).all(agrees)
        && !is_uniform(first)
}

/// The row that `Embedding` has zeroed, if it was given a `padding_idx` at either end of its table.
pub(super) fn zeroed_row(table: &Data) -> Option<usize> {
    let &[rows @ (4..), width @ (2..)] = table.info().shape() else { return None };
    let is_zero = |row: &usize| {
        let values = table.elements(row * width..(row + 1) * width);
        values.is_ok_and(|values| values.to_f64().iter().all(|&x| x == 0.0))
    };
    match Vec::from_iter([0, 1, 2, rows - 1].into_iter().filter(is_zero))[..] {
        [row] => Some(row),
        _ => None,
    }
}

/// For each row of a look-up or a broadcast, the first that is equal to it. There is no answer if
/// rows of one number repeat, since different rows of a fresh parameter would too.
pub(super) fn first_equal_rows(data: &Data) -> Option<Vec<u32>> {
    let (array, size) = (data.load().ok()?, data.info().dtype().size());
    let (width, mut seen) =
        (array.shape().last().filter(|&&width| width > 0)? * size, HashMap::new());
    let first = |(row, bytes): (u32, _)| {
        let first = *seen.entry(bytes).or_insert(row);
        let bytes: &[u8] = bytes;
        (first == row || bytes[size..] != bytes[..width - size]).then_some(first)
    };
    (0..).zip(array.as_bytes().chunks(width)).map(first).collect()
}
