//! Sparse products against `f64` loops, and buckets that are damaged.

use std::collections::BTreeSet;

use kernels::internal::{Bucket, BucketWriter, Spmm, Window};
use kernels::{DType, Error, MapBuilder, SimdLevel, View, ViewMut};
use proptest::prelude::*;

/// A matrix of `SIDE` by `SIDE` blocks, in sections of at most `CELL` by `CELL`.
const SIDE: u32 = 12;
const CELL: u32 = 7;

struct Matrix {
    block: usize,
    words: Vec<u16>,
    /// In the order of the slots.
    positions: Vec<[u32; 2]>,
}

impl Matrix {
    fn new(block: usize, pattern: &BTreeSet<[u32; 2]>) -> Self {
        let (mut writer, mut positions) = (BucketWriter::new(block), Vec::new());
        for cell in [[0, 0], [0, 1], [1, 0], [1, 1]] {
            let own = pattern.iter().copied().filter(|at| at.map(|index| index / CELL) == cell);
            let own = Vec::from_iter(own);
            writer.add_section(&own, &mut |range| positions.extend(&own[range])).unwrap();
        }
        Self { block, words: writer.finish(), positions }
    }

    fn side(&self) -> usize {
        SIDE as usize * self.block
    }

    fn bucket(&self) -> kernels::Result<Bucket<'_>> {
        Bucket::new(&self.words, [self.side(); 2], self.block, self.positions.len())
    }

    fn spmm(&self, level: SimdLevel) -> Spmm {
        Spmm::new(level, Window { rows: 0..self.side(), columns: 0..self.side() })
    }

    /// The row and column of each value.
    fn elements(&self) -> Vec<[usize; 2]> {
        let block = self.block;
        let of = |[row, column]: [usize; 2]| {
            (0..block * block)
                .map(move |at| [row * block + at / block, column * block + at % block])
        };
        self.positions.iter().flat_map(|at| of(at.map(|index| index as usize))).collect()
    }

    fn multiply(&self, spmm: &Spmm, values: View, dense: View) -> kernels::Result<Vec<f32>> {
        let n = dense.shape()[1];
        let mut product = vec![f32::NAN; self.side() * n];
        let scratch = &mut vec![0xff; spmm.multiply_scratch_bytes(n) + 1][1..];
        spmm.multiply(&self.bucket()?, values, dense, scratch, &mut |columns, sums| {
            let to = ViewMut::new(&mut product, &[self.side(), n])?.slice(1, columns)?;
            kernels::copy(SimdLevel::PORTABLE, sums.as_view(), to)
        })?;
        Ok(product)
    }
}

/// Small multiples of 1/8, which every type holds and whose sums are exact.
fn numbers(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|at| ((at * at * 7 + at * 3 + seed * 11) % 31) as f32 / 8.0 - 2.0).collect()
}

/// Calls `body` with `values` as a matrix of `dtype`, stored by rows or by columns.
fn stored<R>(
    values: &[f32],
    shape: [usize; 2],
    (dtype, by_columns): (DType, bool),
    body: impl FnOnce(View) -> R,
) -> R {
    let mut builder = MapBuilder::new();
    let input = builder.input(DType::F32);
    let cast = builder.cast(input, dtype).and_then(|result| builder.finish(result)).unwrap();
    kernels::with_element!(dtype, T => {
        let mut memory: Vec<T> = bytemuck::zeroed_vec(values.len());
        let mut view = match by_columns {
            true => ViewMut::new(&mut memory, &[shape[1], shape[0]]).unwrap().swap_dims(0, 1).unwrap(),
            false => ViewMut::new(&mut memory, &shape).unwrap(),
        };
        let (from, scratch) = (View::new(values, &shape).unwrap(), &mut vec![0; cast.scratch_bytes()]);
        cast.run(SimdLevel::PORTABLE, &[from], view.reborrow(), scratch).unwrap();
        body(view.as_view())
    })
}

fn matrices() -> impl Strategy<Value = Matrix> {
    let pattern = prop::collection::btree_set([0..SIDE, 0..SIDE], 0..90);
    (prop::sample::select(&[1, 1, 1, 4, 8, 16][..]), pattern)
        .prop_map(|(block, pattern)| Matrix::new(block, &pattern))
}

impl std::fmt::Debug for Matrix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "blocks of {} at {:?}", self.block, self.positions)
    }
}

fn storages() -> impl Strategy<Value = (DType, bool)> {
    (prop::sample::select(&[DType::F32, DType::F32, DType::F16, DType::BF16][..]), any::<bool>())
}

fn config(cases: u32) -> ProptestConfig {
    let rng_seed = prop::test_runner::RngSeed::Fixed(5);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn products_match_loops(
        matrix in matrices(), storage in storages(), transposed: bool, n in prop_oneof![1..9usize, 1..140usize],
    ) {
        let (elements, side) = (matrix.elements(), matrix.side());
        let (values, dense) = (numbers(elements.len(), 1), numbers(side * n, 2));
        let mut expected = vec![0.0; side * n];
        for (&[row, column], &value) in elements.iter().zip(&values) {
            let (to, from) = if transposed { (column, row) } else { (row, column) };
            (0..n).for_each(|j| expected[to * n + j] += value * dense[from * n + j]);
        }
        for level in SimdLevel::available() {
            let spmm = matrix.spmm(level).transposed(transposed);
            let product = stored(&values, [1, values.len()], storage, |values| {
                stored(&dense, [side, n], storage, |dense| matrix.multiply(&spmm, values, dense))
            });
            prop_assert_eq!(&product.unwrap(), &expected, "at {}", level);
        }
    }

    #[test]
    fn samples_match_loops(matrix in matrices(), storage in storages(), n in 0..100usize, cut in 0..90usize) {
        let (side, area) = (matrix.side(), matrix.block.pow(2));
        let (left, right) = (numbers(side * n, 3), numbers(side * n, 4));
        let dot = |[row, column]: [usize; 2]| (0..n).map(|j| left[row * n + j] * right[column * n + j]).sum::<f32>();
        let expected = Vec::from_iter(matrix.elements().into_iter().map(|at| 1.0 + dot(at)));
        for level in SimdLevel::available() {
            let (spmm, cut) = (matrix.spmm(level), cut.min(matrix.positions.len()));
            let mut sums = vec![1.0; expected.len()];
            let (before, after) = sums.split_at_mut(cut * area);
            for (first, sums) in [(0, before), (cut, after)] {
                let scratch = &mut vec![0xff; spmm.sample_scratch_bytes(n)];
                stored(&left, [side, n], storage, |left| stored(&right, [side, n], storage, |right| {
                    spmm.sample(&matrix.bucket()?, [left, right], first, sums, scratch)
                })).unwrap();
            }
            prop_assert_eq!(&sums, &expected, "at {}", level);
        }
    }

    #[test]
    fn positions_come_back_and_words_stay_within_their_bound(matrix in matrices()) {
        let written = Vec::from_iter(matrix.positions.iter().map(|at| at.map(|index| index as usize)));
        prop_assert_eq!(&matrix.bucket().unwrap().positions().unwrap(), &written);
        prop_assert!(matrix.words.len() <= BucketWriter::max_words(written.len(), 4, CELL as usize));
    }

    /// The operand is fenced by NaNs, which would reach the product of a read out of bounds.
    #[test]
    fn damaged_words_give_an_error_or_stay_in_bounds(
        mut matrix in matrices(), transposed: bool,
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..20u16, any::<u16>()]), 1..3),
    ) {
        for (at, word) in damage {
            *at.get_mut(&mut matrix.words) = word;
        }
        let (side, values) = (matrix.side(), numbers(matrix.elements().len(), 1));
        let fenced = [vec![f32::NAN; side * 9], numbers(side * 9, 2), vec![f32::NAN; side * 9]].concat();
        let dense = View::new(&fenced, &[3, side, 9]).unwrap().index(0, 1).unwrap();
        let spmm = matrix.spmm(SimdLevel::detect()).transposed(transposed);
        let readable = matrix.bucket().and_then(|bucket| bucket.positions()).is_ok();
        match matrix.multiply(&spmm, View::new(&values, &[values.len()]).unwrap(), dense) {
            Ok(product) => prop_assert!(readable && product.iter().all(|sum| sum.is_finite())),
            Err(error) => prop_assert!(!readable && matches!(error, Error::CorruptBucket { .. }), "{}", error),
        }
    }
}

#[test]
fn bits_do_not_depend_on_strides_and_absent_blocks_take_no_part() {
    let pattern = BTreeSet::from_iter((0..60).map(|at| [at * 5 % SIDE, 1 + at * at % 11]));
    for (block, level) in
        [1, 8].into_iter().flat_map(|b| SimdLevel::available().map(move |l| (b, l)))
    {
        let (matrix, n) = (Matrix::new(block, &pattern), 75);
        let inexact = |len| Vec::from_iter(numbers(len, 1).iter().map(|x| x / 3.0));
        let (values, mut dense) = (inexact(matrix.elements().len()), inexact(matrix.side() * n));
        dense[..n].fill(f32::INFINITY);
        let values = View::new(&values, &[values.len()]).unwrap();
        let [in_place, packed] =
            [([0; 2], false), ([usize::MAX; 2], true)].map(|(limit, by_columns)| {
                let spmm = matrix.spmm(level).section_limit(limit);
                let multiply = |dense: View| matrix.multiply(&spmm, values, dense).unwrap();
                stored(&dense, [matrix.side(), n], (DType::F32, by_columns), multiply)
            });
        assert_eq!(in_place, packed);
        assert!(in_place.iter().all(|sum| sum.is_finite()));
    }
}
