use kernels::internal::CacheSizes;
use kernels::{DType, Element, Error, Gemm, SimdLevel, View, ViewMut, bf16, f16};
use proptest::prelude::*;

use crate::strided::{Random, Strided, seeded};

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// A strided array of one of [`FLOATS`].
#[derive(Clone)]
enum Floats {
    Wide(Strided<f32>),
    Narrow(DType, Strided<u16>),
}

impl Floats {
    /// The filler is a NaN, which spoils any sum that it enters.
    fn new(dtype: DType, shape: &[usize], strides: &[isize]) -> Self {
        match dtype {
            DType::F32 => Self::Wide(Strided::new(shape, strides, f32::NAN)),
            _ => Self::Narrow(dtype, Strided::new(shape, strides, 0x7fff)),
        }
    }

    fn filled(self, mut value: impl FnMut() -> f32) -> Self {
        match self {
            Self::Wide(array) => Self::Wide(array.filled(value)),
            Self::Narrow(dtype, array) => {
                let narrow = |value| match dtype {
                    DType::F16 => f16::from_f32(value).to_bits(),
                    _ => bf16::from_f32(value).to_bits(),
                };
                Self::Narrow(dtype, array.filled(|| narrow(value())))
            }
        }
    }

    fn values(&self) -> Vec<f32> {
        match self {
            Self::Wide(array) => array.values().collect(),
            Self::Narrow(DType::F16, array) => {
                array.values().map(|bits| f16::from_bits(bits).into()).collect()
            }
            Self::Narrow(_, array) => {
                array.values().map(|bits| bf16::from_bits(bits).into()).collect()
            }
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Wide(array) => array.bytes(),
            Self::Narrow(_, array) => array.bytes(),
        }
    }

    fn view(&self) -> View<'_> {
        match self {
            Self::Wide(array) => array.view(),
            Self::Narrow(dtype, array) => array.view().reinterpret(*dtype).unwrap(),
        }
    }

    fn view_mut(&mut self) -> ViewMut<'_> {
        match self {
            Self::Wide(array) => array.view_mut(),
            Self::Narrow(dtype, array) => array.view_mut().reinterpret(*dtype).unwrap(),
        }
    }
}

/// Runs with exactly the scratch asked for, misaligned and full of NaNs.
fn run(gemm: Gemm, lhs: View<'_>, rhs: View<'_>, out: ViewMut<'_>) {
    let bytes = gemm.scratch_bytes(lhs.shape()[0], lhs.shape()[1], out.shape()[1]);
    gemm.run(lhs, rhs, out, &mut vec![0xff; bytes + 1][1..]).unwrap();
}

/// Checks every bit of the output's buffer against a scalar chain of multiply-adds, for random
/// types, layouts and options.
fn check_bits(level: SimdLevel, [m, k, n]: [usize; 3], random: &mut Random) {
    let (scale, accumulate) = (random.pick(&[1.0f32, 1.0, -0.3]), random.one_in(3));
    let interleaved = random.one_in(if m.min(n) <= 3 { 2 } else { 5 });
    let gemm =
        Gemm::new(level).scale(f64::from(scale)).accumulate(accumulate).interleaved(interleaved);
    let chains = if interleaved && k >= 16 { level.lanes().min(8) } else { 1 };
    let native = gemm.panel_width();
    let width =
        random.pick(&[None, None, None, Some(native), Some(native), Some(1), Some(5), Some(24)]);
    let rhs_shape = width.map_or(vec![k, n], |w| vec![n.div_ceil(w) + random.below(2), k, w]);
    let mut array = |shape: &[usize], may_repeat| {
        let dtype = if random.one_in(3) { DType::F32 } else { random.pick(&FLOATS) };
        Floats::new(dtype, shape, &random.strides(shape, may_repeat)).filled(|| random.unit())
    };
    let (lhs, rhs, mut out) =
        (array(&[m, k], true), array(&rhs_shape, true), array(&[m, n], false));

    let fused = level != SimdLevel::PORTABLE;
    let mul_add = |a: f32, b, c| if fused { a.mul_add(b, c) } else { a * b + c };
    let (left, right, old, w) = (lhs.values(), rhs.values(), out.values(), width.unwrap_or(n));
    let mut results = (0..m * n).map(|at| {
        let (row, column) = (&left[at / n * k..], at % n / w * k * w + at % n % w);
        let term = |sum, step: usize| mul_add(row[step], right[column + step * w], sum);
        let chain = |first: usize| (first..k).step_by(chains).fold(0.0, term);
        let sum = (1..chains).map(chain).fold(chain(0), |sum, chain| sum + chain);
        match (k, accumulate) {
            (0, true) => old[at],
            (0, false) => 0.0,
            (_, true) => mul_add(sum, scale, old[at]),
            (_, false) => sum * scale,
        }
    });
    let expected = out.clone().filled(|| results.next().unwrap());
    run(gemm, lhs.view(), rhs.view(), out.view_mut());
    let views = [lhs.view(), rhs.view(), out.view()];
    assert!(out.bytes() == expected.bytes(), "{gemm:?} on {views:?}");
}

fn extents() -> impl Strategy<Value = [usize; 3]> {
    prop_oneof![
        2 => [0..4usize, 0..4, 0..4],
        8 => [1..20usize, 1..24, 1..80],
        2 => [1..8usize, 1..70, 60..200],
        2 => [20..110usize, 1..40, 1..20],
        1 => [1..20usize, 250..600, 1..20],
        2 => [1..2usize, 1..70, 16..80],
        3 => [1..70usize, 1..200, 1..2],
        3 => [1..12usize, 14..50, 1..12],
        2 => [1..40usize, 1..5, 1..4],
        4 => (1..14usize, 1..12usize, 1..10usize).prop_map(|(m, k, vectors)| [m, k, 16 * vectors]),
    ]
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn bits_never_depend_on_layout_or_shape(extents in extents(), seed: u64) {
        for level in SimdLevel::available() {
            check_bits(level, extents, &mut Random(seed));
        }
    }
}

#[test]
fn tall_and_slender_products_keep_their_bits() {
    let random = &mut Random(5);
    for (level, extents) in
        SimdLevel::available().flat_map(|l| [(l, [701, 3, 16]), (l, [1203, 16, 7])])
    {
        (0..40).for_each(|_| check_bits(level, extents, random));
    }
}

#[test]
fn products_larger_than_a_block_keep_their_bits() {
    let random = &mut Random(3);
    let columns = [[600, 300, 1], [4200, 17, 1], [2, 40_000, 1]];
    for extents in
        [[80, 1100, 70], [1, 5000, 40], [3, 30, 9000], [75, 280, 300]].into_iter().chain(columns)
    {
        (0..3).for_each(|_| check_bits(SimdLevel::detect(), extents, random));
    }
}

#[test]
fn a_group_is_cut_to_the_part_that_all_its_matrices_have() {
    let values: Vec<f32> = (0..40).map(|i| i as f32).collect();
    let view = |shape: &[usize]| View::new(&values, shape).unwrap();
    let run = |group, lhs: View<'_>, rhs: View<'_>| {
        let (gemm, mut out) = (Gemm::new(SimdLevel::detect()), [-1f32; 4]);
        let mut to = ViewMut::new(&mut out, &[2, 1, 2]).unwrap();
        let scratch = &mut vec![0; gemm.scratch_bytes(1, 2, 2)];
        gemm.run_group(group, &lhs, &rhs, &[], &mut to, scratch).map(|()| out)
    };
    // [6, 7] times [[10, 11], [15, 16]], and then times [[4, 6], [5, 7]] in panels of one column.
    assert_eq!(run(1, view(&[2, 2, 3]), view(&[2, 2, 5])), Ok([-1.0, -1.0, 165.0, 178.0]));
    assert_eq!(run(1, view(&[2, 2, 3]), view(&[2, 2, 2, 1])), Ok([-1.0, -1.0, 59.0, 85.0]));
    assert_eq!(run(0, view(&[0, 0, 0]), view(&[2, 2, 5])), Ok([0.0, 0.0, -1.0, -1.0]));
    for (group, rhs) in [(2, &[3, 2, 5][..]), (1, &[1, 2, 5]), (0, &[2, 2, 1]), (0, &[2, 5])] {
        assert!(matches!(run(group, view(&[3, 2, 3]), view(rhs)), Err(Error::NotAProduct { .. })));
    }
}

#[test]
fn long_sums_are_close_to_f64() {
    let ([m, k, n], random) = ([7, 3000, 19], &mut Random(1));
    let lhs: Vec<_> = (0..m * k).map(|_| random.unit()).collect();
    let rhs: Vec<_> = (0..k * n).map(|_| f16::from_f32(random.unit())).collect();
    for level in SimdLevel::available() {
        let mut out = vec![0f32; m * n];
        let (left, right) = (View::new(&lhs, &[m, k]).unwrap(), View::new(&rhs, &[k, n]).unwrap());
        run(Gemm::new(level), left, right, ViewMut::new(&mut out, &[m, n]).unwrap());
        for (at, &found) in out.iter().enumerate() {
            let term = |step| f64::from(lhs[at / n * k + step]) * f64::from(rhs[step * n + at % n]);
            let error = (f64::from(found) - (0..k).map(term).sum::<f64>()).abs();
            let magnitude: f64 = (0..k).map(|step| term(step).abs()).sum();
            assert!(error < 2.0 * f64::from(f32::EPSILON) * magnitude, "{level}: {error} at {at}");
        }
    }
}

/// Multiplies `values` by one, from one type into another.
fn convert(level: SimdLevel, values: &Floats, dtype: DType) -> Vec<f32> {
    let n = values.view().len();
    let mut out = Floats::new(dtype, &[1, n], &[0, 1]);
    run(Gemm::new(level), View::new(&[1f32], &[1, 1]).unwrap(), values.view(), out.view_mut());
    out.values()
}

#[test]
fn every_16_bit_value_widens_exactly_and_every_tie_rounds_to_even() {
    let same = |(a, b): (&f32, &f32)| a == b || a.is_nan() && b.is_nan();
    let (shape, strides) = ([1, 1 << 16], [0, 1]);
    for dtype in [DType::F16, DType::BF16] {
        let mut patterns = 0..=u16::MAX;
        let all = Strided::new(&shape, &strides, 0).filled(|| patterns.next().unwrap());
        let all = Floats::Narrow(dtype, all);
        let exact = all.values();
        // Halfway to the next value, or just either side of halfway.
        let half = if dtype == DType::F16 { 0x1000 } else { 0x8000 };
        let mut nudges = [half - 1, half, half + 1].into_iter().cycle();
        let near: Vec<_> =
            exact.iter().map(|x| f32::from_bits(x.to_bits() + nudges.next().unwrap())).collect();
        let [wide, rounded] = [DType::F32, dtype].map(|dtype| {
            let mut near = near.iter();
            Floats::new(dtype, &shape, &strides).filled(|| *near.next().unwrap())
        });
        for level in SimdLevel::available() {
            assert!(
                convert(level, &all, DType::F32).iter().zip(&exact).all(same),
                "{level} {dtype}"
            );
            assert!(
                convert(level, &wide, dtype).iter().zip(&rounded.values()).all(same),
                "{level} {dtype}"
            );
        }
    }
}

/// Checks `out += -3 * lhs·rhs` against arithmetic on `i128`s, which `narrow` wraps or converts.
fn check_exact<T: Element>(limit: i128, narrow: fn(i128) -> T) {
    let random = &mut Random(2);
    for [m, k, n, w] in [[3, 5, 11, 4], [1, 1, 1, 1], [4, 0, 3, 3], [2, 9, 8, 8]] {
        let mut array = |shape: &[usize]| {
            let len = shape.iter().product();
            let values: Vec<_> =
                (0..len).map(|_| (random.unit() * limit as f32) as i128 | 1).collect();
            let mut next = values.iter();
            let blank = Strided::new(shape, &random.strides(shape, false), T::zeroed());
            (blank.filled(|| narrow(*next.next().unwrap())), values)
        };
        let ((lhs, left), (rhs, right)) = (array(&[m, k]), array(&[n.div_ceil(w), k, w]));
        let (mut out, old) = array(&[m, n]);
        let gemm = Gemm::new(SimdLevel::detect()).scale(-3.0).accumulate(true);
        run(gemm, lhs.view(), rhs.view(), out.view_mut());
        for (at, found) in out.values().enumerate() {
            let term =
                |step| left[at / n * k + step] * right[(at % n / w * k + step) * w + at % n % w];
            assert_eq!(found, narrow(old[at] - 3 * (0..k).map(term).sum::<i128>()));
        }
    }
}

#[test]
fn integers_wrap_and_f64_is_exact_on_whole_numbers() {
    check_exact(1 << 30, |x| x as i32);
    check_exact(1 << 30, |x| x as u32);
    check_exact(1 << 60, |x| x as i64);
    check_exact(1 << 60, |x| x as u64);
    check_exact(1 << 20, |x| x as f64);
}

#[test]
fn scratch_grows_with_each_extent_up_to_a_bound() {
    let sizes = [0, 1, 7, 64, 300, 5000, usize::MAX];
    for gemm in SimdLevel::available().map(Gemm::new) {
        for (a, b) in sizes.into_iter().flat_map(|a| sizes.map(|b| (a, b))) {
            assert!(sizes.map(|m| gemm.scratch_bytes(m, a, b)).is_sorted());
            assert!(sizes.map(|k| gemm.scratch_bytes(a, k, b)).is_sorted());
            assert!(sizes.map(|n| gemm.scratch_bytes(a, b, n)).is_sorted());
        }
        let largest = gemm.scratch_bytes(usize::MAX, usize::MAX, usize::MAX);
        assert!(largest < 3 * CacheSizes::detect().l2());
    }
}

#[test]
fn bad_arguments_are_refused() {
    fn refusal<A: Element, B: Element>(scale: f64, rhs: &[usize], scratch: usize) -> Error {
        let (left, right, mut out) = ([A::zeroed(); 6], [B::zeroed(); 64], [A::zeroed(); 8]);
        let (lhs, rhs) = (View::new(&left, &[2, 3]).unwrap(), View::new(&right, rhs).unwrap());
        let out = ViewMut::new(&mut out, &[2, 4]).unwrap();
        Gemm::new(SimdLevel::detect())
            .scale(scale)
            .run(lhs, rhs, out, &mut vec![0; scratch])
            .unwrap_err()
    }
    for rhs in [&[4, 4][..], &[3, 5], &[12], &[1, 3, 3], &[2, 4, 2], &[4, 3, 0]] {
        assert!(
            matches!(refusal::<f32, f32>(1.0, rhs, 9999), Error::NotAProduct { .. }),
            "{rhs:?}"
        );
    }
    assert!(matches!(
        refusal::<f32, f16>(1.0, &[3, 4], 8),
        Error::ScratchTooSmall { given: 8, .. }
    ));
    let messages = [
        refusal::<f32, f64>(1.0, &[3, 4], 9999),
        refusal::<i8, i8>(1.0, &[3, 4], 9999),
        refusal::<i32, i32>(0.5, &[3, 4], 9999),
        refusal::<i64, i64>(-1e20, &[3, 4], 9999),
    ];
    assert_eq!(
        messages.map(|error| error.to_string()),
        [
            "gemm: expected elements of type f32, found f64",
            "gemm does not take elements of type i8; cast them first",
            "gemm: a product of i32 cannot be scaled by 0.5; use a whole number below 2^53",
            "gemm: a product of i64 cannot be scaled by -100000000000000000000; use a whole number below 2^53",
        ]
    );
}

#[test]
fn addends_give_the_bits_of_separate_additions() {
    let noise = |len: usize, seed: usize| {
        Vec::from_iter((0..len).map(|i| ((i + seed) * (i + 7) % 1013) as f32 / 317.0 - 1.5))
    };
    let sizes = [[1, 40, 70], [5, 3, 1], [13, 700, 33], [20, 2100, 64], [40, 9, 200], [3, 17, 135]];
    for (level, [m, k, n]) in SimdLevel::available().flat_map(|it| sizes.map(|size| (it, size))) {
        let [x, w, bias, residual, old] =
            [(m * k, 1), (k * n, 2), (n, 3), (m * n, 4), (m * n, 5)].map(|it| noise(it.0, it.1));
        let lhs = View::new(&x, &[1, m, k]).unwrap();
        let by_columns = View::new(&w, &[1, n, k]).unwrap().swap_dims(1, 2).unwrap();
        let addends = [View::new(&bias, &[n]), View::new(&residual, &[m, n])]
            .map(|it| it.unwrap().broadcast_to(&[1, m, n]).unwrap());
        for rhs in [View::new(&w, &[1, k, n]).unwrap(), by_columns] {
            let run = |addends: &[View<'_>], accumulate| {
                let (gemm, mut out) = (Gemm::new(level).accumulate(accumulate), old.clone());
                let mut to = ViewMut::new(&mut out, &[1, m, n]).unwrap();
                let scratch = &mut vec![0; gemm.scratch_bytes(m, k, n)];
                gemm.run_group(0, &lhs, &rhs, addends, &mut to, scratch).map(|()| out)
            };
            let plain = run(&[], false).unwrap();
            let each = |sum: &dyn Fn(usize) -> f32| Ok(Vec::from_iter((0..m * n).map(sum)));
            let both = |at: usize| plain[at] + bias[at % n] + residual[at];
            assert_eq!(run(&addends[..1], false), each(&|at| plain[at] + bias[at % n]));
            assert_eq!(run(&addends, false), each(&both));
            assert_eq!(run(&addends, true), each(&|at| both(at) + old[at]));
            assert!(run(&[addends[0]; 3], false).is_err() && run(&[lhs], false).is_err());
        }
    }
}
