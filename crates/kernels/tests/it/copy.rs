use kernels::{DType, Element, Error, SimdLevel, View, ViewMut, copy};
use proptest::prelude::*;

use crate::strided::{Random, Strided, seeded};

/// Copies random bits at every level, and checks every byte of the destination's buffer.
fn check<T: Element>(shape: &[usize], from: &[isize], to: &[isize], random: &mut Random) {
    let source = Strided::new(shape, from, T::zeroed()).filled(|| {
        let words = [random.bits(), random.bits()];
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&words)[..size_of::<T>()])
    });
    let blank = Strided::new(shape, to, bytemuck::pod_read_unaligned(&[0xa5; 8][..size_of::<T>()]));
    let mut values = source.values();
    let expected = blank.clone().filled(|| values.next().unwrap());
    for level in SimdLevel::available() {
        let mut found = blank.clone();
        copy(level, source.view(), found.view_mut()).unwrap();
        let dtype = T::DTYPE;
        assert!(found.bytes() == expected.bytes(), "{level} {dtype} {shape:?} {from:?} to {to:?}");
    }
}

fn check_every_size(shape: &[usize], from: &[isize], to: &[isize], random: &mut Random) {
    check::<u8>(shape, from, to, random);
    check::<kernels::f16>(shape, from, to, random);
    check::<f32>(shape, from, to, random);
    check::<i64>(shape, from, to, random);
}

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    use prop::collection::vec;
    prop_oneof![vec(0..70usize, 0..=2), vec(1..20usize, 3), vec(1..4usize, 4..=8)]
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn any_layout_is_copied_to_any_other(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let (from, to) = (random.strides(&shape, true), random.strides(&shape, false));
        check_every_size(&shape, &from, &to, random);
    }
}

#[test]
fn transposes_handle_every_edge() {
    let sizes = [2, 3, 4, 7, 8, 15, 16, 17, 33, 131];
    for (rows, columns) in sizes.into_iter().flat_map(|rows| sizes.map(|columns| (rows, columns))) {
        let (from, to) = ([1, rows as isize], [columns as isize, 1]);
        check_every_size(&[rows, columns], &from, &to, &mut Random(1));
    }
}

#[test]
fn runs_of_every_short_length_are_rearranged() {
    for run in 1..=130 {
        let (from, to) = ([run, 2 * run, 1], [19 * run, run, 1]);
        check::<u8>(&[2, 19, run as usize], &from, &to, &mut Random(1));
    }
}

#[test]
fn shapes_and_types_must_agree() {
    let source = View::new(&[0u32; 6], &[2, 3]).unwrap();
    let attempt = |to| copy(SimdLevel::detect(), source, to).unwrap_err();
    let (mut same, mut other) = ([0u32; 6], [0f32; 6]);
    assert_eq!(
        attempt(ViewMut::new(&mut same, &[3, 2]).unwrap()).to_string(),
        "copy: shapes [2, 3] and [3, 2] do not match"
    );
    assert!(matches!(
        attempt(ViewMut::new(&mut other, &[2, 3]).unwrap()),
        Error::TypeMismatch { kernel: "copy", expected: DType::U32, found: DType::F32, .. }
    ));
}
