//! `tilegraph conv`.

use crate::tilegraph;

#[test]
fn it_prints_its_plan_and_checks_the_convolution() {
    for flags in [
        "--field 17,20 --kernel 3 --padding 1 --input-channels 32 --output-channels 24 --data-type float",
        "--field 50 --kernel 5 --stride 2 --dilation 3 --input-channels 6 --output-channels 4 --groups 2",
        "--field 4,5,6 --kernel 1,2,3 --input-channels 8 --output-channels 8 --groups 8 --target mk2 --tiles 30",
        "--field 9 --kernel 2 --batch 0 --input-channels 1 --output-channels 1 --data-type bf16",
    ] {
        let out = tilegraph(&format!("conv {flags}")).success();
        assert!(out.contains("with weights") && out.contains("ok: relative error"), "{out}");
    }
}

#[test]
fn bad_sizes_are_explained() {
    for (flags, words) in [
        ("--field 2,9 --kernel 3", "it spans 3, but the padded input has 2"),
        ("--field 9 --kernel 3 --groups 4", "4 groups must divide both the 6 input"),
        ("--field 9 --kernel 3 --data-type double", "not f64"),
    ] {
        let error =
            tilegraph(&format!("conv --input-channels 6 --output-channels 8 {flags}")).failure(1);
        assert!(error.contains(words), "{error}");
    }
}
