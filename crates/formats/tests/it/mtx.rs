//! Matrix Market files, as people save them.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use formats::mtx::{self, Matrix};

const GENERAL: &str = "%%MatrixMarket matrix coordinate real general\n";
const PLAIN: &str =
    "%%MatrixMarket matrix coordinate real general\n2 3 3\n1 2 1500\n1 3 0\n2 1 -0.25\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<Matrix, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.mtx");
    std::fs::write(&path, bytes).unwrap();
    mtx::read(&path).map_err(|error| error.to_string().replace(path.to_str().unwrap(), "a.mtx"))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_spelling_gives_the_same_matrix() {
    let utf16 = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        PLAIN.to_owned(),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', " % why\n\n  %% more\n \t\n"),
        PLAIN.replace(' ', " \t\u{a0}"),
        PLAIN.replace('-', "\u{2212}"),
        PLAIN.replace("1500", "+.15D+04").replace("-0.25", "-2.5-001"),
        PLAIN.replace("2 1 ", "2.000000e+00 1.0 "),
        PLAIN.to_uppercase(),
        PLAIN.trim_end().to_owned(),
        format!("\u{feff}{PLAIN}"),
        format!("\n% a title\n{}", &PLAIN[1..]),
        format!("{GENERAL}2 3 4\n2 1 -0.25\n1 2 1000\n1 3 0\n1 2 500\n"),
    ];
    let others = [
        utf16,
        gzip(PLAIN.as_bytes()),
        [gzip(&PLAIN.as_bytes()[..55]), gzip(&PLAIN.as_bytes()[55..])].concat(),
        [PLAIN.as_bytes(), b"% Erd\xf5s\n"].concat(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(others) {
        let text = String::from_utf8_lossy(&bytes);
        let matrix = read(&bytes).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        assert_eq!(matrix.shape(), [2, 3], "{text:?}");
        assert_eq!(matrix.entries(), [(0, 1, 1500.0), (0, 2, 0.0), (1, 0, -0.25)], "{text:?}");
    }
}

#[test]
fn every_kind_is_expanded() {
    let kinds: [(&str, &[f64]); 8] = [
        ("coordinate pattern general\n2 3 2\n1 3\n2 1", &[0., 0., 1., 1., 0., 0.]),
        ("coordinate pattern symmetric\n2 2 2\n1 1\n2 1", &[1., 1., 1., 0.]),
        ("coordinate integer symmetric\n2 2 2\n1 2 7\n2 2 -3", &[0., 7., 7., -3.]),
        ("coordinate real skew-symmetric\n2 2 1\n2 1 4", &[0., -4., 4., 0.]),
        ("array real general\n2 3\n1\n2\n0\n4\n5\n6", &[1., 0., 5., 2., 4., 6.]),
        ("array integer symmetric\n2 2\n1\n2\n3", &[1., 2., 2., 3.]),
        ("array real skew-symmetric\n3 3\n1\n2\n3", &[0., -1., -2., 1., 0., -3., 2., 3., 0.]),
        ("array real general\n0 4", &[]),
    ];
    for (text, expected) in kinds {
        let matrix = read(format!("%%MatrixMarket matrix {text}")).unwrap();
        let [rows, columns] = matrix.shape();
        let mut dense = vec![0.0; rows * columns];
        for (row, column, value) in matrix.into_entries() {
            assert_ne!(value, 0.0, "{text}");
            dense[row as usize * columns + column as usize] = value;
        }
        assert_eq!(dense, expected, "{text}");
    }
}

#[test]
fn refusals_name_the_line_and_the_cause() {
    let banner = |rest: &str| format!("%%MatrixMarket matrix {rest}").into_bytes();
    let changed = |from, to| PLAIN.replace(from, to).replace('\n', "\r\n").into_bytes();
    let files = [
        Vec::new(),
        b"2 2 1\n1 1 1\n".to_vec(),
        b"<!DOCTYPE html>".to_vec(),
        gzip(&[&[b'a'; 257][..], b"ustar\0"].concat()),
        vec![b'%'; 2 << 20],
        banner("coordinate complex general\n1 1 1\n1 1 1 0"),
        banner("coordinate real"),
        banner("array pattern general"),
        banner("array real general\n% nothing\n"),
        banner("array real symmetric\n2 3\n"),
        banner("array real general\n4000000000 4000000000\n1\n"),
        banner("array real general\n1 1\n1\n2\n"),
        banner("coordinate real general\n5000000000 1 1\n"),
        banner("coordinate real general\n9 9 18446744073709551615\n1 1 1\n"),
        banner("coordinate real skew-symmetric\n2 2 1\n1 1 3\n"),
        changed("real", "integer"),
        changed("real", "pattern"),
        changed("2 3 3", "2 3"),
        changed("2 3 3", "2 3 2"),
        changed("2 3 3", "2 3 4"),
        changed("2 1 ", "3 1 "),
        changed("2 1 ", "2 0 "),
        changed("2 1 ", "2 1.000 "),
        changed("-0.25", "-0,25"),
        changed("-0.25", "1-250"),
        changed("2 1 -0.25", "2,1,-0.25"),
    ];
    insta::assert_snapshot!(files.map(|bytes| read(bytes).unwrap_err()).join("\n"));
}

#[test]
fn a_cut_gzip_stream_is_refused() {
    let whole = gzip(PLAIN.as_bytes());
    for len in 0..whole.len() {
        assert!(read(&whole[..len]).is_err(), "cut at {len}");
    }
}
