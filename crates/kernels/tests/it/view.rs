use kernels::{DType, Error, Layout, View, ViewMut};
use proptest::prelude::*;

use crate::strided::{Random, Strided, seeded};

fn elements(view: View<'_>) -> Vec<u32> {
    view.iter().unwrap().collect()
}

fn numbered(shape: &[usize], random: &mut Random) -> Strided<u32> {
    let mut numbers = 1..;
    Strided::new(shape, &random.strides(shape, true), 0).filled(|| numbers.next().unwrap())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn slices_and_swaps_name_the_right_elements(shape in [1..6usize, 1..6, 1..6], seed: u64) {
        let random = &mut Random(seed);
        let array = numbered(&shape, random);
        let all: Vec<_> = array.values().collect();
        let (start, fixed) = (random.below(shape[0] + 1), random.below(shape[1]));
        let view = array.view().slice(0, start..shape[0])?.index(1, fixed)?.swap_dims(0, 1)?;
        let expected: Vec<_> = (0..shape[2])
            .flat_map(|last| (start..shape[0]).map(move |first| (first, last)))
            .map(|(first, last)| all[(first * shape[1] + fixed) * shape[2] + last])
            .collect();
        prop_assert_eq!(elements(view), expected);
    }

    #[test]
    fn a_reshape_keeps_the_order_or_is_refused([a, b, c] in [1..5usize, 1..5, 1..5], seed: u64) {
        let array = numbered(&[a * b, c], &mut Random(seed));
        let all: Vec<_> = array.values().collect();
        prop_assert_eq!(&elements(array.view().reshape(&[a, 1, b, c])?), &all);
        match array.view().reshape(&[a, b * c]) {
            Ok(merged) => prop_assert_eq!(elements(merged), all),
            Err(_) => prop_assert!(!array.view().layout().is_contiguous()),
        }
    }

    #[test]
    fn accepted_views_stay_inside_and_writable_ones_never_repeat(
        shape in [1..4usize, 1..4, 1..4],
        strides in [-7..8isize, -7..8, -7..8],
        first in 0..24usize,
    ) {
        let (layout, mut data) = (Layout::new(&shape, &strides)?, [0u8; 24]);
        let mut places: Vec<_> = layout.offsets().map(|offset| offset + first as isize).collect();
        let inside = places.iter().all(|place| (0..24).contains(place));
        prop_assert_eq!(View::strided(&data, first, layout).is_ok(), inside);
        places.sort_unstable();
        places.dedup();
        let writable = ViewMut::strided(&mut data, first, layout).is_ok();
        prop_assert!(!writable || inside && places.len() == layout.len());
    }
}

#[test]
fn broadcasting_repeats_elements() -> Result<(), Error> {
    let column = View::new(&[1u32, 2], &[2, 1])?;
    assert_eq!(elements(column.broadcast_to(&[2, 2, 2])?), [1, 1, 2, 2, 1, 1, 2, 2]);
    assert!(matches!(column.broadcast_to(&[3, 1]), Err(Error::NoSuchView { .. })));
    Ok(())
}

#[test]
fn split_halves_are_written_apart() -> Result<(), Error> {
    let mut data = [0u32; 6];
    let (mut left, mut right) = ViewMut::new(&mut data, &[2, 3])?.split_at(1, 1)?;
    left.iter_mut::<u32>()?.for_each(|element| *element = 1);
    right.set(&[1, 0], 2u32)?;
    assert_eq!(data, [1, 0, 0, 1, 2, 0]);
    Ok(())
}

#[test]
fn bad_views_are_refused() -> Result<(), Error> {
    let view = View::new(&[0u32; 6], &[2, 3])?;
    assert!(matches!(Layout::row_major(&[1; 9]), Err(Error::RankTooHigh { rank: 9, .. })));
    assert!(matches!(Layout::row_major(&[usize::MAX / 2, 3]), Err(Error::TooLarge { .. })));
    assert!(matches!(Layout::new(&[2, 3], &[1]), Err(Error::StrideCount { .. })));
    assert!(matches!(view.slice(1, 2..4), Err(Error::OutOfRange { .. })));
    assert!(matches!(view.swap_dims(0, 2), Err(Error::NoSuchDim { .. })));
    assert!(matches!(view.get::<u32>(&[2, 0]), Err(Error::NoSuchView { .. })));
    assert!(matches!(view.get::<f32>(&[0, 0]), Err(Error::TypeMismatch { .. })));
    assert!(matches!(view.reinterpret(DType::F16), Err(Error::TypeMismatch { .. })));
    assert!(matches!(view.swap_dims(0, 1)?.as_slice::<u32>(), Err(Error::NoSuchView { .. })));
    Ok(())
}
