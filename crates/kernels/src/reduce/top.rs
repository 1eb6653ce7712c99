//! The best few elements of each line, and where they are.

use super::axes::Axis;
use super::block::{CAPACITY, Grid, Loader, Wide};
use super::{FoldOp, check_shape, vectorised};
use crate::{DType, Error, Layout, Result, SimdLevel, View, ViewMut, with_element};

/// Elements are tested this many at a time against the worst that has been kept.
const SIEVE: usize = 64;

/// Which elements are the best. Of equal ones the first is, and the two zeros are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ranking {
    /// The greatest, with NaN above them all.
    Greatest,
    /// The least, with NaN after them all.
    Least,
    /// The least, with NaN before them all, as a minimum has it.
    LeastOrNan,
}

/// Finds the best elements along the last dimension, in order from the best.
///
/// ```
/// use kernels::internal::{Ranking, TopK};
/// use kernels::{SimdLevel, View, ViewMut};
///
/// let line = View::new(&[2.0f32, 7.0, 1.0, 7.0], &[4])?;
/// let (mut values, mut indices) = ([0.0f32; 3], [0u32; 3]);
/// let outputs = (ViewMut::new(&mut values, &[3])?, ViewMut::new(&mut indices, &[3])?);
/// TopK::new(Ranking::Greatest).run(SimdLevel::detect(), line, None, outputs, &mut [0; 6])?;
/// assert_eq!((values, indices), ([7.0, 7.0, 2.0], [1, 3, 0]));
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TopK {
    ranking: Ranking,
    first_index: u32,
}

/// A key, which is less for a better element, and the element's place in its line.
type Entry = [u64; 2];

impl TopK {
    /// The index of a place for which a line had no element. Its value is the worst number.
    pub const NO_INDEX: u32 = u32::MAX;

    /// A search whose indices count from 0.
    pub fn new(ranking: Ranking) -> Self {
        Self { ranking, first_index: 0 }
    }

    /// Counts indices from here, for lines that are parts of longer ones.
    pub fn first_index(self, first_index: u32) -> Self {
        Self { first_index, ..self }
    }

    /// The `u64`s of scratch that a search for `k` elements needs.
    pub const fn scratch_len(k: usize) -> usize {
        k.saturating_mul(2)
    }

    /// Writes `values`, of the input's type, and `u32` `indices`. Both have the input's shape but
    /// for the last dimension, which is `k`. An input with no elements may have any shape.
    ///
    /// To merge earlier results, pass their indices as `labels`, in the input's shape. They are
    /// reported in place of positions, and elements with [`NO_INDEX`](Self::NO_INDEX) are skipped.
    pub fn run(
        self,
        level: SimdLevel,
        input: View<'_>,
        labels: Option<View<'_>>,
        (mut values, mut indices): (ViewMut<'_>, ViewMut<'_>),
        scratch: &mut [u64],
    ) -> Result<()> {
        let k = check(&input, labels.as_ref(), &values, &indices)?;
        if values.is_empty() {
            return Ok(());
        }
        let (needed, given) = (Self::scratch_len(k).saturating_mul(8), size_of_val(scratch));
        let heap = scratch.as_chunks_mut().0.get_mut(..k);
        let heap = heap.ok_or(Error::ScratchTooSmall { kernel: KERNEL, needed, given })?;
        let (dtype, size) = (input.dtype(), input.dtype().size());
        let worst = if self.ranking == Ranking::Greatest { FoldOp::Max } else { FoldOp::Min };
        let mut filler = [0u8; 8];
        with_element!(dtype, T => filler[..size].copy_from_slice(bytemuck::bytes_of(&worst.identity(dtype).to_element::<T>())));
        let best_of = match dtype {
            DType::F64 => Self::best_of::<f64>,
            _ if dtype.is_float() => Self::best_of::<f32>,
            _ if dtype.is_signed_integer() => Self::best_of::<i64>,
            _ => Self::best_of::<u64>,
        };

        let present = |view: View<'_>| {
            (!view.is_empty()).then(|| lines(view.as_ptr(), view.dtype(), view.layout()))
        };
        let mut sources = present(input).transpose()?.into_iter().flatten();
        let mut labels = labels.and_then(present).transpose()?.into_iter().flatten();
        let values = lines(values.as_mut_ptr(), dtype, values.layout())?;
        for (values, indices) in
            values.zip(lines(indices.as_mut_ptr(), DType::U32, indices.layout())?)
        {
            let (source, labels) = (sources.next(), labels.next());
            // SAFETY: each line is one of its view's, whose types were checked. Places are below the
            // source's length, which the labels share, and ranks are below `k`.
            unsafe {
                let found = source.map_or(0, |line| best_of(self, level, line, labels, heap));
                for (rank, &[_, place]) in heap.iter().enumerate() {
                    let (value, index) = match source.filter(|_| rank < found) {
                        Some(line) => {
                            (element(line, place as usize), self.index(labels, place as usize))
                        }
                        None => (filler.as_ptr(), Self::NO_INDEX),
                    };
                    element(values, rank).cast_mut().copy_from_nonoverlapping(value, size);
                    element(indices, rank).cast::<u32>().cast_mut().write(index);
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// `labels` must be readable `u32`s, one of which is at `place`.
    unsafe fn index(self, labels: Option<Grid>, place: usize) -> u32 {
        match labels {
            // SAFETY: by this function's contract.
            Some(labels) => unsafe { *element(labels, place).cast() },
            None => self.first_index.wrapping_add(place as u32),
        }
    }

    /// Fills the start of `heap`, which is not empty, with a line's best in order, and counts them.
    ///
    /// # Safety
    /// The lines must be readable and of one length.
    unsafe fn best_of<S: Keyed>(
        self,
        level: SimdLevel,
        line: Grid,
        labels: Option<Grid>,
        heap: &mut [Entry],
    ) -> usize {
        let (mut loader, mut found) = (Loader::<S>::new(level), 0);
        // The value of the worst entry, once the heap is full.
        let mut bar = None;
        for (at, len) in (Axis { len: line.cols, input: 0, output: 0 }).pieces(CAPACITY) {
            let piece = Grid { first: element(line, at as usize), cols: len, ..line };
            // SAFETY: the piece is part of the line.
            let piece = unsafe { loader.load(piece) }.row(0);
            for (first, chunk) in (at as usize..).step_by(SIEVE).zip(piece.chunks(SIEVE)) {
                if bar.is_some_and(|bar| self.none_passes(level, chunk, bar)) {
                    continue;
                }
                for (place, &x) in (first..).zip(chunk) {
                    let entry = [self.key(x), place as u64];
                    let is_wanted = found < heap.len() || entry[0] < heap[0][0];
                    // SAFETY: the place is in the line.
                    if !is_wanted || unsafe { self.index(labels, place) } == Self::NO_INDEX {
                        continue;
                    }
                    if found < heap.len() {
                        heap[found] = entry;
                        found += 1;
                        if found == heap.len() {
                            (0..found / 2).rev().for_each(|parent| sift_down(heap, parent));
                        }
                    } else {
                        heap[0] = entry;
                        sift_down(heap, 0);
                    }
                }
                if found == heap.len() {
                    let (mut value, first) = ([S::default()], element(line, heap[0][1] as usize));
                    // SAFETY: the place is in the line.
                    unsafe { S::gather(level, Grid { first, cols: 1, ..line }, &mut value) };
                    bar = Some(value[0]);
                }
            }
        }
        heap[..found].sort_unstable();
        found
    }

    /// Whether every value is certainly no better than `bar`. NaN always gets a closer look.
    fn none_passes<S: Keyed>(self, level: SimdLevel, values: &[S], bar: S) -> bool {
        vectorised::<S, _>(
            level,
            #[inline(always)]
            || match self.ranking {
                Ranking::Greatest => values.iter().fold(true, |all, x| all & (*x <= bar)),
                _ => values.iter().fold(true, |all, x| all & (*x >= bar)),
            },
        )
    }

    #[inline(always)]
    fn key<S: Keyed>(self, x: S) -> u64 {
        match (self.ranking, x.ascending_key()) {
            (Ranking::Greatest, Some(key)) => !key,
            (_, Some(key)) => key,
            (Ranking::Least, None) => u64::MAX,
            (_, None) => 0,
        }
    }
}

const KERNEL: &str = "top-k";

/// Returns `k`.
fn check(
    input: &View<'_>,
    labels: Option<&View<'_>>,
    values: &ViewMut<'_>,
    indices: &ViewMut<'_>,
) -> Result<usize> {
    let types = [(input.dtype(), values.dtype()), (DType::U32, indices.dtype())];
    let mut types = types.into_iter().chain(labels.map(|labels| (DType::U32, labels.dtype())));
    if let Some((expected, found)) = types.find(|(expected, found)| expected != found) {
        return Err(Error::TypeMismatch { kernel: KERNEL, expected, found });
    }
    let (shape, rank) = (input.shape(), values.shape().len());
    let (&k, outer) =
        values.shape().split_last().ok_or(Error::NoSuchDim { shape: vec![], dim: 0 })?;
    let fits = input.is_empty() || (shape.len() == rank && shape.starts_with(outer));
    check_shape(KERNEL, fits, shape, values.shape())?;
    check_shape(KERNEL, values.shape() == indices.shape(), values.shape(), indices.shape())?;
    if let Some(labels) = labels {
        check_shape(KERNEL, labels.shape() == shape, shape, labels.shape())?;
    }
    Ok(k)
}

/// The lines along the last dimension of a view that has elements and a dimension.
fn lines(
    first: *const u8,
    dtype: DType,
    layout: &Layout,
) -> Result<impl Iterator<Item = Grid> + use<>> {
    let (shape, strides, last) = (layout.shape(), layout.strides(), layout.shape().len() - 1);
    let (len, stride) = (shape[last], strides[last]);
    let offsets = Layout::new(&shape[..last], &strides[..last])?.offsets();
    Ok(offsets.map(move |offset| Grid::line(first, dtype, offset, len, stride)))
}

fn element(line: Grid, place: usize) -> *const u8 {
    line.first.wrapping_offset(place as isize * line.col_stride * line.dtype.size() as isize)
}

/// Restores a heap whose greatest entry is first.
fn sift_down(heap: &mut [Entry], mut parent: usize) {
    loop {
        let children = 2 * parent + 1..heap.len().min(2 * parent + 3);
        match children.max_by_key(|&child| heap[child]) {
            Some(child) if heap[child] > heap[parent] => {
                heap.swap(parent, child);
                parent = child;
            }
            _ => return,
        }
    }
}

trait Keyed: Wide {
    /// An integer in the same order as the values, unless this is NaN.
    fn ascending_key(self) -> Option<u64>;
}

impl Keyed for f64 {
    #[inline(always)]
    fn ascending_key(self) -> Option<u64> {
        // Adding zero makes the two zeros one.
        let bits = (self + 0.0).to_bits();
        (!self.is_nan()).then_some(if self < 0.0 { !bits } else { bits | 1 << 63 })
    }
}

impl Keyed for f32 {
    #[inline(always)]
    fn ascending_key(self) -> Option<u64> {
        f64::from(self).ascending_key()
    }
}

impl Keyed for i64 {
    #[inline(always)]
    fn ascending_key(self) -> Option<u64> {
        Some(self.cast_unsigned() ^ 1 << 63)
    }
}

impl Keyed for u64 {
    #[inline(always)]
    fn ascending_key(self) -> Option<u64> {
        Some(self)
    }
}
