//! No command loses a file, or a result.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use formats::{Array, npy};

use crate::classifier::{TRAIN, folder};
use crate::tilegraph_in;
use crate::wire::{FLOAT, external, graph, header, model, node, port};

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.filter_map(|path| Some((path.clone(), fs::read(path).ok()?))).collect()
}

#[test]
fn no_output_replaces_an_input_under_any_spelling() -> anyhow::Result<()> {
    let folder = folder()?;
    let path = |name: &str| folder.path().join(name);
    let weights = external(header("w", FLOAT, &[6]), &[("location", "w.data")]);
    let main = graph(&[port("x", FLOAT, "n 6")], &[node("y = Mul(x, w)")], "y").bytes(5, weights);
    fs::write(path("external.onnx"), model(17, main))?;
    fs::write(path("w.data"), [0; 24])?;
    fs::write(path("m.mtx"), "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 2.0\n")?;
    npy::write(path("profile.json"), &Array::from_vec(&[1, 6], vec![0.0f32; 6])?)?;
    fs::create_dir(path("sub"))?;
    symlink("labels.npy", path("link"))?;
    fs::hard_link(path("x.npy"), path("y.npy"))?;

    let (before, train) = (contents(folder.path()), format!("{TRAIN} --lr 0.1 --force"));
    for command in [
        &format!("{train} --save sub/../x.npy"),
        &format!("{train} --save link"),
        &format!("{train} --checkpoint y.npy"),
        "train external.onnx --input x.npy --loss l1 --lr 0.1 --force --save ./w.data",
        "run external.onnx --input x.npy",
        "run external.onnx --input profile.json --output-dir sub --profile-dir .",
        "run external.onnx --input profile.json --output-dir sub --profile-dir new/..",
        "spmm --lhs m.mtx --output sub/../m.mtx",
        "unary --operation negate --input x.npy --output y.npy",
    ] {
        let error = tilegraph_in(folder.path(), command).failure(1);
        assert!(error.contains("would replace the input"), "{command}: {error}");
    }
    assert!(contents(folder.path()) == before);
    Ok(())
}

#[test]
fn saving_over_the_model_needs_force_and_spares_the_target_of_a_link() -> anyhow::Result<()> {
    let folder = folder()?;
    let [link, blob] = ["model.onnx", "blob"].map(|name| folder.path().join(name));
    fs::rename(&link, &blob)?;
    symlink("blob", &link)?;
    let (original, train) = (fs::read(&blob)?, format!("{TRAIN} --lr 0.1 --save ./model.onnx"));
    assert!(tilegraph_in(folder.path(), &train).failure(1).contains("--force"));
    tilegraph_in(folder.path(), &format!("{train} --force")).success();
    assert!(fs::read(&blob)? == original && !link.is_symlink() && fs::read(&link)? != original);
    Ok(())
}

#[test]
fn saving_through_a_link_to_another_file_needs_force() -> anyhow::Result<()> {
    let folder = folder()?;
    let (blob, train) = (folder.path().join("blob"), format!("{TRAIN} --lr 0.1 --save other.onnx"));
    fs::write(&blob, "precious")?;
    symlink("blob", folder.path().join("other.onnx"))?;
    assert!(tilegraph_in(folder.path(), &train).failure(1).contains("other.onnx is a link"));
    assert_eq!(fs::read(&blob)?, b"precious");
    tilegraph_in(folder.path(), &format!("{train} --force")).success();
    ir::Model::load(&blob)?;
    Ok(())
}

#[test]
fn a_result_goes_to_a_new_file_unless_it_is_not_wanted() -> anyhow::Result<()> {
    let folder = folder()?;
    let train = |flags: &str| {
        tilegraph_in(folder.path(), &format!("{TRAIN} --lr 0.1 --json {flags}")).json()
    };
    let before = contents(folder.path());
    assert!(train("--no-save")["saved"].is_null() && contents(folder.path()) == before);
    assert_eq!(train("")["saved"], "model-trained.onnx");
    assert_eq!(train("--steps 1")["saved"], "model-trained-2.onnx");
    train("--save named.onnx");
    let [first, named] =
        ["model-trained.onnx", "named.onnx"].map(|it| fs::read(folder.path().join(it)));
    assert!(first? == named? && contents(folder.path()).len() == before.len() + 3);
    Ok(())
}

#[test]
fn a_destination_that_cannot_be_written_is_found_before_the_first_step() -> anyhow::Result<()> {
    let folder = folder()?;
    symlink("absent/file", folder.path().join("dangling"))?;
    for flag in ["--save", "--checkpoint"] {
        for path in ["dangling", "absent/", &"long".repeat(100)] {
            let command = format!("{TRAIN} --lr 0.1 --steps 1000000000000 {flag} {path}");
            assert!(tilegraph_in(folder.path(), &command).failure(1).contains("cannot write"));
        }
    }
    Ok(())
}

#[test]
fn a_checkpoint_is_replaced_only_by_force_and_resumed_only_by_its_own_model() -> anyhow::Result<()>
{
    let folder = tempfile::tempdir()?;
    // So long a name, which sorts first, puts the metadata far into the checkpoint's header.
    let name = "W".repeat(5000);
    for (file, first) in [("a.onnx", 1.0f32), ("b.onnx", 2.0)] {
        let main = graph(&[], &[node(&format!("y = Neg({name})"))], "y");
        let main = main.initialised(&name, &Array::from_vec(&[1], vec![first])?);
        fs::write(folder.path().join(file), model(17, main))?;
    }
    let train = |flags: &str| {
        tilegraph_in(folder.path(), &format!("train --loss l1 --lr 0.1 --checkpoint state {flags}"))
    };
    let afresh = train("a.onnx --resume --save saved.onnx");
    assert!(afresh.status == 0 && afresh.err.contains("starts afresh"), "{}", afresh.err);
    let before = contents(folder.path());
    assert!(train("a.onnx").failure(1).contains("--resume, or replace it with --force"));
    assert!(train("b.onnx --resume --steps 2").failure(1).contains("began from other weights"));
    let over_it = "train a.onnx --loss l1 --lr 0.1 --save state";
    assert!(tilegraph_in(folder.path(), over_it).failure(1).contains("state is a checkpoint"));
    assert!(contents(folder.path()) == before);
    assert!(train("saved.onnx --resume --steps 2").success().contains("resumed after step 1"));
    train("b.onnx --force").success();
    Ok(())
}
