//! ONNX's numbers for element types.

use tilegraph::DType;

const TYPES: [(i32, DType); 19] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (16, DType::BF16),
    (17, DType::F8E4M3),
    (18, DType::F8E4M3Fnuz),
    (19, DType::F8E5M2),
    (20, DType::F8E5M2Fnuz),
    (21, DType::U4),
    (22, DType::I4),
];

/// The type with this number, or else its name.
pub(crate) fn from_code(code: i64) -> Result<DType, String> {
    if let Some(&(_, dtype)) = TYPES.iter().find(|entry| i64::from(entry.0) == code) {
        return Ok(dtype);
    }
    let name = match code {
        0 => "undefined",
        8 => "string",
        14 => "complex64",
        15 => "complex128",
        23 => "4-bit (float4e2m1)",
        24 => "FP8 (float8e8m0)",
        25 => "2-bit (uint2)",
        26 => "2-bit (int2)",
        27 => "6-bit (float6e2m3)",
        28 => "6-bit (float6e3m2)",
        _ => return Err(format!("number {code}")),
    };
    Err(name.into())
}

pub(crate) fn to_code(dtype: DType) -> i32 {
    let entry = TYPES.iter().find(|entry| entry.1 == dtype);
    entry.expect("every element type has an ONNX number").0
}

/// Whether a file holds two elements in each byte, with the first in the low half.
pub(super) fn is_nibble(dtype: DType) -> bool {
    matches!(dtype, DType::I4 | DType::U4)
}

/// The bytes that a file takes for elements that have `bytes` in memory.
pub(super) fn stored_bytes(dtype: DType, bytes: usize) -> usize {
    if is_nibble(dtype) { bytes.div_ceil(2) } else { bytes }
}

/// Elements as a file holds them.
pub(super) fn to_stored(dtype: DType, bytes: &[u8]) -> Vec<u8> {
    if is_nibble(dtype) {
        let joined = |pair: &[u8]| pair[0] & 15 | pair.get(1).map_or(0, |high| high << 4);
        return bytes.chunks(2).map(joined).collect();
    }
    let mut stored = bytes.to_vec();
    swap_if_big_endian(dtype, &mut stored);
    stored
}

pub(super) fn swap_if_big_endian(dtype: DType, bytes: &mut [u8]) {
    if cfg!(target_endian = "big") {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
}
