//! What the public API cannot reach: other machines' tile shapes, and other caches.

use half::f16;

use super::{CacheSizes, Gemm};
use crate::vector::{Portable, Vector};
use crate::{Element, Layout, SimdLevel, View, ViewMut};

/// So small that modest products are cut along every dimension.
const TINY: [CacheSizes; 2] =
    [CacheSizes { l1: 4096, l2: 16384 }, CacheSizes { l1: 6144, l2: 81920 }];

/// Checks row-major, transposed and prepacked operands against a scalar chain, bit for bit.
fn check<V: Vector, T: Element + Into<f32>>(
    caches: CacheSizes,
    [m, k, n]: [usize; 3],
    narrow: fn(f32) -> T,
) {
    let values =
        |len: usize| Vec::from_iter((0..len).map(|i| narrow((i * i % 509) as f32 / 97.0 - 2.5)));
    let (w, gemm) = (V::WIDTH, Gemm { caches, ..Gemm::new(SimdLevel::PORTABLE) });
    let (left, right) = (values(m * k), values(k * n.next_multiple_of(w)));
    let by_rows = |rows, columns| Layout::row_major(&[rows, columns]).unwrap();
    let by_columns = |rows, columns| Layout::new(&[rows, columns], &[1, rows as isize]).unwrap();
    let panels = Layout::row_major(&[n.div_ceil(w), k, w]).unwrap();
    for (lhs, rhs) in [
        (by_rows(m, k), panels),
        (by_rows(m, k), by_rows(k, n)),
        (by_columns(m, k), by_columns(k, n)),
    ] {
        let (&[row_step, left_step], &[.., right_step, column_step]) =
            (lhs.strides(), rhs.strides())
        else {
            unreachable!("these are matrices");
        };
        let expected = (0..m * n).map(|at| {
            let (row, column) = (at / n * row_step as usize, at % n);
            let column = if rhs == panels {
                column / w * k * w + column % w
            } else {
                column * column_step as usize
            };
            (0..k).fold(0.0, |sum, step| {
                left[row + step * left_step as usize].into()
                    * right[column + step * right_step as usize].into()
                    + sum
            })
        });
        let views =
            [(&left, lhs), (&right, rhs)].map(|(data, at)| View::strided(data, 0, at).unwrap());
        let mut out = vec![f32::NAN; m * n];
        let scratch = &mut vec![0xff; gemm.scratch_bytes_for::<V>(m, k, n)];
        let to = &mut ViewMut::new(&mut out, &[m, n]).unwrap();
        // SAFETY: portable vectors need no instructions.
        unsafe { gemm.run_with::<V>(&views[0], &views[1], to, scratch).unwrap() };
        assert!(expected.eq(out), "{views:?}");
    }
}

fn sweep<V: Vector>() {
    let short = (1..=7).flat_map(|m| [3, 17, 40, 64, 135, 200].map(|n| [m, 37, n]));
    let small = (1..=13).flat_map(|m| [8, 16, 48, 64].map(|n| [m, 6, n]));
    let deep = [[1, 600, 70], [25, 300, 70], [90, 140, 20], [2, 20, 700]];
    for extents in short.chain(small).chain(deep).chain([
        [131, 70, 150],
        [100, 5, 300],
        [300, 41, 2],
        [17, 100, 260],
        [26, 140, 800],
    ]) {
        for caches in TINY {
            check::<V, f32>(caches, extents, |value| value);
            check::<V, f16>(caches, extents, f16::from_f32);
        }
    }
}

#[test]
fn the_portable_tile_works_with_tiny_caches() {
    sweep::<Portable>();
}

#[test]
fn the_avx512_tile_works_on_a_stand_in() {
    type StandIn = Portable<16, 6, 4>;
    #[cfg(target_arch = "x86_64")]
    {
        fn shape<V: Vector>() -> [usize; 3] {
            [V::LANES, V::TILE_ROWS, V::TILE_VECTORS]
        }
        assert_eq!(shape::<StandIn>(), shape::<crate::vector::Avx512>());
    }
    sweep::<StandIn>();
}
