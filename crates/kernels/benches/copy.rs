//! The rearrangements that plans ask for. The rate counts each byte once.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use kernels::{Element, Layout, SimdLevel, View, ViewMut, copy, f16};

/// Copies a view with `strides` into row-major order.
fn case<T: Element>(criterion: &mut Criterion, name: &str, shape: &[usize], strides: &[isize]) {
    let layout = Layout::new(shape, strides).unwrap();
    let reach = layout.offsets().max().unwrap_or(0) as usize;
    let element = bytemuck::pod_read_unaligned::<T>(&[1; 8][..size_of::<T>()]);
    let (from, mut to) = (vec![element; reach + 1], vec![element; layout.len()]);
    let source = View::strided(&from, 0, layout).unwrap();
    let (level, mut destination) = (SimdLevel::detect(), ViewMut::new(&mut to, shape).unwrap());
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Bytes((layout.len() * size_of::<T>()) as u64));
    group.bench_function(format!("{shape:?}-{}", T::DTYPE), |bencher| {
        bencher.iter(|| copy(level, black_box(source), destination.reborrow()).unwrap());
    });
}

fn copies(criterion: &mut Criterion) {
    for (name, shape, strides) in [
        ("run", &[16][..], &[1][..]),
        ("run", &[1024, 1024], &[1024, 1]),
        ("block", &[64, 48], &[1024, 1]),
        ("broadcast", &[64, 256], &[1, 0]),
        ("panels", &[64, 1024, 16], &[16, 1024, 1]),
        ("panels", &[32, 64, 8], &[8, 256, 1]),
        ("transpose", &[1024, 1024], &[1, 1024]),
        ("transpose", &[64, 64], &[1, 64]),
        ("transpose", &[16, 1024], &[1, 16]),
        ("transpose", &[1024, 16], &[1, 1024]),
        ("transpose", &[1024, 3], &[1, 1024]),
    ] {
        case::<f32>(criterion, name, shape, strides);
        case::<f16>(criterion, name, shape, strides);
    }
}

criterion_group!(benches, copies);
criterion_main!(benches);
