//! Archives, as NumPy writes them and as they get damaged.

use std::io::Write;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use formats::npz::Archive;
use formats::{Array, Bool, DType, Result, npy};
use rawzip::{CompressionMethod, ZipArchiveWriter};

const STORED: &[u8] = include_bytes!("numpy/stored.npz");
const DEFLATED: &[u8] = include_bytes!("numpy/deflated.npz");
const VERSION_3: &[u8] = include_bytes!("numpy/version3.npy");
const NAMES: [&str; 5] = ["plain", "fortran", "scalar", "empty", "année/1"];

fn with_file<T>(bytes: &[u8], read: impl Fn(&str) -> Result<T>) -> Result<T, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mes données");
    std::fs::write(&path, bytes).unwrap();
    let path = path.to_str().unwrap();
    read(path).map_err(|error| error.to_string().replace(path, "FILE"))
}

fn read(bytes: &[u8], name: &str) -> Result<Array, String> {
    with_file(bytes, |path| Archive::open(path)?.read(name))
}

fn expected() -> Result<[Array; 5]> {
    let plain = Array::from_vec(&[24], (0..24u8).map(f32::from).collect())?.reshape(&[2, 3, 4])?;
    let thirds = Vec::from_iter((0..24).map(|at| Bool::from(at % 3 == 0)));
    Ok([
        plain.clone(),
        plain.convert(DType::F64)?,
        Array::from_slice(&[], &[7i16])?,
        Array::zeros(DType::F16, &[0, 3])?,
        Array::from_slice(&[2, 3, 4], &thirds)?,
    ])
}

/// An archive whose entries are deflated, whatever `method` says.
fn zip(method: CompressionMethod, files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut archive = ZipArchiveWriter::new(&mut bytes);
    for &(name, contents) in files {
        let (mut entry, sums) = archive.new_file(name).compression_method(method).start().unwrap();
        let mut writer = sums.wrap(DeflateEncoder::new(&mut entry, Compression::fast()));
        writer.write_all(contents).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    bytes
}

#[test]
fn what_numpy_wrote_gives_the_clean_arrays() -> Result<()> {
    let names = |path: &str| Ok(Vec::from_iter(Archive::open(path)?.names().map(String::from)));
    assert_eq!(with_file(STORED, names).unwrap(), NAMES);
    for (name, array) in NAMES.into_iter().zip(expected()?) {
        assert_eq!(read(STORED, name).unwrap(), array);
        assert_eq!(read(DEFLATED, name).unwrap(), array);
    }
    assert_eq!(with_file(VERSION_3, |path| npy::read(path)).unwrap(), expected()?[1]);

    let files = [("notes.txt", &b"?"[..]), ("x.npy", VERSION_3), ("__MACOSX/._x.npy", b"?")];
    let by_hand = zip(CompressionMethod::DEFLATE, &files);
    assert_eq!(with_file(&by_hand, names).unwrap(), ["x"]);
    assert_eq!(read(&by_hand, "x").unwrap(), expected()?[1]);
    Ok(())
}

#[test]
fn refusals_name_their_cause() {
    let one = |method, name| zip(method, &[(name, VERSION_3)]);
    let mut flipped = STORED.to_vec();
    flipped[200] ^= 1;
    let mut bomb = one(CompressionMethod::DEFLATE, "plain.npy");
    let record = bomb.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
    bomb[record + 20..][..8].copy_from_slice(&[50, 0, 0, 0, 0, 0, 0, 0xf0]);
    let errors = [
        read(DEFLATED, "objects"),
        read(STORED, "x"),
        read(&STORED[..700], "plain"),
        read(&flipped, "plain"),
        read(&bomb, "plain"),
        read(&one(CompressionMethod::LZMA, "plain.npy"), "plain"),
        read(&one(CompressionMethod::DEFLATE, "model/data.pkl"), "plain"),
        read(&one(CompressionMethod::DEFLATE, "notes.txt"), "plain"),
        read(VERSION_3, "plain"),
        read(b"version https://git-lfs.github.com/spec/v1\n", "plain"),
        read(b"", "plain"),
    ];
    insta::assert_snapshot!(errors.map(Result::unwrap_err).join("\n"));
}

#[test]
fn no_flipped_bit_gives_a_wrong_array() -> Result<()> {
    let clean = &expected()?[1];
    for at in 0..DEFLATED.len() {
        let mut bytes = DEFLATED.to_vec();
        bytes[at] ^= 1 << (at % 8);
        assert!(read(&bytes, "fortran").ok().is_none_or(|array| array == *clean), "byte {at}");
    }
    Ok(())
}
