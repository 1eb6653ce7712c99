//! Products on one thread, cut into blocks as a host plan cuts them.
//!
//! `cargo bench -p tilegraph-kernels --bench gemm --features gemm-baseline` also times the `gemm`
//! crate, on the whole of each `f32` product.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use kernels::{Element, Gemm, Layout, Result, SimdLevel, View, ViewMut, f16};

/// The most rows and columns in one call.
const BLOCK: [usize; 2] = [258, 512];

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Rows,
    Columns,
    Panels,
}

impl Order {
    fn layout(self, rows: usize, columns: usize, width: usize) -> Result<Layout> {
        match self {
            Self::Rows => Layout::row_major(&[rows, columns]),
            Self::Columns => Layout::new(&[rows, columns], &[1, rows as isize]),
            Self::Panels => Layout::row_major(&[columns.div_ceil(width), rows, width]),
        }
    }
}

/// `len` values in `[-1, 1)`, and the index of the first, which starts a cache line.
fn values<T: Element>(len: usize, narrow: fn(f32) -> T) -> (Vec<T>, usize) {
    let hash = |index: usize| (index as u32).wrapping_mul(0x9e37_79b9) as i32 as f32;
    let data: Vec<_> = (0..len + 64).map(|index| narrow(hash(index) / 2f32.powi(31))).collect();
    let first = data.as_ptr().align_offset(64);
    (data, first)
}

fn multiply(
    gemm: Gemm,
    lhs: View<'_>,
    rhs: View<'_>,
    mut out: ViewMut<'_>,
    scratch: &mut [u8],
) -> Result<()> {
    let cut = |len: usize, size| (0..len).step_by(size).map(move |at| at..len.min(at + size));
    let (m, n) = (out.shape()[0], out.shape()[1]);
    for columns in cut(n, BLOCK[1]) {
        let rhs = match *rhs.shape() {
            [_, _, width] => rhs.slice(0, columns.start / width..columns.end.div_ceil(width))?,
            _ => rhs.slice(1, columns.clone())?,
        };
        for rows in cut(m, BLOCK[0]) {
            let out = out.reborrow().slice(0, rows.clone())?.slice(1, columns.clone())?;
            gemm.run(lhs.slice(0, rows)?, rhs, out, scratch)?;
        }
    }
    Ok(())
}

fn case<T: Element>(
    criterion: &mut Criterion,
    name: &str,
    [m, k, n]: [usize; 3],
    orders: [Order; 2],
    narrow: fn(f32) -> T,
) -> Result<()> {
    let gemm = Gemm::new(SimdLevel::detect());
    let width = gemm.panel_width();
    let layouts = [orders[0].layout(m, k, width)?, orders[1].layout(k, n, width)?];
    let [left, right] = layouts.map(|layout| values(layout.len(), narrow));
    let lhs = View::strided(&left.0, left.1, layouts[0])?;
    let rhs = View::strided(&right.0, right.1, layouts[1])?;
    let (mut product, first) = values(m * n, narrow);
    let mut out = ViewMut::new(&mut product[first..], &[m, n])?;
    let mut scratch = vec![0; gemm.scratch_bytes(m, k, n)];

    let mut group = criterion.benchmark_group(format!("{name}-{m}x{k}x{n}-{}", T::DTYPE));
    group.sample_size(10).throughput(Throughput::Elements(2 * (m * k * n) as u64));
    group.bench_function("kernels", |bencher| {
        bencher.iter(|| multiply(gemm, black_box(lhs), rhs, out.reborrow(), &mut scratch).unwrap());
    });
    #[cfg(feature = "gemm-baseline")]
    if T::DTYPE == kernels::DType::F32 {
        // It has no prepacked form, so it reads the same memory as rows.
        let plain =
            if orders[1] == Order::Panels { Layout::row_major(&[k, n])? } else { layouts[1] };
        let rhs = View::strided(&right.0, right.1, plain)?;
        group.bench_function("gemm-crate", |bencher| {
            bencher.iter(|| baseline(black_box(lhs), rhs, &mut out))
        });
    }
    Ok(())
}

#[cfg(feature = "gemm-baseline")]
#[expect(unsafe_code, reason = "the baseline takes pointers")]
fn baseline(lhs: View<'_>, rhs: View<'_>, out: &mut ViewMut<'_>) {
    let (m, k, n) = (lhs.shape()[0], lhs.shape()[1], rhs.shape()[1]);
    let (left, right, to) = (lhs.strides(), rhs.strides(), out.as_mut_ptr().cast::<f32>());
    // SAFETY: the views are `f32` matrices with these shapes and strides, and `out` is row-major.
    #[rustfmt::skip]
    let () = unsafe {
        gemm::gemm(
            m, n, k,
            to, 1, n as isize, false,
            lhs.as_ptr().cast(), left[1], left[0],
            rhs.as_ptr().cast(), right[1], right[0],
            0.0, 1.0, false, false, false, gemm::Parallelism::None,
        )
    };
}

fn products(criterion: &mut Criterion) {
    use Order::{Columns, Panels, Rows};
    for (name, extents, orders) in [
        ("prepacked", [1024, 1024, 1024], [Rows, Panels]),
        ("prepacked", [1, 4096, 4096], [Rows, Panels]),
        ("prepacked", [16, 4096, 4096], [Rows, Panels]),
        ("plain", [1024, 1024, 1024], [Rows, Rows]),
        ("plain", [512, 64, 512], [Rows, Rows]),
        ("plain", [16, 4096, 4096], [Rows, Rows]),
        ("plain", [1000, 1000, 1], [Rows, Rows]),
        ("plain", [257, 131, 67], [Rows, Rows]),
        ("plain", [31, 37, 41], [Rows, Rows]),
        ("plain", [8, 8, 8], [Rows, Rows]),
        ("transposed-lhs", [64, 512, 512], [Columns, Rows]),
        ("transposed-rhs", [128, 384, 384], [Rows, Columns]),
    ] {
        case(criterion, name, extents, orders, |value| value).unwrap();
    }
    for extents in [[1024, 1024, 1024], [64, 256, 48]] {
        case(criterion, "plain", extents, [Rows, Rows], f16::from_f32).unwrap();
    }
}

criterion_group!(benches, products);
criterion_main!(benches);
