//! How tensors are stored, and files that are not what they should be.

use std::fs;

use formats::{bf16, f16};
use ir::onnx::{Shapes, read_tensor, write_tensor};
use ir::{Array, DType, Model};

use super::wire::{self, FLOAT, Proto, external, graph, header, model, node, port};
use super::{expect, ints, load, messages};
use crate::support::floats;

fn of_one_tensor(tensor: Proto) -> Proto {
    model(13, graph(&[], &[], "w").bytes(5, tensor))
}

fn weight(model: &Model) -> ir::Result<Array> {
    Ok(model.weights().next().unwrap().1.load()?.into_owned())
}

#[test]
fn every_storage_form_gives_its_values() {
    fn array<T: formats::Element>(values: [T; 2]) -> Array {
        Array::from_vec(&[2], values.to_vec()).unwrap()
    }
    let doubles = [1.5f64, -1e300].map(f64::to_le_bytes).concat();
    let two = |element_type| header("w", element_type, &[2]);
    let forms = [
        (two(1).float(4, 1.5).float(4, -2.0), array([1.5f32, -2.0])),
        (two(2).ints(5, &[255, 0]), array([255u8, 0])),
        (two(3).ints(5, &[-128, 127]), array([-128i8, 127])),
        (two(4).ints(5, &[65535, 1]), array([65535u16, 1])),
        (two(5).ints(5, &[-32768, 1]), array([-32768i16, 1])),
        (two(6).ints(5, &[-7, 1 << 30]), array([-7i32, 1 << 30])),
        (two(7).ints(7, &[i64::MIN, 1 << 40]), array([i64::MIN, 1 << 40])),
        (two(9).ints(5, &[0, 1]), array([false, true].map(formats::Bool::from))),
        (two(10).ints(5, &[1, 0x7bff]), array([f16::MIN_POSITIVE_SUBNORMAL, f16::MAX])),
        (two(11).bytes(10, doubles), array([1.5f64, -1e300])),
        (two(12).ints(11, &[u32::MAX.into(), 2]), array([u32::MAX, 2])),
        (two(13).ints(11, &[-1, 2]), array([u64::MAX, 2])),
        (two(16).ints(5, &[0x3f80, 0xbf80]), array([bf16::ONE, bf16::NEG_ONE])),
        (header("w", 1, &[0, 3]), floats(&[0, 3], &[])),
        (header("w", 7, &[]).int(7, 5), ints(&[], &[5])),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tensor.pb");
    for (tensor, values) in forms {
        expect(&load(of_one_tensor(tensor)).unwrap(), &[], &[("w", &values)]);
        write_tensor(&path, &values).unwrap();
        assert_eq!(read_tensor(&path).unwrap(), values);
    }
}

#[test]
fn sparse_tensors_are_filled_in_and_can_be_saved() {
    let sparse = |name, indices: Array, dims: &[i64]| {
        let values = wire::tensor(name, &floats(&[2], &[5.0, 7.0]));
        Proto::default().bytes(1, values).bytes(2, wire::tensor("", &indices)).ints(3, dims)
    };
    let flat = |name| sparse(name, ints(&[2], &[1, 5]), &[2, 3]);
    let constant =
        node("k = Constant()").bytes(5, wire::attribute("sparse_value", 11).bytes(22, flat("")));
    let tensors = [flat("a"), sparse("b", ints(&[2, 2], &[0, 1, 1, 2]), &[2, 3])];
    let loaded = load(model(13, graph(&[], &[constant], "a b k").each(15, tensors))).unwrap();
    let (dense, new) = (floats(&[2, 3], &[0., 5., 0., 0., 0., 7.]), floats(&[2, 3], &[1.0; 6]));
    expect(&loaded, &[], &[("a", &dense), ("b", &dense), ("k", &dense)]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    loaded.save(&path, &[("b", &new)]).unwrap();
    expect(&Model::load(path).unwrap(), &[], &[("a", &dense), ("b", &new), ("k", &dense)]);

    let alone = |tensor| load(model(13, graph(&[], &[], "w").bytes(15, tensor))).unwrap();
    let outside = weight(&alone(sparse("w", ints(&[2, 2], &[0, 3, 1, 0]), &[2, 3]))).unwrap_err();
    assert_eq!(outside.to_string(), "tensor `w` is malformed: [0, 3] lies outside it");
    let vast = alone(sparse("w", ints(&[2], &[0, 1]), &[1 << 20, 1 << 20]));
    assert_eq!(vast.weights().next().unwrap().1.info().bytes(), 1 << 42);
}

#[test]
fn large_tensors_are_read_from_the_file_when_they_are_needed() {
    let values = Array::from_vec(&[9000], (0..9000).map(|i| i as f32).collect()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("modèle 1.onnx");
    // The padding moves the payload's length across the end of the reader's window.
    for (field, padding) in [4, 9].into_iter().cycle().zip((16_340..16_390).chain([0])) {
        let tensor = header("w", FLOAT, &[9000]).bytes(12, vec![b'x'; padding]);
        fs::write(&path, of_one_tensor(tensor.bytes(field, values.as_bytes()))).unwrap();
        assert_eq!(weight(&Model::load(&path).unwrap()).unwrap(), values);
    }
    let model = Model::load(&path).unwrap();
    fs::write(&path, "overwritten").unwrap();
    assert!(weight(&model).unwrap_err().to_string().contains("has changed since"));
}

#[test]
fn external_data_is_found_beside_the_model() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("sub")).unwrap();
    let data = floats(&[5], &[0.0, 1.0, 2.0, 3.0, 4.0]);
    fs::write(folder.path().join("sub/w.bin"), data.as_bytes()).unwrap();
    let at = |name, more: &[_]| {
        external(header(name, FLOAT, &[2]), &[&[("location", "sub/w.bin")], more].concat())
    };
    let tensors = [at("a", &[("offset", "4"), ("length", "8")]), at("b", &[("offset", "12")])];
    let path = folder.path().join("m.onnx");
    fs::write(&path, model(13, graph(&[], &[], "a b").each(5, tensors))).unwrap();
    let (a, b) = (floats(&[2], &[1.0, 2.0]), floats(&[2], &[3.0, 4.0]));
    expect(&Model::load(path).unwrap(), &[], &[("a", &a), ("b", &b)]);
}

#[test]
fn a_file_for_each_tensor_works() {
    let folder = tempfile::tempdir().unwrap();
    let values = |i| floats(&[5000], &[i as f32; 5000]);
    let tensors = (0..40).map(|i| {
        let name = format!("w{i}");
        fs::write(folder.path().join(&name), values(i).as_bytes()).unwrap();
        external(header(&name, FLOAT, &[5000]), &[("location", &name)])
    });
    let path = folder.path().join("m.onnx");
    fs::write(&path, model(13, graph(&[], &[], "w0").each(5, tensors))).unwrap();
    let model = Model::load(path).unwrap();
    let loaded = model.weights().map(|(_, data)| data.load().unwrap().into_owned());
    assert!(loaded.eq((0..40).map(values)));
}

#[cfg(unix)]
#[test]
fn links_work_in_a_hugging_face_cache_but_may_not_leave_it() {
    use std::os::unix::fs::symlink;

    let root = tempfile::tempdir().unwrap();
    let (blobs, snapshot) = (root.path().join("blobs"), root.path().join("snapshots/rev/onnx"));
    [&blobs, &snapshot].into_iter().try_for_each(fs::create_dir_all).unwrap();
    let values = floats(&[1], &[7.0]);
    let tensor = external(header("w", FLOAT, &[1]), &[("location", "model.onnx_data")]);
    fs::write(blobs.join("1"), of_one_tensor(tensor)).unwrap();
    fs::write(blobs.join("2"), values.as_bytes()).unwrap();
    fs::write(root.path().join("private"), values.as_bytes()).unwrap();
    let (path, data) = (snapshot.join("model.onnx"), snapshot.join("model.onnx_data"));
    symlink("../../../blobs/1", &path).unwrap();
    symlink("../../../blobs/2", &data).unwrap();
    assert_eq!(weight(&Model::load(&path).unwrap()).unwrap(), values);

    fs::remove_file(&data).unwrap();
    symlink("../../../private", &data).unwrap();
    assert!(Model::load(&path).unwrap_err().to_string().contains("outside the model's folder"));
}

#[test]
fn bad_files_are_explained() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    fs::create_dir(&folder).unwrap();
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
    fs::write(root.path().join("outside.bin"), [0; 8]).unwrap();
    fs::write(folder.join("short.bin"), [0; 8]).unwrap();
    fs::write(folder.join("pointer.bin"), pointer).unwrap();
    let beside = |entries: &[_]| of_one_tensor(external(header("w", FLOAT, &[100]), entries)).0;
    let input = |port| model(13, graph(&[port], &[], "x")).0;
    let sequence = Proto::default().bytes(1, "x").bytes(2, Proto::default().bytes(4, ""));
    let files = [
        vec![],
        pointer.to_vec(),
        b"<!DOCTYPE html><html></html>".to_vec(),
        [b"PK\x03\x04", &[0; 22][..], b"\x0a\0\0\0m/data.pkl"].concat(),
        b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.".to_vec(),
        b"PK\x03\x04 some archive".to_vec(),
        b"\x80\x02 some object".to_vec(),
        b"\x02\0\0\0\0\0\0\0{}".to_vec(),
        b"\x93NUMPY\x01\0".to_vec(),
        input(port("x", FLOAT, "2"))[..9].to_vec(),
        of_one_tensor(header("w", FLOAT, &[1 << 20, 1 << 20]).float(4, 1.0)).0,
        of_one_tensor(header("w", FLOAT, &[1 << 40, 1 << 40])).0,
        of_one_tensor(header("w", FLOAT, &[-1])).0,
        of_one_tensor(header("w", 24, &[1]).bytes(9, [0])).0,
        of_one_tensor(header("w", 23, &[2]).bytes(9, [0])).0,
        input(port("x", 8, "2")),
        input(port("x", 14, "2")),
        input(sequence),
        beside(&[("location", "../outside.bin")]),
        beside(&[("location", "/outside.bin")]),
        beside(&[("location", "absent.bin")]),
        beside(&[("location", "short.bin")]),
        beside(&[("location", "pointer.bin")]),
        beside(&[("location", "short.bin"), ("offset", "-1")]),
        beside(&[]),
    ];
    let path = folder.join("m.onnx");
    let absent = Model::load(&path);
    let results = files.map(|bytes| fs::write(&path, bytes).map(|()| Model::load(&path)).unwrap());
    let homeless = load(Proto(beside(&[("location", "short.bin")])));
    insta::assert_snapshot!(messages(results.into_iter().chain([absent, homeless]), &folder));
}

#[test]
fn no_truncation_or_corruption_panics() {
    let branch = |text| graph(&[], &[node(text)], "t");
    let nodes = [
        node("h = Affine(x, w)").in_domain("local"),
        node("y = If(c)")
            .with_graph("then_branch", branch("t = Relu(h)"))
            .with_graph("else_branch", branch("t = Add(h, h)")),
    ];
    let main = graph(&[port("x", FLOAT, "n 2"), port("c", wire::BOOL, "")], &nodes, "y");
    let affine = wire::function("Affine", "a b", &[node("p = MatMul(a, b)")], "p");
    let whole = model(13, main.initialised("w", &floats(&[2, 2], &[1.0; 4]))).bytes(25, affine).0;
    let imports = |bytes: Vec<u8>| {
        let model = Model::from_bytes(bytes);
        model.and_then(|model| model.graph(&Shapes::new().dim("n", 3))).is_ok()
    };
    assert!(imports(whole.clone()));
    assert!((0..whole.len()).all(|len| !imports(whole[..len].to_vec())));
    let changes = (0..whole.len()).flat_map(|at| [1, 2, 4, 8, 16, 64, 128, 255].map(|x| (at, x)));
    let survivors = changes.filter(|&(at, flip)| {
        let mut bytes = whole.clone();
        bytes[at] ^= flip;
        imports(bytes)
    });
    assert!(survivors.count() < whole.len() * 4);
}

#[test]
fn a_model_is_not_a_tensor() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    fs::write(&path, of_one_tensor(wire::tensor("w", &Array::zeros(DType::F32, &[1]).unwrap())))
        .unwrap();
    assert!(read_tensor(&path).unwrap_err().to_string().contains("is not an ONNX tensor"));
}
