use std::fs;

use formats::{Array, DType, Error, bf16, npy};

/// A file put together by hand, from the format's specification.
fn file(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32 + 1).to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), b"\n", data].concat()
}

fn header(descr: &str, fortran_order: &str, shape: &str) -> String {
    format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}")
}

fn plain(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    file(1, &header(descr, "False", shape), data)
}

fn read(bytes: &[u8]) -> Result<Array, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    npy::read(&file).map_err(|error| match error {
        Error::BadFile { problem, .. } => problem,
        Error::OutOfMemory { cause, .. } => cause.to_string(),
        other => panic!("{other}"),
    })
}

fn written(array: &Array) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("données du jour.npy");
    npy::write(&path, array).unwrap();
    fs::read(path).unwrap()
}

fn xorshift(state: &mut u64) -> usize {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    (*state >> 32) as usize
}

#[test]
fn every_type_is_read_in_every_version_and_byte_order() {
    let rows: [(&str, DType, &[u8], f64); 12] = [
        ("b1", DType::Bool, &[1], 1.0),
        ("i1", DType::I8, &[0xfe], -2.0),
        ("u1", DType::U8, &[0xfe], 254.0),
        ("i2", DType::I16, &(-300i16).to_be_bytes(), -300.0),
        ("u2", DType::U16, &40000u16.to_be_bytes(), 40000.0),
        ("i4", DType::I32, &(-70000i32).to_be_bytes(), -70000.0),
        ("u4", DType::U32, &3_000_000_000u32.to_be_bytes(), 3e9),
        ("i8", DType::I64, &(-5_000_000_000i64).to_be_bytes(), -5e9),
        ("u8", DType::U64, &10_000_000_000_000_000_000u64.to_be_bytes(), 1e19),
        ("f2", DType::F16, &[0xc1, 0x00], -2.5),
        ("f4", DType::F32, &1.25f32.to_be_bytes(), 1.25),
        ("f8", DType::F64, &0.1f64.to_be_bytes(), 0.1),
    ];
    for (code, dtype, big, value) in rows {
        let little: Vec<u8> = big.iter().rev().copied().collect();
        for version in 1..=3 {
            for (order, bytes) in [('>', big), ('<', &little)] {
                let header = header(&format!("'{order}{code}'"), "False", "(3,)");
                let array = read(&file(version, &header, &bytes.repeat(3))).unwrap();
                assert_eq!((array.dtype(), array.to_f64()), (dtype, vec![value; 3]), "{header}");
            }
        }
    }
}

#[test]
fn fortran_order_becomes_row_major() {
    for shape in [&[][..], &[5], &[1, 1], &[2, 3], &[3, 0, 2], &[4, 1, 3, 5], &[2, 3, 2, 3, 2]] {
        let len: usize = shape.iter().product();
        // Each stored element holds its own row-major position.
        let position = |mut stored: usize| {
            shape.iter().fold(0, |position, size| {
                let index = stored % size;
                stored /= size;
                position * size + index
            })
        };
        let data: Vec<u8> = (0..len).flat_map(|i| (position(i) as u16).to_be_bytes()).collect();
        let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
        let array = read(&file(1, &header("'>u2'", "True", &format!("({sizes})")), &data));
        assert_eq!(array.unwrap(), Array::from_vec(shape, (0..len as u16).collect()).unwrap());
    }
}

#[test]
fn headers_from_other_writers_are_understood() {
    for header in [
        r#"{"shape":(1,2),"fortran_order":False,"descr":"u1"}"#,
        "{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }     ",
        " { 'descr' : '=u1' ,\n 'fortran_order' : True , 'shape' : ( 1 , 2 , ) }",
    ] {
        let array = read(&file(1, header, &[7, 8, 99])).unwrap();
        assert_eq!(array, Array::from_vec(&[1, 2], vec![7u8, 8]).unwrap(), "{header}");
    }
}

#[test]
fn every_bit_survives_a_round_trip() {
    let mut state = 1;
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::BF16) {
        for shape in [&[][..], &[0], &[7], &[2, 0, 3], &[33, 5], &[1; 64]] {
            let mut array = Array::zeros(dtype, shape).unwrap();
            array.as_mut_bytes().fill_with(|| xorshift(&mut state) as u8);
            let back = read(&written(&array)).unwrap();
            assert_eq!((back.dtype(), back.shape()), (dtype, shape));
            if dtype == DType::Bool {
                assert!(back == array && back.as_bytes().iter().all(|&byte| byte <= 1));
            } else {
                assert_eq!(back.as_bytes(), array.as_bytes());
            }
        }
    }
}

#[test]
#[cfg(target_endian = "little")]
fn bf16_is_written_as_numpy_writes_f32() {
    let array = Array::from_vec(&[2], vec![bf16::ONE, bf16::from_f32(-2.5)]).unwrap();
    let data = [1f32.to_le_bytes(), (-2.5f32).to_le_bytes()].concat();
    let padded = format!("{:117}", header("'<f4'", "False", "(2,)"));
    assert_eq!(written(&array), file(1, &padded, &data));
}

#[test]
fn refusals_name_their_cause() {
    let zip = |name: &str| {
        [b"PK\x03\x04", &[0; 22][..], &[name.len() as u8, 0, 0, 0], name.as_bytes()].concat()
    };
    let cases = [
        ("empty", vec![]),
        ("text", b"1,2,3\n".to_vec()),
        ("lfs", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n".to_vec()),
        ("html", b"\xef\xbb\xbf\n\n<!DOCTYPE html>\n<html>".to_vec()),
        ("npz", zip("arr_0.npy")),
        ("torch", zip("model/data.pkl")),
        ("old torch", b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.".to_vec()),
        ("zip", zip("notes.txt")),
        ("pickle", b"\x80\x04\x95".to_vec()),
        ("gzip", b"\x1f\x8b\x08".to_vec()),
        ("version", file(4, "", &[])),
        ("objects", plain("'|O'", "(2,)", b"\x80\x04")),
        ("complex", plain("'<c8'", "()", &[0; 8])),
        ("strings", plain("'<U1'", "()", &[0; 4])),
        ("bfloat16", plain("'<V2'", "()", &[0; 2])),
        ("long double", plain("'<f16'", "()", &[0; 16])),
        ("records", plain("[('x', '<f4')]", "()", &[0; 4])),
        ("short header", b"\x93NUM".to_vec()),
        ("short data", plain("'<f4'", "(2, 3)", &[0; 23])),
        ("terabytes", plain("'<f4'", "(1000000, 1000000)", &[])),
        ("overflow", plain("'<f4'", "(0, 4000000000, 4000000000)", &[])),
        ("huge header", b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec()),
        ("negative", plain("'<f4'", "(-1,)", &[])),
        ("nesting", plain("'<f4'", &"(".repeat(50_000), &[])),
        ("rank", plain("'<f4'", &format!("({})", "1,".repeat(65)), &[0; 4])),
        ("no shape", file(1, "{'descr': '<f4', 'fortran_order': False}", &[])),
    ];
    let lines = cases.map(|(name, bytes)| format!("{name}: {}", read(&bytes).unwrap_err()));
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.npy");
    let message = || npy::read(&path).unwrap_err().to_string();
    assert_eq!(message(), format!("cannot read `{}`: no such file", path.display()));
    fs::write(&path, "").unwrap();
    assert_eq!(message(), format!("cannot read `{}`: it is empty", path.display()));

    let error = npy::write(&path, &Array::zeros(DType::U8, &[1; 65]).unwrap()).unwrap_err();
    assert!(error.to_string().ends_with("x.npy`: rank 65 is above NumPy's limit of 64"), "{error}");
}

#[test]
fn every_truncation_is_called_cut_short() {
    for version in 1..=3 {
        let whole = file(version, &header("'<i2'", "True", "(2, 3)"), &[1; 12]);
        for len in 1..whole.len() {
            let defect = read(&whole[..len]).unwrap_err();
            assert!(defect.contains("cut short"), "{len} bytes: {defect}");
        }
    }
}

#[test]
fn corruption_gives_an_error_or_no_more_than_the_file_holds() {
    const SYNTAX: &[u8] = b"0123456789,()'\"<>{} \xc3\xa9";
    let (mut state, mut accepted) = (42, 0);
    for round in 0..10_000u32 {
        let header = header("'>f4'", "True", "(2, 3, 4)");
        let mut bytes = file(1 + (round % 3) as u8, &header, &[1; 96]);
        for _ in 0..=xorshift(&mut state) % 3 {
            let (at, random) = (xorshift(&mut state) % 80, xorshift(&mut state));
            match xorshift(&mut state) % 4 {
                0 => bytes[at] = random as u8,
                1 => bytes[at] = SYNTAX[random % SYNTAX.len()],
                2 => bytes.insert(at, SYNTAX[random % SYNTAX.len()]),
                _ => drop(bytes.remove(at)),
            }
        }
        if let Ok(array) = read(&bytes) {
            assert!(array.as_bytes().len() < bytes.len());
            accepted += 1;
        }
    }
    assert!((1..5000).contains(&accepted), "{accepted} were accepted");
}

#[test]
#[cfg(unix)]
fn a_pipe_is_read_and_its_header_is_not_trusted() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let piped = |shape| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(&plain("'|u1'", shape, &[4, 5])).unwrap();
        drop(writer);
        npy::read(format!("/dev/fd/{}", reader.as_raw_fd()))
    };
    assert_eq!(piped("(2,)").unwrap().as_bytes(), [4, 5]);
    assert!(piped("(2000, 2000)").unwrap_err().to_string().ends_with("but 2 are there"));
    assert!(matches!(piped("(2000000000, 2000000000)"), Err(Error::OutOfMemory { .. })));
}
