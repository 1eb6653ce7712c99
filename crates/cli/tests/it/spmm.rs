//! `tilegraph spmm`.

use formats::{Array, npy};

use crate::{tilegraph, tilegraph_in};

/// A folder with the matrix [[1, 0, -1], [0, 2, 0]] and some dense operands.
fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let text = "%%MatrixMarket matrix coordinate real general\n2 3 3\n1 1 1\n2 2 2\n1 3 -1\n";
    std::fs::write(folder.path().join("a.mtx"), text).unwrap();
    std::fs::write(folder.path().join("comma.mtx"), text.replace("-1", "-1,5")).unwrap();
    let write = |name, array: formats::Result<Array>| {
        npy::write(folder.path().join(name), &array.unwrap()).unwrap()
    };
    write("x.npy", Array::from_vec(&[3, 2], vec![1.0f64, 2.0, 3.0, 4.0, 5.0, 2.0]));
    write("ones.npy", Array::from_vec(&[3], vec![1i64; 3]));
    write("short.npy", Array::from_vec(&[2, 1], vec![1.0f32; 2]));
    folder
}

#[test]
fn it_takes_upstreams_flags() {
    for flags in [
        "",
        "--device-type IpuModel2 --num-shards 3 --tiles-per-ipu 4 --seed 7",
        "--device-type Cpu --num-shards 4 --left-square-matrix-size 50 --right-matrix-cols 3",
        r#"--target mk2 --matmul-options {"availableMemoryProportion":"0.4","partialsType":"float"}"#,
        "--target mk1 --tiles 9 --block-size 4 --left-square-matrix-size 30 --data-type bf16 --pattern static",
        "--left-square-matrix-size 0 --right-matrix-cols 0",
        "--density 1 --num-shards 1 --data-type float",
    ] {
        assert!(
            tilegraph(&format!("spmm {flags}")).success().contains("ok: relative error"),
            "{flags}"
        );
    }
}

#[test]
fn it_multiplies_files() {
    let folder = folder();
    for flags in ["", "--block-size 4", "--pattern dynamic --target mk2 --tiles 3"] {
        for (rhs, expected) in [
            ("x.npy", Array::from_vec(&[2, 2], vec![-4.0f32, 0.0, 6.0, 8.0])),
            ("ones.npy", Array::from_vec(&[2], vec![0.0f32, 2.0])),
        ] {
            tilegraph_in(
                folder.path(),
                &format!("spmm --lhs a.mtx --rhs {rhs} --output y.npy {flags}"),
            )
            .success();
            assert_eq!(npy::read(folder.path().join("y.npy")).unwrap(), expected.unwrap());
        }
    }
}

#[test]
fn bad_inputs_are_explained_and_write_nothing() {
    let folder = folder();
    let refused =
        |flags| tilegraph_in(folder.path(), &format!("spmm --output y.npy {flags}")).failure(1);
    let flags = [
        "--lhs comma.mtx",
        "--lhs absent.mtx",
        "--lhs x.npy",
        "--lhs a.mtx --rhs short.npy",
        "--lhs a.mtx --num-shards 2",
        "--left-square-matrix-size 4000000000",
        r#"--matmul-options {"availableMemoryProportion":7}"#,
    ];
    insta::assert_snapshot!(flags.map(refused).concat());
    assert!(!folder.path().join("y.npy").exists());
    for flags in [
        "--block-size 3",
        "--density 2",
        "--data-type double",
        "--num-shards 3 --ipus 2",
        r#"--matmul-options {"x":1}"#,
    ] {
        tilegraph(&format!("spmm {flags}")).failure(2);
    }
}
