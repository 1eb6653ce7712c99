//! The time to map and compile one copy on Mk2, with 10 million and with 10 billion elements.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

#[path = "../tests/it/blocked_copy.rs"]
mod blocked_copy;

use blocked_copy::{BlockedCopy, SHAPES, Spread};
use criterion::{BenchmarkId, Criterion};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("map and compile");
    let copy = BlockedCopy {
        view: Spread::ColumnBlocks,
        map_through_view: true,
        plain: Spread::Linear,
        into_view: false,
    };
    for (name, copy) in
        [("from the view", copy), ("into the view", BlockedCopy { into_view: true, ..copy })]
    {
        for shape in SHAPES {
            let id = BenchmarkId::new(name, shape[0] * shape[1]);
            group.bench_function(id, |bencher| bencher.iter(|| copy.compile(shape).unwrap()));
        }
    }
    group.finish();
    criterion.final_summary();
}
