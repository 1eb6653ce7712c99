//! `tilegraph matmul`.

use crate::tilegraph;

#[test]
fn it_prints_its_plan_and_checks_the_product() {
    for flags in [
        "--m 67 --k 301 --n 129",
        "--m 67 --k 301 --n 129 --groups 3 --data-type float --target mk2 --threads 3",
        "--m 67 --k 301 --n 129 --partials-type half --target mk1 --ipus 2 --tiles 9 --memory-proportion 0",
        "--m 5 --k 0 --n 2 --data-type bf16",
        "--m 0 --k 3 --n 0 --data-type double",
    ] {
        let out = tilegraph(&format!("matmul {flags}")).success();
        assert!(out.contains("partials") && out.contains("ok: relative error"), "{out}");
    }
}

#[test]
fn compiling_alone_needs_no_memory_for_the_operands() {
    let report = tilegraph("matmul --m 200000 --k 100003 --n 300000 --compile-only --json").json();
    assert!(report["compile_seconds"].is_f64() && report["run_seconds"].is_null());
}

#[test]
fn bad_machines_and_sizes_are_explained() {
    let flags = [
        "--m 1 --target mk9",
        "--m 1 --tiles 0",
        "--m 9999999999999999999",
        "--m 1 --memory-proportion=-1",
    ];
    insta::assert_snapshot!(
        flags.map(|flags| tilegraph(&format!("matmul --k 2 --n 3 {flags}")).failure(1)).concat()
    );
}
