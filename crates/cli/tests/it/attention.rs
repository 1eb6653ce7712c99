//! `tilegraph attention`.

use std::path::Path;

use formats::{Array, DType, npy};

use crate::{tilegraph, tilegraph_in};

/// Writes a job of one head, two features and five tokens, with one file changed.
fn write_inputs(folder: &Path, changed: Option<(&str, Array)>) {
    let floats = |shape: &[usize], value: f64| {
        Array::from_vec(shape, vec![value; shape.iter().product()]).unwrap()
    };
    let files = [
        ("tokens", floats(&[5, 2], 1.0)),
        ("qkv_weights", floats(&[2, 192], 0.125)),
        ("out_weights", floats(&[64, 2], 0.5)),
        ("offsets", integers(&[3, 0, 4])),
        ("lengths", integers(&[1, 2, 0])),
    ];
    for (name, array) in files.into_iter().chain(changed) {
        npy::write(folder.join(format!("{name}.npy")), &array).unwrap();
    }
}

fn integers(values: &[i64]) -> Array {
    Array::from_vec(&[values.len()], values.to_vec()).unwrap()
}

#[test]
fn random_data_is_checked_and_timed() {
    let report = tilegraph("attention --features 2 --json").json();
    assert!(report["run_seconds"].as_f64().unwrap() > 0.0 && report["compile_seconds"].is_f64());
    assert!((1e-5..1e-3).contains(&report["relative_error"].as_f64().unwrap()));
}

#[test]
fn files_of_any_size_and_width_give_the_result() {
    let folder = tempfile::tempdir().unwrap();
    write_inputs(folder.path(), None);
    for (flags, dtype) in [("", DType::F16), ("--data-type float --target mk2", DType::F32)] {
        let out =
            tilegraph_in(folder.path(), &format!("attention --input . --output out.npy {flags}"))
                .success();
        assert!(out.contains("ok: relative error"), "{out}");
        // Each q, k and v is 1/4, so a score is 4, z is the length, and the output is 32 times that.
        let output = npy::read(folder.path().join("out.npy")).unwrap();
        assert_eq!((output.dtype(), output.shape()), (dtype, &[5, 2][..]));
        assert_eq!(output.to_f64(), [64.0, 64.0, 64.0, 64.0, 0.0, 0.0, 32.0, 32.0, 0.0, 0.0]);
    }
}

#[test]
fn bad_files_are_explained_and_write_nothing() {
    let zeros = |shape: &[usize]| Array::zeros(DType::F32, shape).unwrap();
    let changes = [
        ("lengths", integers(&[3, 2, 0])),
        ("lengths", integers(&[1, 2])),
        ("offsets", integers(&[-1, 0, 4])),
        ("tokens", zeros(&[10])),
        ("tokens", zeros(&[5, 3])),
        ("out_weights", zeros(&[2, 64])),
    ];
    let errors = changes.map(|change| {
        let folder = tempfile::tempdir().unwrap();
        write_inputs(folder.path(), Some(change));
        let error = tilegraph_in(folder.path(), "attention --input . --output out.npy").failure(1);
        assert!(!folder.path().join("out.npy").exists());
        error.replace('\\', "/")
    });
    insta::assert_snapshot!(errors.concat());
}

#[test]
fn overflow_fails_the_check_but_a_nan_that_was_given_passes_through() {
    let folder = tempfile::tempdir().unwrap();
    let run = |first: f32| {
        let tokens = Array::from_vec(&[5, 2], [vec![first], vec![1.0; 9]].concat()).unwrap();
        write_inputs(folder.path(), Some(("tokens", tokens)));
        tilegraph_in(folder.path(), "attention --input . --output out.npy")
    };
    assert!(run(1000.0).failure(1).contains("wider --data-type"));
    assert!(!folder.path().join("out.npy").exists());
    run(f32::NAN).success();
    let output = npy::read(folder.path().join("out.npy")).unwrap().to_f64();
    assert!(output[0].is_nan() && output[6] == 32.0);
}
