//! What all commands share: lists, paths, archives, closed pipes, help and completions.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

use formats::{Array, npy};
use tempfile::TempDir;

use crate::models::{floats, write_case};
use crate::wire::{FLOAT, Proto, graph, model, node, port};
use crate::{tilegraph, tilegraph_in, tilegraph_with};

/// `a - b` for `[n, m]` inputs.
fn difference() -> Proto {
    let inputs = ["a", "b"].map(|name| port(name, FLOAT, "n m"));
    model(17, graph(&inputs, &[node("y = Sub(a, b)")], "y"))
}

/// `x·w` for a `[n, 2]` input.
fn product() -> Proto {
    let main = graph(&[port("x", FLOAT, "n 2")], &[node("y = MatMul(x, w)")], "y");
    model(17, main.initialised("w", &floats(&[2, 1], &[1.0, 10.0])))
}

fn row(first: f32, second: f32) -> Array {
    floats(&[1, 2], &[first, second])
}

fn folder() -> anyhow::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for name in ["m.onnx", "lr=1.onnx"] {
        fs::write(folder.path().join(name), difference())?;
    }
    fs::write(folder.path().join("product.onnx"), product())?;
    npy::write(folder.path().join("p.npy"), &row(5.0, 7.0))?;
    npy::write(folder.path().join("q.npy"), &row(1.0, 2.0))?;
    Ok(folder)
}

#[track_caller]
fn result(folder: &TempDir, arguments: &str) -> Vec<f64> {
    tilegraph_in(folder.path(), arguments).success();
    let path = folder.path().join("y.npy");
    let y = npy::read(&path).unwrap().to_f64();
    fs::remove_file(path).unwrap();
    y
}

#[test]
fn the_model_may_come_after_a_list() -> anyhow::Result<()> {
    let folder = folder()?;
    for arguments in [
        "m.onnx --input a=p.npy b=q.npy",
        "--input a=p.npy b=q.npy m.onnx",
        "--input a=p.npy m.onnx --input b=q.npy",
        "--input=a=p.npy b=q.npy lr=1.onnx --json",
        "--input a=p.npy b=q.npy -- m.onnx",
    ] {
        assert_eq!(result(&folder, &format!("run {arguments}")), [4.0, 5.0], "{arguments}");
    }
    assert_eq!(result(&folder, "run --input q.npy product.onnx"), [21.0]);
    for arguments in ["--dim n=3 m=4 m.onnx", "--shape a=3,4 b=3,4 m.onnx"] {
        let report = tilegraph_in(folder.path(), &format!("inspect --json {arguments}")).json();
        assert_eq!(report["output_shapes"]["y"], serde_json::json!([3, 4]));
    }
    tilegraph_in(folder.path(), "profile --tiles 2 --dim n=3 m=4 m.onnx").success();
    tilegraph_in(folder.path(), "train --loss l1 --lr 1 --input x=p.npy product.onnx").success();
    tilegraph_in(folder.path(), "run --input a=p.npy b=q.npy").failure(2);
    Ok(())
}

/// Writes a zip archive of stored `.npy` files, as `numpy.savez` does.
fn write_archive(path: &Path, arrays: &[(&str, &Array)]) {
    let (mut bytes, mut list) = (Vec::new(), Vec::new());
    let words =
        |words: &[usize]| Vec::from_iter(words.iter().flat_map(|&it| (it as u32).to_le_bytes()));
    for (name, array) in arrays {
        npy::write(path, array).unwrap();
        let (name, file) = (format!("{name}.npy"), fs::read(path).unwrap());
        let sizes = words(&[crc32fast::hash(&file) as usize, file.len(), file.len(), name.len()]);
        let header = [&[20, 0, 0, 0, 0, 0, 0, 0, 33, 0], &sizes[..]].concat();
        list.extend(
            [b"PK\x01\x02\x14\0", &header[..], &[0; 10], &words(&[bytes.len()]), name.as_bytes()]
                .concat(),
        );
        bytes.extend([b"PK\x03\x04", &header[..], name.as_bytes(), &file].concat());
    }
    let end = words(&[0, arrays.len() * 0x10001, list.len(), bytes.len()]);
    fs::write(path, [&bytes[..], &list, b"PK\x05\x06", &end, &[0; 2]].concat()).unwrap();
}

#[test]
fn an_archive_serves_wherever_an_array_does() -> anyhow::Result<()> {
    let (folder, p, q) = (folder()?, row(5.0, 7.0), row(1.0, 2.0));
    let write = |name, arrays: &[_]| write_archive(&folder.path().join(name), arrays);
    let label = floats(&[1], &[20.0]);
    write("all.npz", &[("b", &q), ("a", &p), ("x", &q), ("labels", &label), ("rhs", &label)]);
    write("one.npz", &[("arr_0", &p)]);
    assert_eq!(result(&folder, "run m.onnx --input all.npz"), [4.0, 5.0]);
    assert_eq!(result(&folder, "run m.onnx --input a=all.npz:b b=one.npz"), [-4.0, -5.0]);
    assert_eq!(result(&folder, "run product.onnx --input one.npz"), [75.0]);
    assert_eq!(
        result(&folder, "unary --operation negate --input all.npz --output y.npy"),
        [-1.0, -2.0]
    );
    fs::write(folder.path().join("a.mtx"), "%%MatrixMarket matrix array real general\n1 1\n2\n")?;
    assert_eq!(result(&folder, "spmm --lhs a.mtx --rhs all.npz --output y.npy"), [40.0]);
    let train = "train product.onnx --input all.npz --labels all.npz --loss mse --lr 0 --json";
    assert_eq!(tilegraph_in(folder.path(), train).json()["losses"][0], 1.0);
    for (input, part) in [("one.npz", "none has the name of an input"), ("a=all.npz:c", "labels")] {
        let error = tilegraph_in(folder.path(), &format!("run m.onnx --input {input}")).failure(1);
        assert!(error.contains(part), "{error}");
    }
    Ok(())
}

/// Runs every command on files in a folder of this name, for which `^` stands.
fn use_paths_in(name: &OsStr) -> anyhow::Result<()> {
    let root = tempfile::tempdir()?;
    let folder = root.path().join(name);
    write_case(&folder, &product(), &[[row(1.0, 2.0), floats(&[1, 1], &[21.0])]]);
    let (x, one) = (row(1.0, 2.0), floats(&[1], &[3.0]));
    npy::write(folder.join("x.npy"), &x)?;
    write_archive(&folder.join("z.npz"), &[("x", &x), ("one", &one)]);
    let (qkv, out) = (floats(&[2, 192], &[0.5; 384]), floats(&[64, 2], &[0.5; 128]));
    let [offsets, lengths] = [0u32, 1].map(|it| Array::from_vec(&[1], vec![it]).unwrap());
    let attention = [
        ("tokens", &x),
        ("offsets", &offsets),
        ("lengths", &lengths),
        ("qkv_weights", &qkv),
        ("out_weights", &out),
    ];
    write_archive(&folder.join("attention.npz"), &attention);
    attention
        .iter()
        .try_for_each(|(name, array)| npy::write(folder.join(format!("{name}.npy")), array))?;
    fs::write(folder.join("a.mtx"), "%%MatrixMarket matrix array real general\n1 1\n2\n")?;
    fs::write(folder.join("options"), "--operation negate")?;
    fs::write(folder.join("t.toml"), tilegraph("targets mk2").success())?;
    let train = "train ^/model.onnx --input x=^/x.npy --labels ^/z.npz:one --loss mse --lr 0.1 \
                 --checkpoint ^/state --resume --save ^/trained.onnx";
    for line in [
        "targets ^/t.toml",
        "matmul --m 2 --k 2 --n 2 --target ^/t.toml --tiles 2 --profile-dir ^/profile",
        "attention --input ^ --data-type float --output ^/attended.npy",
        "attention --input ^/attention.npz --data-type float --output ^/again.npy",
        "unary @^/options --input ^/x.npy --output ^/negated.npy",
        "unary --options-file=^/options --shape 2",
        "spmm --lhs ^/a.mtx --rhs ^/z.npz:one --output ^/product.npy",
        "run --input ^/x.npy ^/model.onnx --output-dir ^/out --json",
        "inspect ^/model.onnx --input x=^/z.npz",
        "profile --dim n=1 ^/model.onnx --tiles 2",
        "check ^",
        train,
        &format!("{train} --steps 2"),
    ] {
        let word =
            |word: &str| -> OsString { Vec::from_iter(word.split('^').map(OsStr::new)).join(name) };
        tilegraph_with(root.path(), line.split_whitespace().map(word)).success();
    }
    let read = |file: &str| npy::read(folder.join(file)).map(|array| array.to_f64());
    assert_eq!(
        [read("out/y.npy")?, read("product.npy")?, read("negated.npy")?],
        [&[21.0][..], &[6.0], &[-1.0, -2.0]]
    );
    assert_eq!(read("attended.npy")?, read("again.npy")?);
    assert!(
        ["trained.onnx", "state", "profile/profile.html"]
            .iter()
            .all(|it| folder.join(it).is_file())
    );
    Ok(())
}

#[test]
fn paths_may_have_spaces_accents_and_equals_signs() -> anyhow::Result<()> {
    use_paths_in("mes données, lr=1".as_ref())
}

// Other systems' folders refuse such names.
#[cfg(target_os = "linux")]
#[test]
fn paths_need_not_be_unicode() -> anyhow::Result<()> {
    use_paths_in(std::os::unix::ffi::OsStrExt::from_bytes(b"caf\xe9 \xff"))
}

#[test]
fn closed_pipes_change_neither_the_work_nor_the_status() -> anyhow::Result<()> {
    let folder = folder()?;
    for (arguments, status) in [
        ("--help", 0),
        ("completions bash", 0),
        ("targets", 0),
        ("inspect m.onnx --json", 0),
        // It warns too.
        ("run product.onnx --input q.npy --pack-sequences --profile", 0),
        ("run m.onnx", 1),
        ("run", 2),
    ] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tilegraph"));
        command.args(arguments.split(' ')).current_dir(&folder);
        let ended = command.stdout(writer.try_clone()?).stderr(writer).status()?;
        assert_eq!(ended.code(), Some(status), "{arguments}");
    }
    assert_eq!(npy::read(folder.path().join("y.npy"))?.to_f64(), [21.0]);
    Ok(())
}

#[test]
fn the_limit_on_memory_covers_the_reference_and_names_its_flag() {
    // The operands take 1 MB, and their reference four times that.
    let product = "matmul --m 1 --k 1000 --n 500 --host-memory";
    let error = tilegraph(&format!("{product} 3M")).failure(1);
    assert!(error.contains("f64 reference") && error.contains("--host-memory"), "{error}");
    tilegraph(&format!("{product} 64M")).success();
    tilegraph(&format!("{product} lots")).failure(2);
}

/// Scripts rely on these, so a change here must only add.
#[test]
fn the_help_lists_each_commands_flags() {
    let commands = "targets attention matmul conv spmm unary run inspect profile check train completions \
        generate embed classify perplexity";
    let help = |command| format!("{}\n", tilegraph(&format!("{command} -h")).success());
    insta::assert_snapshot!(String::from_iter(
        [""].into_iter().chain(commands.split(' ')).map(help)
    ));
    tilegraph("matmul --m 1 --k 1 --n 1 --no-fusion").failure(2);
}

#[test]
fn each_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = tilegraph(&format!("completions {shell}")).success();
        assert!(script.contains("spmm") && script.contains("pack-sequences"), "{shell}");
    }
    tilegraph("completions cmd").failure(2);
}
