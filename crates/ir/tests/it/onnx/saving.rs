//! Saving a loaded model with new weights.

use std::fs;

use ir::{Array, Model};

use super::wire::{FLOAT, Proto, external, header, node, port, tensor};
use super::{ints, messages};
use crate::support::floats;

const LARGE: usize = 5000;

/// A model with metadata at every level, and its fields in the order in which encoders write them.
fn annotated(w: Proto, frozen: Proto) -> Proto {
    let entry = |key| Proto::default().bytes(1, key).bytes(2, b"not UTF-8: \xff");
    let add = |text| node(text).bytes(6, "a node's doc").bytes(9, entry("node"));
    let graph = Proto::default()
        .each(1, [add("t = Add(x, w)"), add("y = Add(t, frozen)")])
        .bytes(2, "graph")
        .each(5, [w.bytes(12, "a tensor's doc"), frozen])
        .bytes(10, "a graph's doc")
        .bytes(11, port("x", FLOAT, "batch 1").bytes(3, "an input's doc"))
        .bytes(12, port("y", FLOAT, "batch 5000"))
        .bytes(13, port("t", FLOAT, "batch 5000"))
        .bytes(16, entry("graph"));
    let model = Proto::default().int(1, 10).bytes(2, "producer").int(5, 0).bytes(7, graph);
    model.bytes(8, Proto::default().int(2, 17)).bytes(14, entry("model"))
}

fn filled(value: f32) -> Array {
    floats(&[LARGE], &[value; LARGE])
}

#[test]
fn saving_over_the_source_changes_only_the_weights_and_spoils_no_loaded_model() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    let with = |w| annotated(tensor("w", &filled(w)), tensor("frozen", &filled(9.0))).0;
    fs::write(&path, with(1.0)).unwrap();
    let model = Model::load(&path).unwrap();
    for w in [2.0, 3.0] {
        model.save(&path, &[("w", &filled(w))]).unwrap();
        assert!(fs::read(&path).unwrap() == with(w));
    }
    model.save(&path, &[]).unwrap();
    assert!(fs::read(&path).unwrap() == with(1.0));
}

#[test]
fn external_data_is_brought_into_the_saved_file() {
    let [source, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (path, saved) = (source.path().join("m.onnx"), elsewhere.path().join("m.onnx"));
    fs::write(source.path().join("data"), filled(9.0).as_bytes()).unwrap();
    let outside = |name| external(header(name, FLOAT, &[LARGE as i64]), &[("location", "data")]);
    fs::write(&path, annotated(outside("w"), outside("frozen"))).unwrap();
    Model::load(path).unwrap().save(&saved, &[("w", &filled(2.0))]).unwrap();
    let expected = annotated(tensor("w", &filled(2.0)), tensor("frozen", &filled(9.0)));
    assert!(fs::read(saved).unwrap() == expected.0);
}

#[test]
fn a_refused_save_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let model = super::load(annotated(tensor("w", &filled(1.0)), tensor("frozen", &filled(9.0))));
    let (model, path) = (model.unwrap(), folder.path().join("m.onnx"));
    let results =
        [model.save(&path, &[("v", &filled(0.0))]), model.save(&path, &[("w", &ints(&[1], &[0]))])];
    insta::assert_snapshot!(messages(results, folder.path()));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
