use kernels::internal::{RowOp, Rows};
use kernels::{Element, Layout, Scalar, SimdLevel, View, ViewMut, bf16, f16};

/// Six source rows in two groups, and four destination rows, with gaps that must stay as they are.
fn check<S: Element, D: Element + Into<Scalar>>(op: Option<RowOp>, join: fn(f64, f64) -> f64) {
    let pairs = [[5, 1], [0, 3], [2, 3], [5, 0], [3, 1]];
    for level in SimdLevel::available() {
        for (len, step) in [(0, 1), (1, 1), (4, 1), (7, 2), (37, 1), (300, 1)] {
            let pitch = len * step + 1;
            let source: Vec<f64> = (0..12 * pitch).map(|i| (i * 7 % 5) as f64).collect();
            let mut expected: Vec<f64> = (0..8 * pitch).map(|i| (i % 3 + 1) as f64).collect();
            let from: Vec<S> = source.iter().map(|&x| Scalar::from(x).to_element()).collect();
            let mut to: Vec<D> = expected.iter().map(|&x| Scalar::from(x).to_element()).collect();
            for [a, b] in pairs.map(|pair| pair.map(|row: u32| row as usize)) {
                for (half, i) in (0..2).flat_map(|half| (0..len).map(move |i| (half, i))) {
                    let old = &mut expected[((3 - b) * 2 + half) * pitch + i];
                    *old = join(*old, source[(a / 3 + a % 3 * 2 + half * 6) * pitch + i * step]);
                }
            }
            let p = pitch as isize;
            let from_layout =
                Layout::new(&[2, 3, 2, len], &[p, 2 * p, 6 * p, step as isize]).unwrap();
            let to_layout = Layout::new(&[4, 2, len], &[-2 * p, p, 1]).unwrap();
            let source = View::strided(&from, 0, from_layout).unwrap();
            let destination = ViewMut::strided(&mut to, 6 * pitch, to_layout).unwrap();
            match op {
                Some(op) => Rows::new(level, 2).combine(op, source, destination, &pairs).unwrap(),
                None => Rows::new(level, 2).copy(source, destination, &pairs).unwrap(),
            }
            let found: Vec<f64> = to.into_iter().map(|x| x.into().to_f64()).collect();
            assert_eq!(found, expected, "{op:?} from {} to {}, {level}, {len}", S::DTYPE, D::DTYPE);
        }
    }
}

fn check_ops<S: Element, D: Element + Into<Scalar>>() {
    check::<S, D>(Some(RowOp::Add(3.into())), |x, y| x + 3.0 * y);
    check::<S, D>(Some(RowOp::Mul), |x, y| x * y);
    check::<S, D>(Some(RowOp::Max), f64::max);
    check::<S, D>(Some(RowOp::Min), f64::min);
}

#[test]
fn rows_move_through_any_strides() {
    check::<u8, u8>(None, |_, y| y);
    check::<f16, f16>(None, |_, y| y);
    check::<f64, f64>(None, |_, y| y);
    check_ops::<f32, f32>();
    check_ops::<f64, f64>();
    check_ops::<i8, i8>();
    check_ops::<u64, u64>();
    check_ops::<f16, f16>();
    check_ops::<bf16, bf16>();
    check_ops::<f16, f32>();
    check_ops::<f32, bf16>();
}

#[test]
fn streamed_rows_arrive_at_any_alignment_and_the_later_of_two_wins() {
    let source: Vec<u8> = (0..3000).map(|i| (i % 251) as u8 + 1).collect();
    for (len, offset) in
        [255, 256, 257, 1000].into_iter().flat_map(|n| (0..64).map(move |at| (n, at)))
    {
        let mut expected = vec![u8::MAX; offset + 5 * len];
        let pairs = [[2, 0], [0, 3], [1, 0], [1, 2], [Rows::ZEROS, 2]];
        for [from, to] in pairs {
            let row = &mut expected[offset + to as usize * len..][..len];
            match from {
                Rows::ZEROS => row.fill(0),
                _ => row.copy_from_slice(&source[from as usize * len..][..len]),
            }
        }
        for level in SimdLevel::available() {
            let (rows, mut found) =
                (Rows::new(level, 1).streaming(true), vec![u8::MAX; expected.len()]);
            let to = ViewMut::new(&mut found[offset..], &[4, len]).unwrap();
            rows.copy(View::new(&source, &[3, len]).unwrap(), to, &pairs).unwrap();
            assert!(found == expected, "{level}: {len} bytes from {offset}");
        }
    }
}

#[test]
fn nan_spreads_from_either_side() {
    for (level, op) in SimdLevel::available().flat_map(|l| [(l, RowOp::Max), (l, RowOp::Min)]) {
        let (new, mut old) = ([f32::NAN, 1.0].repeat(20), [1.0, f32::NAN].repeat(20));
        let (from, to) =
            (View::new(&new, &[1, 40]).unwrap(), ViewMut::new(&mut old, &[1, 40]).unwrap());
        Rows::new(level, 1).combine(op, from, to, &[[0, 0]]).unwrap();
        assert!(old.iter().all(|x| x.is_nan()));
    }
}

#[test]
fn bad_rows_are_refused_before_anything_is_written() {
    let (rows, mut to) = (Rows::new(SimdLevel::detect(), 1), [0; 4]);
    let from = View::new(&[1, 2, 3, 4, 5, 6], &[3, 2]).unwrap();
    for pair in [[3, 0], [0, 2], [0, Rows::ZEROS]] {
        assert!(rows.copy(from, ViewMut::new(&mut to, &[2, 2]).unwrap(), &[[0, 0], pair]).is_err());
    }
    let zeros = [[Rows::ZEROS, 0]];
    assert!(
        rows.combine(RowOp::Mul, from, ViewMut::new(&mut to, &[2, 2]).unwrap(), &zeros).is_err()
    );
    assert!(rows.copy(from, ViewMut::new(&mut to, &[1, 4]).unwrap(), &[[0, 0]]).is_err());
    assert!(rows.copy(from, ViewMut::new(&mut [0u8; 2], &[1, 2]).unwrap(), &[[0, 0]]).is_err());
    assert_eq!(to, [0; 4]);
}
