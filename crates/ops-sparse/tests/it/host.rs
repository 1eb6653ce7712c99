//! Host matrices, and their way into buckets and back.

use ops_sparse::{Coo, Csc, Csr, Partitioner, SparseOptions, SparsePlan, SparseProblem};
use proptest::prelude::*;
use tilegraph::{DType, Graph};

use crate::{config, matrix, numbers, targets, transposed};

#[test]
fn the_forms_follow_scipy() {
    let dense = [1., 2., 0., 0., 3., 4., 0., 0., 0., 0., 5., 0., 0., 0., 0., 6.];
    let bsr = Csr::from_blocks(
        [4, 4],
        [2, 2],
        vec![0, 1, 2],
        vec![0, 1],
        vec![1., 2., 3., 4., 5., 0., 0., 6.],
    );
    let csc =
        Csc::new([4, 4], vec![0, 2, 4, 5, 6], vec![0, 1, 0, 1, 2, 3], vec![1., 3., 2., 4., 5., 6.]);
    let (bsr, csc, coo) = (bsr.unwrap(), csc.unwrap(), Coo::from_dense([4, 4], &dense).unwrap());
    assert_eq!(bsr.to_coo().to_dense().unwrap(), dense);
    assert_eq!(coo.to_csc().unwrap(), csc);
    assert_eq!(csc.to_coo().to_blocks([2, 2]).unwrap().to_csr().unwrap(), bsr);
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn conversions_keep_the_matrix(
        entries in prop::collection::vec((0..4u32, 0..4u32), 0..24),
        block in prop::sample::select(&[[1, 1], [2, 3], [4, 6], [8, 2]][..]),
    ) {
        let (shape, values) = ([8, 12], numbers(1, entries.len() * 6));
        let mut dense = vec![0.0; 96];
        for (at, value) in values.iter().enumerate() {
            let (row, column) = entries[at / 6];
            dense[(row as usize * 2 + at % 6 / 3) * 12 + column as usize * 3 + at % 3] += value;
        }
        let (rows, columns) = entries.into_iter().unzip();
        let coo = Coo::from_blocks(shape, [2, 3], rows, columns, values).unwrap();
        let sorted = coo.to_blocks(block).unwrap();
        prop_assert!(sorted.rows().iter().zip(sorted.columns()).is_sorted_by(|a, b| a < b));
        prop_assert_eq!(&sorted.to_csr().unwrap().to_coo(), &sorted);
        for form in [&coo, &sorted, &coo.to_csr().unwrap().to_coo(), &coo.to_csc().unwrap().to_coo()] {
            prop_assert_eq!(&form.to_dense().unwrap(), &dense);
            prop_assert_eq!(form.transpose().to_dense().unwrap(), transposed(&dense, shape));
        }
    }

    /// The larger sides need several sections in each bucket.
    #[test]
    fn a_full_matrix_comes_back_from_its_buckets(
        target in targets(), side in prop::sample::select(&[40usize, 3000, 200_000][..]), is_dynamic: bool,
        skew in 1..4i32, oversize in prop::sample::select(&[0.0, 0.3][..]),
        points in prop::collection::vec([0.0..1.0f64, 0.0..1.0f64], 0..600),
    ) {
        let positions = points.iter().map(|point| point.map(|x| (x.powi(skew) * side as f64) as usize));
        let matrix = matrix([side; 2], 1, positions).to_blocks([1, 1]).unwrap();
        let (graph, problem) = (Graph::new(target), SparseProblem::new(DType::F32, [side; 2], 8));
        let options = SparseOptions::new().oversize_proportion(oversize);
        let plan = match is_dynamic {
            true => SparsePlan::dynamic(&graph, &problem, matrix.rows().len(), &options),
            false => SparsePlan::for_pattern(&graph, &problem, &[&matrix], &options),
        };
        let partitioner = Partitioner::new(&plan.unwrap());
        let buckets = partitioner.partition::<f64>(&[&matrix]).unwrap();
        prop_assert_eq!(partitioner.recover(&buckets).unwrap(), [matrix]);
    }
}
